"""Detects which columns of a file hold numbers or dates in a local format, and rewrites those in the plain one."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from itertools import chain
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamboost.aliases import Column, Value
from streamboost.encoding import values
from streamboost.encoding.arrow import any_match
from streamboost.encoding.fields import FieldFormat, add_formats, folded
from streamboost.encoding.values import AMBIGUOUS_POINT, DATE_PATTERN, DIGITS, PLAIN_NUMBER, iso_day, number_pattern
from streamboost.errors import InputError

log = logging.getLogger("streamboost")

ANY_DIGITS = "|".join(DIGITS.values())
ENDINGS = BARE, ROUND_AFTER_COMMA, ROUND_AFTER_POINT = "", r",\d\d0", r"\.\d\d0"
PLAIN_BYTES = b"0123456789+-eENAnaul"  # with the letters of NA, NaN and null
ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?$"
ORDERED_DATE = re.compile(rb'"\d\d?[-/.]\d\d?[-/.]\d')  # in JSON
SERIAL = re.compile(r"[1-7]\d{4}([.,]\d+)?")
NAMES_AN_AMOUNT = re.compile(r"(todate|.day)$")  # as paid_to_date and sales_per_day do
NAMES_A_CURRENCY = re.compile(r"currency|ccy$")
SAMPLE_VALUES, MAX_NESTED = 1000, 256
Cell = tuple[str, int, Value, Value]  # a dotted name, a row, and the object or list that holds it under a key
UNKNOWN = FieldFormat("numbers", None)


def share(mask: pa.Array) -> float:
    return mask.true_count / max(1, len(mask))


def shows_early(pattern: str, sample: pa.Array) -> bool:
    """A look at the first values. Python keeps its compiled patterns, while Arrow would compile one for each column."""
    return any(map(re.compile(pattern).match, sample[:100].to_pylist()))


class NumberDetector:
    """One column of numbers. Its convention is the decimal mark, once a value has shown which that is."""

    HOLDS = "numbers"
    QUESTION = "could have a decimal mark or a thousands separator; give --decimal point or --decimal comma"

    def __init__(self, convention: str | None, unit: str) -> None:
        self.convention, self.unit = convention, unit
        self.currency = ""  # the model's, or else the commonest in the first values that have one
        self.is_mixed = False  # many of the first values are in another
        self.keeps_currency = True  # unless a column of its own has it
        self.trusts_points = True  # that 1.234 is a fraction, until the file hints at decimal commas
        self.endings: set[str] = set()

    @classmethod
    def plainly_in(cls, text: pa.Array, decimal: str | None) -> Self | None:
        """The common case without Arrow's regular expressions, which would take seconds to compile in a wide file."""
        numbers, first = cls(decimal, ""), list(filter(None, text[:20].to_pylist()))
        if not (first and all(map(PLAIN_NUMBER.fullmatch, first)) and numbers.is_plain(text)):
            return None
        if decimal is None and any("." in value and not re.search(AMBIGUOUS_POINT, value) for value in first):
            numbers.convention = "point"
        return numbers

    @classmethod
    def found_in(cls, sample: pa.Array, decimal: str | None, known_unit: str) -> Self | None:
        """Another unit than the model's is not dropped, since 12 lb is not 12 kg."""
        numbers = cls(decimal, known_unit or _unit(sample))
        pattern = number_pattern(ANY_DIGITS, numbers.unit)
        if not shows_early(pattern, sample) or share(pc.match_substring_regex(sample, pattern)) < 0.9:
            return None
        if decimal is None:
            numbers.weigh(sample)
        if counts := Counter(_currencies(sample).drop_null().to_pylist()).most_common():
            numbers.currency, numbers.is_mixed = counts[0][0], sum(n for _, n in counts[1:]) > 0.01 * len(sample)
        return numbers

    def foreign(self, text: pa.Array) -> pa.Array:
        """Which values are in another currency. That is not dropped, since €5 is not $5."""
        currencies = _currencies(text) if self.keeps_currency else pa.nulls(len(text), pa.string())
        if not self.currency and currencies.null_count < len(text):
            self.currency = currencies.drop_null()[0].as_py()
        return pc.not_equal(currencies, self.currency).fill_null(False)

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
        """Whatever is not a number by the convention stays as it is, for the encoder to read or refuse."""
        convention = self.convention or "point"
        plain = text = pc.replace_substring_regex(text, values.ACCOUNTANTS_ZERO, "0")
        is_number = pc.and_not(self._matches(text, DIGITS[convention]), self.foreign(text))
        for pattern, replacement in values.substitutions(convention, self.unit):
            plain = pc.replace_substring_regex(plain, pattern, replacement)
        return pc.if_else(is_number, plain, text)


