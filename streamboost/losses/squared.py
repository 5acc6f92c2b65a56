"""Squared error, which predicts the mean."""

from typing import Any, NamedTuple

from streamboost.kernels.layout import Array
from streamboost.losses.base import Traits

TRAITS = Traits(l2=8.0, translates=True)


class Squared(NamedTuple):
    unused: float = 0.0

    def mean(self, score: float) -> float:
        return score

    def link(self, mean: float) -> float:
        return mean

    def start(self, label_sum: float, weight: float) -> float:
        return label_sum / weight

    def value(self, label: float, mean: float) -> float:
        return 0.5 * (label - mean) ** 2

    def gradient(self, label: float, mean: float) -> float:
        return mean - label

    def hessian(self, label: float, mean: float) -> float:
        return 1.0

    def residual(self, label: float, mean: float) -> float:
        return label - mean

    def tracker_step(self, label: float, mean: float) -> float:
        return self.residual(label, mean)

    @property
    def traits(self) -> Traits:
        return TRAITS

    @property
    def domain(self) -> str:
        return "a number between -1e24 and 1e24"

    def allows(self, labels: Any) -> Any:
        return abs(labels) <= 1e24  # leaves and sums of gradients are float32

    def predictions(self, scores: Array) -> Array:
        return scores[:, 0].copy()


def make() -> Squared:
    return Squared()
