"""A restart is the same run: what a checkpoint remembers of the command, and what a later command may change."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path

from streamboost.aliases import Value
from streamboost.encoding.fields import folded
from streamboost.errors import OptionError
from streamboost.model.migration import FirstJoin
from streamboost.model.model import Model
from streamboost.options import CHANGEABLE, Options
from streamboost.runtime.settings import OF_LABELS, StreamOptions, as_flag

log = logging.getLogger("streamboost")

Keywords = Mapping[str, object]  # a command's flags and functions, by name

LATE = ("label_time", "labels_topic", "labels_route")  # the last is no option: serve always has it
# These go with the model to any command. The others are parked, under their own command, while another has the model.
OF_THE_MODEL = (*OF_LABELS, "id", *StreamOptions.of_the_join, "transform", "segment", "score_from")
OF_THE_SOURCE = (
    *("time", "delay", *LATE, "skip", "deserializer", "schema_registry", "max_record_bytes", "max_set_aside"),
    *("delimiter", "encoding", "header_line", "sheet", "decimal", "date_order"),
)
FUNCTIONS = ("transform", "deserializer")  # only that there was one can be saved
PARKED = " of "  # as in "delay of replay"


def remembered(keywords: Keywords) -> dict[str, Value]:
    """'' takes a setting away. As a default label it has a meaning of its own."""
    return {
        name: True if name in FUNCTIONS else value
        for name in (*OF_THE_MODEL, *OF_THE_SOURCE, *sorted(each for each in keywords if PARKED in each))
        if (value := keywords.get(name)) is not None and (value != "" or name == "default_label")
    }


def inherited(saved: Keywords, given: Keywords, former: str | None, command: str, path: Path) -> dict[str, object]:
    """The settings that the `former` command saved, and that this one leaves out. Those that it changes are logged."""
    is_same_command = former in (None, command)
    kept = dict(saved) if is_same_command else _handed_over(saved, given, str(former), command, path)
    for name in FUNCTIONS:
        if kept.pop(name, False) and name not in given:
            raise OptionError(f"{path} was trained with a {name}, which is not saved, so pass it again from Python")
    # Labels come late by a count or by a time, so naming one way ends the other.
    ended = {"delay": 0} if any(map(given.get, LATE)) else dict.fromkeys(LATE, "") if given.get("delay") else {}
    for name, value in {**ended, **given}.items():
        was = kept.get(name, "" if name in LATE else 0 if name == "delay" else None)
        is_tracked = name in kept or (is_same_command and name in (*OF_THE_MODEL, *OF_THE_SOURCE))
        if is_tracked and name not in (*FUNCTIONS, LATE[-1]) and folded(_shown(was)) != folded(_shown(value)):
            log.warning("%s changes from %s to %s", as_flag(name), _shown(was), _shown(value))
    kept = {name: value for name, value in kept.items() if name not in given and name not in ended}
    if shown := [f"{as_flag(name)} {_shown(value)}" for name, value in kept.items() if PARKED not in name]:
        log.info("going on with %s", " ".join(shown))
    return kept


def _handed_over(saved: Keywords, given: Keywords, former: str, command: str, path: Path) -> dict[str, object]:
    """Park the last command's settings, and take up those that this one had before."""
    kept = {
        name + PARKED + former if name in OF_THE_SOURCE else name.removesuffix(PARKED + command): value
        for name, value in saved.items()
    }
    is_in_doubt = any(map(saved.get, LATE)) or command != "replay"  # which alone can fill blanks as they come
    if is_in_doubt and saved.get("default_label", "") != "" and not (kept.keys() | given.keys()) & {*LATE, "delay"}:
        raise OptionError(
            f"{path} learned labels with a --default-label, so say where they come from now: --label-time "
            "for a file, or --labels-topic. Give that as '' if every record brings its own true label."
        )
    return kept


def require_join_settings(old: FirstJoin, given: Keywords, path: Path) -> None:
    """Format 1 has no settings. Its join shows that there were some, and whether only positives were sent."""
    is_late = any(map(given.get, LATE))
    had_default = len(old.kinds) < 2 and all(old.kinds) and old.counts.get("expired") and is_late
    if old.records and (not given.keys() & set(LATE) or (had_default and "default_label" not in given)):
        raise OptionError(
            f"{path} joined late labels, and is from a release that did not save its settings. Give its whole command "
            "once more, with --label-time or --labels-topic and any --default-label. '' stands for none."
        )


def changed_options(model_options: Options, given: dict[str, Value]) -> dict[str, Value]:
    """Those of the learner's options that may differ from a model's, since what it has learned stays true."""
    changes = {name: value for name, value in given.items() if name.startswith(CHANGEABLE)}
    changes["memory_mb"] = max(model_options.memory_mb, given.get("memory_mb", 0))
    for name in ("ignore", "categorical"):  # a field that was once ignored could be a leak, so none is taken off
        old = getattr(model_options, name) or []
        if new := [field for field in given.get(name, ()) if field not in old]:
            changes[name] = [*old, *new]
            log.warning("%s now has %s too", as_flag(name), ", ".join(map(repr, new)))
    return changes


def refuse_contradictions(model: Model, task: str | None, given: dict[str, Value], path: Path) -> None:
    saved = dataclasses.asdict(model.options) | {"task": model.task}
    task = "density" if model.task == "density" and task == "regression" else task  # as with --loss density
    for name, value in (given | {"task": task or model.task}).items():
        if name not in ("ignore", "categorical", "time") and _essence(value) != _essence(saved[name]):
            raise contradiction(path, name, saved[name], value)
    for name in given.get("categorical", ()):
        if name in model.encoder.schema.fields and not model.encoder.schema.takes_text(name):
            raise contradiction(path, f"numbers in {name!r} and categorical", None, given["categorical"])


def contradiction(path: Path, name: str, saved: object, given: object) -> OptionError:
    return OptionError(
        f"{path} was trained with {name} {saved!r}, not {given!r}. "
        "Give the same, or name another --model to start afresh."
    )


def _essence(value: object) -> object:
    return folded(value) if isinstance(value, str) else value


def _shown(value: object) -> str:
    return "none" if value in (None, "") else f"{value:.12g}" if isinstance(value, float) else str(value)
