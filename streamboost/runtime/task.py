"""Chooses between classification and regression from the first labels."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from streamboost.batch import Column
from streamboost.encoding.values import quoted, to_number
from streamboost.errors import OptionError
from streamboost.losses import choose_loss
from streamboost.options import Options
from streamboost.runtime.columns import to_list

Evidence: TypeAlias = Literal["text", "0 or 1", "fractional"]
ASK = "Pass --task classification or --task regression."
WORDS, AMONG = 20, 200  # so many text labels among so many records are no longer stray


class Choice(NamedTuple):
    task: str
    evidence: Evidence | None = None  # what the labels were like, if the task is a guess


def stated_task(task: str | None, options: Options) -> Choice | None:
    """The task that the user gave, or the only one that the loss fits."""
    if task is not None:
        choose_loss(options, task == "classification")
        return Choice(task)
    if options.loss is None and options.interval is None:
        return None
    return stated_task("classification" if options.loss == "log" else "regression", options)


def is_label(value: Any) -> bool:
    number = to_number(value)
    return number is None or not math.isnan(number)


def guess_task(labels: list[Any]) -> Choice | None:
    """None for whole numbers, which could be either. A few stray words do not turn numbers into classes."""
    numbers = [number for number in map(to_number, labels) if number is not None]
    if 2 * len(numbers) <= len(labels):
        return Choice("classification", "text") if labels else None
    if any(map(_is_fractional, numbers)):
        return Choice("regression", "fractional")
    return Choice("classification", "0 or 1") if set(numbers) <= {0, 1} else None


def _is_fractional(number: float) -> bool:
    return math.isfinite(number) and not number.is_integer()


def ambiguous(target: str, labels: list[Any]) -> OptionError:
    if not labels:
        return OptionError(f"no label in {target!r} has come to show what the task is. {ASK}")
    examples = ", ".join(list(dict.fromkeys(map(quoted, labels)))[:5])
    return OptionError(f"{target!r} holds whole numbers ({examples}), which could be classes or amounts. {ASK}")


class Guess:
    """Stops a run whose later labels contradict the first ones. There is no `evidence` if the task was stated."""

    def __init__(self, evidence: Evidence | None) -> None:
        self.evidence = evidence
        self.records = 0
        self.words: deque[int] = deque(maxlen=WORDS)  # where the latest text labels of a regression were

    def check(self, new_classes: Iterable[Any], labels: Column | None, bad_rows: Iterable[int], size: int) -> None:
        for label in new_classes if self.evidence else ():
            number = to_number(label)
            if number is not None and (number not in (0, 1) if self.evidence == "0 or 1" else _is_fractional(number)):
                raise self._contradiction("classes", f"one is {quoted(label)}")
        if self.evidence == "fractional" and labels is not None:
            for row in sorted(bad_rows):
                if to_number(label := to_list(labels[row : row + 1], 1)[0]) is None:
                    self.words.append(self.records + row)
                    if len(self.words) == WORDS and self.words[-1] - self.words[0] < AMONG:
                        raise self._contradiction("amounts", f"many are text, such as {quoted(label)}")
        self.records += size

    def _contradiction(self, taken_for: str, news: str) -> OptionError:
        return OptionError(
            f"the first labels were {self.evidence}, so they were taken for {taken_for}, but now {news}. "
            f"{ASK} A checkpoint cannot change its task."
        )
