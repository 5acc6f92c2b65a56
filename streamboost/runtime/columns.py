"""Finds the columns that the user named, and picks values out of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamboost.batch import Column
from streamboost.encoding.cells import Cells
from streamboost.encoding.dates import from_digits, to_seconds
from streamboost.encoding.nesting import pick
from streamboost.encoding.values import quoted, to_number
from streamboost.runtime.settings import as_flag, suggest
from streamboost.sources.options import folded

MOST_LISTED = 30
MOST_EPOCH_SECONDS = 1e11  # the year 5138. A larger time is in milliseconds, microseconds or nanoseconds.


class Finder:
    """Matches a name exactly, or else ignoring case, spaces and underscores."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.alike: dict[str, list[str]] = {}
        # In a stream with both "y" and "Y", a batch that lacks the one must not fall back on the other.
        self.ambiguous: set[str] = set()

    def spelling(self, columns: Mapping[str, Column], name: str) -> str:
        if (names := list(columns)) != self.names:
            self.names, self.alike = names, {}
            for each in names:
                self.alike.setdefault(folded(each), []).append(each)
        alike = self.alike.get(folded(name), [])
        if len(alike) > 1:
            self.ambiguous.add(name)
        return alike[0] if alike and name not in self.ambiguous else name

    def find(self, columns: Mapping[str, Column], name: str | None) -> Column | None:
        return None if name is None else pick(columns, self.spelling(columns, name))


def no_such_field(flag: str, name: str, fields: Iterable[str]) -> str:
    known = list(fields)
    listed = ", ".join(map(quoted, known[:MOST_LISTED]))
    more = f" and {len(known) - MOST_LISTED} more" if len(known) > MOST_LISTED else ""
    hint = " If the file has more, give --delimiter." if len(known) == 1 else ""
    if flag in ("weight", "id", "time", "label_time"):
        hint += f" If it comes from the checkpoint, {as_flag(flag)} '' takes it away."
    return f"{as_flag(flag)} {name!r} matches no field.{suggest(name, known)} The fields are {listed}{more}.{hint}"


def to_list(column: Column | None, size: int) -> list[Any]:
    if column is None or isinstance(column, list):
        return [None] * size if column is None else column
    if isinstance(column, np.ndarray):
        return list(column) if column.dtype.kind in "mM" else column.tolist()
    return column.to_pylist()


def take(column: Column, rows: Sequence[int] | np.ndarray) -> Column:
    """The values at `rows`, with a missing value where a row is -1."""
    rows = np.asarray(rows, np.intp)
    if isinstance(column, list | np.ndarray):
        values = [*to_list(column, 0), None]
        return [values[row] for row in rows.tolist()]
    import pyarrow as pa

    return column.take(pa.array(rows, mask=rows < 0))


def read_times(column: Column | None, size: int) -> list[float | None]:
    """Seconds, with NaN for a missing time and None for a value that is no time."""
    if column is None:
        return [math.nan] * size
    values, indexes = Cells(column).distinct()
    times = list(map(_read_time, values))
    return [times[index] for index in indexes.tolist()]


def _read_time(value: Any) -> float | None:
    if (number := to_number(value)) is None:
        return to_seconds(value)
    if math.isinf(number):
        return None
    # 20240309173000 is a date. Eight digits could as well count the seconds since a stream began.
    if number > MOST_EPOCH_SECONDS and (seconds := from_digits(number)) is not None:
        return seconds
    while abs(number) > MOST_EPOCH_SECONDS:
        number /= 1000
    return number
