"""Adaptive conformal intervals: quantiles of recent residuals, at a level that every hit and miss corrects."""

import numpy as np

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import HOLD, RELEASE, Array

WINDOW = 1000
RATE = 0.05  # of the correction, as a share of the misses that are allowed
PATIENCE = 100.0  # labels later than this many others correct more gently, or the level would swing
LEDGER = np.dtype([("seen", "i8"), ("weight", "f8"), ("allowed", "f8"), ("level", "f8")])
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
    ledgers: Array, ring: Array, ordered: Array, held: Array, steps: Array, residuals: Array, made: Array
) -> None:
    """Write each step's interval to `made`, and then learn its residuals, tracked and steady, unless they are NaN.

    A late label is judged against the interval that its record was given. Unused places in the window are infinite.
    """
    ledger = ledgers[0]
    for at in range(len(steps)):
        step, size, given = steps[at], min(ledger.seen, WINDOW), made[at]
        if step.action == RELEASE:
            given[LOW], given[HIGH], given[SEEN] = held[step.slot, LOW], held[step.slot, HIGH], held[step.slot, SEEN]
        else:
            given[LOW], given[HIGH], given[SEEN] = np.nan, np.nan, ledger.seen
            if size >= min(2 / ledger.allowed - 1, WINDOW):
                outside = min(max(int(ledger.level * (size + 1) / 2) - 1, 0), (size - 1) // 2)
                given[LOW], given[HIGH] = ordered[outside], ordered[size - 1 - outside]
        if step.action == HOLD:
            held[step.slot, LOW], held[step.slot, HIGH], held[step.slot, SEEN] = given[LOW], given[HIGH], given[SEEN]
        residual, place = residuals[at, 0], ledger.seen % WINDOW
        if np.isnan(residual):
            continue
        ledger.seen, ledger.weight = ledger.seen + 1, ledger.weight + step.weight
        if not np.isnan(given[LOW]):
            weight = min(step.weight * ledger.seen / ledger.weight, 10.0)
            rate = RATE * ledger.allowed * weight * min(1.0, PATIENCE / max(ledger.seen - given[SEEN], 1.0))
            missed = not given[LOW] <= residual <= given[HIGH]
            ledger.level = min(max(ledger.level + rate * (ledger.allowed - missed), -ledger.allowed), 1.0)
        replace_in_order(ordered, min(size + 1, WINDOW), ring[0, place], residual)
        ring[0, place], ring[1, place] = residual, residuals[at, 1]
