"""Chooses between classification and regression from the first labels."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from streamboost.aliases import Column, Value
from streamboost.encoding.classes import BINARY, count_labels, find_strays
from streamboost.encoding.columns import to_list
from streamboost.encoding.values import quoted, to_number
from streamboost.engine import resolve_task
from streamboost.errors import OptionError
from streamboost.options import Options

Evidence: TypeAlias = Literal["text", "0 or 1", "fractional"]
ASK = "Pass --task classification or --task regression."
WORDS, AMONG = 20, 200  # so many text labels among so many records are no longer stray
AMOUNTS = 20  # nor are so many different numbers among classes
MAX_STRAYS = 10  # among first labels that are 0 or 1


class Choice(NamedTuple):
    task: str
    evidence: Evidence | None = None  # what the labels were like, if the task is a guess


def stated_task(task: str | None, options: Options) -> Choice | None:
    """The task that the user gave, or the only one that the options fit."""
    if task is not None:
        return Choice(resolve_task(options, task))
    if options.loss is None and not options.bounds:
        return Choice("classification") if options.threshold else None
    return stated_task("classification" if options.loss == "log" else "regression", options)


def is_label(value: object) -> bool:
    number = to_number(value)
    return number is None or not math.isnan(number)


def guess_task(labels: list[Value]) -> Choice | None:
    """None for whole numbers, which could be either. A few stray labels decide nothing."""
    numbers = [number for number in map(to_number, labels) if number is not None]
    if 2 * len(numbers) <= len(labels):
        return Choice("classification", "text") if labels else None
    counts = count_labels(numbers)
    strays = find_strays(counts)
    usual, n_strays = counts.keys() - strays, sum(counts[each] for each in strays)
    # A few amounts among zeros are no strays: they are the claims, or the sales.
    if usual == BINARY and n_strays <= min(counts[1], MAX_STRAYS):
        return Choice("classification", "0 or 1")
    if n_strays == 1 and len(usual) > 1:
        numbers = list(map(float, usual))
    if any(map(_is_fractional, numbers)):
        return Choice("regression", "fractional")
    return Choice("classification", "0 or 1") if set(numbers) <= BINARY else None


def _is_fractional(number: float) -> bool:
    return math.isfinite(number) and not number.is_integer()


def ambiguous(target: str, labels: list[Value]) -> OptionError:
    if not labels:
        return OptionError(f"no label in {target!r} has come to show what the task is. {ASK}")
    examples = ", ".join(list(dict.fromkeys(map(quoted, labels)))[:5])
    return OptionError(f"{target!r} holds whole numbers ({examples}), which could be classes or amounts. {ASK}")


class Doubts(msgspec.Struct):
    """The labels that did not fit a guessed task, as a checkpoint keeps them."""

    records: int = 0
    words: list[int] = []  # where the latest text labels of a regression were
    amounts: list[str] = []  # the different numbers that came among classes


class TaskGuess:
    """Stops a run whose labels persistently contradict the first ones. There is no `evidence` for a stated task."""

    def __init__(self, evidence: Evidence | None, doubts: Doubts | None = None) -> None:
        self.evidence, self.doubts = evidence, doubts or Doubts()

    def check(self, new_classes: Iterable[Value], labels: Column | None, bad_rows: Iterable[int], size: int) -> None:
        """A stray label is in one of the `bad_rows`. It is among the `new_classes` only once it has persisted."""
        if self.evidence is None:
            return
        for label in filter(self._contradicts, new_classes):
            raise self._contradiction("classes", f"{quoted(label)} keeps coming")
        for row in sorted(bad_rows) if labels is not None else ():
            if self._contradicts(label := to_list(labels[row : row + 1], 1)[0]):  # type: ignore[index]
                self._count(label, self.doubts.records + row)
        self.doubts.records += size

    def objection(self, label: Value) -> str | None:
        """For a server, which refuses each such label and goes on."""
        taken_for = "amounts" if self.evidence == "fractional" else "classes"
        return str(self._contradiction(taken_for, f"one is {quoted(label)}")) if self._contradicts(label) else None

    def _contradicts(self, label: Value) -> bool:
        if (number := to_number(label)) is None:
            return self.evidence == "fractional"
        if self.evidence == "0 or 1":
            return not math.isnan(number) and number not in BINARY
        return self.evidence == "text" and _is_fractional(number)

    def _count(self, label: Value, record: int) -> None:
        words, amounts = self.doubts.words, self.doubts.amounts
        if self.evidence == "fractional":
            words[:] = [*words, record][-WORDS:]
            if len(words) == WORDS and words[-1] - words[0] < AMONG:
                raise self._contradiction("amounts", f"many are text, such as {quoted(label)}")
        elif (amount := repr(to_number(label))) not in amounts:
            amounts.append(amount)
            if len(amounts) >= AMOUNTS:
                raise self._contradiction("classes", f"many are other numbers, such as {quoted(label)}")

    def _contradiction(self, taken_for: str, news: str) -> OptionError:
        return OptionError(
            f"the first labels were {self.evidence}, so they were taken for {taken_for}, but now {news}. "
            f"{ASK} A checkpoint cannot change its task."
        )
