"""Each column's bins, and what else the engine knows about it."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, resized, restore, under
from streamboost.engine.history import History
from streamboost.kernels.binning import TAIL_PARTS, ColumnSample, describe, gather_tails, rebin_rows, refine, weigh_bins
from streamboost.kernels.forest import move_splits
from streamboost.kernels.layout import MAX_BINS, Array, BinEdges, ColumnStats, Forest

CELLS = 2**17  # values handled at once, so that scratch stays small on wide data
MIN_SPREAD = 1e-150  # of a column that can be standardised, so that its inverse is a number
MIN_TAIL_ROWS, MAX_TAIL_ROWS = 16_384, 2**17  # that are searched for a column's tails


def restore_bin_edges(saved: Mapping[str, Array]) -> BinEdges:
    n_columns = length_of(saved, "grid.categorical", 1)
    require(length_of(saved, "grid.edges", 2) == n_columns, "the bins do not fit")
    bin_edges = BinEdges(np.zeros((n_columns, MAX_BINS)), np.zeros(n_columns, bool))
    restore(
        {"grid.edges": bin_edges.edges, "grid.categorical": bin_edges.categorical}, saved, unbounded=("grid.edges",)
    )
    require(bin_edges.edges[:, 1:] >= bin_edges.edges[:, :-1], "the bins are out of order")
    require(bin_edges.edges[:, -2:] == np.inf, "there are too many bins")
    return bin_edges


class Binning:
    def __init__(self) -> None:
        self.bin_edges = BinEdges(np.zeros((0, MAX_BINS)), np.zeros(0, bool))
        self.stats = ColumnStats(
            np.zeros((0, MAX_BINS), bool), np.zeros((0, 2)), np.zeros(0, bool), np.zeros(0, np.int64), np.zeros(0)
        )
        self.n_columns = self.n_usable = 0

    @property
    def capacity(self) -> int:
        return len(self.bin_edges.categorical)

    def copy_edges(self) -> BinEdges:
        return BinEdges._make(array[: self.n_columns].copy() for array in self.bin_edges)

    def add_columns(self, categorical: Array) -> None:
        first, self.n_columns = self.n_columns, self.n_columns + len(categorical)
        if self.n_columns > self.capacity:
            size, old = max(self.n_columns, self.capacity + self.capacity // 4), self.bin_edges
            self.bin_edges = BinEdges(resized(old.edges, size, fill=np.inf), resized(old.categorical, size))
            self.stats = ColumnStats._make(resized(array, size) for array in self.stats)
        self.bin_edges.categorical[first : self.n_columns] = categorical

    def count_usable(self) -> None:
        """Only the columns that varied in the last sample are searched."""
        self.n_usable = int(np.count_nonzero(self.stats.usable))

    def rebin(self, history: History, picks: Array, forests: Sequence[Forest]) -> Array:
        """Adapt the bins to the picked rows, and carry the trees and the history over to them.

        The first forest is the one in use, whose cuts show where finer bins would pay.
        A new edge changes no prediction. An edge is dropped only when all 254 are taken, from between the emptiest
        bins. Returns a mask of the few kept rows which that sends another way.
        """
        rows, kept, n_columns = history.rows, history.kept, self.n_columns
        begin = max(kept.start, kept.stop - MAX_TAIL_ROWS)
        # Room for two tails and half as much again, unless the picks are most of the rows anyway.
        room = 3 * (kept.stop - begin) // TAIL_PARTS * (kept.stop - begin > max(2 * len(picks), MIN_TAIL_ROWS))
        work, guesses = np.zeros((5, len(picks) + room + 2 * MAX_BINS)), np.zeros(MAX_BINS, np.uint8)
        changed, moved = np.zeros(n_columns, bool), np.zeros(kept.stop - kept.start, bool)
        step = max(CELLS // (len(picks) + room + MAX_BINS), 1)
        for first in range(0, n_columns, step):
            size = min(step, n_columns - first)
            sample = ColumnSample(
                picked=rows.values[first : first + size].take(picks, axis=1),
                tails=np.full((size, room), np.nan),
                bounds=np.empty((size, 2)),
                tail_weights=np.empty(size),
                bin_weights=np.ones((size, MAX_BINS)),
            )
            sample.picked.sort()
            gather_tails(self.bin_edges.categorical, first, rows.values, begin, kept.stop, sample)
            sample.tails.sort()
            weigh_bins(forests[0], self.bin_edges.edges, first, sample)
            bin_map = np.zeros((size, MAX_BINS), np.uint8)
            describe(first, sample.picked, self.stats.moments)
            refine(self.bin_edges, first, sample, work, bin_map, self.stats, changed)
            rebin_rows(self.bin_edges, first, changed, rows, kept.start, bin_map, guesses, moved)
            for forest in forests:
                move_splits(forest, first, bin_map, changed)
        self.count_usable()
        return moved

    def to_arrays(self) -> Arrays:
        named = self.bin_edges._asdict() | self.stats._asdict()
        return under("grid", {name: array[: self.n_columns] for name, array in named.items()})

    def restore(self, saved: Mapping[str, Array]) -> None:
        self.add_columns(restore_bin_edges(saved).categorical)
        restore(self.to_arrays(), saved, unbounded=("grid.edges",))
        require(self.stats.importance >= 0, "an importance is negative")
        self.count_usable()
