"""Tells a new class from a stray label. A class is for life, so once the classes have settled a new one must persist.

Time is counted in accepted labels, so neither batch edges nor restarts make a difference.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeAlias

import msgspec

Label: TypeAlias = bool | int | float | str

RUN, GAP, TOTAL = 5, 10_000, 100  # a label persists once it has come RUN times, at most GAP apart, or TOTAL times
SETTLED = 100  # labels for each class, with no new class among them
FEW = 10  # labels, which show whether classes are words or numbers
RARITY = 25  # among the first labels, strays are fewer than one in this many for each class
MAX_CANDIDATES = 2_000
BINARY = frozenset({0, 1})


class Candidate(NamedTuple):
    total: int = 0
    run: int = 0
    latest: int = 0


class Probation(msgspec.Struct):
    """Labels are given by their `class_key`."""

    candidates: dict[str, Candidate] = {}  # by checksum, least recently seen first
    newest: int = 0  # when the latest class beyond the second came
    guessed: bool = False  # the task rests on what the first labels were like, so any other sort is doubted at once
    set_aside: int = 0

    def __contains__(self, label: Label) -> bool:
        return self.candidates.get(_checksum(label), Candidate()).run > 0

    def knows(self, label: Label) -> bool:
        """Whether it has come, or has been declared or doubted."""
        return _checksum(label) in self.candidates

    def copy(self) -> "Probation":
        return msgspec.structs.replace(self, candidates=dict(self.candidates))

    def declare(self, labels: Iterable[Label]) -> None:
        """These become classes as soon as they come."""
        self.candidates |= dict.fromkeys(map(_checksum, labels), Candidate(total=TOTAL))

    def doubt(self, labels: Iterable[Label]) -> None:
        """These must persist, however early they come."""
        self.candidates |= dict.fromkeys(map(_checksum, labels), Candidate())

    def admits(self, label: Label, classes: Collection[Label], now: int, is_kept: bool) -> bool:
        """Count a label that is not among the `classes`. A record that `is_kept` as a dead letter is not lost."""
        candidate = self.candidates.pop(name := _checksum(label), None)
        if candidate is not None or self._is_surprise(label, classes, now, is_kept):
            total, run, latest = candidate or Candidate()
            candidate = Candidate(total + 1, run + 1 if now - latest <= GAP else 1, now)
            if candidate.run < RUN and candidate.total < TOTAL:
                if len(self.candidates) >= MAX_CANDIDATES:
                    del self.candidates[next(iter(self.candidates))]
                self.candidates[name] = candidate
                self.set_aside += 1
                return False
        if len(classes) >= 2:
            self.newest = now
        return True

    def is_settled(self, n_classes: int, now: int) -> bool:
        return now - self.newest > SETTLED * n_classes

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
    """Of a run's first labels, which can be judged together: in 700 "no", 299 "yes" and one "n/k", it is the last."""
    ranked = [label for label, _ in counts.most_common()]
    usual = [label for label in ranked if counts[label] >= RUN]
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
