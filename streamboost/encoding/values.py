"""The one place where a value is read: as missing, a number, a time or a category. Every source goes through it.

`columns` applies these rules in bulk. `format_detection` finds the local format, if any, that a file's column has.
"""

import math
import numbers
import re
import reprlib
import unicodedata
import zlib
from collections.abc import Set, Sized
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache

import numpy as np

from streamboost.encoding.fields import FieldFormat

MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "(null)", "none", "\\n"}
    | {"?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", ".."}
)
ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00")  # how MySQL says that a date is missing
BOOLEANS = {"true": True, "false": False}
CLOCK = re.compile(r"(?:(-?\d{1,9}) days?,? \+?)?(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?:\s?([ap])m)?", re.I)
ANNOTATED_NAN = re.compile(r"[-+]?nan\(\w*\)", re.ASCII)  # as C libraries print it
SIGNS = str.maketrans("．＋－−", ".+--")  # full-width, and the typographic minus
NUMBERS = (float, int, numbers.Real, Decimal, np.bool_)


def is_absent(value: object) -> bool:
    """Whether a value is missing in a field of any type."""
    if isinstance(value, str):
        return not value.strip()
    if value is None:
        return True
    if isinstance(value, Sized):  # an array would compare item by item
        return False
    # pandas' NA is known by its name, so that pandas need not be imported.
    return type(value).__name__ == "NAType" or bool(value != value)


def to_number(value: object) -> float | None:
    """NaN for a missing value, and None for one that is no number. Durations and times of day are seconds."""
    if type(value) is float or (type(value) is int and abs(value) < 2**64):
        return float(value)
    if isinstance(value, str):
        return _parse_number(value)
    if isinstance(value, (date, np.datetime64)):
        return None if value == value else math.nan
    if is_absent(value):
        return math.nan
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(value, "us") / np.timedelta64(1, "s"))
    if isinstance(value, NUMBERS):
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf  # type: ignore[operator]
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


def to_text(value: object) -> str:
    """A category's name, or "" for a missing value. 7, 7.0 and "7" share a name; "007" has its own."""
    if isinstance(value, str):
        if not (text := value.strip()).isascii():
            text = unicodedata.normalize("NFC", text)  # macOS stores accents as characters of their own
        return text.lower() if len(text) <= 5 and text.lower() in BOOLEANS else text
    if type(value) is int and value.bit_length() < 128:  # as most ids are
        return str(value)
    if is_absent(value):
        return ""
    if isinstance(value, bytes):
        return to_text(value.decode(errors="backslashreplace"))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, date | np.datetime64):
        return str(np.datetime64(math.floor(to_seconds(value) or 0), "s")).removesuffix("T00:00:00")
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64) and abs(int(value)) < 2**128:
        return str(int(value))
    if (number := to_number(value)) is not None:
        return str(int(number)) if number.is_integer() else str(number)
    return str(sorted(map(to_text, value)) if isinstance(value, Set) else value)  # a set's order differs between runs


def is_blank(value: object) -> bool:
    """Whether a label is empty, or a marker such as NA."""
    return isinstance(value, float | str | None) and to_text(value).lower() in MARKERS


# Thai and Lao, Myanmar, Khmer, kana and Han are written without spaces.
UNSPACED = ((0x0E00, 0x0F00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3040, 0x3100), (0x3400, 0xA000), (0xF900, 0xFB00))


def is_prose(text: str) -> bool:
    """Whether it has three words or more. In a script without spaces, that is about six characters."""
    if len(words := text.split(None, 8)) >= 3 and sum(any(map(str.isalpha, word)) for word in words) >= 3:
        return True
    return not text.isascii() and sum(a <= ord(each) < b for each in text[:32] for a, b in UNSPACED) >= 6


def likeness(text: str) -> str:
    """The same for Oslo, OSLO and "Oslo.". Such names are never merged, since m and M may well be two things."""
    return unicodedata.normalize("NFKC", text).strip().casefold().removesuffix(".")


def category_hash(text: str) -> float:
    return float(zlib.crc32(text.encode(errors="surrogatepass"))) if text else math.nan


def category_of(value: object) -> tuple[str, float]:
    """Its name and hash. A lone record's ids are read several times, and most come again soon."""
    is_short = type(value) is int or (type(value) is str and len(value) <= 100)
    return _category_of(value) if is_short else _category_of.__wrapped__(value)


