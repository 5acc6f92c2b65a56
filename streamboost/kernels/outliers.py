"""A guard against wild labels in a regression, such as a sentinel of -9999 or a slip of the unit."""

import numpy as np

from streamboost.kernels.counters import LabelCounters
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import WARM_UP

WILD_DEVIATIONS, WILD_PEAKS = 20.0, 4.0
ABSURD = 50.0  # times the limit: no tail is so heavy
MEMORY, WILD_MEMORY = 0.9999, 0.99999
PROMPT, LASTING = 3, 32  # wild labels that move the live forecast, and that move the model
NEGLIGIBLE = 1e-6  # the weight of a record whose label is not believed, beside the others'
MAX_LEVEL = 1e13  # taking a larger sentinel from ordinary labels would round them away


@helper
def doubt(counters: LabelCounters, label: float, expected: float, distance: float, limit: float) -> bool:
    """Count a wild label, and return whether it is still to be doubted.

    LASTING in a row that agree are a new level. As many that do not, or as many separate runs, are a new scale.
    Until then only the live forecast follows, and not even that if the labels are one value, as sentinels are.
    """
    repeats = abs(label) == abs(counters.wild_label)
    agrees = counters.n_wild > 0 and abs(label - counters.wild_label) < limit
    counters.n_wild, counters.n_agreeing = counters.n_wild + 1, counters.n_agreeing + 1 if agrees else 1
    counters.wild_runs += counters.n_wild == 1 and not (repeats and distance > ABSURD * limit)
    counters.wild_size += (np.log(distance) - counters.wild_size) * (0.25 if counters.wild_size else 1.0)
    counters.wild_label, is_level = label, counters.translates and counters.n_agreeing >= PROMPT
    counters.shift = label - expected if is_level and (counters.shift or not repeats) else 0.0
    if counters.n_wild < LASTING and counters.wild_runs < LASTING:
        return True
    if is_level:
        counters.level += label - expected
    else:
        counters.peak, counters.wild_runs = max(counters.peak, np.exp(counters.wild_size)), 0.0
    counters.n_wild, counters.shift = 0, 0.0
    return not is_level


@helper
def winsorise(counters: LabelCounters, learned: int, label: float, expected: float) -> float:
    """The label to learn: clipped if it is far beyond all recent ones, or NaN if it is too far to be believed.

    Standard deviations alone would clip every claim in a sparse cost. And where the tail is heavy, or not known
    yet because a few labels carry all the variance, a label is believed much further out.
    """
    if learned == 0 and counters.translates and abs(label) < MAX_LEVEL:
        counters.level = label
    centre, rate = counters.level + counters.centre, max(1 / (learned + 1), 1 - MEMORY)
    limit, distance = max(WILD_DEVIATIONS * counters.spread**0.5, WILD_PEAKS * counters.peak), abs(label - centre)
    if distance > limit > 0 and learned >= WARM_UP:
        carriers = max(counters.spread / (rate * counters.peak**2), 1.0)
        heaviness = counters.peak**2 / (25 * counters.spread)  # below 1 for a normal variable
        if distance > limit * min(max(heaviness, ABSURD / carriers**2), ABSURD):
            return np.nan if doubt(counters, label, expected, distance, limit) else label
        label, distance = centre + (limit if label > centre else -limit), limit
    counters.n_wild, counters.shift, counters.wild_runs = 0, 0.0, WILD_MEMORY * counters.wild_runs
    counters.centre += rate * (label - centre)
    counters.spread += rate * (distance**2 - counters.spread)
    counters.peak = max(MEMORY * counters.peak, distance)
    return label
