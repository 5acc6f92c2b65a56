"""Dates to epoch seconds, and epoch seconds to calendar parts. A time with no zone is taken as UTC."""

import math
import re
import time
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

import numpy as np

PARTS = ("hour", "weekday", "day", "month")
DAY = 86_400
EARLIEST, LATEST = -62_135_596_800, 253_402_300_799  # the years 1 and 9999
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# 31/01/2024, 1/31/24 5:30 PM, 31.01.2024, 2024/1/31 or Jan 31, 2024. Arrow reads this pattern too.
MONTHS = "january february march april may june july august september october november december"
_DAY = (
    r"\d{4}[-/.](?:\d\d?|[a-z]{3,9})[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    r"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?[a-z]{3,9}\.?,?[-/ ]?\d\d(?:\d\d)?"
    r"|[a-z]{3,9}\.?[- ]\d\d?(?:st|nd|rd|th)?,?[- ]\d{4}"
)
WRITTEN = (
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
_match_written = re.compile(WRITTEN, re.ASCII).match


def to_seconds(value: Any, day_first: bool | None = None) -> float | None:
    """Epoch seconds, or None for a value that is no date. Text such as 03/04/2025 needs `day_first`."""
    if isinstance(value, str):
        value = _parse(value.strip(), day_first)
    value = getattr(value, "start_time", value)  # of a period in pandas
    if isinstance(value, np.datetime64):
        return float(seconds_of(np.array([value]))[0])
    if isinstance(value, datetime):
        span = (value if value.tzinfo else value.replace(tzinfo=UTC)) - EPOCH
        return ((span.days * DAY + span.seconds) * 1_000_000 + span.microseconds) / 1e6
    if isinstance(value, date):
        return float((value - EPOCH.date()).days * DAY)
    return None


def _parse(text: str, day_first: bool | None) -> datetime | None:
    if ISO.match(text) and (moment := _from_iso(text)):
        return moment
    if not (written := _match_written(text) or _match_written(_reworded(text))):
        return None
    if DOUBTFUL.fullmatch(day := written["day"]) or (day_first is None and NEEDS_ORDER.fullmatch(day)):
        return None
    return _from_iso(_iso(written, "dmy" if day_first else "mdy") or "")


def _iso(written: re.Match[str], order: str) -> str | None:
    day, clock, fraction, half, zone = written.groups("")
    iso = iso_day(day, order)
    return iso and iso + iso_time(f"{clock} {half}") + fraction.replace(",", ".") + ("Z" if zone.isalpha() else zone)


def plain_date(text: str, order: str) -> str:
    """ISO 8601, or the text as it is if that is no date in this order."""
    written = _match_written(text)
    return (written and _iso(written, order)) or text


def _reworded(text: str) -> str:
    return next((found.expand(usual) for rare, usual in REWORDINGS if (found := rare.fullmatch(text))), "")


def from_digits(number: float) -> float | None:
    """20240309 or 20240309173000 as epoch seconds."""
    if not (number.is_integer() and (19e6 < number < 21e6 or 19e12 < number < 21e12)):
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


def calendar(seconds: np.ndarray) -> np.ndarray:
    """(rows, PARTS). The hour has a fraction, and Monday is 0."""
    valid = (seconds >= EARLIEST) & (seconds <= LATEST)
    days, time_of_day = np.divmod(np.floor(np.where(valid, seconds, 0)).astype(np.int64), DAY)
    months = days.view("M8[D]").astype("M8[M]")
    day = days - months.astype("M8[D]").view(np.int64) + 1
    parts = np.array([time_of_day / 3600, (days + 3) % 7, day, months.view(np.int64) % 12 + 1])
    return np.where(valid, parts, np.nan).T


def calendar_of_one(seconds: float) -> tuple[float, ...]:
    """The same for one record, without NumPy's overhead."""
    if not EARLIEST <= seconds <= LATEST:
        return (math.nan,) * len(PARTS)
    whole = math.floor(seconds)
    moment = time.gmtime(whole)
    return whole % DAY / 3600, moment.tm_wday, moment.tm_mday, moment.tm_mon