@lru_cache(2**13)
def _category_of(value: object) -> tuple[str, float]:
    return (text := to_text(value)), category_hash(text)


def quoted(value: object) -> str:
    """A value for a message: short, and with its control characters escaped."""
    if isinstance(value, int) and value.bit_length() > 1024:  # Python refuses to print the longest
        return f"a number of {value.bit_length()} bits"
    short = reprlib.Repr()
    short.maxstring = short.maxother = 80
    return short.repr(value.item() if isinstance(value, np.generic) else value)


# Dates, as epoch seconds. A time with no zone is taken as UTC.

CALENDAR_PARTS = ("hour", "weekday", "day", "month")
DAY = 86_400
EARLIEST, LATEST = -62_135_596_800, 253_402_300_799  # the years 1 and 9999
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TIME_DIGITS = (19e12, 21e12)  # where a number such as 20240309173000 may spell a time

# 31/01/2024, 1/31/24 5:30 PM, 31.01.2024, 2024/1/31 or Jan 31, 2024. Arrow reads this pattern too.
MONTHS = "january february march april may june july august september october november december"
_DAY = (
    r"\d{4}[-/.](?:\d\d?|[a-z]{3,9})[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    r"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?[a-z]{3,9}\.?,?[-/ ]?\d\d(?:\d\d)?"
    r"|[a-z]{3,9}\.?[- ]\d\d?(?:st|nd|rd|th)?,?[- ]\d{4}"
)
DATE_PATTERN = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>{_DAY})"
    r"(?:(?:,? +|T|:| at )(?P<time>\d\d?:\d\d(?::\d\d)?)(?P<fraction>[.,]\d+)? ?(?P<half>[ap]m)?"
    r" ?(?:(?:UTC|GMT)?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?"
    r"(?: ?(?-i:[A-Z]{2,3}T|UTC)| ?\[[^\]]+\]| \([a-z ]+\)| [a-z]+/[\w/]+)?)?$"  # a zone's name is passed over
)
YEAR_MONTH = re.compile(r"((?:19|20)\d\d)[-/M](\d\d)")
MONTH_YEAR = re.compile(r"(\d\d?(?=/)|[A-Za-z]{3,9})[-/ ]((?:19|20)\d\d)")
# Rarer forms, and how to put each in a usual one.
REWORDINGS = [
    (re.compile(r"(\d{4})-?(\d\d)-?(\d\d)[T_ -](\d\d)[-.:]?(\d\d)[-.:]?(\d\d)(.*)"), r"\1-\2-\3 \4:\5:\6\7"),
    (re.compile(r"[A-Z]\w\w ([A-Z]\w\w) +(\d\d?) ([\d:]{8}(?: \S+)?) (\d{4})"), r"\2 \1 \4 \3"),  # as `date` prints
    (re.compile(r"(\d\d-[A-Za-z]{3}-\d+) (\d\d)\.(\d\d)\.(\d\d.*)"), r"\1 \2:\3:\4"),  # Oracle
    (re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일](.*)"), r"\1/\2/\3\4"),
    (re.compile(r"(\d{1,4})\. (\d\d?)\. (\d{1,4})\.?(.*)"), r"\1.\2.\3\4"),
    (YEAR_MONTH, r"\1/\2/1"),
    (MONTH_YEAR, r"\2/\1/1"),
]
ISO = re.compile(r"\d{4}-\d\d-\d\d")
NEEDS_ORDER = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d+")
# One such value may be a version or a sort code. It takes a whole column to show that they are dates.
DOUBTFUL = re.compile(r"\d\d[-.]\d\d[-.]\d\d")
_match_date = re.compile(DATE_PATTERN, re.ASCII).match


def to_seconds(value: object, day_first: bool | None = None) -> float | None:
    """Epoch seconds, or None for a value that is no date. Text such as 03/04/2025 needs `day_first`."""
    if isinstance(value, str):
        value = _parse_date(value.strip(), day_first)
    value = getattr(value, "start_time", value)  # of a period in pandas
    if isinstance(value, np.datetime64):
        return float(value.astype("M8[us]").astype(np.int64)) / 1e6 if value == value else math.nan
    if isinstance(value, datetime):
        span = (value if value.tzinfo else value.replace(tzinfo=UTC)) - EPOCH
        return ((span.days * DAY + span.seconds) * 1_000_000 + span.microseconds) / 1e6
    if isinstance(value, date):
        return float((value - EPOCH.date()).days * DAY)
    return None