def _currencies(text: pa.Array) -> pa.Array:
    return _each_distinct(pc.extract_regex(text, f"(?P<symbol>{values.SYMBOLS})").flatten()[0], values.CURRENCIES.get)


def _unit(sample: pa.Array) -> str:
    """The word after nearly every value. A few values such as "2 years" are categories, so it takes many."""
    found = re.search(r"\d( ?[^\d\s]+)$", sample[0].as_py())
    is_unit = found and (found[1][0] == " " or found[1][0].islower()) and pc.count_distinct(sample).as_py() > 20
    return found[1] if found and is_unit and share(pc.ends_with(sample, found[1])) >= 0.9 else ""


class DateDetector:
    """One column of dates. Its convention is the order of day and month, once a value has shown which that is."""

    HOLDS = "dates"
    QUESTION = "could have the day or the month first; give --date-order dmy or --date-order mdy"
    unit = currency = ""

    def __init__(self, convention: str | None) -> None:
        self.convention = convention
        self.trusts_points = True  # that 01.02.2024 has the day first, unless the model knows otherwise

    @classmethod
    def found_in(cls, sample: pa.Array, order: str | None, known_order: str | None) -> Self | None:
        if not shows_early(DATE_PATTERN, sample) or share(pc.match_substring_regex(sample, ISO)) == 1:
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
        """Whatever is not a date by the convention stays as it is, for the encoder to read or refuse."""
        day, time, fraction, half, zone = pc.extract_regex(text, DATE_PATTERN).flatten()
        day = _each_distinct(day, partial(iso_day, order=self.convention or "dmy"))
        time = _each_distinct(pc.binary_join_element_wise(time, half, " "), values.iso_time)
        zone = pc.replace_substring_regex(zone, "(?i)UTC|GMT", "Z")
        fraction = pc.replace_substring(fraction, ",", ".")
        return pc.coalesce(pc.binary_join_element_wise(day, time, fraction, zone, ""), text)


class SerialDetector(DateDetector):
    """One column of a spreadsheet's dates that have lost their format, and count days."""

    unit = "serial"

    @staticmethod
    def begins(text: pa.Array) -> bool:
        return bool(SERIAL.fullmatch(next(filter(None, text[:20].to_pylist()), "")))

    @classmethod
    def fills(cls, text: pa.Array) -> bool:
        """Whether the first values are many, and all from 1990 to 2049."""
        if not cls.begins(text):
            return False
        sample = [each for each in text[:SAMPLE_VALUES].to_pylist() if not values.is_blank(each)]
        return len(sample) >= 20 and all(SERIAL.fullmatch(each) and 32_874 <= int(each[:5]) < 54_789 for each in sample)

    def weigh(self, text: pa.Array) -> None:
        """It shows no order of day and month."""

    def rewrite(self, text: pa.Array) -> pa.Array:
        return _each_distinct(text, _from_serial)


def _from_serial(text: str) -> str:
    if not SERIAL.fullmatch(text):
        return text
    return values.to_text(np.datetime64(int(values.TIME.read(text.replace(",", ".")) or 0), "s"))


def _days(text: pa.Array, order: str) -> pa.Array:
    return _each_distinct(pc.extract_regex(text, DATE_PATTERN).flatten()[0], partial(iso_day, order=order))


