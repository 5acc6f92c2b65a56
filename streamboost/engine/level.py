"""Keeping regression labels on a footing that trees can learn from: no wild outlier, and no steady trend."""

import numpy as np

from streamboost.engine.booster import Booster
from streamboost.kernels.layout import Array
from streamboost.kernels.level import LASTING

STRETCHES = 8
STRAIGHTNESS = 0.9  # the R² of a line through the stretches' means. A step reaches 0.76 at most.
LONELY = 50  # a label so many times further out than the next is taken for a fault


def tame_labels(labels: Array) -> Array:
    """Put the median in place of the few labels that lie far beyond all the others. Returns which they were."""
    if len(labels) < 4:
        return np.zeros(len(labels), bool)
    middle = np.median(labels[:4096])
    distances = np.abs(labels - middle)
    # The others must show a scale of their own: the zeros of a cost say nothing of how large a claim can be.
    n_top = min((len(labels) + 1) // 2, LASTING, max(int(np.count_nonzero(distances)) - 2, 1))
    top = np.sort(np.partition(distances, -n_top)[-n_top:])
    wild = distances > top[:-1][top[1:] > LONELY * top[:-1]].min(initial=np.inf)
    labels[wild] = middle
    return wild


def follow_trend(booster: Booster, n: int) -> None:
    """Set the slope of the level from the last `n` rows, and restate the history's labels to match."""
    clock, rows, size = booster.clock, booster.history.rows, n // STRETCHES
    if size < 4:
        return
    end = booster.history.end
    recent = slice(end - size * STRETCHES, end)
    times = (np.arange(STRETCHES) - (STRETCHES - 1) / 2) * size
    means = (rows.labels[recent] - rows.sums[recent, 0]).reshape(STRETCHES, size).mean(axis=1) + clock.slope * times
    means -= means.mean()
    slope = (means * times).sum() / (times * times).sum()
    if not slope * (means * times).sum() > STRAIGHTNESS * (means * means).sum():
        slope = 0.0
    if change := slope - clock.slope:
        kept, middle = booster.history.kept, (recent.start + end - 1) / 2
        rows.labels[kept] -= change * (np.arange(kept.start, end) - middle)
        clock.level += change * (end - middle)
        clock.slope = slope
