"""Decides which columns hold numbers or dates in a local spelling, and rewrites those in the plain one."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from streamboost.encoding.conventions import Dates, Numbers
from streamboost.encoding.fields import Column, Format, folded
from streamboost.encoding.formats import add_formats
from streamboost.encoding.numbers import AMBIGUOUS_POINT
from streamboost.encoding.values import MARKERS, to_text
from streamboost.errors import InputError

SAMPLE_VALUES = 1000
UNKNOWN = Format("numbers", None)


class Spelling:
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
        known: dict[str, Format] | None,
    ) -> None:
        self.delimiter, self.decimal, self.date_order, self.look_ahead = delimiter, decimal, date_order, look_ahead
        self.verbatim = set(map(folded, verbatim))
        self.target, self.task, self.known = target and folded(target), task, known
        self.kinds: dict[str, Numbers | Dates | None] = {}
        self.local: set[str] = set()  # the columns that had to be rewritten, or whose points are a surprise

    @property
    def formats(self) -> dict[str, Format]:
        return {
            name: Format(kind.HOLDS, kind.convention, kind.unit)  # type: ignore[arg-type]
            for name in self.local
            if (kind := self.kinds[name])
        }

    def _known(self, name: str, holds: str) -> Format:
        known = self.known.get(folded(name), UNKNOWN) if self.known else UNKNOWN
        return known if known.holds == holds else UNKNOWN

    def observe(self, columns: dict[str, Column]) -> None:
        """Judge each column by the first values in it that have digits."""
        for name, column in columns.items():
            if name in self.kinds or folded(name) in self.verbatim or len(self.kinds) > 2**16:
                continue
            if isinstance(column, list) and not isinstance(next(filter(None, column), ""), str):
                self.kinds[name] = None
                continue
            text = _text(column)
            if self.delimiter and (numbers := Numbers.plainly_in(text, self.decimal)):
                self.kinds[name] = numbers
                continue
            sample = pc.utf8_trim_whitespace(text.filter(pc.match_substring_regex(text, "[0-9]"))[:SAMPLE_VALUES])
            if len(sample):
                unit, order = self._known(name, Numbers.HOLDS).unit, self._known(name, Dates.HOLDS).convention
                numbers = Numbers.found_in(sample, self.decimal, unit) if self.delimiter else None
                if folded(name) == self.target:
                    self.kinds[name] = None if self._names_classes(text, sample) else numbers
                else:
                    self.kinds[name] = numbers or Dates.found_in(sample, self.date_order, order)
            elif pc.count_distinct(text).as_py() > 3:  # more words than the ways to write "missing"
                self.kinds[name] = None

    def _names_classes(self, labels: pa.Array, with_digits: pa.Array) -> bool:
        """Whether labels such as 10% are names. If no task was given, it takes mostly words to show that."""
        if self.task is None:
            values = [value for value in labels[:SAMPLE_VALUES].to_pylist() if to_text(value).lower() not in MARKERS]
            classifies = 2 * sum(any(map(str.isdigit, value)) for value in values) <= len(values)
        else:
            classifies = self.task == "classification"
        return classifies and pc.match_substring_regex(with_digits, r"[^-\d.,]").true_count > 0

    def rewrite(self, columns: dict[str, Column], place: Callable[[int], str]) -> dict[str, Column]:
        self.observe(columns)
        numbers = [kind for kind in self.kinds.values() if isinstance(kind, Numbers)]
        if self.delimiter == ";" or any(kind.convention == "comma" for kind in numbers):
            for each in numbers:
                each.trusts_points = False
            self.local.update(name for name, kind in self.kinds.items() if kind and kind.convention == "point")
        for name, kind in self.kinds.items() if self.known else ():
            if kind and self._known(name, kind.HOLDS).convention in ("comma", "mdy"):
                kind.trusts_points = False
        rewritten = dict(columns)
        for name, column in columns.items():
            if (kind := self.kinds.get(name)) is None or kind.is_plain(text := _text(column)):
                continue
            text = pc.utf8_trim_whitespace(text)
            if kind.convention is None:
                kind.weigh(text)
            if kind.convention is None and (row := pc.index(kind.ambiguous(text), True).as_py()) >= 0:
                self._settle(kind, self._known(name, kind.HOLDS).convention)
                if kind.convention is None:
                    raise InputError(f"{place(row)}: {text[row].as_py()!r} in {name!r} {kind.QUESTION}")
            plain = kind.rewrite(text)
            if name not in self.local and not plain.equals(text):
                self.local.add(name)
            if isinstance(column, list):
                plain = [old if new is None else new for old, new in zip(column, plain.to_pylist(), strict=True)]
            rewritten[name] = plain
        if self.known is not None:
            add_formats(self.known, {folded(name): each for name, each in self.formats.items()})
            self._keep_fractions(rewritten)
        return rewritten

    def _keep_fractions(self, columns: dict[str, Column]) -> None:
        """A model of decimal commas would take the plain 1.234 for 1234, so it gets 1.2340."""
        for name, column in columns.items() if self.known else ():
            if isinstance(self.kinds.get(name), Numbers) and self._known(name, Numbers.HOLDS).convention == "comma":
                columns[name] = pc.replace_substring_regex(column, f"({AMBIGUOUS_POINT})", r"\10")

    def _settle(self, kind: Numbers | Dates, known: str | None) -> None:
        """By the other columns of its kind if they agree, reading on through the file until they or it show one.

        If the model knows this column's convention, only another that has changed its own can overrule that.
        """
        peers = {other: each for other, each in self.kinds.items() if each and type(each) is type(kind)}
        usual = {other: known and self._known(other, kind.HOLDS).convention for other in peers}
        for columns in chain([{}], self.look_ahead()):
            for other, each in peers.items():
                if each.convention is None and other in columns:
                    each.weigh(pc.utf8_trim_whitespace(_text(columns[other])))
            conventions = {each.convention for other, each in peers.items() if each.convention != usual[other]}
            if kind.convention is None and len(conventions := conventions - {None}) == 1:
                kind.convention = conventions.pop()
            if kind.convention:
                return
        kind.convention = known or (kind.last_resort() if isinstance(kind, Numbers) else None)


def _text(column: Column) -> pa.Array:
    if isinstance(column, list):
        return pa.array([value if isinstance(value, str) else None for value in column], pa.string())
    return column
