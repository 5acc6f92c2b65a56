"""A checkpoint is one model file that also says where the run stands. This reads and writes them."""

import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamboost.batch import Position
from streamboost.checkpoint import Extra, restore
from streamboost.encoding.outcomes import Outcomes
from streamboost.errors import OptionError
from streamboost.model import Model
from streamboost.runtime.settings import Reading
from streamboost.runtime.task import Evidence
from streamboost.sources.options import folded
from streamboost.storage import files
from streamboost.storage.format import Contents, parse

log = logging.getLogger("streamboost")

SHORTEST_INTERVAL = 1.0
TIME_BETWEEN_PER_TIME_SAVING = 200
HOURS_KEPT, DAYS_KEPT = 2, 4
HOUR = "%Y-%m-%dT%H"
CHANGEABLE = ("threads", "max_")  # they bound or speed up the work, and never alter what is learned


class RunState(msgspec.Struct):
    """What the runtime stores beside the model."""

    target: str | None = None
    outcomes: dict[str, str | None] = {}  # the fields of the exposure and the event
    evidence: Evidence | None = None  # behind a task that was guessed
    not_features: list[str] = []  # fields that have been the target, an id, a weight or a time
    position: Position = {}
    sinks: dict[str, Position] = {}
    set_aside: int = 0
    unsampled: int = 0  # records that a scan's workers read, and did not pass on

    def name_fields(self, settings: Reading, not_features: list[str]) -> None:
        self.target, self.outcomes, self.not_features = settings.target, _outcomes(settings), not_features

    def to_extra(self, join: bytes = b"") -> Extra:
        return Extra(msgspec.to_builtins(self), {"join": np.frombuffer(join, np.uint8)})


def resume(path: Path, settings: Reading, given: dict[str, Any]) -> tuple[Model, RunState, bytes]:
    """The model, the run's state and the join's, unless the options contradict them."""

    def build(contents: Contents) -> tuple[Model, RunState, bytes]:
        model, extra = restore(contents, **{name: given[name] for name in given if name.startswith(CHANGEABLE)})
        return model, parse(extra.json, RunState), extra.arrays.get("join", np.empty(0)).tobytes()

    model, state, join = files.read(path, build)
    refuse_contradictions(model, state, settings, given, path)
    return model, state, join


def refuse_contradictions(model: Model, state: RunState, settings: Reading, given: dict[str, Any], path: Path) -> None:
    saved = dataclasses.asdict(model.options) | {"task": model.task, "target": state.target or settings.target}
    saved |= _outcomes(settings) | state.outcomes
    stated = {"task": settings.task or model.task, "target": settings.target or saved["target"]}
    stated |= _outcomes(settings)
    for name, value in (given | stated).items():
        if _essence(value) != _essence(saved[name]):
            raise OptionError(
                f"{path} was trained with {name} {saved[name]!r}, not {value!r}. "
                "Give the same, or name another --model to start afresh."
            )


def _outcomes(settings: Reading) -> dict[str, str | None]:
    return {role: getattr(settings, role) for role in Outcomes._fields}


def _essence(value: Any) -> Any:
    if isinstance(value, list | tuple | None):
        return set(value or ())
    return folded(value) if isinstance(value, str) else value


class Saver:
    """Does the slow steps of a commit on a second thread, one commit at a time, so that predictions go on meanwhile.

    Commits are as frequent as costs half a percent of the time, so that a small model loses little to a crash.
    """

    def __init__(self, longest: float) -> None:
        self.longest = longest
        self.saved_at = self.started = time.monotonic()  # of the last commit that ended, and the last that began
        self.interval = min(longest, SHORTEST_INTERVAL)
        self.pool = ThreadPoolExecutor(1, "checkpoint")
        self.saving: Future[None] | None = None

    def is_due(self) -> bool:
        if self.saving and self.saving.done():
            self.wait()
        return time.monotonic() - self.started >= self.interval

    def start(self, started: float, steps: Iterable[Callable[[], object]]) -> None:
        """A step that fails leaves the later ones undone. `wait` or `is_due` raises its error."""
        self.started, self.interval = started, self.longest
        self.saving = self.pool.submit(self._take, steps)

    def wait(self) -> None:
        if self.saving:
            self.saving.result()
            self.saving = None

    def _take(self, steps: Iterable[Callable[[], object]]) -> None:
        for step in steps:
            step()
        affordable = TIME_BETWEEN_PER_TIME_SAVING * (time.monotonic() - self.started)
        self.saved_at, self.interval = self.started, min(self.longest, max(SHORTEST_INTERVAL, affordable))


def write(path: Path, contents: Contents) -> None:
    keep_if_last_of_its_hour(path)
    files.write(path, contents)


def keep_if_last_of_its_hour(path: Path) -> None:
    """Before a checkpoint is replaced, link it into `<name>.older/` under its UTC hour, and thin that folder out."""
    if not path.exists() or (hour := _hour(path.stat().st_mtime)) == _hour(time.time()):
        return
    folder = path.with_name(f"{path.name}.older")
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError):
            os.link(path.resolve(), folder / hour)
        kept = sorted(folder.glob("????-??-??T??"))
        last_of_each_day = list({each.name[:10]: each for each in kept}.values())
        for each in set(kept) - {*kept[-HOURS_KEPT:], *last_of_each_day[-DAYS_KEPT:]}:
            each.unlink()
    except OSError as error:  # the new checkpoint matters more
        log.warning("cannot keep an older checkpoint in %s: %s", folder, error.strerror)


def _hour(seconds: float) -> str:
    return time.strftime(HOUR, time.gmtime(seconds))
