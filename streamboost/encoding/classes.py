"""Which class each label is. A class is for life, so once the classes have settled a new one must persist.

Time is counted in accepted labels, so neither batch edges nor restarts make a difference.
"""

import logging
import math
import sys
import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import TypeAlias

import msgspec
import numpy as np

from streamboost.aliases import Column, Value
from streamboost.encoding.columns import FieldValues, python_values
from streamboost.encoding.labels import sized_values
from streamboost.encoding.schema_inference import ErrorCount
from streamboost.encoding.values import BOOLEANS, CLOCK, MARKERS, is_absent, likeness, quoted, to_number, to_text
from streamboost.errors import InputError, ModelFileError

log = logging.getLogger("streamboost")


Label: TypeAlias = bool | int | float | str

MIN_CLASS_RUN, MIN_CLASS_TOTAL = 5, 100  # a label persists once its `ErrorCount` reaches either
SETTLED_LABELS = 100  # labels for each class, with no new class among them
FEW = 10  # labels, which show whether classes are words or numbers
RARITY = 25  # among the first labels, strays are fewer than one in this many for each class
MAX_CANDIDATES = 2_000
FEW_LABELS = 256  # are looked up one by one, in less time than it takes to find the distinct ones
BINARY = frozenset({0, 1})
STRAY = f"and becomes one only if it comes {MIN_CLASS_RUN} times"


class Probation(msgspec.Struct):
    """Tells a new class from a stray label. Labels are given by their `class_key`."""

    candidates: dict[str, ErrorCount] = {}  # by checksum, least recently seen first
    newest: int = 0  # when the latest class beyond the second came
    guessed: bool = False  # the task rests on what the first labels were like, so any other sort is doubted at once
    set_aside: int = 0

    def __contains__(self, label: Label) -> bool:
        return self.candidates.get(_checksum(label), ErrorCount()).run > 0

    def knows(self, label: Label) -> bool:
        """Whether it has come, or has been declared or doubted."""
        return _checksum(label) in self.candidates

    def copy(self) -> "Probation":
        return msgspec.structs.replace(self, candidates=dict(self.candidates))

    def declare(self, labels: Iterable[Label]) -> None:
        """These become classes as soon as they come."""
        self.candidates |= dict.fromkeys(map(_checksum, labels), ErrorCount(total=MIN_CLASS_TOTAL))

    def doubt(self, labels: Iterable[Label]) -> None:
        """These must persist, however early they come."""
        self.candidates |= dict.fromkeys(map(_checksum, labels), ErrorCount())

    def admits(self, label: Label, classes: Collection[Label], now: int, is_kept: bool) -> bool:
        """Count a label that is not among the `classes`. A record that `is_kept` as a dead letter is not lost."""
        candidate = self.candidates.pop(name := _checksum(label), None)
        if candidate is not None or self._is_surprise(label, classes, now, is_kept):
            candidate = (candidate or ErrorCount()).add(now)
            if candidate.run < MIN_CLASS_RUN and candidate.total < MIN_CLASS_TOTAL:
                if len(self.candidates) >= MAX_CANDIDATES:
                    del self.candidates[next(iter(self.candidates))]
                self.candidates[name] = candidate
                self.set_aside += 1
                return False
        if len(classes) >= 2:
            self.newest = now
        return True

    def is_settled(self, n_classes: int, now: int) -> bool:
        return now - self.newest > SETTLED_LABELS * n_classes

    def _is_surprise(self, label: Label, classes: Collection[Label], now: int, is_kept: bool) -> bool:
        """A second class is none, however late it comes. Nor is one more like many, which changes little."""
        is_binary = BINARY.issuperset(classes)
        if not classes or (is_binary and label in BINARY):
            return False
        settled = self.is_settled(len(classes), now)
        if is_binary and (self.guessed or settled):
            return True
        if _is_foreign(label, classes):
            return self.guessed or now >= FEW
        return settled and len(classes) == 2 and is_kept


