"""The path for one record, or a few. It gives the rows that the columnar path would, or else declines."""

import math
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, Protocol

import numpy as np

from streamboost.aliases import AnyRecord
from streamboost.encoding import values
from streamboost.encoding.columns import PLAIN_NUMBERS
from streamboost.encoding.fields import FieldFormat, RowBuffer
from streamboost.encoding.nesting import NESTED, SCALARS, Grid, RawRecords, as_rows, leaves
from streamboost.encoding.records import PartValues, calendar_of_one
from streamboost.encoding.schema import Schema
from streamboost.encoding.values import CATEGORY, NUMBER, FieldType, category_of, is_absent, plain_text, to_number
from streamboost.errors import InputError
from streamboost.options import Options

Names = dict[int, dict[str, float]]  # for each categorical column, from a category's name to its hash
NewNames = list[tuple[int, str]] | None  # by column; None while only predicting
# Reading by column costs some microseconds for each field, however few the rows. These many rows make up for that.
MAX_ROWS, MAX_GRID_ROWS = 32, 1024
HASHABLE_TIMES = {str, int, float}
pack_calendar = struct.Struct(f"{len(values.CALENDAR_PARTS)}d").pack_into


@lru_cache(4, typed=True)
def _read_time(field_type: FieldType, value: object) -> tuple[float | None, tuple[float, ...]]:
    """Its own column and its calendar. A record is read once to be predicted, and then again to be learned."""
    number = field_type.read(value)
    return number, calendar_of_one(math.nan if number is None else number / field_type.per_second)


class RowValidator(Protocol):
    def accepts(self, record: AnyRecord, row: RowBuffer) -> bool:
        """Whether to predict from the row of a record that may lack some fields."""


@dataclass(slots=True)
class PackingPlan:
    """How to write a record that has exactly the keys of an earlier one."""

    size: int
    get_numbers: Callable[[AnyRecord], tuple[object, ...]]
    pack: Callable[..., None]
    categories: list[tuple[object, int, dict[str, float]]]  # key, column and names
    others: list[object]
    only_numbers: bool

    def pack_all(self, records: list[AnyRecord]) -> np.ndarray | None:
        """The matrix, if every record is just these numbers."""
        if not (self.only_numbers and {*map(type, records)} == {dict} and {*map(len, records)} == {self.size}):
            return None
        X = np.empty((len(records), self.size))
        try:
            struct.pack_into(f"{X.size}d", X.data, 0, *chain.from_iterable(map(self.get_numbers, records)))
        except (KeyError, TypeError, struct.error):
            return None
        return X


class ValuesByRow(NamedTuple):
    """Meets `records.Values`."""

    X: np.ndarray
    records: list[AnyRecord]  # none if all fields are numbers
    named_columns: Collection[int]  # those that may hold names which the encoder lacks
    writer: "RowWriter"

    @property
    def parts(self) -> list[PartValues]:
        return [PartValues(part, self.X[:, part.column], None, None) for part in self.writer.schema.parts]

    def encode(self, start: int, stop: int, width: int) -> np.ndarray:
        return self.X[start:stop].copy()

    def categories(self, start: int, stop: int, passed_over: Collection[int]) -> Iterator[tuple[int, list[str]]]:
        return ((each, self.texts(each, start, stop)) for each in self.named_columns if each not in passed_over)

    def texts(self, column: int, start: int, stop: int) -> list[str]:
        if (name := self.writer.category_fields.get(column)) is None:
            return [""] * (stop - start)
        text_of, cells = self.writer.text_of, zip(self.records[start:stop], self.X[start:stop, column].tolist())  # noqa: B905
        return [text_of(record, name) if hashed == hashed else "" for record, hashed in cells]


