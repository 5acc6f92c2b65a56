"""Log loss for two classes, whose score is the log-odds of the second."""

from typing import Any, NamedTuple

import numpy as np

from streamboost.kernels.layout import Array
from streamboost.kernels.simd import clip, exp
from streamboost.losses.base import Traits, means_of

TRAITS = Traits(l2=2.0, max_step=8.0, classifies=True)


class Logistic(NamedTuple):
    unused: float = 0.0

    def mean(self, score: float) -> float:
        return 1 / (1 + exp(-clip(score, 30.0)))

    def link(self, mean: float) -> float:
        return np.log(mean / (1 - mean))

    def start(self, label_sum: float, weight: float) -> float:
        return np.log((label_sum + 0.5) / (weight - label_sum + 0.5))

    def value(self, label: float, mean: float) -> float:
        return -np.log(mean if label > 0 else 1 - mean)

    def gradient(self, label: float, mean: float) -> float:
        return mean - label

    def hessian(self, label: float, mean: float) -> float:
        return mean * (1 - mean)

    def residual(self, label: float, mean: float) -> float:
        return 4 * (label - mean)

    def tracker_step(self, label: float, mean: float) -> float:
        return self.residual(label, mean)

    @property
    def traits(self) -> Traits:
        return TRAITS

    @property
    def domain(self) -> str:
        return "a class"

    def allows(self, labels: Any) -> Any:
        return labels >= 0

    def predictions(self, scores: Array) -> Array:
        second = means_of(self, scores)
        return np.concatenate([1 - second, second], axis=1)
