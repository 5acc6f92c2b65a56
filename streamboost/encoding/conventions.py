"""What a column of text shows of how its numbers or dates are written, and the column made plain."""

import re
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamboost.encoding.dates import WRITTEN, iso_day, iso_time
from streamboost.encoding.numbers import (
    ACCOUNTANTS_ZERO,
    AMBIGUOUS_POINT,
    DIGITS,
    EITHER,
    PLAIN,
    number_pattern,
    substitutions,
)

ENDINGS = BARE, ROUND_AFTER_COMMA, ROUND_AFTER_POINT = "", r",\d\d0", r"\.\d\d0"
PLAIN_BYTES = b"0123456789+-eENAnaul"  # with the letters of NA, NaN and null
ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?$"


def share(mask: pa.Array) -> float:
    return mask.true_count / max(1, len(mask))


def glimpsed(pattern: str, sample: pa.Array) -> bool:
    """A look at the first values. Python keeps its compiled patterns, while Arrow would compile one for each column."""
    return any(map(re.compile(pattern).match, sample[:100].to_pylist()))


class Numbers:
    """One column of numbers. Its convention is the decimal mark, once a value has shown which that is."""

    HOLDS = "numbers"
    QUESTION = "could have a decimal mark or a thousands separator; give --decimal point or --decimal comma"

    def __init__(self, convention: str | None, unit: str) -> None:
        self.convention, self.unit = convention, unit
        self.trusts_points = True  # that 1.234 is a fraction, until the file hints at decimal commas
        self.endings: set[str] = set()

    @classmethod
    def plainly_in(cls, text: pa.Array, decimal: str | None) -> Self | None:
        """The common case without Arrow's regular expressions, which would take seconds to compile in a wide file."""
        numbers, first = cls(decimal, ""), list(filter(None, text[:20].to_pylist()))
        if not (first and all(map(PLAIN.fullmatch, first)) and numbers.is_plain(text)):
            return None
        if decimal is None and any("." in value and not re.search(AMBIGUOUS_POINT, value) for value in first):
            numbers.convention = "point"
        return numbers

    @classmethod
    def found_in(cls, sample: pa.Array, decimal: str | None, known_unit: str) -> Self | None:
        """Another unit than the model's is not dropped, since 12 lb is not 12 kg."""
        numbers = cls(decimal, known_unit or _unit(sample))
        if not glimpsed(number_pattern(EITHER, numbers.unit), sample) or share(numbers._matches(sample, EITHER)) < 0.9:
            return None
        if decimal is None:
            numbers.weigh(sample)
        return numbers

    def _matches(self, text: pa.Array, digits: str) -> pa.Array:
        return pc.match_substring_regex(text, number_pattern(digits, self.unit))

    def is_plain(self, text: pa.Array) -> bool:
        """A look at the raw bytes, so that ordinary files pay almost nothing for this module."""
        _, offsets, data = text.buffers()
        if data is None or not data.size:
            return True
        point = self.convention == "point" or (self.convention is None and self.trusts_points)
        if data.to_pybytes().translate(None, PLAIN_BYTES + b"." * point):
            return False
        ends = np.frombuffer(offsets, np.int32)[text.offset + 1 : text.offset + len(text) + 1]
        return not (np.frombuffer(data, np.uint8)[ends - 1] == ord("-")).any()

    def weigh(self, text: pa.Array) -> None:
        point, comma = (self._matches(text, digits).true_count for digits in DIGITS.values())
        if point != comma:
            self.convention = "point" if point > comma else "comma"
        else:
            self.endings |= {end for end in ENDINGS if self._matches(text, rf"[1-9]\d{{0,2}}{end}").true_count}

    def last_resort(self) -> str | None:
        """Whatever writes 996 with no decimals would write the fraction 1,250 without its last zero."""
        convention, grouped = ("point", ROUND_AFTER_COMMA) if self.trusts_points else ("comma", ROUND_AFTER_POINT)
        return convention if self.endings >= {BARE, grouped} else None

    def ambiguous(self, text: pa.Array) -> pa.Array:
        return self._matches(text, r"[1-9]\d{0,2},\d\d\d" if self.trusts_points else r"[1-9]\d{0,2}[.,]\d\d\d")

    def rewrite(self, text: pa.Array) -> pa.Array:
        """Whatever is not a number by the convention stays as it is, for the encoder to judge."""
        convention = self.convention or "point"
        plain = text = pc.replace_substring_regex(text, ACCOUNTANTS_ZERO, "0")
        for pattern, replacement in substitutions(convention, self.unit):
            plain = pc.replace_substring_regex(plain, pattern, replacement)
        return pc.if_else(self._matches(text, DIGITS[convention]), plain, text)


def _unit(sample: pa.Array) -> str:
    """The word after nearly every value. A few values such as "2 years" are categories, so it takes many."""
    found = re.search(r"\d( ?[^\d\s]+)$", sample[0].as_py())
    is_unit = found and (found[1][0] == " " or found[1][0].islower()) and pc.count_distinct(sample).as_py() > 20
    return found[1] if found and is_unit and share(pc.ends_with(sample, found[1])) >= 0.9 else ""


class Dates:
    """One column of dates. Its convention is the order of day and month, once a value has shown which that is."""

    HOLDS = "dates"
    QUESTION = "could have the day or the month first; give --date-order dmy or --date-order mdy"
    unit = ""

    def __init__(self, convention: str | None) -> None:
        self.convention = convention
        self.trusts_points = True  # that 01.02.2024 has the day first, unless the model knows otherwise

    @classmethod
    def found_in(cls, sample: pa.Array, order: str | None, known_order: str | None) -> Self | None:
        if not glimpsed(WRITTEN, sample) or share(pc.match_substring_regex(sample, ISO)) == 1:
            return None
        if order is None and known_order == "ymd" and share(_days(sample, "ymd").is_valid()) >= 0.9:
            order = "ymd"  # which values alone never show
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
        return pc.and_not(differ, pc.match_substring_regex(text, r"^\d+\.\d+\.")) if self.trusts_points else differ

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
