"""A batch that has been checked, ready to be laid out a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamboost.encoding.cells import Cells
from streamboost.encoding.dates import calendar
from streamboost.encoding.labels import Admissions, Label
from streamboost.encoding.schema import Part
from streamboost.encoding.survey import Change, Strikes

SPAN_ROWS, SPAN_CELLS = 4096, 2**21
SCORE_CELLS = 2**17  # rows times classes. Predicting and judging them takes about a dozen arrays of this size.


def rows_at_once(n_classes: int) -> int:
    return max(1, SCORE_CELLS // max(1, n_classes))


class Strip(NamedTuple):
    """One part's values."""

    part: Part
    numbers: np.ndarray
    rows: np.ndarray | None  # None if every row has one
    names: tuple[list[str], np.ndarray] | None

    @classmethod
    def read(cls, part: Part, cells: Cells, new_rows: np.ndarray | None) -> "Strip":
        """`new_rows` renumbers the rows when some were set aside, and has -1 for those."""
        numbers, _, names = cells.read(part.kind)
        if new_rows is None:
            return cls(part, numbers, cells.rows, names)
        rows = new_rows if cells.rows is None else new_rows[cells.rows]
        kept = rows >= 0
        names = names and (names[0], names[1][kept])
        return cls(part, numbers[kept], None if cells.rows is None else rows[kept], names)

    def since(self, row: int) -> "Strip":
        """Without what precedes the part's first record, where NA was not yet a category, nor true a number."""
        early = np.arange(len(self.numbers)) < self.between(row, row).start
        names = self.names and ([*self.names[0], ""], np.where(early, len(self.names[0]), self.names[1]))
        return self._replace(numbers=np.where(early, np.nan, self.numbers), names=names)

    def between(self, start: int, stop: int) -> slice:
        return slice(start, stop) if self.rows is None else slice(*self.rows.searchsorted((start, stop)))


@dataclass
class Encoded:
    """The accepted records of a batch. Rows are numbered without those that were set aside."""

    size: int
    width: int
    strips: list[Strip]
    kept: np.ndarray  # each row's place in the batch as it was given
    rejected: list[tuple[int, str]]  # the place of each record that was set aside, and why
    start: int  # the record number of the first row
    changes: dict[int, list[Change]]
    strikes: dict[str, Strikes]
    # NaN where there is nothing to learn. A class is its number in `Labels.seen`.
    labels: np.ndarray = field(default_factory=lambda: np.empty(0))
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    admissions: Admissions = field(default_factory=Admissions)
    offset: int = 0  # of a piece, in the strips

    @property
    def new_labels(self) -> list[Label]:
        return self.admissions.new

    def spans(self) -> Iterator[tuple[int, int]]:
        """Ranges of rows whose matrix is small. One starts at every record number that is a multiple of SPAN_ROWS."""
        start, most = 0, max(1, SPAN_CELLS // max(1, self.width))
        while True:
            stop = min(self.size, start + most, start + SPAN_ROWS - (self.start + start) % SPAN_ROWS)
            yield start, stop
            if (start := stop) == self.size:
                return

    def pieces(self, rows: int) -> Iterator["Encoded"]:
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
                admissions=Admissions(count) if start else replace(self.admissions, count=count),
                offset=self.offset + start,
            )

    def matrix(self, start: int, stop: int) -> np.ndarray:
        X = np.full((self.width, stop - start), np.nan).T  # filled by column, and transposed once
        start, stop = start + self.offset, stop + self.offset
        for strip in self.strips:
            cells, (_, kind, column) = strip.between(start, stop), strip.part
            rows = slice(None) if strip.rows is None else strip.rows[cells] - start
            X[rows, column] = strip.numbers[cells]
            if kind.per_second:
                X[rows, column + 1 : column + kind.width] = calendar(X[rows, column] / kind.per_second)
        return np.ascontiguousarray(X)

    def categories(self, start: int, stop: int) -> Iterator[tuple[int, list[str]]]:
        """Each categorical column, and the names that these rows have in it."""
        for strip in self.strips:
            if strip.names:
                texts, indexes = strip.names
                used = set(indexes[strip.between(start + self.offset, stop + self.offset)].tolist())
                yield strip.part.column, [texts[index] for index in used]