def _parse_date(text: str, day_first: bool | None) -> datetime | None:
    if ISO.match(text) and (moment := _from_iso(text)):
        return moment
    if not (written := _match_date(text) or _match_date(_reworded(text))):
        return None
    if DOUBTFUL.fullmatch(day := written["day"]) or (day_first is None and NEEDS_ORDER.fullmatch(day)):
        return None
    return _from_iso(_iso(written, "dmy" if day_first else "mdy") or "")


def _iso(written: re.Match[str], order: str) -> str | None:
    day, clock, fraction, half, zone = written.groups("")
    iso = iso_day(day, order)
    return iso and iso + iso_time(f"{clock} {half}") + fraction.replace(",", ".") + ("Z" if zone.isalpha() else zone)


def _reworded(text: str) -> str:
    return next((found.expand(usual) for rare, usual in REWORDINGS if (found := rare.fullmatch(text))), "")


def from_digits(number: float) -> float | None:
    """20240309 or 20240309173000 as epoch seconds."""
    if not (number.is_integer() and (19e6 < number < 21e6 or TIME_DIGITS[0] < number < TIME_DIGITS[1])):
        return None
    digits = f"{number:.0f}".ljust(14, "0")
    return to_seconds(_from_iso(f"{digits[:8]}T{digits[8:]}"))


def _from_iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


@lru_cache(2**16)
def iso_day(text: str, order: str) -> str | None:
    parts = re.findall(r"\d+|[a-z]{3,}", text.lower())
    if len(parts) != 3:
        return None
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif not (parts[0] + parts[1]).isdigit():
        order = "dmy" if parts[0].isdigit() else "mdy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if not month.isdigit():
        month = str(next((at for at, name in enumerate(MONTHS.split(), 1) if name.startswith(month)), 0))
    try:
        century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX has it
        return date(century + int(year), int(month), int(day)).isoformat()
    except ValueError:
        return None


@lru_cache(2**17)
def iso_time(text: str) -> str:
    clock, half = text.lower().split(" ")
    if not clock:
        return ""
    hour, minute, second = [*clock.split(":"), "00"][:3]
    return f"T{int(hour) % 12 + 12 * (half == 'pm') if half else int(hour):02}:{minute}:{second}"


def seconds_of(times: np.ndarray) -> np.ndarray:
    """An array of datetime64 or timedelta64 as seconds."""
    microseconds = times.astype(f"{times.dtype.kind}8[us]").view(np.int64)
    return np.where(np.isnat(times), np.nan, microseconds / 1e6)


# Numbers as people write them: 1.234,5 and $1,234.50 and (12) and 12 kg. Arrow reads these patterns too.

SPACES = " \u00a0\u202f\u2009'’"
CURRENCIES = {"$": "$", "US$": "$", "USD": "$", "€": "€", "EUR": "€", "£": "£", "GBP": "£"}  # by each spelling
CURRENCIES |= {each: each for each in ("¥", "₹", "R$", "CHF", "%")}
SYMBOLS = f"(?:{'|'.join(map(re.escape, CURRENCIES))})"
DIGITS = {
    "point": rf"(\d+|[1-9]\d{{0,2}}((,\d\d\d?)*,\d\d\d|([{SPACES}]\d\d\d)+))(\.\d*)?|\.\d+",
    "comma": rf"(\d+|[1-9]\d{{0,2}}((\.\d\d\d)+|([{SPACES}]\d\d\d)+))(,\d*)?|,\d+",
}
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
AMBIGUOUS_POINT = r"^[-+]?[1-9]\d{0,2}\.\d\d\d$"
ACCOUNTANTS_ZERO = rf"^({SYMBOLS} *-|- *{SYMBOLS})$"
MAX_NUMBER_LENGTH = 100


@lru_cache(1024)
def number_pattern(digits: str, unit: str) -> str:
    symbol = rf"([{SPACES}]?{SYMBOLS}[{SPACES}]?)?"
    number = rf"{symbol}({digits})([eE][-+]?\d+)?{symbol}({_unit_pattern(unit)})?"
    return rf"^({symbol}[-+−]?{number}|{number}-|{symbol}\({number}\))$"


