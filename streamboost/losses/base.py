"""The parts of a loss."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from streamboost.kernels.layout import Array, OneOutput, Outputs
from streamboost.kernels.loss import CompiledLoss, apply_link


class Measure(NamedTuple):
    """A regression metric: `finish` of the weighted mean of `term(labels, predictions)`."""

    name: str
    term: Callable[[Array, Array], Array]
    finish: Callable[[float], float] = float


RMSE = Measure("rmse", lambda labels, predictions: (labels - predictions) ** 2, math.sqrt)
MAE = Measure("mae", lambda labels, predictions: np.abs(labels - predictions))


class Traits(NamedTuple):
    l2: float  # added to a leaf's Hessian
    max_step: float = np.inf  # the largest value of a leaf, before shrinkage
    translates: bool = False  # only label − score matters, so a running level can be taken from both
    classifies: bool = False
    outputs: Outputs = OneOutput()
    measures: Sequence[Measure] = (RMSE, MAE)  # of a regression; the first is the headline
    balanced: bool = False  # the score is the logarithm of the mean, and a scan ends by making the totals agree
    censored: bool = False  # the label is a time, which is negative if the event has not happened


class Objective(Protocol):
    """What the rest of a model needs to know of a loss, or of a density, which has none."""

    @property
    def traits(self) -> Traits: ...

    @property
    def domain(self) -> str:
        """The labels that `allows` accepts, in words."""

    def allows(self, labels: Any) -> Any:
        """For one number or an array of them."""

    def predictions(self, scores: Array) -> Array:
        """From (rows, outputs) scores to a number for each row, or a probability for each class."""


class Loss(CompiledLoss, Objective, Protocol):
    """What the engine boosts."""


@runtime_checkable
class Adaptive(Protocol):
    """A loss with parameters that come from the data, such as a scale. The engine refits them, and saves them."""

    @property
    def noise(self) -> float:
        """How noisy the labels are, in any unit. When this jumps, the tracker starts afresh."""

    def refitted(self, labels: Array, means: Array, weights: Array) -> Self:
        """A copy that suits these rows, whose weights have a mean of 1."""

    def _asdict(self) -> dict[str, Any]: ...

    def _replace(self, **parameters: Any) -> Self: ...


def means_of(loss: Loss, scores: Array) -> Array:
    means = np.array(scores, np.float64, order="C")
    apply_link(loss, loss.traits.outputs, means.reshape(-1), means.shape[1])
    return means
