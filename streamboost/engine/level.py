"""Keeping regression labels on a footing that trees can learn from: no wild outlier, and no steady trend."""

import numpy as np

from streamboost.engine.arrays import require
from streamboost.engine.history import History
from streamboost.kernels.counters import LabelCounters
from streamboost.kernels.layout import Array
from streamboost.kernels.outliers import LASTING, MAX_LEVEL
from streamboost.losses.base import Traits

STRETCHES = 8
STRAIGHTNESS = 0.9  # the R² of a line through the stretches' means. A step reaches 0.76 at most.
LONELY = 50  # a label so many times further out than the next is taken for a fault


def replace_wild_labels(labels: Array) -> Array:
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


class Level:
    """What is taken from a regression's labels before they enter the history. Under other losses it stays 0."""

    def __init__(self, counters: LabelCounters, traits: Traits) -> None:
        self.counters = counters
        counters.translates, counters.classifies = traits.translates, traits.classifies

    @property
    def value(self) -> float:
        return self.counters.level

    def rise(self, amount: float) -> float:
        """Returns the rise, which is none if the amount may be a sentinel that would round other labels away."""
        amount *= abs(amount) < MAX_LEVEL
        self.counters.level += amount
        return amount

    def stop_trend(self) -> None:
        self.counters.slope = 0.0

    def recompute_spread(self, labels: Array) -> None:
        counters = self.counters
        counters.centre, counters.spread = labels.mean(), labels.var()
        counters.peak = np.abs(labels - counters.centre).max()

    def follow_trend(self, history: History, n: int) -> None:
        """Set the slope from the last `n` rows, and restate the history's labels to match."""
        counters, rows, end, size = self.counters, history.rows, history.end, n // STRETCHES
        if size < 4:
            return
        recent = slice(end - size * STRETCHES, end)
        times = (np.arange(STRETCHES) - (STRETCHES - 1) / 2) * size
        residuals = (rows.labels[recent] - rows.sums[recent, 0]).reshape(STRETCHES, size)
        means = residuals.mean(axis=1) + counters.slope * times
        means -= means.mean()
        slope = (means * times).sum() / (times * times).sum()
        if not slope * (means * times).sum() > STRAIGHTNESS * (means * means).sum():
            slope = 0.0
        if change := slope - counters.slope:
            kept, middle = history.kept, (recent.start + end - 1) / 2
            rows.labels[kept] -= change * (np.arange(kept.start, end) - middle)
            counters.level += change * (end - middle)
            counters.slope = slope

    def check(self, traits: Traits) -> None:
        """After a restore."""
        counters = self.counters
        saved = counters.translates, counters.classifies
        require(saved == (traits.translates, traits.classifies), "the loss does not fit")
        require(counters.translates or counters.level == counters.slope == 0, "this loss has no level")
