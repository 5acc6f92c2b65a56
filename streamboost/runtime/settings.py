"""The options of a run, as opposed to those of the learner. Importing this is cheap, so that `--help` can read it."""

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import date
from numbers import Real
from pathlib import Path
from typing import Annotated, ClassVar, TypeGuard, TypeVar, overload

from streamboost.aliases import Value
from streamboost.errors import OptionError
from streamboost.options import (
    FIELD_NAME,
    FIELD_NAMES,
    MAX_WAIT_DAYS,
    MAX_WAITING,
    SWITCH,
    THRESHOLD,
    Check,
    check_of,
    check_options,
    choice,
    duration,
    number,
    to_seconds,
    whole,
)
from streamboost.storage.locations import Location, locate

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
OF_LABELS = ("target", "weight", "exposure", "event")  # the roles whose fields may come late, with the label


def as_flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


PATH = Check("a path", is_path)
LABEL = Check("a label", lambda v: isinstance(v, str | int | float))
START = Check("a time or a count of records", lambda v: isinstance(v, str | Real))


@dataclass(frozen=True)
class RunOptions:
    id: Annotated[str | None, FIELD_NAME] = None
    """The field that names a record. It is never a feature, and goes beside its prediction."""
    max_set_aside: Annotated[float, number(above=0, most=1)] = 0.5
    """Stop when more than this share of records is unusable. 1 never stops."""

    def __post_init__(self) -> None:
        check_options(self)
        for each in fields(self):
            if check_of(each).is_duration and (value := getattr(self, each.name)):
                object.__setattr__(self, each.name, to_seconds(value))


@dataclass(frozen=True)
class OutputOptions(RunOptions):
    """Every command that writes predictions has these."""

    keep: Annotated[list[str] | None, FIELD_NAMES] = None
    """Fields to copy beside each prediction."""
    reasons: Annotated[int, whole(least=0, most=100)] = 0
    """Add to each prediction this many of the fields that moved it most."""

    @property
    def copied(self) -> dict[str, str]:
        """The fields that go beside a prediction, each with the option that names it."""
        return {name: "id" if name == self.id else "keep" for name in (self.id, *(self.keep or ())) if name}


@dataclass(frozen=True)
class LearningOptions(RunOptions):
    """What the fields of a record mean. Every command that learns has these."""

    command: ClassVar[str]
    target: Annotated[str | None, FIELD_NAME] = None
    """The field to predict. Required, except for a density."""
    task: Annotated[str | None, choice("classification", "regression", "density")] = None
    """classification, regression or density. By default the first labels decide."""
    weight: Annotated[str | None, FIELD_NAME] = None
    """The field that holds each record's weight."""
    exposure: Annotated[str | None, FIELD_NAME] = None
    """The field that holds the time or size behind each label. Predictions are rates."""
    event: Annotated[str | None, FIELD_NAME] = None
    """For survival, the field that is 1 if the event happened, and 0 if the time is censored."""

    def check_fields(self, loss: str | None) -> None:
        """That the fields which the loss needs are named, and no others."""
        if "density" in (loss, self.task):
            for name in ("target", "exposure", "event", "delay", "label_time", "labels_topic", "default_label"):
                if getattr(self, name, None):
                    raise OptionError(f"a density has no label, so {as_flag(name)} does not go with it")
        elif self.target is None:
            raise OptionError("name the field to predict with --target")
        elif loss == "survival" and self.event is None:
            raise OptionError("the loss survival needs --event, the field that says whether the event happened")


@dataclass(frozen=True)
class PublishOptions:
    """Consume and serve have these."""

    publish: Annotated[str | None, PATH] = None
    """Publish the frozen predictor to this path or URI, for replicas and `score`."""
    publish_seconds: Annotated[float, duration(most_days=1)] = 60.0
    """The time between published predictors."""


@dataclass(frozen=True)
class StreamOptions(OutputOptions, LearningOptions):
    """When labels arrive, and where the run is kept. Replay, consume and serve have these."""

    of_the_join: ClassVar[tuple[str, ...]] = ("label_wait", "default_label", "max_waiting")  # idle without one
    model: Annotated[Path | None, PATH] = None
    """The checkpoint. If it exists, the run resumes."""
    checkpoint_seconds: Annotated[float, duration(most_days=1)] = 30.0
    """The longest time between checkpoints."""
    delay: Annotated[int, whole(least=0)] = 0
    """Learn each label only after this many more records."""
    label_wait: Annotated[float | None, duration(most_days=MAX_WAIT_DAYS)] = None
    """How long a record waits for its label, such as 7d. By default a day, or as long as a file's labels take."""
    default_label: Annotated[str | None, LABEL] = None
    """The label of a record that gets none. With late labels, all are then learned after --label-wait."""
    max_waiting: Annotated[int, whole(least=1, most=2**28)] = MAX_WAITING
    """The most records that wait for a label at once. Past it, a sample waits."""
    accept_label_rate: Annotated[bool, SWITCH] = False
    """If labels have become much rarer, take that as usual and go on."""
    segment: Annotated[str | None, FIELD_NAME] = None
    """Also give the metrics for each value of this field."""
    score_from: Annotated[str | int | None, START] = None
    """Leave the records before this time, or this many first records, out of the metrics."""

    @property
    def late_roles(self) -> tuple[str, ...]:
        """The roles whose fields a record may lack because its label is joined later. Empty if there is no join."""
        return ()

    def check_fields(self, loss: str | None) -> None:
        super().check_fields(loss)
        if self.late_roles and self.delay:
            raise OptionError("--delay counts records, so it does not go with labels that come at their own time")
        for name in () if self.late_roles else (*self.of_the_join, "accept_label_rate"):
            if getattr(self, name) != getattr(StreamOptions, name):
                raise OptionError(f"{as_flag(name)} is for late labels, so it needs --label-time or --labels-topic")


