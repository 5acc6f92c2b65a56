"""Each kind of increment on a planted function beside plain trees and a peer, and on ordinary data beside the default.

    python scenarios/increments.py [--kinds KIND...] [--streams FILE...] [--tables FILE...] [--late FILE...]

The files are Parquet with a `target`. One with over 30 values is a regression. A late stream's folder
has the streams.json of late_benchmark.py. To add a kind, add a row to PLANTED.
"""

import functools
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import late_benchmark
import lightgbm
import numpy as np
import pandas as pd
from common import geometric_mean, parser_of, show
from sklearn import ensemble, linear_model, metrics, neural_network, pipeline, preprocessing, tree

from streamboost import StreamBoostClassifier, StreamBoostRegressor, sklearn

SEEDS, FIELDS, TEST_ROWS = range(3), 10, 5000
MAX_CLASSES, MAX_TABLE_ROWS = 30, 30_000
Row = dict[str, Any]


class Planted(NamedTuple):
    about: str
    truth: Callable[[np.ndarray], np.ndarray]  # of the columns, which are uniform from -1 to 1. The noise is 1
    rows: int
    peer_name: str
    peer: Callable[[np.ndarray, np.ndarray], Any]  # fits it


def linear_trees(X: np.ndarray, y: np.ndarray) -> Any:
    """The best of three sizes of tree, each stopped early on a tenth of the rows."""
    cut, stop = len(y) * 9 // 10, [lightgbm.early_stopping(20, verbose=False)]
    settings = {"linear_tree": True, "verbose": -1, "num_threads": 1}
    fits = (
        lightgbm.train(
            settings | {"num_leaves": leaves},
            lightgbm.Dataset(X[:cut], y[:cut]),
            1000,
            [lightgbm.Dataset(X[cut:], y[cut:])],
            callbacks=stop,
        )
        for leaves in (4, 8, 31)
    )
    return min(fits, key=lambda each: each.best_score["valid_0"]["l2"])


def iterated_bagging(X: np.ndarray, y: np.ndarray) -> Any:
    """Breiman's recipe: bag again on the out-of-bag residuals, for as long as those shrink."""
    stages: list[Any] = []
    while True:
        member = tree.DecisionTreeRegressor()
        bag = ensemble.BaggingRegressor(member, 50, oob_score=True, random_state=len(stages)).fit(X, y)
        if stages and np.mean((y - bag.oob_prediction_) ** 2) >= np.mean(y**2):
            return Sum(stages)
        stages, y = [*stages, bag], y - bag.oob_prediction_


def hinges(X: np.ndarray) -> np.ndarray:
    return np.hstack([np.maximum(side * (X - knot), 0) for knot in (-0.5, 0, 0.5) for side in (1, -1)])


class Sum(NamedTuple):
    stages: list[Any]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.sum([stage.predict(X) for stage in self.stages], axis=0)


PLANTED = {
    "linear": Planted(
        "a plane", lambda x: np.linspace(-2, 2, FIELDS) @ x, 5000, "least squares", linear_model.LinearRegression().fit
    ),
    "spline": Planted(
        "a sum of curves",
        lambda x: 2 * np.sin(4 * x[0]) + 3 * x[1] ** 2 + np.tanh(5 * x[2]) + x[3],
        5000,
        "ridge on splines",
        pipeline.make_pipeline(preprocessing.SplineTransformer(8), linear_model.RidgeCV()).fit,
    ),
    "mars": Planted(
        "products of hinges",
        lambda x: (
            8 * np.maximum(x[0] - 0.2, 0) * np.maximum(x[1] + 0.4, 0) + 4 * np.maximum(-x[2], 0) * x[3] + 2 * x[4]
        ),
        5000,
        "orthogonal matching pursuit on products of hinges",
        pipeline.make_pipeline(
            preprocessing.FunctionTransformer(hinges),
            preprocessing.PolynomialFeatures(interaction_only=True),
            preprocessing.StandardScaler(),
            linear_model.OrthogonalMatchingPursuitCV(max_iter=40, cv=3),
        ).fit,
    ),
    "neural": Planted(
        "two ridges",
        lambda x: 3 * np.tanh(np.linspace(-1.5, 1.5, FIELDS) @ x) + 2 * np.sin(x[:5].sum(axis=0)),
        5000,
        "scikit-learn's `MLPRegressor`",
        neural_network.MLPRegressor(
            hidden_layer_sizes=64, alpha=0.1, learning_rate_init=0.005, max_iter=1000, random_state=0
        ).fit,
    ),
    "local": Planted(
        "planes that meet",
        lambda x: 4 * x[1] - 3 * x[2] + 2 * x[3] + np.where(x[0] > 0, 6 * x[0], -3 * x[0]) + 3 * (x[4] > 0) * x[1],
        5000,
        "LightGBM `linear_tree`",
        linear_trees,
    ),
    "bagged": Planted(
        "Friedman's first",
        lambda x: 10 * np.sin(np.pi * (x[0] + 1) * (x[1] + 1) / 4) + 5 * x[2] ** 2 + 5 * x[3] + 2.5 * x[4],
        2000,
        "scikit-learn's bagging, iterated",
        iterated_bagging,
    ),
}


