"""Chooses between two classes by a threshold, which is fixed or else moves so as to hold a rate of alerts."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamboost.encoding.classes import Label, class_key, positive_codes, sorted_codes
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.values import quoted
from streamboost.engine import RELEASE
from streamboost.engine.arrays import Arrays, require, restore
from streamboost.engine.protocols import Engine, FrozenEngine
from streamboost.engine.steps import learns
from streamboost.errors import OptionError
from streamboost.options import Threshold

log = logging.getLogger("streamboost")

WINDOW_ALERTS, MIN_WINDOW = 30, 1000  # the latest scores, among which so many alerts are due, set the threshold
UPDATES = 64  # of the threshold, for each window
# Equal scores are set apart evenly, so that a share of them can alert.
TIE_BREAK, GOLDEN = 1e-10, (math.sqrt(5) - 1) / 2
SETTLING = 1000  # labels, after which the rarer word stays the positive class
MOSTLY_LABELLED = 0.99  # with labels for this share of the records, those stand for all


class AlertRate:
    """The threshold that the wanted share of the latest scores passed, corrected by the alerts that were raised.

    At 1% the window is 3,000 scores, and the threshold is their 30th highest. After 10 alerts too many it is the 20th,
    until those are made up for. So the rate holds under a trend, which the window alone would lag behind.
    """

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.scores = np.zeros(max(math.ceil(WINDOW_ALERTS / min(rate, 1 - rate)), MIN_WINDOW))  # a ring
        self.state = np.array([0.0, 0.0, 1.0 + TIE_BREAK])  # the scores seen, the surplus of alerts, and the threshold

    @property
    def threshold(self) -> float:
        return float(self.state[2])

    def follow(self, scores: np.ndarray) -> np.ndarray:
        """Which of these raise an alert."""
        alerts, done, size = np.empty(len(scores), bool), 0, len(self.scores)
        seen, surplus, threshold = int(self.state[0]), int(self.state[1]), self.threshold
        scores = scores * (1 + TIE_BREAK * ((seen + np.arange(len(scores))) % 2**32 * GOLDEN % 1))
        while done < len(scores):
            step = size // UPDATES
            some = scores[done : done + step - seen % step]
            alerts[done : done + len(some)] = raised = some > threshold
            self.scores[(seen + np.arange(len(some))) % size] = some
            seen, done, surplus = seen + len(some), done + len(some), surplus + int(raised.sum())
            if not seen % step:
                surplus -= int(seen * self.rate) - int((seen - step) * self.rate)
                most = int(size * min(self.rate, 1 - self.rate))  # what is owed beyond this is forgiven
                surplus = min(max(surplus, -most), most)
                threshold = self._quantile(seen, surplus)
        self.state[:] = seen, surplus, threshold
        return alerts

    def _quantile(self, seen: int, surplus: int) -> float:
        size = min(seen, len(self.scores))
        above = min(max(round(size * (self.rate - surplus / len(self.scores))), 0), size - 1)
        return float(np.partition(self.scores[:size], size - 1 - above)[size - 1 - above])

    def is_far_from(self, threshold: float) -> bool:
        """Whether it would have raised under half or over twice the alerts that were due among the latest scores."""
        return not self.rate / 2 <= np.mean(self.scores[: int(self.state[0])] > threshold) <= 2 * self.rate

    def start_from(self, scores: np.ndarray) -> None:
        if size := len(scores := scores[-len(self.scores) :]):
            self.scores[:size] = scores
            self.state[:] = size, 0, self._quantile(size, 0)


class Decision:
    """With any other number of classes than two, the likeliest is chosen."""

    def __init__(self, given: object, classes: list[Label] | None) -> None:
        if classes is None:
            raise OptionError("threshold is for a classification of two classes")
        self.given, self.rule, self.classes = given, Threshold.parse(given), classes
        self.adapts = False  # whether records that are only predicted count towards the rate
        self._has_warned = False
        self.counts = np.zeros(2)  # of the first labels
        self.rate = AlertRate(self.rule.value) if self.rule.is_rate else None

    def check(self, classes: Sequence[Label]) -> None:
        """Before a batch brings more classes."""
        named = self.rule.positive
        if len(classes) > 2 and not self._has_warned:
            self._has_warned = True
            log.warning("a threshold is for two classes. Among %d, the likeliest is predicted", len(classes))
        if named is not None and len(classes) > 1 and class_key(named) not in map(class_key, classes[:2]):
            raise OptionError(f"threshold names the class {named!r}, but the classes are {quoted(list(classes[:2]))}")

    @property
    def threshold(self) -> float:
        return self.rate.threshold if self.rate else self.rule.value

    @property
    def is_moving(self) -> bool:
        return bool(self.rate) or self.counts.sum() < SETTLING

    @property
    def positive(self) -> int | None:
        return int(self._positives(self.counts[None])[0]) if len(self.classes) == 2 else None

    def _positives(self, counts: np.ndarray) -> np.ndarray:
        """The positive class's code, given each row of counts."""
        if self.rule.positive is None:
            return positive_codes(self.classes[:2], counts)
        return np.full(len(counts), int(class_key(self.classes[1]) == class_key(self.rule.positive)))

    def follow(self, steps: np.ndarray, tracked: np.ndarray, n_classes: int) -> np.ndarray:
        """The code that is chosen at each step that predicts, or NaN."""
        counts, asked, chosen = self.counts[None], steps["action"] != RELEASE, np.full(len(steps), np.nan)
        if (room := SETTLING - self.counts.sum()) > 0:
            counted = learns(steps) & (steps["label"] < 2)
            added = np.eye(2)[(steps["label"] == 1).astype(int)] * (counted & (counted.cumsum() <= room))[:, None]
            counts = (self.counts + added.cumsum(axis=0) - added)[asked]
            self.counts += added.sum(axis=0)
        if n_classes == 2:
            positives = self._positives(counts)
            own = np.where(positives, tracked[asked, 1], tracked[asked, 0])
            alerts = self.rate.follow(own) if self.rate else own >= self.rule.value
            chosen[asked] = np.where(alerts, positives, 1 - positives)
        return chosen

    def start_from(self, label_counts: np.ndarray, probabilities: np.ndarray) -> None:
        """For a model that learned without this threshold, from what it predicts for its latest records."""
        self.counts[:] = label_counts[:2]
        if self.rate and self.positive is not None:
            self.rate.start_from(probabilities[:, self.positive])

    def start_from_sample(self, label_counts: np.ndarray, labels: np.ndarray, probabilities: np.ndarray) -> None:
        """A scan keeps more of a rare class, so its rows are repeated or left out until the shares are the file's."""
        if self.rate and self.positive is not None and len(codes := labels.astype(int)):
            ends = (label_counts[codes] / np.bincount(codes)[codes]).cumsum()
            size = len(self.rate.scores)
            self.start_from(label_counts, probabilities[ends.searchsorted((np.arange(size) + 0.5) / size * ends[-1])])

    def choose(self, probabilities: Sequence[float]) -> Label:
        """For one record. The probabilities are by code."""
        positive = int(self.positive or 0)
        return self.classes[positive if self._passes(probabilities[positive]) else 1 - positive]

    def _passes(self, scores: float | np.ndarray) -> bool | np.ndarray:
        """Under a rate a tie is no alert, or a model that cannot tell records apart would raise one for each."""
        return scores > self.threshold if self.rate else scores >= self.threshold

    def decide(self, made: Predictions) -> Predictions:
        """For records that are only predicted."""
        if (positive := self.positive) is None:
            return made
        place = sorted_codes(self.classes).index(positive)
        scores = made.values[:, place]
        alerts = self.rate.follow(scores) if self.adapts and self.rate else self._passes(scores)
        return replace(made, chosen=np.where(alerts, place, 1 - place))

    def to_arrays(self) -> Arrays:
        arrays = {"counts": self.counts, "rate": np.array([self.rule.value * self.rule.is_rate])}
        arrays |= {"scores": self.rate.scores, "state": self.rate.state} if self.rate else {}
        arrays["positive"] = np.array([-1 if self.positive is None else self.positive])
        return {name: array.copy() for name, array in arrays.items()}

    def frozen_arrays(self, learner: Engine, frozen: FrozenEngine, n_learned: int, is_scanned: bool) -> Arrays:
        """A frozen predictor's scores are less spread than the learner's, so its rate starts from its own.

        Those are of the records that are kept, which may be unlike the rest if only some get labels, or if a scan has
        favoured the rare class. The learner's are then nearer.
        """
        own = Decision(self.given, self.classes)
        rows = learner.recent_values(len(self.rate.scores)) if self.rate else np.empty((0, frozen.n_columns))
        own.start_from(self.counts, frozen.loss.predictions(frozen.predict(rows)))
        if self.rate and (is_scanned or n_learned < MOSTLY_LABELLED * self.rate.state[0]):
            return (self if self.rate.is_far_from(own.threshold) else own).to_arrays()
        return own.to_arrays()

    def restore(self, saved: Mapping[str, np.ndarray]) -> bool:
        """Returns False if what was saved belongs to another threshold."""
        if "counts" not in saved:
            return False
        restore({"counts": self.counts}, saved)
        arrays = self.to_arrays()
        if not all(np.array_equal(arrays[name], saved.get(name, ())) for name in ("rate", "positive")):
            return False
        if self.rate:
            restore({"scores": self.rate.scores, "state": self.rate.state}, saved)
            require(0 <= self.rate.state[0] < 2**52, "its threshold")
        return True
