"""Decides which columns hold numbers or dates in a local spelling, and rewrites those in the plain one."""

from collections.abc import Callable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from streamboost.batch import Column, Origin
from streamboost.encoding.values import MARKERS, to_text
from streamboost.errors import InputError
from streamboost.sources.dates import Dates
from streamboost.sources.numbers import Numbers
from streamboost.sources.options import FileOptions, Uses, folded

SAMPLE_VALUES = 1000


class Spelling:
    """The conventions of one file. `delimiter` is None for JSON, whose numbers have only one spelling."""

    def __init__(
        self,
        options: FileOptions,
        delimiter: str | None,
        uses: Uses,
        look_ahead: Callable[[], Iterator[dict[str, Column]]],
    ) -> None:
        self.options, self.delimiter, self.look_ahead = options, delimiter, look_ahead
        self.verbatim = set(map(folded, uses.verbatim))
        self.target, self.task = uses.target and folded(uses.target), uses.task
        self.kinds: dict[str, Numbers | Dates | None] = {}

    def observe(self, columns: dict[str, Column]) -> None:
        """Judge each column by the first values in it that have digits."""
        for name, column in columns.items():
            if name in self.kinds or folded(name) in self.verbatim or len(self.kinds) > 2**16:
                continue
            if isinstance(column, list) and not isinstance(next(filter(None, column), ""), str):
                self.kinds[name] = None
                continue
            text = _text(column)
            if self.delimiter and (numbers := Numbers.plainly_in(text, self.options.decimal)):
                self.kinds[name] = numbers
                continue
            sample = pc.utf8_trim_whitespace(text.filter(pc.match_substring_regex(text, "[0-9]"))[:SAMPLE_VALUES])
            if len(sample):
                numbers = Numbers.found_in(sample, self.options.decimal) if self.delimiter else None
                if folded(name) == self.target:
                    self.kinds[name] = None if self._names_classes(text, sample) else numbers
                else:
                    self.kinds[name] = numbers or Dates.found_in(sample, self.options.date_order)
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

    def rewrite(self, columns: dict[str, Column], origin: Callable[[int], Origin]) -> dict[str, Column]:
        self.observe(columns)
        numbers = [kind for kind in self.kinds.values() if isinstance(kind, Numbers)]
        if self.delimiter == ";" or any(kind.convention == "comma" for kind in numbers):
            for each in numbers:
                each.trusts_points = False
        rewritten = dict(columns)
        for name, column in columns.items():
            if (kind := self.kinds.get(name)) is None or kind.is_plain(text := _text(column)):
                continue
            text = pc.utf8_trim_whitespace(text)
            if kind.convention is None:
                kind.weigh(text)
            if kind.convention is None and (row := pc.index(kind.ambiguous(text), True).as_py()) >= 0:
                self._settle(kind)
                if kind.convention is None:
                    raise InputError(f"{origin(row).place}: {text[row].as_py()!r} in {name!r} {kind.QUESTION}")
            plain = kind.rewrite(text)
            if isinstance(column, list):
                plain = [old if new is None else new for old, new in zip(column, plain.to_pylist(), strict=True)]
            rewritten[name] = plain
        return rewritten

    def _settle(self, kind: Numbers | Dates) -> None:
        """By the other columns of its kind if they agree, reading on through the file until they or it show one."""
        peers = {other: each for other, each in self.kinds.items() if each and type(each) is type(kind)}
        for columns in chain([{}], self.look_ahead()):
            for other, each in peers.items():
                if each.convention is None and other in columns:
                    each.weigh(pc.utf8_trim_whitespace(_text(columns[other])))
            if len(conventions := {each.convention for each in peers.values()} - {None}) == 1:
                kind.convention = conventions.pop()
            if kind.convention:
                return
        if isinstance(kind, Numbers):
            kind.convention = kind.last_resort()


def _text(column: Column) -> pa.Array:
    if isinstance(column, list):
        return pa.array([value if isinstance(value, str) else None for value in column], pa.string())
    return column
