"""Weights and regression labels: which are usable, and how an exposure or an event is folded into them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamboost.aliases import Column
from streamboost.encoding.columns import FieldValues
from streamboost.encoding.values import NUMBER, is_blank, quoted
from streamboost.errors import InputError, OptionError
from streamboost.losses import Objective

Allows = Callable[[np.ndarray], np.ndarray]  # which labels a loss takes
ONE = np.ones(1)
MAX_WEIGHT = 1e30  # so that no sum of them overflows
AT_ONCE = 1e-200  # stands for an event at time 0, which has no sign


def sized_values(column: Column, size: int, what: str) -> FieldValues:
    cells = FieldValues(column)
    if len(cells.values) != size:
        raise InputError(f"there are {len(cells.values)} {what} for {size} records")
    return cells


def refuse(cells: FieldValues, rows: np.ndarray, bad: dict[int, str], message: str) -> None:
    for row in rows.tolist():
        bad.setdefault(row, f"{message}, not {quoted(cells.value(row))}")


def read_numbers(column: Column, size: int, what: str) -> tuple[FieldValues, np.ndarray]:
    """NaN where a cell is missing or is no number."""
    cells = sized_values(column, size, what)
    return cells, cells.read(NUMBER).numbers.astype(float)


def read_weights(column: Column | None, labels: Column | None, size: int, bad: dict[int, str]) -> np.ndarray:
    if column is None:
        return ONE.repeat(size)
    cells, weights = read_numbers(column, size, "weights")
    if (missing := np.isnan(weights)).any():  # a record that waits for its label may wait for its weight too
        missing[cells.read(NUMBER).mismatches] = False
        weights[missing & (labels is None or sized_values(labels, size, "labels").where(is_blank))] = 1
    wrong = np.flatnonzero(~((weights >= 0) & (weights <= MAX_WEIGHT)))
    refuse(cells, wrong, bad, f"a weight must be a number from 0 to {MAX_WEIGHT}")
    return weights


def read_targets(column: Column, size: int, allows: Allows, domain: str, bad: dict[int, str]) -> np.ndarray:
    """Regression labels."""
    cells, targets = read_numbers(column, size, "labels")
    wrong = np.isinf(targets) | ~(np.isnan(targets) | allows(targets))
    wrong[cells.read(NUMBER).mismatches] = True
    refuse(cells, np.flatnonzero(wrong), bad, f"the label must be {domain}")
    return targets


class OutcomeColumns(NamedTuple):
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


NO_OUTCOMES = OutcomeColumns()


def _censor(column: Column, times: np.ndarray, bad: dict[int, str]) -> None:
    cells, events = read_numbers(column, len(times), "events")
    for row in np.flatnonzero(times < 0).tolist():
        bad.setdefault(row, f"the label must be a time of 0 or more, not {times[row]}")
    unclear = ~np.isnan(times) & (events != 0) & (events != 1)
    refuse(cells, np.flatnonzero(unclear), bad, "the event must be 1 or true, or 0 or false if the time is censored")
    times[:] = np.where(events == 1, np.maximum(times, AT_ONCE), 0 - times)


def _per_exposure(column: Column, allows: Allows, labels: np.ndarray, weights: np.ndarray, bad: dict[int, str]) -> None:
    """A rate, weighted by its exposure, has the same Poisson likelihood as a count with an offset."""
    cells, exposures = read_numbers(column, len(labels), "exposures")
    with np.errstate(all="ignore"):
        rates, exposed = np.where((labels == 0) & (exposures == 0), 0, labels / exposures), weights * exposures
        usable = (exposures >= 0) & (exposed <= MAX_WEIGHT) & allows(rates)
    labelled = ~np.isnan(labels)
    refuse(cells, np.flatnonzero(labelled & ~usable), bad, "a label needs an exposure that is above 0 and not extreme")
    np.copyto(labels, rates, where=labelled & usable)
    np.copyto(weights, exposed, where=usable)
