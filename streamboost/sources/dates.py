"""A column of dates as people write them, to ISO 8601. The column settles the order of day and month."""

from collections.abc import Callable
from functools import partial
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from streamboost.encoding.dates import WRITTEN, iso_day, iso_time
from streamboost.sources.numbers import glimpsed, share

ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?$"


class Dates:
    """One column of dates. Its convention is the order of day and month, once a value has shown which that is."""

    QUESTION = "could have the day or the month first; give --date-order dmy or --date-order mdy"

    def __init__(self, convention: str | None) -> None:
        self.convention = convention

    @classmethod
    def found_in(cls, sample: pa.Array, order: str | None) -> Self | None:
        if not glimpsed(WRITTEN, sample) or share(pc.match_substring_regex(sample, ISO)) == 1:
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
        parts = pc.extract_regex(text, WRITTEN)
        day, time, fraction, half, zone = parts.flatten()
        day = _each_distinct(day, partial(iso_day, order=self.convention or "dmy"))
        time = _each_distinct(pc.binary_join_element_wise(time, half, " "), iso_time)
        zone = pc.replace_substring_regex(zone, "(?i)UTC|GMT", "Z")
        return pc.coalesce(
            pc.binary_join_element_wise(day, time, pc.replace_substring(fraction, ",", "."), zone, ""), text
        )


def _days(text: pa.Array, order: str) -> pa.Array:
    return _each_distinct(pc.extract_regex(text, WRITTEN).flatten()[0], partial(iso_day, order=order))


def _each_distinct(text: pa.Array, convert: Callable[[str], str | None]) -> pa.Array:
    encoded = text.dictionary_encode()
    return pa.array(map(convert, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
