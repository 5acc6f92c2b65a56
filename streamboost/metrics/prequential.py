"""Scores each prediction when its label arrives, beside the naive baselines."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamboost.engine.protocols import Task
from streamboost.engine.steps import learns
from streamboost.errors import ModelFileError
from streamboost.losses.base import MAE, RMSE, Measure
from streamboost.metrics.baselines import CLASSES, LAST, USUAL, Baselines
from streamboost.metrics.ranking import BINS, count_scores, ranking_metrics, score_outcomes

POINTS = 256
RECENT = 1000

MIN_PROBABILITY = 1e-15
OUTCOMES = 2000
CLASS_MEASURES = [("accuracy", float), ("log_loss", float)]

PARTNERS = 32


class LearningCurve:
    """Sums over the whole run, in a bounded number of stretches. Once those are used up, neighbours merge.

    Terms are added one by one, so batching alters no bit.
    """

    def __init__(self, n_series: int) -> None:
        self.count = 0
        self.sums = np.zeros((POINTS, n_series))
        self.positions = np.zeros(POINTS)  # the records learned by the end of each stretch
        self.recent = np.zeros((RECENT, n_series))

    @property
    def stretch(self) -> int:
        return 2 ** (max(0, self.count - 1) // POINTS).bit_length()

    @property
    def n_points(self) -> int:
        return -(-self.count // self.stretch)

    def add(self, terms: np.ndarray, learned: int) -> None:
        """`terms` is (records, series). `learned` counts the records learned, these included."""
        tail = terms[-RECENT:]
        self.recent[(self.count + np.arange(len(terms) - len(tail), len(terms))) % RECENT] = tail
        while len(terms):
            stretch = self.stretch
            if self.count == stretch * POINTS:
                self._merge_neighbours()
                stretch *= 2
            size, n_series = min(len(terms), stretch * POINTS - self.count), terms.shape[1]
            points = (self.count + np.arange(size)) // stretch
            places = points * n_series + np.arange(n_series)[:, None]
            np.add.at(self.sums.reshape(-1), places.ravel(), terms[:size].T.ravel())
            self.positions[points] = learned - len(terms) + np.arange(1, size + 1)
            self.count += size
            terms = terms[size:]

    def to_arrays(self) -> dict[str, np.ndarray]:
        count = np.array([self.count], float)
        return {"count": count, "sums": self.sums, "positions": self.positions, "recent": self.recent}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.count = int(arrays["count"][0])
        self.sums, self.positions, self.recent = arrays["sums"], arrays["positions"], arrays["recent"]

    def _merge_neighbours(self) -> None:
        half = POINTS // 2
        self.sums[:half], self.positions[:half] = self.sums[::2] + self.sums[1::2], self.positions[1::2].copy()
        self.sums[half:], self.positions[half:] = 0, 0


class Metrics:
    """A regression's first measure is its `headline`, which the baselines get too. A loss may bring its own."""

    def __init__(self, task: Task, measures: Sequence[Measure] = (RMSE, MAE), intervals: bool = False) -> None:
        self.task, self.measures = task, measures
        self.classify = classify = task == "classification"
        own = CLASS_MEASURES if classify else [(each.name, each.finish) for each in measures]
        self.headline, finish = own[0]
        compared = ("{}_without_tracker", "majority_{}" if classify else "mean_{}", "last_label_{}")
        self._series = [*own, *((name.format(self.headline), finish) for name in compared * (task != "density"))]
        self._series += [("coverage", float), ("interval_width", float)] * intervals
        self._curve = LearningCurve(1 + len(self._series))  # the first sum is of the weights
        self._histogram = np.zeros((2, BINS if classify else 0))
        self._outcomes = np.zeros((OUTCOMES, 3))  # a ring: see `outcomes`
        self.baselines = Baselines(classify)
        self._followers: list[Metrics] = []

    @contextmanager
    def shared_with(self, follower: "Metrics") -> Iterator[None]:
        """Meanwhile `follower` gets every score too, and so has the metrics of part of a run."""
        self._followers.append(follower)
        try:
            yield
        finally:
            self._followers.remove(follower)

    @property
    def n_scored(self) -> int:
        return self._curve.count

    def update(
        self,
        steps: np.ndarray,
        tracked: np.ndarray,
        steady: np.ndarray,
        n_classes: int,
        learned: int,
        bounds: np.ndarray | None = None,
    ) -> None:
        """Score the steps that learn. `n_classes` were known before the steps, and `learned` counts them too."""
        learning = learns(steps)
        with np.errstate(over="ignore", invalid="ignore"):
            forecasts = self.baselines.forecasts(steps, learning, n_classes)
            if not len(forecasts):
                return
            labels, weights = steps["label"], steps["weight"]
            if len(forecasts) < len(steps):
                labels, weights, tracked, steady = (
                    labels[learning],
                    weights[learning],
                    tracked[learning],
                    steady[learning],
                )
            if self.classify:
                terms = self._class_terms(labels.astype(np.intp), weights, tracked, steady, forecasts)
            else:
                terms = self._number_terms(labels, tracked, steady, forecasts)
            if bounds is not None:  # a record that had no interval yet counts as a miss
                lower, upper = bounds[learning].T
                terms += [(lower <= labels) & (labels <= upper), np.nan_to_num(upper - lower)]
            self._keep_outcomes(tracked, terms[1] if self.classify else labels, weights)
            weighted = (np.array(terms) * weights).T
            for each in (self, *self._followers):
                each._curve.add(weighted, learned)

    def _number_terms(
        self, labels: np.ndarray, tracked: np.ndarray, steady: np.ndarray, forecasts: np.ndarray
    ) -> list[np.ndarray]:
        """What each record counts for, and then its term in each series."""
        terms = [np.ones(len(labels)), *(each.term(labels, tracked) for each in self.measures)]
        compared = (steady, *forecasts.T[[USUAL, LAST]]) if self.task != "density" else ()
        return terms + [self.measures[0].term(labels, each) for each in compared]

    def _keep_outcomes(self, predictions: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> None:
        end, last = self.n_scored + len(weights), slice(-OUTCOMES, None)
        said = predictions[last].max(axis=1) if self.classify else predictions[last]
        self._outcomes[np.arange(end - len(said), end) % OUTCOMES] = np.array([said, outcomes[last], weights[last]]).T

    def outcomes(self, positive_code: int | None = None) -> np.ndarray:
        """Rows of prediction, outcome and weight, for the latest labels.

        Among classes they are the likeliest one's probability and whether it was right. With the positive one of two,
        they are its probability and its share, for each small range of scores over the whole run.
        """
        rows = self._outcomes if positive_code is None else score_outcomes(self._histogram, positive_code)
        return rows[(rows[:, 2] > 0) & np.isfinite(rows).all(axis=1)]

    def _class_terms(
        self, codes: np.ndarray, weights: np.ndarray, tracked: np.ndarray, steady: np.ndarray, forecasts: np.ndarray
    ) -> list[np.ndarray]:
        known, rows = forecasts[:, CLASSES], np.arange(len(codes))
        if known.min() < tracked.shape[1]:
            tracked, steady = among_known(tracked, known), among_known(steady, known)
        given = tracked[rows, np.minimum(codes, tracked.shape[1] - 1)]
        if not (foreseen := codes < known).all():
            # No model can give a class that it has never seen a probability, so Laplace's rule stands in.
            given = np.where(foreseen, given, np.where(known > 0, 1 / (self.n_scored + rows + 2), 0.5))
        if tracked.shape[1] == 2:
            for each in (self, *self._followers):
                count_scores(each._histogram, np.minimum(codes, 1), tracked[:, 1], weights)
        return [
            np.ones(len(codes)),
            (tracked.argmax(axis=1) == codes) & foreseen,
            -np.log(np.maximum(given, MIN_PROBABILITY)),
            (steady.argmax(axis=1) == codes) & foreseen,
            forecasts[:, USUAL] == codes,
            forecasts[:, LAST] == codes,
        ]

    def summary(self, positive_code: int | None = None) -> dict[str, float | None]:
        """Over the whole run. A metric is None until it has a value. Two classes need the positive one's code."""
        ranking = {} if positive_code is None else ranking_metrics(self._histogram, positive_code)
        return self._finish(self._curve.sums.sum(axis=0)) | ranking

    def recent(self) -> dict[str, float | None]:
        """Over the last thousand labels."""
        return self._finish(self._curve.recent.sum(axis=0))

    def curve(self, least: int = 1) -> list[dict[str, Any]]:
        """The metrics of each of up to 256 stretches of the run, and the records `learned` by its end.

        With `least`, neighbours merge until a stretch has that many labels.
        """
        curve = self._curve
        step = max(-(-least // curve.stretch), 1)
        spans = (slice(max(end - step, 0), end) for end in range(curve.n_points, 0, -step)[::-1])
        return [{"learned": int(curve.positions[at][-1]), **self._finish(curve.sums[at].sum(axis=0))} for at in spans]

    def _finish(self, sums: np.ndarray) -> dict[str, float | None]:
        weight, *totals = sums.tolist()
        return {
            name: finish(total / weight) if weight and math.isfinite(total / weight) else None
            for (name, finish), total in zip(self._series, totals, strict=True)
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {"histogram": self._histogram, "outcomes": self._outcomes}
        return own | self._curve.to_arrays() | self.baselines.to_arrays()

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, blank in self.to_arrays().items():
            array, grows = arrays.get(name), name == "held" or (name == "tally" and self.classify)
            if array is None or array.dtype != blank.dtype or array.ndim != blank.ndim:
                raise ModelFileError(f"its metrics lack {name}")
            if array.shape[grows:] != blank.shape[grows:] or len(array) < len(blank):
                raise ModelFileError(f"its metrics have {name} of the wrong shape")
        counts = np.concatenate([arrays["count"], arrays["positions"]])
        negative = self.task != "density" and ((arrays["sums"] < 0).any() or (arrays["recent"] < 0).any())
        if negative or not ((counts >= 0) & (counts < 2**62)).all():
            raise ModelFileError("its metrics are out of range")
        self._histogram, self._outcomes = arrays["histogram"], arrays["outcomes"]
        self._curve.restore(arrays)
        self.baselines.restore(arrays)


def among_known(probabilities: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each row's probabilities among its first `known` classes. With none, the first two are equally likely."""
    width = probabilities.shape[1]
    shares = np.maximum(probabilities, 1e-300) * (np.arange(width) < known[:, None])
    shares[known == 0, :2] = 1
    return np.where(known[:, None] < width, shares / shares.sum(axis=1, keepdims=True), probabilities)


def agreement(order: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """1 where the record that failed first had the higher risk, ½ for equal risks, and 0 if neither failed first."""
    return (np.abs(order) + order * np.sign(gaps)) / 2


class Concordance(Metrics):
    """Harrell's concordance of risks with censored times, from each record's pairs with the few before it."""

    def __init__(self) -> None:
        super().__init__("regression", [Measure("concordance", agreement)])
        self._partners = np.zeros((3, PARTNERS))  # labels, then risks with and without the tracker

    def _number_terms(
        self, labels: np.ndarray, tracked: np.ndarray, steady: np.ndarray, forecasts: np.ndarray
    ) -> list[np.ndarray]:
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
        return [pairs, *agreed, pairs / 2, pairs / 2]  # the naive baselines rank nobody

    def to_arrays(self) -> dict[str, np.ndarray]:
        return super().to_arrays() | {"partners": self._partners}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._partners = arrays["partners"]


def _fails_first(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (labels > 0) & ((labels < others) | (labels <= -others))
