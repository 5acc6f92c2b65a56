"""The drift alarm: has the trees' test-then-train loss risen?"""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.layout import BUCKET, N_BUCKETS, Array
from streamboost.kernels.numerics import u

STANDARD_ERRORS = 6.0
SKEW = 1.8  # bursts of loss are rarer and larger than a normal variable's, so the echo counts for more
LEAST_RISE = 0.02  # in nats, which for a regression is twice that share of its loss


@helper
def window_moments(losses: Array, end: int, size: int) -> tuple[float, float]:
    """The loss's mean and variance over `size` buckets."""
    total = squares = 0.0
    for bucket in range(u(end - size), u(end)):
        total, squares = total + losses[bucket % u(N_BUCKETS), 0], squares + losses[bucket % u(N_BUCKETS), 1]
    mean = total / (size * BUCKET)
    return mean, squares / (size * BUCKET) - mean**2


@helper
def measure_echo(clock: Any, losses: Array) -> None:
    """Losses that move together carry less evidence than as many independent ones. Track by what factor.

    Neighbouring buckets are compared, and the result is capped, so that a real change hardly counts.
    """
    end = clock.watched // BUCKET
    if end >= 3:
        new, new_variance = window_moments(losses, end, 1)
        old, old_variance = window_moments(losses, end - 2, 1)
        variance = (new_variance + old_variance) / 2 + (new - old) ** 2 / 4
        ratio = BUCKET * (new - old) ** 2 / 2 / variance if variance > 0 else 1.0
        clock.echo += max(0.02, 1 / (end + 8)) * (min(ratio, 8 * (1 + clock.echo)) - 1 - clock.echo)


@helper
def worst_window(clock: Any, losses: Array) -> int:
    """The number of recent records whose loss rose most significantly, or 0."""
    end, known = clock.watched // BUCKET, min(clock.horizon, clock.watched, BUCKET * (N_BUCKETS - 1)) // BUCKET
    worst, worst_z, size, inflation = 0, STANDARD_ERRORS, 1, max(1.0, 1 + clock.echo) ** SKEW
    while 2 * size <= known and end % max(size // 8, 1) == 0:
        before = min(8 * size, known - size)
        new, new_variance = window_moments(losses, end, size)
        old, old_variance = window_moments(losses, end - size, before)
        variance = inflation * (size * new_variance + before * old_variance) / (size + before)
        error = np.sqrt(variance * (1 / size + 1 / before) / BUCKET)
        if new - old > max(worst_z * error, LEAST_RISE * (1.0 if clock.classifies else 2 * old)) and error > 0:
            worst, worst_z = size * BUCKET, (new - old) / error
        size *= 2
    return worst


@helper
def watch(clock: Any, losses: Array, suffered: float) -> None:
    bucket = u(clock.watched // BUCKET) % u(N_BUCKETS)
    if clock.watched % BUCKET == 0:
        losses[bucket, 0] = losses[bucket, 1] = 0.0
    losses[bucket, 0] += suffered
    losses[bucket, 1] += suffered * suffered
    clock.watched += 1
    if clock.watched % BUCKET == 0:
        clock.alarm = max(clock.alarm, worst_window(clock, losses))
        measure_echo(clock, losses)
