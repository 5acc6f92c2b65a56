"""One field's values in a batch, read in bulk where that gives the same answer as the rule for one value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamboost.encoding.dates import seconds_of
from streamboost.encoding.fields import Column
from streamboost.encoding.kinds import CATEGORY, NUMBER, Kind
from streamboost.encoding.values import category_hash, to_text

NOWHERE = np.empty(0, np.intp)
PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_}
PLAIN_TEXT = {str, type(None)}


class Reading(NamedTuple):
    numbers: np.ndarray  # one for each cell; NaN where it is missing or does not fit
    misfits: np.ndarray = NOWHERE  # the cells that do not fit
    names: tuple[list[str], np.ndarray] | None = None  # of categories: their texts, and each cell's index into them


class Cells:
    """`values` is a NumPy array of numbers or times, an Arrow array of text, or a list.

    A field that few records have lists their `rows`, so that sparse batches stay small.
    """

    def __init__(self, column: Column, rows: np.ndarray | None = None) -> None:
        if isinstance(column, np.ndarray):
            column = column if column.dtype.kind in "biufmM" else column.tolist()
        elif not isinstance(column, list):
            from streamboost.encoding import arrow

            column = arrow.simplify(column)
        self.values = column
        self.rows = rows
        self.types = set(map(type, column)) if isinstance(column, list) else set()
        self._readings: dict[Kind, Reading] = {}

    def value(self, cell: int) -> Any:
        value = self.values[cell]
        return value if isinstance(self.values, list | np.ndarray) else value.as_py()

    def row(self, cell: int) -> int:
        return int(cell if self.rows is None else self.rows[cell])

    def distinct(self) -> tuple[list[Any], np.ndarray]:
        """Values, with few repeats, and each cell's index into them."""
        if isinstance(self.values, np.ndarray):
            unique, indexes = np.unique(self.values, return_inverse=True)
            return (list(unique) if unique.dtype.kind in "mM" else unique.tolist()), indexes
        if not isinstance(self.values, list):
            from streamboost.encoding import arrow

            return arrow.distinct_text(self.values)
        # True equals 1 but has another name, and other types may not hash.
        if not (self.types <= PLAIN_TEXT | {int, float} or self.types <= PLAIN_TEXT | {bool}):
            return self.values, np.arange(len(self.values))
        places = {value: place for place, value in enumerate(dict.fromkeys(self.values))}
        return list(places), np.fromiter(map(places.__getitem__, self.values), np.intp, len(self.values))

    def where(self, test: Callable[[Any], bool]) -> np.ndarray:
        values, indexes = self.distinct()
        return np.fromiter(map(test, values), bool, len(values))[indexes]

    def present(self, kind: Kind = NUMBER) -> np.ndarray:
        """The cells that could give a new field its kind."""
        if isinstance(self.values, np.ndarray):
            return np.flatnonzero(self.values == self.values)
        numbers, misfits, _ = self.read(kind)
        present = numbers == numbers
        present[misfits] = True
        return np.flatnonzero(present)

    def read(self, kind: Kind) -> Reading:
        if kind not in self._readings:
            self._readings[kind] = self._categories() if kind is CATEGORY else self._in_bulk(kind) or self._each(kind)
        return self._readings[kind]

    def _categories(self) -> Reading:
        values, indexes = self.distinct()
        texts = list(map(to_text, values))
        return Reading(np.array(list(map(category_hash, texts)), float)[indexes], names=(texts, indexes))

    def _each(self, kind: Kind) -> Reading:
        values, indexes = self.distinct()
        numbers = list(map(kind.read, values))
        misfits = np.flatnonzero(np.array([each is None for each in numbers])[indexes]) if None in numbers else NOWHERE
        return Reading(np.array(numbers, float)[indexes], misfits)

    def _in_bulk(self, kind: Kind) -> Reading | None:
        values = self.values
        if not isinstance(values, list | np.ndarray):
            return self._parse(kind)
        if isinstance(values, np.ndarray) and values.dtype.kind == "M":
            return Reading(seconds_of(values) * kind.per_second) if kind.per_second else None
        if kind.dated:  # each number may be in another coding
            return None
        if isinstance(values, np.ndarray):
            return Reading(seconds_of(values) if values.dtype.kind == "m" else values)
        try:
            return Reading(np.array(values, float)) if self.types <= PLAIN_NUMBERS else None
        except OverflowError:
            return None

    def _parse(self, kind: Kind) -> Reading | None:
        from streamboost.encoding import arrow

        parse = arrow.parse_times if kind.dated else arrow.parse_numbers
        if (numbers := parse(self.values)) is not None:
            return Reading(numbers)
        likely, chosen, others = arrow.split_by_last_character(self.values)
        if (parsed := parse(chosen)) is None:
            return None
        rest = Cells(others)._each(kind)
        numbers = np.empty(len(likely))
        numbers[likely], numbers[~likely] = parsed, rest.numbers
        return Reading(numbers, np.flatnonzero(~likely)[rest.misfits])
