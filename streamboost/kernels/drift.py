"""The drift alarm: has the trees' test-then-train loss risen?"""

import numpy as np

from streamboost.kernels.counters import DriftCounters
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import BUCKET, N_BUCKETS, Array
from streamboost.kernels.simd import u

STANDARD_ERRORS = 6.0
SKEW = 1.8  # bursts of loss are rarer and larger than a normal variable's, so autocorrelation counts for more
MIN_RISE = 0.02  # in nats, which for a regression is twice that share of its loss


@helper
def window_moments(losses: Array, end: int, size: int) -> tuple[float, float]:
    """The loss's mean and variance over `size` buckets."""
    total = squares = 0.0
    for bucket in range(u(end - size), u(end)):
        total, squares = total + losses[bucket % u(N_BUCKETS), 0], squares + losses[bucket % u(N_BUCKETS), 1]
    mean = total / (size * BUCKET)
    return mean, squares / (size * BUCKET) - mean**2


@helper
def measure_autocorrelation(counters: DriftCounters, losses: Array) -> None:
    """Losses that move together carry less evidence than as many independent ones. Track by what factor.

    Neighbouring buckets are compared, and the result is capped, so that a real change hardly counts.
    """
    end = counters.monitored // BUCKET
    if end >= 3:
        new, new_variance = window_moments(losses, end, 1)
        old, old_variance = window_moments(losses, end - 2, 1)
        variance = (new_variance + old_variance) / 2 + (new - old) ** 2 / 4
        ratio = BUCKET * (new - old) ** 2 / 2 / variance if variance > 0 else 1.0
        known = counters.autocorrelation
        counters.autocorrelation += max(0.02, 1 / (end + 8)) * (min(ratio, 8 * (1 + known)) - 1 - known)


@helper
def worst_window(counters: DriftCounters, losses: Array, horizon: int, classifies: int) -> int:
    """The number of recent records whose loss rose most significantly, or 0."""
    end, known = counters.monitored // BUCKET, min(horizon, counters.monitored, BUCKET * (N_BUCKETS - 1)) // BUCKET
    worst, worst_z, size, inflation = 0, STANDARD_ERRORS, 1, max(1.0, 1 + counters.autocorrelation) ** SKEW
    while 2 * size <= known and end % max(size // 8, 1) == 0:
        before = min(8 * size, known - size)
        new, new_variance = window_moments(losses, end, size)
        old, old_variance = window_moments(losses, end - size, before)
        variance = inflation * (size * new_variance + before * old_variance) / (size + before)
        error = np.sqrt(variance * (1 / size + 1 / before) / BUCKET)
        if new - old > max(worst_z * error, MIN_RISE * (1.0 if classifies else 2 * old)) and error > 0:
            worst, worst_z = size * BUCKET, (new - old) / error
        size *= 2
    return worst


@helper
def monitor_loss(counters: DriftCounters, losses: Array, incurred: float, horizon: int, classifies: int) -> None:
    bucket = u(counters.monitored // BUCKET) % u(N_BUCKETS)
    if counters.monitored % BUCKET == 0:
        losses[bucket, 0] = losses[bucket, 1] = 0.0
    losses[bucket, 0] += incurred
    losses[bucket, 1] += incurred * incurred
    counters.monitored += 1
    if counters.monitored % BUCKET == 0:
        counters.alarm = max(counters.alarm, worst_window(counters, losses, horizon, classifies))
        measure_autocorrelation(counters, losses)