def find_strays(counts: Counter[Label]) -> set[Label]:
    """Of a run's first labels, which are seen together: in 700 "no", 299 "yes" and one "n/k", it is the last."""
    ranked = [label for label, _ in counts.most_common()]
    usual = [label for label in ranked if counts[label] >= MIN_CLASS_RUN]
    if not usual or counts.total() < FEW:
        return set()
    if len(usual) == 1:
        pair = BINARY if usual[0] in BINARY and counts.keys() >= BINARY else ranked
        usual += [label for label in pair if label != usual[0] and not _is_foreign(label, usual)][:1]
    rare = counts.keys() - usual
    if RARITY * len(usual) * sum(counts[label] for label in rare) <= counts.total():
        return rare
    foreign = {label for label in rare if _is_foreign(label, usual)}
    return foreign if FEW * sum(counts[label] for label in foreign) <= counts.total() else set()


def _is_foreign(label: Label, classes: Collection[Label]) -> bool:
    return _sort_of(label) not in map(_sort_of, classes)


def _sort_of(label: Label) -> str:
    return "text" if isinstance(label, str) else "code" if isinstance(label, int) and abs(label) < 2**31 else "amount"


def _checksum(label: Label) -> str:
    return f"{zlib.crc32(ascii(int(label) if isinstance(label, bool) else label).encode()):x}"


def class_key(label: Label) -> Label:
    """1, 1.0 and "1" have one key, and so have True, "true" and "TRUE". The code "01" keeps its own."""
    if not isinstance(label, str):
        return int(label) if isinstance(label, float) and label.is_integer() else label
    text = to_text(label)
    if text in BOOLEANS:
        return BOOLEANS[text]
    number = to_number(text)
    if number is None or not math.isfinite(number) or CLOCK.fullmatch(text) or (text[0] == "0" and text[1:].isdigit()):
        return text
    return int(text) if text.lstrip("+-").isdecimal() and len(text) < 100 else class_key(number)


def sorted_codes(classes: list[Label]) -> list[int]:
    """The classes' codes in the order in which they are shown: numbers, then text."""
    return sorted(range(len(classes)), key=lambda code: (isinstance(classes[code], str), classes[code]))


def positive_codes(classes: list[Label], counts: np.ndarray) -> np.ndarray:
    """Of two classes, for each row of counts by code: the greater number, or the rarer word."""
    greater = sorted_codes(classes)[1]
    if not any(isinstance(each, str) for each in classes):
        return np.full(counts.shape[:-1], greater)
    return np.where(counts[..., 0] == counts[..., 1], greater, counts[..., 1] < counts[..., 0])


def is_uniform(classes: list[Label]) -> bool:
    """Whether a typed column holds them as they are."""
    return len(set(map(type, classes))) < 2 and all(abs(each) < 2**63 for each in classes if type(each) is int)


def of_one_type(classes: list[Label]) -> list[Label]:
    """Mixed or huge numbers become floats if those are exact. Text is the last resort."""
    if is_uniform(classes):
        return classes
    is_exact = all(
        not isinstance(each, str) and abs(each) <= sys.float_info.max and float(each) == each for each in classes
    )
    return list(map(float if is_exact else str, classes))


def count_labels(values: Iterable[object]) -> Counter[Label]:
    """By key, without what can be no class."""
    labels = (_plain(value, lenient=True) for value in values)
    return Counter(class_key(label) for label in labels if isinstance(label, Label))


def _plain(value: object, lenient: bool) -> object:
    label = value.item() if isinstance(value, np.generic) else value
    return to_text(label) if lenient and isinstance(label, bytes | Decimal | date) else label  # as Parquet may hold


@dataclass(slots=True)
class LabelChanges:
    """What a batch's labels will change."""

    count: int = 0  # of those that were accepted
    new: list[Label] = field(default_factory=list)
    probation: Probation | None = None  # None if it stays as it is
    warning: str | None = None  # of a stray label from Python, where no record is rejected for one


