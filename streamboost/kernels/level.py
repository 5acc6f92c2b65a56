"""A running level beneath the trees, and a guard against wild labels, for losses that see only label − score."""

from typing import Any

from streamboost.kernels.jit import helper

WILD_DEVIATIONS, WILD_PEAKS = 20.0, 4.0
PEAK_MEMORY = 0.9999


@helper
def tame(clock: Any, label: float) -> float:
    """Clip a label far beyond all recent ones. Standard deviations alone would clip every claim in a sparse cost."""
    if clock.learned == 0:
        clock.level = label
    limit, distance = max(WILD_DEVIATIONS * clock.spread**0.5, WILD_PEAKS * clock.peak), abs(label - clock.level)
    if distance > limit > 0 and clock.learned >= 8:
        label, distance = clock.level + (limit if label > clock.level else -limit), limit
    clock.spread += max(1 / (clock.learned + 1), 1 - PEAK_MEMORY) * (distance**2 - clock.spread)
    clock.peak = max(PEAK_MEMORY * clock.peak, distance)
    return label


@helper
def follow(clock: Any, pull: float) -> None:
    """Holt's smoothing, with gains that start as those of a least-squares line and then settle."""
    gain = max(clock.k[17], 4 / (clock.learned + clock.k[18]))
    clock.slope += clock.k[19] * gain * gain * pull
    clock.level += gain * pull + clock.slope
