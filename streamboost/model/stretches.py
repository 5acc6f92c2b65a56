"""Cuts a batch's steps so that each column and class is added at exactly the record that first has it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from streamboost.encoding.classes import LabelEncoder
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.records import SPAN_CELLS, Records, is_reviewed, is_within_span, rows_at_once
from streamboost.encoding.schema import FieldChange
from streamboost.engine import RELEASE
from streamboost.engine.steps import learns

Changes = list[tuple[list[FieldChange], int]]  # each with its record's number. An empty list asks for a review
Staging = Callable[[np.ndarray], AbstractContextManager[np.ndarray]]  # gives steps whose records are in memory


class Stretch(NamedTuple):
    """Steps during which the model keeps its shape. A step that changes the shape comes alone."""

    X: np.ndarray
    first_row: int  # of X, in the batch
    steps: np.ndarray
    changes: Changes | None = None  # None if the shape stays


def is_one_stretch(records: Records, steps: np.ndarray, labels: LabelEncoder) -> bool:
    """As nearly every small batch is."""
    keeps_shape = not records.changes and len(labels.classes) == len(labels.seen)
    is_small = 0 < len(steps) <= rows_at_once(len(labels.seen)) and records.size * records.width <= SPAN_CELLS
    return keeps_shape and is_small and is_within_span(records.start, records.size)


def stretches(
    records: Records, steps: np.ndarray, encoder: Encoder, labels: LabelEncoder, staged: Staging
) -> Iterator[Stretch]:
    """Records are encoded a span at a time. Each stretch must have been taken before the next is asked for."""
    spans = records.spans()
    reached = np.maximum.accumulate(np.where(steps["action"] == RELEASE, -1, steps["row"]))
    edges = [0, *reached.searchsorted([stop for _, stop in spans]).tolist()]
    if edges[1] and (opening := int(reached.searchsorted(0))):  # labels that come before the first record
        with staged(steps[:opening]) as some:
            yield from _cut(records, np.empty((0, records.width)), 0, some, reached[:opening], labels)
        edges[0] = opening
    for (start, stop), first, last in zip(spans, edges, edges[1:], strict=False):
        if len(X := records.encode(start, stop)):
            with staged(steps[first:last]) as some:
                yield from _cut(records, X, start, some, reached[first:last], labels)
            encoder.observe(X, records.categories(start, stop, encoder.nameless))


def _cut(
    records: Records, X: np.ndarray, start: int, steps: np.ndarray, reached: np.ndarray, labels: LabelEncoder
) -> Iterator[Stretch]:
    steps = steps.copy()
    steps["row"] = np.where(steps["action"] == RELEASE, 0, steps["row"] - start)
    cuts: dict[int, Changes] = {step: [] for step in first_of_each_new_class(steps, labels)}
    if len(X) and is_reviewed(records.start + start):
        cuts.setdefault(0, []).append(([], records.start + start))
    for row in range(start, start + len(X)) if records.changes else ():
        if row in records.changes:
            cuts.setdefault(int(reached.searchsorted(row)), []).append((records.changes[row], records.start + row))
    done, most = 0, rows_at_once(len(labels.seen))  # one record may release any number of late labels
    for step in sorted({*cuts, len(steps)}):
        for first in range(done, step, most):
            yield Stretch(X, start, steps[first : min(first + most, step)])
        if step in cuts:
            yield Stretch(X, start, steps[step : (done := step + 1)], cuts[step])


def first_of_each_new_class(steps: np.ndarray, labels: LabelEncoder) -> list[int]:
    if len(labels.classes) == len(labels.seen):
        return []
    learning = np.flatnonzero(learns(steps))
    numbers, firsts = np.unique(steps["label"][learning].astype(np.intp), return_index=True)
    return learning[firsts[np.array(labels.codes)[numbers] < 0]].tolist()
