"""The tracker's two linear models: one on the record's values, and the blend of all the signals."""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import load
from streamboost.kernels.layout import INPUTS, RECEIPT, SIGNALS, STEADY_SCORE, Array, Desk, Outputs, Tracker
from streamboost.kernels.loss import count_outputs, pick, target, to_means
from streamboost.kernels.newton import descend, evaluate, observe
from streamboost.kernels.numerics import clip, u

CONSTANT, TREES_INPUT, FIRST_COLUMN = 0, 1, 2


@helper
def blended(blend: Array, receipt: Array, output: int) -> float:
    return receipt[output, STEADY_SCORE] + evaluate(blend, load(receipt, u(output) * u(RECEIPT), SIGNALS))


@helper
def linear_inputs(clock: Any, desk: Desk, output: int) -> Any:
    """The standardised values are on the desk already. This adds the trees' total, so that it can be scaled."""
    unit = clock.spread**0.5 if clock.translates else clock.k[20]
    total = desk.terms[0, output, 0] + desk.terms[0, output, 1]
    desk.inputs[TREES_INPUT] = clip(total / unit, 8.0) if unit > 0 else 0.0
    return load(desk.inputs, 0, INPUTS)


@helper
def bounded_derivatives(loss: Any, clock: Any, wanted: float, mean: float) -> tuple[float, float]:
    """The gradient and Hessian, such that one surprise cannot cause a huge Newton step."""
    gradient, hessian = loss.gradient(wanted, mean), loss.hessian(wanted, mean)
    if clock.translates:
        return clip(gradient, clock.k[4] * clock.squares**0.5), hessian
    return gradient, max(hessian, clock.k[5] * abs(gradient))


@helper
def update_linear(
    loss: Any, outputs: Outputs, clock: Any, tracker: Tracker, desk: Desk, label: float, weight: float
) -> None:
    width, means, size = count_outputs(outputs, tracker.memories), desk.means, FIRST_COLUMN + clock.n_focus
    for k in range(width):
        means[k] = desk.receipt[k, STEADY_SCORE] + evaluate(tracker.linear[k], linear_inputs(clock, desk, k))
    to_means(loss, outputs, means, 1, width)
    ridge = clock.k[22] * (clock.curvature if clock.translates else clock.k[23])
    for k in range(width):
        gradient, hessian = bounded_derivatives(loss, clock, target(outputs, label, k), means[k])
        if not pick(outputs, 0, 1) or abs(gradient) > 0.01:
            model, inputs = tracker.linear[k], linear_inputs(clock, desk, k)
            observe(model, inputs, desk.inputs[:size], weight * gradient, weight * hessian, 1 - clock.k[21])
            descend(model, inputs, size, clock.learned, ridge)


@helper
def update_blend(
    loss: Any, outputs: Outputs, clock: Any, blend: Array, receipt: Array, means: Array, label: float, weight: float
) -> None:
    width, keep = count_outputs(outputs, receipt), 1 - clock.k[3]
    for k in range(width):
        means[k] = blended(blend, receipt, k)
    to_means(loss, outputs, means, 1, width)
    for k in range(width):
        wanted = target(outputs, label, k)
        gradient, hessian = bounded_derivatives(loss, clock, wanted, means[k])
        if not pick(outputs, 0, 1) or wanted or gradient > 0.005:
            signals = load(receipt, k * u(RECEIPT), SIGNALS)
            observe(blend, signals, receipt[k, :SIGNALS], weight * gradient, weight * hessian, keep)
            keep = 1.0
    ridge = clock.k[6] * (clock.squares / clock.curvature if clock.translates else 1.0)
    descend(blend, load(receipt, 0, SIGNALS), SIGNALS, clock.learned, ridge)
