"""The tracker's two linear models: one on the record's values, and the blend of all the signals."""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import load
from streamboost.kernels.layout import (
    INPUTS,
    LAST_LABEL,
    RECEIPT,
    SIGNALS,
    SLOW,
    STEADY_SCORE,
    VALUE,
    Array,
    Desk,
    Outputs,
    Tracker,
)
from streamboost.kernels.loss import count_outputs, pick, target, to_means
from streamboost.kernels.newton import descend, evaluate, observe
from streamboost.kernels.numerics import clip, u

CONSTANT, TREES_INPUT, FIRST_COLUMN = 0, 1, 2
LINEAR_MEMORY, LINEAR_RIDGE = 0.9995, 10.0
BLEND_MEMORY, BLEND_RIDGE = 0.9996, 8.0
SETTLED = 0.005  # among many classes, those with a gradient below this are skipped


@helper
def blended(blend: Array, receipt: Array, output: int) -> float:
    return receipt[output, STEADY_SCORE] + evaluate(blend, load(receipt, u(output) * u(RECEIPT), SIGNALS))


@helper
def tracked_score(clock: Any, blend: Array, receipt: Array, output: int) -> float:
    """On a random walk nothing beats the last label, and a blend can only add the noise of its own fit."""
    if clock.lead < 0:
        return receipt[output, STEADY_SCORE] + receipt[output, LAST_LABEL]
    return blended(blend, receipt, output)


@helper
def linear_inputs(clock: Any, desk: Desk, output: int) -> Any:
    """The standardised values are on the desk already. This adds the trees' total, so that it can be scaled."""
    unit = clock.spread**0.5 if clock.translates else 2.0
    total = desk.terms[0, output, VALUE] + desk.terms[0, output, SLOW]
    desk.inputs[TREES_INPUT] = clip(total / unit, 8.0) if unit > 0 else 0.0
    return load(desk.inputs, 0, INPUTS)


@helper
def bounded_derivatives(loss: Any, clock: Any, wanted: float, mean: float) -> tuple[float, float]:
    """The gradient and Hessian, such that one surprise cannot cause a huge Newton step."""
    gradient, hessian = loss.gradient(wanted, mean), loss.hessian(wanted, mean)
    return gradient, hessian if clock.translates else max(hessian, 0.1 * abs(gradient))


@helper
def update_linear(
    loss: Any, outputs: Outputs, clock: Any, tracker: Tracker, desk: Desk, label: float, weight: float
) -> None:
    width, means, size = count_outputs(outputs, tracker.memories), desk.means, FIRST_COLUMN + clock.n_focus
    for k in range(width):
        means[k] = desk.receipt[k, STEADY_SCORE] + evaluate(tracker.linear[k], linear_inputs(clock, desk, k))
    to_means(loss, outputs, means, 1, width)
    ridge = LINEAR_RIDGE * (clock.curvature if clock.translates else 0.25)
    for k in range(width):
        gradient, hessian = bounded_derivatives(loss, clock, target(outputs, label, k), means[k])
        if not pick(outputs, 0, 1) or abs(gradient) > 2 * SETTLED:
            model, inputs = tracker.linear[k], linear_inputs(clock, desk, k)
            observe(model, inputs, desk.inputs[:size], weight * gradient, weight * hessian, LINEAR_MEMORY)
            descend(model, inputs, size, clock.learned, ridge)


@helper
def update_blend(
    loss: Any, outputs: Outputs, clock: Any, blend: Array, receipt: Array, means: Array, label: float, weight: float
) -> None:
    width, keep = count_outputs(outputs, receipt), BLEND_MEMORY
    for k in range(width):
        means[k] = blended(blend, receipt, k)
    to_means(loss, outputs, means, 1, width)
    ridge = BLEND_RIDGE
    if clock.translates:
        rate = max(1 / clock.tracked, 0.002) if clock.curvature > 0 else 1.0
        clock.squares += rate * (loss.gradient(label, means[0]) ** 2 - clock.squares)
        clock.curvature += rate * (loss.hessian(label, means[0]) - clock.curvature)
        ridge *= clock.squares / clock.curvature
        repeated = loss.value(label, receipt[0, STEADY_SCORE] + receipt[0, LAST_LABEL])
        clock.lead = 0.999 * clock.lead + weight * (repeated - loss.value(label, means[0]))
    for k in range(width):
        wanted = target(outputs, label, k)
        gradient, hessian = bounded_derivatives(loss, clock, wanted, means[k])
        if not pick(outputs, 0, 1) or wanted or gradient > SETTLED:
            signals = load(receipt, k * u(RECEIPT), SIGNALS)
            observe(blend, signals, receipt[k, :SIGNALS], weight * gradient, weight * hessian, keep)
            keep = 1.0
    descend(blend, load(receipt, 0, SIGNALS), SIGNALS, clock.learned, ridge)
