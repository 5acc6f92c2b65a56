"""The checked values of a batch, which are encoded to a matrix a few rows at a time."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NamedTuple, Protocol

import numpy as np

from streamboost.encoding.classes import Label, LabelChanges
from streamboost.encoding.columns import FieldValues
from streamboost.encoding.schema import FieldChange, FieldPart
from streamboost.encoding.schema_inference import ErrorCount
from streamboost.encoding.values import CALENDAR_PARTS, DAY, EARLIEST, LATEST

FieldChanges = dict[int, list[FieldChange]]  # by row
SPAN_ROWS, SPAN_CELLS = 4096, 2**21
FIRST_REVIEW, LAST_GAP = 64, 2**16
SCORE_CELLS = 2**17  # rows times classes. Predicting and scoring them takes about a dozen arrays of this size.
NOTHING = np.empty(0)


def is_reviewed(record: int) -> bool:
    """Whether the model looks at what its fields have held before this record: often at first, and then rarely."""
    return record >= FIRST_REVIEW and (record % LAST_GAP == 0 or record.bit_count() == 1)


def span_end(record: int) -> int:
    """The next record number at which a span must start, for a review or for pruning names."""
    return (
        max(1 << record.bit_length(), FIRST_REVIEW) if record < SPAN_ROWS else record + SPAN_ROWS - record % SPAN_ROWS
    )


def is_within_span(record: int, size: int) -> bool:
    """Whether so many records from this number on meet no review and no pruning."""
    return record > 0 and record + size <= span_end(record - 1)


def rows_at_once(n_classes: int) -> int:
    return SCORE_CELLS // (n_classes or 1) or 1


class PartValues(NamedTuple):
    """One part's values."""

    part: FieldPart
    numbers: np.ndarray
    rows: np.ndarray | None  # None if every row has one
    names: tuple[list[str], np.ndarray] | None

    @classmethod
    def read(cls, part: FieldPart, cells: FieldValues, new_rows: np.ndarray | None) -> "PartValues":
        """`new_rows` renumbers the rows when some were set aside, and has -1 for those."""
        numbers, _, names = cells.read(part.type)
        if new_rows is None:
            return cls(part, numbers, cells.rows, names)
        rows = new_rows if cells.rows is None else new_rows[cells.rows]
        kept = rows >= 0
        names = names and (names[0], names[1][kept])
        return cls(part, numbers[kept], None if cells.rows is None else rows[kept], names)

    def since(self, row: int) -> "PartValues":
        """Without what precedes the part's first record, where NA was not yet a category, nor true a number."""
        early = np.arange(len(self.numbers)) < self.between(row, row).start
        names = self.names and ([*self.names[0], ""], np.where(early, len(self.names[0]), self.names[1]))
        return self._replace(numbers=np.where(early, np.nan, self.numbers), names=names)

    def between(self, start: int, stop: int) -> slice:
        return slice(start, stop) if self.rows is None else slice(*self.rows.searchsorted((start, stop)))


class Values(Protocol):
    """A batch's values, as they were read: by field, or by `RowWriter`."""

    @property
    def parts(self) -> list[PartValues]: ...

    def encode(self, start: int, stop: int, width: int) -> np.ndarray: ...

    def categories(self, start: int, stop: int, passed_over: Collection[int]) -> Iterator[tuple[int, list[str]]]: ...

    def texts(self, column: int, start: int, stop: int) -> list[str]: ...


class ValuesByField(NamedTuple):
    parts: list[PartValues]

    def encode(self, start: int, stop: int, width: int) -> np.ndarray:
        X = np.full((width, stop - start), np.nan).T  # filled by column, and transposed once
        for values in self.parts:
            cells, (_, field_type, column) = values.between(start, stop), values.part
            rows = slice(None) if values.rows is None else values.rows[cells] - start
            X[rows, column] = values.numbers[cells]
            if field_type.per_second:
                X[rows, column + 1 : column + field_type.width] = calendar(X[rows, column] / field_type.per_second)
        return np.ascontiguousarray(X)

    def categories(self, start: int, stop: int, passed_over: Collection[int]) -> Iterator[tuple[int, list[str]]]:
        for values in self.parts:
            if values.names and values.part.column not in passed_over:
                texts, indexes = values.names
                used = set(indexes[values.between(start, stop)].tolist())
                yield values.part.column, [texts[index] for index in used]

    def texts(self, column: int, start: int, stop: int) -> list[str]:
        found = np.full(stop - start, "", object)
        for values in self.parts:
            if values.part.column == column and values.names:
                cells, (texts, indexes) = values.between(start, stop), values.names
                given = list(map(texts.__getitem__, indexes[cells].tolist()))
                if values.rows is None:
                    return given
                found[values.rows[cells] - start] = given
        return found.tolist()


