"""A model that learns: the encoder, the engine and the metrics behind one lock.

A call that fails changes nothing, and Ctrl-C takes effect once the call is done. A caller that shares a model between
threads holds `lock` from `encode` until that batch has been learned.
"""

import math
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamboost.encoding.changes import STRIDE
from streamboost.encoding.fields import Column
from streamboost.encoding.labels import MOST_WEIGHT, Admissions, Label, read_targets, read_weights, sorted_codes
from streamboost.encoding.matrix import SPAN_ROWS, Encoded, rows_at_once
from streamboost.encoding.nesting import Table
from streamboost.encoding.outcomes import NO_OUTCOMES, Outcomes
from streamboost.encoding.predictions import Predictions
from streamboost.engine import LEARN, STEP, Engine
from streamboost.engine.arrays import resized
from streamboost.engine.interrupts import uninterrupted
from streamboost.errors import InputError, OptionError
from streamboost.metrics import Metrics
from streamboost.model.delay import Waiting, make_steps
from streamboost.model.learner import Learner
from streamboost.model.predictor import Predictor
from streamboost.options import Options

Step = tuple[int, int, int, Label | None, float]  # action, row, slot, label and weight
PIECE_ROWS = 4 * SPAN_ROWS
PLAIN = (float, int, np.floating, np.integer)


