"""Prediction intervals from the test-then-train residuals, the same however the records are batched."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine import HOLD, LEARN, PREDICT, RELEASE
from streamboost.engine.arrays import Arrays, plain, require, resized, restore
from streamboost.engine.steps import make_steps
from streamboost.kernels.conformal import COVERAGE, HIGH, WINDOW, follow_residuals
from streamboost.losses import Objective
from streamboost.losses.tweedie import NOTHING


def around(loss: Objective, predictions: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """(rows, 2) bounds. The residuals of counts and costs are ratios, so their intervals grow with the prediction."""
    return predictions[:, None] + margins if loss.traits.translates else predictions[:, None] * margins


class Intervals:
    def __init__(self, coverage: float, loss: Objective) -> None:
        self.loss, self.allowed = loss, 1 - coverage
        self.ledger = np.array([(0, 0.0, self.allowed, self.allowed)], COVERAGE)
        self.ring = np.full((2, WINDOW), np.inf)  # of the tracked and the steady predictions' residuals
        self.ordered = self.ring[0].copy()
        self.held = np.zeros((0, 3))  # by slot

    def follow(self, steps: np.ndarray, tracked: np.ndarray, steady: np.ndarray) -> np.ndarray:
        """The bounds of each step's prediction, which are NaN until there are enough residuals."""
        predictions, labels = np.column_stack([tracked, steady]), steps["label"][:, None]
        if self.loss.traits.translates:
            residuals = labels - predictions
        else:
            residuals = np.where(predictions[:, 1:] > NOTHING, labels / predictions, np.nan)
        residuals[(steps["action"] != LEARN) & (steps["action"] != RELEASE)] = np.nan
        return around(self.loss, tracked, self._margins(np.ascontiguousarray(steps), residuals))

    def _margins(self, steps: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        slots, made = steps["slot"][steps["action"] >= HOLD], np.empty((len(steps), 3))
        if len(slots) and slots.max() >= len(self.held):
            self.held = resized(self.held, 2 ** int(slots.max()).bit_length())
        follow_residuals(self.ledger, self.ring, self.ordered, self.held, steps, residuals, made)
        return made[:, : HIGH + 1]

    def margins(self) -> np.ndarray:
        """Those of the next prediction."""
        return self._margins(make_steps(PREDICT, np.zeros(1), np.ones(1)), np.full((1, 2), np.nan))[0]

    def frozen_margins(self) -> np.ndarray:
        """A frozen predictor has no fast tracker and hears of no misses: plain conformal, on the steady residuals."""
        steady = Intervals(1 - self.allowed, self.loss)
        steady.ledger["seen"], steady.ordered = self.ledger["seen"], np.sort(self.ring[1])
        low, high = steady.margins()
        if np.isnan(low):
            return np.array([low, high])
        # Where residuals tie at the bottom, as the zeros of a cost do, the misses spared there go to the top.
        size = min(int(self.ledger["seen"][0]), WINDOW)
        above = int(self.allowed * (size + 1)) - 2 - steady.ordered.searchsorted(low)
        return np.array([low, steady.ordered[size - 1 - max(above, 0)]])

    def to_arrays(self) -> Arrays:
        return plain({"ledger": self.ledger, "ring": self.ring, "held": self.held})

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        self.held = np.zeros((np.size(saved.get("held", ())) // 3, 3))
        restore(self.to_arrays(), saved, unbounded=("ring", "held"))
        seen, weight, allowed, level = self.ledger[0]
        require(0 <= seen < 2**48 and weight >= 0 and allowed == self.allowed and abs(level) <= 1, "its intervals")
        self.ordered = np.sort(self.ring[0])
