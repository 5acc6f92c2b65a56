"""The ways to read a field, and which of them its first value calls for."""

import math
import re
from dataclasses import dataclass
from typing import Any

from streamboost.encoding import dates
from streamboost.encoding.values import category_hash, to_number, to_text

PLAUSIBLE_EPOCH = (6.3e8, 2.5e9)  # 1990 to 2049, in seconds
FIGURES = re.compile(r"[-+]?\.?\d[-+\d.:/ TZeE]*")
CODE = re.compile(r"[A-Za-z][-_A-Za-z]*\d[-\w ]*")


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind gives one column. A time gives its calendar parts after that."""

    name: str
    per_second: float = 0  # the unit of a time
    day_first: bool | None = None

    @property
    def width(self) -> int:
        return 1 + len(dates.PARTS) if self.per_second else 1

    def read(self, value: Any) -> float | None:
        """The value's own column: NaN if it is missing, and None if it does not fit this kind."""
        if self is CATEGORY:
            return category_hash(to_text(value))
        if not self.per_second:
            return to_number(value)
        if (number := to_number(value)) is not None:
            return number
        if (seconds := dates.to_seconds(value, self.day_first)) is not None:
            return seconds * self.per_second
        fits_the_other_order = self.day_first is not None and dates.to_seconds(value, not self.day_first) is not None
        return math.nan if fits_the_other_order else None


NUMBER = Kind("number")
CATEGORY = Kind("category")
TIME = Kind("time", 1)
EPOCHS = (TIME, Kind("time in ms", 1e3), Kind("time in µs", 1e6), Kind("time in ns", 1e9))
# 03/04/2025 cannot be settled from one record, so it is read both ways and the trees choose.
BOTH_ORDERS = (Kind("time, day first", 1, day_first=True), Kind("time, month first", 1, day_first=False))
KINDS = {kind.name: kind for kind in (NUMBER, CATEGORY, *EPOCHS, *BOTH_ORDERS)}


def kinds_for(first_value: Any) -> tuple[Kind, ...]:
    if (number := to_number(first_value)) is not None:
        low, high = PLAUSIBLE_EPOCH
        return (next((kind for kind in EPOCHS if low <= number / kind.per_second <= high), NUMBER),)
    if TIME.read(first_value) is not None:
        return (TIME,)
    return BOTH_ORDERS if BOTH_ORDERS[0].read(first_value) is not None else (CATEGORY,)


def may_be_code(first_value: Any) -> bool:
    """Whether a field that begins so may hold postcodes or ids, and not amounts."""
    number = to_number(first_value)
    return number is not None and number >= 100 and number.is_integer()


def is_code(value: Any) -> bool:
    """SW1A and user_17 are, but "oops" and 12kg are not."""
    return isinstance(value, str) and CODE.fullmatch(value.strip()) is not None


def is_quantity(text: str) -> bool:
    """Whether a category's name is a number or a time. Its field may only have begun with a stray word."""
    return FIGURES.fullmatch(text) is not None and kinds_for(text) != (CATEGORY,)