def _each_distinct(text: pa.Array, convert: Callable[[str], str | None]) -> pa.Array:
    encoded = text.dictionary_encode()
    return pa.array(map(convert, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


class FormatDetector:
    """The conventions of one file. `delimiter` is None for JSON, whose numbers have only one spelling.

    A flag comes first, then what the file shows, and then the format that the model knows.
    """

    def __init__(
        self,
        delimiter: str | None,
        decimal: str | None,
        date_order: str | None,
        look_ahead: Callable[[], Iterator[dict[str, Column]]],
        verbatim: Collection[str],
        target: str | None,
        task: str | None,
        known: dict[str, FieldFormat] | None,
        fields: Collection[str],
    ) -> None:
        self.fields, self.names_currency = fields, False
        self.delimiter, self.decimal, self.date_order, self.look_ahead = delimiter, decimal, date_order, look_ahead
        self.verbatim = set(map(folded, verbatim))
        self.target, self.task, self.known = target and folded(target), task, known
        self.detectors: dict[str, NumberDetector | DateDetector | None] = {}
        self.local: set[str] = set()  # the columns that had to be rewritten, or whose points are a surprise

    @property
    def formats(self) -> dict[str, FieldFormat]:
        return {
            name: FieldFormat(detector.HOLDS, detector.convention, detector.unit, detector.currency)  # type: ignore[arg-type]
            for name in self.local
            if (detector := self.detectors[name])
        }

    def _known(self, name: str, holds: str) -> FieldFormat:
        """The model's format of a column, if it is one of what the column `holds`."""
        known = self.known.get(folded(name), UNKNOWN) if self.known else UNKNOWN
        return known if known.holds == holds else UNKNOWN

    def observe(self, columns: dict[str, Column]) -> None:
        self._observe(columns | _nested_dates(columns, self.verbatim)[0])

    def _observe(self, columns: dict[str, Column]) -> None:
        """Give each column a detector, by the first values in it that have digits."""
        new = (name for name in columns if name not in self.detectors)
        self.names_currency = self.names_currency or any(NAMES_A_CURRENCY.search(folded(name)) for name in new)
        for name, column in columns.items():
            if name in self.detectors or folded(name) in self.verbatim or len(self.detectors) > 2**16:
                continue
            if isinstance(column, list) and not isinstance(next(filter(None, column), ""), str):
                self.detectors[name] = None
                continue
            text = _text(column)
            if self.delimiter and folded(name) != self.target and self._holds_serials(name, text):
                self.detectors[name] = SerialDetector(None)
                continue
            if self.delimiter and (numbers := NumberDetector.plainly_in(text, self.decimal)):
                self.detectors[name] = self._with_currency(name, numbers)
                continue
            sample = pc.utf8_trim_whitespace(text.filter(pc.match_substring_regex(text, "[0-9]"))[:SAMPLE_VALUES])
            if len(sample):
                unit, order = (self._known(name, "numbers").unit, self._known(name, "dates").convention)
                numbers = NumberDetector.found_in(sample, self.decimal, unit) if self.delimiter else None
                numbers = numbers and self._with_currency(name, numbers)
                if folded(name) == self.target:
                    self.detectors[name] = None if self._names_classes(text, sample) else numbers
                else:
                    self.detectors[name] = numbers or DateDetector.found_in(sample, self.date_order, order)
            elif pc.count_distinct(text).as_py() > 3:  # more words than the ways to write "missing"
                self.detectors[name] = None

    def _with_currency(self, name: str, numbers: NumberDetector) -> NumberDetector:
        """A sign says nothing that a column of currencies does not, so beside one it is dropped."""
        numbers.keeps_currency = not self.names_currency
        numbers.currency = (self._known(name, "numbers").currency or numbers.currency) if numbers.keeps_currency else ""
        return numbers

    def _holds_serials(self, name: str, text: pa.Array) -> bool:
        """It takes the name as well as the values. A field that a model has begun to read otherwise stays so."""
        if self._known(name, "dates").unit == SerialDetector.unit:
            return SerialDetector.begins(text)
        if not SerialDetector.fills(text) or folded(name) in map(folded, self.fields):
            return False
        if values.NAMES_A_DATE.search(name):
            return not NAMES_AN_AMOUNT.search(folded(name))
        _warn_of_serials(name)
        return False

    def _names_classes(self, labels: pa.Array, with_digits: pa.Array) -> bool:
        """Whether labels such as 10% are names. If no task was given, it takes mostly words to show that."""
        if self.task is None:
            given = [label for label in labels[:SAMPLE_VALUES].to_pylist() if not values.is_blank(label)]
            classifies = 2 * sum(any(map(str.isdigit, label)) for label in given) <= len(given)
        else:
            classifies = self.task == "classification"
        return classifies and any_match(with_digits, r"[^-\d.,]")

    def rewrite(self, columns: dict[str, Column], place: Callable[[int], str]) -> dict[str, Column]:
        """Nested dates are changed in place."""
        nested, cells = _nested_dates(columns, self.verbatim)
        rewritten = self._rewrite(columns | nested, place)
        for name, row, holder, key in cells:
            holder[key] = rewritten[name][row]
        return {name: rewritten[name] for name in columns}

    def _rewrite(self, columns: dict[str, Column], place: Callable[[int], str]) -> dict[str, Column]:
        self._observe(columns)
        numbers = {name: each for name, each in self.detectors.items() if isinstance(each, NumberDetector)}
        if self.delimiter == ";" or any(each.convention == "comma" for each in numbers.values()):
            for each in numbers.values():
                each.trusts_points = False
            self.local.update(name for name, each in numbers.items() if each.convention == "point")
        for name, detector in self.detectors.items() if self.known else ():
            if detector and self._known(name, detector.HOLDS).convention in ("comma", "mdy"):
                detector.trusts_points = False
        rewritten = dict(columns)
        for name, column in columns.items():
            if (detector := self.detectors.get(name)) is None or detector.is_plain(text := _text(column)):
                continue
            text = pc.utf8_trim_whitespace(text)
            if detector.convention is None:
                detector.weigh(text)
            if detector.convention is None and (row := pc.index(detector.ambiguous(text), True).as_py()) >= 0:
                self._settle(detector, self._known(name, detector.HOLDS).convention)
                if detector.convention is None:
                    raise InputError(f"{place(row)}: {text[row].as_py()!r} in {name!r} {detector.QUESTION}")
            plain = detector.rewrite(text)
            if isinstance(detector, NumberDetector) and detector.is_mixed:
                _refuse_currencies(name, text, detector, place)
            if name not in self.local and not plain.equals(text):
                self.local.add(name)
            if isinstance(column, list):
                plain = [old if new is None else new for old, new in zip(column, plain.to_pylist(), strict=True)]
            rewritten[name] = plain
        if self.known is not None:
            add_formats(self.known, {folded(name): each for name, each in self.formats.items()})
            # A model of decimal commas would take the plain 1.234 for 1234, so it gets 1.2340.
            for name in numbers.keys() & columns.keys():
                if self._known(name, "numbers").convention == "comma":
                    rewritten[name] = pc.replace_substring_regex(rewritten[name], f"({AMBIGUOUS_POINT})", r"\10")
        return rewritten

    def _settle(self, detector: NumberDetector | DateDetector, known: str | None) -> None:
        """By the other columns of its type if they agree, reading on through the file until they or it show one.

        If the model knows this column's convention, only another that has changed its own can overrule that.
        """
        peers = {other: each for other, each in self.detectors.items() if each and type(each) is type(detector)}
        usual = {other: known and self._known(other, detector.HOLDS).convention for other in peers}
        for columns in chain([{}], (each | _nested_dates(each, self.verbatim)[0] for each in self.look_ahead())):
            for other, each in peers.items():
                if each.convention is None and other in columns:
                    each.weigh(pc.utf8_trim_whitespace(_text(columns[other])))
            conventions = {each.convention for other, each in peers.items() if each.convention != usual[other]}
            if detector.convention is None and len(conventions := conventions - {None}) == 1:
                detector.convention = conventions.pop()
            if detector.convention:
                return
        detector.convention = known or (detector.last_resort() if isinstance(detector, NumberDetector) else None)


@lru_cache(1024)  # once, however many files there are
def _warn_of_serials(name: str) -> None:
    message = "%r is read as numbers, though all could be a spreadsheet's dates. If they are, end its name with _date"
    log.warning(message, name)


def _refuse_currencies(name: str, text: pa.Array, numbers: NumberDetector, place: Callable[[int], str]) -> None:
    if (row := pc.index(numbers.foreign(text), True).as_py()) >= 0:
        raise InputError(
            f"{place(row)}: {name!r} has {text[row].as_py()!r} among amounts in {numbers.currency}. Convert them to "
            "one currency, put the currency in a column of its own, or name the field in --ignore"
        )


def _nested_dates(columns: dict[str, Column], verbatim: set[str]) -> tuple[dict[str, Column], list[Cell]]:
    """By dotted name, the texts inside objects and lists that may be dates whose order is open, and where each is."""
    found: dict[str, Column] = {}
    cells: list[Cell] = []
    for root, column in columns.items():
        if not isinstance(column, list) or type(next(filter(None, column), None)) not in (dict, list):
            continue
        if not ORDERED_DATE.search(msgspec.json.encode(column)):  # far quicker than the walk
            continue
        branches = [(root, row, each) for row, each in enumerate(column) if type(each) in (dict, list)]
        for prefix, row, holder in branches:
            if verbatim and folded(prefix) in verbatim:
                continue
            for key, value in holder.items() if type(holder) is dict else enumerate(holder):
                if type(value) in (dict, list):
                    branches.append((f"{prefix}.{key}", row, value))
                elif type(value) is str and values.NEEDS_ORDER.match(value):
                    if (name := f"{prefix}.{key}") not in found and name not in columns and len(found) < MAX_NESTED:
                        found[name] = [None] * len(column)
                    if name in found:
                        found[name][row] = value
                        cells.append((name, row, holder, key))
    return found, cells


def _text(column: Column) -> pa.Array:
    if isinstance(column, list):
        return pa.array([value if isinstance(value, str) else None for value in column], pa.string())
    return column
