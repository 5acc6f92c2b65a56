"""The tracker's state. The tracker corrects the trees after every label, and never changes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamboost.engine.arrays import Arrays, padded_outputs, require, resized, restore, with_new_class
from streamboost.engine.binning import Binning
from streamboost.kernels.bins import BIN_SPREAD, CENTRE, SPREAD
from streamboost.kernels.layout import (
    BUCKET,
    FOCUS,
    LABEL_SUM,
    MAX_FOCUS,
    MAX_WINDOW,
    MEMORIES,
    N_BUCKETS,
    SIGNALS,
    TERMS,
    Array,
    Tracker,
)
from streamboost.tune import T


class Tracking:
    def __init__(self, clock: Any, n_columns: int = 0, n_outputs: int = 1) -> None:
        self.clock = clock
        self.tracker = Tracker(
            focus=np.zeros(MAX_FOCUS, FOCUS),
            linear=np.zeros((1 + n_columns, padded_outputs(n_outputs), TERMS), np.float32),
            blend=np.zeros((SIGNALS + 2, SIGNALS)),
            residuals=np.zeros((MAX_WINDOW, n_outputs), np.float32),
            memories=np.zeros((n_outputs, MEMORIES)),
            losses=np.zeros((N_BUCKETS, 2)),
        )

    def add_columns(self, capacity: int) -> None:
        if 1 + capacity > len(self.tracker.linear):
            self.tracker = self.tracker._replace(linear=resized(self.tracker.linear, 1 + capacity))

    def add_class(self, n_outputs: int) -> None:
        old = self.tracker
        memories = with_new_class(old.memories, 0, n_outputs)
        if len(old.memories) == 1:
            second = old.memories[0, LABEL_SUM]
            memories[:2, LABEL_SUM] = max(self.clock["weight_sum"] - second, 0.0), second
        self.tracker = old._replace(
            linear=with_new_class(old.linear, 1, padded_outputs(n_outputs)),
            residuals=with_new_class(old.residuals, 1, n_outputs),
            memories=memories,
        )

    def refocus(self, binning: Binning) -> None:
        """Point the tracker at the columns that the trees have found most useful."""
        usable = np.flatnonzero(binning.usable())
        importance = binning.importance[usable] + 1e-9
        order = np.argsort(-importance, kind="stable")[: T["focus"]]
        columns, shares = usable[order], (importance[order] / importance.sum()) ** T["imp_power"]
        moments, focus = binning.moments[columns], self.tracker.focus[: len(columns)]
        linear = (moments[:, SPREAD] > 1e-300) & ~binning.grid.categorical[columns]
        focus["column"], focus["centre"] = columns, moments[:, CENTRE]
        focus["scale"] = linear / np.maximum(moments[:, SPREAD], 1e-300)
        focus["closeness"] = shares / moments[:, BIN_SPREAD]
        self.clock["n_focus"] = len(columns)
        self.clock["n_near"] = np.count_nonzero(shares[: T["near"]] > T["near_floor"] * shares[:1].sum())

    def to_arrays(self) -> Arrays:
        views = self.tracker._replace(
            linear=self.tracker.linear[: 1 + self.clock["n_columns"]],
            losses=self.tracker.losses[: self.clock["watched"] // BUCKET + 1],
        )
        return {f"tracker.{name}": array for name, array in views._asdict().items()}

    def restore(self, saved: Mapping[str, Array]) -> None:
        restore(self.to_arrays(), saved)
        require(self.clock["n_near"] <= self.clock["n_focus"] <= MAX_FOCUS, "the tracker reads too many columns")
        focus = self.tracker.focus[: self.clock["n_focus"]]
        require((focus["column"] >= 0) & (focus["column"] < self.clock["n_columns"]), "the tracker reads no column")
        require((focus["closeness"] >= 0) & (focus["closeness"] < 1e20), "a distance is out of range")
