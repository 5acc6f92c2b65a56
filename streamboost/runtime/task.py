"""Chooses between classification and regression from the first labels."""

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from streamboost.encoding.values import quoted, to_number
from streamboost.errors import OptionError
from streamboost.losses import choose_loss
from streamboost.options import Options

Evidence: TypeAlias = Literal["text", "0 or 1", "fractional"]
ASK = "Pass --task classification or --task regression."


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


def check_guess(evidence: Evidence | None, new_classes: Iterable[Any]) -> None:
    """Stop at a class that looks like an amount. In a regression, a word is one bad record, and is set aside."""
    for label in new_classes if evidence else ():
        number = to_number(label)
        if number is not None and (number not in (0, 1) if evidence == "0 or 1" else _is_fractional(number)):
            raise OptionError(
                f"the first labels were {evidence}, so they were taken for classes, but now one is {quoted(label)}. "
                f"{ASK} A checkpoint cannot change its task."
            )
