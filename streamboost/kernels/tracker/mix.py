"""The mix: a weighted mean of experts, each of which is a whole forecast.

The blend can add any multiple of a signal, so it is quick and can go far wrong. The mix is slow and safe. Its weights
are never negative and sum to 1, so a prediction lies among its experts'. They minimise the loss of the predictions
that were really made, over many delays. If a constant or an entity's last label would have done better, they go there.

That loss is kept as a quadratic, as the blend's is. A move takes weight from the expert whose slope is greatest, and
gives it to the one whose slope is least, as far as the curvature between them allows. With no ridge:

    weights   slopes    Hessian          the first gives the second      new weights
    1    0    2   -1    [[2 1] [1 6]]    (2 + 1) / (2 + 6 - 2 * 1)       0.5   0.5

A mean of log-odds understates a rare event, so two classes get an offset, as far as their score is such a mean.
"""

from typing import Any, NamedTuple

import numpy as np

from streamboost.kernels.counters import Counters
from streamboost.kernels.drift import HALF_LATE
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import (
    BLEND,
    BLENDED_SCORE,
    CONSTANT,
    CONSTANT_SCORE,
    EXPERTS,
    FIRST_ANCHOR,
    LAST_LABEL,
    N_ANCHORS,
    OFFSET,
    PLANE,
    PLANE_SCORE,
    REPEAT,
    STEADY,
    STEADY_SCORE,
    TREES,
    TREES_SCORE,
    Array,
    Outputs,
    Scratch,
    TrackerArrays,
)
from streamboost.kernels.loss import CompiledLoss, count_outputs, pick, target, to_means
from streamboost.kernels.simd import clip, load, store, u
from streamboost.kernels.tracker.blend import (
    COEFFICIENTS,
    HESSIAN,
    SETTLED,
    SLOPES,
    TURNS,
    bounded_derivatives,
    evaluate,
    noise_of,
    observe,
)

MIX_MEMORY, MIX_DELAYS, MIX_RIDGE = 20_000, 100, 8.0  # it remembers so many labels, and so many delays more
ROOM, RATIO_ROOM = 2.0, 0.1  # for the blend beyond the others: in standard deviations or log-odds, and for counts
MAX_PULL = 8.0  # where scores are logarithms


class Anchors(NamedTuple):
    """What a frozen predictor keeps of the mix. Its other experts are folded into its trees."""

    columns: Array  # (outputs, N_ANCHORS) int64, or -1
    weights: Array  # (N_ANCHORS,) float64
    constant: Array  # (outputs,) float64
    scale: Array  # (1,) SCALE: as in LabelCounters, and the offset that the intercept holds


SCALE = np.dtype([("translates", "i8"), ("classifies", "i8"), ("peak", "f8"), ("offset", "f8")])


@helper
def anchor_pull(
    loss: CompiledLoss, outputs: Outputs, scale: Any, anchor: int, value: float, constant: float, steady: float
) -> float:
    """How far an anchor's forecast is from the steady score. One that is missing has no opinion.

    The last anchor is a linear score, which counts from the constant. The others are on the scale of labels.
    """
    if value != value:
        return 0.0
    is_score = anchor == N_ANCHORS - 1
    if scale.translates:
        return clip(value + is_score * constant - steady, 2 * scale.peak)
    if is_score and scale.classifies:  # of many classes, it is the lead over the best of the others
        return clip((min(value, 0.0) if pick(outputs, 0, 1) else value + constant) - steady, MAX_PULL)
    usual = loss.mean(constant)
    return clip(loss.link(0.95 * max(value + is_score * usual, 0.0) + 0.05 * usual) - steady, MAX_PULL)


@helper
def borrowed(mix: Array) -> float:
    """The weight of the experts that are not fitted to the loss itself."""
    weights = mix[COEFFICIENTS]
    return 1 - weights[BLEND] - weights[PLANE] - weights[STEADY] - weights[TREES]


@helper
def restrain_blend(counters: Counters, gaps: Array) -> None:
    """After a peak whose labels came together, its signals are all large, and would count that peak twice."""
    low = high = 0.0
    for expert in range(STEADY, OFFSET):
        if expert != CONSTANT:
            low, high = min(low, gaps[expert]), max(high, gaps[expert])
    room = ROOM * noise_of(counters) ** 0.5 if counters.labels.translates or counters.labels.classifies else RATIO_ROOM
    gaps[BLEND] = min(max(gaps[BLEND], low - room), high + room)


@helper
def gather_experts(
    loss: CompiledLoss,
    outputs: Outputs,
    counters: Counters,
    tracker: TrackerArrays,
    output: int,
    record: Array,
    receipt: Array,
    gaps: Array,
) -> None:
    """Each expert's distance from the steady score, for one output."""
    anchors = tracker.anchors[output]
    steady, constant = receipt[STEADY_SCORE], receipt[CONSTANT_SCORE]
    gaps[BLEND], gaps[REPEAT] = receipt[BLENDED_SCORE] - steady, receipt[LAST_LABEL] * (not counters.labels.classifies)
    gaps[STEADY], gaps[TREES], gaps[CONSTANT] = 0.0, receipt[TREES_SCORE] - steady, constant - steady
    reach = 2 * counters.labels.peak if counters.labels.translates else MAX_PULL
    gaps[PLANE] = clip(receipt[PLANE_SCORE] - steady, reach)
    gaps[OFFSET] = borrowed(tracker.mix) if counters.labels.classifies and pick(outputs, 1, 0) else 0.0
    for anchor in range(N_ANCHORS):
        gaps[FIRST_ANCHOR + anchor] = 0.0
        if anchors[anchor] >= 0:
            value = record[u(anchors[anchor])]
            gaps[FIRST_ANCHOR + anchor] = anchor_pull(loss, outputs, counters.labels, anchor, value, constant, steady)
    if counters.slots.lag > HALF_LATE:
        restrain_blend(counters, gaps)


