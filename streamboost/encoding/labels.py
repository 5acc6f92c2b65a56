"""Labels and weights: which are usable, and which class each label is."""

import logging
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np

from streamboost.encoding.cells import Cells
from streamboost.encoding.fields import Column
from streamboost.encoding.kinds import NUMBER
from streamboost.encoding.probation import RUN, Label, Probation, find_strays
from streamboost.encoding.values import BOOLEANS, CLOCK, MARKERS, is_absent, likeness, quoted, to_number, to_text
from streamboost.errors import InputError, ModelFileError

log = logging.getLogger("streamboost")

MOST_WEIGHT = 1e30  # so that no sum of them overflows
STRAY = f"and becomes one only if it comes {RUN} times"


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


def is_uniform(classes: list[Label]) -> bool:
    """Whether a typed column holds them as they are."""
    return len(set(map(type, classes))) < 2 and all(abs(each) < 2**63 for each in classes if type(each) is int)


def of_one_type(classes: list[Label]) -> list[Any]:
    """Mixed or huge numbers become floats if those are exact. Text is the last resort."""
    if is_uniform(classes):
        return classes
    is_exact = all(
        not isinstance(each, str) and abs(each) <= sys.float_info.max and float(each) == each for each in classes
    )
    return list(map(float if is_exact else str, classes))


def _cells(column: Column, size: int, what: str) -> Cells:
    cells = Cells(column)
    if len(cells.values) != size:
        raise InputError(f"there are {len(cells.values)} {what} for {size} records")
    return cells


def refuse(cells: Cells, rows: np.ndarray, bad: dict[int, str], message: str) -> None:
    for row in rows.tolist():
        bad.setdefault(row, f"{message}, not {quoted(cells.value(row))}")


def read_numbers(column: Column, size: int, what: str) -> tuple[Cells, np.ndarray]:
    """NaN where a cell is missing or is no number."""
    cells = _cells(column, size, what)
    return cells, cells.read(NUMBER).numbers.astype(float)


def read_weights(column: Column | None, labels: Column | None, size: int, bad: dict[int, str]) -> np.ndarray:
    if column is None:
        return np.ones(size)
    cells, weights = read_numbers(column, size, "weights")
    if (missing := np.isnan(weights)).any():  # a record that waits for its label may wait for its weight too
        missing[cells.read(NUMBER).misfits] = False
        weights[missing & (labels is None or _cells(labels, size, "labels").where(_is_blank))] = 1
    wrong = np.flatnonzero(~((weights >= 0) & (weights <= MOST_WEIGHT)))
    refuse(cells, wrong, bad, f"a weight must be a number from 0 to {MOST_WEIGHT}")
    return weights


def _is_blank(label: Any) -> bool:
    return isinstance(label, float | str | None) and to_text(label).lower() in MARKERS


def read_targets(
    column: Column, size: int, allows: Callable[[np.ndarray], np.ndarray], domain: str, bad: dict[int, str]
) -> np.ndarray:
    """Regression labels."""
    cells, targets = read_numbers(column, size, "labels")
    wrong = np.isinf(targets) | ~(np.isnan(targets) | allows(targets))
    wrong[cells.read(NUMBER).misfits] = True
    refuse(cells, np.flatnonzero(wrong), bad, f"the label must be {domain}")
    return targets


def count_labels(values: Iterable[Any]) -> Counter[Label]:
    """By key, without what can be no class."""
    labels = (_plain(value, lenient=True) for value in values)
    return Counter(class_key(label) for label in labels if isinstance(label, Label))


def _plain(value: Any, lenient: bool) -> Any:
    label = value.item() if isinstance(value, np.generic) else value
    return to_text(label) if lenient and isinstance(label, bytes | Decimal | date) else label  # as Parquet may hold


@dataclass
class Admissions:
    """What a batch's labels will change."""

    count: int = 0  # of those that were accepted
    new: list[Label] = field(default_factory=list)
    probation: Probation | None = None  # None if it stays as it is
    warning: str | None = None  # of a stray label from Python, where no record is rejected for one


