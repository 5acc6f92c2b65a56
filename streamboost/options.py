"""The learner's options, each defined once. Importing this is cheap, so that `--help` can read it."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from streamboost.errors import OptionError


def option(default: Any, about: str, expected: str, valid: Callable[[Any], bool]) -> Any:
    return field(default=default, metadata={"help": about, "expected": expected, "valid": valid})


def whole(default: int | None, about: str, least: int, most: int = 2**62) -> Any:
    expected = f"a whole number of at least {least}" + (f" and at most {most}" if most < 2**62 else "")
    return option(default, about, expected, lambda v: isinstance(v, numbers.Integral) and least <= int(v) <= most)


def number(default: float | None, about: str, above: float, most: float) -> Any:
    expected = f"a number above {above} and at most {most}"
    return option(default, about, expected, lambda v: isinstance(v, numbers.Real) and above < float(v) <= most)


def choice(default: Any, about: str, *choices: Any) -> Any:
    return option(default, about, " or ".join(map(repr, choices)), lambda v: v in choices)


def names(about: str) -> Any:
    return option(None, about, "a list of field names", lambda v: isinstance(v, list | tuple))


def check_options(options: Any) -> None:
    """Check a dataclass whose fields were made by the functions above."""
    for each in fields(options):
        value = getattr(options, each.name)
        if not (value is None and each.default is None) and not each.metadata["valid"](value):
            raise OptionError(f"{each.name} must be {each.metadata['expected']}, not {value!r}")


@dataclass(frozen=True)
class Options:
    """A default of None means automatic, or nothing."""

    seed: int = whole(0, "Seed of the routing and sampling.", 0)
    loss: str | None = option(
        None,
        "The loss to minimise, such as huber, quantile:0.9, poisson, tweedie:1.5, survival or density.",
        "the name of a loss",
        lambda v: isinstance(v, str),
    )
    increment: str = choice(
        "tree", "What each proposal adds: a tree, linear terms, or a spline for each field.", "tree", "linear", "spline"
    )
    interval: float | None = number(None, "Also predict an interval with this coverage, such as 0.9.", 0, 0.998)
    block_size: int | None = whole(None, "Labelled records between proposals. By default it grows with the horizon.", 1)
    validation_fraction: float | None = number(None, "Share of new records held out to judge proposals.", 0, 0.9)
    shrinkage: float | None = number(None, "The factor λ by which each proposal is shrunk.", 0, 1)
    pasting: str = choice("history", "Fit each tree on a sample of the history, or on its block.", "history", "block")
    recipe: str = choice("default", "'paper' runs Ridgeway's algorithm with no additions.", "default", "paper")
    tracker: bool = choice(True, "Correct the trees after every label.", True, False)
    effort: float = number(1.0, "Work spent on each record: 0.25 is the fast end, 4 the accurate end.", 0, 4)
    memory_mb: int = whole(256, "Bound on the learner's memory, in MiB.", 8)
    threads: int | None = whole(None, "Threads to use, which never changes the model. By default two, if any.", 1, 2)
    ignore: list[str] | None = names("Fields that are never features.")
    categorical: list[str] | None = names("Fields that are categories even though they look like numbers.")
    max_fields: int = whole(10_000, "Refuse records that take the number of fields past this.", 1, 60_000)
    max_nesting: int = whole(32, "Refuse records that are nested deeper than this.", 1)
    max_classes: int = whole(1_000, "Refuse labels that take the number of classes past this.", 2)

    def __post_init__(self) -> None:
        check_options(self)
