"""Test-then-train evaluation from Python."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from itertools import islice
from typing import Unpack

import numpy as np

from streamboost.aliases import Column, Frame, Summary
from streamboost.encoding import frames
from streamboost.encoding.nesting import pick_field
from streamboost.errors import OptionError
from streamboost.estimators import Backtest, StreamBoost
from streamboost.metrics.prequential import Metrics
from streamboost.metrics.times import Start
from streamboost.model.frozen_trial import PUBLISH_SECONDS, FrozenTrial
from streamboost.model.model import Model

BATCH_RECORDS = 2048


def evaluate(
    model: StreamBoost,
    data: Frame,
    delay: int = 0,
    *,
    segment: str | None = None,
    score_from: str | float | date | np.datetime64 | None = None,
    **late: Unpack[Backtest],
) -> Summary:
    """Predict each record, and learn it `delay` records later or at its `label_time`.

    The summary covers this call alone, or its records from `score_from` on: a time, or a count to pass over.
    It also has the metrics for each value of the field `segment`.
    `data` is a pair (X, y) or triple (X, y, w) of batches, or any iterable of (x, y), such as a River data set.
    """
    if not isinstance(model, StreamBoost):
        raise TypeError(f"evaluate takes a StreamBoostClassifier or a StreamBoostRegressor, not {type(model).__name__}")
    if isinstance(data, str | os.PathLike):
        raise TypeError("evaluate takes records in memory. For a file, call streamboost.replay(path, target=...)")
    learner, began, records = model.model, time.perf_counter(), 0
    start = Start.parse(score_from)
    if start.time is not None and learner.options.time is None:
        raise OptionError("score_from is a time, so it needs a model with time=. Or give it a count of records")
    with learner.lock:
        learner.check_delay(delay, learner.read({}, 0))
        model.flush()
        joined_before = model.join_counts
        scorecard = learner.scorecard
        if segment is not None:
            scorecard.segment_by(segment)
        metrics, counts = Metrics(scorecard.context, start), dict.fromkeys(_counts(learner), 0)
    (trial := FrozenTrial()).start(PUBLISH_SECONDS)
    # The lock is not held while the data is awaited, which may be for ever: a fork waits for it.
    for X, y, w, label_time in _batches(data, late.get("label_time")):
        with _turn(learner, metrics, trial, counts):
            column = None if segment is None else _segments(X, segment, is_first=not records)
            read, pieces = model._test_then_train(*model._batch(X, y), w, delay, **{**late, "label_time": label_time})
            for piece in learner.pieces(read) if segment is not None and read.size else ():
                scorecard.expect_segments(column, piece.kept)
                next(pieces)
            deque(pieces, maxlen=0)
        records += read.size
    with _turn(learner, metrics, trial, counts):
        model.flush()
    run: dict[str, object] = {"trees": model.n_trees, "seconds": time.perf_counter() - began, "delay": delay}
    if late.get("label_time") is not None:
        joined = {name: count - joined_before.get(name, 0) for name, count in model.join_counts.items()}
        run |= joined | {"delay": None, "waiting": learner.join.waiting}
    with learner.lock:
        summary, curve = learner.scorecard.summary(metrics, trial), metrics.curve()
    summary = {key: value for key, value in summary.items() if segment or key != "segments"}
    return {"records": records} | counts | run | summary | {"curve": curve}


def _segments(X: Frame, name: str, is_first: bool) -> Column | None:
    if (column := pick_field(frames.to_table(X)[0], name)) is None and is_first:
        raise OptionError(f"segment names the field {name!r}, which the records lack")
    return column


@contextmanager
def _turn(learner: Model, metrics: Metrics, trial: FrozenTrial, counts: dict[str, int]) -> Iterator[None]:
    """What is learned meanwhile is added to `metrics` and `counts`. What other threads learn is not."""
    with learner.lock, learner.scorecard.shared_with(metrics, trial):
        before = _counts(learner)
        yield
        learner.flush_scores()
        for name, count in _counts(learner).items():
            counts[name] += count - before[name]


def _counts(learner: Model) -> dict[str, int]:
    return learner.counts() | {"set_aside": learner.labels.probation.set_aside}


def _batches(data: Frame, label_time: Column) -> Iterator[tuple[Frame, Column, Column, Column]]:
    if isinstance(data, tuple) and len(data) in (2, 3) and not isinstance(data[0], tuple):
        yield data[0], data[1], data[2] if data[2:] else None, label_time
        return
    items, dues = iter(data), None if label_time is None or isinstance(label_time, str) else iter(label_time)
    # A record is copied, in case its iterator goes on to reuse it. River's third item holds arguments of `learn_one`.
    while batch := [(dict(x), y, rest[0].get("w", 1) if rest else 1) for x, y, *rest in islice(items, BATCH_RECORDS)]:
        X, y, w = zip(*batch, strict=True)
        yield X, y, w, list(islice(dues, len(batch))) if dues else label_time
