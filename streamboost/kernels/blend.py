"""Learning how much of each of the tracker's signals to add, by an online Newton method."""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import full, group_sums, lane, load, store
from streamboost.kernels.layout import COEFFICIENTS, RECEIPT, SIGNALS, SLOPES, STEADY_SCORE, Array, Outputs
from streamboost.kernels.loss import pick, target, to_means
from streamboost.kernels.numerics import clip, u


@helper
def blended(blend: Array, receipt: Array, output: int) -> float:
    products = load(blend, COEFFICIENTS * SIGNALS, SIGNALS) * load(receipt, u(output) * u(RECEIPT), SIGNALS)
    return receipt[output, STEADY_SCORE] + lane(group_sums(products, 1), 0)


@helper
def update_blend(
    loss: Any, outputs: Outputs, clock: Any, blend: Array, receipt: Array, means: Array, label: float, weight: float
) -> None:
    """Add one record to a quadratic model of the blend's recent loss, then take one sweep towards its minimum.

    What the sweep leaves undone stays in the slopes, so later sweeps finish it.
    """
    width, memory = u(len(receipt)) if pick(outputs, 0, 1) else u(1), 1 - clock.k[3]
    for k in range(width):
        means[k] = blended(blend, receipt, k)
    to_means(loss, outputs, means, 1, width)
    slopes, keep = load(blend, SLOPES * SIGNALS, SIGNALS) * memory, memory
    limit = clock.k[4] * clock.squares**0.5 if clock.translates else 1e300
    for k in range(width):
        wanted = target(outputs, label, k)
        gradient, hessian = loss.gradient(wanted, means[k]), loss.hessian(wanted, means[k])
        if pick(outputs, 0, 1) and abs(gradient) < 0.002 and not wanted:
            continue
        signals = load(receipt, k * u(RECEIPT), SIGNALS)
        slopes = slopes + signals * (weight * clip(gradient, limit))
        if not clock.translates:
            hessian = max(hessian, clock.k[5] * abs(gradient))
        scaled = signals * (weight * hessian)
        for row in range(SIGNALS):
            store(blend, row * SIGNALS, load(blend, row * SIGNALS, SIGNALS) * keep + scaled * receipt[k, row])
        keep = 1.0
    ridge = clock.k[6] * (clock.squares / clock.curvature if clock.translates else 1.0)
    store(blend, SLOPES * SIGNALS, slopes)
    for row in range(clock.learned % 2, SIGNALS, 2):
        stiffness = blend[row, row] * (1 + 1e-6) + ridge
        if stiffness > 0:
            move = -(lane(slopes, row) + ridge * blend[COEFFICIENTS, row]) * (1 / stiffness)
            blend[COEFFICIENTS, row] += move
            slopes = slopes + load(blend, row * SIGNALS, SIGNALS) * move
    store(blend, SLOPES * SIGNALS, slopes + full(0.0, SIGNALS))
