"""Test-then-train evaluation from Python."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, Unpack

from streamboost.estimators import Backtest, StreamBoost
from streamboost.metrics import Metrics
from streamboost.model.model import Model

BATCH_RECORDS = 2048


def evaluate(model: StreamBoost, data: Any, delay: int = 0, **late: Unpack[Backtest]) -> dict[str, Any]:
    """Predict each record, and learn it `delay` records later or at its `label_time`.

    The summary covers this call alone.
    `data` is a pair (X, y) or triple (X, y, w) of batches, or any iterable of (x, y), such as a River data set.
    """
    if not isinstance(model, StreamBoost):
        raise TypeError(f"evaluate takes a StreamBoostClassifier or a StreamBoostRegressor, not {type(model).__name__}")
    if isinstance(data, str | os.PathLike):
        raise TypeError("evaluate takes records in memory. For a file, call streamboost.replay(path, target=...)")
    learner, began, records = model.model, time.perf_counter(), 0
    with learner.lock:
        learner.check_delay(delay, learner.read({}, 0))
        model.flush()
        joined_before = model.join_counts
        metrics, counts = learner.scorecard.new_metrics(), dict.fromkeys(_counts(learner), 0)
    # The lock is not held while the data is awaited, which may be for ever: a fork waits for it.
    for X, y, w, label_time in _batches(data, late.get("label_time")):
        with _turn(learner, metrics, counts):
            read, pieces = model._test_then_train(X, y, w, delay, **{**late, "label_time": label_time})
            deque(pieces, maxlen=0)
        records += read.size
    with _turn(learner, metrics, counts):
        model.flush()
    run: dict[str, Any] = {"trees": model.n_trees, "seconds": time.perf_counter() - began, "delay": delay}
    if late.get("label_time") is not None:
        joined = {name: count - joined_before.get(name, 0) for name, count in model.join_counts.items()}
        run |= joined | {"delay": None, "waiting": learner.join.waiting}
    return {"records": records} | counts | run | learner.summary(metrics) | {"curve": metrics.curve()}


@contextmanager
def _turn(learner: Model, metrics: Metrics, counts: dict[str, int]) -> Iterator[None]:
    """What is learned meanwhile is added to `metrics` and `counts`. What other threads learn is not."""
    with learner.lock, learner.metrics.shared_with(metrics):
        before = _counts(learner)
        yield
        learner.flush_scores()
        for name, count in _counts(learner).items():
            counts[name] += count - before[name]


def _counts(learner: Model) -> dict[str, int]:
    return learner.counts() | {"set_aside": learner.labels.probation.set_aside}


def _batches(data: Any, label_time: Any) -> Iterator[tuple[Any, Any, Any, Any]]:
    if isinstance(data, tuple) and len(data) in (2, 3) and not isinstance(data[0], tuple):
        yield data[0], data[1], data[2] if data[2:] else None, label_time
        return
    items, dues = iter(data), None if label_time is None or isinstance(label_time, str) else iter(label_time)
    # A record is copied, in case its iterator goes on to reuse it. River's third item holds arguments of `learn_one`.
    while batch := [(dict(x), y, rest[0].get("w", 1) if rest else 1) for x, y, *rest in islice(items, BATCH_RECORDS)]:
        X, y, w = zip(*batch, strict=True)
        yield X, y, w, list(islice(dues, len(batch))) if dues else label_time
