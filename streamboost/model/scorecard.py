"""How well a model's predictions have done: its metrics, intervals and decisions, which follow the engine's steps."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import msgspec
import numpy as np

from streamboost.aliases import AnyRecord, Column, Summary
from streamboost.encoding.classes import LabelEncoder, sorted_codes
from streamboost.encoding.columns import FieldValues
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import Records
from streamboost.encoding.values import quoted, to_text
from streamboost.engine import LEARN, RELEASE, STEP, Engine
from streamboost.engine.arrays import Arrays, require, resized, restore
from streamboost.engine.interrupts import uninterrupted
from streamboost.engine.steps import learns, make_steps
from streamboost.errors import ModelFileError, OptionError
from streamboost.features import Features
from streamboost.kernels.scoring import DECISION, FROZEN, KNOWN, NOTE_WIDTH, SEGMENT, TIME, WATCHED
from streamboost.metrics.baselines import Baselines, blank_notes
from streamboost.metrics.names import OF_A_QUANTILE
from streamboost.metrics.prequential import MAX_SEGMENTS, NO_SEGMENT, OTHER_SEGMENTS, Context, Metrics
from streamboost.metrics.series import ClassSeries, Concordance, Judged, NumberSeries, Series
from streamboost.metrics.tally import Terms
from streamboost.metrics.times import Start
from streamboost.model.decision import Decision
from streamboost.model.entity_notes import EntityNotes, Watchlist
from streamboost.model.frozen_copy import Learner
from streamboost.model.frozen_trial import FrozenTrial, TrialState
from streamboost.model.intervals import Intervals
from streamboost.model.record_sample import RecordSample
from streamboost.model.stretches import Stretch
from streamboost.options import Options
from streamboost.storage.model_file import section

log = logging.getLogger("streamboost")

MAX_DEFERRED_STEPS, MAX_PENDING_BYTES = 1024, 2**18
MIN_OTHERS = 20
BLANK_NOTE = blank_notes(1).tobytes()
STEP_WIDTH = STEP.itemsize // 8
LONGEST_SEGMENT, SEEDING_RECORDS = 200, 20_000


class SavedScorecard(msgspec.Struct):
    start: tuple[float, float | None]
    segment: str | None
    segments: list[str]
    watched: list[str]
    trial: TrialState


class Scorecard:
    """An update has a high fixed cost, so lone records and small batches are `pending` until the next `flush`.

    A stretch is first `observed`, which begins its records' notes, and then deferred or given to `update`.
    """

    def __init__(self, engine: Engine, labels: LabelEncoder, options: Options, intervals: Intervals | None) -> None:
        self.engine, self.labels, self.options, self.intervals = engine, labels, options, intervals
        self.context = self._new_context()
        self.decision = Decision(options.threshold, self.context.classes) if options.threshold else None
        self.metrics, self.watchlist, self.trial = Metrics(self.context), Watchlist(), FrozenTrial()
        self.sample = RecordSample()
        self.pending = bytearray()  # each step and its scores
        self._pending_notes = bytearray()  # for all of those, once there are features
        self._followers: list[Metrics] = []
        self._entities: EntityNotes | None = None
        self._expected: dict[int, np.ndarray] = {}  # a column of the notes, for the records of the present batch
        self._notes: np.ndarray | None = None  # of the present stretch
        self._answers: np.ndarray | None = None  # of a frozen copy, to its records
        self._chosen: list[np.ndarray] = []
        self._times_waits = False  # whether labels come as messages, so that only their arrival shows their delay

    def _new_context(self) -> Context:
        traits, classify = self.engine.loss.traits, self.engine.task == "classification"
        series: Series = ClassSeries() if classify else Concordance()
        if not (classify or traits.censored):
            series = NumberSeries(traits, bool(self.options.interval), self.engine.task != "density")
        level = None
        if series.headline in OF_A_QUANTILE:  # which one follows from the costs of guessing too low and too high
            costs = traits.measures[0].term(np.array([1.0, -1.0]), np.zeros(2))
            level = float(costs[0] / costs.sum())
        return Context(series, self.labels.classes if classify else None, Baselines(classify, level))

    def new_metrics(self) -> Metrics:
        """With baselines of their own, for a scan's reserved records."""
        return Metrics(self._new_context())

    @contextmanager
    def shared_with(self, follower: Metrics, trial: FrozenTrial) -> Iterator[None]:
        """Meanwhile `follower` gets every score too, and so has the metrics of part of a run. The trial is its own."""
        own, self.trial, self._followers = self.trial, trial, [follower]
        try:
            yield
        finally:
            self.trial, self._followers = own, []

    # What a run asks for

    def score_from(self, start: Start) -> None:
        metrics, baselines = self.metrics, self.context.baselines
        has_passed = start.record < baselines.n_records if start.time is None else start.time <= baselines.latest[TIME]
        if start != metrics.start and metrics.n_scored and has_passed:
            raise OptionError("--score-from is in this model's past, which it cannot score again. Give a later one")
        if start != metrics.start:
            metrics.start_from(start)

    def segment_by(self, name: str | None) -> None:
        if name != self.context.segment:
            self.context.segment, self.context.segments = name, {}
            self.context.baselines.held[:, SEGMENT] = np.nan
            self.metrics.clear_segments()

    def expect_segments(self, column: Column | None, rows: np.ndarray) -> None:
        """The next batch's records are these rows of a column. The first values get a tally each."""
        values, indexes = ([None], np.zeros(len(rows), int)) if column is None else FieldValues(column).distinct()
        used, firsts, places = np.unique(indexes if column is None else indexes[rows], True, True)
        numbers, known = np.empty(len(used)), self.context.segments
        for at in firsts.argsort().tolist():
            name = to_text(values[used[at]])[:LONGEST_SEGMENT].encode(errors="replace").decode() or NO_SEGMENT
            if name not in known and len(known) >= MAX_SEGMENTS:
                if len(known) == MAX_SEGMENTS:
                    message = "%s has over %d values, so the later ones are scored together as %s"
                    log.warning(message, quoted(self.context.segment), MAX_SEGMENTS, OTHER_SEGMENTS)
                name = OTHER_SEGMENTS
            numbers[at] = known.setdefault(name, len(known))
        self._expected[SEGMENT] = numbers[places]

    def expect_events(self, events: np.ndarray, by_message: bool) -> None:
        """A promised label's delay is known at once, even if it is too long for the label to be learned."""
        if by_message != self._times_waits:
            self.flush()
        self._expected[TIME], self._times_waits = events["time"][events["is_label"] == 0], by_message
        for each in () if by_message else (self.metrics, *self._followers):
            each.delays.add((events["due"] - events["time"])[~np.isnan(events["label"])])

    def dominant_class(self) -> int | None:
        """The code that nine labels in ten have had, if there were a good few others."""
        counts, n_pending = self.context.baselines.label_counts.tolist(), self._n_pending
        most, others = max(counts), sum(counts) - max(counts)
        if 9 * others > most + n_pending:
            return None
        if n_pending and not (others >= MIN_OTHERS and 9 * (others + n_pending) <= most):  # they could tip the balance
            self.flush()
            return self.dominant_class()
        return counts.index(most) if others >= MIN_OTHERS else None

    # Following the steps

    def entity_notes(self, features: Features) -> EntityNotes | None:
        if features.active and (self._entities is None or self._entities.groups is not features.state.groups):
            self._entities = EntityNotes(features)
            self.context.history, self.context.entities = self._entities.history, self._entities.entities
        return self._entities

    def with_trial(self, model: Learner, records: Records, stretches: Iterator[Stretch]) -> Iterator[Stretch]:
        """The stretches, cut wherever a frozen copy is to be made."""
        if self.trial.seconds is None or self.engine.task == "density" or self.engine.loss.traits.censored:
            return stretches
        return (part for stretch in stretches for part in self._cut(model, records, stretch))

    def _cut(self, model: Learner, records: Records, stretch: Stretch) -> Iterator[Stretch]:
        is_idle = self.trial.is_idle(records.start + stretch.first_row + len(stretch.X))
        if is_idle or not len(rows := stretch.steps["row"][stretch.steps["action"] != RELEASE]):
            yield stretch
            return
        times = entities.times(stretch.X, rows) if (entities := self.entity_notes(model.features)) else None
        if times is None:
            times = self._expected.get(TIME, np.full(records.size, np.nan))[stretch.first_row + rows]
        for part, answers in self.trial.cut(records, stretch, times, model):
            self._answers = answers
            yield part
        self._answers = None

    def observe(self, records: Records, stretch: Stretch, features: Features, matrix: np.ndarray) -> None:
        """Begin the notes of a stretch's records. `matrix` is the engine's."""
        entities, steps, self._notes = self.entity_notes(features), stretch.steps, None
        if self.sample.is_on and len(stretch.X):
            self.sample.add(
                stretch.X,
                steps["row"][steps["action"] != RELEASE],
                records.start + stretch.first_row,
                features.encoder.schema.width,
            )
        if (entities or self._expected or self._answers is not None) and len(stretch.X):
            self._notes, rows = blank_notes(len(steps)), steps["row"]  # a label's row is 0, and its note is not read
            for column, values in self._expected.items():
                self._notes[:, column] = values[stretch.first_row + rows]
            if self._answers is not None:
                self._notes[steps["action"] != RELEASE, FROZEN] = self._answers
            if entities:
                entities.write(self._notes, stretch.X, matrix, rows)
            if entities and entities.key:
                self._notes[:, WATCHED] = self.watchlist.number(
                    np.where(steps["action"] == RELEASE, np.nan, entities.keys(stretch.X, rows)),
                    lambda at: entities.name_in_batch(records, stretch.first_row + rows[at], stretch.X[rows[at]]),
                )

    def observe_row(self, features: Features, record: AnyRecord) -> None:
        """The same for a lone record, which is then deferred."""
        if entities := self.entity_notes(features):
            self._pad_pending_notes()
            self._pending_notes += entities.note_of(features.row[0], self.engine.row, record, self.watchlist)

    def can_defer(self, n_steps: int) -> bool:
        is_small = n_steps <= MAX_DEFERRED_STEPS and len(self.pending) < MAX_PENDING_BYTES
        return is_small and not (self.intervals or self.decision)

    @property
    def needs_only_scores(self) -> bool:
        """Whether some records may be deferred without being `observed`."""
        return self.can_defer(0) and not (self.sample.is_on or self._expected or self.trial.seconds)

    def defer(self, steps: np.ndarray, tracked: np.ndarray, steady: np.ndarray) -> None:
        if self._notes is not None:
            self._pad_pending_notes()
            self._pending_notes += self._notes.tobytes()
            self._notes = None
        self.pending += np.concatenate([np.frombuffer(steps).reshape(-1, STEP_WIDTH), tracked, steady], 1).tobytes()

    @property
    def _n_pending(self) -> int:
        return len(self.pending) // (STEP.itemsize + 16 * self.engine.n_outputs)

    def _pad_pending_notes(self) -> None:
        self._pending_notes += BLANK_NOTE * (self._n_pending - len(self._pending_notes) // len(BLANK_NOTE))

    def flush(self) -> None:
        if self.pending:
            uninterrupted(self._flush)

    def _flush(self) -> None:
        self._pad_pending_notes()
        rows, self.pending = np.frombuffer(self.pending).reshape(self._n_pending, -1), bytearray()
        notes, self._pending_notes = np.frombuffer(self._pending_notes).reshape(-1, NOTE_WIDTH), bytearray()
        tracked, steady = map(self.engine.loss.predictions, np.hsplit(rows[:, STEP_WIDTH:], 2))
        self._follow(rows[:, :STEP_WIDTH].copy().view(STEP)[:, 0], tracked, steady, len(self.labels.classes), notes)

    def update(self, steps: np.ndarray, tracked: np.ndarray, steady: np.ndarray, n_classes: int) -> np.ndarray:
        """Returns the predictions, with their bounds as more columns if there are intervals."""
        notes, self._notes = blank_notes(len(steps)) if self._notes is None else self._notes, None
        bounds = self._follow(steps, tracked, steady, n_classes, notes)
        if self.decision:
            self._chosen.append(notes[steps["action"] != RELEASE, DECISION])
        return tracked if bounds is None else np.column_stack([tracked, bounds])

    def end_batch(self, made: Predictions) -> Predictions:
        """The batch's predictions, with the classes that a threshold chose."""
        chosen, self._chosen, self._expected = self._chosen, [], {}
        if not chosen or made.chosen is None or len(self.labels.classes) < 2:
            return made
        codes, places = np.concatenate(chosen), np.argsort(sorted_codes(self.labels.classes))
        return replace(made, chosen=np.where(np.isnan(codes), made.chosen, places[(codes == 1).astype(int)]))

    def _follow(
        self, steps: np.ndarray, tracked: np.ndarray, steady: np.ndarray, n_classes: int, notes: np.ndarray
    ) -> np.ndarray | None:
        bounds = self.intervals.follow(steps, tracked) if self.intervals else None
        if self.decision:
            notes[:, DECISION] = self.decision.follow(steps, tracked, n_classes)
            self.context.positive_code = self.decision.positive
        self._score([self.metrics, *self._followers], steps, tracked, steady, n_classes, notes, bounds)
        return bounds

    def _score(
        self,
        all_metrics: list[Metrics],
        steps: np.ndarray,
        tracked: np.ndarray,
        steady: np.ndarray,
        n_classes: int,
        notes: np.ndarray,
        bounds: np.ndarray | None,
    ) -> None:
        context, learning = all_metrics[0].context, learns(steps)
        first, learned = context.baselines.n_records, context.baselines.n_labels
        due, waits = context.baselines.follow(steps, n_classes, notes)
        marks = context.calendar.next_marks(first, context.baselines.n_records)
        if marks or not learned:
            asked = np.flatnonzero(steps["action"] != RELEASE)
            marked = asked[marks.start - first :: marks.step]
            context.calendar.mark(marks, notes[marked, TIME], learned + learning.cumsum()[marked] - learning[marked])
            for each in () if learned else all_metrics:
                each.warm_up += int((notes[asked, KNOWN] == 0).sum())
        for each in all_metrics if self._times_waits else ():
            each.delays.add(waits)
        rows: np.ndarray | slice = slice(None) if len(due) == len(steps) else np.flatnonzero(learning)
        if self.engine.task != "density" and not (was_predicted := due[:, KNOWN] > 0).all():
            due, rows = due[was_predicted], np.flatnonzero(learning)[was_predicted]
        if not len(due):
            return
        labels, weights, tracked = np.array(steps["label"][rows]), np.array(steps["weight"][rows]), tracked[rows]
        interval = bounds[rows, :2] if bounds is not None and self.options.interval else None
        with np.errstate(all="ignore"):
            terms = context.series.terms(Judged(labels, weights, tracked, steady[rows], due, interval))
            frozen = None if np.isnan(due[:, FROZEN]).all() else self._frozen_terms(labels, weights, due)
        if self.watchlist.names:
            self.watchlist.add(due, labels, tracked)
        for each in all_metrics:
            each.add(due, labels, tracked, terms, frozen if each is all_metrics[-1] else None)

    def _frozen_terms(self, labels: np.ndarray, weights: np.ndarray, notes: np.ndarray) -> Terms:
        """Among many classes only its accuracy is known."""
        answers, series = notes[:, FROZEN].copy(), self.context.series
        weights = np.where(np.isnan(answers), 0, weights)
        if self.context.classes is None:
            return series.terms(Judged(labels, weights, answers, answers, notes))
        notes, probabilities = notes.copy(), np.column_stack([1 - answers, answers])
        notes[:, DECISION] = np.where(answers < 0, -1 - answers, np.nan)
        terms = series.terms(Judged(labels, weights, probabilities, probabilities, notes))
        terms.values[answers < 0, 2:], terms.cells[answers < 0] = np.nan, -1
        return terms

    def score_reserved(self, labels: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> Metrics:
        """The metrics of a scan, whose baselines know all its labels."""
        metrics, steps, own = self.new_metrics(), make_steps(LEARN, labels, weights), self.context.baselines
        metrics.baselines.latest[:], metrics.baselines.tallies = own.latest, own.tallies.copy()
        metrics.baselines.quantile = deepcopy(own.quantile)
        bounds = self.intervals.follow(steps, predictions) if self.intervals else None
        notes, n_classes = blank_notes(len(steps)), len(self.labels.classes)
        if self.decision:
            self.decision.start_from(own.label_counts, predictions)
            notes[:, DECISION] = self.decision.follow(steps, predictions, n_classes)
            self.decision.start_from_sample(own.label_counts, labels, predictions)
            metrics.context.positive_code = self.context.positive_code = self.decision.positive
        self._score([metrics], steps, predictions, predictions, n_classes, notes, bounds)
        return metrics

    def summary(self, metrics: Metrics | None = None, trial: FrozenTrial | None = None) -> Summary:
        if self.engine.task == "density":  # it has no labels, and so no baselines or warm-up
            found = (metrics or self.metrics).summary().items()
            return {key: value for key, value in found if key in ("log_density", "segments")}
        summary, state = (metrics or self.metrics).summary(), (trial or self.trial).state
        if "frozen" in summary:
            summary["frozen"] |= {"copies": state.copies, "oldest_seconds": state.oldest if state.is_timed else None}
            summary["frozen"]["sampled"] = not state.continuous
            for each in (summary["frozen"], summary["frozen"]["learner"]):
                for name in ["log_loss"] if len(self.labels.classes) > 2 else ["accuracy"] * bool(self.decision):
                    each.pop(name, None)
            if len(self.labels.classes) > 2:  # only the first records, while there were two, have a log loss
                summary["frozen"]["beaten_by"] = []
        if self.decision and "positive_class" in summary:
            summary["threshold"] = self.decision.threshold
            summary["beaten_by"] = [key for key in summary["beaten_by"] if not key.endswith("accuracy")]
        return summary

    # Waiting records

    def take_slots(self, slots: np.ndarray) -> Arrays:
        self.flush()
        taken = self.context.baselines.take_slots(slots)
        return taken | ({"intervals": self.intervals.held[slots]} if self.intervals else {})

    def put_slots(self, slots: np.ndarray, taken: Mapping[str, np.ndarray]) -> None:
        self.flush()
        self.context.baselines.put_slots(slots, taken)
        if intervals := self.intervals:
            if slots.max() >= len(intervals.held):
                intervals.held = resized(intervals.held, 2 ** int(slots.max()).bit_length())
            intervals.held[slots] = taken["intervals"]

    def drop_slots(self, first: int) -> None:
        self.flush()
        self.context.baselines.drop_slots(first)
        if self.intervals and len(self.intervals.held) > 4 * first:
            self.intervals.held = self.intervals.held[:first].copy()

    # Saving

    def to_arrays(self) -> Arrays:
        """All but `metrics.to_arrays()` and the intervals."""
        context, baselines = self.context, self.context.baselines
        about = SavedScorecard(
            self.metrics.start, context.segment, list(context.segments), self.watchlist.names, self.trial.state
        )
        arrays = {"about": np.frombuffer(msgspec.json.encode(about), np.uint8)}
        arrays |= {"held": baselines.held[: baselines.n_slots], "now": baselines.latest[TIME:]}
        arrays |= {
            f"decision/{name}": each for name, each in (self.decision.to_arrays() if self.decision else {}).items()
        }
        return (
            arrays
            | self.metrics.run_arrays()
            | context.calendar.to_arrays()
            | self.watchlist.to_arrays()
            | self.trial.to_arrays()
            | self.sample.to_arrays()
        )

    def restore(self, saved: Mapping[str, np.ndarray], features: Features) -> None:
        """After the metrics. Format 1 has nothing here."""
        context = self.context
        if saved:
            try:
                about = msgspec.json.decode(saved.get("about", np.empty(0)).tobytes(), type=SavedScorecard)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise ModelFileError(f"its scorecard is damaged: {error}") from None
            context.segment, context.segments = about.segment, {name: at for at, name in enumerate(about.segments)}
            require(len(context.segments) == len(about.segments), "a segment is there twice")
            self.metrics.start = Start(*about.start)
            restore({"now": context.baselines.latest[TIME:]}, saved, unbounded=("now",))
            context.baselines.restore_held(saved)
            context.calendar.restore(saved)
            self.metrics.restore_run(saved)
            self.watchlist.restore(about.watched, saved)
            self.sample.restore(saved)
            self.trial.restore(about.trial, saved)
        self.entity_notes(features)
        if decision := self.decision:
            decision.check(self.labels.classes)
            if not decision.restore(section(saved, "decision")):
                recent = self.engine.predict(np.ascontiguousarray(self.engine.recent_values(SEEDING_RECORDS)))
                decision.start_from(context.baselines.label_counts, self.engine.loss.predictions(recent))
            context.positive_code = decision.positive
