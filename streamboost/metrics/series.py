"""For each task: what a record adds to each metric, and how sums become metrics."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamboost.engine.arrays import Arrays
from streamboost.kernels.scoring import BINS, HISTORY, LAST, N_HISTORY, USUAL, class_terms
from streamboost.losses.base import Traits
from streamboost.losses.tweedie import NOTHING
from streamboost.metrics.ranking import ranking_metrics
from streamboost.metrics.tally import Terms, Totals

Scores = dict[str, float | None]

# What a note's history holds, as the beginnings of the baselines' names.
CLASS_HISTORY = ("entity_last", "entity_mean", "second_entity_last", "second_entity_mean")
NUMBER_HISTORY = ("entity_last", "entity_mean", "last_day", "last_week", "last_year")
# The order is that of `class_terms`. The series of format 1 come first, and one with a leading _ is no metric itself.
CLASS_SERIES = (
    *("_one", "accuracy", "log_loss", "accuracy_without_tracker", "majority_accuracy", "last_label_accuracy"),
    "constant_log_loss",
    *(f"{name}_{'accuracy' if name.endswith('last') else 'log_loss'}" for name in CLASS_HISTORY),
    *("_label", "_prediction", "_chosen", "_both", "_unforeseen"),
)
PARTNERS = 32


class Judged(NamedTuple):
    """Some labels, with what was said of their records."""

    labels: np.ndarray
    weights: np.ndarray
    tracked: np.ndarray
    steady: np.ndarray
    notes: np.ndarray
    bounds: np.ndarray | None = None  # (labels, 2)


class Series:
    names: Sequence[str]
    headline: str
    finishers: Mapping[str, Callable[[float], float]] = {}
    bins = 0

    def terms(self, judged: Judged) -> Terms:
        raise NotImplementedError

    def finish(self, totals: Totals, positive_code: int | None) -> Scores:
        """A metric is None until it has a value."""
        scores: Scores = {}
        for name, total, weight in zip(self.names, totals.sums.tolist(), totals.weights.tolist(), strict=True):
            if name[0] != "_":
                mean = total / weight if weight else math.nan
                scores[name] = self.finishers.get(name, float)(mean) if math.isfinite(mean) else None
        return scores

    def to_arrays(self) -> Arrays:
        return {}


class ClassSeries(Series):
    names, headline, bins = CLASS_SERIES, "log_loss", BINS

    def terms(self, judged: Judged) -> Terms:
        labels, weights, tracked, steady, notes, _ = judged
        terms = Terms(np.empty((len(labels), len(self.names))), weights, np.empty(len(labels), np.int64))
        class_terms(labels, *map(np.ascontiguousarray, (tracked, steady, notes)), terms.values, terms.cells)
        return terms

    def finish(self, totals: Totals, positive_code: int | None) -> Scores:
        scores = super().finish(totals, positive_code)
        if totals.weights[self.names.index("constant_log_loss")] < totals.weights[0]:
            scores["constant_log_loss"] = None  # format 1 had none, and a baseline must cover the same records
        if positive_code is None:
            return scores
        sums = dict(zip(self.names, totals.sums.tolist(), strict=True))
        weight = float(totals.weights[self.names.index("_label")])
        actual, said, alerts, found = (sums[name] for name in ("_label", "_prediction", "_chosen", "_both"))
        if not positive_code:
            actual, said, alerts, found = (
                weight - actual,
                weight - said,
                weight - alerts,
                weight - actual - alerts + found,
            )
        shares = {"positive_rate": (actual, weight), "predicted_rate": (said, weight), "alert_rate": (alerts, weight)}
        shares |= {"precision": (found, alerts), "recall": (found, actual)}
        scores |= ranking_metrics(totals.histogram, positive_code)
        return scores | {
            name: part / whole if whole > 1e-12 * weight else None for name, (part, whole) in shares.items()
        }


class NumberSeries(Series):
    """The first measure is the `headline`, which the baselines get too. A density has no baselines."""

    def __init__(self, traits: Traits, intervals: bool = False, compares: bool = True) -> None:
        measures, self.intervals = traits.measures, intervals
        # A deviance has no value for a forecast of 0, so there a baseline takes the next best guess.
        self.least = -np.inf if traits.translates else NOTHING
        self.measures, self.headline, self.compares = measures, measures[0].name, compares
        first = [f"{self.headline}_without_tracker", f"mean_{self.headline}", f"last_label_{self.headline}"] * compares
        history = [f"{name}_{self.headline}" for name in NUMBER_HISTORY] * compares
        self.names = ["_one", *(each.name for each in measures), *first, *["coverage", "interval_width"] * intervals]
        self.names += [*history, *["mean_label", "mean_prediction"] * compares]
        self.finishers = dict.fromkeys(first + history, measures[0].finish) | {m.name: m.finish for m in measures}

    def terms(self, judged: Judged) -> Terms:
        labels, weights, tracked, steady, notes, bounds = judged
        term, usual = self.measures[0].term, notes[:, USUAL]
        terms = [np.ones(len(labels)), *(each.term(labels, tracked) for each in self.measures)]
        last = np.where(notes[:, LAST] > self.least, notes[:, LAST], usual)
        terms += [term(labels, each) for each in (steady, usual, last) if self.compares]
        of_the_mean = terms[-2]
        if self.intervals:  # a record that had no interval yet is neither a hit nor a miss
            lower, upper = np.full((2, len(labels)), np.nan) if bounds is None else bounds.T
            terms += [np.where(np.isnan(lower), np.nan, (lower <= labels) & (labels <= upper)), upper - lower]
        if self.compares:
            terms += [*self._history_terms(labels, notes, of_the_mean), labels, tracked]
        return Terms(np.array(terms, float).T.copy(), weights, np.full(len(labels), -1))

    def _history_terms(self, labels: np.ndarray, notes: np.ndarray, of_the_mean: np.ndarray) -> list[np.ndarray]:
        """A season without a label falls back on the entity's last, and an entity without one on the mean."""
        history, term = notes[:, HISTORY:].T.copy(), self.measures[0].term
        if (is_missing := ~(history > self.least)).all():
            return [of_the_mean] * N_HISTORY
        last = np.where(is_missing[0], of_the_mean, term(labels, history[0]))
        return [last, *(np.where(is_missing[at], last, term(labels, history[at])) for at in range(1, N_HISTORY))]


