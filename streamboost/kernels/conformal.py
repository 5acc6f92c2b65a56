"""Adaptive conformal intervals: quantiles of recent residuals, at a level that every hit and miss corrects."""

import numpy as np

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import HOLD, RELEASE, Array

WINDOW = 1000
RATE = 0.05  # of the correction, as a share of the misses that are allowed
PATIENCE = 100.0  # labels later than this many others correct more gently, or the level would swing
COVERAGE = np.dtype([("seen", "i8"), ("weight", "f8"), ("allowed", "f8"), ("level", "f8")])
LOW, HIGH, SEEN = 0, 1, 2


@helper
def replace_in_order(ordered: Array, size: int, old: float, new: float) -> None:
    """Put `new` in the place of `old` among the first `size`, and move it to where it belongs."""
    at, top = 0, size - 1
    while at < top:
        middle = (at + top) // 2
        at, top = (middle + 1, top) if ordered[middle] < old else (at, middle)
    while at > 0 and ordered[at - 1] > new:
        ordered[at], at = ordered[at - 1], at - 1
    while at < size - 1 and ordered[at + 1] < new:
        ordered[at], at = ordered[at + 1], at + 1
    ordered[at] = new


@kernel
def follow_residuals(
    coverages: Array, ring: Array, ordered: Array, held: Array, steps: Array, residuals: Array, made: Array
) -> None:
    """Write each step's interval to `made`, and then learn its residuals, tracked and steady, unless they are NaN.

    A late label is judged against the interval that its record was given. Unused places in the window are infinite.
    """
    coverage = coverages[0]
    for at in range(len(steps)):
        step, size, given = steps[at], min(coverage.seen, WINDOW), made[at]
        if step.action == RELEASE:
            given[LOW], given[HIGH], given[SEEN] = held[step.slot, LOW], held[step.slot, HIGH], held[step.slot, SEEN]
        else:
            given[LOW], given[HIGH], given[SEEN] = np.nan, np.nan, coverage.seen
            if size >= min(2 / coverage.allowed - 1, WINDOW):
                outside = min(max(int(coverage.level * (size + 1) / 2) - 1, 0), (size - 1) // 2)
                given[LOW], given[HIGH] = ordered[outside], ordered[size - 1 - outside]
        if step.action == HOLD:
            held[step.slot, LOW], held[step.slot, HIGH], held[step.slot, SEEN] = given[LOW], given[HIGH], given[SEEN]
        residual, place = residuals[at, 0], coverage.seen % WINDOW
        if np.isnan(residual):
            continue
        coverage.seen, coverage.weight = coverage.seen + 1, coverage.weight + step.weight
        if not np.isnan(given[LOW]):
            weight = min(step.weight * coverage.seen / coverage.weight, 10.0)
            rate = RATE * coverage.allowed * weight * min(1.0, PATIENCE / max(coverage.seen - given[SEEN], 1.0))
            missed = not given[LOW] <= residual <= given[HIGH]
            coverage.level = min(max(coverage.level + rate * (coverage.allowed - missed), -coverage.allowed), 1.0)
        replace_in_order(ordered, min(size + 1, WINDOW), ring[0, place], residual)
        ring[0, place], ring[1, place] = residual, residuals[at, 1]
