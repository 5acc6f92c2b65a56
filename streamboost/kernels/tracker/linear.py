"""The tracker's two linear models on the record's values, which are learned as the blend's weights are.

One corrects the steady score, and has a long memory. It is a signal of the blend. The plane does without the trees and
has a short memory, so it follows a boundary that turns. It is an expert of the mix.
"""

from typing import Any

from streamboost.kernels.counters import Counters
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import (
    CONSTANT_SCORE,
    INPUTS,
    SLOW,
    STEADY_SCORE,
    VALUE,
    Outputs,
    Scratch,
    TrackerArrays,
)
from streamboost.kernels.loss import CompiledLoss, count_outputs, pick, target, to_means
from streamboost.kernels.simd import clip, load
from streamboost.kernels.tracker.blend import SETTLED, bounded_derivatives, descend, evaluate, observe, turns_of
from streamboost.kernels.tracker.resting import LINEAR_PART, PLANE_PART, labels_per_lesson

ONE, TREES_INPUT, FIRST_COLUMN = 0, 1, 2
LINEAR_MEMORY, LINEAR_RIDGE = 10_000, 2.0  # the first in labels
PLANE_MEMORY, PLANE_RIDGE = 500, 4.0


@helper
def has_plane(counters: Counters) -> bool:
    """Labels that are later than it can remember show nothing of the present."""
    return counters.slots.lag < 2 * PLANE_MEMORY


@helper
def linear_inputs(counters: Counters, scratch: Scratch, output: int, alone: int) -> Any:
    """The standardised values are in the scratch already. This adds the trees' total, so that it can be scaled."""
    unit = counters.labels.spread**0.5 if counters.labels.translates else 2.0
    total = scratch.terms[0, output, VALUE] + scratch.terms[0, output, SLOW]
    scratch.inputs[TREES_INPUT] = clip(total / unit, 8.0) if unit > 0 and not alone else 0.0
    return load(scratch.inputs, 0, INPUTS)


@helper
def update_linear(
    loss: CompiledLoss,
    outputs: Outputs,
    counters: Counters,
    tracker: TrackerArrays,
    alone: int,
    scratch: Scratch,
    label: float,
    weight: float,
) -> None:
    """`alone` picks the plane."""
    lesson, passed_over = divmod(
        counters.history.learned, labels_per_lesson(counters, PLANE_PART if alone else LINEAR_PART)
    )
    if passed_over:
        return
    models, start = (tracker.plane, CONSTANT_SCORE) if alone else (tracker.linear, STEADY_SCORE)
    keep, ridge = (1 - 1 / PLANE_MEMORY, PLANE_RIDGE) if alone else (1 - 1 / LINEAR_MEMORY, LINEAR_RIDGE)
    ridge *= counters.tracker.curvature if counters.labels.translates else 0.25 * pick(outputs, 1, 4)
    width, means, size = count_outputs(outputs, models), scratch.means, FIRST_COLUMN + counters.tracker.n_focus
    for k in range(width):
        means[k] = scratch.receipt[k, start] + evaluate(models[k], linear_inputs(counters, scratch, k, alone))
    to_means(loss, outputs, means, 1, width)
    for k in range(width):
        gradient, hessian = bounded_derivatives(loss, counters, target(outputs, label, k), means[k])
        if not pick(outputs, 0, 1) or abs(gradient) > 2 * SETTLED:
            model, inputs = models[k], linear_inputs(counters, scratch, k, alone)
            observe(model, inputs, scratch.inputs[:size], weight * gradient, weight * hessian, keep)
            descend(model, inputs, size, lesson, turns_of(counters), ridge)
