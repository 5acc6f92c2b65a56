"""The time of each public call and command, on 100 rows and on many. Kafka's are in kafka_benchmark.py."""

import functools
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from common import blocks, command, linear, one_by_one, parser_of, seconds, show, timed

import streamboost
from streamboost import StreamBoostClassifier, StreamBoostRegressor, sklearn

TEN, FEW, MOST_ONE_BY_ONE, MOST_COSTLY = 10, 100, 5000, 1000
SHAPES = {  # the arguments of `linear`, and the divisor of --rows
    "5 features": ({"fields": 5}, 5),
    "500 features": ({"fields": 500}, 100),
    "50 classes": ({"fields": 5, "classes": 50}, 100),
    "5 text features": ({"fields": 5, "text": 5}, 10),
}


def time_calls(table: pa.Table, folder: Path) -> dict[str, tuple[float, int | None]]:
    """Each call's seconds, and its rows if it takes any."""
    X, y, new = table.drop_columns("y").to_pandas(), table["y"].to_numpy(), StreamBoostClassifier
    records, labels, some = X[:MOST_ONE_BY_ONE].to_dict("records"), y[:MOST_ONE_BY_ONE].tolist(), X[:MOST_COSTLY]
    path, saved, model = folder / "rows.parquet", folder / "model.sb", new()
    pq.write_table(table, path)
    model.learn_many(X, y)
    regressor, density = StreamBoostRegressor(interval=0.9), streamboost.StreamBoostDensity()
    frozen, roles = model.frozen(), {"target": "y", "task": "classification"}
    by_size = [
        (
            len(X),
            {
                "learn_many": lambda: new().learn_many(X, y),
                "predict_then_learn": lambda: new().predict_then_learn(X, y),
                "predict_then_learn, delay=50": lambda: new().predict_then_learn(X, y, delay=50),
                "evaluate": lambda: streamboost.evaluate(new(), (X, y)),
                "predict_many": lambda: model.predict_many(X),
                "predict_proba_many": lambda: model.predict_proba_many(X),
                "frozen predict_many": lambda: frozen.predict_many(X),
                "regressor learn_many, interval=0.9": lambda: regressor.learn_many(X, y),
                "predict_interval_many": lambda: regressor.predict_interval_many(X),
                "scikit-learn fit": lambda: sklearn.StreamBoostClassifier().fit(X, y),
                "replay": lambda: streamboost.replay(path, **roles),
                "scan": lambda: streamboost.scan(path, **roles),
                "predict": lambda: streamboost.predict(frozen, path, output=folder / "scores.parquet"),
            },
        ),
        (
            len(records),
            {
                "predict_one and learn_one": lambda: one_by_one(new(), records, labels),
                "predict_proba_one": lambda: list(map(model.predict_proba_one, records)),
                "frozen predict_proba_one": lambda: list(map(frozen.predict_proba_one, records)),
            },
        ),
        (
            len(some),
            {
                "explain_many": lambda: model.explain_many(some),
                "Bag of 3, learn_many": lambda: streamboost.Bag(new(), 3).learn_many(some, y[: len(some)]),
                "density learn_many": lambda: density.learn_many(some),
                "density score_many": lambda: density.score_many(some),
            },
        ),
        (
            None,
            {
                "explain_one": lambda: model.explain_one(records[0]),
                "feature_importances": lambda: model.feature_importances,
                "partial_dependence": lambda: model.partial_dependence("x0"),
                "frozen": model.frozen,
                "save": lambda: model.save(saved),
                "load": lambda: streamboost.load(saved),
                "inspect": lambda: streamboost.inspect(model),
                "report": lambda: streamboost.report(model, folder / "report.html"),
            },
        ),
    ]
    return {name: (seconds(call), size) for size, calls in by_size for name, call in calls.items()}


