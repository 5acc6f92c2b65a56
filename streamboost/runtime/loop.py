"""The one loop behind replay and consume: read, predict, learn, write, and now and then commit."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamboost.batch import Batch, Position, Source
from streamboost.errors import OptionError
from streamboost.model import Model
from streamboost.options import Options
from streamboost.runtime import checkpoint
from streamboost.runtime.aside import DeadLetters, SetAside, merge_rejected
from streamboost.runtime.checkpoint import RunState, Schedule
from streamboost.runtime.labelling import CountDelay, LateLabels
from streamboost.runtime.opening import Opening
from streamboost.runtime.output import output_rows, prediction_columns, refuse_clashes
from streamboost.runtime.roles import Roles
from streamboost.runtime.settings import Streaming
from streamboost.runtime.stopping import stop_on_signals
from streamboost.runtime.task import Choice, stated_task
from streamboost.runtime.transform import Transform, transformed
from streamboost.sinks import Sink
from streamboost.sinks.dead_letters import DeadLetterFile
from streamboost.storage.files import lock

log = logging.getLogger("streamboost")


class Run:
    """One learner's hold on its checkpoint.

    with Run(*divide(keywords, Streaming)) as run:   # locks and loads; run.model and run.position are now known
        summary = run.follow(source, predictions=sink)
    """

    def __init__(self, settings: Streaming, given: dict[str, Any]) -> None:
        """`given` holds the learner's options that the user set. A saved model supplies the rest."""
        self.settings, self.given = settings, given
        self.path = None if settings.model is None else Path(settings.model)
        self.model: Model | None = None  # a new run has none until its task is known
        self.state = RunState()
        self.saved_join = b""
        self.labelling: CountDelay | LateLabels | None = None
        self.schedule = Schedule(settings.checkpoint_seconds)
        self.aside = SetAside(settings.max_set_aside)
        self.started = time.monotonic()
        self.ended = False
        self.unsaved = False
        self.resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            if self.path:
                resources.enter_context(lock(self.path))
            if self.path and self.path.exists():
                self.model, self.state, self.saved_join = checkpoint.restore(self.path, self.settings, self.given)
                self.schedule.note(self.started)
                log.info("resuming %s, which has learned %s records", self.path, f"{self.model.engine.learned:,}")
            self.resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    @property
    def position(self) -> Position:
        return self.state.position

    def follow(
        self,
        source: Source,
        *,
        predictions: Sink | None = None,
        dead_letters: DeadLetters | None = None,
        transform: Transform | None = None,
        label_messages: bool = False,
        label_time: str | None = None,
        committed: Callable[[Position], None] | None = None,
        watch: Callable[["Run"], None] | None = None,
        stop: threading.Event | None = None,
    ) -> dict[str, Any]:
        """Learn until the source ends, a signal comes or `stop` is set, and return the summary.

        The sinks are opened and closed here, and dead letters go to a file beside the model by default. Labels are
        joined late if the source sets `Batch.is_label` (say so with `label_messages`) or has a `label_time` field.
        `committed` hears of each position once it is safe. `watch` is called after each batch, even an empty one.
        An error leaves the last checkpoint as it was.
        """
        if dead_letters is None and self.path:
            dead_letters = DeadLetterFile(self.path.with_name(f"{self.path.name}.dead-letters.jsonl"))
        self.predictions, self.aside.dead_letters, self.committed = predictions, dead_letters, committed
        sinks = {"predictions": predictions, "dead_letters": dead_letters}
        self.sinks = {name: sink for name, sink in sinks.items() if sink is not None}
        self._name_fields(label_messages, label_time)
        resumed = self.model is not None
        with stop_on_signals(stop) as stop, ExitStack() as open_sinks:
            batches = open_sinks.enter_context(closing(self._read(source, transform, watch, stop)))
            batches = self._open(batches, label_messages)  # type: ignore[assignment]
            if self.model is None:
                return self.summary()
            self.labelling = self._choose_labelling(self.model, label_messages or label_time is not None)
            for name, sink in self.sinks.items():
                sink.open(self.state.sinks.get(name, {}))
                open_sinks.callback(sink.close)
            for batch in batches:
                self._step(batch, self.labelling)
                if self.schedule.is_due:
                    self.commit()
            if self.ended:
                self.aside.end(resumed)
                self.unsaved |= self.labelling.end()
            self.commit()
        return self.summary()

    def commit(self) -> None:
        """A failure between any two steps repeats work and loses none: outputs are cut back to the checkpoint."""
        started = time.monotonic()
        if self.unsaved:
            self._flush_sinks()
            self._save()
            if self.committed:
                self.committed(self.position)
            self.unsaved = False
        self.schedule.note(started)

    def _flush_sinks(self) -> None:
        self.state.sinks |= {name: place for name, sink in self.sinks.items() if (place := sink.flush())}

    def _save(self) -> None:
        if self.path and self.model and self.labelling:
            self.state.delay = self.labelling.delay
            checkpoint.keep_if_last_of_its_hour(self.path)
            checkpoint.save(self.path, self.model, self.state, self.labelling.to_bytes() or self.saved_join)

    def _name_fields(self, label_messages: bool, label_time: str | None) -> None:
        settings = self.settings
        if label_messages and settings.id is None:
            raise OptionError("name the field that matches labels to records with --id")
        if label_time is not None and settings.time is None:
            raise OptionError("--label-time needs --time, the field that says when each record came")
        if (label_messages or label_time is not None) and settings.delay:
            raise OptionError(
                "--delay counts records, so it cannot be combined with labels that come at their own time"
            )
        if not label_messages and label_time is None and settings.default_label is not None:
            raise OptionError("--default-label is for late labels, so it needs --label-time or --labels-topic")
        named = {role: getattr(settings, role) for role in ("target", "weight", "id", "time")}
        self.roles = Roles(named | {"label_time": label_time}, self.state.not_features)
        self.copied = {
            name: "id" if name == settings.id else "keep" for name in (settings.id, *(settings.keep or ())) if name
        }
        refuse_clashes(self.copied)
        self.state.target, self.state.not_features = settings.target, self.roles.not_features
        if settings.task:
            self.state.evidence = None

    def _read(
        self, source: Source, transform: Transform | None, watch: Callable[["Run"], None] | None, stop: threading.Event
    ) -> Iterator[Batch]:
        for batch in source.read(self.position):
            yield transformed(batch, transform)
            if watch:
                watch(self)
            if stop.is_set():
                return
        self.ended = True

    def _open(self, batches: Iterator[Batch], label_messages: bool) -> Iterator[Batch]:
        """Make the model, if there is none yet, and check the names of fields that are new to it."""
        options = self.model.options if self.model else Options(**self.given)
        choice = Choice(self.model.task) if self.model else stated_task(self.settings.task, options)
        come_later = ("target", "weight") if label_messages else ("label_time",)
        required = {role: name for role, name in self.roles.named.items() if role not in come_later}
        opening = Opening(self.settings, options, {} if self.has_run else required, choice, self.settings.default_label)
        batches = opening.read(batches, lambda: self.ended)
        if self.model is None and opening.choice and not (opening.missing and opening.fields):
            self.model, self.state.evidence = Model(options, opening.choice.task), opening.choice.evidence
        return batches

    def _choose_labelling(self, model: Model, late: bool) -> CountDelay | LateLabels:
        if self.state.delay not in (0, self.settings.delay):
            raise OptionError(
                f"{self.path} has labels waiting under --delay {self.state.delay}; give the same to resume"
            )
        if late:
            return LateLabels(model, self.roles, self.settings, self.state.evidence, self.saved_join)
        return CountDelay(model, self.roles, self.settings.delay, self.state.evidence)

    def _step(self, batch: Batch, labelling: CountDelay | LateLabels) -> None:
        version = labelling.model.version
        predictions, kept, bad_rows = labelling.learn(batch)
        rejected = merge_rejected(batch, bad_rows)
        self.aside.add(batch.size - len(bad_rows), rejected)
        self.state.set_aside += len(rejected)
        if self.predictions and (len(kept) or (rejected and not batch.carried)):
            copied = {name: self.roles.field(batch, flag, name) for name, flag in self.copied.items()}
            columns = output_rows(batch, copied, prediction_columns(predictions), kept)
            self.predictions.write(columns | ({"model_version": [version] * len(kept)} if batch.carried else {}))
        position = self.position | batch.position
        self.unsaved |= bool(batch.size or rejected) or position != self.position
        self.state.position = position

    def summary(self) -> dict[str, Any]:
        """Counts and metrics span the model's whole life. `new_records` and `seconds` are this run's."""
        return {}
