"""`scan` beside LightGBM and scikit-learn's HistGradientBoosting (HGB) at their defaults, from file to model.

TABLES holds airlines, flights, covtype and credit_default as Parquet files with a `target` column. The part `tables`
needs it, and `small` needs --streams. Models train on the first 80% of a table. Loss is log loss or RMSE.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import blocks, geometric_mean, linear, parser_of, peak_memory, seconds, show, timed
from numpy.typing import ArrayLike
from peers import Data, new_lightgbm, predictions_of, scores, text_fields, with_categories
from sklearn import ensemble
from threadpoolctl import threadpool_limits

from streamboost import scan

TABLES = ("airlines", "flights", "covtype", "credit_default")
SMALL_SIZES = (1000, 5000, 20_000)
TEST_ROWS, N_FILES, HGB_CATEGORIES, SMALL_MEMORY_MB = 200_000, 20, 255, 8
Rows = Iterator[dict[str, Any]]


def loss(data: Data, predicted: ArrayLike) -> float:
    return scores(data, predicted)["log_loss" if data.n_classes else "error"]


def loss_of_scan(model: Any, test: Data) -> float:
    if not test.n_classes:
        return loss(test, model.predict_many(test.X))
    return loss(test, model.predict_proba_many(test.X).reindex(columns=range(test.n_classes)))


def write(train: Data, path: Path) -> None:
    train.X.assign(target=train.y).to_parquet(path, index=False, use_dictionary=text_fields(train.X))


def for_hgb(X: pd.DataFrame) -> pd.DataFrame:
    """It refuses a field with over 255 categories, so the rarest become missing."""
    common = {name: X[name].value_counts().index[:HGB_CATEGORIES] for name in text_fields(X)}
    return with_categories(X.assign(**{name: X[name].where(X[name].isin(kept)) for name, kept in common.items()}))


class Benchmark:
    """Each method that yields rows is a part, and its docstring is the title of its table."""

    def __init__(self, given: argparse.Namespace, folder: Path) -> None:
        self.given, self.folder, self.path = given, folder, folder / "train.parquet"
        for classes in (0, 2, 3):  # loads the kernels
            test = self.split(self.made_up(linear(500, classes=classes or 2))._replace(n_classes=classes))
            self.ours(test)
            self.scan(test).frozen().predict_one({"x0": 0.0})

    def made_up(self, table: pa.Table) -> Data:
        return Data.of(table.rename_columns({"y": "target"}).to_pandas())

    @functools.cached_property
    def generated(self) -> dict[str, Data]:
        rows = self.given.rows + min(self.given.rows // 4, TEST_ROWS)
        shops = pa.concat_tables(blocks(rows, drifts=False))[:rows]
        return {"simple and noisy": self.made_up(linear(rows)), "interactions and categories": self.made_up(shops)}

    def read(self, *names: str) -> dict[str, Data]:
        paths = [self.given.tables / f"{name}.parquet" for name in names if self.given.tables]
        return {path.stem: Data.read(path).rows(slice(self.given.rows)) for path in paths}

    def examples(self, *names: str) -> dict[str, Data]:
        rows = slice(self.given.rows // 5)
        return self.read(*names) or {name: data.rows(rows) for name, data in self.generated.items()}

    def split(self, data: Data) -> Data:
        """Write the training file, and return the test rows."""
        size = len(data.y) - min(len(data.y) // 5, TEST_ROWS)
        write(data.rows(slice(size)), self.path)
        return data.rows(slice(size, None))

    def scan(self, test: Data, **options: object) -> Any:
        task = "classification" if test.n_classes else "regression"
        return scan(self.path, target="target", task=task, **{"threads": self.given.threads} | options)

    def ours(self, test: Data, **options: object) -> tuple[float, float]:
        """The loss, and the seconds from file to model."""
        model, taken = timed(self.scan, test, **options)
        return loss_of_scan(model, test), taken

    def fit(self, model: Any, prepare: Callable[[pd.DataFrame], pd.DataFrame]) -> Any:
        X = pd.read_parquet(self.path)
        y = X.pop("target")
        return model.fit(prepare(X), y)

    def contest(self, name: str, data: Data) -> dict[str, Any]:
        test, results = self.split(data), {}
        hgb = ensemble.HistGradientBoostingClassifier if data.n_classes else ensemble.HistGradientBoostingRegressor
        results["scan"] = self.ours(test)
        for peer, model, prepare in (
            ("LightGBM", new_lightgbm(data.n_classes, self.given.threads), with_categories),
            ("HGB", hgb(random_state=0), for_hgb),
        ):
            _, taken = timed(self.fit, model, prepare)
            results[peer] = loss(test, predictions_of(model, with_categories(test.X), data.n_classes)), taken
        row: dict[str, Any] = {"table": name, "rows": len(data.y) - len(test.y)}
        for place, figure in enumerate(("loss", "seconds")):
            row |= {f"{learner} {figure}": result[place] for learner, result in results.items()}
            row[f"{figure} ÷ LightGBM's"] = results["scan"][place] / results["LightGBM"][place]
        return row

    def tables(self) -> Rows:
        """Real tables"""
        for name, data in self.read(*TABLES).items():
            yield self.contest(name, data)

    def small(self) -> Rows:
        """Small tables: streams, shuffled and cut to each size in turn"""
        rows = []
        for number, path in enumerate(sorted(self.given.streams.glob("*.parquet")) if self.given.streams else ()):
            data = Data.read(path)
            size = min(SMALL_SIZES[number % len(SMALL_SIZES)] * 5 // 4, self.given.rows)
            rows.append(self.contest(path.stem, data.rows(np.random.default_rng(0).permutation(len(data.y))[:size])))
        if rows:
            yield from rows
            means = {name: geometric_mean([row[name] for row in rows]) for name in rows[0] if "÷" in name}
            yield {"table": "**geometric mean**"} | means

    def large(self) -> Rows:
        """Large generated files of 20 fields"""
        for name, data in self.generated.items():
            yield self.contest(name, data)

    def order(self) -> Rows:
        """Loss when the file is sorted by its label"""
        for name, data in self.examples("flights", "covtype").items():
            for memory_mb in (256, SMALL_MEMORY_MB):
                test = self.split(data)
                shuffled, _ = self.ours(test, memory_mb=memory_mb)
                write(data.rows(np.argsort(data.y[: -len(test.y)], kind="stable")), self.path)
                ordered, _ = self.ours(test, memory_mb=memory_mb)
                losses = {"shuffled": shuffled, "sorted": ordered, "ratio": ordered / shuffled}
                yield {"table": name, "memory_mb": memory_mb} | losses

    def tenth(self) -> Rows:
        """Loss from the first tenth of the rows, and from all of them, in little memory"""
        for name, data in (self.read("airlines") | self.generated).items():
            for memory_mb in (SMALL_MEMORY_MB, 4 * SMALL_MEMORY_MB):
                test = self.split(data)
                whole, _ = self.ours(test, memory_mb=memory_mb)
                write(data.rows(slice((len(data.y) - len(test.y)) // 10)), self.path)
                tenth, _ = self.ours(test, memory_mb=memory_mb)
                losses = {"first tenth": tenth, "all": whole, "ratio": whole / tenth}
                yield {"table": name, "memory_mb": memory_mb} | losses

    def memory(self) -> Rows:
        """The whole `streamboost scan` command on 20 columns"""
        paths, size = [self.folder / f"part-{n}.parquet" for n in range(N_FILES)], self.given.rows * 10 // N_FILES
        for seed, path in enumerate(paths):
            pq.write_table(linear(size, seed=seed), path, use_dictionary=False, compression="none")
        flags = "--target", "y", "--model", self.folder / "model.sb", "--force", "--threads", self.given.threads
        for count in (N_FILES // 4, N_FILES // 2, N_FILES):
            peak, taken = timed(peak_memory, "scan", *paths[:count], *flags)
            rows = count * size
            yield {"rows": rows, "peak resident MiB": peak, "seconds": taken, "rows a second": rows / taken}

    def prediction(self) -> Rows:
        """Rows a second on one thread: a frozen predictor on frames and dicts, and LightGBM's Booster on arrays"""
        for name, data in self.examples("flights", "covtype", "credit_default").items():
            test = self.split(data)
            ours = self.scan(test, threads=1).frozen()
            peer = self.fit(new_lightgbm(data.n_classes, self.given.threads), with_categories).booster_
            categories = zip(text_fields(test.X), peer.pandas_categorical, strict=True)
            codes = test.X.assign(**{field: pd.Index(known).get_indexer(test.X[field]) for field, known in categories})
            matrix, records = np.ascontiguousarray(codes, float), test.X[:1000].to_dict("records")
            predict = functools.partial(peer.predict, num_threads=1)
            for call, size, ours_takes, peer_takes in (
                ("batch", len(matrix), seconds(ours.predict_proba_many, test.X), seconds(predict, matrix)),
                (
                    "one record",
                    len(records),
                    seconds(each, ours.predict_proba_one, records),
                    seconds(each, predict, matrix[:1000, None]),
                ),
            ):
                rates = {"ours": size / ours_takes, "LightGBM": size / peer_takes, "ratio": peer_takes / ours_takes}
                yield {"table": name, "call": call, "our trees": ours.n_trees} | rates

    def threads(self) -> Rows:
        """Seconds from file to model on one thread and on two"""
        name = "interactions and categories"
        test = self.split(self.generated[name])
        (loss_one, one), (loss_two, two) = (self.ours(test, threads=threads) for threads in (1, 2))
        yield {"table": name, "one": one, "two": two, "gain": one / two, "same loss": str(loss_one == loss_two)}


def each(call: Callable[..., object], inputs: Iterable[object]) -> list[object]:
    return list(map(call, inputs))


if __name__ == "__main__":
    parser = parser_of(__doc__, ["tables", "small", "large", "order", "tenth", "memory", "prediction", "threads"])
    parser.add_argument("tables", type=Path, nargs="?", metavar="TABLES")
    parser.add_argument("--streams", type=Path, help="a folder of Parquet files to cut small tables from")
    parser.add_argument("--rows", type=int, default=2_000_000, help="of a large file; `memory` takes ten times as many")
    parser.add_argument("--threads", type=int, choices=(1, 2), default=2, help="for every learner")
    given = parser.parse_args()
    pa.set_cpu_count(given.threads)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(given.threads):
        benchmark = Benchmark(given, Path(scratch))
        for part in (getattr(benchmark, name) for name in given.only):
            if rows := list(part()):
                show(part.__doc__, rows)
