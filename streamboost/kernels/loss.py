"""How kernels call a loss. Each loss is a class of its own, so each gets its own machine code, when first used."""

from typing import Any

from numba.core import types
from numba.extending import overload_method

from streamboost.kernels.jit import FLAGS, helper, kernel
from streamboost.kernels.lanes import full, primitive
from streamboost.kernels.layout import Array, ManyOutputs, Outputs
from streamboost.kernels.numerics import f32, u


def expose(name: str, unary: bool, otherwise: str = "") -> None:
    """Let kernels call the method of this name on any named tuple that has one, or else its method `otherwise`."""

    def of_one(self: Any, first: Any) -> Any:
        return getattr(self.instance_class, name, None)

    def of_two(self: Any, first: Any, second: Any) -> Any:
        return getattr(self.instance_class, name, getattr(self.instance_class, otherwise, None))

    settings: dict[str, Any] = {"strict": False, "jit_options": {**FLAGS, "forceinline": True}}
    expose_as = overload_method(types.BaseNamedTuple, name, **settings)
    expose_as(of_one if unary else of_two)


for part in ("mean", "link", "start", "value", "gradient", "hessian", "pull"):
    expose(part, unary=part in ("mean", "link"))
expose("nudge", unary=False, otherwise="pull")


@primitive
def pick(typing: Any, outputs: Any, narrow: Any, wide: Any) -> Any:
    """One of two constants, chosen at compile time."""
    chosen = wide if outputs.instance_class is ManyOutputs else narrow

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.int64, chosen.literal_value)

    return chosen(outputs, narrow, wide), emit


@helper
def count_outputs(outputs: Outputs, intercept: Array) -> Any:
    """Known to the compiler where it is 1, so that loops over outputs vanish."""
    return u(len(intercept)) if pick(outputs, 0, 1) else u(1)


@helper
def blank_channels(outputs: Outputs) -> Any:
    return full(f32(0), pick(outputs, 2, 8))


@helper
def target(outputs: Outputs, label: float, output: int) -> float:
    return 1.0 * (label == output) if pick(outputs, 0, 1) else label


@helper
def to_means(loss: Any, outputs: Outputs, scores: Array, n_rows: int, width: int) -> None:
    """Turn flat rows of scores into predictions, in place. Those of many outputs are probabilities and sum to 1."""
    extreme = False
    for at in range(u(n_rows * pick(outputs, 0, 1)) * width):
        extreme |= abs(scores[at]) > 40
    for row in range(u(n_rows * extreme)):
        top = scores[row * width]
        for k in range(width):
            top = max(top, scores[row * width + k])
        for k in range(width * (abs(top) > 40)):
            scores[row * width + k] -= top
    for at in range(u(n_rows) * width):
        scores[at] = loss.mean(scores[at])
    for row in range(u(n_rows * pick(outputs, 0, 1))):
        total = 0.0
        for k in range(width):
            total += scores[row * width + k]
        share = 1 / total
        for k in range(width):
            scores[row * width + k] *= share


@helper
def row_loss(loss: Any, outputs: Outputs, label: float, means: Array, first: int) -> float:
    if pick(outputs, 0, 1):
        return loss.value(1.0, means[u(first) + u(label)])
    return loss.value(label, means[first])


@kernel
def apply_link(loss: Any, outputs: Outputs, scores: Array, width: int) -> None:
    to_means(loss, outputs, scores, len(scores) // width, u(width))
