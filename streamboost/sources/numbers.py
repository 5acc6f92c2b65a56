"""Numbers as people write them: 1.234,5 and 1 234,5 and $1,234.50 and (12) and 12 kg."""

import re
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

GAP = " \u00a0\u202f\u2009'’"
SYMBOLS = r"(?:[$€£¥₹%]|R\$|US\$|USD|EUR|GBP|CHF)"
DIGITS = {
    "point": rf"(\d+|[1-9]\d{{0,2}}((,\d\d\d?)*,\d\d\d|([{GAP}]\d\d\d)+))(\.\d*)?|\.\d+",
    "comma": rf"(\d+|[1-9]\d{{0,2}}((\.\d\d\d)+|([{GAP}]\d\d\d)+))(,\d*)?|,\d+",
}
EITHER = f"{DIGITS['point']}|{DIGITS['comma']}"
PLAIN = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
AMBIGUOUS_POINT = r"^-?[1-9]\d{0,2}\.\d\d\d$"
ENDINGS = BARE, ROUND_AFTER_COMMA, ROUND_AFTER_POINT = "", r",\d\d0", r"\.\d\d0"
PLAIN_BYTES = b"0123456789+-eENAnaul"  # with the letters of NA, NaN and null


def _pattern(digits: str, unit: str = "") -> str:
    symbol = rf"([{GAP}]?{SYMBOLS}[{GAP}]?)?"
    number = rf"{symbol}({digits})([eE][-+]?\d+)?{symbol}({re.escape(unit)})?"
    return rf"^({symbol}[-+−]?{number}|{number}-|{symbol}\({number}\))$"


def share(mask: pa.Array) -> float:
    return mask.true_count / max(1, len(mask))


def glimpsed(pattern: str, sample: pa.Array) -> bool:
    """A look at the first values. Python keeps its compiled patterns, while Arrow would compile one for each column."""
    return any(map(re.compile(pattern).match, sample[:100].to_pylist()))


class Numbers:
    """One column of numbers. Its convention is the decimal mark, once a value has shown which that is."""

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
    def found_in(cls, sample: pa.Array, decimal: str | None) -> Self | None:
        numbers = cls(decimal, _unit(sample))
        if not glimpsed(_pattern(EITHER, numbers.unit), sample) or share(numbers._matches(sample, EITHER)) < 0.9:
            return None
        if decimal is None:
            numbers.weigh(sample)
        return numbers

    def _matches(self, text: pa.Array, digits: str) -> pa.Array:
        return pc.match_substring_regex(text, _pattern(digits, self.unit))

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
        text = pc.replace_substring_regex(text, rf"^({SYMBOLS} *-|- *{SYMBOLS})$", "0")  # as accountants write it
        plain = pc.replace_substring(text, self.unit, "") if self.unit else text
        plain = pc.replace_substring_regex(plain, rf"[{GAP}{'.' if convention == 'comma' else ','}]|{SYMBOLS}", "")
        plain = pc.replace_substring_regex(plain, r"^(?:−(.*)|\((.*)\)|(.*)-)$", r"-\1\2\3")
        return pc.if_else(self._matches(text, DIGITS[convention]), pc.replace_substring(plain, ",", "."), text)


def _unit(sample: pa.Array) -> str:
    """The word after nearly every value. A few values such as "2 years" are categories, so it takes many."""
    found = re.search(r"\d( ?[^\d\s]+)$", sample[0].as_py())
    is_unit = found and (found[1][0] == " " or found[1][0].islower()) and pc.count_distinct(sample).as_py() > 20
    return found[1] if found and is_unit and share(pc.ends_with(sample, found[1])) >= 0.9 else ""
