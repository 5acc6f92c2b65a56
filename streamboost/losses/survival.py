"""Proportional hazards with right censoring. It predicts a risk: the factor by which a record's hazard is raised.

A label is the time of the event, or minus the time at which the record was last seen without one.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import clip, exp, log
from streamboost.losses.base import Traits, means_of

PIECES = 16
FOREVER, MAX_RESIDUAL = 1e25, 8.0
TRAITS = Traits(l2=8.0, max_step=2.0, measures=(), censored=True)


@helper
def baseline(loss: "Survival", label: float) -> float:
    """The cumulative hazard of a record whose risk is 1."""
    total = begin = 0.0
    for piece in range(PIECES):
        end = min(abs(label), loss.ends[piece])
        total, begin = total + loss.rates[piece] * (end - begin), end
    return total


def time_in_pieces(ends: Array | tuple[float, ...], times: Array) -> Array:
    return np.diff(np.minimum(times[:, None], ends), axis=1, prepend=0)


class Survival(NamedTuple):
    """The baseline hazard is constant within pieces that hold equally many events, so the likelihood is Poisson's."""

    ends: tuple[float, ...] = (FOREVER,) * PIECES
    rates: tuple[float, ...] = (0.0,) * PIECES
    scale: float = 0.0  # 1 once there has been an event

    def mean(self, score: float) -> float:
        return exp(score)

    def link(self, mean: float) -> float:
        return np.log(mean)

    def start(self, label_sum: float, weight: float) -> float:
        return 0.0  # the baseline holds the level

    def value(self, label: float, mean: float) -> float:
        expected = mean * baseline(self, label)
        return expected - (label > 0) * (1 + log(max(expected, 1e-6)))

    def gradient(self, label: float, mean: float) -> float:
        return mean * baseline(self, label) - self.scale * (label > 0)

    def hessian(self, label: float, mean: float) -> float:
        return mean * baseline(self, label)

    def residual(self, label: float, mean: float) -> float:
        return clip(-self.gradient(label, mean), MAX_RESIDUAL)

    def tracker_step(self, label: float, mean: float) -> float:
        return self.residual(label, mean)

    def refitted(self, labels: Array, means: Array, weights: Array) -> Self:
        """Breslow's estimate: in each piece, the events divided by the risk-weighted time spent there."""
        if not len(times := labels[happened := labels > 0]):
            return self
        ends = np.append(np.sort(times)[np.arange(1, PIECES) * len(times) // PIECES], FOREVER)
        events = np.bincount(ends.searchsorted(times), weights[happened], PIECES)
        at_risk = ((weights * means)[:, None] * time_in_pieces(ends, np.abs(labels))).sum(axis=0)
        rates = np.divide(events, at_risk, out=np.zeros(PIECES), where=at_risk > 0)
        return self._replace(ends=tuple(ends.tolist()), rates=tuple(rates.tolist()), scale=1.0)

    @property
    def noise(self) -> float:
        return self.scale

    def curves(self, risks: Array, times: Array) -> Array:
        """(risks, times): the chance that the event has not happened yet."""
        return np.exp(-np.outer(risks, (time_in_pieces(self.ends, times) * self.rates).sum(axis=1)))

    @property
    def traits(self) -> Traits:
        return TRAITS

    @property
    def domain(self) -> str:
        return "a time of at most 1e24"

    def allows(self, labels: Any) -> Any:
        return abs(labels) <= 1e24

    def predictions(self, scores: Array) -> Array:
        return means_of(self, scores)[:, 0]


def make() -> Survival:
    return Survival()
