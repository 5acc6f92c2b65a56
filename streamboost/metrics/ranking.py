"""ROC AUC and average precision of two classes, from a histogram of their log-odds."""

import numpy as np

BINS, REACH = 4096, 16.0  # so scores within 0.008 of each other may tie


def count_scores(histogram: np.ndarray, codes: np.ndarray, second: np.ndarray, weights: np.ndarray) -> None:
    """`histogram` is (2, BINS), and `second` is each record's probability of the class with code 1."""
    odds = np.log((second + 1e-300) / (1 - second + 1e-300))
    bins = np.minimum(np.maximum((odds + REACH) * (BINS / (2 * REACH)), 0), BINS - 1).astype(np.intp)
    np.add.at(histogram.reshape(-1), codes * BINS + bins, weights)


def score_outcomes(histogram: np.ndarray, positive_code: int) -> np.ndarray:
    """For each bin: the probability given to the positive class, its actual share, and the weight."""
    odds, weights = ((np.arange(BINS) + 0.5) * (2 * REACH / BINS) - REACH) * (2 * positive_code - 1), histogram.sum(0)
    return np.column_stack([1 / (1 + np.exp(-odds)), histogram[positive_code] / np.where(weights, weights, 1), weights])


def ranking_metrics(histogram: np.ndarray, positive_code: int) -> dict[str, float | None]:
    negatives, positives = histogram[:, ::-1] if positive_code else histogram[::-1]  # from the most positive score
    if not (positives.any() and negatives.any()):
        return {"roc_auc": None, "average_precision": None}
    found, false_alarms = positives.cumsum(), negatives.cumsum()
    hit = positives > 0
    return {
        "roc_auc": float((negatives / false_alarms[-1] * (found - positives / 2) / found[-1]).sum()),
        "average_precision": float((positives[hit] / found[-1] * found[hit] / (found + false_alarms)[hit]).sum()),
    }