def _unit_pattern(unit: str) -> str:
    return f" ?(?i:{re.escape(unit.strip())})" if unit else ""


@lru_cache(1024)
def substitutions(decimal: str, unit: str) -> list[tuple[str, str]]:
    """What makes a number plain, in order: "(1.234,5 kg)", "(1.234,5)", "(1234,5)", "-1234,5", "-1234.5"."""
    thousands = "." if decimal == "comma" else ","
    return [
        *([(_unit_pattern(unit) + r"([-)]?)$", r"\1")] if unit else []),
        (rf"[{SPACES}{thousands}]|{SYMBOLS}", ""),
        (r"^(?:−(.*)|\((.*)\)|(.*)-)$", r"-\1\2\3"),
        *([(",", ".")] if decimal == "comma" else []),
    ]


def _plain_number(text: str, decimal: str, unit: str) -> str:
    """Plain numbers stay as they are, except that 1.234 is a whole number where the decimal mark is a comma."""
    if len(text) > MAX_NUMBER_LENGTH or (PLAIN_NUMBER.fullmatch(text) and not re.match(AMBIGUOUS_POINT, text)):
        return text
    if re.match(ACCOUNTANTS_ZERO, text):
        return "0"
    if re.match(number_pattern(DIGITS[decimal], unit), text, re.ASCII):
        for pattern, replacement in substitutions(decimal, unit):
            text = re.sub(pattern, replacement, text)
    return text


def currency_of(text: str) -> str:
    return CURRENCIES[found[0]] if (found := re.search(SYMBOLS, text)) else ""


def plain_text(text: str, written: FieldFormat) -> str:
    """A plain number or an ISO date, or else the text as it is. This is how a model reads its fields' formats."""
    if written.holds == "numbers":
        # With no decimal mark on record, 1,234 has two readings and is left to be refused.
        is_open = written.convention is None and "," in text
        if is_open or (written.currency and currency_of(text) not in ("", written.currency)):
            return text
        return _plain_number(text.strip(), written.convention or "point", written.unit)
    if written.convention is None and "/" in text:
        return text
    found = _match_date(text := text.strip())
    return (found and _iso(found, written.convention or "dmy")) or text


# Field types, and which of them a field's first value calls for.

MAX_EPOCH_SECONDS = 1e11  # the year 5138. A larger time is in milliseconds, microseconds or nanoseconds.
PLAUSIBLE_EPOCH = (6.3e8, 2.5e9)  # 1990 to 2049, in seconds
SERIALS, SERIAL_OF_1970 = (1e4, 8e4), 25_569  # a spreadsheet counts days from 1899
NAMES_A_DATE = re.compile(r"(?<![A-Za-z])(date|DATE|[Dd]ay$|timestamp)|Date|Timestamp|_at$")
FIGURES = re.compile(r"[-+]?\.?\d[-+\d.:/ TZeE]*")
CODE = re.compile(r"[A-Za-z][-_A-Za-z]*\d[-\w ]*|\d{4,} ?[A-Z]{1,2}|\d{3,}-\d{3,}")
SHORT_CODE = re.compile(r"[A-Z]{1,4}|[A-Za-z]{1,2}/[A-Za-z]{1,2}|\d{1,3}(?:[A-Z]{1,3}|\+)|[<>]=? ?\d+(?:\.\d+)?")


@dataclass(frozen=True, eq=False)
class FieldType:
    """A way to read a field. It gives one column, and a time gives its calendar parts after that."""

    name: str
    per_second: float = 0  # the unit of a time
    day_first: bool | None = None
    dated: bool = False  # the field is known to hold dates, so a number in it is one in another coding

    @property
    def width(self) -> int:
        return 1 + len(CALENDAR_PARTS) if self.per_second else 1

    def read(self, value: object) -> float | None:
        """The value's own column: NaN if it is missing, and None if it does not fit this type."""
        if self is CATEGORY:
            return category_hash(to_text(value))
        if not self.per_second:
            return to_number(value)
        if (number := to_number(value)) is not None:
            return _as_seconds(number) if self.dated else number
        if (seconds := to_seconds(value, self.day_first)) is not None:
            return seconds * self.per_second
        fits_the_other_order = self.day_first is not None and to_seconds(value, not self.day_first) is not None
        return math.nan if fits_the_other_order else None


