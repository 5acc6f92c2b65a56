"""The parts of a loss."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from streamboost.kernels.layout import Array, OneOutput, Outputs
from streamboost.kernels.loss import apply_link


class Traits(NamedTuple):
    l2: float  # added to a leaf's Hessian
    max_step: float = np.inf  # the largest value of a leaf, before shrinkage
    translates: bool = False  # only label − score matters, so a running level can be taken from both
    classifies: bool = False
    outputs: Outputs = OneOutput()


class Loss(Protocol):
    """A named tuple of the loss's parameters, all floats. Numba compiles the methods that take floats.

    `mean` is the prediction that a raw score stands for. With many outputs each method sees one, and a label of 0 or 1.
    """

    def mean(self, score: float) -> float: ...

    def link(self, mean: float) -> float:
        """The inverse of `mean`."""

    def start(self, label_sum: float, weight: float) -> float:
        """The best constant score."""

    def value(self, label: float, mean: float) -> float: ...

    def gradient(self, label: float, mean: float) -> float:
        """With respect to the score, as is the Hessian."""

    def hessian(self, label: float, mean: float) -> float: ...

    def pull(self, label: float, mean: float) -> float:
        """A safe step of the score towards one label, for the tracker."""

    @property
    def traits(self) -> Traits: ...

    @property
    def domain(self) -> str:
        """The labels that `allows` accepts, in words."""

    def allows(self, labels: Any) -> Any: ...

    def predictions(self, scores: Array) -> Array:
        """From (rows, outputs) scores to a number for each row, or a probability for each class."""


def means_of(loss: Loss, scores: Array) -> Array:
    means = np.array(scores, np.float64, order="C")
    apply_link(loss, loss.traits.outputs, means.reshape(-1), means.shape[1])
    return means