@dataclass(frozen=True)
class ReplayOptions(StreamOptions):
    command = "replay"
    of_the_join = ("label_wait", "max_waiting")  # a file's blank is final, where a topic's may be an outage
    predictions: Annotated[Path | None, PATH] = None
    """Write each record's prediction here: .csv, .tsv, .jsonl or .parquet."""
    dead_letters: Annotated[Path | None, PATH] = None
    """Keep unusable records here. By default they go beside the model."""
    label_time: Annotated[str | None, FIELD_NAME] = None
    """The field that says when a record's label became known. It needs --time."""
    rate: Annotated[float | None, number(above=0, most=1e9)] = None
    """Replay no more than this many records a second."""
    publish_seconds: Annotated[float | None, duration(most_days=MAX_WAIT_DAYS)] = None
    """Score a frozen predictor on every record, renewed this often by --time. By default it is scored on a sample."""

    @property
    def late_roles(self) -> tuple[str, ...]:
        return ("label_time",) if self.label_time else ()


@dataclass(frozen=True)
class ScanOptions(LearningOptions):
    command = "scan"
    model: Annotated[Path | None, PATH] = None
    """Save the model here."""
    force: Annotated[bool, SWITCH] = False
    """Overwrite a model that is there already."""
    default_label: Annotated[str | None, LABEL] = None
    """The label of a record that has none, as where only frauds are reported. By default it is left out."""
    dead_letters: Annotated[Path | None, PATH] = None
    """Keep unusable records here. By default they go beside the model."""


@dataclass(frozen=True)
class PredictOptions(OutputOptions):
    output: Annotated[Path, PATH] = Path("-")
    """A .csv, .tsv, .jsonl or .parquet file. - is standard output."""
    dead_letters: Annotated[Path | None, PATH] = None
    """Keep unusable records here."""
    threshold: Annotated[str | float | None, THRESHOLD] = None
    """In place of the model's own: a probability such as 0.3, or an alert rate such as top:1%."""


@dataclass(frozen=True)
class CompareOptions:
    target: Annotated[str | None, FIELD_NAME] = None
    """The field that holds the label. Required."""
    default_label: Annotated[str | None, LABEL] = None
    """The label of a record that has none, as where only frauds are reported. By default it is left out."""
    id: Annotated[str | None, FIELD_NAME] = None
    """What matches predictions to labels: a field, several as `store+date`, or either as `id,txn`. Else their order."""
    time: Annotated[str | None, FIELD_NAME] = None
    """The field beside the labels that says when each record came. By default the rows are in order."""
    weight: Annotated[str | None, FIELD_NAME] = None
    """The field beside the labels that holds each record's weight."""
    segment: Annotated[str | None, FIELD_NAME] = None
    """Also compare for each value of this field beside the labels."""
    score_from: Annotated[str | int | None, START] = None
    """Leave out the records before this time, or this many first records."""
    task: Annotated[str | None, choice("classification", "regression")] = None
    """classification or regression. By default the labels and the predictions' columns decide."""
    loss: Annotated[str | None, Check("the name of a loss", lambda v: isinstance(v, str))] = None
    """For a regression, such as absolute, poisson or quantile:0.9. By default the squared error."""

    def __post_init__(self) -> None:
        check_options(self)
        if self.target is None:
            raise OptionError("name the field that holds the label with --target")


@overload
def divide(keywords: Mapping[str, object], a: type[A], /) -> tuple[A]: ...
@overload
def divide(keywords: Mapping[str, object], a: type[A], b: type[B], /) -> tuple[A, B]: ...
@overload
def divide(keywords: Mapping[str, object], a: type[A], b: type[B], c: type[C], /) -> tuple[A, B, C]: ...
def divide(keywords: Mapping[str, object], /, *kinds: type) -> tuple[object, ...]:
    """An instance of each dataclass in `kinds`, which between them must know all the keywords."""
    known = [each.name for kind in kinds for each in fields(kind)]
    for name in keywords.keys() - known:
        raise OptionError(f"there is no option {name!r}.{suggest(name, known)}")
    return tuple(gather(keywords, kind) for kind in kinds)


def gather(keywords: Mapping[str, object], kind: type[A]) -> A:
    """An instance of one dataclass, from those of the keywords that it knows."""
    return kind(**given(keywords, kind))


def given(keywords: Mapping[str, object], kind: type) -> dict[str, Value]:
    """'' is no value, except as a label. It takes away what a checkpoint remembers."""
    values = {each.name: as_builtin(keywords.get(each.name)) for each in fields(kind)}
    blanks = {name for name, value in values.items() if isinstance(value, str) and not value} - {"default_label"}
    return {name: value for name, value in values.items() if value is not None and name not in blanks}


def as_builtin(value: Value) -> Value:
    """An option's value as a checkpoint gives it back: NumPy's scalars as Python's, times as text, tuples as lists."""
    if isinstance(value, list | tuple):
        return list(map(as_builtin, value))
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:  # NumPy is slow to import
        return str(value) if value.dtype.kind in "mM" else value.item()
    return str(value) if isinstance(value, date) else value


def refuse_overwriting(inputs: Iterable[Path], **outputs: str | Path | None) -> None:
    """No output may be an input, or another output."""
    taken: dict[Location, str] = {path.resolve(): "an input" for path in inputs}
    for name, path in outputs.items():
        if path is not None and str(path) != "-":
            flag, place = as_flag(name), locate(path)
            if (other := taken.setdefault(place.resolve() if isinstance(place, Path) else place, flag)) != flag:
                raise OptionError(f"{flag} {place} is also {other}, which it would overwrite")


def suggest(name: str, known: list[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
