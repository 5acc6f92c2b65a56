"""Nested records to fields with dotted names: {"user": {"age": 3}, "tags": ["a"]} has user.age and tags.0."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from streamboost.encoding.columns import FieldValues
from streamboost.encoding.fields import AnyRecord, Column, folded
from streamboost.encoding.values import is_absent, quoted, to_number
from streamboost.errors import InputError
from streamboost.options import Options

RawRecords: TypeAlias = Mapping[Any, Column] | list[AnyRecord]  # by column, or by record
Items: TypeAlias = Iterable[tuple[object, object]]
NESTED = (Mapping, list, tuple, np.ndarray)
SCALARS = {float, int, str, bool, type(None)}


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
    columns: Mapping[Any, Column], size: int, ignored: Collection[str], options: Options, bad: dict[int, str]
) -> dict[str, FieldValues]:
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
    if root not in columns or not isinstance(values := FieldValues(columns[root]).values, list):
        return None
    for key in path:
        values = [value.get(key) if isinstance(value, Mapping) else None for value in values]
    return values if any(not is_absent(value) for value in values) else None
