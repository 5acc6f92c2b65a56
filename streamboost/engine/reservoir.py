"""A uniform sample of a file's rows, kept in the history: those with the lowest random priorities."""

import numpy as np

from streamboost.engine.booster import Booster
from streamboost.kernels.layout import Array
from streamboost.kernels.route import bin_rows

SLICE = 16_384  # rows copied at once, which keeps scratch small and in the cache


class Reservoir:
    """The rows are in random order: reserved ones, then the validation buffer, the fit buffer, and newcomers.

    A newcomer takes the place, and so the role, of a row that it displaces. No row changes its role.
    """

    def __init__(self, booster: Booster) -> None:
        self.booster, self.history, self.clock = booster, booster.history, booster.clock
        self.priorities = np.zeros(0)
        self.threshold = 1.0
        self.validation = self.fit = slice(0, 0)

    @property
    def settled(self) -> int:
        return self.fit.stop

    def append(self, values: Array, labels: Array, weights: Array, priorities: Array, limit: int) -> None:
        begin, end = self.history.end, self.history.end + len(labels)
        # Untouched pages cost nothing, so past a small size the arrays are made once and for all.
        self.history.make_room(len(labels) if end < SLICE else limit - begin, limit)
        if end > len(self.priorities):
            self.priorities = np.concatenate([self.priorities[:begin], np.empty(self.history.capacity - begin)])
        rows, n_columns = self.history.rows, self.clock.n_columns
        for first in range(0, len(labels), SLICE // 8):
            some = values[first : first + SLICE // 8, :n_columns]
            rows.values[:n_columns, begin + first : begin + first + len(some)] = some.T
        rows.labels[begin:end], rows.weights[begin:end], self.priorities[begin:end] = labels, weights, priorities
        self.clock.end = self.clock.kept = end

    def move(self, sources: Array, places: Array | slice, end: int) -> None:
        rows, n_columns = self.history.rows, self.clock.n_columns
        for array in (*rows.values[:n_columns], rows.labels, rows.weights, self.priorities):
            array[places] = array.take(sources)
        self.clock.end = self.clock.kept = end

    def outranked(self, size: int) -> Array:
        """Mark all but the `size` rows of lowest priority, and refuse such rows from now on."""
        marks, priorities = np.zeros(self.history.end, bool), self.priorities[: self.history.end]
        if len(marks) > size:
            order = np.argpartition(priorities, size)
            marks[order[size:]], self.threshold = True, float(priorities[order[size]])
        return marks

    def shuffle(self, size: int, n_reserved: int, n_validation: int) -> None:
        """Settle the first rows, which gives them their roles."""
        order = np.flatnonzero(~self.outranked(size))
        np.random.default_rng(self.clock.seed).shuffle(order)
        self.move(order, slice(len(order)), len(order))
        self.validation = slice(n_reserved, n_reserved + n_validation)
        self.fit = slice(self.validation.stop, len(order))
        self.history.rows.held_out[self.validation] = True
        for column, values in enumerate(self.history.rows.values[: self.clock.n_columns, : len(order)]):
            self.history.rows.bins[column, : len(order)] = ~np.isnan(values)

    def admit(self) -> None:
        """Settle the newcomers that outrank settled rows, and drop the rest."""
        dropped, booster, rows = self.outranked(self.settled), self.booster, self.history.rows
        places = np.flatnonzero(dropped[: self.settled])
        newcomers = self.settled + np.flatnonzero(~dropped[self.settled :])
        np.random.default_rng(self.clock.learned).shuffle(newcomers)  # they arrived in the file's order
        self.move(newcomers, places, self.settled)
        n_columns = self.clock.n_columns
        step = max(8 * SLICE // max(n_columns, 1), 1)
        for first in range(0, len(places), step):
            some = places[first : first + step]
            bins = np.empty((n_columns, len(some)), np.uint8)
            bin_rows(booster.binning.grid, np.ascontiguousarray(rows.values[:n_columns].take(some, axis=1).T), bins)
            rows.bins[:n_columns, some] = bins
        booster.binning.rescore(booster.loss.traits.outputs, self.history, booster.ensemble, places)

    def release(self) -> None:
        """Let the validation rows be fitted, and hold out as many others in their place."""
        old, end = self.validation, self.fit.stop
        self.validation = slice(end - (old.stop - old.start), end)
        self.fit = slice(old.start, self.validation.start)
        self.history.rows.held_out[self.validation] = True

    @property
    def n_reserved(self) -> int:
        return min(self.validation.start, self.fit.start)

    def shrink(self, size: int) -> None:
        """Keep `size` rows, because each now takes more memory."""
        if self.settled:
            self.admit()
        kept, rows = np.flatnonzero(~self.outranked(size)), self.history.rows
        self.move(kept, slice(len(kept)), len(kept))
        for array in (*rows.bins, rows.sums, rows.held_out):
            array[: len(kept)] = array[kept]
        first, second, last = np.searchsorted(kept, [self.validation.start, self.fit.start, self.fit.stop]).tolist()
        self.validation, self.fit = slice(first, second), slice(second, last)
