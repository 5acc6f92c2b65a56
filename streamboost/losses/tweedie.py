"""The Tweedie deviance, for costs that are often zero. It predicts the mean, and its score is the mean's logarithm."""

from typing import Any, NamedTuple, Self

import numpy as np

from streamboost.errors import OptionError
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import clip, exp, log
from streamboost.losses.base import MAE, RMSE, Measure, Traits, means_of

NOTHING = 1e-30  # until a label has been positive the unit is unknown, and the prediction is below this
L2, MAX_STEP, MAX_RESIDUAL, MAX_TRACKER_STEP = 2.0, 2.0, 2.0, 64.0


@helper
def emphasis(mean: float, power: float) -> float:
    """What turns mean − label into the gradient. A prediction of nothing teaches nothing."""
    return exp((1 - power) * log(mean)) * (mean > NOTHING)


class Tweedie(NamedTuple):
    """The label's variance is the mean to this `power`, divided by `scale`.

    Multiplied by the scale, the derivatives are those of a log-likelihood, whatever the unit of the label.
    """

    power: float
    scale: float = 0.0

    def mean(self, score: float) -> float:
        return exp(score)

    def link(self, mean: float) -> float:
        return np.log(mean)

    def start(self, label_sum: float, weight: float) -> float:
        return np.log(max(label_sum / weight, NOTHING / 2))

    def value(self, label: float, mean: float) -> float:
        below, above = self.power - 1, 2 - self.power
        least = label * emphasis(max(label, NOTHING), self.power) / (below * above)
        return (emphasis(mean, self.power) * (label / below + mean / above) - least) * (mean > NOTHING)

    def gradient(self, label: float, mean: float) -> float:
        return self.scale * emphasis(mean, self.power) * (mean - label)

    def hessian(self, label: float, mean: float) -> float:
        return self.scale * emphasis(mean, self.power) * ((2 - self.power) * mean + (self.power - 1) * label)

    def tracker_step(self, label: float, mean: float) -> float:
        """Newton's step, given that the score is known to within about 1."""
        return clip(-self.gradient(label, mean) / (1 + self.hessian(mean, mean)), MAX_TRACKER_STEP)

    def residual(self, label: float, mean: float) -> float:
        return clip(self.tracker_step(label, mean), MAX_RESIDUAL)

    def refitted(self, labels: Array, means: Array, weights: Array) -> Self:
        """The scale makes the squared gradients as large as the Hessians, as they are in a true likelihood."""
        if not labels.any() or means.min() <= NOTHING:
            return self
        emphases = weights * means ** (1 - self.power)
        squares = ((emphases * (means - labels)) ** 2).sum() + ((emphases * means) ** 2).mean()  # never zero
        return self._replace(scale=float((emphases * means).sum() / squares))

    @property
    def noise(self) -> float:
        return 1 / self.scale if self.scale else np.inf

    def half_deviances(self, labels: Array, means: Array) -> Array:
        below, above = self.power - 1, 2 - self.power
        return means**-below * (labels / below + means / above) - labels**above / (below * above)

    def deviances(self, labels: Array, predictions: Array) -> Array:
        """The first positive label would have an infinite deviance, so a prediction of nothing is passed over."""
        halves = self.half_deviances(labels, np.maximum(predictions, NOTHING))
        return 2 * np.maximum(halves, 0) * (predictions > NOTHING)

    @property
    def traits(self) -> Traits:
        deviance = Measure(f"{type(self).__name__.lower()}_deviance", self.deviances)
        return Traits(L2, MAX_STEP, measures=(deviance, RMSE, MAE), balanced=True)

    @property
    def domain(self) -> str:
        return "a number from 0 to 1e24"

    def allows(self, labels: Any) -> Any:
        return (labels >= 0) & (labels <= 1e24)

    def predictions(self, scores: Array) -> Array:
        return means_of(self, scores)[:, 0]


def make(power: float = 1.5) -> Tweedie:
    if not 1 < power < 2:
        raise OptionError(f"Tweedie's power must be between 1 and 2, not {power}; the ends are poisson and gamma")
    return Tweedie(power)
