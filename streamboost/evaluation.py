"""Test-then-train evaluation from Python."""

import os
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from streamboost.estimators import PIECE_ROWS, StreamBoost

BATCH_RECORDS = 2048


def evaluate(model: StreamBoost, data: Any, delay: int = 0) -> dict[str, Any]:
    """Predict each record, and learn it `delay` records later. The summary covers this call alone.

    `data` is a pair (X, y) or triple (X, y, w) of batches, or any iterable of (x, y), such as a River data set.
    """
    if not isinstance(model, StreamBoost):
        raise TypeError(f"evaluate takes a StreamBoostClassifier or a StreamBoostRegressor, not {type(model).__name__}")
    if isinstance(data, str | os.PathLike):
        raise TypeError("evaluate takes records in memory. For a file, call streamboost.replay(path, target=...)")
    learner, began, records = model.model, time.perf_counter(), 0
    with learner.lock:
        learner.check_delay(delay, 0)
        learner.flush()
        before, metrics = learner.counts(), learner.new_metrics()
        with learner.metrics.shared_with(metrics):
            for batch in _batches(data):
                encoded = model.encode(*batch)
                learner.check_delay(delay, encoded.size)
                for piece in encoded.pieces(PIECE_ROWS):
                    learner.predict_then_learn(piece, delay)
                records += encoded.size
            learner.flush()
            learner.catch_up()
        counts = {name: count - before[name] for name, count in learner.counts().items()}
        run = {"set_aside": 0, "trees": model.n_trees, "seconds": time.perf_counter() - began, "delay": delay}
        return {"records": records} | counts | run | learner.summary(metrics) | {"curve": metrics.curve()}


def _batches(data: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(data, tuple) and len(data) in (2, 3) and not isinstance(data[0], tuple):
        yield data
        return
    items = iter(data)
    # A record is copied, in case its iterator goes on to reuse it. River's third item holds arguments of `learn_one`.
    while batch := [(dict(x), y, rest[0].get("w", 1) if rest else 1) for x, y, *rest in islice(items, BATCH_RECORDS)]:
        yield tuple(zip(*batch, strict=True))
