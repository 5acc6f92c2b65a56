"""The learners that streamboost is compared with, and the one way in which all are scored."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import lightgbm
import numpy as np
import pandas as pd
import vowpalwabbit
from common import one_by_one
from river import forest, tree

MOST_CLASSES = 100
WINDOW, REFIT_EVERY = 10_000, 1000


class Data(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray  # numbers, or the codes of classes
    n_classes: int  # 0 for regression

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """A numeric `target` with fractions, or with very many values, makes a regression."""
        X, y = frame.drop(columns="target").rename(columns=str), frame["target"]
        if y.dtype.kind in "iuf" and (y.nunique() > MOST_CLASSES or (y % 1).any()):
            return cls(X, y.to_numpy(float), 0)
        return cls(X, pd.factorize(y, sort=True)[0], y.nunique())

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.of(pd.read_parquet(path))

    def rows(self, which: Any) -> Self:
        return self._replace(X=self.X.iloc[which], y=self.y[which])

    def records(self) -> list[dict[str, Any]]:
        """River's trees cannot compare NaN with text, so missing text is a category."""
        return self.X.fillna(dict.fromkeys(text_fields(self.X), "?")).to_dict("records")


def text_fields(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


def with_categories(X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(text_fields(X), "category"))


def predictions_of(model: Any, X: pd.DataFrame, n_classes: int) -> np.ndarray:
    """From a scikit-learn estimator: numbers, or a column of probabilities for every class."""
    if not n_classes:
        return model.predict(X)
    probabilities = np.zeros((len(X), n_classes))
    probabilities[:, model.classes_] = model.predict_proba(X)[:, : len(model.classes_)]
    return probabilities


def scores(data: Data, predicted: Any, start: int = 0) -> dict[str, float]:
    """The error rate or RMSE from row `start` on, and the log loss if there are probabilities.

    No prediction is a wrong class, or the number 0. A class not yet known at row n has a probability of 1/(n + 2).
    """
    y, predicted = data.y[start:], np.asarray(predicted, float)[start:]
    if not data.n_classes:
        return {"error": float(np.sqrt(np.mean((np.nan_to_num(predicted) - y) ** 2)))}
    if predicted.ndim == 1:
        return {"error": float(np.mean(predicted != y))}
    rows, predicted = np.arange(len(y)), np.nan_to_num(predicted)
    given = predicted[rows, y]
    return {
        "error": float(np.mean((predicted.argmax(axis=1) != y) | (given == 0))),
        "log_loss": float(-np.log(np.where(given > 0, given, 1 / (start + rows + 2))).mean()),
    }


def new_lightgbm(n_classes: int, threads: int = 1) -> Any:
    return (lightgbm.LGBMClassifier if n_classes else lightgbm.LGBMRegressor)(n_jobs=threads, verbose=-1)


def lightgbm_retrained(data: Data, delay: int = 0) -> np.ndarray:
    """Refitted on the last 10,000 labels every 1,000 records, and more often at the start."""
    X, known = with_categories(data.X), 2
    predicted = np.zeros((len(X), data.n_classes) if data.n_classes else len(X))
    while (start := known + delay) < len(X):
        window, step = slice(max(known - WINDOW, 0), known), min(max(known // 4, 10), REFIT_EVERY)
        model = new_lightgbm(data.n_classes).fit(X[window], data.y[window])
        predicted[start : start + step] = predictions_of(model, X[start : start + step], data.n_classes)
        known += step
    return predicted


def lightgbm_once(data: Data, split: int) -> np.ndarray:
    """Trained on the rows before `split`."""
    X = with_categories(data.X)
    return predictions_of(new_lightgbm(data.n_classes).fit(X[:split], data.y[:split]), X, data.n_classes)


def new_arf(data: Data) -> Any:
    kind = forest.ARFClassifier if data.n_classes else forest.ARFRegressor
    return kind(seed=1, nominal_attributes=text_fields(data.X) or None)


def new_hoeffding_tree(data: Data) -> Any:
    """River's fastest learner, which is written in Rust."""
    return tree.HoeffdingTreeClassifier(nominal_attributes=text_fields(data.X) or None)


class Wabbit:
    """Vowpal Wabbit's linear learner, with River's two calls."""

    def __init__(self, data: Data) -> None:
        self.n_classes = data.n_classes
        self.task = {0: "", 2: "--loss_function logistic"}.get(self.n_classes, f"--oaa {self.n_classes}")
        self.workspace = vowpalwabbit.Workspace(self.task, quiet=True)

    @staticmethod
    def features(record: dict[str, Any]) -> str:
        return "| " + " ".join(
            f"f{n}={value.encode().hex()}" if isinstance(value, str) else f"f{n}:{value:g}"
            for n, value in enumerate(record.values())
            if value == value  # not NaN
        )

    def label(self, label: float) -> float:
        return 2 * label - 1 if self.n_classes == 2 else label + bool(self.n_classes)

    def predict_one(self, record: dict[str, Any]) -> float:
        self.line = self.features(record)
        answer = self.workspace.predict(self.line)
        return answer > 0 if self.n_classes == 2 else answer - bool(self.n_classes)

    def learn_one(self, _: dict[str, Any], label: float) -> None:
        """Of the record that was just predicted."""
        self.workspace.learn(f"{self.label(label)} {self.line}")


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def native_vw_rate(data: Data) -> float:
    """Records for each CPU second of its own driver, which reads a text file and tests then trains on each line."""
    wabbit = Wabbit(data)
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(
            f"{wabbit.label(y)} {wabbit.features(x)}\n" for x, y in zip(data.records(), data.y, strict=True)
        )
        file.flush()
        with one_core():  # on two, its parser and its learner can spend most of their time waking each other
            began = time.process_time()
            vowpalwabbit.Workspace(arg_list=["-d", file.name, "--quiet", *wabbit.task.split()]).finish()
            return len(data.y) / (time.process_time() - began)


def river_arf(data: Data) -> list[Any]:
    return one_by_one(new_arf(data), data.records(), data.y.tolist())


def vw(data: Data) -> list[Any]:
    return one_by_one(Wabbit(data), data.records(), data.y.tolist())
