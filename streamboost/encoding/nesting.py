"""Nested records to fields with dotted names: {"user": {"age": 3}, "tags": ["a"]} has user.age and tags.0."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from streamboost.aliases import AnyRecord, Column, Value
from streamboost.encoding.columns import FieldValues, python_values
from streamboost.encoding.fields import folded
from streamboost.encoding.json_column import inside, opened
from streamboost.encoding.values import is_absent, quoted, to_number
from streamboost.errors import InputError
from streamboost.options import Options

RawRecords: TypeAlias = Mapping[Value, Column] | list[AnyRecord]  # by column, or by record
Items: TypeAlias = Iterable[tuple[object, object]]
NESTED = (Mapping, list, tuple, np.ndarray)
SCALARS = {float, int, str, bool, type(None)}


class Grid(Mapping[str, Column]):
    """A table that can give all its cells as one array. For a few rows, that is far quicker than taking out columns."""

    def __init__(self, names: list[str], cells: Callable[..., np.ndarray], column_at: Callable[[int], Column]) -> None:
        """`cells` takes a dtype, or none for the common one."""
        self.names, self.cells, self._column_at = names, cells, column_at
        self._columns: dict[str, Column] = {}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._column_at(self._places[name])
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def as_rows(table: RawRecords, exclude: Collection[str]) -> list[AnyRecord]:
    """Raises ValueError if the columns differ in length."""
    if isinstance(table, list):
        if not exclude:
            return table
        return [{key: row[key] for key in row if key not in exclude} if type(row) is dict else row for row in table]
    if isinstance(table, Grid):
        if exclude:
            return as_rows(as_rows(table, ()), exclude)
        names, rows = table.names, table.cells(object).tolist()
    else:
        names = [name for name in table if name not in exclude]
        rows = zip(*(python_values(table[name]) for name in names), strict=True)
    return [dict(zip(names, row)) for row in rows]  # noqa: B905


def too_many_fields(options: Options) -> str:
    return f"the record takes the number of fields past {options.max_fields}; raise max_fields (--max-fields)"


def leaves(items: Items, ignored: Collection[str], options: Options) -> dict[str, object]:
    """One record's values by dotted name. It gives up at the limits, however large or circular the record is."""
    found: dict[str, object] = {}
    branches = [("", items, 1)]
    filled = counted = 0
    for prefix, children, depth in branches:
        if depth > options.max_nesting:
            raise InputError(
                f"field {quoted(prefix[:-1])} is nested over {options.max_nesting} deep; "
                "raise max_nesting (--max-nesting)"
            )
        for key, value in children:
            name = f"{prefix}{key}"
            if isinstance(value, np.ndarray) and not value.ndim:
                value = value.tolist()
            if name in ignored or value is None:
                continue
            if type(value) not in SCALARS and isinstance(value, NESTED):
                branches.append((name + ".", _children(value), depth + 1))
            elif name in found:
                raise InputError(f"the record has field {quoted(name)} twice")
            else:
                found[name] = value
                if len(found) > options.max_fields:  # as in a table, a missing value makes no field
                    latest = islice(reversed(found.values()), len(found) - counted)
                    filled += sum(number == number for number in map(to_number, latest))
                    counted = len(found)
            if filled > options.max_fields or len(branches) > options.max_fields + options.max_nesting:
                raise InputError(too_many_fields(options))
    return found


def _children(value: Iterable[object]) -> Items:
    return value.items() if isinstance(value, Mapping) else enumerate(value)


def flatten(
    table: RawRecords, size: int, ignored: Collection[str], options: Options, bad: dict[int, str]
) -> dict[str, FieldValues]:
    """Each field's cells. A record that is over a limit goes to `bad`."""
    if not isinstance(table, list):
        return _flatten_columns(table, size, ignored, options, bad)
    if size > 1 and set(map(type, table)) == {dict} and len(set(map(len, table))) == 1:
        with suppress(KeyError):  # records that all have the same keys go faster by column
            columns = {key: list(map(itemgetter(key), table)) for key in table[0]}
            return _flatten_columns(columns, size, ignored, options, bad)
    return _flatten_records(map(_items, table), ignored, options, bad)


def _items(record: AnyRecord) -> Items:
    if not hasattr(record, "items") or getattr(record, "ndim", 1) != 1:  # a frame's row will do, but not the frame
        raise TypeError(f"a record must be a dict, not {quoted(record)}")
    return record.items()


def _flatten_records(
    records: Iterable[Items], ignored: Collection[str], options: Options, bad: dict[int, str]
) -> dict[str, FieldValues]:
    fields: defaultdict[str, dict[int, object]] = defaultdict(dict)
    for row, items in enumerate(records):
        try:
            for name, value in leaves(items, ignored, options).items():
                fields[name][row] = value
        except InputError as error:
            bad.setdefault(row, str(error))
    return {name: FieldValues(list(cells.values()), np.array(list(cells))) for name, cells in fields.items()}


def _flatten_columns(
    columns: Mapping[Value, Column], size: int, ignored: Collection[str], options: Options, bad: dict[int, str]
) -> dict[str, FieldValues]:
    columns = opened(columns, ignored, options.max_fields, options.max_nesting)
    fields = {str(key): FieldValues(column) for key, column in columns.items() if str(key) not in ignored}
    for name, cells in fields.items():
        if len(cells.values) != size:
            raise InputError(f"field {quoted(name)} has {len(cells.values)} values for {size} records")
    roots = {name for name, cells in fields.items() if any(issubclass(each, NESTED) for each in cells.types - SCALARS)}
    if not roots:
        return fields
    # A column that is already called user.age has to meet the age inside user.
    names = [name for name in fields if name in roots or name.partition(".")[0] in roots]
    nested = [fields.pop(name) for name in names]
    rows = zip(*([each.value(row) for row in range(size)] for each in nested), strict=True)
    return fields | _flatten_records((zip(names, row, strict=True) for row in rows), ignored, options, bad)


def is_misshapen(name: str, field: str) -> bool:
    """Whether `name` is the field wrapped, unwrapped or in another case, as payment.x, x.0 and X are for x."""
    one, other = f".{folded(name)}.", f".{folded(field)}."
    return one in other or other in one


def pick(columns: Mapping[str, Column], name: str) -> Column | None:
    """The column with a plain or dotted name, such as a target inside a nested object. None if no record has it."""
    if name in columns:
        return columns[name]
    root, *path = name.split(".")
    column, path = inside(columns.get(root), path)
    if column is None or not isinstance(values := FieldValues(column).values, list):
        return None
    for key in path:
        values = [value.get(key) if isinstance(value, Mapping) else None for value in values]
    return values if any(not is_absent(value) for value in values) else None


def pick_field(table: RawRecords, name: str) -> Column | None:
    """As `pick`, from columns or from records."""
    if isinstance(table, list):
        keys = [key for key in (name, name.partition(".")[0]) if any(key in row for row in table)]
        return pick({key: [row.get(key) for row in table] for key in keys}, name)
    return pick(table, name)
