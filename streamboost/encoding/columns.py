"""Picks values and times out of a column of any container."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamboost.encoding.cells import Cells
from streamboost.encoding.dates import from_digits, to_seconds
from streamboost.encoding.fields import Column
from streamboost.encoding.values import to_number

MOST_EPOCH_SECONDS = 1e11  # the year 5138. A larger time is in milliseconds, microseconds or nanoseconds.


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