@helper
def mixed_score(mix: Array, scratch: Scratch, receipt: Array, output: int) -> float:
    return receipt[output, STEADY_SCORE] + evaluate(mix, load(scratch.gaps, u(output) * u(EXPERTS), EXPERTS))


@helper
def add_weight(mix: Array, expert: int, amount: float) -> None:
    mix[COEFFICIENTS, expert] += amount
    change = load(mix, (HESSIAN + expert) * EXPERTS, EXPERTS) * amount
    store(mix, SLOPES * EXPERTS, load(mix, SLOPES * EXPERTS, EXPERTS) + change)


@helper
def shift_weight(mix: Array, giver: int, taker: int, amount: float) -> None:
    add_weight(mix, giver, -amount)
    add_weight(mix, taker, amount)


@helper
def improve(mix: Array, first: int, ridge: float) -> None:
    """One move among the experts from `first` on. The ridge draws all weight towards that one."""
    giver = taker = first
    greatest, least = -1e300, 1e300
    for expert in range(first, OFFSET):
        weight = mix[COEFFICIENTS, expert]
        slope = mix[SLOPES, expert] + ridge * (weight - (expert == first))
        if slope > greatest and weight > 0:
            giver, greatest = expert, slope
        # An expert that has never differed from the steady score is that score, and needs no weight of its own.
        if slope < least and (mix[HESSIAN + expert, expert] > 0 or expert == STEADY):
            taker, least = expert, slope
    curvature = mix[HESSIAN + giver, giver] + mix[HESSIAN + taker, taker] - 2 * mix[HESSIAN + giver, taker] + 2 * ridge
    if greatest > least and curvature > 0:
        shift_weight(mix, giver, taker, min((greatest - least) / curvature, mix[COEFFICIENTS, giver]))
    if mix[HESSIAN + OFFSET, OFFSET] > 0:
        move = -(mix[SLOPES, OFFSET] + ridge * mix[COEFFICIENTS, OFFSET]) / (mix[HESSIAN + OFFSET, OFFSET] + ridge)
        add_weight(mix, OFFSET, move)


@helper
def update_mix(
    loss: CompiledLoss,
    outputs: Outputs,
    counters: Counters,
    tracker: TrackerArrays,
    scratch: Scratch,
    record: Array,
    receipt: Array,
    is_late: bool,
    label: float,
    weight: float,
) -> None:
    """All classes share one set of weights. Unless the label `is_late`, the scratch holds the experts already."""
    width, means = count_outputs(outputs, receipt), scratch.means
    keep = 1 - 1 / (MIX_MEMORY + MIX_DELAYS * counters.slots.lag)
    for k in range(width):
        if is_late:
            gather_experts(loss, outputs, counters, tracker, k, record, receipt[k], scratch.gaps[k])
        means[k] = mixed_score(tracker.mix, scratch, receipt, k)
    to_means(loss, outputs, means, 1, width)
    for k in range(width):
        wanted = target(outputs, label, k)
        gradient, hessian = bounded_derivatives(loss, counters, wanted, means[k])
        if not pick(outputs, 0, 1) or wanted or gradient > SETTLED:
            gaps = scratch.gaps[k]
            observe(tracker.mix, load(gaps, 0, EXPERTS), gaps, weight * gradient, weight * hessian, keep)
            keep = 1.0
    if counters.history.learned % TURNS == 0:
        improve(tracker.mix, BLEND, MIX_RIDGE * noise_of(counters))


@kernel
def settle_stale_mix(shared: Array, mix: Array) -> None:
    """The best weights without the experts that need the latest labels."""
    for expert in range(STEADY):
        shift_weight(mix, expert, STEADY, mix[COEFFICIENTS, expert])
    for _ in range(EXPERTS**2):
        improve(mix, STEADY, MIX_RIDGE * noise_of(shared[0]))
    mix[COEFFICIENTS, OFFSET] *= borrowed(mix)


@helper
def weighted_pull(
    loss: CompiledLoss, outputs: Outputs, anchors: Anchors, record: Array, output: int, anchor: int, steady: float
) -> float:
    if anchors.columns[output, anchor] < 0:
        return 0.0
    value, constant = record[anchors.columns[output, anchor]], anchors.constant[output]
    steady -= anchors.scale[0].offset
    return anchors.weights[anchor] * anchor_pull(loss, outputs, anchors.scale[0], anchor, value, constant, steady)


@kernel
def write_pulls(
    loss: CompiledLoss, outputs: Outputs, anchors: Anchors, values: Array, scores: Array, pulls: Array
) -> None:
    """How far each anchor moves the trees' (rows, outputs) `scores`. `pulls` is (N_ANCHORS, rows, outputs)."""
    for row in range(len(values)):
        for k in range(scores.shape[1]):
            for anchor in range(N_ANCHORS):
                pulls[anchor, row, k] = weighted_pull(loss, outputs, anchors, values[row], k, anchor, scores[row, k])