def calls(rows: int, folder: Path) -> None:
    for classes in (2, 3):  # loads the kernels
        time_calls(linear(10 * FEW, 5, classes), folder)
    few, many = {}, {}
    for shape, (arguments, divisor) in SHAPES.items():
        for name, (taken, _) in time_calls(linear(FEW, **arguments), folder).items():
            few.setdefault(name, {"call": name})[shape] = 1000 * taken
        table = linear(max(rows // divisor, FEW), **arguments)
        for name, (taken, size) in time_calls(table, folder).items():
            row = many.setdefault(name, {"call": name, "unit": "rows/s" if size else "ms"})
            row[f"{shape}, {len(table):,} rows"] = size / taken if size else 1000 * taken
    show(f"Milliseconds on {FEW} rows", few.values())
    show(
        f"Many rows: at most {MOST_ONE_BY_ONE:,} one by one, and {MOST_COSTLY:,} to explain, bag or find a density",
        many.values(),
    )


def small(rows: int, _: Path) -> None:
    """The calls take turns, so that a busy machine slows them all alike."""

    def by_label(model: StreamBoostClassifier, X: Any, y: list[int], ids: list[int]) -> None:
        model.predict_then_wait(X, ids)
        model.learn_labels(ids, y)

    loops: dict[str, Callable[..., object]] = {
        "predict_one, learn_one": lambda model, X, y, _: one_by_one(model, X, y),
        "learn_one": lambda model, X, y, _: list(map(model.learn_one, X, y)),
        "predict_one": lambda model, X, *_: list(map(model.predict_one, X)),
    }
    batches: dict[str, Callable[..., object]] = {
        "predict_then_learn": lambda model, X, y, _: model.predict_then_learn(X, y),
        "learn_many": lambda model, X, y, _: model.learn_many(X, y),
        "predict_many": lambda model, X, *_: model.predict_many(X),
        "predict_then_wait, learn_labels": by_label,
    }
    size = max(rows // 50, 20 * TEN)
    plain, y = (frame := linear(2 * size, 10).to_pandas()).drop(columns="y"), frame["y"].tolist()
    timed_cards = plain.assign(at=1.7e9 + 60.0 * plain.index, card=[f"c{n * n % 997}" for n in plain.index])
    table = {name: dict[str, object](call=name) for name in loops | batches}
    for kind, X, options, calls in (
        ("dicts", plain.to_dict("records"), {}, loops | batches),
        ("NumPy", plain.to_numpy(), {}, batches),
        ("pandas", plain, {}, batches),
        ("dicts, history", timed_cards.to_dict("records"), {"time": "at", "entities": ["card"]}, loops | batches),
        ("pandas, history", timed_cards, {"time": "at", "entities": ["card"]}, batches),
    ):
        models, taken = {name: StreamBoostClassifier(threads=1, **options) for name in calls}, defaultdict(list)
        for model in models.values():
            model.learn_many(X[:size], y[:size])
        parts = [(X[at : at + TEN], y[at : at + TEN], list(range(at, at + TEN))) for at in range(size, 2 * size, TEN)]
        for first, (name, call) in product(range(0, len(parts), 100), calls.items()):
            began, some = time.process_time(), parts[first : first + 100]
            for part in some:
                call(models[name], *part)
            models[name].model.flush_scores()
            taken[name].append(1e6 * (time.process_time() - began) / len(some))
        for name in calls:
            table[name][kind] = statistics.median(taken[name])
    show("Microseconds of CPU for ten rows of 10 numbers. A history adds a time and an entity", table.values())


def replay(rows: int, folder: Path) -> None:
    table = pa.concat_tables(blocks(rows)).combine_chunks()
    X, y = table.drop_columns("y"), table["y"]
    pyarrow.csv.write_csv(table, folder / "rows.csv")
    pq.write_table(table, folder / "rows.parquet")
    with (folder / "rows.jsonl").open("wb") as file:
        file.writelines(msgspec.json.Encoder().encode_lines(batch.to_pylist()) for batch in table.to_batches(10_000))
    StreamBoostClassifier().predict_then_learn(X[:5000], y[:5000])  # loads the kernels

    def rates() -> Iterator[dict[str, Any]]:
        in_memory, answers = {}, {}
        for threads in (1, 2):
            answers[threads], taken = timed(StreamBoostClassifier(threads=threads).predict_then_learn, X, y, proba=True)
            in_memory[threads] = len(y) / taken
            row = {"call": "predict_then_learn", "threads": threads, "rows/s": in_memory[threads]}
            yield row | {"÷ one thread": in_memory[threads] / in_memory[1]}
        assert answers[1][1:].equals(answers[2][1:]), "the number of threads changed the predictions"
        for name, threads in (
            ("rows.csv", 1),
            ("rows.csv", 2),
            ("rows.parquet", 1),
            ("rows.parquet", 2),
            ("rows.jsonl", 2),
        ):
            rate = len(y) / timed(streamboost.replay, folder / name, target="y", threads=threads)[1]
            row = {"call": f"replay {name}", "threads": threads, "rows/s": rate}
            yield row | {"÷ predict_then_learn": rate / in_memory[threads]}

    show(f"A drifting stream of {len(y):,} rows and 20 fields", rates())


def commands(rows: int, folder: Path) -> None:
    path, model = folder / "small.csv", folder / "scanned.sb"
    lines = {
        "replay": [path, "--target", "y"],
        "scan": [path, "--target", "y", "--model", model, "--force"],
        "predict": [model, path, "--output", folder / "scores.csv"],
        "inspect": [model],
        "report": [model, "--output", folder / "report.html"],
    }
    table = {name: {"command": name} for name in lines}
    for size in (FEW, FEW, rows):  # the first may have to compile
        pyarrow.csv.write_csv(linear(size, 5), path)
        for name, line in lines.items():
            table[name][f"{size:,} rows"] = seconds(command, name, *line)
    bare = [{"command": name, "no input": seconds(command, name)} for name in ("--help", "demo")]
    show("Seconds of a whole command, on a CSV file of 5 features", [*table.values(), *bare])


def compiling(_: int, folder: Path) -> None:
    pyarrow.csv.write_csv(linear(1000, 5), folder / "first.csv")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "empty")}
    run = functools.partial(timed, command, "replay", folder / "first.csv", "--target", "y", env=environment)
    show("Seconds to replay 1,000 rows", [{"first run, which compiles": run()[1], "second run": run()[1]}])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, small, replay, commands, compiling)}
    parser = parser_of(__doc__, parts)
    parser.add_argument("--rows", type=int, default=500_000, help="of the longest input; costlier shapes get a share")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.only:
            parts[name](given.rows, Path(scratch))
