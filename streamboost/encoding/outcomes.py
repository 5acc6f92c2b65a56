"""Outcomes that take two fields, folded into the one label and weight that the engine learns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamboost.batch import Column
from streamboost.encoding.labels import MOST_WEIGHT, read_numbers, refuse
from streamboost.errors import OptionError
from streamboost.losses import Loss


class Outcomes(NamedTuple):
    """The columns that go with a batch's labels."""

    exposure: Column | None = None

    def fold(self, loss: Loss, labels: np.ndarray, weights: np.ndarray, bad: dict[int, str]) -> None:
        """Change the labels and weights in place."""
        self.check(loss)
        if self.exposure is not None:
            _per_exposure(self.exposure, loss.allows, labels, weights, bad)

    def check(self, loss: Loss) -> None:
        if self.exposure is not None and loss.traits.classifies:
            raise OptionError("an exposure is for counts and costs, such as with the loss poisson or tweedie")


NO_OUTCOMES = Outcomes()


def _per_exposure(
    column: Column, allows: Callable[[Any], Any], labels: np.ndarray, weights: np.ndarray, bad: dict[int, str]
) -> None:
    """A rate, weighted by its exposure, has the same Poisson likelihood as a count with an offset."""
    cells, exposures = read_numbers(column, len(labels), "exposures")
    with np.errstate(all="ignore"):
        rates, exposed = np.where((labels == 0) & (exposures == 0), 0, labels / exposures), weights * exposures
        usable = (exposures >= 0) & (exposed <= MOST_WEIGHT) & allows(rates)
    labelled = ~np.isnan(labels)
    refuse(cells, np.flatnonzero(labelled & ~usable), bad, "a label needs an exposure that is above 0 and not extreme")
    np.copyto(labels, rates, where=labelled & usable)
    np.copyto(weights, exposed, where=usable)
