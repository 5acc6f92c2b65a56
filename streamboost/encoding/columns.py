"""Columns of any container, read in bulk where that gives the same answer as `values` does for each cell."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamboost.aliases import Column, Value
from streamboost.encoding import values as rules
from streamboost.encoding.fields import FieldFormat
from streamboost.encoding.values import CATEGORY, NUMBER, TIME, FieldType, category_hash, seconds_of, to_text

NOWHERE = np.empty(0, np.intp)
PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_}
PLAIN_TEXT = {str, type(None)}


class ParsedValues(NamedTuple):
    numbers: np.ndarray  # one for each cell; NaN where it is missing or does not fit
    mismatches: np.ndarray = NOWHERE  # the cells that do not fit
    names: tuple[list[str], np.ndarray] | None = None  # of categories: their texts, and each cell's index into them


class FieldValues:
    """`values` is a NumPy array of numbers or times, an Arrow array of text, or a list.

    A field that few records have lists their `rows`, so that sparse batches stay small.
    """

    def __init__(self, column: Column, rows: np.ndarray | None = None) -> None:
        self.has_categorical_dtype = False
        if isinstance(column, np.ndarray):
            column = column if column.dtype.kind in "biufmM" else column.tolist()
        elif not isinstance(column, list):
            from streamboost.encoding import arrow

            self.has_categorical_dtype = arrow.is_categorical(column)
            column = arrow.simplify(column)
        self.values = column
        self.rows = rows
        self.types = set(map(type, column)) if isinstance(column, list) else set()
        self._parsed: dict[FieldType, ParsedValues] = {}

    def value(self, cell: int) -> object:
        value = self.values[cell]
        return value if isinstance(self.values, list | np.ndarray) else value.as_py()

    def row(self, cell: int) -> int:
        return int(cell if self.rows is None else self.rows[cell])

    def distinct(self) -> tuple[list[Value], np.ndarray]:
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

    def where(self, test: Callable[[object], bool]) -> np.ndarray:
        values, indexes = self.distinct()
        return np.fromiter(map(test, values), bool, len(values))[indexes]

    def present(self, field_type: FieldType = NUMBER) -> np.ndarray:
        """The cells that could give a new field its type."""
        if isinstance(self.values, np.ndarray):
            return np.flatnonzero(self.values == self.values)
        numbers, mismatches, _ = self.read(field_type)
        present = numbers == numbers
        present[mismatches] = True
        return np.flatnonzero(present)

    def read(self, field_type: FieldType) -> ParsedValues:
        if field_type not in self._parsed:
            self._parsed[field_type] = self._in_bulk(field_type) or self._each(field_type)
        return self._parsed[field_type]

    def _each(self, field_type: FieldType) -> ParsedValues:
        values, indexes = self.distinct()
        numbers = list(map(field_type.read, values))
        wrong = np.flatnonzero(np.array([each is None for each in numbers])[indexes]) if None in numbers else NOWHERE
        return ParsedValues(np.array(numbers, float)[indexes], wrong)

    def _in_bulk(self, field_type: FieldType) -> ParsedValues | None:
        if field_type is CATEGORY:
            distinct, indexes = self.distinct()
            texts = list(map(to_text, distinct))
            return ParsedValues(np.array(list(map(category_hash, texts)), float)[indexes], names=(texts, indexes))
        if not isinstance(values := self.values, list | np.ndarray):
            return self._parse(field_type)
        if isinstance(values, np.ndarray) and values.dtype.kind == "M":
            return ParsedValues(seconds_of(values) * field_type.per_second) if field_type.per_second else None
        if field_type.dated:  # each number may be in another coding
            return None
        if isinstance(values, np.ndarray):
            return ParsedValues(seconds_of(values) if values.dtype.kind == "m" else values)
        try:
            return ParsedValues(np.array(values, float)) if self.types <= PLAIN_NUMBERS else None
        except OverflowError:
            return None

    def _parse(self, field_type: FieldType) -> ParsedValues | None:
        from streamboost.encoding import arrow

        parse = arrow.parse_times if field_type.dated else arrow.parse_numbers
        if (numbers := parse(self.values)) is not None:
            return ParsedValues(numbers)
        likely, chosen, others = arrow.split_by_last_character(self.values)
        if (parsed := parse(chosen)) is None:
            return None
        rest = FieldValues(others)._each(field_type)
        numbers = np.empty(len(likely))
        numbers[likely], numbers[~likely] = parsed, rest.numbers
        return ParsedValues(numbers, np.flatnonzero(~likely)[rest.mismatches])


def plain_values(cells: FieldValues, written: FieldFormat) -> FieldValues:
    if _is_plain(cells, written):
        return cells
    values, indexes = cells.distinct()
    plain = [rules.plain_text(value, written) if isinstance(value, str) else value for value in values]
    return FieldValues([plain[index] for index in indexes.tolist()], cells.rows)


def _is_plain(cells: FieldValues, written: FieldFormat) -> bool:
    """Quick for what a file's reader has rewritten already."""
    if isinstance(cells.values, list | np.ndarray):
        return not any(issubclass(each, str) for each in cells.types)
    from streamboost.encoding import arrow

    if written.holds == "dates":
        return not arrow.any_match(cells.values, r"^\s*(\d\d?[-/.]|[A-Za-z]{3}.*\d)")
    grouped = rf"^\s*{rules.AMBIGUOUS_POINT[1:-1]}\s*$"
    is_grouped = written.convention == "comma" and arrow.any_match(cells.values, grouped)
    return not is_grouped and not len(cells.read(NUMBER).mismatches)


def to_list(column: Column | None, size: int) -> list[Value]:
    if column is None or isinstance(column, list):
        return [None] * size if column is None else column
    if isinstance(column, np.ndarray):
        return list(column) if column.dtype.kind in "mM" else column.tolist()
    return column.to_pylist()


def python_values(column: Column) -> list[Value]:
    """The cells as `FieldValues` sees them."""
    values = column if isinstance(column, (list, np.ndarray)) else FieldValues(column).values
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        times = values.astype(f"{values.dtype.kind}8[us]").tolist()
        return list(values) if int in map(type, times) else times  # Python has no year 10,000
    return to_list(values, 0)


def take(column: Column, rows: Sequence[int] | np.ndarray) -> Column:
    """The values at `rows`, with a missing value where a row is -1."""
    rows = np.asarray(rows, np.intp)
    if isinstance(column, list | np.ndarray):
        values = [*to_list(column, 0), None]
        return [values[row] for row in rows.tolist()]
    import pyarrow as pa

    try:
        return column.take(pa.array(rows, mask=rows < 0))
    except pa.ArrowNotImplementedError:  # views of text inside a struct, as polars and Delta write them
        return pa.array(take(column.to_pylist(), rows), column.type)


def read_times(column: Column | None, size: int) -> tuple[np.ndarray, np.ndarray]:
    """When events happened: float64 seconds, and the rows that hold no time. Those and missing times are NaN."""
    if column is None:
        return np.full(size, np.nan), NOWHERE
    cells = FieldValues(column)
    if isinstance(cells.values, np.ndarray) and cells.values.dtype.kind == "M":
        return cells.read(TIME)[:2]
    numbers, others, _ = cells.read(NUMBER)
    seconds, is_wrong = rules.event_seconds(numbers), np.isinf(numbers)
    if len(others):
        values, indexes = cells.distinct()
        seconds[others] = np.array(list(map(rules.to_seconds, values)), float)[indexes[others]]
        is_wrong[others] = np.isnan(seconds[others])
    return seconds, np.flatnonzero(is_wrong)