@dataclass
class LabelEncoder:
    """A label is numbered when it arrives, but becomes a class, with a code, only when it is first learned."""

    limit: int
    seen: list[Label] = field(default_factory=list)  # by number, as first given
    classes: list[Label] = field(default_factory=list)  # by code
    codes: list[int] = field(default_factory=list)  # by number; -1 until it is learned
    numbers: dict[Label, int] = field(default_factory=dict)  # by key
    probation: Probation = field(default_factory=Probation)
    extra_labels: int = 0  # accepted labels less records, which counts the labels at no cost to `learn_one`
    _likenesses: dict[str, Label] = field(default_factory=dict)

    def foresee(self, counts: Counter[Label]) -> None:
        """With a run's first labels in view, a stray is known even if it is the very first, and so is a class."""
        strays, new = find_strays(counts), [key for key in counts if key not in self.numbers]
        self.probation.declare(key for key in new if counts[key] >= MIN_CLASS_RUN)
        self.probation.doubt(key for key in new if key in strays and key not in self.probation)

    def declare(self, labels: Iterable[object]) -> None:
        """The user vouches for these, so they need not persist."""
        self.probation.declare(key for key in count_labels(labels) if key not in self.numbers)

    def admit(self, changes: LabelChanges, n_records: int) -> None:
        for label in changes.new:
            self.add(label)
        self.extra_labels += changes.count - n_records
        before, self.probation = self.probation, changes.probation or self.probation
        if changes.warning and self.probation.set_aside.bit_length() > before.set_aside.bit_length():
            log.warning("not learned (%d so far): %s", self.probation.set_aside, changes.warning)

    def is_stray(self, label: Label) -> bool:
        return class_key(label) in self.probation

    def resembles_classes(self, label: Label) -> bool:
        """Whether it is of the sort of the first two, as a word is among words."""
        return not _is_foreign(class_key(label), list(islice(self.numbers, 2)))

    def is_settled(self, records: int) -> bool:
        """Whether a batch is unlikely to add many classes."""
        return self.probation.is_settled(len(self.seen), records + self.extra_labels)

    def add(self, label: Label, quiet: bool = False) -> None:
        earlier = self._likenesses.setdefault(likeness(label), label) if isinstance(label, str) else label
        if earlier != label and not quiet:
            log.warning("the labels %s and %s look alike, but are two classes", quoted(earlier), quoted(label))
        self.numbers[class_key(label)] = len(self.seen)
        self.seen.append(label)
        self.codes.append(-1)

    def learn(self, number: int) -> None:
        self.codes[number] = len(self.classes)
        self.classes.append(self.seen[number])

    def restore(self, seen: list[Label], classes: list[Label]) -> None:
        for label in seen:
            self.add(label, quiet=True)
        numbers = [self.numbers.get(class_key(label), -1) for label in classes]
        if len(self.numbers) < len(seen) or -1 in numbers:
            raise ModelFileError("its classes are inconsistent")
        for number in numbers:
            self.learn(number)

    def code_of(self, label: Value) -> int:
        """-1 unless the label is a class."""
        number = self.numbers.get(label)
        if number is None and isinstance(label, str):
            number = self.numbers.get(class_key(label))
        return -1 if number is None else self.codes[number]

    def read(
        self, column: Column, weights: np.ndarray, lenient: bool, bad: dict[int, str], records: int = 0
    ) -> tuple[np.ndarray, LabelChanges]:
        """Each row's label number, in a model that has had so many `records`. It changes nothing."""
        if (size := len(weights)) <= FEW_LABELS and np.count_nonzero(weights > 0) == size == len(column):
            with suppress(KeyError, TypeError):  # they are nearly always classes, and spelled as their keys
                numbers = np.fromiter(map(self.numbers.__getitem__, python_values(column)), np.float64, size)
                return numbers, LabelChanges(size)
        cells = sized_values(column, size, "labels")
        if getattr(column, "null_count", 0):  # as an array, whole numbers with gaps would come back as floats
            cells = FieldValues(column.to_pylist())
        values, indexes = cells.distinct()
        known = np.array([self._known(value) for value in values], float)
        numbers, weighted, changes = known[indexes], weights > 0, LabelChanges()
        if len(unknown := np.flatnonzero((numbers < 0) & weighted)):
            keys, changes.probation = dict(self.numbers), self.probation.copy()
            clock = records + self.extra_labels + np.cumsum((numbers >= 0) & weighted)[unknown]
            n_unknown, n_accepted = np.count_nonzero(known < 0), 0
            for row, index, now in zip(unknown.data, indexes[unknown].data, clock.data, strict=True):
                if not n_unknown:
                    numbers[row:] = known[indexes[row:]]
                    break
                if known[index] < 0 and row not in bad:
                    try:
                        known[index] = self._number(values[index], keys, changes, now + n_accepted, lenient)
                    except InputError as error:
                        bad[row] = str(error)
                        if not lenient:
                            break
                    n_unknown -= not known[index] < 0
                numbers[row] = known[index]
                n_accepted += bool(known[index] >= 0)
            numbers[numbers < 0] = np.nan
        numbers[~weighted] = np.nan
        changes.count = int(np.count_nonzero(numbers >= 0))
        return numbers, changes

    def _known(self, value: object) -> float:
        if not isinstance(value, Label | None):
            return -1
        return math.nan if is_absent(value) else self.numbers.get(class_key(value), -1)  # type: ignore[arg-type]

    def _number(self, value: object, keys: dict[Label, int], changes: LabelChanges, now: int, lenient: bool) -> float:
        """-1 for a label that is no class so far. A new class joins `keys` and `changes`."""
        label = _plain(value, lenient)
        if not isinstance(label, Label) or (isinstance(label, int) and label.bit_length() > 1024):
            if is_absent(label):
                return math.nan
            raise InputError(f"a class must be text, a number or a boolean, not {quoted(value)}")
        if (key := class_key(label)) in keys:
            return keys[key]
        if key != key or (lenient and _marks_missing(key, self.seen[0] if self.seen else next(iter(keys), None))):
            return math.nan if keys else -1  # the first class decides what a marker is
        if len(keys) >= self.limit:
            raise InputError(
                f"the label {quoted(label)} takes the number of classes past {self.limit}; "
                "raise max_classes (--max-classes), or use regression"
            )
        if changes.probation is not None and not changes.probation.admits(key, keys, now, lenient):
            changes.warning = None if lenient else _stray(key, keys)
            if lenient:
                raise InputError(_stray(key, keys))
            return -1
        keys[key] = len(keys)
        changes.new.append(key if lenient else label)
        return keys[key]


def _stray(label: Label, classes: Iterable[Label]) -> str:
    listed = quoted(list(islice(classes, 7)))
    return f"the label {quoted(label)} is none of the classes {listed}, {STRAY}"


def _marks_missing(key: Label, first_class: Label | None) -> bool:
    """In a file, "None" is a class among words, "NA" among codes such as "EU", and "-" beside "+"."""
    if not isinstance(key, str) or key.lower() not in MARKERS:
        return False
    if not isinstance(first_class, str):
        return True
    is_code = key == "NA" and len(first_class) == 2 and first_class.isupper()
    return not (is_code or key.lower() == "none" or (first_class, key) == ("+", "-"))


def check_classes(classes: list[Label] | None, probabilities: np.ndarray) -> None:
    """That a file's classes are distinct, and are those that its engine predicts."""
    if classes is not None and (
        len(set(map(class_key, classes))) < len(classes) or probabilities.shape[1] != max(2, len(classes))
    ):
        raise ModelFileError("its classes do not match its trees")
