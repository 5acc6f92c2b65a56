"""A small linear model learned online by Newton's method, with forgetting.

It is one square array with two more rows: the Hessian of the recent loss, the COEFFICIENTS, and the loss's SLOPES at
them. `inputs` are lanes as wide as a row.
"""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import count, group_sums, lane, load, store
from streamboost.kernels.layout import Array
from streamboost.kernels.numerics import u

COEFFICIENTS, SLOPES, HESSIAN = 0, 1, 2


@helper
def evaluate(model: Array, inputs: Any) -> float:
    return lane(group_sums(load(model, COEFFICIENTS, inputs) * inputs, 1), 0)


@helper
def observe(model: Array, inputs: Any, values: Array, gradient: float, hessian: float, keep: float) -> None:
    """Add one record's quadratic to the recent loss. `values` are the inputs that are in use, as an array."""
    width, scaled = count(inputs), inputs * hessian
    store(model, u(SLOPES) * width, load(model, u(SLOPES) * width, inputs) * keep + inputs * gradient)
    for row in range(u(len(values))):
        at = (u(HESSIAN) + row) * width
        store(model, at, load(model, at, inputs) * keep + scaled * values[row])


@helper
def descend(model: Array, like: Any, size: int, turn: int, ridge: float) -> None:
    """Minimise along every other coordinate. What that leaves undone stays in the slopes, for later turns."""
    width = count(like)
    slopes = load(model, u(SLOPES) * width, like)
    for row in range(u(turn % 2), u(size), u(2)):
        stiffness = model[u(HESSIAN) + row, row] * 1.0001 + ridge
        if stiffness > 0:
            move = (lane(slopes, row) + ridge * model[COEFFICIENTS, row]) * (-1 / stiffness)
            model[COEFFICIENTS, row] += move
            slopes = slopes + load(model, (u(HESSIAN) + row) * width, like) * move
    store(model, u(SLOPES) * width, slopes)
