"""A model that learns. A batch is read, joined, encoded and run, in that order and behind one lock:

    records = model.read(table, size, labels)  # checks every value, and changes nothing
    steps = model.schedule(records)            # the join
    predictions = model.run(records, steps)    # the encoder, the features, the engine and the scorecard

A caller that shares a model between threads holds `lock` throughout. Ctrl-C takes effect between pieces of a batch.
"""

import hashlib
import logging
import math
import numbers
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from streamboost.aliases import AnyRecord, Column, Summary
from streamboost.encoding.classes import Label, LabelChanges, LabelEncoder
from streamboost.encoding.columns import take, to_list
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.labels import MAX_WEIGHT, NO_OUTCOMES, ONE, OutcomeColumns, read_targets, read_weights
from streamboost.encoding.nesting import RawRecords
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import (
    FIRST_REVIEW,
    NOTHING,
    SPAN_ROWS,
    Records,
    is_reviewed,
    is_within_span,
    rows_at_once,
)
from streamboost.encoding.row_writer import MAX_ROWS, ValuesByRow
from streamboost.encoding.schema import SAMPLE_STRIDE
from streamboost.encoding.values import quoted
from streamboost.engine import LEARN, PREDICT, RELEASE, Engine, new_engine
from streamboost.engine.interrupts import uninterrupted
from streamboost.engine.protocols import Scores
from streamboost.engine.steps import make_steps, without_reports
from streamboost.errors import InputError, OptionError
from streamboost.explain.contributions import Reasons
from streamboost.features import Features, Plan, ScannedRows
from streamboost.kernels.features.steps import NOTE, READ
from streamboost.kernels.join.tables import BY_COUNT, BY_MESSAGE, BY_PROMISE
from streamboost.kernels.step_survey import recode_labels
from streamboost.metrics.prequential import Metrics
from streamboost.model.base_model import BaseModel
from streamboost.model.events import Timing, make_events, read_late_weights, shapes_at
from streamboost.model.forking import fork_safe_lock
from streamboost.model.intervals import Intervals
from streamboost.model.join import ENTRY_BYTES, Join, JoinRules
from streamboost.model.predictor import Predictor
from streamboost.model.scorecard import Scorecard
from streamboost.model.spill import SlotOwner
from streamboost.model.stretches import Stretch, first_of_each_new_class, is_one_stretch, stretches
from streamboost.options import Options

log = logging.getLogger("streamboost")

MAX_LOGGED_CLASSES = 20
PIECE_ROWS = 4 * SPAN_ROWS
MIN_RECORDS, RECENT_RECORDS = 100, 1000  # that show which fields are usual
MAX_RESIDENT = 250_000  # waiting records in memory, which every checkpoint copies
PLAIN = (float, int, np.floating, np.integer)
NO_PREDICTIONS = Predictions(NOTHING)
pack_learning = partial(struct.Struct("3q3d").pack, LEARN, 0, 0, 0.0)  # a STEP, from its label and weight


