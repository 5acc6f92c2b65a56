"""The path for one record. It gives the row that the columnar path would, or else declines."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Protocol

import numpy as np

from streamboost.encoding.cells import PLAIN_NUMBERS
from streamboost.encoding.dates import calendar_of_one
from streamboost.encoding.fields import Format
from streamboost.encoding.formats import plain_text
from streamboost.encoding.kinds import CATEGORY, NUMBER, is_quantity
from streamboost.encoding.nesting import NESTED, SCALARS, leaves
from streamboost.encoding.schema import Schema
from streamboost.encoding.values import category_hash, is_absent, to_number, to_text
from streamboost.options import Options

Names = dict[int, dict[str, float]]  # for each categorical column, from a category's name to its hash
NewNames = list[tuple[int, str]] | None  # by column; None while only predicting


class Judge(Protocol):
    def accepts(self, record: Mapping[Any, Any], row: Any) -> bool:
        """Whether to predict from the row of a record that may lack some fields."""


@dataclass(slots=True)
class Layout:
    """How to write a record that has exactly the keys of an earlier one."""

    size: int
    get_numbers: Callable[[Any], tuple[Any, ...]]
    pack: Callable[..., None]
    categories: list[tuple[Any, int, dict[str, float]]]  # key, column and names
    others: list[Any]
    only_numbers: bool


class RecordWriter:
    """Threads may share one while the schema stays as it is."""

    def __init__(self, schema: Schema, options: Options, names: Names, formats: Mapping[str, Format]) -> None:
        self.schema, self.options, self.names, self.formats = schema, options, names, formats
        self.ignored = set(map(str, options.ignore or ()))
        self.named_categorical = set(map(str, options.categorical or ()))
        self.numeric: dict[str, int] = {}  # the fields that have one column
        self.categorical: dict[str, int] = {}
        self.refresh(schema.fields)

    def refresh(self, changed_fields: Iterable[str]) -> None:
        self.blank = np.full(self.schema.width, np.nan).data
        self.layout: Layout | None = None
        for name in changed_fields:
            (_, kind, column), *more = self.schema.fields[name]
            self.numeric.pop(name, None)
            self.categorical.pop(name, None)
            if kind in (NUMBER, CATEGORY) and not more and name not in self.ignored:
                (self.numeric if kind is NUMBER else self.categorical)[name] = column

    def write(
        self, record: Mapping[Any, Any], row: Any, new_names: NewNames = None, judge: Judge | None = None
    ) -> bool:
        """Fill `row`, a memoryview. Pass `new_names` to learn: then a record that changes the schema is declined.

        The `judge` may decline one too. It is not asked about a record that plainly has every field.
        """
        layout = self.layout
        if layout is not None and type(record) is dict and len(record) == layout.size:
            try:
                try:
                    layout.pack(row, 0, *layout.get_numbers(record))
                except struct.error:
                    layout.pack(row, 0, *[math.nan if value is None else value for value in layout.get_numbers(record)])
                    if layout.only_numbers or self._write_rest(layout, record, row, new_names, None):
                        return judge is None or judge.accepts(record, row)
                else:
                    if layout.only_numbers or self._write_rest(layout, record, row, new_names, judge):
                        return True
            except (KeyError, TypeError, struct.error):
                pass
        return self._write_any(record, row, new_names) and (judge is None or judge.accepts(record, row))

    def _write_rest(
        self, layout: Layout, record: Mapping[Any, Any], row: Any, new_names: NewNames, judge: Judge | None
    ) -> bool:
        has_gap = False
        for key, column, names in layout.categories:
            if (value := record[key]) is None:
                row[column], has_gap = math.nan, True
            elif (known := names.get(value)) is not None:
                row[column] = known
            elif not self._place(f"{key}", value, row, new_names):
                return False
        for key in layout.others:
            has_gap |= (value := record[key]) is None
            if not self._place(f"{key}", value, row, new_names):
                return False
        return not has_gap or judge is None or judge.accepts(record, row)

    def _write_any(self, record: Mapping[Any, Any], row: Any, new_names: NewNames) -> bool:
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
        if self.layout is None and len(record) >= len(self.schema.fields):
            self.layout = self._lay_out(record)
        return True

    def _place(self, name: str, value: Any, row: Any, new_names: NewNames) -> bool:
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
        for _, kind, column in parts:
            if kind is CATEGORY:
                row[column] = category_hash(text := to_text(value))
                if new_names is not None and text and text not in self.names[column]:
                    if len(parts) == 1 and is_quantity(text) and name not in self.named_categorical:
                        return False
                    new_names.append((column, text))
                continue
            if (number := kind.read(value)) is None and not self.schema.takes_text(name):
                return False
            row[column] = number = math.nan if number is None else number
            if kind.per_second:
                for place, part in enumerate(calendar_of_one(number / kind.per_second), column + 1):
                    row[place] = part
        return True

    def _lay_out(self, record: Mapping[Any, Any]) -> Layout | None:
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
        return Layout(
            len(record), get_numbers, pack.pack_into, categories, list(keys.values()), not (categories or keys)
        )
