"""The options of a run, as opposed to those of the learner. Importing this is cheap, so that `--help` can read it."""

import difflib
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from streamboost.errors import OptionError
from streamboost.options import Options, check_options, choice, names, number, option, whole

DAY = 86_400.0


def column(about: str) -> Any:
    return option(None, about, "a field name", lambda v: isinstance(v, str))


def path(about: str) -> Any:
    return option(None, about, "a path", lambda v: isinstance(v, str | os.PathLike))


@dataclass(frozen=True)
class Reasoning:
    """Every command that writes predictions has this."""

    reasons: int = whole(0, "Add to each prediction this many of the fields that moved it most.", 0, 100)

    def __post_init__(self) -> None:
        check_options(self)


@dataclass(frozen=True)
class Reading:
    """What the fields of a record mean. Every command that learns has these."""

    target: str | None = column("The field to predict. Required, except for the loss density.")
    task: str | None = choice(
        None, "classification or regression. By default the first labels decide.", "classification", "regression"
    )
    weight: str | None = column("The field that holds each record's weight.")
    exposure: str | None = column("The field that holds the time or size behind each label. Predictions are rates.")
    event: str | None = column(
        "For survival, the field that is 1 if the event happened, and 0 if the time is censored."
    )
    id: str | None = column("The field that names a record. It is never a feature, and late labels are joined by it.")
    max_set_aside: float = number(0.5, "Stop when more than this share of records is unusable. 1 never stops.", 0, 1)

    def __post_init__(self) -> None:
        check_options(self)

    def check_fields(self, loss: str | None) -> None:
        """That the fields which the loss needs are named, and no others."""
        if loss == "density":
            for name in ("target", "exposure", "event", "delay", "label_time", "labels_topic"):
                if getattr(self, name, None):
                    raise OptionError(f"a density has no label, so --{name.replace('_', '-')} does not go with it")
        elif self.target is None:
            raise OptionError("name the field to predict with --target")
        elif loss == "survival" and self.event is None:
            raise OptionError("the loss survival needs --event, the field that says whether the event happened")


@dataclass(frozen=True)
class Streaming(Reading, Reasoning):
    """When labels arrive, and where the run is kept. Replay and consume have these."""

    model: Path | None = path("The checkpoint. If it exists, the run resumes.")
    checkpoint_seconds: float = number(30.0, "The longest time between checkpoints.", 0, DAY)
    keep: list[str] | None = names("Fields to copy beside each prediction.")
    delay: int = whole(0, "Learn each label only after this many more records.", 0)
    time: str | None = column("The field that holds a record's event time. It is never a feature.")
    label_wait: float = number(DAY, "Seconds of event time for which a record waits for its label.", 0, 3650 * DAY)
    default_label: str | None = option(
        None,
        "The label of a record that gets none. All are then learned after --label-wait.",
        "a label",
        lambda v: isinstance(v, str | int | float),
    )
    max_waiting: int = whole(250_000, "The most records that wait for a label at once. Past it, a sample waits.", 1)


@dataclass(frozen=True)
class Replaying(Streaming):
    predictions: Path | None = path("Write each record's prediction here: .csv, .tsv, .jsonl or .parquet.")
    dead_letters: Path | None = path("Keep unusable records here. By default they go beside the model.")
    label_time: str | None = column("The field that says when a record's label became known. It needs --time.")
    rate: float | None = number(None, "Replay no more than this many records a second.", 0, 1e9)


@dataclass(frozen=True)
class Scanning(Reading):
    model: Path | None = path("Save the model here.")
    force: bool = choice(False, "Overwrite a model that is there already.", True, False)
    dead_letters: Path | None = path("Keep unusable records here. By default they go beside the model.")


def take_out(given: dict[str, Any], kind: type[Any]) -> Any:
    """Remove from `given` the keyword arguments that belong to the dataclass `kind`, and make one."""
    values = {each.name: given.pop(each.name, None) for each in fields(kind)}
    return kind(**{name: value for name, value in values.items() if value is not None})


def divide(given: dict[str, Any], kind: type[Any]) -> tuple[Any, dict[str, Any]]:
    """Keyword arguments as the run's settings, of type `kind`, and the learner's options that were given."""
    known = [each.name for owner in (kind, Options) for each in fields(owner)]
    for name in given.keys() - known:
        raise OptionError(f"there is no option {name!r}.{suggest(name, known)}")
    options = {name: value for name, value in given.items() if value is not None}
    settings = take_out(options, kind)
    settings.check_fields(Options(**options).loss)
    return settings, options


def suggest(name: str, known: list[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
