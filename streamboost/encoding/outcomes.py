"""Outcomes that take two fields, folded into the one label and weight that the engine learns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamboost.encoding.fields import Column
from streamboost.encoding.labels import MOST_WEIGHT, read_numbers, refuse
from streamboost.errors import OptionError
from streamboost.losses import Objective


class Outcomes(NamedTuple):
    """The columns that go with a batch's labels."""

    exposure: Column | None = None
    event: Column | None = None

    def fold(self, loss: Objective, labels: np.ndarray, weights: np.ndarray, bad: dict[int, str]) -> None:
        """Change the labels and weights in place."""
        self.check(loss)
        if self.exposure is not None:
            _per_exposure(self.exposure, loss.allows, labels, weights, bad)
        if self.event is not None:
            _censor(self.event, labels, bad)

    def check(self, loss: Objective) -> None:
        if self.event is not None and not loss.traits.censored:
            raise OptionError("an event is for the loss survival")
        if self.exposure is not None and (loss.traits.classifies or loss.traits.censored):
            raise OptionError("an exposure is for counts and costs, such as with the loss poisson or tweedie")


NO_OUTCOMES = Outcomes()
AT_ONCE = 1e-200  # stands for an event at time 0, which has no sign


def _censor(column: Column, times: np.ndarray, bad: dict[int, str]) -> None:
    cells, events = read_numbers(column, len(times), "events")
    for row in np.flatnonzero(times < 0).tolist():
        bad.setdefault(row, f"the label must be a time of 0 or more, not {times[row]}")
    unclear = ~np.isnan(times) & (events != 0) & (events != 1)
    refuse(cells, np.flatnonzero(unclear), bad, "the event must be 1 or true, or 0 or false if the time is censored")
    times[:] = np.where(events == 1, np.maximum(times, AT_ONCE), 0 - times)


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
