"""Huber's loss: squared error within δ of the label, and absolute error beyond."""

from typing import Self

import numpy as np

from streamboost.errors import OptionError
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import clip
from streamboost.losses import absolute
from streamboost.losses.base import MAE, RMSE, Measure, Traits
from streamboost.losses.robust import Robust, quantile_of, typical_residual

AUTOMATIC_DELTA = 2.0  # typical residuals: 1.35 standard deviations of normal noise, which keeps 95% of the efficiency


class Huber(Robust):
    """`setting` is δ, or 0 if δ follows the residuals."""

    def value(self, label: float, mean: float) -> float:
        near = min(abs(label - mean), self.width)
        return near * (abs(label - mean) - 0.5 * near)

    def gradient(self, label: float, mean: float) -> float:
        return self.scale * clip(mean - label, self.width)

    def hessian(self, label: float, mean: float) -> float:
        return self.scale * self.width / max(abs(label - mean), self.width, 1e-300)

    def refitted(self, labels: Array, means: Array, weights: Array) -> Self:
        centre = quantile_of(labels, weights, 0.5)
        if not (typical := typical_residual(labels, means)):
            return self._replace(centre=centre)
        delta = self.setting or AUTOMATIC_DELTA * typical
        hessians = delta / np.maximum(np.abs(labels - means), delta)
        return self._replace(centre=centre, typical=typical, width=delta, scale=float(1 / (weights * hessians).mean()))

    def terms(self, labels: Array, predictions: Array) -> Array:
        sizes = np.abs(labels - predictions)
        near = np.minimum(sizes, self.setting)
        return near * (sizes - 0.5 * near)

    @property
    def traits(self) -> Traits:
        """A δ that moves gives no metric that runs could be compared by, so absolute error stands in."""
        if not self.setting:
            return absolute.TRAITS
        return absolute.TRAITS._replace(measures=(Measure("huber_loss", self.terms), MAE, RMSE))


def make(delta: float | None = None) -> Huber:
    if delta is not None and delta <= 0:
        raise OptionError(f"Huber's δ must be above 0, not {delta}")
    return Huber(delta or 0.0)