def agreement(order: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """1 where the record that failed first had the higher risk, ½ for equal risks, and 0 if neither failed first."""
    return (np.abs(order) + order * np.sign(gaps)) / 2


class Concordance(Series):
    """Harrell's concordance of risks with censored times, from each record's pairs with the few before it."""

    headline = "concordance"
    names = ("_one", "concordance", "concordance_without_tracker", "mean_concordance", "last_label_concordance")

    def __init__(self) -> None:
        self._partners = np.zeros((3, PARTNERS))  # labels, then risks with and without the tracker

    def terms(self, judged: Judged) -> Terms:
        labels, weights, tracked, steady, *_ = judged
        known = np.hstack([self._partners, [labels, tracked, steady]])
        self._partners = known[:, -PARTNERS:].copy()
        others, *other_risks = sliding_window_view(known[:, :-1], PARTNERS, axis=1)
        own = labels[:, None]
        order = _fails_first(own, others).astype(np.int8) - _fails_first(others, own)
        pairs = np.abs(order).sum(axis=1)
        agreed = [
            agreement(order, risks[:, None] - theirs).sum(axis=1)
            for risks, theirs in zip((tracked, steady), other_risks, strict=True)
        ]
        shares = np.array([pairs, *agreed, pairs / 2, pairs / 2]) / pairs  # the naive baselines rank nobody
        return Terms(shares.T.copy(), weights * pairs, np.full(len(labels), -1))

    def to_arrays(self) -> Arrays:
        return {"partners": self._partners}


def _fails_first(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (labels > 0) & ((labels < others) | (labels <= -others))
