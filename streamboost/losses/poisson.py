"""The Poisson deviance, for counts and rates: Tweedie's, at a power of 1."""

import numpy as np

from streamboost.kernels.layout import Array
from streamboost.kernels.simd import log
from streamboost.losses.tweedie import NOTHING, Tweedie


class Poisson(Tweedie):
    def value(self, label: float, mean: float) -> float:
        return (label * log(max(label, NOTHING) / mean) - label + mean) * (mean > NOTHING)

    def gradient(self, label: float, mean: float) -> float:
        return self.scale * (mean - label) * (mean > NOTHING)

    def hessian(self, label: float, mean: float) -> float:
        return self.scale * mean

    def half_deviances(self, labels: Array, means: Array) -> Array:
        return labels * np.log(np.maximum(labels, NOTHING) / means) - labels + means


def make() -> Poisson:
    return Poisson(1.0)
