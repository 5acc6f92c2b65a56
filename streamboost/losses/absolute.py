"""Absolute error, which predicts the median."""

from streamboost.losses.base import MAE, RMSE, Traits
from streamboost.losses.quantile import L2, Quantile

TRAITS = Traits(L2, translates=True, measures=(MAE, RMSE))


class Absolute(Quantile):
    def value(self, label: float, mean: float) -> float:
        return abs(label - mean)

    @property
    def traits(self) -> Traits:
        return TRAITS


def make() -> Absolute:
    return Absolute(0.5)
