"""The one rule that turns a value, or its text, into a number or a category. Every source goes through it."""

import math
import numbers
import re
import reprlib
import unicodedata
import zlib
from collections.abc import Set, Sized
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from streamboost.encoding.dates import to_seconds

MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "(null)", "none", "\\n"}
    | {"?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", ".."}
)
ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00")  # how MySQL says that a date is missing
BOOLEANS = {"true": True, "false": False}
CLOCK = re.compile(r"(?:(-?\d{1,9}) days?,? \+?)?(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?:\s?([ap])m)?", re.I)
ANNOTATED_NAN = re.compile(r"[-+]?nan\(\w*\)", re.ASCII)  # as C libraries print it
SIGNS = str.maketrans("．＋－−", ".+--")  # full-width, and the typographic minus
NUMBERS: Any = (float, int, numbers.Real, Decimal, np.bool_)


def is_absent(value: Any) -> bool:
    """Whether a value is missing in a field of any kind."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, Sized):  # an array would compare item by item
        return False
    # pandas' NA is known by its name, so that pandas need not be imported.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def to_number(value: Any) -> float | None:
    """NaN for a missing value, and None for one that is no number. Durations and times of day are seconds."""
    if type(value) is float or (type(value) is int and abs(value) < 2**64):
        return float(value)
    if isinstance(value, str):
        return _parse_number(value)
    if is_absent(value):
        return math.nan
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(value, "us") / np.timedelta64(1, "s"))
    if isinstance(value, NUMBERS):
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf
    if isinstance(value, time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    return _parse_number(to_text(value)) if isinstance(value, bytes) else None


def _parse_number(text: str) -> float | None:
    if "_" not in text:  # Python would read the code 12_34 as a number
        try:
            return float(text if text.isascii() else text.translate(SIGNS))
        except ValueError:
            pass
    if (text := text.strip().lower()) in MARKERS or text in ZERO_DATES:
        return math.nan
    if text in BOOLEANS:
        return float(BOOLEANS[text])
    if clock := CLOCK.fullmatch(text):
        days, hours, minutes, seconds, half = clock.groups()
        hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours)
        return (int(days or 0) * 24 + hour) * 3600 + int(minutes) * 60 + float(seconds or 0)
    return math.nan if ANNOTATED_NAN.fullmatch(text) else None


def to_text(value: Any) -> str:
    """A category's name, or "" for a missing value. 7, 7.0 and "7" share a name; "007" has its own."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.strip())  # macOS stores accents as characters of their own
        return text.lower() if len(text) <= 5 and text.lower() in BOOLEANS else text
    if is_absent(value):
        return ""
    if isinstance(value, bytes):
        return to_text(value.decode(errors="backslashreplace"))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, date | np.datetime64):
        return str(np.datetime64(math.floor(to_seconds(value) or 0), "s")).removesuffix("T00:00:00")
    if isinstance(value, int | np.integer) and -(2**128) < value < 2**128:
        return str(int(value))
    if (number := to_number(value)) is not None:
        return str(int(number)) if number.is_integer() else str(number)
    return str(sorted(map(to_text, value)) if isinstance(value, Set) else value)  # a set's order differs between runs


def likeness(text: str) -> str:
    """The same for Oslo, OSLO and "Oslo.". Such names are never merged, since m and M may well be two things."""
    return unicodedata.normalize("NFKC", text).strip().casefold().removesuffix(".")


def category_hash(text: str) -> float:
    return float(zlib.crc32(text.encode(errors="surrogatepass"))) if text else math.nan


def quoted(value: Any) -> str:
    """A value for a message: short, and with its control characters escaped."""
    if isinstance(value, int) and value.bit_length() > 1024:  # Python refuses to print the longest
        return f"a number of {value.bit_length()} bits"
    short = reprlib.Repr()
    short.maxstring = short.maxother = 80
    return short.repr(value.item() if isinstance(value, np.generic) else value)