@dataclass
class Labels:
    """A label is numbered when it arrives, but becomes a class, with a code, only when it is first learned."""

    limit: int
    seen: list[Label] = field(default_factory=list)  # by number, as first given
    classes: list[Label] = field(default_factory=list)  # by code
    codes: list[int] = field(default_factory=list)  # by number; -1 until it is learned
    numbers: dict[Label, int] = field(default_factory=dict)  # by key
    probation: Probation = field(default_factory=Probation)
    lead: int = 0  # accepted labels less records, which counts the labels at no cost to `learn_one`
    _likenesses: dict[str, Label] = field(default_factory=dict)

    def foresee(self, counts: Counter[Label]) -> None:
        """With a run's first labels in view, a stray is known even if it is the very first, and so is a class."""
        strays, new = find_strays(counts), [key for key in counts if key not in self.numbers]
        self.probation.declare(key for key in new if counts[key] >= RUN)
        self.probation.doubt(key for key in new if key in strays and key not in self.probation)

    def declare(self, labels: Iterable[Any]) -> None:
        """The user vouches for these, so they need not persist."""
        self.probation.declare(key for key in count_labels(labels) if key not in self.numbers)

    def admit(self, admissions: Admissions, n_records: int) -> None:
        for label in admissions.new:
            self.add(label)
        self.lead += admissions.count - n_records
        before, self.probation = self.probation, admissions.probation or self.probation
        if admissions.warning and self.probation.set_aside.bit_length() > before.set_aside.bit_length():
            log.warning("not learned (%d so far): %s", self.probation.set_aside, admissions.warning)

    def is_stray(self, label: Label) -> bool:
        return class_key(label) in self.probation

    def is_settled(self, records: int) -> bool:
        """Whether a batch is unlikely to add many classes."""
        return self.probation.is_settled(len(self.seen), records + self.lead)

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

    def code_of(self, label: Any) -> int:
        """-1 unless the label is a class."""
        number = self.numbers.get(label)
        if number is None and isinstance(label, str):
            number = self.numbers.get(class_key(label))
        return -1 if number is None else self.codes[number]

    def read(
        self, column: Column, weights: np.ndarray, lenient: bool, bad: dict[int, str], records: int = 0
    ) -> tuple[np.ndarray, Admissions]:
        """Each row's label number, in a model that has had so many `records`. It changes nothing."""
        cells = _cells(column, len(weights), "labels")
        if getattr(column, "null_count", 0):  # as an array, whole numbers with gaps would come back as floats
            cells = Cells(column.to_pylist())
        values, indexes = cells.distinct()
        known = np.array([self._known(value) for value in values], float)
        numbers, weighty, admissions = known[indexes], weights > 0, Admissions()
        if len(unknown := np.flatnonzero((numbers < 0) & weighty)):
            keys, admissions.probation = dict(self.numbers), self.probation.copy()
            clock = records + self.lead + np.cumsum((numbers >= 0) & weighty)[unknown]
            n_unknown, n_accepted = np.count_nonzero(known < 0), 0
            for row, index, now in zip(unknown.data, indexes[unknown].data, clock.data, strict=True):
                if not n_unknown:
                    numbers[row:] = known[indexes[row:]]
                    break
                if known[index] < 0 and row not in bad:
                    try:
                        known[index] = self._number(values[index], keys, admissions, now + n_accepted, lenient)
                    except InputError as error:
                        bad[row] = str(error)
                        if not lenient:
                            break
                    n_unknown -= not known[index] < 0
                numbers[row] = known[index]
                n_accepted += bool(known[index] >= 0)
            numbers[numbers < 0] = np.nan
        numbers[~weighty] = np.nan
        admissions.count = int(np.count_nonzero(numbers >= 0))
        return numbers, admissions

    def _known(self, value: Any) -> float:
        if not isinstance(value, Label | None):
            return -1
        return math.nan if is_absent(value) else self.numbers.get(class_key(value), -1)  # type: ignore[arg-type]

    def _number(self, value: Any, keys: dict[Label, int], admissions: Admissions, now: int, lenient: bool) -> float:
        """-1 for a label that is no class so far. A new class joins `keys` and `admissions`."""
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
        if admissions.probation is not None and not admissions.probation.admits(key, keys, now, lenient):
            admissions.warning = None if lenient else _stray(key, keys)
            if lenient:
                raise InputError(_stray(key, keys))
            return -1
        keys[key] = len(keys)
        admissions.new.append(key if lenient else label)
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
