"""The pinball loss, which predicts a quantile."""

from typing import Self

import numpy as np

from streamboost.errors import OptionError
from streamboost.kernels.layout import Array
from streamboost.losses.base import MAE, RMSE, Measure, Traits
from streamboost.losses.robust import Robust, quantile_of, typical_residual

L2 = 1.0  # less than for squared error, since rows far from the quantile have small Hessians
SHARE_BELOW = Measure("share_below", lambda labels, predictions: labels <= predictions)


class Quantile(Robust):
    """`setting` is the quantile's level."""

    def value(self, label: float, mean: float) -> float:
        return (mean - label) * ((mean > label) - self.setting)

    def gradient(self, label: float, mean: float) -> float:
        return self.scale * ((mean > label) - self.setting) * (mean != label)

    def hessian(self, label: float, mean: float) -> float:
        return self.scale * abs((mean > label) - self.setting) / max(abs(label - mean), self.width, 1e-300)

    def refitted(self, labels: Array, means: Array, weights: Array) -> Self:
        loss = self._replace(centre=quantile_of(labels, weights, self.setting))
        if not (typical := typical_residual(labels, means)):
            return loss
        hessians = np.abs((means > labels) - self.setting) / np.maximum(np.abs(labels - means), typical)
        return loss._replace(typical=typical, width=typical, scale=float(1 / (weights * hessians).mean()))

    @property
    def traits(self) -> Traits:
        pinball = Measure("pinball_loss", self.value)  # type: ignore[arg-type]
        return Traits(L2, translates=True, measures=(pinball, SHARE_BELOW, RMSE, MAE))


def make(level: float) -> Quantile:
    if not 0 < level < 1:
        raise OptionError(f"a quantile's level must be between 0 and 1, not {level}")
    return Quantile(level)
