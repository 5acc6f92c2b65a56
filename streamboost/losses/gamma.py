"""The gamma deviance, for amounts whose spread grows with their mean: Tweedie's, at a power of 2."""

from typing import Any

import numpy as np

from streamboost.kernels.layout import Array
from streamboost.kernels.simd import log
from streamboost.losses.tweedie import NOTHING, Tweedie


class Gamma(Tweedie):
    def value(self, label: float, mean: float) -> float:
        return (label / mean - log(label / mean) - 1) * (mean > NOTHING)

    def half_deviances(self, labels: Array, means: Array) -> Array:
        return labels / means - np.log(labels / means) - 1

    @property
    def domain(self) -> str:
        return "a number from 1e-24 to 1e24 (for costs that can be 0, use the loss tweedie)"

    def allows(self, labels: Any) -> Any:
        return (labels >= 1e-24) & (labels <= 1e24)


def make() -> Gamma:
    return Gamma(2.0)
