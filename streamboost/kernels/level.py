"""A guard against wild labels in a regression, such as a sentinel of -9999 or a slip of the unit."""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.layout import BUCKET, WARM_UP

WILD_DEVIATIONS, WILD_PEAKS = 20.0, 4.0
ABSURD = 50.0  # times the limit: no tail is so heavy
MEMORY, WILD_MEMORY = 0.9999, 0.99999
PROMPT, LASTING = 3, 32  # wild labels that move the live forecast, and that move the model
NEGLIGIBLE = 1e-6  # the weight of a record whose label is not believed, beside the others'
MAX_LEVEL = 1e13  # taking a larger sentinel from ordinary labels would round them away


@helper
def doubt(clock: Any, label: float, expected: float, distance: float, limit: float) -> bool:
    """Count a wild label, and return whether it is still to be doubted.

    LASTING in a row that agree are a new level. As many that do not, or as many separate runs, are a new scale.
    Until then only the live forecast follows, and not even that if the labels are one value, as sentinels are.
    """
    repeats = abs(label) == abs(clock.wild_label)
    agrees = clock.n_wild > 0 and abs(label - clock.wild_label) < limit
    clock.n_wild, clock.n_agreeing = clock.n_wild + 1, clock.n_agreeing + 1 if agrees else 1
    clock.wild_runs += clock.n_wild == 1 and not (repeats and distance > ABSURD * limit)
    clock.wild_size += (np.log(distance) - clock.wild_size) * (0.25 if clock.wild_size else 1.0)
    clock.wild_label, is_level = label, clock.translates and clock.n_agreeing >= PROMPT
    clock.shift = label - expected if is_level and (clock.shift or not repeats) else 0.0
    if clock.n_wild < LASTING and clock.wild_runs < LASTING:
        return True
    if is_level:
        clock.level, clock.alarm = clock.level + (label - expected), BUCKET * clock.alarming
    else:
        clock.peak, clock.wild_runs = max(clock.peak, np.exp(clock.wild_size)), 0.0
    clock.n_wild, clock.shift = 0, 0.0
    return not is_level


@helper
def tame(clock: Any, label: float, expected: float) -> float:
    """The label to learn: clipped if it is far beyond all recent ones, or NaN if it is too far to be believed.

    Standard deviations alone would clip every claim in a sparse cost. And where the tail is heavy, or not known
    yet because a few labels carry all the variance, a label is believed much further out.
    """
    if clock.learned == 0 and clock.translates and abs(label) < MAX_LEVEL:
        clock.level = label
    centre, rate = clock.level + clock.centre, max(1 / (clock.learned + 1), 1 - MEMORY)
    limit, distance = max(WILD_DEVIATIONS * clock.spread**0.5, WILD_PEAKS * clock.peak), abs(label - centre)
    if distance > limit > 0 and clock.learned >= WARM_UP:
        carriers = max(clock.spread / (rate * clock.peak**2), 1.0)
        heaviness = clock.peak**2 / (25 * clock.spread)  # below 1 for a normal variable
        if distance > limit * min(max(heaviness, ABSURD / carriers**2), ABSURD):
            return np.nan if doubt(clock, label, expected, distance, limit) else label
        label, distance = centre + (limit if label > centre else -limit), limit
    clock.n_wild, clock.shift, clock.wild_runs = 0, 0.0, WILD_MEMORY * clock.wild_runs
    clock.centre += rate * (label - centre)
    clock.spread += rate * (distance**2 - clock.spread)
    clock.peak = max(MEMORY * clock.peak, distance)
    return label
