"""What the order of two classes' scores says. A histogram is (2, bins): each class's weight by log-odds."""

import numpy as np

from streamboost.kernels.scoring import BINS, REACH

THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def exact_histogram(codes: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With a bin for each distinct score. `second` is each record's probability of the class with code 1."""
    scores, bins = np.unique(second, return_inverse=True)
    return np.bincount(codes.astype(np.intp) * len(scores) + bins, weights, 2 * len(scores)).reshape(2, -1)


def _from_the_top(histogram: np.ndarray, positive_code: int) -> np.ndarray:
    """Negatives and positives, from the most positive score down."""
    return histogram[:, ::-1] if positive_code else histogram[::-1]


def ranking_metrics(histogram: np.ndarray, positive_code: int) -> dict[str, float | None]:
    negatives, positives = _from_the_top(histogram, positive_code)
    found, false_alarms, (hits,) = positives.cumsum(), negatives.cumsum(), positives.nonzero()
    if not (len(hits) and false_alarms[-1]):
        return {"roc_auc": None, "average_precision": None}
    # Each is in shares, since a product of two weights could overflow.
    shares, found_there = positives[hits] / found[-1], found[hits]
    return {
        "roc_auc": float(np.add.reduce(negatives / false_alarms[-1] * (found - positives / 2) / found[-1])),
        "average_precision": float(np.add.reduce(shares * found_there / (found_there + false_alarms[hits]))),
    }


def threshold_table(
    histogram: np.ndarray, positive_code: int, thresholds: tuple[float, ...] = THRESHOLDS
) -> list[dict[str, float]]:
    """For each threshold that raises any alert. It is rounded to the nearest edge of a bin."""
    false_alarms, found = _from_the_top(histogram, positive_code).cumsum(axis=1)
    odds = np.log(np.divide(thresholds, np.subtract(1, thresholds)))
    last_bins = np.rint((REACH - odds) * BINS / (2 * REACH)).astype(int) - 1
    alerts = found + false_alarms
    return [
        {
            "threshold": threshold,
            "alert_rate": float(alerts[at] / alerts[-1]),
            "precision": float(found[at] / alerts[at]),
            "recall": float(found[at] / found[-1]),
        }
        for threshold, at in zip(thresholds, last_bins, strict=True)
        if alerts[at] and found[-1]
    ]


def score_outcomes(histogram: np.ndarray, positive_code: int) -> np.ndarray:
    """For each bin: the probability given to the positive class, its actual share, and the weight."""
    odds, weights = ((np.arange(BINS) + 0.5) * (2 * REACH / BINS) - REACH) * (2 * positive_code - 1), histogram.sum(0)
    return np.column_stack([1 / (1 + np.exp(-odds)), histogram[positive_code] / np.where(weights, weights, 1), weights])
