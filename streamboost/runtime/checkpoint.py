"""A checkpoint is one model file that also says where the run stands. This reads and writes them."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from streamboost.errors import ModelFileError
from streamboost.model.migration import FirstJoin
from streamboost.model.model import Model
from streamboost.model.persistence import Extra, restore
from streamboost.options import Options
from streamboost.runtime.rejects import RejectCounts
from streamboost.runtime.resuming import changed_options, refuse_contradictions, remembered, require_join_settings
from streamboost.runtime.scarcity import Scarcity
from streamboost.runtime.settings import OF_LABELS, LearningOptions, given
from streamboost.runtime.task import Doubts, Evidence
from streamboost.runtime.unfinished import unfinished_in
from streamboost.storage import disk
from streamboost.storage.attachments import folder_of
from streamboost.storage.header import Header
from streamboost.storage.model_file import Contents, parse, read_header

log = logging.getLogger("streamboost")

SHORTEST_INTERVAL = 1.0
TIME_BETWEEN_PER_TIME_SAVING = 200
HOURS_KEPT, DAYS_KEPT = 2, 4
HOUR = "%Y-%m-%dT%H"


class InService(msgspec.Struct):
    """What the release gate knows of the predictor that it let out last."""

    version: str = ""
    skill: float = 0.0  # the share of a constant's loss that it, or lately one before it, has saved
    class_counts: list[float] = []  # of the labels in the trials that were passed, fading
    doubted_at: float | None = None  # in epoch seconds, since when labels have contradicted it
    scarcity: tuple[Scarcity, Scarcity] = msgspec.field(default_factory=lambda: (Scarcity(), Scarcity()))  # by class


class RunState(msgspec.Struct):
    """What the runtime stores beside the model."""

    command: str | None = None  # None in format 1, which has only the next two of the settings
    target: str | None = None
    outcomes: dict[str, str | None] = {}  # the fields of the exposure and the event
    settings: dict[str, bool | int | float | str] = {}  # those that give the data its meaning
    evidence: Evidence | None = None  # behind a task that was guessed
    not_features: list[str] = []  # fields that have been the target, an id, a weight or a time
    # A `Position`, and each `SinkPosition`. If they were typed so, msgspec would drop any key that it does not know.
    position: Mapping[str, object] = {}
    sinks: dict[str, Mapping[str, object]] = {}
    set_aside: int = 0
    tally: RejectCounts = msgspec.field(default_factory=RejectCounts)
    doubts: Doubts = msgspec.field(default_factory=Doubts)
    unstamped: int = 2**40  # records since the last that had a timestamp
    clock_offset: float = 0.0  # of that timestamp from the time of reading
    file_times: list[float] = []  # the latest, by which the next are put in turn
    unsampled: int = 0  # records that a scan's workers read, and did not pass on
    held_labels: list[tuple[int, str]] = []  # that `serve` will learn if their class persists
    in_service: InService = msgspec.field(default_factory=InService)

    def name_fields(self, settings: LearningOptions, not_features: list[str]) -> None:
        self.command, self.target, self.not_features = settings.command, settings.target, not_features
        self.settings = remembered({name: getattr(settings, name) for name in (*OF_LABELS, "id")})

    def to_extra(self) -> Extra:
        return Extra(msgspec.to_builtins(self))


def is_frozen(path: Path) -> bool:
    """False for what cannot be read too, since `resume` says why."""
    with suppress(OSError, ModelFileError), path.open("rb") as file:
        return read_header(file, path.stat().st_size)[0].model.get("frozen") is True
    return False


def resume(path: Path, task: str | None, keywords: dict[str, object], replays: bool) -> tuple[Model, RunState]:
    """The model and the run's state, unless the `keywords` contradict them."""
    options = given(keywords, Options)

    def build(contents: Contents) -> tuple[Model, RunState, FirstJoin]:
        changes = changed_options(parse(contents.header, Header).restore_options(), options)
        model, extra = restore(contents, folder_of(path.resolve()), **changes)
        if replays and (earlier := unfinished_in(contents, model)):
            model = restore(earlier, folder_of(path.resolve()), **changes)[0]
        return model, parse(extra.json, RunState), FirstJoin.of(extra.arrays)

    model, state, first_join = disk.read(path, build)
    refuse_contradictions(model, task, options, path)
    state.tally.records = state.tally.records or model.encoder.records  # if no run made it
    if state.command is None:
        require_join_settings(first_join, keywords, path)
        state.settings, state.outcomes = remembered({"target": state.target} | state.outcomes), {}
    if model.join.rules.delay:
        state.settings["delay"] = model.join.rules.delay
    return model, state


class Saver:
    """Does the slow steps of a commit on a second thread, one commit at a time, so that predictions go on meanwhile.

    Commits are as frequent as costs half a percent of the time, so that a small model loses little to a crash.
    """

    def __init__(self, max_interval: float) -> None:
        self.max_interval = max_interval
        self.saved_at = self.started = time.monotonic()  # of the last commit that ended, and the last that began
        self.interval = min(max_interval, SHORTEST_INTERVAL)
        self.pool = ThreadPoolExecutor(1, "checkpoint")
        self.saving: Future[None] | None = None

    def is_idle(self) -> bool:
        """Whether a commit could start without waiting for the last."""
        if self.saving and self.saving.done():
            self.wait()
        return self.saving is None

    def is_due(self) -> bool:
        self.is_idle()  # which raises the error of a commit that has failed
        return time.monotonic() - self.started >= self.interval

    def start(self, started: float, steps: Iterable[Callable[[], object]]) -> None:
        """A step that fails leaves the later ones undone. `wait` or `is_due` raises its error."""
        self.started, self.interval = started, self.max_interval
        self.saving = self.pool.submit(self._take, steps)

    def wait(self) -> None:
        if self.saving:
            self.saving.result()
            self.saving = None

    def _take(self, steps: Iterable[Callable[[], object]]) -> None:
        for step in steps:
            step()
        affordable = TIME_BETWEEN_PER_TIME_SAVING * (time.monotonic() - self.started)
        self.saved_at, self.interval = self.started, min(self.max_interval, max(SHORTEST_INTERVAL, affordable))


def write(path: Path, contents: Contents) -> None:
    keep_if_last_of_its_hour(path)
    disk.write(path, contents)


def keep_if_last_of_its_hour(path: Path) -> None:
    """Before a checkpoint is replaced, link it into `<name>.older/` under its UTC hour, and thin that folder out."""
    if not path.exists() or (hour := _hour(path.stat().st_mtime)) == _hour(time.time()):
        return
    folder = disk.older_folder(path.resolve())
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
