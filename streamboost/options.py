"""The learner's options, each defined once. Importing this is cheap, so that `--help` can read it.

An option is a dataclass field with a `Check` in its annotation, and its help in the docstring below it. Editors show
both, and the command line makes its flags from them.
"""

import ast
import inspect
import math
import numbers
import re
import string
import sys
from collections.abc import Callable
from dataclasses import Field, dataclass, fields
from datetime import timedelta
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeVar, get_args

from streamboost.aliases import Value
from streamboost.errors import OptionError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MAX_WAITING, MAX_WAIT_DAYS = 10_000_000, 3650
DAY = 86_400.0
BAG_SIZE = 4  # trees in a proposal of the increment `bagged`

UNITS = {
    name: seconds
    for names, seconds in {
        " s sec second": 1,
        "m min minute": 60,
        "h hr hour": 3600,
        "d day": DAY,
        "w week": 7 * DAY,
    }.items()
    for name in names.split(" ")
}
Estimator = TypeVar("Estimator", bound=type)
MAX_ENTITIES, MAX_KEY_FIELDS, MAX_QUANTILES = 32, 6, 25
CHANGEABLE = ("threads", "max_", "threshold")  # how the options begin that never alter what has been learned


class Check(NamedTuple):
    expected: str
    is_valid: Callable[[Value], bool]

    def __repr__(self) -> str:
        return self.expected

    @property
    def is_duration(self) -> bool:
        return self.expected.startswith("a duration")


def whole(least: int, most: int = 2**62) -> Check:
    expected = f"a whole number of at least {least}" + (f" and at most {most}" if most < 2**62 else "")
    return Check(expected, lambda v: isinstance(v, numbers.Integral) and least <= int(v) <= most)


def number(above: float, most: float) -> Check:
    expected = f"a number above {above} and at most {most}"
    return Check(expected, lambda v: isinstance(v, numbers.Real) and above < float(v) <= most)


def choice(*choices: object) -> Check:
    return Check(" or ".join(map(repr, choices)), lambda v: v in choices)


def to_seconds(duration: object) -> float:
    """90, "90", "1.5h", "7d" or a timedelta. NaN for anything else."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    number = (text := str(duration).strip().lower()).rstrip(string.ascii_lowercase)
    unit = text[len(number) :]
    try:
        return float(number) * UNITS[unit.removesuffix("s") if len(unit) > 2 else unit]
    except (KeyError, ValueError):
        return math.nan


def duration(most_days: int) -> Check:
    expected = f"a duration such as 90s, 30m, 12h or 7d, above 0 and at most {most_days}d"
    return Check(expected, lambda v: 0 < to_seconds(v) <= most_days * DAY)


THRESHOLDS = "a probability such as 0.3, or an alert rate from top:0.01% to top:99%, after any class as in fraud=0.3"
THRESHOLD_SPELLING = re.compile(
    r"(?:(?P<positive>.+)=)?\s*(?P<rate>top:)?(?P<value>[^=%]+)(?P<percent>%?)", re.IGNORECASE
)
MIN_RATE, MAX_RATE = 1e-4, 0.99


class Threshold(NamedTuple):
    value: float
    is_rate: bool
    positive: str | None

    @classmethod
    def parse(cls, given: object) -> "Threshold":
        """1% alone is refused, since it could be meant either way."""
        parts = THRESHOLD_SPELLING.fullmatch(str(given).strip())
        try:
            value = float(parts["value"]) / (100 if parts["percent"] else 1) if parts else math.nan
        except ValueError:
            value = math.nan
        if parts and (MIN_RATE <= value <= MAX_RATE if parts["rate"] else 0 < value < 1 and not parts["percent"]):
            return cls(value, bool(parts["rate"]), parts["positive"] and parts["positive"].strip())
        raise OptionError(f"threshold must be {THRESHOLDS}, not {given!r}")


SWITCH = choice(True, False)
THRESHOLD = Check("a threshold", lambda v: bool(Threshold.parse(v)))
FIELD_NAME = Check("a field name", lambda v: isinstance(v, str))
FIELD_NAMES = Check("a list of field names", lambda v: isinstance(v, list | tuple))
LEVELS = Check(
    f"a list of at most {MAX_QUANTILES} numbers from 0.001 to 0.999",
    lambda v: (
        isinstance(v, list | tuple)
        and len(v) <= MAX_QUANTILES
        and all(isinstance(each, numbers.Real) and 0.001 <= float(each) <= 0.999 for each in v)
    ),
)


def check_of(option: Field) -> Check:
    return get_args(option.type)[1]


def check_options(options: "DataclassInstance") -> None:
    for each in fields(options):
        value, check = getattr(options, each.name), check_of(each)
        if not (value is None and each.default is None) and not check.is_valid(value):
            raise OptionError(f"{each.name} must be {check.expected}, not {value!r}")


def help_of(options: type) -> dict[str, str]:
    """Each option's docstring. Python keeps none of them, so they are read from the source."""
    return {
        option.target.id: str(about.value.value)
        for owner in reversed(options.__mro__[:-1])
        for option, about in pairwise(_classes_of(owner.__module__)[owner.__name__].body)
        if isinstance(option, ast.AnnAssign) and isinstance(option.target, ast.Name)
        if isinstance(about, ast.Expr) and isinstance(about.value, ast.Constant)
    }


