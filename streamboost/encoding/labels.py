"""Labels and weights: which are usable, and which class each label is."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from streamboost.batch import Column
from streamboost.encoding.cells import Cells
from streamboost.encoding.kinds import NUMBER
from streamboost.encoding.values import BOOLEANS, CLOCK, MARKERS, is_absent, likeness, quoted, to_number, to_text
from streamboost.errors import InputError, ModelFileError

log = logging.getLogger("streamboost")

Label: TypeAlias = bool | int | float | str
MOST_WEIGHT = 1e30  # so that no sum of them overflows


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


@dataclass
class Labels:
    """A label is numbered when it arrives, but becomes a class, with a code, only when it is first learned."""

    limit: int
    seen: list[Label] = field(default_factory=list)  # by number, as first given
    classes: list[Label] = field(default_factory=list)  # by code
    codes: list[int] = field(default_factory=list)  # by number; -1 until it is learned
    numbers: dict[Label, int] = field(default_factory=dict)  # by key
    _likenesses: dict[str, Label] = field(default_factory=dict)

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
        self, column: Column, weights: np.ndarray, lenient: bool, bad: dict[int, str]
    ) -> tuple[np.ndarray, list[Label]]:
        """Each row's label number, and the labels that are new. It changes nothing."""
        cells = _cells(column, len(weights), "labels")
        if getattr(column, "null_count", 0):  # as an array, whole numbers with gaps would come back as floats
            cells = Cells(column.to_pylist())
        values, indexes = cells.distinct()
        known = np.array([self._known(value) for value in values], float)
        numbers, n_unknown = known[indexes], np.count_nonzero(known < 0)
        new: dict[Label, tuple[int, Label]] = {}
        settled: dict[int, int] = {}  # by index into `values`
        unknown = np.flatnonzero((numbers < 0) & (weights > 0))
        for row, index in zip(unknown.data, indexes[unknown].data, strict=True):
            if len(settled) == n_unknown:
                known[list(settled)] = list(settled.values())
                numbers[row:] = known[indexes[row:]]
                break
            if index in settled:
                numbers[row] = settled[index]
            elif row not in bad:
                try:
                    if (number := self._number(values[index], new, lenient)) is not None:
                        numbers[row] = settled[index] = number
                except InputError as error:
                    bad[row] = str(error)
                    if not lenient:
                        break
        numbers[numbers < 0] = np.nan
        return numbers, [label for _, label in new.values()]

    def _known(self, value: Any) -> float:
        if not isinstance(value, Label | None):
            return -1
        return math.nan if is_absent(value) else self.numbers.get(class_key(value), -1)  # type: ignore[arg-type]

    def _number(self, value: Any, new: dict[Label, tuple[int, Label]], lenient: bool) -> int | None:
        label = value.item() if isinstance(value, np.generic) else value
        if lenient and isinstance(label, bytes | Decimal | date):  # as Parquet may hold
            label = to_text(label)
        if not isinstance(label, Label):
            if is_absent(label):
                return None
            raise InputError(f"a class must be text, a number or a boolean, not {quoted(value)}")
        key = class_key(label)
        if key in self.numbers or key in new:
            return self.numbers[key] if key in self.numbers else new[key][0]
        first = self.seen[0] if self.seen else next(iter(new), None)
        if key != key or (lenient and _marks_missing(key, first)):
            return None
        if len(self.seen) + len(new) >= self.limit:
            raise InputError(
                f"the label {quoted(label)} takes the number of classes past {self.limit}; "
                "raise max_classes (--max-classes), or use regression"
            )
        new[key] = len(self.seen) + len(new), key if lenient else label
        return new[key][0]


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
