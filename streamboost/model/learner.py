"""Takes encoded rows through the engine, adding each column and class at exactly the record that first has it."""

import hashlib
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamboost.encoding.changes import STRIDE
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.labels import Labels
from streamboost.encoding.matrix import SPAN_ROWS, Encoded, rows_at_once
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.survey import Change
from streamboost.engine import LEARN, PREDICT, RELEASE, Engine, new_engine
from streamboost.engine.interrupts import uninterrupted
from streamboost.explain.reasons import Reasons
from streamboost.metrics import Metrics
from streamboost.metrics.concordance import Concordance
from streamboost.model.delay import make_steps
from streamboost.model.forking import fork_safe_lock
from streamboost.model.intervals import Intervals
from streamboost.model.predictor import Predicting
from streamboost.options import Options

FEW_STEPS, MOST_UNJUDGED = 256, 2**15  # the latter in bytes
pack_pair = struct.Struct("dd").pack


class Stretch(NamedTuple):
    """Steps during which the model keeps its shape. A step that changes the shape comes alone."""

    X: np.ndarray
    first_row: int  # of X, in the batch
    steps: np.ndarray
    changes: list[tuple[list[Change], int]] | None = None  # with their record numbers; None if the shape stays


class Learner(Predicting):
    """The part of `Model` that moves the encoder, the engine and the metrics together."""

    def __init__(self, options: Options, task: str, engine: Engine | None = None) -> None:
        classify = task == "classification"
        self.options, self.task = options, task
        self.engine: Engine = engine or new_engine(options, task)
        self.encoder = Encoder(options)
        self.labels = Labels(options.max_classes)
        self.classes = self.labels.classes if classify else None
        self.lock = fork_safe_lock()
        self.intervals = Intervals(options.interval, self.engine.loss) if options.interval else None
        self._metrics = self.new_metrics()
        self._unjudged = bytearray()  # label, weight and scores of each record that is yet to be judged
        self.lineage = "new"
        self.reasons: Reasons | None = None  # if set, it explains every prediction of a batch

    def new_metrics(self) -> Metrics:
        traits = self.engine.loss.traits
        return (
            Concordance()
            if traits.censored
            else Metrics(traits.classifies, traits.measures, bool(self.intervals), traits.labelled)
        )

    def margins(self) -> np.ndarray | None:
        with self.lock:
            self.catch_up()
            return self.intervals.margins() if self.intervals else None

    def frozen_margins(self) -> np.ndarray | None:
        self.catch_up()
        return self.intervals.frozen_margins() if self.intervals else None

    @property
    def metrics(self) -> Metrics:
        self.catch_up()
        return self._metrics

    def catch_up(self) -> None:
        """Judge the records that were learned alone or in small batches."""
        with self.lock:
            if self._unjudged:
                uninterrupted(self._judge_rows)

    def _notice_and_learn_row(self, target: float, weight: float, new_names: list[tuple[int, str]]) -> None:
        encoder = self.encoder
        for column, text in new_names:
            encoder.remember(column, [text])
        if not encoder.records % STRIDE:
            encoder.changes.look_at_one(self.engine.row, encoder.records, encoder.schema)
        self._learn_row(target, weight)

    def _learn_row(self, target: float, weight: float) -> None:
        """Learn the record that has been written to the engine's row. It is judged later, with many others.

        Holding back Ctrl-C would take a fifth of the time, so a record that it cuts short is finished afterwards.
        """
        engine, encoder = self.engine, self.encoder
        learned, records, unjudged = engine.learned, encoder.records, len(self._unjudged)
        try:
            due = engine.learn_row(target, weight)
            encoder.records += 1
            self._unjudged += pack_pair(target, weight) + engine.row_scores.tobytes()
            if due:
                uninterrupted(engine.on_block_end)
        except BaseException:
            if engine.learned > learned:
                uninterrupted(self._finish_row, pack_pair(target, weight), records + 1, unjudged)
            raise

    def _finish_row(self, outcome: bytes, records: int, unjudged: int) -> None:
        self.encoder.records = records
        self._unjudged[unjudged:] = outcome + self.engine.row_scores.tobytes()
        if self.engine.due:
            self.engine.on_block_end()

    def _judge_rows(self) -> None:
        rows, self._unjudged = np.frombuffer(self._unjudged).reshape(-1, 2 + 2 * self.engine.n_outputs), bytearray()
        tracked, steady = map(self.engine.loss.predictions, np.hsplit(rows[:, 2:], 2))
        steps = make_steps(LEARN, rows[:, 0], rows[:, 1])
        self._judge(steps, tracked, steady, len(self.labels.classes))

    def _judge(self, steps: np.ndarray, tracked: np.ndarray, steady: np.ndarray, known: int) -> np.ndarray:
        """Returns the predictions, with their bounds as two more columns if there are intervals."""
        bounds = self.intervals.follow(steps, tracked, steady) if self.intervals else None
        self._metrics.update(steps, tracked, steady, known, self.engine.learned, bounds)
        return tracked if bounds is None else np.column_stack([tracked, bounds])

    def _run(self, encoded: Encoded, steps: np.ndarray) -> Predictions:
        parts = []
        for stretch in self._stretches(encoded, steps):
            known = len(self.labels.classes)
            if len(made := self._run_few(stretch) if self._can_wait(stretch) else self._run_and_judge(stretch)):
                parts.append((made, known))
        return Predictions.gather(parts, self.classes, bounded=bool(self.intervals))

    def _can_wait(self, stretch: Stretch) -> bool:
        """Whether a small batch can be judged later, like lone records. Judging has a high fixed cost."""
        few = len(stretch.steps) <= FEW_STEPS and len(self._unjudged) < MOST_UNJUDGED and not self.intervals
        return few and stretch.changes is None and bool((stretch.steps["action"] == LEARN).all())

    def _run_few(self, stretch: Stretch) -> np.ndarray:
        if not len(steps := self._prepare(stretch)):
            return steps
        scores = (self.reasons or self.engine).run(stretch.X, steps)
        self._unjudged += np.column_stack([steps["label"], steps["weight"], *scores]).tobytes()
        return self.engine.loss.predictions(scores.tracked)

    def _run_and_judge(self, stretch: Stretch) -> np.ndarray:
        self.catch_up()
        known, loss, scores = len(self.labels.classes), self.engine.loss, None
        if stretch.changes is not None and (stretch.steps["action"] == LEARN).any():
            # A record is predicted before it changes the shape, as by `predict_one`.
            scores = (self.reasons or self.engine).run(stretch.X, _only_predicting(stretch.steps))
        if not len(steps := self._prepare(stretch)):
            return steps
        made = (self.reasons if self.reasons and scores is None else self.engine).run(stretch.X, steps)
        if scores is None:
            loss, scores = self.engine.loss, made
        tracked = self._judge(steps, loss.predictions(scores.tracked), loss.predictions(scores.steady), known)
        asked = steps["action"] != RELEASE
        return tracked if asked.all() else tracked[asked]

    def _absorb(self, encoded: Encoded, priorities: np.ndarray | None) -> None:
        naive, steps = self.metrics.naive, make_steps(LEARN, encoded.labels, encoded.weights)[~np.isnan(encoded.labels)]
        for stretch in self._stretches(encoded, steps):
            if len(coded := self._prepare(stretch)):
                rows, labels = coded["row"], coded["label"].copy()
                X = stretch.X if len(rows) == len(stretch.X) else stretch.X[rows]
                ranks = None if priorities is None else priorities[rows + stretch.first_row]
                self.engine.absorb(X, labels, coded["weight"].copy(), ranks)
                naive.learn(labels)

    def _stretches(self, encoded: Encoded, steps: np.ndarray) -> Iterator[Stretch]:
        if encoded.start != self.encoder.records:
            raise RuntimeError("the model has moved on since this batch was encoded")
        if self.classes is not None:
            self.labels.admit(encoded.admissions, encoded.size)
        self.encoder.strikes = encoded.strikes
        reached = np.maximum.accumulate(np.where(steps["action"] == RELEASE, -1, steps["row"]))
        edges = [0, *reached.searchsorted([stop for _, stop in encoded.spans()]).tolist()]
        if edges[1] and (opening := int(reached.searchsorted(0))):  # labels that come before the first record
            yield from self._cut(encoded, np.empty((0, encoded.width)), 0, steps[:opening], reached[:opening])
            edges[0] = opening
        for (start, stop), first, last in zip(encoded.spans(), edges, edges[1:], strict=False):
            if not len(X := encoded.matrix(start, stop)):
                return
            if not self.encoder.records:
                self._name_lineage(encoded, X[0])
            if not self.encoder.records % SPAN_ROWS:
                self.encoder.prune_names(self.engine.categories)
            yield from self._cut(encoded, X, start, steps[first:last], reached[first:last])
            self.encoder.observe(X, encoded.categories(start, stop))

    def _cut(
        self, encoded: Encoded, X: np.ndarray, start: int, steps: np.ndarray, reached: np.ndarray
    ) -> Iterator[Stretch]:
        steps = steps.copy()
        steps["row"] = np.where(steps["action"] == RELEASE, 0, steps["row"] - start)
        cuts: dict[int, list[tuple[list[Change], int]]] = {step: [] for step in self._first_of_each_new_class(steps)}
        for row in range(start, start + len(X)) if encoded.changes else ():
            if row in encoded.changes:
                cuts.setdefault(int(reached.searchsorted(row)), []).append((encoded.changes[row], encoded.start + row))
        done, most = 0, rows_at_once(len(self.labels.seen))  # one record may release any number of late labels
        for step in sorted({*cuts, len(steps)}):
            for first in range(done, step, most):
                yield Stretch(X, start, steps[first : min(first + most, step)])
            if step in cuts:
                yield Stretch(X, start, steps[step : (done := step + 1)], cuts[step])

    def _first_of_each_new_class(self, steps: np.ndarray) -> list[int]:
        if len(self.labels.classes) == len(self.labels.seen):
            return []
        learning = np.flatnonzero(_learns(steps))
        numbers, firsts = np.unique(steps["label"][learning].astype(np.intp), return_index=True)
        return learning[firsts[np.array(self.labels.codes)[numbers] < 0]].tolist()

    def _prepare(self, stretch: Stretch) -> np.ndarray:
        """Make the stretch's changes, and return its steps with labels that the engine knows."""
        steps = stretch.steps
        if stretch.changes is not None:
            for changes, record in stretch.changes:
                if new_columns := self.encoder.apply(changes, record):
                    self.engine.add_columns(new_columns)
            if self._first_of_each_new_class(steps):
                self.labels.learn(int(steps["label"][0]))
                if len(self.labels.classes) > 2:
                    self.engine.add_class()
        labels = np.where(_learns(steps), steps["label"], 0)
        steps["label"] = np.array(self.labels.codes)[labels.astype(np.intp)] if self.classes else labels
        return steps

    def _name_lineage(self, encoded: Encoded, first_row: np.ndarray) -> None:
        """From the options and the first record, so that the same run always gives the same file."""
        parts = [part for change in encoded.changes.get(0, ()) for part in change.parts]
        values = [(part.name, first_row[part.column].item()) for part in parts]
        origin = repr((replace(self.options, threads=None), self.task, values))
        self.lineage = hashlib.sha256(origin.encode()).hexdigest()[:8]


def _learns(steps: np.ndarray) -> np.ndarray:
    return (steps["action"] == LEARN) | (steps["action"] == RELEASE)


def _only_predicting(steps: np.ndarray) -> np.ndarray:
    steps = steps.copy()
    steps["action"], steps["label"] = PREDICT, 0
    return steps