@cache
def _classes_of(module: str) -> dict[str, ast.ClassDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {each.name: each for each in tree.body if isinstance(each, ast.ClassDef)}


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """What every estimator's constructor takes. A default of None means automatic, or nothing."""

    seed: Annotated[int, whole(least=0)] = 0
    """Seed of the routing and sampling."""
    loss: Annotated[str | None, Check("the name of a loss", lambda v: isinstance(v, str))] = None
    """The loss to minimise, such as huber, quantile:0.9, poisson, tweedie:1.5, survival or density."""
    increment: Annotated[str, choice("auto", "tree", "linear", "spline", "mars", "neural", "local", "bagged")] = "auto"
    """What each proposal adds. With auto, trees and MARS terms both propose, as often as each has earned."""
    interval: Annotated[float | None, number(above=0, most=0.998)] = None
    """Also predict an interval with this coverage, such as 0.9."""
    quantiles: Annotated[list[float] | None, LEVELS] = None
    """Also predict these quantiles of the label, such as 0.1,0.5,0.9."""
    threshold: Annotated[str | float | None, THRESHOLD] = None
    """Predict the positive of two classes from this probability, such as 0.3, or at a held alert rate: top:1%."""
    block_size: Annotated[int | None, whole(least=1)] = None
    """Labelled records between proposals. By default it grows with the horizon."""
    validation_fraction: Annotated[float | None, number(above=0, most=0.9)] = None
    """Share of new records held out to judge proposals."""
    shrinkage: Annotated[float | None, number(above=0, most=1)] = None
    """The factor λ by which each proposal is shrunk."""
    pasting: Annotated[str, choice("history", "block")] = "history"
    """Fit each tree on a sample of the history, or on its block."""
    recipe: Annotated[str, choice("default", "paper")] = "default"
    """'paper' runs Ridgeway's algorithm with no additions."""
    tracker: Annotated[bool, SWITCH] = True
    """Correct the trees after every label."""
    effort: Annotated[float, number(above=0, most=4)] = 1.0
    """Work spent on each record: 0.25 is the fast end, 4 the accurate end."""
    memory_mb: Annotated[int, whole(least=8)] = 256
    """Bound on the learner's memory, in MiB."""
    threads: Annotated[int | None, whole(least=1, most=2)] = None
    """Threads to use, which never changes the model. By default two, if any."""
    ignore: Annotated[list[str] | None, FIELD_NAMES] = None
    """Fields that are never features."""
    categorical: Annotated[list[str] | None, FIELD_NAMES] = None
    """Fields that are categories even though they look like numbers."""
    time: Annotated[str | None, FIELD_NAME] = None
    """The field that says when each record happened."""
    entities: Annotated[list[str] | None, FIELD_NAMES] = None
    """Fields whose values each get a history, such as card. store+dept is one key. By default they are found."""
    text: Annotated[list[str] | None, FIELD_NAMES] = None
    """Fields of free text. By default they are found."""
    max_fields: Annotated[int, whole(least=1, most=60_000)] = 10_000
    """Refuse records that take the number of fields past this."""
    max_nesting: Annotated[int, whole(least=1)] = 32
    """Refuse records that are nested deeper than this."""
    max_classes: Annotated[int, whole(least=2)] = 1_000
    """Refuse labels that take the number of classes past this."""

    def __post_init__(self) -> None:
        """scikit-learn forbids checks in a constructor."""


@dataclass(kw_only=True)
class Options(Parameters):
    """Parameters that have been checked."""

    def __post_init__(self) -> None:
        check_options(self)
        if max(len(self.entity_fields), len(self.text_fields)) > MAX_ENTITIES:
            raise OptionError(f"entities and text may each name at most {MAX_ENTITIES}")
        for key in self.entity_fields:
            if "" in key or len(key) > MAX_KEY_FIELDS:
                raise OptionError(f"an entity is one to {MAX_KEY_FIELDS} fields joined by +, not {'+'.join(key)!r}")
        for name in self.worded_fields:
            if name == self.time or name in map(str, self.ignore or ()):
                raise OptionError(f"{name!r} is in entities or text, so it cannot be the time or be in ignore")

    @property
    def trees_per_proposal(self) -> int:
        return BAG_SIZE if self.increment == "bagged" else 1

    @property
    def bounds(self) -> dict[str, float]:
        """The name and the level of each quantile that comes with a prediction."""
        ends = {"lower": (1 - self.interval) / 2, "upper": (1 + self.interval) / 2} if self.interval else {}
        named = ends | {f"quantile_{level}": level for level in sorted(map(float, self.quantiles or ()))}
        return {name: round(float(level), 12) for name, level in named.items()}

    @property
    def entity_fields(self) -> list[list[str]]:
        """'' names none, which is how a command line says that none are to be found."""
        return [[name.strip() for name in str(key).split("+")] for key in self.entities or () if key != ""]

    @property
    def text_fields(self) -> list[str]:
        return list(dict.fromkeys(str(name) for name in self.text or () if name != ""))

    @property
    def worded_fields(self) -> list[str]:
        """Those of entities and text."""
        return list(dict.fromkeys([*(name for key in self.entity_fields for name in key), *self.text_fields]))

    @property
    def category_fields(self) -> set[str]:
        """Those that are read as text even where they look like numbers."""
        return {*map(str, self.categorical or ()), *self.worded_fields}


def documented(estimator: Estimator) -> Estimator:
    """List the parameters in a class's docstring, for `help` and a notebook's tooltip."""
    lines = [f"{name}\n    {about}" for name, about in help_of(Parameters).items()]
    estimator.__doc__ = "\n".join([inspect.cleandoc(estimator.__doc__ or ""), "", "Parameters", "----------", *lines])
    return estimator
