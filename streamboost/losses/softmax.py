"""Log loss for three classes or more, with a score for each."""

import numpy as np

from streamboost.kernels.layout import Array, ManyOutputs
from streamboost.kernels.simd import exp
from streamboost.losses import logistic
from streamboost.losses.base import Traits, means_of

TRAITS = logistic.TRAITS._replace(outputs=ManyOutputs())


class Softmax(logistic.Logistic):
    def mean(self, score: float) -> float:
        return exp(score)

    def link(self, mean: float) -> float:
        return np.log(mean)

    def start(self, label_sum: float, weight: float) -> float:
        return np.log((label_sum + 0.5) / (weight + 1))

    def residual(self, label: float, mean: float) -> float:
        return 3 * (label - mean)

    @property
    def traits(self) -> Traits:
        return TRAITS

    def predictions(self, scores: Array) -> Array:
        return means_of(self, scores)
