"""A model's intervals and quantiles, learned from the errors of the predictions that it really made.

A frozen predictor errs more than its model, since it hears of no labels. So the model keeps a shadow: a frozen copy of
itself, renewed now and then, which predicts every record too. A second learner takes its quantiles from the shadow's
errors, and those are what `frozen` hands out.

The model first notes the rows of some steps, and `follow` then takes those steps with their predictions.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streamboost.aliases import AnyRecord
from streamboost.encoding.records import Records
from streamboost.engine import HOLD, LEARN, RELEASE, Engine
from streamboost.engine.arrays import Arrays, length_of, require, resized, restore
from streamboost.engine.steps import make_steps, predicting_steps
from streamboost.errors import OptionError
from streamboost.features import Features
from streamboost.kernels.conformal import QUANTILES, STAMP
from streamboost.kernels.features.steps import NOTE
from streamboost.model.frozen_copy import Learner, copy_of, copy_to_arrays, restore_copy
from streamboost.model.predictor import Predictor
from streamboost.model.quantiles import QuantileLearner, Quantiles, as_rows
from streamboost.model.questions import OpenQuestions, fingerprints_of
from streamboost.model.stretches import Stretch
from streamboost.options import Options
from streamboost.storage.model_file import section

SHADOW_SHARE = 0.02  # of the records so far, for which a shadow lasts
MIN_SHADOW_RECORDS = 128  # but fewer while the model is new


class Noted(NamedTuple):
    """A row for each step but RELEASE."""

    raw: np.ndarray
    matrix: np.ndarray
    stale: np.ndarray | None  # the shadow's matrix


class Intervals:
    def __init__(self, options: Options, engine: Engine) -> None:
        if engine.task != "regression" or engine.loss.traits.censored:
            raise OptionError("interval and quantiles are for a regression that predicts its label")
        self.options, self.loss = options, engine.loss
        self.live, self.stale = QuantileLearner(options), QuantileLearner(options)
        width = QUANTILES + len(self.live.levels)
        self.questions = OpenQuestions(options.memory_mb, width)
        self.held = np.zeros((0, 2, width), np.int64)  # by slot: the bits of its receipts from both learners
        self.shadow: Predictor | None = None
        self.noted: list[Noted] = []
        self.n_records = self.renew_at = 0

    @property
    def slot_bytes(self) -> int:
        return 2 * self.held.shape[2] * self.held.itemsize

    # The shadow

    @property
    def is_due(self) -> bool:
        """Whether the shadow must be renewed before the next record."""
        return self.n_records >= self.renew_at

    def paced(self, stretches: Iterator[Stretch], model: Learner) -> Iterator[Stretch]:
        """The same steps, cut where the shadow is renewed. It needs the model's columns, so each change does that."""
        for stretch in stretches:
            if stretch.changes is not None:
                yield stretch
                model.flush_scores()
                self._follow_shape(model.features)
                self._renew(model)
                continue
            steps, done = stretch.steps, 0
            records, first = np.flatnonzero(steps["action"] != RELEASE), self.n_records
            while (due := max(self.renew_at, self.n_records) - first) < len(records):
                if records[due] > done:
                    yield stretch._replace(steps=steps[done : (done := records[due])])
                self._renew(model)
            yield stretch._replace(steps=steps[done:])

    def _renew(self, model: Learner) -> None:
        self.shadow = copy_of(model)
        least = min(self.n_records // 8 + 8, MIN_SHADOW_RECORDS)
        self.renew_at = self.n_records + max(int(SHADOW_SHARE * self.n_records), least)

    def _follow_shape(self, features: Features) -> None:
        self.live.follow_shape(features)
        self.stale.follow_shape(features)

    # Learning

    def note(self, features: Features, records: Records, stretch: Stretch, matrix: np.ndarray) -> None:
        rows, stale = stretch.steps["row"][stretch.steps["action"] != RELEASE], None
        if stretch.changes is not None:
            self._follow_shape(features)
        elif self.shadow and len(rows):
            steps = predicting_steps(len(rows))
            steps["row"] = rows
            stale = self.shadow.features.follow(records, stretch.X, stretch.first_row, steps, NOTE)[rows]
        self.noted.append(Noted(stretch.X[rows], matrix[rows], stale))
        self.n_records += len(rows)

    def note_row(self, raw: np.ndarray, row: np.ndarray, features: Features, record: AnyRecord) -> None:
        """For a lone record that is about to be learned, while the shadow is not due."""
        assert self.shadow
        stale = matrix = row[None].copy()
        if features.active:
            stale, self.shadow.features.row[0] = np.empty_like(matrix), raw
            self.shadow.features.follow_row(record, NOTE, stale)
        self.noted.append(Noted(raw[None].copy(), matrix, stale))
        self.n_records += 1

    def note_past(self, features: Features, matrix: np.ndarray) -> None:
        """For records that were predicted without a tracker or a shadow, such as those that a scan has reserved."""
        self._follow_shape(features)
        self.noted.append(Noted(matrix[:, features.state.places] if features.active else matrix, matrix, matrix))

    def follow(self, steps: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The bounds of each step's prediction, which are NaN until there are enough errors."""
        noted, self.noted, steps = self.noted, [], np.ascontiguousarray(steps)
        if len(noted) > 1:
            noted = [Noted._make(map(np.concatenate, zip(*noted, strict=True)))]
        (raw, matrix, stale), is_record = noted[0], steps["action"] != RELEASE
        own, asked = predictions[is_record], None
        if len(slots := steps["slot"][steps["action"] >= HOLD]) and slots.max() >= len(self.held):
            self.held = resized(self.held, 2 ** int(slots.max()).bit_length())
        if self.questions.size:
            asked, is_taught = self.live.blank_receipts(len(steps)), steps["action"] == LEARN
            asked[is_taught] = self.questions.answer(fingerprints_of(raw[is_taught[is_record]]))
        steps, held = steps.copy(), self.held.reshape(-1, self.held.shape[2])
        steps["slot"] *= 2
        told = self.live.follow(steps, as_rows(raw, matrix), own, held, asked)
        steps["slot"] += 1
        if stale is None:
            stale, own = matrix, np.full(len(own), np.nan)
        elif self.shadow:
            own = self.loss.predictions(self.shadow.engine.predict(stale))
        self.stale.follow(steps, as_rows(raw, stale), own, held, teller=self.shadow.network if self.shadow else None)
        return np.where(told[:, STAMP, None] > 0, told[:, self.live.columns], np.nan)

    # Answering

    def bounds(self, raw: np.ndarray, matrix: np.ndarray, predictions: np.ndarray, remember: bool) -> np.ndarray:
        receipts = self.live.receipts(raw, matrix, predictions)
        if remember:
            self.questions.add(fingerprints_of(raw), receipts)
        return receipts[:, self.live.columns]

    def frozen(self) -> Quantiles:
        """The limits are the live learner's, which has seen every label."""
        frozen = self.stale.frozen()
        for name in ("least", "greatest", "n_least", "n_greatest"):
            frozen.network.stats[name] = self.live.network.stats[name]
        return frozen

    # Saving

    def to_arrays(self) -> Arrays:
        parts = {
            "live": self.live.to_arrays(),
            "stale": self.stale.to_arrays(),
            "questions": self.questions.to_arrays(),
        }
        arrays = {f"{part}/{name}": array for part, each in parts.items() for name, array in each.items()}
        return (
            arrays
            | copy_to_arrays(self.shadow)
            | {"held": self.held, "counts": np.array([self.n_records, self.renew_at])}
        )

    def restore(self, saved: Mapping[str, np.ndarray], features: Features, outcomes: np.ndarray) -> None:
        """Format 1 had no quantiles to keep, so they are learned from its latest `outcomes`, as in `Metrics`."""

        if "ring" in saved:
            predictions, labels, weights = outcomes.T.copy()
            self.note_past(features, np.full((len(labels), len(features.columns)), np.nan))
            self.follow(make_steps(LEARN, labels, weights), predictions)
            self.held, self.n_records = resized(self.held, length_of(saved, "held", 2)), features.encoder.records
            return
        self.held, counts = resized(self.held, length_of(saved, "held", 3)), np.zeros(2, np.int64)
        restore({"held": self.held, "counts": counts}, saved)
        self.n_records, self.renew_at = counts.tolist()
        self.live.restore(section(saved, "live"), features)
        self.stale.restore(section(saved, "stale"), features)
        self.questions.restore(section(saved, "questions"))
        self.shadow = shadow = restore_copy(saved)
        require(self.n_records >= 0 and (self.is_due or shadow is not None), "its intervals")
        if shadow:
            is_alike = shadow.options.bounds == self.options.bounds and shadow.features.columns == features.columns
            require(is_alike, "its intervals")
