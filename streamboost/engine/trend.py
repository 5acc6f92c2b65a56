"""A steady trend in the labels, which trees cannot follow, is taken out beneath them."""

import numpy as np

from streamboost.engine.booster import Booster

STRETCHES = 8
STRAIGHTNESS = 0.9  # the R² of a line through the stretches' means. A step reaches 0.76 at most.


def follow_trend(booster: Booster, n: int) -> None:
    """Set the slope of the level from the last `n` rows, and restate the history's labels to match."""
    clock, rows, size = booster.clock, booster.history.rows, n // STRETCHES
    if size < 4:
        return
    end = booster.history.end
    recent = slice(end - size * STRETCHES, end)
    times = (np.arange(STRETCHES) - (STRETCHES - 1) / 2) * size
    means = (rows.labels[recent] - rows.sums[recent, 0]).reshape(STRETCHES, size).mean(axis=1) + clock["slope"] * times
    means -= means.mean()
    slope = (means * times).sum() / (times * times).sum()
    if not slope * (means * times).sum() > STRAIGHTNESS * (means * means).sum():
        slope = 0.0
    if change := slope - clock["slope"]:
        kept, middle = booster.history.kept, (recent.start + end - 1) / 2
        rows.labels[kept] -= change * (np.arange(kept.start, end) - middle)
        clock["level"] += change * (end - middle)
        clock["slope"] = slope
