"""The tracker's costly parts rest while the predictions have no use for them.

A part's use is how far the recent loss would rise if its weights went to 0, in units of the noise. On a long horizon,
a part of little use rests for seven spells in eight. The eighth lets it show that it has become useful, and an alarm
wakes it at once. At rest, the neighbours are not searched for, and a linear model learns from one label in eight.
"""

from streamboost.kernels.counters import Counters
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import (
    BUCKET,
    LINEAR,
    NEAR_LABELS,
    PLANE,
    SECOND_OPINION,
    SIGNALS,
    Array,
    TrackerArrays,
)
from streamboost.kernels.tracker.blend import COEFFICIENTS, HESSIAN, noise_of

LINEAR_PART, PLANE_PART, NEIGHBOURS_PART = 1, 2, 4
NEIGHBOUR_SIGNALS = 2**SIGNALS - 2**NEAR_LABELS  # a bit for each
SPELL, ONE_IN = 2048, 8  # the first in labels
LEAST_HORIZON = 32_768  # on a shorter one, a part of little use still saves up to 1% of the mistakes
LITTLE_USE = 1.5


@helper
def use_of(model: Array, members: int) -> float:
    """`members` has a bit for each of the part's weights."""
    total = 0.0
    for row in range(model.shape[1]):
        for other in range(model.shape[1] * (members >> row & 1)):
            pair = model[COEFFICIENTS, row] * model[COEFFICIENTS, other] * (members >> other & 1)
            total += pair * model[HESSIAN + row, other]
    return total


@helper
def review_parts(counters: Counters, tracker: TrackerArrays) -> None:
    own, bar, learned = counters.tracker, LITTLE_USE * noise_of(counters), counters.history.learned
    if min(counters.stream.horizon, own.tracked) < LEAST_HORIZON or learned // SPELL % ONE_IN == 0:
        own.resting = 0
    elif learned % BUCKET == 0:
        of_neighbours = NEIGHBOUR_SIGNALS | counters.labels.classifies << SECOND_OPINION
        own.resting = LINEAR_PART * (use_of(tracker.blend, 1 << LINEAR) < bar)
        own.resting |= PLANE_PART * (use_of(tracker.mix, 1 << PLANE) < bar)
        own.resting |= NEIGHBOURS_PART * (use_of(tracker.blend, of_neighbours) < bar)


@helper
def labels_per_lesson(counters: Counters, part: int) -> int:
    return ONE_IN if counters.tracker.resting & part else 1
