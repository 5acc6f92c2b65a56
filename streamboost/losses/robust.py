"""What the losses that resist outliers share."""

from typing import Any, NamedTuple

import numpy as np

from streamboost.kernels.layout import Array
from streamboost.kernels.simd import clip
from streamboost.losses.squared import Squared

REACH = 8.0  # the furthest that one label pulls the tracker, in typical residuals


def quantile_of(values: Array, weights: Array, level: float) -> float:
    order = values.argsort()
    shares = weights[order].cumsum()
    return float(values[order[shares.searchsorted(level * shares[-1])]])


def typical_residual(labels: Array, means: Array) -> float:
    """The median size, or 0 if there is none. Labels that tie, like the zeros of a cost, would shrink it for ever."""
    middle = len(labels) // 2
    sizes = np.abs(labels - means)[(labels != np.partition(labels, middle)[middle]) & (labels != means)]
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 0.0


class Robust(NamedTuple):
    """These losses are straight far from the label, so Newton's method has no curvature to use.

    The Hessian is that of the parabola which has the loss's slope and its least value at the label, as in reweighted
    least squares. `scale` brings the mean Hessian to 1, and with it the gradient to the unit of the label.
    """

    setting: float  # what the user chose
    centre: float = 0.0  # the best constant
    typical: float = 0.0  # the size of a residual
    width: float = 0.0  # within this distance of the label, the Hessian stops growing
    scale: float = 0.0  # nothing is learned until the labels have differed

    def mean(self, score: float) -> float:
        return score

    def link(self, mean: float) -> float:
        return mean

    def predictions(self, scores: Array) -> Array:
        return Squared().predictions(scores)

    @property
    def domain(self) -> str:
        return Squared().domain

    @property
    def noise(self) -> float:
        return self.typical

    def allows(self, labels: Any) -> Any:
        return Squared().allows(labels)

    def start(self, label_sum: float, weight: float) -> float:
        return self.centre

    def residual(self, label: float, mean: float) -> float:
        return clip(label - mean, REACH * self.typical)

    def tracker_step(self, label: float, mean: float) -> float:
        return -self.gradient(label, mean)  # type: ignore[attr-defined]
