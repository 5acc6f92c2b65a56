"""The labelled records that the engine keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, restore, with_new_class
from streamboost.kernels.layout import CHUNK, Array, Rows


def empty_rows(n_columns: int, capacity: int, n_outputs: int) -> Rows:
    # Trees read a whole chunk past the last row, and columns a power of two apart would share cache lines.
    capacity = (capacity + CHUNK + 63) // 128 * 128 + 192
    return Rows(
        values=np.zeros((n_columns, capacity)),
        bins=np.zeros((n_columns, capacity), np.uint8),
        labels=np.zeros(capacity),
        weights=np.zeros(capacity),
        sums=np.zeros((capacity, n_outputs), np.float32),
        held_out=np.zeros(capacity, bool),
    )


def row_views(rows: Rows, n_columns: int, which: slice) -> Arrays:
    return {
        f"history.{name}": array[:n_columns, which] if name in ("values", "bins") else array[which]
        for name, array in rows._asdict().items()
    }


class History:
    """A window that slides along its arrays, and jumps back to their start when it reaches their end."""

    def __init__(self, clock: Any) -> None:
        self.clock = clock
        self.rows = empty_rows(0, 0, 1)

    @property
    def end(self) -> int:
        return self.clock.end

    @property
    def kept(self) -> slice:
        return slice(self.end - self.clock.kept, self.end)

    @property
    def capacity(self) -> int:
        return len(self.rows.labels) - CHUNK

    def label_sums(self, which: slice) -> Array:
        """The weighted sum of the rows' labels, or of each class's rows where there are many outputs."""
        labels, weights, n_outputs = self.rows.labels[which], self.rows.weights[which], self.rows.sums.shape[1]
        if n_outputs > 1:
            return np.bincount(labels.astype(np.intp), weights, n_outputs)
        return np.array([(labels * weights).sum()])

    def make_room(self, extra: int, limit: int) -> None:
        """Make sure that `extra` more rows fit. The arrays stay within `limit` rows if they can."""
        if self.end + extra > self.capacity:
            needed = self.clock.kept + extra
            self.move(len(self.rows.values), max(min(2 * needed, limit), needed))

    def move(self, n_columns: int, capacity: int) -> None:
        old, size = self.to_arrays(), self.clock.kept
        if n_columns != len(self.rows.values) or not capacity <= self.capacity < 2 * capacity + 4 * CHUNK:
            self.rows = empty_rows(n_columns, capacity, self.rows.sums.shape[1])
        self.clock.end = size
        for name, view in self.to_arrays().items():
            if name in ("history.values", "history.bins") and view.base is old[name].base:
                for column, source in zip(view, old[name], strict=True):  # overlapping copies go through a buffer
                    column[:] = source
            else:
                view[...] = old[name]

    def add_columns(self, n_columns: int, column_capacity: int, limit: int) -> None:
        """Widen to `n_columns`, in which the rows so far are missing."""
        if column_capacity > len(self.rows.values):
            needed = int(self.clock.kept + self.clock.block_left)
            self.move(column_capacity, max(min(self.capacity, limit), needed))
        self.rows.values[self.clock.n_columns : n_columns, self.kept] = np.nan
        self.rows.bins[self.clock.n_columns : n_columns, self.kept] = 0

    def add_class(self, n_outputs: int) -> None:
        self.rows = self.rows._replace(sums=with_new_class(self.rows.sums, 1, n_outputs))

    def to_arrays(self) -> Arrays:
        return row_views(self.rows, self.clock.n_columns, self.kept)

    def restore(self, saved: Mapping[str, Array], n_outputs: int, classifies: bool) -> None:
        size, n_columns = length_of(saved, "history.labels", 1), self.clock.n_columns
        require(size == self.clock.kept == self.end, "the history is miscounted")
        require(length_of(saved, "history.values", 2, 1) == size, "the history does not fit")
        require(len(saved["history.values"]) == n_columns, "the history does not fit")
        require(length_of(saved, "history.sums", 2, 1) == n_outputs, "the history does not fit")
        self.rows = empty_rows(n_columns, size, n_outputs)
        restore(self.to_arrays(), saved, unbounded=("history.values",))
        require(self.rows.weights[:size] > 0, "a weight is not positive")
        if classifies:
            require(np.isin(self.rows.labels[:size], np.arange(max(n_outputs, 2))), "a label is no class")
