"""Dates to epoch seconds, and epoch seconds to calendar parts. A time with no zone is taken as UTC."""

import math
import re
import time
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

PARTS = ("hour", "weekday", "day", "month")
DAY = 86_400
EARLIEST, LATEST = -62_135_596_800, 253_402_300_799  # the years 1 and 9999
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_TIME = r"(?:[ T,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[AaPp][Mm])?(?: ?UTC)?)?"
ISO = re.compile(r"\d{4}-\d\d-\d\d")
YEAR_FIRST = re.compile(r"(?P<year>\d{4})[-/.](?P<first>\d\d?)[-/.](?P<next>\d\d?)" + _TIME)
# A short year needs slashes, or the version number 1.2.10 would be a date.
YEAR_LAST = re.compile(r"(?P<first>\d\d?)[-/.](?P<next>\d\d?)[-/.](?P<year>\d{4}|(?<=/)\d\d)" + _TIME)


def to_seconds(value: Any, day_first: bool | None = None) -> float | None:
    """Epoch seconds, or None for a value that is no date. Text that ends with the year needs `day_first`."""
    if isinstance(value, str):
        value = _parse(value.strip(), day_first)
    if isinstance(value, np.datetime64):
        return float(seconds_of(np.array([value]))[0])
    if isinstance(value, datetime):
        span = (value if value.tzinfo else value.replace(tzinfo=UTC)) - EPOCH
        return ((span.days * DAY + span.seconds) * 1_000_000 + span.microseconds) / 1e6
    if isinstance(value, date):
        return float((value - EPOCH.date()).days * DAY)
    return None


def _parse(text: str, day_first: bool | None) -> datetime | None:
    if ISO.match(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    if match := YEAR_FIRST.fullmatch(text):
        return _assemble(match, day_first=False)
    if day_first is not None and (match := YEAR_LAST.fullmatch(text)):
        return _assemble(match, day_first)
    return None


def _assemble(match: re.Match[str], day_first: bool) -> datetime | None:
    month, day = match.group("next", "first") if day_first else match.group("first", "next")
    year, hour = int(match["year"]), int(match["hour"] or 0)
    if len(match["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if match["half"]:
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    second, microsecond = divmod(round(float(match["second"] or 0) * 1e6), 1_000_000)
    try:
        return datetime(year, int(month), int(day), hour, int(match["minute"] or 0), second, microsecond)
    except ValueError:
        return None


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