class Model(BaseModel):
    engine: Engine

    def __init__(self, options: Options, task: str, engine: Engine | None = None) -> None:
        self.engine = engine or new_engine(options, task)
        self.task = self.engine.task
        self.options = replace(options, loss="density") if self.task == "density" else options
        self.labels, self.join, self.encoder = LabelEncoder(options.max_classes), Join(), Encoder(self.options)
        self.classes = self.labels.classes if self.task == "classification" else None
        self.features = Features(self.encoder, self.classes, self.engine.loss, Plan.first(self.options))
        self._scanned: ScannedRows | None = None  # during a scan
        self.lock = fork_safe_lock()
        self.intervals = Intervals(options, self.engine) if options.bounds else None
        self._scorecard = Scorecard(self.engine, self.labels, options, self.intervals)
        self.decision = self._scorecard.decision
        self.reserved: Metrics | None = None  # of a scan, on the rows that neither trees nor gate saw
        self.lineage = "new"
        self.reasons: Reasons | None = None  # if set, it explains every prediction of a batch

    # Reading

    def read(
        self,
        table: RawRecords,
        size: int,
        labels: Column | None = None,
        weights: Column | None = None,
        *,
        outcomes: OutcomeColumns = NO_OUTCOMES,
        lenient: bool = False,
        exclude: Collection[str] = (),
    ) -> Records:
        """Check a batch whole, and change nothing. The fields in `exclude`, such as the target, are no features.

        Files and topics are `lenient`: their bad rows are listed in `rejected`. Otherwise the first is an error.
        """
        bad: dict[int, str] = {}
        with self.lock:
            if size and not (lenient or self.encoder.records or isinstance(table, list)):
                self.features.require_fields(table)
            numbered, checked_weights, admissions = self._read_labels(labels, weights, size, lenient, bad, outcomes)
            records = self.encoder.read(table, size, bad, lenient, exclude)
        kept = records.kept if records.rejected else slice(None)
        records.labels, records.weights, records.label_changes = numbered[kept], checked_weights[kept], admissions
        return records

    def read_late(
        self,
        columns: RawRecords,
        labels: Column | None,
        weights: Column | None,
        timing: Timing,
        bad: dict[int, str],
        *,
        outcomes: OutcomeColumns = NO_OUTCOMES,
        exclude: Collection[str] = (),
        lenient: bool = True,
    ) -> tuple[Records, np.ndarray]:
        """Records and events, where labels come at their own time. Unusable rows join those that are `bad`."""
        size, is_label, rules = len(timing.keys), timing.is_label, self.join.rules
        faults, rows = dict[int, str](), (~is_label).nonzero()[0]
        numbered, _, admissions = self._read_labels(labels, None, size, lenient, faults, outcomes)
        for row, reason in faults.items():
            if rules.mode == BY_PROMISE or is_label[row]:
                bad.setdefault(row, reason)
            numbered[row] = np.nan  # in a record that waits for a message, it is only a placeholder
        blanks = (is_label & np.isnan(numbered)).nonzero()[0].tolist() if len(rows) < size else []
        for row in blanks if lenient else ():
            bad.setdefault(row, "the label message has no label in the field that --target names")
        late_weights = read_late_weights(weights, outcomes.exposure, numbered, rules.default, bad)
        if rules.mode == BY_PROMISE:
            numbered[np.isnan(timing.dues)] = np.nan
        if bad and not lenient:
            raise InputError(f"row {min(bad)}: {bad[min(bad)]}")
        if len(rows) < size and not isinstance(columns, list):  # nothing else in a label message is read
            columns = {name: take(column, rows) for name, column in columns.items() if name not in exclude}
        unusable = {int(rows.searchsorted(row)): why for row, why in bad.items() if not is_label[row]}
        records = self.encoder.read(columns, len(rows), unusable, lenient, exclude)
        bad |= {int(rows[place]): reason for place, reason in records.rejected}
        records.kept, records.rejected, records.label_changes = rows[records.kept], sorted(bad.items()), admissions
        records.labels, events = numbered[records.kept], make_events(numbered, late_weights, timing)
        return records, np.delete(events, [*bad, *blanks]) if bad or blanks else events

    def _read_labels(
        self,
        labels: Column | None,
        weights: Column | None,
        size: int,
        lenient: bool,
        bad: dict[int, str],
        outcomes: OutcomeColumns,
    ) -> tuple[np.ndarray, np.ndarray, LabelChanges]:
        """NaN where there is nothing to learn. A class is its number in `labels.seen`."""
        checked_weights, admissions = read_weights(weights, labels, size, bad), LabelChanges()
        if self.task == "density":
            numbered = np.zeros(size)
        elif labels is None:
            numbered = np.full(size, np.nan)
        elif self.classes is None:
            numbered = read_targets(labels, size, self.engine.loss.allows, self.engine.loss.domain, bad)
        else:
            numbered, admissions = self.labels.read(labels, checked_weights, lenient, bad, self.encoder.records)
            if self.decision:
                self.decision.check([*self.labels.seen, *admissions.new])
        if outcomes is not NO_OUTCOMES:
            outcomes.fold(self.engine.loss, numbered, checked_weights, bad)
        if weights is not None or outcomes is not NO_OUTCOMES:
            weightless = checked_weights == 0
            numbered[weightless], checked_weights[weightless] = np.nan, 1
        return numbered, checked_weights, admissions

    def read_default(self, label: object) -> float:
        """The label for records that get none. It is no stray, and no label that came."""
        classes, bad = list(self.labels.seen), dict[int, str]()
        if self.classes is not None:
            self.labels.declare([label])
        (number,), _, admissions = self._read_labels([label], None, 1, True, bad, NO_OUTCOMES)
        if bad:
            raise OptionError(f"--default-label cannot be used: {bad[0]}")
        if len(classes) >= 2 and admissions.new:  # most records would be learned as the misspelt class
            known = ", ".join(map(quoted, classes))
            raise OptionError(
                f"--default-label {quoted(admissions.new[0])} is none of the model's classes, which are {known}"
            )
        self.labels.admit(admissions, admissions.count)
        return float(number)

    def pieces(self, records: Records) -> Iterator[Records]:
        """Parts whose predictions are small."""
        return records.pieces(min(PIECE_ROWS, rows_at_once(len(self.labels.seen) + len(records.new_labels))))

    # Joining

    def join_by(self, rules: JoinRules) -> None:
        """Labels that were promised under another delay, or in another way, are learned first."""
        old = self.join.rules
        if (rules.mode, rules.delay) != (old.mode, old.delay) and self.join.totals["n_promises"]:
            self.end_input()
        self.join.follow(rules)

    def check_delay(self, delay: int, records: Records) -> None:
        """Waiting records must fit in memory with the columns and classes that this batch adds."""
        if type(delay) is int and not delay:
            return
        if not isinstance(delay, numbers.Integral) or not 0 <= delay < 2**31 - 1:
            raise OptionError(f"delay must be a whole number of at least 0, not {delay!r}")
        if delay and self.task == "density":
            raise OptionError("a density has no labels to delay")
        if waiting := min(delay, self.join.waiting + records.size):
            slot_bytes = self._slot_bytes(records.width, len(self.labels.seen) + len(records.new_labels))
            if waiting * slot_bytes > self.options.memory_mb << 20:
                raise OptionError(f"a delay of {delay} records does not fit in memory; raise memory_mb (--memory-mb)")

    def schedule(self, records: Records, events: np.ndarray | None = None) -> np.ndarray:
        """The steps for a batch. Without `events`, each record brings its own label, to be learned after the delay."""
        rules = self.join.rules
        if events is None and not rules.delay:
            return _at_once(records)
        if events is None:
            self.check_delay(rules.delay, records)
            return self.join.order(make_events(records.labels, records.weights))
        steps = self.join_events(records, events)
        self.refuse_only_positives(records.new_labels)
        return steps

    def join_events(self, records: Records, events: np.ndarray) -> np.ndarray:
        for place, shape in shapes_at(events, records, self.encoder.schema.width, len(self.labels.seen)).items():
            fitting = max((self.options.memory_mb << 20) // (self._slot_bytes(*shape) + ENTRY_BYTES), 1)
            events["fitting"][place:] = fitting
        if self.join.n_slots > fitting:
            self.join.store.evict(self._slot_owners(), fitting // 8 + 1)
        seen = self.labels.seen + records.new_labels
        self._scorecard.expect_events(events, self.join.rules.mode == BY_MESSAGE)
        # Some room is left, or each new column would evict them all again.
        return self.join.order(events, self._reportable(seen), min(fitting * 4 // 5, MAX_RESIDENT))

    def _slot_bytes(self, n_columns: int, n_classes: int) -> int:
        told = self.intervals.slot_bytes if self.intervals else 0
        return self.engine.slot_bytes(n_columns, n_classes) + self.features.slot_bytes + told

    def _slot_owners(self) -> list[SlotOwner]:
        return [self.engine, self._scorecard, self.features.slots]

    def _staged(self, steps: np.ndarray) -> AbstractContextManager[np.ndarray]:
        store = self.join.store
        return store.spill.staged(steps, self.join.n_slots, self._slot_owners(), store.folder)

    def _reportable(self, seen: list[Label]) -> np.ndarray:
        """Which classes could be reports of positives: not 0 or false, nor one that most labels have had."""
        reportable = list(map(bool, seen))
        if self.classes and (code := self._scorecard.dominant_class()) is not None:
            reportable[self.labels.codes.index(code)] = False
        return np.array(reportable, bool)

    def refuse_only_positives(self, new_labels: Sequence[Label] = ()) -> None:
        if (streak := self.join.streak)["refused"]:
            streak["refused"], seen = False, [*self.labels.seen, *new_labels]
            label, share = repr(seen[streak["label"]]), "nearly all" if streak["strays"] else "all"
            raise InputError(
                f"{share} of the last {streak['length'] + streak['strays']} labels are {label} and most records get "
                f"none, so the model would learn to always answer {label}. If only positives are sent, name the other "
                "class with --default-label. If labels really are this sparse, pass --default-label ''."
            )

    def end_input(self) -> bool:
        """Learn the labels that have been promised, and return whether there was anything to learn."""
        with self.lock:
            return bool(self.join.waiting or self.engine.n_unripe) and uninterrupted(self._end_input)

    def _end_input(self) -> bool:
        n_steps = 0
        for steps in self.join.end(self._reportable(self.labels.seen)):
            self.run(self.read({}, 0), steps, answers=False)
            self.refuse_only_positives()
            n_steps += len(steps)
        if self.join.rules.mode == BY_PROMISE:
            n_steps += self.engine.n_unripe
            self.engine.flush()
        return bool(n_steps)

    def flush(self) -> None:
        """Learn the labels that a delay has left waiting."""
        if self.join.rules.delay:
            with self.lock:
                self.join_by(JoinRules())

    # Learning

    def predict_then_learn(self, records: Records, delay: int = 0) -> Predictions:
        """Record i is learned once record i + `delay` has been predicted. Its label waits in the model until then."""
        with self.lock:
            self.check_delay(delay, records)
            if delay != self.join.rules.delay:
                self.join_by(JoinRules(BY_COUNT, int(delay)))
            return uninterrupted(lambda: self.run(records, self.schedule(records)))

    def learn(self, records: Records) -> None:
        """Learn at once, and leave any labels that are waiting as they are."""
        with self.lock:
            uninterrupted(self.run, records, _at_once(records), False)

    def run(self, records: Records, steps: np.ndarray, answers: bool = True) -> Predictions:
        """Every step but RELEASE gives a prediction, if the caller wants `answers`."""
        parts, cut = [], self._stretches(records, steps)
        cut = self.intervals.paced(cut, self) if self.intervals else cut
        for stretch in self._scorecard.with_trial(self, records, cut):
            n_classes = len(self.labels.classes)
            if len(made := self._run_stretch(records, stretch, answers)) and answers:
                parts.append((made, n_classes))
        names = list(self.options.bounds) if self.intervals else ()
        return self._scorecard.end_batch(Predictions.gather(parts, self.classes, names) if answers else NO_PREDICTIONS)

    def _stretches(self, records: Records, steps: np.ndarray) -> Iterator[Stretch]:
        encoder, is_spilling = self.encoder, self.join.has_spilled
        if records.start != encoder.records:
            raise RuntimeError("the model has moved on since this batch was read")
        if self.classes is not None:
            self.labels.admit(records.label_changes, records.size)
        encoder.error_counts, pruned_at = records.error_counts, -1
        if not is_spilling and is_one_stretch(records, steps, self.labels):
            yield Stretch(X := records.encode(0, records.size), 0, steps.copy())
            encoder.observe(X, records.categories(0, records.size, encoder.nameless))
            return
        if records.size and not records.start:
            self._name_lineage(records)
        for stretch in stretches(records, steps, encoder, self.labels, self._staged if is_spilling else nullcontext):
            if len(stretch.X) and pruned_at != encoder.records and not encoder.records % SPAN_ROWS:
                pruned_at = encoder.records
                if not is_reviewed(pruned_at):  # a review reads the names first
                    self._prune_names()
            yield stretch

    def _prune_names(self) -> None:
        self.encoder.prune_names(lambda column: self.engine.categories(self.features.place_of(column)))

    def _run_stretch(self, records: Records, stretch: Stretch, answers: bool) -> np.ndarray:
        if not len(stretch.steps):
            self._reshape(stretch)
            return NOTHING
        runner, scorecard, steps = self.reasons or self.engine, self._scorecard, stretch.steps
        n_classes, loss, scores = len(self.labels.classes), self.engine.loss, None
        if not (defers := stretch.changes is None and scorecard.can_defer(len(steps))):
            scorecard.flush()
        if stretch.changes is not None:
            if steps["action"][0] == LEARN:  # it is predicted before it changes the shape, as by `predict_one`
                predicting = steps.copy()
                predicting["action"], predicting["label"] = PREDICT, 0
                scores, runner = self._take(runner, records, stretch._replace(steps=predicting), 0, READ), self.engine
            self._reshape(stretch)
        n_releases, n_reports = self._recode(steps)
        taken = self._take(runner, records, stretch, n_reports, NOTE)
        if scores is None:
            scores, loss = taken, self.engine.loss
        if not len(steps := without_reports(steps) if n_reports else steps):
            return NOTHING
        if defers:
            scorecard.defer(steps, *scores)
            if not answers or n_releases == len(stretch.steps):
                return NOTHING
            made = loss.predictions(scores.tracked)
        else:
            made = scorecard.update(steps, loss.predictions(scores.tracked), loss.predictions(scores.steady), n_classes)
        return made[steps["action"] != RELEASE] if n_releases > n_reports else made

    def _take(self, runner: Engine | Reasons, records: Records, stretch: Stretch, n_reports: int, mode: int) -> Scores:
        matrix = self.features.follow(records, stretch.X, stretch.first_row, stretch.steps, mode)
        if n_reports:
            stretch = stretch._replace(steps=without_reports(stretch.steps))
        if self.intervals and mode == NOTE:
            self.intervals.note(self.features, records, stretch, matrix)
        self._scorecard.observe(records, stretch, self.features, matrix)
        return runner.run(matrix, stretch.steps)

    def _reshape(self, stretch: Stretch) -> None:
        for changes, record in stretch.changes or ():
            if not changes:
                self._add_columns(self.features.review(self._recent_values))
                if not record % SPAN_ROWS:
                    self._prune_names()
            elif new_columns := self.encoder.apply(changes, record):
                self._add_columns(self.features.extend(new_columns))
        if stretch.changes is not None and first_of_each_new_class(stretch.steps, self.labels):
            self.labels.learn(int(stretch.steps["label"][0]))
            if len(self.labels.classes) > 2:
                if self.engine.learned > RECENT_RECORDS and len(self.labels.classes) <= MAX_LOGGED_CLASSES:
                    log.warning("the label %s is a new class", quoted(self.labels.classes[-1]))
                self.engine.add_class()
                self._add_columns(self.features.extend([]))

    def _recode(self, steps: np.ndarray) -> tuple[int, int]:
        """Give the steps labels that the engine knows. Returns how many are releases, and how many of those reports."""
        return recode_labels(steps, np.array(self.labels.codes, np.int64))

    def _recent_values(self, columns: list[int]) -> np.ndarray:
        if self._scanned:
            return self._scanned.recent_values(columns)
        return self.engine.recent_values(SPAN_ROWS)[:, list(map(self.features.place_of, columns))]

    def _add_columns(self, categorical: list[bool]) -> None:
        if categorical:
            self.engine.add_columns(categorical, self.features.anchors())

    def _name_lineage(self, records: Records) -> None:
        """From the options and the first record, so that the same run always gives the same file."""
        parts, first_row = (
            [part for change in records.changes.get(0, ()) for part in change.parts],
            records.encode(0, 1)[0],
        )
        values = [(part.name, first_row[part.column].item()) for part in parts]
        origin = repr((replace(self.options, threads=None), self.task, values))
        self.lineage = hashlib.sha256(origin.encode()).hexdigest()[:8]

    # One record, or a few

    def predict_record(self, record: AnyRecord) -> list[float]:
        with self.lock:
            if self.features.active:
                if self._encode_record(record, self.engine.row[None]):
                    return self.engine.predict_row()
            elif self.encoder.writer.write(record, self.engine.row_buffer, None, self):
                return self.engine.predict_row()
            return self._predict_unusual(record)

    def learn_one(self, record: AnyRecord, label: object, weight: object = 1.0) -> None:
        """Whatever is unusual, and each record that starts a span, goes the way of a batch."""
        new_names: list[tuple[int, str]] = []
        with self.lock:
            encoder, features, intervals, number = self.encoder, self.features, self.intervals, self.encoder.records
            given = weight if type(weight) is float else _plain_number(weight)
            if not (
                (target := self._plain_target(label)) is not None
                and 0.0 < given <= MAX_WEIGHT
                and (number % FIRST_REVIEW or is_within_span(number, 1))
                and not (intervals and intervals.is_due)
                and encoder.writer.write(record, (features if features.active else self.engine).row_buffer, new_names)
            ):
                self.learn(self.read([record], 1, [label], [weight]))
            elif features.active or new_names or intervals or not number % SAMPLE_STRIDE:
                uninterrupted(self._observe_and_learn_row, record, target, given, new_names)
            else:
                self._learn_row(target, given)

    def _plain_target(self, label: object) -> float | None:
        """The label as the engine takes it. None unless it is a known class, or a number that the loss allows."""
        if self.classes is None:
            target = label if type(label) is float else _plain_number(label)
            return target if -math.inf < target < math.inf and self.engine.loss.allows(target) else None
        try:
            return code if (code := self.labels.code_of(label)) >= 0 else None
        except TypeError:
            return None

    def learn_few(self, table: RawRecords, size: int, labels: Column, answers: bool) -> Predictions | None:
        """What `learn_one` does, for a few rows of a model that only needs its engine. None if they need `run`."""
        encoder, is_plain = self.encoder, not (self.features.active or self.reasons or self.join.rules.delay)
        if not (is_plain and len(labels) == size <= MAX_ROWS and is_within_span(encoder.records, size)):
            return None
        if not self._scorecard.needs_only_scores or None in (targets := [*map(self._plain_target, to_list(labels, 0))]):
            return None
        if not (written := encoder.writer.write_batch(table, size, (), learns=True)):
            return None
        tracked = uninterrupted(self._learn_rows, written, make_steps(LEARN, np.array(targets, float), ONE))
        if not answers:
            return NO_PREDICTIONS
        return Predictions.gather([(self.engine.loss.predictions(tracked), len(self.labels.classes))], self.classes)

    def _learn_rows(self, written: ValuesByRow, steps: np.ndarray) -> np.ndarray:
        scores = self.engine.run(written.X, steps)
        self._scorecard.defer(steps, *scores)
        self.encoder.observe(written.X, written.categories(0, len(steps), self.encoder.nameless))
        return scores.tracked

    def _observe_and_learn_row(
        self, record: AnyRecord, target: float, weight: float, new_names: list[tuple[int, str]]
    ) -> None:
        encoder, features, raw = self.encoder, self.features, self.engine.row
        if features.active:
            features.follow_row(record, NOTE, raw[None], target, weight)
            self._scorecard.observe_row(features, record)
            raw = features.row[0]
        if self.intervals:
            self.intervals.note_row(raw, self.engine.row, features, record)
        for column, text in new_names:
            encoder.remember(column, [text])
        if not encoder.records % SAMPLE_STRIDE:
            encoder.changes.observe_one(raw, encoder.records, encoder.schema)
        self._learn_row(target, weight)

    def _learn_row(self, target: float, weight: float) -> None:
        """Holding back Ctrl-C would take a fifth of the time, so a record that it cuts short is finished afterwards."""
        engine, encoder, pending = self.engine, self.encoder, self._scorecard.pending
        learned, records, size, step = engine.learned, encoder.records, len(pending), pack_learning(target, weight)
        try:
            due = engine.learn_row(target, weight)
            encoder.records += 1
            pending += step + engine.row_scores.tobytes()
            if due:
                uninterrupted(engine.on_block_end)
        except BaseException:
            if engine.learned > learned:
                uninterrupted(self._finish_row, step, records + 1, size)
            raise

    def _finish_row(self, step: bytes, records: int, size: int) -> None:
        self.encoder.records = records
        self._scorecard.pending[size:] = step + self.engine.row_scores.tobytes()
        if self.engine.due:
            self.engine.on_block_end()

    # Scanning

    def absorb(self, records: Records, priorities: np.ndarray | None = None) -> None:
        """Scan a batch. There is one priority for each accepted record."""
        with self.lock:
            uninterrupted(self._absorb, records, priorities)

    def _absorb(self, records: Records, priorities: np.ndarray | None) -> None:
        self._scanned = self._scanned or ScannedRows(self.features, self.engine)
        baselines = self.metrics.baselines
        for stretch in self._stretches(records, _at_once(records)[~np.isnan(records.labels)]):
            self._reshape(stretch)
            self._recode(steps := stretch.steps)
            if len(steps):
                ranks = None if priorities is None else priorities[steps["row"] + stretch.first_row]
                self._scanned.add(records, stretch.X, stretch.first_row, steps, ranks)
                baselines.learn(steps["label"].copy())

    @property
    def n_absorbed(self) -> int:
        return self._scanned.n_seen if self._scanned else 0

    def finish_scan(self, progress: Callable[[int], None] | None = None) -> Summary:
        with self.lock:
            if self._scanned:
                self._add_columns(self.features.review(self._recent_values))
                self._scanned.finish()
                self._scanned, self.features.plan.ordered = None, True
            scores, labels, weights, values = self.engine.finish_scan(progress)  # an interrupted scan is thrown away
            if self.intervals:
                self.intervals.note_past(self.features, values)
            self.reserved = self.scorecard.score_reserved(labels, weights, self.engine.loss.predictions(scores))
            return self.scan_summary(self.reserved)

    # What it has learned

    @property
    def version(self) -> str:
        return f"{self.lineage}-{self.n_learned}"

    def flush_scores(self) -> None:
        with self.lock:
            self._scorecard.flush()

    @property
    def scorecard(self) -> Scorecard:
        self.flush_scores()
        return self._scorecard

    @property
    def metrics(self) -> Metrics:
        return self.scorecard.metrics

    def bounds(self, raw: np.ndarray, matrix: np.ndarray, predictions: np.ndarray, asked: bool) -> np.ndarray:
        assert self.intervals
        self.flush_scores()
        return self.intervals.bounds(raw, matrix, predictions, asked)

    def presence(self) -> list[float]:
        recent = self.engine.recent_values(RECENT_RECORDS)
        recent = recent[:, self.features.state.places] if self.features.active else recent
        return (recent == recent).mean(axis=0).tolist() if len(recent) >= MIN_RECORDS else []

    @property
    def n_learned(self) -> int:
        """With the labels that are held back."""
        return self.engine.learned + self.engine.n_unripe

    def counts(self) -> dict[str, int]:
        """Over the model's whole life."""
        timeline = self.engine.timeline
        return {
            "learned": self.n_learned,
            "proposals": timeline.n_proposals,
            "accepted": timeline.n_accepted,
            "alarms": timeline.n_alarms,
            **({"held_back": n_unripe} if (n_unripe := self.engine.n_unripe) else {}),
            **super().counts(),
        } | {f"fields_{change}": count for change, count in self.encoder.changes.counts.items()}

    def summary(self, metrics: Metrics | None = None) -> Summary:
        """The test-then-train metrics."""
        with self.lock:
            return self.scorecard.summary(metrics)

    def scan_summary(self, metrics: Metrics) -> Summary:
        scores = self.summary(metrics).items()  # a scan has no tracker, and its order means nothing
        return {"reserved": metrics.n_scored} | {
            k: v for k, v in scores if "tracker" not in k and "last_label" not in k
        }

    def frozen(self, explains: bool = True) -> Predictor:
        """Unless it `explains`, it lacks the importances and the profile, which take most of the time."""
        with self.lock:
            if self.intervals or self.decision:
                self.flush_scores()
            quantiles = self.intervals.frozen() if self.intervals else None
            frozen, is_scanned = self.engine.frozen(), self.reserved is not None
            rate = self.decision.frozen_arrays(self.engine, frozen, self.n_learned, is_scanned) if self.decision else {}
            return Predictor.of(self, frozen, quantiles, rate, explains)


def _plain_number(value: object) -> float:
    try:
        return float(value) if isinstance(value, PLAIN) and not isinstance(value, np.timedelta64) else math.nan
    except OverflowError:
        return math.nan


def _at_once(records: Records) -> np.ndarray:
    steps = make_steps(LEARN, records.labels, records.weights)
    if np.count_nonzero(is_unlabelled := np.isnan(records.labels)):
        steps["action"][is_unlabelled] = PREDICT
    return steps
