"""A guard against wild labels in a regression."""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.layout import BUCKET, WARM_UP

WILD_DEVIATIONS, WILD_PEAKS = 20.0, 4.0
ABSURD = 50.0  # times the limit: such a label says nothing of how large a real one can be
MEMORY = 0.9999
LASTING = 3  # wild labels that agree, in a row, are a new level


@helper
def tame(clock: Any, label: float, expected: float) -> float:
    """Clip a label far beyond all recent ones. Standard deviations alone would clip every claim in a sparse cost."""
    if clock.learned == 0 and clock.translates:
        clock.level = label
    centre = clock.level + clock.centre
    limit, distance = max(WILD_DEVIATIONS * clock.spread**0.5, WILD_PEAKS * clock.peak), abs(label - centre)
    if distance > limit > 0 and clock.learned >= WARM_UP:
        agrees = clock.n_wild > 0 and abs(label - clock.wild_label) < limit
        clock.n_wild, clock.wild_label = clock.n_wild + 1 if agrees else 1, label
        if clock.n_wild >= LASTING and clock.translates:
            clock.level += label - expected
            clock.n_wild, clock.alarm = 0, BUCKET * clock.alarming
            return label
        unreal = distance > ABSURD * limit or (agrees and clock.translates)
        reach = min(clock.peak, 4 * clock.spread**0.5) if unreal else limit
        label, distance = centre + (reach if label > centre else -reach), reach
        if not (agrees and clock.translates):
            clock.peak = max(clock.peak, limit / 2)  # if the scale has changed, a few more such labels will show it
    else:
        clock.n_wild = 0
    rate = max(1 / (clock.learned + 1), 1 - MEMORY)
    clock.centre += rate * (label - centre)
    clock.spread += rate * (distance**2 - clock.spread)
    clock.peak = max(MEMORY * clock.peak, 0.0 if clock.n_wild > 1 and clock.translates else distance)
    return label
