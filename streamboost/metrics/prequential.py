"""Judges each prediction when its label arrives, beside the naive baselines."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamboost.engine import LEARN, RELEASE
from streamboost.errors import ModelFileError
from streamboost.losses.base import MAE, RMSE, Measure
from streamboost.metrics.curve import Curve
from streamboost.metrics.naive import CLASSES, LAST, USUAL, Naive
from streamboost.metrics.ranking import BINS, count_scores, ranking_metrics, score_outcomes

LEAST_PROBABILITY = 1e-15
OUTCOMES = 2000


class Metrics:
    """A regression's first measure is its `headline`, which the baselines get too. A loss may bring its own."""

    def __init__(
        self, classify: bool, measures: Sequence[Measure] = (RMSE, MAE), intervals: bool = False, labelled: bool = True
    ) -> None:
        self.classify, self.measures, self.labelled = classify, measures, labelled
        own = (
            [("accuracy", float), ("log_loss", float)] if classify else [(each.name, each.finish) for each in measures]
        )
        self.headline, finish = own[0]
        rivals = ("{}_without_tracker", "majority_{}" if classify else "mean_{}", "last_label_{}")
        self._series = [*own, *((name.format(self.headline), finish) for name in rivals * labelled)]
        self._series += [("coverage", float), ("interval_width", float)] * intervals
        self._curve = Curve(1 + len(self._series))  # the first sum is of the weights
        self._histogram = np.zeros((2, BINS if classify else 0))
        self._outcomes = np.zeros((OUTCOMES, 3))  # a ring: see `outcomes`
        self.naive = Naive(classify)
        self._followers: list[Metrics] = []

    @contextmanager
    def shared_with(self, follower: "Metrics") -> Iterator[None]:
        """Meanwhile `follower` gets every judgement too, and so has the metrics of part of a run."""
        self._followers.append(follower)
        try:
            yield
        finally:
            self._followers.remove(follower)

    @property
    def judged(self) -> int:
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
        """Judge the steps that learn. `n_classes` were known before the steps, and `learned` counts them too."""
        learns = (steps["action"] == LEARN) | (steps["action"] == RELEASE)
        with np.errstate(over="ignore", invalid="ignore"):
            forecasts = self.naive.forecasts(steps, learns, n_classes)
            if not len(forecasts):
                return
            labels, weights = steps["label"], steps["weight"]
            if len(forecasts) < len(steps):
                labels, weights, tracked, steady = labels[learns], weights[learns], tracked[learns], steady[learns]
            if self.classify:
                terms = [
                    np.ones(len(labels)),
                    *self._class_terms(labels.astype(np.intp), weights, tracked, steady, forecasts),
                ]
            else:
                terms = self._number_terms(labels, tracked, steady, forecasts)
            if bounds is not None:  # a record that had no interval yet counts as a miss
                lower, upper = bounds[learns].T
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
        rivals = (steady, *forecasts.T[[USUAL, LAST]]) if self.labelled else ()
        return terms + [self.measures[0].term(labels, each) for each in rivals]

    def _keep_outcomes(self, predictions: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> None:
        end, last = self.judged + len(weights), slice(-OUTCOMES, None)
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
            given = np.where(foreseen, given, np.where(known > 0, 1 / (self.judged + rows + 2), 0.5))
        if tracked.shape[1] == 2:
            for each in (self, *self._followers):
                count_scores(each._histogram, np.minimum(codes, 1), tracked[:, 1], weights)
        return [
            (tracked.argmax(axis=1) == codes) & foreseen,
            -np.log(np.maximum(given, LEAST_PROBABILITY)),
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
        curve, naive = self._curve, self.naive
        return {
            "count": np.array([curve.count], float),
            "sums": curve.sums,
            "positions": curve.positions,
            "recent": curve.recent,
            "histogram": self._histogram,
            "outcomes": self._outcomes,
            "latest": naive.latest,
            "tally": naive.tally,
            "held": naive.held,
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, blank in self.to_arrays().items():
            array, grows = arrays.get(name), name == "held" or (name == "tally" and self.classify)
            if array is None or array.dtype != blank.dtype or array.ndim != blank.ndim:
                raise ModelFileError(f"its metrics lack {name}")
            if array.shape[grows:] != blank.shape[grows:] or len(array) < len(blank):
                raise ModelFileError(f"its metrics have {name} of the wrong shape")
        counts = np.concatenate([arrays["count"], arrays["positions"]])
        negative = self.labelled and ((arrays["sums"] < 0).any() or (arrays["recent"] < 0).any())
        if negative or not ((counts >= 0) & (counts < 2**62)).all():
            raise ModelFileError("its metrics are out of range")
        curve, naive = self._curve, self.naive
        curve.count, self._histogram = int(arrays["count"][0]), arrays["histogram"]
        self._outcomes = arrays["outcomes"]
        curve.sums, curve.positions, curve.recent = arrays["sums"], arrays["positions"], arrays["recent"]
        naive.latest, naive.tally, naive.held = arrays["latest"], arrays["tally"], arrays["held"]


def among_known(probabilities: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each row's probabilities among its first `known` classes. With none, the first two are equally likely."""
    width = probabilities.shape[1]
    shares = np.maximum(probabilities, 1e-300) * (np.arange(width) < known[:, None])
    shares[known == 0, :2] = 1
    return np.where(known[:, None] < width, shares / shares.sum(axis=1, keepdims=True), probabilities)
