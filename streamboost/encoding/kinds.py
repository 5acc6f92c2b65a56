"""The ways to read a field, and which of them its first value calls for."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamboost.encoding import dates
from streamboost.encoding.values import category_hash, to_number, to_text

PLAUSIBLE_EPOCH = (6.3e8, 2.5e9)  # 1990 to 2049, in seconds
SERIALS, SERIAL_OF_1970 = (1e4, 8e4), 25_569  # a spreadsheet counts days from 1899
NAMES_A_DATE = re.compile(r"(?<![A-Za-z])(date|DATE|[Dd]ay$|timestamp)|Date|Timestamp|_at$")
FIGURES = re.compile(r"[-+]?\.?\d[-+\d.:/ TZeE]*")
CODE = re.compile(r"[A-Za-z][-_A-Za-z]*\d[-\w ]*|\d{4,} ?[A-Z]{1,2}|\d{3,}-\d{3,}")
SHORT_CODE = re.compile(r"[A-Z]{1,4}|[A-Za-z]{1,2}/[A-Za-z]{1,2}|\d{1,3}(?:[A-Z]{1,3}|\+)|[<>]=? ?\d+(?:\.\d+)?")


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind gives one column. A time gives its calendar parts after that."""

    name: str
    per_second: float = 0  # the unit of a time
    day_first: bool | None = None
    dated: bool = False  # the field is known to hold dates, so a number in it is one in another coding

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
            return _as_seconds(number) if self.dated else number
        if (seconds := dates.to_seconds(value, self.day_first)) is not None:
            return seconds * self.per_second
        fits_the_other_order = self.day_first is not None and dates.to_seconds(value, not self.day_first) is not None
        return math.nan if fits_the_other_order else None


NUMBER = Kind("number")
CATEGORY = Kind("category")
TIME = Kind("time", 1, dated=True)
# These may be amounts that only look like times, so their numbers stay as they are.
EPOCHS = tuple(Kind(f"time in {unit}", 1000.0**power) for power, unit in enumerate(("s", "ms", "µs", "ns")))
# 03/04/2025 cannot be settled from one record, so it is read both ways and the trees choose.
BOTH_ORDERS = (Kind("time, day first", 1, True, dated=True), Kind("time, month first", 1, False, dated=True))
KINDS = {kind.name: kind for kind in (NUMBER, CATEGORY, TIME, *EPOCHS, *BOTH_ORDERS)}


def _epoch_kind(number: float) -> Kind:
    low, high = PLAUSIBLE_EPOCH
    return next((kind for kind in EPOCHS if low <= number / kind.per_second <= high), NUMBER)


def _as_seconds(number: float) -> float:
    if SERIALS[0] <= number < SERIALS[1]:
        return float(round((number - SERIAL_OF_1970) * dates.DAY))
    return dates.from_digits(number) or number / (_epoch_kind(number).per_second or 1)


def first_kinds(name: str, value: Any) -> tuple[Kind, ...]:
    """For a new field. A long id loses digits as a float, and 2011-12 may be a season, so they are categories too."""
    kinds = kinds_for(value)
    if kinds == (NUMBER,) and NAMES_A_DATE.search(name) and SERIALS[0] <= (to_number(value) or 0) < SERIALS[1]:
        return (TIME, NUMBER)
    if isinstance(value, float | np.floating) or kinds == (CATEGORY,):
        return kinds
    text = to_text(value)
    is_id = kinds == (NUMBER,) and text.removeprefix("-").isdecimal() and abs(float(text)) > 2**53
    is_month = dates.YEAR_MONTH.fullmatch(text) or dates.MONTH_YEAR.fullmatch(text)
    return (*kinds, CATEGORY) if is_id or is_month else kinds


def kinds_for(first_value: Any) -> tuple[Kind, ...]:
    if (number := to_number(first_value)) is not None:
        return (_epoch_kind(number),) if dates.from_digits(number) is None else (TIME, NUMBER)
    if TIME.read(first_value) is not None:
        return (TIME,)
    return BOTH_ORDERS if BOTH_ORDERS[0].read(first_value) is not None else (CATEGORY,)


def may_be_code(first_value: Any) -> bool:
    """Whether a field that begins so may hold postcodes or ids, and not amounts."""
    number = to_number(first_value)
    return number is not None and number >= 100 and number.is_integer()


def is_code(value: Any) -> bool:
    """SW1A, user_17, 1012 AB and 10001-1234 are, but "oops" and 12kg are not."""
    return isinstance(value, str) and CODE.fullmatch(value.strip()) is not None


def is_rare_code(value: Any) -> bool:
    """Text that is a valid answer in any field of numbers, though no number: also XL, N/K, 32B, 10+ and <5."""
    return is_code(value) or (isinstance(value, str) and SHORT_CODE.fullmatch(value.strip()) is not None)


def is_quantity(text: str) -> bool:
    """Whether a category's name is a number or a time. Its field may only have begun with a stray word."""
    return FIGURES.fullmatch(text) is not None and kinds_for(text) != (CATEGORY,)