class RowWriter:
    """Threads may share one while the schema stays as it is."""

    def __init__(self, schema: Schema, options: Options, names: Names, formats: Mapping[str, FieldFormat]) -> None:
        self.schema, self.options, self.names, self.formats = schema, options, names, formats
        self.ignored = set(map(str, options.ignore or ()))
        self.named_categorical = options.category_fields  # and those that came with such a dtype
        self.numeric: dict[str, int] = {}  # the fields that have one column
        self.categorical: dict[str, int] = {}
        self.category_fields: dict[int, str] = {}  # by column, also of fields that have others
        self.refresh(schema.fields)

    def refresh(self, changed_fields: Iterable[str]) -> None:
        self.blank = np.full(self.schema.width, np.nan).data
        self.plan: PackingPlan | None = None
        self._grid_order: tuple[list[str], np.ndarray | None] = [], None  # for the latest table's names
        for name in changed_fields:
            self.category_fields |= {part.column: name for part in self.schema.fields[name] if part.type is CATEGORY}
            (_, field_type, column), *more = self.schema.fields[name]
            self.numeric.pop(name, None)
            self.categorical.pop(name, None)
            if field_type in (NUMBER, CATEGORY) and not more and name not in self.ignored:
                (self.numeric if field_type is NUMBER else self.categorical)[name] = column

    def write_batch(self, table: RawRecords, size: int, exclude: Collection[str], learns: bool) -> ValuesByRow | None:
        """None if the batch is better read by column, or if any record is declined."""
        if self.formats or not (width := self.schema.width) or not self.schema.fields.keys().isdisjoint(exclude):
            return None
        if type(table) is Grid and 0 < size <= MAX_GRID_ROWS and (numbers := self._numbers_in(table)) is not None:
            return ValuesByRow(numbers, [], (), self)
        if not 0 < size <= MAX_ROWS:
            return None
        if type(table) is list and self.plan and (numbers := self.plan.pack_all(table)) is not None:
            return ValuesByRow(numbers, table, (), self)
        X, new_names, write = np.empty(size * width), list[tuple[int, str]]() if learns else None, self.write
        cells, start = X.data, 0
        try:
            if len(records := as_rows(table, exclude)) != size:
                return None
            for record in records:
                if not write(record, cells[start : (start := start + width)], new_names):
                    return None
        except (InputError, ValueError):  # the columnar path says which row, and why
            return None
        columns = {column for column, _ in new_names or ()} if learns else self.category_fields
        return ValuesByRow(X.reshape(size, width), records, columns, self)

    def _numbers_in(self, table: Grid) -> np.ndarray | None:
        """The matrix, if the table has just the known fields, and all are plain numbers."""
        names, order = self._grid_order
        if names != table.names:
            is_plain = len(self.numeric) == self.schema.width and self.numeric.keys() == set(table.names)
            order = np.argsort([self.numeric[name] for name in table.names]) if is_plain else None
            self._grid_order = table.names, order
        if order is None or (cells := table.cells()).dtype.kind not in "biuf":
            return None
        return cells.take(order, axis=1).astype(float, copy=False)

    def text_of(self, record: AnyRecord, name: str) -> str:
        """The name of a category that has been written from this record."""
        value = record[name] if name in record else leaves(record.items(), self.ignored, self.options)[name]
        if self.formats and name in self.formats and isinstance(value, str):
            value = plain_text(value, self.formats[name])
        return category_of(value)[0]

    def write(
        self, record: AnyRecord, row: RowBuffer, new_names: NewNames = None, validator: RowValidator | None = None
    ) -> bool:
        """Fill `row`. Pass `new_names` to learn: then a record that changes the schema is declined.

        The `validator` may decline one too. It is not asked about a record that plainly has every field.
        """
        plan = self.plan
        if plan is not None and type(record) is dict and len(record) == plan.size:
            try:
                try:
                    plan.pack(row, 0, *plan.get_numbers(record))
                except struct.error:
                    plan.pack(row, 0, *[math.nan if value is None else value for value in plan.get_numbers(record)])
                    if plan.only_numbers or self._write_rest(plan, record, row, new_names, None):
                        return validator is None or validator.accepts(record, row)
                else:
                    if plan.only_numbers or self._write_rest(plan, record, row, new_names, validator):
                        return True
            except (KeyError, TypeError, struct.error):
                pass
        return self._write_any(record, row, new_names) and (validator is None or validator.accepts(record, row))

    def _write_rest(
        self, plan: PackingPlan, record: AnyRecord, row: RowBuffer, new_names: NewNames, validator: RowValidator | None
    ) -> bool:
        has_gap = False
        for key, column, names in plan.categories:
            if (value := record[key]) is None:
                row[column], has_gap = math.nan, True
            elif (known := names.get(value)) is not None:
                row[column] = known
            elif new_names is None and type(value) is str and not self.formats:
                row[column] = category_of(value)[1]
            elif not self._place(f"{key}", value, row, new_names):
                return False
        for key in plan.others:
            has_gap |= (value := record[key]) is None
            if not self._place(f"{key}", value, row, new_names):
                return False
        return not has_gap or validator is None or validator.accepts(record, row)

    def _write_any(self, record: AnyRecord, row: RowBuffer, new_names: NewNames) -> bool:
        if not (type(record) is dict or isinstance(record, Mapping)) or len(record) > self.options.max_fields:
            return False
        row[:] = self.blank
        numeric = self.numeric
        for key, value in record.items():
            if type(value) is float and key in numeric:
                row[numeric[key]] = value
            elif not self._place(f"{key}", value, row, new_names):
                nested = isinstance(value, NESTED)
                return nested and self._write_any(leaves(record.items(), self.ignored, self.options), row, new_names)
        if self.plan is None and len(record) >= len(self.schema.fields):
            self.plan = self._make_plan(record)
        return True

    def _place(self, name: str, value: object, row: RowBuffer, new_names: NewNames) -> bool:
        if self.formats and name in self.formats and isinstance(value, str):
            value = plain_text(value, self.formats[name])
        if type(value) in SCALARS:
            if name in self.numeric and (number := to_number(value)) is not None:
                row[self.numeric[name]] = number
                return True
        elif isinstance(value, NESTED):
            return name in self.ignored
        if (parts := self.schema.fields.get(name)) is None:
            return new_names is None or name in self.ignored or is_absent(value)
        value = None if name in self.ignored else value  # since a restart that added it
        for _, field_type, column in parts:
            if field_type is CATEGORY:
                text, row[column] = category_of(value)
                if new_names is not None and text and text not in self.names[column]:
                    if len(parts) == 1 and values.is_quantity(text) and name not in self.named_categorical:
                        return False
                    new_names.append((column, text))
                continue
            if field_type.per_second:
                read = _read_time if type(value) in HASHABLE_TIMES else _read_time.__wrapped__
                number, calendar = read(field_type, value)
                pack_calendar(row, row.itemsize * (column + 1), *calendar)
            else:
                number = to_number(value)
            if number is None and not self.schema.takes_text(name):
                return False
            row[column] = math.nan if number is None else number
        return True

    def _make_plan(self, record: AnyRecord) -> PackingPlan | None:
        keys = {f"{key}": key for key in record}
        if not keys.keys() >= self.schema.fields.keys() or len(keys) != len(record):
            return None
        numbers = {
            column: keys.pop(name)
            for name, column in sorted(self.numeric.items(), key=itemgetter(1))
            if type(record[keys[name]]) in PLAIN_NUMBERS
        }
        if len(numbers) < 2:  # itemgetter would not give a tuple
            keys |= {f"{key}": key for key in numbers.values()}
            numbers = {}
        categories = [(keys.pop(name), column, self.names.get(column, {})) for name, column in self.categorical.items()]
        pack = struct.Struct("".join("d" if column in numbers else "8x" for column in range(self.schema.width)))
        get_numbers = itemgetter(*numbers.values()) if numbers else lambda _: ()
        return PackingPlan(
            len(record), get_numbers, pack.pack_into, categories, list(keys.values()), not (categories or keys)
        )
