"""A guard against wild labels in a regression."""

from typing import Any

from streamboost.kernels.jit import helper

WILD_DEVIATIONS, WILD_PEAKS = 20.0, 4.0
MEMORY = 0.9999


@helper
def tame(clock: Any, label: float) -> float:
    """Clip a label far beyond all recent ones. Standard deviations alone would clip every claim in a sparse cost."""
    if clock.learned == 0 and clock.translates:
        clock.level = label
    centre = clock.level + clock.centre
    limit, distance = max(WILD_DEVIATIONS * clock.spread**0.5, WILD_PEAKS * clock.peak), abs(label - centre)
    if distance > limit > 0 and clock.learned >= 8:
        label, distance = centre + (limit if label > centre else -limit), limit
    rate = max(1 / (clock.learned + 1), 1 - MEMORY)
    clock.centre += rate * (label - centre)
    clock.spread += rate * (distance**2 - clock.spread)
    clock.peak = max(MEMORY * clock.peak, distance)
    return label