def planted(kind: str) -> Row:
    """RMSE against the function without its noise."""
    case, errors = PLANTED[kind], []
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        X, test = random.uniform(-1, 1, (case.rows, FIELDS)), random.uniform(-1, 1, (TEST_ROWS, FIELDS))
        y, fits = case.truth(X.T) + random.normal(size=case.rows), {}
        for name, each in (("", kind), ("trees, ", "tree")):
            stream = StreamBoostRegressor(increment=each, seed=seed)
            stream.learn_many(X, y)
            fits[f"{name}scan"] = sklearn.StreamBoostRegressor(increment=each, seed=seed).fit(X, y).predict
            fits[f"{name}stream"] = stream.frozen().predict_many
        fits["peer"] = case.peer(X, y).predict
        errors.append({name: metrics.root_mean_squared_error(case.truth(test.T), f(test)) for name, f in fits.items()})
    means = pd.DataFrame(errors).mean().round(3)
    return {"kind": kind, "function": case.about, "rows": case.rows, **means, "which is": case.peer_name}


def read(path: Path) -> tuple[pd.DataFrame, np.ndarray, bool]:
    X = pd.read_parquet(path)
    y = X.pop("target")
    classifies = y.nunique() <= MAX_CLASSES
    return X, pd.factorize(y, sort=True)[0] if classifies else y.to_numpy(float), classifies


def stream_error(path: Path, kind: str) -> float:
    """Test-then-train error rate, or RMSE."""
    X, y, classifies = read(path)
    model = (StreamBoostClassifier if classifies else StreamBoostRegressor)(increment=kind, threads=1)
    made = np.asarray(model.predict_then_learn(X, y), float)
    return float(np.mean(made != y) if classifies else np.sqrt(np.nanmean((made - y) ** 2)))


def table_loss(path: Path, kind: str) -> float:
    """Log loss or RMSE on a fifth of the shuffled rows, after a scan of the others."""
    X, y, classifies = read(path)
    order = np.random.default_rng(0).permutation(len(y))[:MAX_TABLE_ROWS]
    train, test = np.split(order, [len(order) * 4 // 5])
    estimator = sklearn.StreamBoostClassifier if classifies else sklearn.StreamBoostRegressor
    model = estimator(increment=kind, threads=1).fit(X.iloc[train], y[train])
    if classifies:
        return metrics.log_loss(y[test], model.predict_proba(X.iloc[test]), labels=model.classes_)
    return metrics.root_mean_squared_error(y[test], model.predict(X.iloc[test]))


def late_loss(path: Path, kind: str) -> float:
    stream = late_benchmark.Stream.read(path, **json.loads(path.with_name("streams.json").read_text())[path.stem])
    estimators = StreamBoostClassifier, StreamBoostRegressor
    with patch.multiple(late_benchmark, **{e.__name__: functools.partial(e, increment=kind) for e in estimators}):
        return stream.backtest(seed=0)


ORDINARY = {"streams": stream_error, "tables": table_loss, "late": late_loss}


def ratios(measure: Callable[[Path, str], float], paths: list[Path], kinds: list[str]) -> Iterator[Row]:
    for kind in ("auto", *kinds):  # so that no kind's time includes loading its code
        measure(min(paths, key=lambda path: path.stat().st_size), kind)
    found = np.array([[late_benchmark.with_cpu(measure, path, kind) for kind in ("auto", *kinds)] for path in paths])
    losses, seconds = found[:, 1:, 0] / found[:, :1, 0], found[:, 1:, 1] / found[:, :1, 1]
    rows = dict(zip((path.stem for path in paths), losses, strict=True))
    rows |= {"geometric mean": list(map(geometric_mean, losses.T)), "CPU time": list(map(geometric_mean, seconds.T))}
    for name, row in rows.items():
        yield {"data": name, **dict(zip(kinds, np.round(row, 3), strict=True))}


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--kinds", nargs="+", choices=list(PLANTED), default=list(PLANTED))
    for name in ORDINARY:
        parser.add_argument(f"--{name}", nargs="+", type=Path)
    given = parser.parse_args()
    logging.getLogger("streamboost").setLevel(logging.ERROR)
    show("Error on a planted function", map(planted, given.kinds))
    for name, measure in ORDINARY.items():
        if paths := getattr(given, name):
            show(f"Error as a share of the default's: {name}", ratios(measure, paths, given.kinds))
