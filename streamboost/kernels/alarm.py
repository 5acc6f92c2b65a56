"""The drift alarm: has the trees' test-then-train loss risen?"""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.layout import BUCKET, N_BUCKETS, Array
from streamboost.kernels.numerics import u


@helper
def window_moments(losses: Array, end: int, size: int) -> tuple[float, float, float, float]:
    """Over `size` buckets: the loss's mean and variance, and the variance and lag-1 covariance of the buckets' means."""
    total = squares = between = lagged = previous = 0.0
    origin = losses[u(end - 1) % u(N_BUCKETS), 0]
    for bucket in range(u(end - size), u(end)):
        value = losses[bucket % u(N_BUCKETS), 0] - origin
        total, squares = total + value, squares + losses[bucket % u(N_BUCKETS), 1]
        between, lagged, previous = between + value * value, lagged + value * previous, value
    centre = total / size
    mean = (centre + origin) / BUCKET
    between, lagged = between / size - centre**2, lagged / size - centre**2
    return mean, squares / (size * BUCKET) - mean**2, between / BUCKET**2, lagged / BUCKET**2


@helper
def worst_window(clock: Any, losses: Array, classifies: bool) -> int:
    """The number of recent records whose loss rose most significantly, or 0."""
    end, known = clock.watched // BUCKET, min(clock.horizon, clock.watched, BUCKET * (N_BUCKETS - 1)) // BUCKET
    worst, worst_z, size = 0, clock.k[0], 1
    while 2 * size <= known and end % max(size // 8, 1) == 0:
        before = min(8 * size, known - size)
        new, new_variance, _, _ = window_moments(losses, end, size)
        old, old_variance, between, lagged = window_moments(losses, end - size, before)
        variance = (size * new_variance + before * old_variance) / (size + before) / BUCKET
        if before >= 4 and old_variance > 0 and between > 0:
            # Losses that move together carry less evidence than as many independent ones.
            echo = min(max(lagged / between, 0.0), 0.9)
            variance *= max(1.0, between * BUCKET / old_variance * (1 + echo) / (1 - echo)) ** clock.k[1]
        error = np.sqrt(variance * (1 / size + 1 / before))
        if new - old > max(worst_z * error, 0.02 if classifies else 0.04 * old) and error > 0:
            worst, worst_z = size * BUCKET, (new - old) / error
        size *= 2
    return worst


@helper
def watch(clock: Any, losses: Array, suffered: float, classifies: bool) -> None:
    bucket = u(clock.watched // BUCKET) % u(N_BUCKETS)
    if clock.watched % BUCKET == 0:
        losses[bucket, 0] = losses[bucket, 1] = 0.0
    losses[bucket, 0] += suffered
    losses[bucket, 1] += suffered * suffered
    clock.watched += 1
    if clock.watched % BUCKET == 0:
        clock.alarm = worst_window(clock, losses, classifies)
