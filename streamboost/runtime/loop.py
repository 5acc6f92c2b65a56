"""The one loop behind replay and consume: read, predict, learn, write, and now and then commit."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from streamboost.batch import Batch, Position, Source
from streamboost.checkpoint import snapshot
from streamboost.errors import OptionError
from streamboost.explain.reasons import Reasons
from streamboost.model import Model
from streamboost.options import Options
from streamboost.runtime import checkpoint
from streamboost.runtime.aside import DeadLetters, SetAside, dead_letter_file
from streamboost.runtime.checkpoint import RunState, Saver
from streamboost.runtime.join import restore_join
from streamboost.runtime.labelling import CountDelay, LateLabels
from streamboost.runtime.opening import Opening
from streamboost.runtime.output import Layout
from streamboost.runtime.roles import Roles
from streamboost.runtime.settings import OF_LABELS, Streaming, given
from streamboost.runtime.stopping import stop_on_signals
from streamboost.runtime.task import Choice, Guess, stated_task
from streamboost.runtime.transform import Transform, transformed
from streamboost.sinks import Sink
from streamboost.storage.files import lock

log = logging.getLogger("streamboost")


class Run:
    """One learner's hold on its checkpoint.

    with Run(settings, keywords) as run:   # locks and loads; run.model and run.position are now known
        summary = run.follow(source, predictions=sink)
    """

    def __init__(self, settings: Streaming, keywords: dict[str, Any]) -> None:
        """`keywords` has those of the learner's options that the user set. A saved model supplies the rest."""
        self.settings, self.given = settings, given(keywords, Options)
        self.layout = Layout(settings.copied)
        self.path = None if settings.model is None else Path(settings.model)
        self.model: Model | None = None  # a new run has none until its task is known
        self.state = RunState()
        self.saved_join = b""
        self.labelling: CountDelay | LateLabels | None = None
        self.saver = Saver(settings.checkpoint_seconds)
        self.aside = SetAside(settings.max_set_aside)
        self.started = time.monotonic()
        self.new_records = 0
        self.ended = False
        self.unsaved = False
        self.resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            if self.path:
                resources.enter_context(lock(self.path))
            resources.enter_context(self.saver.pool)
            if self.path and self.path.exists():
                self.model, self.state, self.saved_join = checkpoint.resume(self.path, self.settings, self.given)
                self.settings = replace(self.settings, target=self.settings.target or self.state.target)
                self.saver.start(self.started, ())  # saving will take about as long as loading did
                log.info("resuming %s, which has learned %s records", self.path, f"{self.model.engine.learned:,}")
            self.settings.check_fields(self.options.loss)
            self.resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    @property
    def options(self) -> Options:
        return self.model.options if self.model else Options(**self.given)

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
        committed: Callable[[Position], None] | None = None,
        watch: Callable[["Run"], None] | None = None,
        stop: threading.Event | None = None,
    ) -> dict[str, Any]:
        """Learn until the source ends, a signal comes or `stop` is set, and return the summary.

        The sinks are opened and closed here, and dead letters go to a file beside the model by default. `committed`
        hears of each position once it is safe, on another thread. `watch` is called after each batch, even an empty
        one. An error leaves the last checkpoint as it was.
        """
        self.source = source
        dead_letters = dead_letters or dead_letter_file(None, self.path)
        self.predictions, self.aside.dead_letters, self.committed = predictions, dead_letters, committed
        sinks = {"predictions": predictions, "dead_letters": dead_letters}
        self.sinks = {name: sink for name, sink in sinks.items() if sink is not None}
        resumed = self.model is not None
        self._refuse_conflicts()
        opening = self._name_fields()
        with stop_on_signals(stop) as stop, ExitStack() as held:
            reading = held.enter_context(closing(self._read(source, transform, watch, stop)))
            batches = opening.read(reading, lambda: self.ended)
            if opening.choice is None:
                return self.summary()
            self.labelling = self._start(opening.choice)
            for name, sink in self.sinks.items():
                sink.open(self.state.sinks.get(name, {}))
                held.callback(sink.close)
            held.callback(self.saver.wait)
            for batch in batches:
                self._step(batch, self.labelling)
                if self.saver.is_due():
                    self.commit()
            if self.ended:
                self.aside.end(resumed)
                self.unsaved |= self.labelling.end()
            self.commit()
        return self.summary()

    def commit(self, *afterwards: Callable[[], object]) -> None:
        """A failure between any two steps repeats work and loses none: outputs are cut back to the checkpoint."""
        self.saver.wait()
        started, later = time.monotonic(), list[Callable[[], object]]()
        if self.unsaved:
            self._flush_sinks()
            if self.path and self.model:
                join = self.labelling.join.to_bytes() if isinstance(self.labelling, LateLabels) else self.saved_join
                later.append(partial(checkpoint.write, self.path, snapshot(self.model, self.state.to_extra(join))))
            if self.committed:
                later.append(partial(self.committed, self.position))
            self.unsaved = False
        self.saver.start(started, [*later, *afterwards])

    def _flush_sinks(self) -> None:
        self.state.sinks |= {name: place for name, sink in self.sinks.items() if (place := sink.flush())}

    def _refuse_conflicts(self) -> None:
        settings = self.settings
        if settings.reasons and self.predictions is None:
            raise OptionError("--reasons adds to the predictions, so it needs --predictions or --predictions-topic")
        if self.model and (delay := self.model.waiting.delay) not in (0, settings.delay):
            raise OptionError(f"{self.path} has labels waiting under --delay {delay}; give the same to resume")
        if settings.delay and self.saved_join and restore_join(self.saved_join).waiting:
            raise OptionError(f"{self.path} has records waiting for late labels, so it cannot take --delay")

    def _name_fields(self) -> Opening:
        """Give fields their roles. The opening looks for those that the model has not met before."""
        settings, state = self.settings, self.state
        named = {role: getattr(settings, role, None) for role in (*OF_LABELS, "id", "time", "label_time")}
        self.roles = Roles(named, state.not_features)
        required = {
            role: name
            for role, name in self.roles.named.items()
            if role not in settings.late_roles and name not in state.not_features
        }
        state.name_fields(settings, self.roles.not_features)
        if settings.task:
            state.evidence = None
        choice = Choice(self.model.task) if self.model else stated_task(settings.task, self.options)
        return Opening(settings, self.options, required, choice, settings.default_label)

    def _read(
        self, source: Source, transform: Transform | None, watch: Callable[["Run"], None] | None, stop: threading.Event
    ) -> Generator[Batch, None, None]:
        for batch in source.read(self.position):
            yield transformed(batch, transform)
            if watch:
                watch(self)
            if stop.is_set():
                return
        self.ended = True

    def _start(self, choice: Choice) -> CountDelay | LateLabels:
        if self.model is None:
            self.model, self.state.evidence = Model(self.options, choice.task), choice.evidence
        self.model.reasons = Reasons(self.model, self.settings.reasons) if self.settings.reasons else None
        if self.settings.late_roles:
            return LateLabels(self.model, self.roles, self.settings, Guess(self.state.evidence), self.saved_join)
        return CountDelay(self.model, self.roles, self.settings.delay, Guess(self.state.evidence))

    def _step(self, batch: Batch, labelling: CountDelay | LateLabels) -> None:
        if batch.size or batch.rejected:
            learned = labelling.model.engine.learned
            outcome = labelling.learn(batch)
            set_aside = self.aside.sift(batch, outcome.bad_rows)
            self.state.set_aside += set_aside
            self.new_records += len(outcome.kept) + set_aside
            if self.predictions and (len(outcome.kept) or not batch.carried):
                columns = self.layout.columns(batch, outcome.kept, outcome.predictions, labelling.model.reasons)
                if batch.carried:
                    lineage = labelling.model.lineage
                    columns["model_version"] = [f"{lineage}-{learned + each}" for each in outcome.learned.tolist()]
                self.predictions.write(columns)
        position = self.position | batch.position
        self.unsaved |= bool(batch.size or batch.rejected) or position != self.position
        self.state.position = position

    def counts(self) -> dict[str, Any]:
        """Cheap enough to ask for after every batch. All but `new_records` and `seconds` span the model's life."""
        model, state = self.model, self.state
        counts: dict[str, Any] = dict.fromkeys(("records", "learned", "proposals", "accepted", "alarms", "trees"), 0)
        counts |= {"new_records": self.new_records, "set_aside": state.set_aside, "delay": self.settings.delay}
        if model:
            records = model.encoder.records + state.set_aside + state.unsampled
            counts |= {"records": records, "trees": model.engine.n_trees} | model.counts()
        return (
            counts | (self.labelling.counts() if self.labelling else {}) | {"seconds": time.monotonic() - self.started}
        )

    def figures(self) -> dict[str, Any]:
        """The counts, the metrics of the last thousand labels, and when the checkpoint was last up to date."""
        return self.counts() | {
            "recent": self.model.metrics.recent() if self.model else {},
            "saved_at": self.saver.saved_at if self.path else None,
            "share_done": getattr(self.source, "share_done", None),
        }

    def summary(self) -> dict[str, Any]:
        summary = self.counts() | {"interrupted": not self.ended}
        if model := self.model:
            summary |= {"task": model.task, "version": model.version, **model.summary(), "curve": model.metrics.curve()}
        return summary
