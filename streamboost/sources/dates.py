"""Dates as people write them, to ISO 8601: 31/01/2024, 1/31/24 5:30 PM, 31.01.2024, 2024/1/31, Jan 31, 2024."""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import lru_cache, partial
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from streamboost.sources.numbers import share

MONTHS = "january february march april may june july august september october november december"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    r"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?[a-z]{3,9}\.?,?[-/ ]?\d\d(?:\d\d)?"
    r"|[a-z]{3,9}\.?[- ]\d\d?(?:st|nd|rd|th)?,?[- ]\d{4}"
)
PARTS = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>{_DAY})"
    r"(?:(?:,? +|T|:)(?P<time>\d\d?:\d\d(?::\d\d)?)(?P<fraction>[.,]\d+)? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d)?)?$"
)
ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?$"


class Dates:
    """One column of dates. Its convention is the order of day and month, once a value has shown which that is."""

    QUESTION = "could have the day or the month first; give --date-order dmy or --date-order mdy"

    def __init__(self, convention: str | None) -> None:
        self.convention = convention

    @classmethod
    def found_in(cls, sample: pa.Array, order: str | None) -> Self | None:
        if share(pc.match_substring_regex(sample, ISO)) == 1:
            return None
        readings = [_days(sample, each).is_valid() for each in ([order] if order else ["dmy", "mdy"])]
        if share(pc.or_(readings[0], readings[-1])) < 0.9:
            return None
        dates = cls(order)
        if order is None:
            dates.weigh(sample)
        return dates

    def is_plain(self, text: pa.Array) -> bool:
        return False

    def weigh(self, text: pa.Array) -> None:
        day_first, month_first = (_days(text, order).null_count for order in ("dmy", "mdy"))
        if day_first != month_first:
            self.convention = "dmy" if day_first < month_first else "mdy"

    def ambiguous(self, text: pa.Array) -> pa.Array:
        """Points between the numbers mean that the day is first, wherever they are used."""
        differ = pc.not_equal(_days(text, "dmy"), _days(text, "mdy"))
        return pc.and_not(differ, pc.match_substring_regex(text, r"^\d+\.\d+\."))

    def rewrite(self, text: pa.Array) -> pa.Array:
        """Whatever is not a date by the convention stays as it is, for the encoder to judge."""
        parts = pc.extract_regex(text, PARTS)
        day, time, fraction, half, zone = parts.flatten()
        day = _each_distinct(day, partial(_iso_day, order=self.convention or "dmy"))
        time = _each_distinct(pc.binary_join_element_wise(time, half, " "), _iso_time)
        zone = pc.replace_substring_regex(zone, "(?i)UTC|GMT", "Z")
        return pc.coalesce(
            pc.binary_join_element_wise(day, time, pc.replace_substring(fraction, ",", "."), zone, ""), text
        )


def from_serials(text: pa.Array) -> pa.Array:
    """A spreadsheet counts days from 1899. As epoch seconds, these numbers would all fall on 1 January 1970."""
    is_serial = pc.match_substring_regex(text, r"^[1-7]\d{4}(\.\d+)?$")
    return pc.coalesce(_each_distinct(pc.if_else(is_serial, text, None), _iso_serial), text)


def _iso_serial(days: str) -> str:
    return (datetime(1899, 12, 30) + timedelta(seconds=round(float(days) * 86400))).isoformat()


def _days(text: pa.Array, order: str) -> pa.Array:
    return _each_distinct(pc.extract_regex(text, PARTS).flatten()[0], partial(_iso_day, order=order))


def _each_distinct(text: pa.Array, convert: Callable[[str], str | None]) -> pa.Array:
    encoded = text.dictionary_encode()
    return pa.array(map(convert, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


@lru_cache(2**16)
def _iso_day(text: str, order: str) -> str | None:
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
def _iso_time(text: str) -> str:
    clock, half = text.lower().split(" ")
    if not clock:
        return ""
    hour, minute, second = [*clock.split(":"), "00"][:3]
    return f"T{int(hour) % 12 + 12 * (half == 'pm') if half else int(hour):02}:{minute}:{second}"
