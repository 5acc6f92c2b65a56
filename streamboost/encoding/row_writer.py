"""The path for one record. It gives the row that the columnar path would, or else declines."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Protocol

import numpy as np

from streamboost.encoding import values
from streamboost.encoding.columns import PLAIN_NUMBERS
from streamboost.encoding.fields import AnyRecord, FieldFormat, RowBuffer
from streamboost.encoding.nesting import NESTED, SCALARS, leaves
from streamboost.encoding.records import calendar_of_one
from streamboost.encoding.schema import Schema
from streamboost.encoding.values import CATEGORY, NUMBER, category_hash, is_absent, plain_text, to_number, to_text
from streamboost.options import Options

Names = dict[int, dict[str, float]]  # for each categorical column, from a category's name to its hash
NewNames = list[tuple[int, str]] | None  # by column; None while only predicting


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


class RowWriter:
    """Threads may share one while the schema stays as it is."""

    def __init__(self, schema: Schema, options: Options, names: Names, formats: Mapping[str, FieldFormat]) -> None:
        self.schema, self.options, self.names, self.formats = schema, options, names, formats
        self.ignored = set(map(str, options.ignore or ()))
        self.named_categorical = options.category_fields  # and those that came with such a dtype
        self.numeric: dict[str, int] = {}  # the fields that have one column
        self.categorical: dict[str, int] = {}
        self.refresh(schema.fields)

    def refresh(self, changed_fields: Iterable[str]) -> None:
        self.blank = np.full(self.schema.width, np.nan).data
        self.plan: PackingPlan | None = None
        for name in changed_fields:
            (_, field_type, column), *more = self.schema.fields[name]
            self.numeric.pop(name, None)
            self.categorical.pop(name, None)
            if field_type in (NUMBER, CATEGORY) and not more and name not in self.ignored:
                (self.numeric if field_type is NUMBER else self.categorical)[name] = column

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
                row[column] = category_hash(text := to_text(value))
                if new_names is not None and text and text not in self.names[column]:
                    if len(parts) == 1 and values.is_quantity(text) and name not in self.named_categorical:
                        return False
                    new_names.append((column, text))
                continue
            if (number := field_type.read(value)) is None and not self.schema.takes_text(name):
                return False
            row[column] = number = math.nan if number is None else number
            if field_type.per_second:
                for place, part in enumerate(calendar_of_one(number / field_type.per_second), column + 1):
                    row[place] = part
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