NUMBER = FieldType("number")
CATEGORY = FieldType("category")
TIME = FieldType("time", 1, dated=True)
# These may be amounts that only look like times, so their numbers stay as they are.
EPOCHS = tuple(FieldType(f"time in {unit}", 1000.0**power) for power, unit in enumerate(("s", "ms", "µs", "ns")))
# 03/04/2025 cannot be settled from one record, so it is read both ways and the trees choose.
BOTH_ORDERS = (FieldType("time, day first", 1, True, dated=True), FieldType("time, month first", 1, False, dated=True))
FIELD_TYPES = {field_type.name: field_type for field_type in (NUMBER, CATEGORY, TIME, *EPOCHS, *BOTH_ORDERS)}


def _epoch_type(number: float) -> FieldType:
    low, high = PLAUSIBLE_EPOCH
    return next((field_type for field_type in EPOCHS if low <= number / field_type.per_second <= high), NUMBER)


def _as_seconds(number: float) -> float:
    """A number in a field of dates: a spreadsheet's day, the digits of a date, or epoch time in any unit."""
    if SERIALS[0] <= number < SERIALS[1]:
        return float(round((number - SERIAL_OF_1970) * DAY))
    return from_digits(number) or number / (_epoch_type(number).per_second or 1)


def event_seconds(numbers: np.ndarray) -> np.ndarray:
    """Numbers that say when events happened. Unlike in a field of dates, small ones count seconds from any start.

    So 20240309 stays as it is, while 20240309173000 is a date and 1710005400000 is in milliseconds. Infinity is NaN.
    """
    seconds = np.where(np.isinf(numbers), np.nan, numbers.astype(float))
    for row in np.flatnonzero((seconds > TIME_DIGITS[0]) & (seconds < TIME_DIGITS[1])).tolist():
        if (moment := from_digits(float(seconds[row]))) is not None:
            seconds[row] = moment
    while (large := np.abs(seconds) > MAX_EPOCH_SECONDS).any():
        np.divide(seconds, 1000, out=seconds, where=large)
    return seconds


def new_field_types(name: str, value: object) -> tuple[FieldType, ...]:
    """For a new field. A long id loses digits as a float, and 2011-12 may be a season, so they are categories too."""
    types = infer_types(value)
    if types == (NUMBER,) and NAMES_A_DATE.search(name) and SERIALS[0] <= (to_number(value) or 0) < SERIALS[1]:
        return (TIME, NUMBER)
    if isinstance(value, float | np.floating) or types == (CATEGORY,):
        return types
    text = to_text(value)
    is_id = types == (NUMBER,) and text.removeprefix("-").isdecimal() and abs(float(text)) > 2**53
    is_month = YEAR_MONTH.fullmatch(text) or MONTH_YEAR.fullmatch(text)
    return (*types, CATEGORY) if is_id or is_month else types


def infer_types(first_value: object) -> tuple[FieldType, ...]:
    if (number := to_number(first_value)) is not None:
        return (_epoch_type(number),) if from_digits(number) is None else (TIME, NUMBER)
    if TIME.read(first_value) is not None:
        return (TIME,)
    return BOTH_ORDERS if BOTH_ORDERS[0].read(first_value) is not None else (CATEGORY,)


def may_be_code(first_value: object) -> bool:
    """Whether a field that begins so may hold postcodes or ids, and not amounts."""
    number = to_number(first_value)
    return number is not None and number >= 100 and number.is_integer()


def is_code(value: object) -> bool:
    """SW1A, user_17, 1012 AB and 10001-1234 are, but "oops" and 12kg are not."""
    return isinstance(value, str) and CODE.fullmatch(value.strip()) is not None


def is_rare_code(value: object) -> bool:
    """Text that is a valid answer in any field of numbers, though no number: also XL, N/K, 32B, 10+ and <5."""
    return is_code(value) or (isinstance(value, str) and SHORT_CODE.fullmatch(value.strip()) is not None)


def is_quantity(text: str) -> bool:
    """Whether a category's name is a number or a time. Its field may only have begun with a stray word."""
    return FIGURES.fullmatch(text) is not None and infer_types(text) != (CATEGORY,)