@dataclass(slots=True)
class Records:
    """The accepted records of a batch. Rows are numbered without those that were set aside."""

    size: int
    width: int
    values: Values
    kept: np.ndarray  # each row's place in the batch as it was given
    rejected: list[tuple[int, str]]  # the place of each record that was set aside, and why
    start: int  # the record number of the first row
    changes: FieldChanges
    error_counts: dict[str, ErrorCount]  # the encoder's, once these records have been learned
    # NaN where there is nothing to learn. A class is its number in `LabelEncoder.seen`.
    labels: np.ndarray = field(default_factory=NOTHING.view)
    weights: np.ndarray = field(default_factory=NOTHING.view)
    label_changes: LabelChanges = field(default_factory=LabelChanges)
    offset: int = 0  # of a piece, in `values`
    ahead: int | None = None  # if they are only predicted, and are a stream's next: how many others come first

    @property
    def parts(self) -> list[PartValues]:
        return self.values.parts

    @property
    def new_labels(self) -> list[Label]:
        return self.label_changes.new

    def ahead_of(self, row: int) -> int | None:
        return None if self.ahead is None else self.ahead + self.offset + row

    def spans(self) -> list[tuple[int, int]]:
        """Ranges of rows whose matrix is small. There is always one."""
        spans, stop, most = list[tuple[int, int]](), 0, SPAN_CELLS // (self.width or 1) or 1
        while stop < self.size or not spans:
            spans.append((stop, stop := min(self.size, stop + most, span_end(self.start + stop) - self.start)))
        return spans

    def pieces(self, rows: int) -> Iterator["Records"]:
        """Consecutive parts, to be learned in order."""
        if self.size <= rows:
            yield self
            return
        for start in range(0, self.size, rows):
            span = slice(start, start + rows)
            count = int(np.count_nonzero(~np.isnan(self.labels[span])))
            yield replace(
                self,
                size=len(self.kept[span]),
                kept=self.kept[span],
                labels=self.labels[span],
                weights=self.weights[span],
                start=self.start + start,
                changes={row - start: each for row, each in self.changes.items() if start <= row < span.stop},
                label_changes=LabelChanges(count) if start else replace(self.label_changes, count=count),
                offset=self.offset + start,
            )

    def encode(self, start: int, stop: int) -> np.ndarray:
        """The (rows, columns) matrix of a span."""
        return self.values.encode(start + self.offset, stop + self.offset, self.width)

    def categories(self, start: int, stop: int, passed_over: Collection[int] = ()) -> Iterator[tuple[int, list[str]]]:
        """Categorical columns and these rows' names in them. One may be left out if the encoder knew all its names."""
        return self.values.categories(start + self.offset, stop + self.offset, passed_over)

    def texts(self, column: int, start: int, stop: int) -> list[str]:
        """The values of a column of categories, with "" where there is none."""
        return self.values.texts(column, start + self.offset, stop + self.offset)


def calendar(seconds: np.ndarray) -> np.ndarray:
    """(rows, CALENDAR_PARTS). The hour has a fraction, and Monday is 0."""
    valid = (seconds >= EARLIEST) & (seconds <= LATEST)
    days, time_of_day = np.divmod(np.floor(np.where(valid, seconds, 0)).astype(np.int64), DAY)
    months = days.view("M8[D]").astype("M8[M]")
    day = days - months.astype("M8[D]").view(np.int64) + 1
    parts = np.array([time_of_day / 3600, (days + 3) % 7, day, months.view(np.int64) % 12 + 1])
    return np.where(valid, parts, np.nan).T


def calendar_of_one(seconds: float) -> tuple[float, ...]:
    """The same for one record, without NumPy's overhead."""
    if not EARLIEST <= seconds <= LATEST:
        return (math.nan,) * len(CALENDAR_PARTS)
    days, time_of_day = divmod(math.floor(seconds) - EARLIEST, DAY)
    day = date.fromordinal(days + 1)  # on Windows, gmtime fails before 1970
    return time_of_day / 3600, day.weekday(), day.day, day.month
