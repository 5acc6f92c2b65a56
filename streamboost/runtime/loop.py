"""The one loop behind replay, consume and serve: read, predict, learn, write, and now and then commit."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Generic, Self, TypeVar, cast

import numpy as np

from streamboost.aliases import Summary, Value
from streamboost.encoding.columns import to_list
from streamboost.encoding.fields import folded
from streamboost.engine import RELEASE
from streamboost.engine.steps import learns
from streamboost.errors import InputError, OptionError
from streamboost.explain.contributions import Reasons
from streamboost.explain.wording import counted
from streamboost.kernels.join.tables import BY_COUNT, BY_PROMISE
from streamboost.model.model import Model
from streamboost.model.persistence import snapshot
from streamboost.model.shift import ShiftMonitor
from streamboost.options import Options
from streamboost.runtime import checkpoint
from streamboost.runtime.checkpoint import RunState, Saver
from streamboost.runtime.filled_in import FilledIn
from streamboost.runtime.lookahead import Lookahead
from streamboost.runtime.prediction_columns import VERSION, PredictionColumns, pieces, without_warm_up
from streamboost.runtime.reading import MIN_UNLABELLED, BatchReader, follow_settings
from streamboost.runtime.rejects import RejectHandler, dead_letter_file
from streamboost.runtime.resuming import LATE, contradiction, inherited, remembered
from streamboost.runtime.roles import Roles
from streamboost.runtime.scorekeeping import note_segments, start_scoring
from streamboost.runtime.settings import OF_LABELS, StreamOptions, as_builtin, given
from streamboost.runtime.stopping import stop_on_signals
from streamboost.runtime.strays import look_ahead
from streamboost.runtime.task import Choice, is_label, stated_task
from streamboost.runtime.transform import Transform, transformer
from streamboost.runtime.unfinished import before_the_end, with_unfinished
from streamboost.sinks import DeadLetterSink, PredictionSink
from streamboost.sinks.journal import SinkPosition
from streamboost.sources.batch import Batch, Position, Source
from streamboost.sources.ordering import in_turn
from streamboost.storage.attachments import folder_of
from streamboost.storage.disk import lock
from streamboost.storage.locations import require_local
from streamboost.storage.model_file import Contents

log = logging.getLogger("streamboost")

Settings = TypeVar("Settings", bound=StreamOptions)


class Run(Generic[Settings]):
    """One learner's hold on its checkpoint.

    with Run(settings, keywords) as run:   # locks and loads; run.model, run.settings and run.position are now known
        summary = run.follow(source, predictions=sink)

    A server cannot wait for its source, so it calls the parts of `follow` itself: `connect`, `begin`, `take`, `commit`.
    """

    def __init__(self, settings: Settings, keywords: dict[str, Value]) -> None:
        """`keywords` has the settings, options and functions that the user gave. A checkpoint supplies the rest."""
        self.settings, self.given = settings, given(keywords, Options)
        self.keywords = {name: as_builtin(value) for name, value in keywords.items() if value is not None}
        if "label_wait" in self.keywords:
            self.keywords["label_wait"] = settings.label_wait  # in seconds
        self.former_target: str | None = None  # until the first records have shown that it was only renamed
        self.path = None if settings.model is None else require_local(settings.model, "a checkpoint")
        self.model: Model | None = None  # a new run has none until its task is known
        self.state = RunState()
        self.reader: BatchReader | None = None
        self.source: Source | None = None
        self.shift: ShiftMonitor | None = None  # for a live run to set
        self.saver = Saver(settings.checkpoint_seconds)
        self.rejects = RejectHandler(settings.max_set_aside)
        self.started = time.monotonic()
        self.new_records = 0
        self.share_done = 0.0  # of the input that has been learned. The source is some batches ahead
        self.ended = False
        self.unsaved = False
        self.replays = settings.command == "replay"
        self.unfinished: Contents | None = None  # the model from before it learned the last labels
        self.resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            if self.path:
                resources.enter_context(lock(self.path))
            resources.enter_context(self.saver.pool)
            if self.path and self.path.exists():
                self._resume(self.path)
            self.rejects.tally = self.state.tally
            self.settings.check_fields(self.options.loss)
            if "label_time" in self.settings.late_roles and self.time is None:
                raise OptionError("--label-time needs --time, the field that says when each record came")
            self.layout = PredictionColumns(self.settings.copied)
            self.resources = resources.pop_all()
        return self

    def _resume(self, path: Path) -> None:
        self.model, self.state = model, state = checkpoint.resume(path, self.settings.task, self.keywords, self.replays)
        self.saver.start(self.started, ())  # saving will take about as long as loading did
        log.info("resuming %s, which has learned %s", path, counted(model.n_learned, "records"))
        if self.settings.target and state.target and folded(self.settings.target) != folded(state.target):
            self.former_target = state.target
        self.keywords |= inherited(state.settings, self.keywords, state.command, self.settings.command, path)
        # The join's settings rest while there is no join, and are kept for when there is one again.
        resting = () if any(map(self.keywords.get, LATE)) else self.settings.of_the_join
        active = {name: value for name, value in self.keywords.items() if name not in resting}
        self.settings = replace(self.settings, **given(active, type(self.settings)))

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    @property
    def options(self) -> Options:
        return self.model.options if self.model else Options(**self.given)

    @property
    def time(self) -> str | None:
        """The field by which labels are joined. A model that began without one keeps no history by it."""
        default = self.options.time if "label_time" in self.settings.late_roles else None
        return self.keywords.get("time", default) or None

    @property
    def position(self) -> Position:
        return cast(Position, self.state.position)

    def follow(
        self,
        source: Source,
        *,
        predictions: PredictionSink | None = None,
        dead_letters: DeadLetterSink | None = None,
        transform: Transform | None = None,
        committed: Callable[[Position], None] | None = None,
        watch: Callable[["Run"], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Summary:
        """Learn until the source ends, a signal comes or `stop` is set, and return the summary.

        The sinks are opened and closed here, and dead letters go to a file beside the model by default. `committed`
        hears of each position once it is safe, on another thread. `watch` is called after each batch, even an empty
        one. An error leaves the last checkpoint as it was.
        """
        self.source = source
        lookahead = self.connect(predictions, dead_letters, committed)
        with stop_on_signals(stop) as stop, ExitStack() as held:
            reading = held.enter_context(closing(self._read(source, transform, watch, stop)))
            batches = lookahead.read(reading, lambda: self.ended)
            if lookahead.choice is None:
                return self.summary()
            reader = self.begin(lookahead.choice, held)
            model, learned = reader.model, reader.model.n_learned
            batches = look_ahead(batches, model, self.settings.target, self.state.evidence)
            if model.join.rules.mode == BY_PROMISE:
                is_live = source.share_done is None
                batches = in_turn(batches, reader.record_times, self.state.file_times, is_live)
                batches = map(FilledIn(model, self.roles, self.state.file_times).news_in, batches)
            for batch in batches:
                self.take(batch)
                if self.saver.is_due():
                    self.commit()
            if self.ended:
                self.rejects.end()
                self.unfinished = before_the_end(model) if self.replays and self.path else None
                self.unsaved |= model.end_input()
                model.flush()
            failure = self._failure(reader, learned)
            if self.ended and self.new_records and not failure:
                reader.check_classes(model.encoder.records - model.n_learned if self.replays else 0)
            if not failure or self.committed or self.settings.late_roles:  # or a file could not be read again
                self.commit()
        if failure:
            raise InputError(f"nothing was learned: {failure}")
        return self.summary()

    def connect(
        self,
        predictions: PredictionSink | None,
        dead_letters: DeadLetterSink | None,
        committed: Callable[[Position], None] | None,
    ) -> Lookahead:
        """Name the outputs, as `follow` describes them. The lookahead finds the task."""
        dead_letters = dead_letters or dead_letter_file(None, self.path)
        self.predictions, self.rejects.dead_letters, self.committed = predictions, dead_letters, committed
        sinks = {"predictions": predictions, "dead_letters": dead_letters}
        self.sinks = {name: sink for name, sink in sinks.items() if sink is not None}
        if self.settings.reasons and predictions is None:
            raise OptionError("--reasons adds to the predictions, so it needs --predictions or --predictions-topic")
        return self._name_fields()

    def begin(self, choice: Choice, held: ExitStack) -> BatchReader:
        """Make the model if there is none, and open the sinks until `held` closes."""
        self.reader = self._start(choice)
        for name, sink in self.sinks.items():
            sink.open(cast(SinkPosition, self.state.sinks.get(name, {})))
            held.callback(sink.close)
        held.callback(self.saver.wait)
        return self.reader

    def take(self, batch: Batch) -> dict[int, str]:
        """Predict, learn and write a batch. Returns why rows were set aside."""
        assert self.reader
        reasons, start = dict[int, str](), 0
        for piece in pieces(batch, self.reader.model):
            reasons |= {start + row: reason for row, reason in self._step(piece, self.reader)}
            start += piece.size
        self.share_done = max(self.share_done, batch.share_done)
        return reasons

    def unified(self, batch: Batch) -> Batch:
        options = self.options
        named = (
            options.time,
            self.settings.segment,
            *options.worded_fields,
            *(options.ignore or ()),
            *self.layout.copied,
        )
        return self.roles.unified(batch, named)

    def _failure(self, reader: BatchReader, learned_before: int) -> str | None:
        """Why a run that has read records to their end has learned none. Some may only be waiting their turn."""
        if not (self.ended and self.new_records) or reader.model.n_learned > learned_before:
            return None
        is_unlabelled = not self.settings.late_roles and self.new_records >= MIN_UNLABELLED
        is_idle = not self.predictions and (is_unlabelled or reader.trouble)
        return reader.why_nothing_was_learned() if is_idle or not learned_before else None

    def commit(self, *afterwards: Callable[[], object]) -> None:
        """A failure between any two steps repeats work and loses none: outputs are cut back to the checkpoint."""
        self.saver.wait()
        started, later = time.monotonic(), list[Callable[[], object]]()
        if self.unsaved:
            self._flush_sinks()
            if self.path and self.model:
                contents = with_unfinished(snapshot(self.model, self.state.to_extra()), self.model, self.unfinished)
                later.append(partial(checkpoint.write, self.path, contents))
            if self.committed:
                later.append(partial(self.committed, self.position))
            self.unsaved = False
        self.saver.start(started, [*later, *afterwards])

    def _flush_sinks(self) -> None:
        self.state.sinks |= {name: place for name, sink in self.sinks.items() if (place := sink.flush())}

    def _name_fields(self) -> Lookahead:
        """Give fields their roles. The lookahead looks for those that the model has not met before."""
        settings, state = self.settings, self.state
        named = {role: getattr(settings, role, None) for role in (*OF_LABELS, "id", "label_time")}
        self.roles = Roles(named | {"time": self.time}, state.not_features)
        required = {
            role: name
            for role, name in self.roles.named.items()
            if role not in settings.late_roles and name not in state.not_features
        }
        saved = state.settings
        state.name_fields(settings, self.roles.not_features)
        state.settings |= remembered(self.keywords)
        self.unsaved |= self.model is not None and state.settings != saved and not self.former_target
        if settings.task:
            state.evidence = None
        choice = Choice(self.model.task) if self.model else stated_task(settings.task, self.options)
        return Lookahead(settings, self.options, required, choice, settings.default_label, state.tally)

    def _read(
        self, source: Source, transform: Transform | None, watch: Callable[["Run"], None] | None, stop: threading.Event
    ) -> Generator[Batch, None, None]:
        transformed = transformer(transform)
        for batch in source.read(self.position):
            yield self.unified(transformed(batch))
            if watch:
                watch(self)
            if stop.is_set():
                return
        self.ended = True

    def _start(self, choice: Choice) -> BatchReader:
        if self.model is None:
            self.model, self.state.evidence = Model(self.options, choice.task), choice.evidence
        self.model.join.store.folder = self.path and folder_of(self.path.resolve())
        self.model.reasons = Reasons(self.model, self.settings.reasons) if self.settings.reasons else None
        follow_settings(self.model, self.settings)
        start_scoring(self.model, self.settings)
        if self.settings.accept_label_rate:
            self.model.join.accept_rate()
        return BatchReader(self.model, self.roles, self.state, self.settings.default_label)

    def _step(self, batch: Batch, reader: BatchReader) -> list[tuple[int, str]]:
        """The way of a record. Returns the rows that it sets aside."""
        rejected = []
        if self.former_target and batch.size:
            self._refuse_another_target(batch, self.former_target)
        if batch.size or batch.rejected:
            model, learned = reader.model, reader.model.n_learned
            model.encoder.adopt(batch.formats)
            records, events = reader.read(batch)
            if events is None:
                reader.watch_labels(batch, records)
            note_segments(model, self.settings.segment, self.roles, batch, records)
            steps = model.schedule(records, events)
            predictions = model.run(records, steps)
            if self.shift:
                self.shift.follow_learner(model)
                self.shift.add_records(records)
                self.shift.add_predictions(predictions)
            set_aside = self.rejects.add_batch(batch, rejected := records.rejected)
            self.state.set_aside += set_aside
            self.new_records += records.size + set_aside
            if self.predictions and (records.size or not (batch.carried or batch.is_known)):
                counts = learned + (np.cumsum(learns(steps)) - learns(steps))[steps["action"] != RELEASE]
                predictions = without_warm_up(predictions, model, counts)
                columns = self.layout.columns(batch, records.kept, predictions, model.reasons)
                if batch.carried:
                    columns[VERSION] = [f"{model.lineage}-{each}" for each in counts.tolist()]
                self.predictions.write(columns)
        position = self.position | batch.position
        self.unsaved |= bool(batch.size or batch.rejected) or position != self.position
        self.state.position = position
        return rejected

    def _refuse_another_target(self, batch: Batch, former: str) -> None:
        if any(map(is_label, to_list(self.roles.finder.find(batch.columns, former), batch.size))):
            raise contradiction(Path(str(self.path)), "target", former, self.settings.target)
        self.former_target = None

    def counts(self) -> Summary:
        """Cheap enough to ask for after every batch. All but `new_records` and `seconds` span the model's life."""
        model, state = self.model, self.state
        counts: Summary = dict.fromkeys(("records", "learned", "proposals", "accepted", "alarms", "trees"), 0)
        counts |= {"new_records": self.new_records, "set_aside": state.set_aside, "delay": self.settings.delay}
        if model:
            records = model.encoder.records + state.set_aside + state.unsampled
            counts |= {"records": records, "trees": model.engine.n_trees} | model.counts()
        if model and self.reader:
            counts |= model.join.counts()
            if model.join.rules.mode == BY_COUNT:
                counts["unlabelled"] = model.encoder.records - model.n_learned - model.join.waiting
            else:
                counts["delay"] = None
        return counts | {"seconds": time.monotonic() - self.started}

    def figures(self) -> Summary:
        """The counts, the metrics of the last thousand labels, and when the checkpoint was last up to date."""
        trouble = self.reader.trouble if self.reader else None
        return self.counts() | {
            "trouble": trouble,
            "labels_missing": int(trouble is not None),
            "recent": self.model.metrics.recent() if self.model else {},
            "overall": self.model.metrics.overall() if self.model else {},
            "saved_at": self.saver.saved_at if self.path else None,
            "share_done": None if not self.source or self.source.share_done is None else self.share_done,
            "shift": self.shift.measure() if self.shift else None,
        }

    def summary(self) -> Summary:
        summary = self.counts() | {"interrupted": not self.ended}
        if model := self.model:
            summary |= {"shift": self.shift.measure()} if self.shift else {}
            summary |= {"task": model.task, "version": model.version, **model.summary(), "curve": model.metrics.curve()}
            if not math.isnan(model.join.rules.default) and "expired" in summary:
                summary["default_label"] = str(self.settings.default_label)
        return summary