class Model(Learner):
    def __init__(self, options: Options, task: str, engine: Engine | None = None) -> None:
        if task not in ("classification", "regression"):
            raise OptionError(f"task must be 'classification' or 'regression', not {task!r}")
        super().__init__(options, task, engine)
        self.waiting = Waiting()
        self.reserved: Metrics | None = None  # of a scan, on the rows that neither trees nor gate saw

    @property
    def version(self) -> str:
        return f"{self.lineage}-{self.engine.learned}"

    def counts(self) -> dict[str, int]:
        """Over the model's whole life."""
        timeline = self.engine.timeline
        return {
            "learned": self.engine.learned,
            "proposals": timeline.n_proposals,
            "accepted": timeline.n_accepted,
            "alarms": timeline.n_alarms,
            **super().counts(),
        } | {f"fields_{change}": count for change, count in self.encoder.changes.counts.items()}

    def encode(
        self,
        table: Table,
        size: int,
        labels: Column | None = None,
        weights: Column | None = None,
        *,
        outcomes: Outcomes = NO_OUTCOMES,
        lenient: bool = False,
        exclude: Collection[str] = (),
        unusable: Mapping[int, str] | None = None,
    ) -> Encoded:
        """Check a batch whole, and change nothing. The fields in `exclude`, such as the target, are no features.

        Files and topics are `lenient`: their bad rows, and those that the caller found `unusable`, are listed in
        `rejected` and left out. Otherwise the first bad row is an error.
        """
        bad = dict(unusable or {})
        with self.lock:
            numbered, checked_weights, admissions = self._read_labels(labels, weights, size, lenient, bad, outcomes)
            encoded = self.encoder.encode(table, size, bad, lenient, exclude)
        encoded.labels, encoded.weights = numbered[encoded.kept], checked_weights[encoded.kept]
        encoded.admissions = admissions
        return encoded

    def admit_labels(
        self, labels: Column, weights: Column | None, size: int, outcomes: Outcomes = NO_OUTCOMES
    ) -> tuple[list[Label | None], np.ndarray, dict[int, str]]:
        """For labels of a file or topic that are to go through `run`. From now on they count towards `max_classes`.

        Returns each label, or None if it is missing, bad or weighs nothing; the weights; and why each bad row is bad.
        """
        bad: dict[int, str] = {}
        with self.lock:
            numbered, checked_weights, admissions = self._read_labels(labels, weights, size, True, bad, outcomes)
            self.labels.admit(admissions, 0)
        numbered[list(bad)] = np.nan
        as_given = float if self.classes is None else lambda number: self.labels.seen[int(number)]
        return [as_given(each) if each == each else None for each in numbered.tolist()], checked_weights, bad

    def admit_default(self, label: Any) -> tuple[Label | None, str | None]:
        """The label for records that get none, and why it is bad if it is. It is no stray, and no label that came."""
        with self.lock:
            lead = self.labels.lead
            if self.classes is not None:
                self.labels.declare([label])
            (default,), _, bad = self.admit_labels([label], None, 1)
            self.labels.lead = lead
        return default, bad.get(0)

    def _read_labels(
        self,
        labels: Column | None,
        weights: Column | None,
        size: int,
        lenient: bool,
        bad: dict[int, str],
        outcomes: Outcomes = NO_OUTCOMES,
    ) -> tuple[np.ndarray, np.ndarray, Admissions]:
        checked_weights = read_weights(weights, labels, size, bad)
        admissions = Admissions()
        if not self.engine.loss.traits.labelled:
            numbered = np.zeros(size)
        elif labels is None:
            numbered = np.full(size, np.nan)
        elif self.classes is None:
            numbered = read_targets(labels, size, self.engine.loss.allows, self.engine.loss.domain, bad)
        else:
            numbered, admissions = self.labels.read(labels, checked_weights, lenient, bad, self.encoder.records)
        if outcomes is not NO_OUTCOMES:
            outcomes.fold(self.engine.loss, numbered, checked_weights, bad)
        if weights is not None or outcomes is not NO_OUTCOMES:
            weightless = checked_weights == 0
            numbered[weightless], checked_weights[weightless] = np.nan, 1
        return numbered, checked_weights, admissions

    def predict_then_learn(self, encoded: Encoded, delay: int = 0) -> Predictions:
        """Record i is learned once record i + `delay` has been predicted. Its label waits in the model until then."""
        with self.lock:
            self.check_delay(delay, encoded)
            return uninterrupted(self._predict_then_learn, encoded, int(delay))

    def check_delay(self, delay: int, encoded: Encoded) -> None:
        """Waiting records must fit in memory with the columns and classes that this batch adds."""
        if not isinstance(delay, numbers.Integral) or not 0 <= delay < 2**31 - 1:
            raise OptionError(f"delay must be a whole number of at least 0, not {delay!r}")
        if delay and not self.engine.loss.traits.labelled:
            raise OptionError("a density has no labels to delay")
        if waiting := min(delay, len(self.waiting.labels) + encoded.size):
            slot_bytes = self.engine.slot_bytes(encoded.width, len(self.labels.seen) + len(encoded.new_labels))
            if waiting * slot_bytes > self.options.memory_mb << 20:
                raise OptionError(f"a delay of {delay} records does not fit in memory; raise memory_mb (--memory-mb)")

    def _slot_bytes(self) -> int:
        return self.engine.slot_bytes(self.engine.n_columns, len(self.labels.seen))

    def pieces(self, encoded: Encoded) -> Iterator[Encoded]:
        """Parts whose predictions are small. Ctrl-C takes effect between them."""
        return encoded.pieces(min(PIECE_ROWS, rows_at_once(len(self.labels.seen) + len(encoded.new_labels))))

    def keep_slots(self, slots: np.ndarray) -> None:
        """Renumber these slots of waiting records from 0, and let go of all others."""
        with self.lock:
            self.engine.keep_slots(slots)
            parts: list[Any] = [self.metrics.naive, self.intervals]
            for part in filter(None, parts):
                part.held = resized(part.held, int(slots.max(initial=-1)) + 1)[slots]

    def _predict_then_learn(self, encoded: Encoded, delay: int) -> Predictions:
        if delay != self.waiting.delay:
            self._flush()
            self.waiting.delay = delay
        return self._run(encoded, self.waiting.schedule(encoded.labels, encoded.weights))

    def flush(self) -> None:
        """Learn the labels that `predict_then_learn` has left waiting."""
        with self.lock:
            uninterrupted(self._flush)

    def _flush(self) -> None:
        self._run(self.encode({}, 0), self.waiting.flush())

    def learn(self, encoded: Encoded) -> None:
        """Learn at once, and leave any labels that are waiting as they are."""
        steps = Waiting().schedule(encoded.labels, encoded.weights)
        with self.lock:
            uninterrupted(self._run, encoded, steps)

    def run(self, encoded: Encoded, steps: Sequence[Step]) -> Predictions:
        """Take the engine's steps, with labels from `admit_labels`, on a batch that was encoded without labels.

        Rows count the accepted records and never go back. Every step but RELEASE gives a prediction.
        """
        array, bad = np.zeros(len(steps), STEP), dict[int, str]()
        with self.lock:
            if steps:
                array["action"], array["row"], array["slot"], labels, array["weight"] = zip(*steps, strict=True)
                array["label"], _, admissions = self._read_labels(list(labels), None, len(steps), False, bad)
                encoded.admissions = Admissions(new=admissions.new)  # they were counted when they were admitted
            if bad:
                raise InputError(bad[min(bad)])
            return uninterrupted(self._run, encoded, array)

    def absorb(self, encoded: Encoded, priorities: np.ndarray | None = None) -> None:
        """Scan a batch. There is one priority for each accepted record."""
        with self.lock:
            uninterrupted(self._absorb, encoded, priorities)

    def finish_scan(self, progress: Callable[[int], None] | None = None) -> dict[str, Any]:
        """Returns the metrics on the rows that neither trees nor gate saw, and how many were `reserved`."""
        with self.lock:
            reserved = self.engine.finish_scan(progress)  # long, and an interrupted scan is thrown away
            metrics, predictions = self.new_metrics(), self.engine.loss.predictions(reserved.scores)
            metrics.naive.latest[:], metrics.naive.tally = self.metrics.naive.latest, self.metrics.naive.tally.copy()
            steps = make_steps(LEARN, reserved.labels, reserved.weights)
            bounds = self.intervals.follow(steps, predictions, predictions) if self.intervals else None
            metrics.update(steps, predictions, predictions, len(self.labels.classes), len(steps), bounds)
            self.reserved = metrics
            return self.scan_summary(metrics)

    def scan_summary(self, metrics: Metrics) -> dict[str, Any]:
        scores = self.summary(metrics).items()  # a scan has no tracker, and its order means nothing
        return {"reserved": metrics.judged} | {k: v for k, v in scores if "tracker" not in k and "last_label" not in k}

    def summary(self, metrics: Metrics | None = None) -> dict[str, Any]:
        """The test-then-train metrics. Of two classes, the positive one is the greater number or the rarer word."""
        with self.lock:
            metrics = metrics or self.metrics
            if self.classes is None or len(self.classes) != 2:
                return metrics.summary()
            codes = sorted_codes(self.classes)[::-1]
            if any(isinstance(each, str) for each in self.classes):
                codes.sort(key=lambda code: self.metrics.naive.tally[code])
            return metrics.summary(codes[0]) | {"positive_class": self.classes[codes[0]]}

    def predict_record(self, record: Mapping[Any, Any]) -> list[float]:
        with self.lock:
            if self.encoder.writer.write(record, self.engine.row_buffer, None, self):
                return self.engine.predict_row()
            return self._predict_unusual(record)

    def learn_one(self, record: Mapping[Any, Any], label: Any, weight: Any = 1.0) -> None:
        """Whatever is unusual, and each record that starts a span, goes the way of a batch."""
        new_names: list[tuple[int, str]] = []
        with self.lock:
            encoder = self.encoder
            try:
                if self.classes is None:
                    target = float(label) if isinstance(label, PLAIN) else math.nan
                    usual = -math.inf < target < math.inf and self.engine.loss.allows(target)
                else:
                    usual = (target := self.labels.code_of(label)) >= 0
                usual = usual and isinstance(weight, PLAIN) and 0.0 < (weight := float(weight)) <= MOST_WEIGHT
            except (TypeError, OverflowError):
                usual = False
            if not (
                usual
                and encoder.records % SPAN_ROWS
                and encoder.writer.write(record, self.engine.row_buffer, new_names)
            ):
                self.learn(self.encode([record], 1, [label], [weight]))
            elif new_names or not encoder.records % STRIDE:
                uninterrupted(self._notice_and_learn_row, target, weight, new_names)
            else:
                self._learn_row(target, weight)

    def frozen(self) -> Predictor:
        with self.lock:
            return Predictor.of(self, self.version, self.frozen_margins())
