"""Where labels can be seen before they are learned, a class need lose no records to show that it is no stray."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamboost.aliases import Column, Value
from streamboost.encoding.classes import BINARY, MIN_CLASS_RUN, STRAY, Label, LabelEncoder, count_labels
from streamboost.encoding.columns import FieldValues, take, to_list
from streamboost.model.model import Model
from streamboost.runtime.roles import Finder
from streamboost.runtime.task import Evidence, is_label
from streamboost.sources.batch import Batch, Origin, Rejected

FIRST_LABELS = 1000
MAX_HELD_SECONDS, MAX_HELD_CELLS = 2.0, 10_000_000
MAX_DEFERRED = 2_000


def look_ahead(
    batches: Iterator[Batch], model: Model, target: str | None, evidence: Evidence | None
) -> Iterator[Batch]:
    """The same batches, each once enough of the labels after it are known."""
    if model.classes is None:
        return batches
    model.labels.probation.guessed = evidence is not None
    return _foresee_third_class(_foresee_first_labels(batches, model, target), model.labels, target)


def _keys_of(column: Column, most: int | None = None) -> list[Label | None]:
    """For each of the first labels, its key, or None if it can be no class."""
    values, indexes = FieldValues(column).distinct()
    indexes = indexes[np.fromiter(map(is_label, values), bool, len(values))[indexes]][:most].tolist()
    keys = {index: next(iter(count_labels([values[index]])), None) for index in set(indexes)}
    return list(map(keys.__getitem__, indexes))


def _foresee_first_labels(batches: Iterator[Batch], model: Model, target: str | None) -> Iterator[Batch]:
    """While a label among a model's first could be a stray, they wait for more to show if it is."""
    labels, finder, held = model.labels, Finder(), list[Batch]()
    before = model.encoder.records + labels.extra_labels
    counts = Counter({key: max(MIN_CLASS_RUN, before // len(labels.seen)) for key in labels.numbers})
    wanted, deadline = FIRST_LABELS - before, math.inf
    while wanted > 0 and (batch := next(batches, None)):
        held.append(batch)
        if (column := finder.find(batch.columns, target)) is not None:
            given = _keys_of(column, wanted)
            counts, wanted = counts + Counter(key for key in given if key is not None), wanted - len(given)
        undecided = {key for key, count in counts.items() if count < MIN_CLASS_RUN and key not in labels.probation}
        if undecided - labels.numbers.keys() - (BINARY if counts.keys() <= BINARY else set()):
            deadline = min(deadline, time.monotonic() + MAX_HELD_SECONDS)
            if time.monotonic() < deadline and sum(each.size * len(each.columns) for each in held) < MAX_HELD_CELLS:
                continue
        labels.foresee(counts)
        yield from (held.pop(0) for _ in range(len(held)))
        deadline = math.inf
    if held:
        labels.foresee(counts)
        yield from (held.pop(0) for _ in range(len(held)))
    yield from batches


def _foresee_third_class(batches: Iterator[Batch], labels: LabelEncoder, target: str | None) -> Iterator[Batch]:
    """A label that is new beside two classes is a class at once if it persists among the labels that follow it."""

    def labels_of(batch: Batch) -> list[Label | None]:
        column = finder.find(batch.columns, target)
        return [] if column is None else _keys_of(column)

    finder, held = Finder(), deque[Batch]()
    while batch := held.popleft() if held else next(batches, None):
        column = finder.find(batch.columns, target) if len(labels.seen) <= 2 else None
        found = () if column is None else count_labels(filter(is_label, FieldValues(column).distinct()[0]))
        unknown = [key for key in found if not (key in labels.numbers or key in BINARY or labels.probation.knows(key))]
        if new := unknown[:MIN_CLASS_RUN]:
            coming, deadline = labels_of(batch), time.monotonic() + MAX_HELD_SECONDS
            wanted = len(coming) + FIRST_LABELS
            coming += [label for each in held for label in labels_of(each)]
            while len(coming) < wanted and time.monotonic() < deadline and (later := next(batches, None)):
                held.append(later)
                coming += labels_of(later)
            labels.probation.declare(
                key for key in new if coming[coming.index(key) :][:FIRST_LABELS].count(key) >= MIN_CLASS_RUN
            )
        yield batch


class Deferred:
    """A scan's records whose labels are not yet classes. Order means nothing to it, so they can come again last."""

    def __init__(self, model: Model, target: str | None) -> None:
        self.labels, self.target, self.finder = model.labels, target, Finder()
        self.records: list[tuple[Value, Batch, str]] = []  # each one's label, itself, and why it was refused
        self.is_open = model.classes is not None

    def take(self, batch: Batch, bad_rows: list[tuple[int, str]]) -> tuple[Batch, list[tuple[int, str]]]:
        """What is left of both, to be counted."""
        if not (self.is_open and bad_rows and (column := self.finder.find(batch.columns, self.target)) is not None):
            return batch, bad_rows
        left = []
        for row, reason in bad_rows:
            if STRAY in reason and len(self.records) < MAX_DEFERRED:
                (key,) = count_labels(to_list(column[row : row + 1], 1))
                self.records.append((key, _copy_of_row(batch, row), reason))
            else:
                left.append((row, reason))
        return replace(batch, size=batch.size - len(bad_rows) + len(left)), left

    def batches(self) -> Iterator[Batch]:
        self.is_open = False
        for key, record, reason in self.records:
            is_class = key in self.labels.numbers
            yield record if is_class else Batch({}, 0, record.origin, {}, [Rejected(record.origin(0), reason, 0)])


def _copy_of_row(batch: Batch, row: int) -> Batch:
    """A slice would keep the whole batch in memory."""
    origins: list[Origin] = [batch.origin(row)]
    columns = {name: take(column, [row]) for name, column in batch.columns.items()}
    carried = {name: column[[row]] for name, column in batch.carried.items()}
    return Batch(columns, 1, origins.__getitem__, {}, has_header=batch.has_header, carried=carried)
