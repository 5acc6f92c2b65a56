"""Time spent outside the engine: encoding, locking and metrics, for one record and for batches.

python scenarios/model_overhead.py [RECORDS]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from streamboost import StreamBoostClassifier
from streamboost.delay import make_steps
from streamboost.engine import LEARN, Engine
from streamboost.options import Options

FIELDS = 10


def seconds(work: Callable[[], Any]) -> float:
    """The best of three, of which the first may have to load compiled code."""
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def engine_alone(X: np.ndarray, y: np.ndarray, size: int) -> None:
    engine, steps = Engine(Options(), True), make_steps(LEARN, y, np.ones(len(y)))
    engine.add_columns([False] * FIELDS)
    for start in range(0, len(y), size):
        engine.run(X, steps[start : start + size])


def engine_loop(X: np.ndarray, y: np.ndarray) -> None:
    engine = Engine(Options(), True)
    engine.add_columns([False] * FIELDS)
    for row, label in zip(X, y.tolist(), strict=True):
        engine.row[:] = row
        engine.predict_row()
        engine.learn_row(label, 1.0)


def loop(records: list[dict[str, Any]], y: np.ndarray) -> None:
    model = StreamBoostClassifier()
    for record, label in zip(records, y.tolist(), strict=True):
        model.predict_one(record)
        model.learn_one(record, label)


def batches(parts: list[tuple[Any, np.ndarray]]) -> None:
    model = StreamBoostClassifier()
    for X, y in parts:
        model.predict_then_learn(X, y)


def main(size: int) -> None:
    X = np.random.default_rng(0).normal(size=(size, FIELDS)).round(4)
    y = (X[:, 0] * X[:, 1] > X[0, 0] * X[0, 1]).astype(int)
    table = pa.table({f"x{field}": X[:, field] for field in range(FIELDS)})
    records = table.to_pylist()
    text = table.cast(pa.schema(dict.fromkeys(table.column_names, pa.string())))
    mixed = [record | {"x7": None if record["x7"] > 1 else 1.0, "x8": "ab"[record["x8"] > 0]} for record in records]

    def report(name: str, work: Callable[[], Any], engine: float) -> None:
        total = seconds(work)
        print(
            f"{name:34}{total / size * 1e6:8.2f} µs a record, {(total - engine) / size * 1e6:7.2f} outside the engine"
        )

    alone = seconds(lambda: engine_loop(X, y))
    report("loop, numbers", lambda: loop(records, y), alone)
    report("loop, with text and None", lambda: loop(mixed, y), alone)
    for rows in (size, 10):
        alone = seconds(lambda: engine_alone(X, y, rows))  # noqa: B023
        for name, data in {"NumPy": X, "Arrow": table, "Arrow text": text, "dicts": records}.items():
            parts = [(data[start : start + rows], y[start : start + rows]) for start in range(0, size, rows)]
            report(f"batches of {rows}, {name}", lambda: batches(parts), alone)  # noqa: B023


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
