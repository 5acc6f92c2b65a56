"""How kernels call a loss. Each loss is a class of its own, so each gets its own machine code, when first used."""

from typing import Any, Protocol

from numba.core import types

from streamboost.kernels.jit import expose, helper, kernel
from streamboost.kernels.layout import Array, ManyOutputs, Outputs
from streamboost.kernels.simd import f32, full, primitive, u


class CompiledLoss(Protocol):
    """A named tuple of the loss's parameters, all floats, with methods that numba compiles.

    `mean` is the prediction that a raw score stands for. With many outputs each method sees one, and a label of 0 or 1.
    """

    def mean(self, score: float) -> float: ...

    def link(self, mean: float) -> float:
        """The inverse of `mean`."""

    def start(self, label_sum: float, weight: float) -> float:
        """The best constant score."""

    def value(self, label: float, mean: float) -> float: ...

    def gradient(self, label: float, mean: float) -> float:
        """With respect to the score. It may be multiplied by a positive scale, which the Hessian then shares."""

    def hessian(self, label: float, mean: float) -> float:
        """The second derivative, or the curvature of a parabola that stands in for a loss that has none."""

    def residual(self, label: float, mean: float) -> float:
        """How far one label is from the prediction, on the scale of scores, and small enough to be a safe step."""

    def tracker_step(self, label: float, mean: float) -> float:
        """The tracker's terms add these up, so they must cancel where the loss is least. Residuals often do."""


for name in ("mean", "link", "start", "value", "gradient", "hessian", "residual", "tracker_step"):
    expose(getattr(CompiledLoss, name))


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
def zero_channels(outputs: Outputs) -> Any:
    return full(f32(0), pick(outputs, 2, 8))


@helper
def target(outputs: Outputs, label: float, output: int) -> float:
    return 1.0 * (label == output) if pick(outputs, 0, 1) else label


@helper
def to_means(loss: CompiledLoss, outputs: Outputs, scores: Array, n_rows: int, width: int) -> None:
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
def row_loss(loss: CompiledLoss, outputs: Outputs, label: float, means: Array, first: int) -> float:
    if pick(outputs, 0, 1):
        return loss.value(1.0, means[u(first) + u(label)])
    return loss.value(label, means[first])


@kernel
def apply_link(loss: CompiledLoss, outputs: Outputs, scores: Array, width: int) -> None:
    to_means(loss, outputs, scores, len(scores) // width, u(width))
