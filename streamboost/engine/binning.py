"""Each column's bins, and what else the engine knows about it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, resized, restore
from streamboost.engine.ensemble import Ensemble, sum_trees
from streamboost.engine.history import History
from streamboost.kernels.bins import describe, rebin, refine
from streamboost.kernels.layout import CHUNK, MAX_BINS, Array, Columns, Grid, Outputs
from streamboost.kernels.route import move_splits

CELLS = 2**17  # values handled at once, so that scratch stays small on wide data


def restore_grid(saved: Mapping[str, Array]) -> Grid:
    n_columns = length_of(saved, "grid.categorical", 1)
    require(length_of(saved, "grid.edges", 2) == n_columns, "the bins do not fit")
    grid = Grid(np.zeros((n_columns, MAX_BINS)), np.zeros(n_columns, bool))
    restore({"grid.edges": grid.edges, "grid.categorical": grid.categorical}, saved, unbounded=("grid.edges",))
    require(grid.edges[:, 1:] >= grid.edges[:, :-1], "the bins are out of order")
    require(grid.edges[:, -2:] == np.inf, "there are too many bins")
    return grid


class Binning:
    def __init__(self, clock: Any) -> None:
        self.clock = clock
        self.grid = Grid(np.zeros((0, MAX_BINS)), np.zeros(0, bool))
        self.columns = Columns(
            np.zeros((0, MAX_BINS), bool), np.zeros((0, 2)), np.zeros(0, bool), np.zeros(0, np.int64), np.zeros(0)
        )
        self.n_usable = 0

    @property
    def moments(self) -> Array:
        return self.columns.moments

    @property
    def importance(self) -> Array:
        return self.columns.importance

    def add_columns(self, first: int, categorical: list[bool], capacity: int) -> None:
        if capacity > len(self.importance):
            self.grid = Grid(resized(self.grid.edges, capacity, fill=np.inf), resized(self.grid.categorical, capacity))
            self.columns = Columns._make(resized(array, capacity) for array in self.columns)
        self.grid.categorical[first : first + len(categorical)] = categorical

    def count_usable(self) -> None:
        """Only the columns that varied in the last sample are searched."""
        self.n_usable = int(np.count_nonzero(self.columns.usable))

    def redraw(self, outputs: Outputs, history: History, ensemble: Ensemble, picks: Array) -> None:
        """Adapt the bins to the picked rows, and carry the trees and the history over to them.

        A new edge changes no prediction. An edge is dropped only when all 254 are taken, from between the emptiest
        bins, and the few rows which that sends another way are scored again.
        """
        rows, kept, n_columns = history.rows, history.kept, self.clock.n_columns
        work = np.zeros((4, len(picks) + 2 * MAX_BINS))
        changed, moved = np.zeros(n_columns, bool), np.zeros(kept.stop - kept.start, bool)
        step = max(CELLS // max(len(picks), MAX_BINS), 1)
        for first in range(0, n_columns, step):
            samples = rows.values[first : min(first + step, n_columns)].take(picks, axis=1)
            samples.sort()
            heirs = np.zeros((len(samples), MAX_BINS), np.uint8)
            describe(first, samples, self.moments)
            refine(self.grid, first, samples, work, heirs, self.columns, changed)
            rebin(self.grid, first, changed, rows, kept.start, heirs, np.zeros(MAX_BINS, np.uint8), moved)
            move_splits(ensemble.forest, ensemble.n_trees, first, heirs, changed)
            for forest in ensemble.retired:
                move_splits(forest, len(forest.n_leaves), first, heirs, changed)
        self.count_usable()
        if moved.any():
            self.rescore(outputs, history, ensemble, kept.start + np.flatnonzero(moved))

    def rescore(self, outputs: Outputs, history: History, ensemble: Ensemble, which: Array) -> None:
        rows, step = history.rows, max(8 * CELLS // max(len(history.rows.bins), ensemble.n_outputs), CHUNK)
        for first in range(0, len(which), step):
            some = which[first : first + step]
            bins = rows.bins.take(resized(some, len(some) + CHUNK), axis=1)
            rows.sums[some] = sum_trees(outputs, ensemble.forest, ensemble.n_trees, bins, len(some))

    def to_arrays(self) -> Arrays:
        named = self.grid._asdict() | self.columns._asdict()
        return {f"grid.{name}": array[: self.clock.n_columns] for name, array in named.items()}

    def restore(self, saved: Mapping[str, Array]) -> None:
        grid = restore_grid(saved)
        require(len(grid.categorical) == self.clock.n_columns, "the columns are miscounted")
        self.add_columns(0, grid.categorical.tolist(), len(grid.categorical))
        restore(self.to_arrays(), saved, unbounded=("grid.edges",))
        require(self.importance >= 0, "an importance is negative")
        self.count_usable()
