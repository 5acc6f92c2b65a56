"""The trees alone: immutable, safe across threads, and free of training rows."""

import functools
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from streamboost.engine.arrays import Arrays, plain, require
from streamboost.engine.binning import CELLS, restore_grid
from streamboost.engine.ensemble import forest_views, restore_forest, sum_trees
from streamboost.engine.refit import loss_arrays, restore_loss
from streamboost.kernels.layout import CHUNK, Array, Forest, Grid
from streamboost.kernels.route import bin_rows, score_record
from streamboost.losses import Loss, choose_loss
from streamboost.options import Options


def as_matrix(values: Array, n_columns: int) -> Array:
    """Kernels check nothing, so this is where their input is made safe."""
    if values.ndim != 2 or values.shape[1] < n_columns:
        raise ValueError(f"expected a matrix of at least {n_columns} columns, not one of shape {values.shape}")
    return np.require(values, np.float64, ["C", "W", "A", "E"])


def as_list(classify: bool, means: list[float]) -> list[float]:
    return [1 - means[0], means[0]] if classify and len(means) == 1 else means


class FrozenEngine:
    def __init__(self, loss: Loss, grid: Grid, forest: Forest) -> None:
        self.loss, self.grid, self.forest = loss, grid, forest
        self.classify, self.idle = loss.traits.classifies, list[tuple[Array, Callable[[], None], Array]]()
        self.n_columns, self.n_trees, self.n_outputs = (
            len(grid.categorical),
            len(forest.n_leaves),
            len(forest.intercept),
        )

    def predict(self, values: Array) -> Array:
        scores = np.empty((len(values), self.n_outputs))
        step = max(CELLS // max(self.n_columns, 1) // CHUNK, 1) * CHUNK
        bins = np.zeros((self.n_columns, min(step, len(values)) + CHUNK + 64), np.uint8)
        for first in range(0, len(values), step):
            some = as_matrix(values[first : first + step], self.n_columns)
            bin_rows(self.grid, some, bins)
            sums = sum_trees(self.loss.traits.outputs, self.forest, self.n_trees, bins, len(some))
            np.add(self.forest.intercept, sums, out=scores[first : first + step])
        return scores

    def predict_row(self, row: Array) -> list[float]:
        try:
            scratch = self.idle.pop()
        except IndexError:
            scratch = self.new_scratch()
        values, call, means = scratch
        values[:] = row[: self.n_columns]
        call()
        found = as_list(self.classify, means.tolist())
        self.idle.append(scratch)
        return found

    def new_scratch(self) -> tuple[Array, Callable[[], None], Array]:
        """A kernel call with its buffers, which one thread at a time may use."""
        values, means = np.empty((1, self.n_columns)), np.empty(self.n_outputs)
        bins, reached = np.empty((self.n_columns, 1), np.uint8), np.empty((2, self.n_trees + 1), np.uint32)
        arguments = self.loss, self.loss.traits.outputs, self.grid, self.forest, values, bins, reached, means
        return values[0], functools.partial(score_record.entry(arguments), *arguments), means

    def to_arrays(self) -> Arrays:
        grid = {f"grid.{name}": array for name, array in self.grid._asdict().items()}
        return plain(grid | loss_arrays(self.loss) | forest_views(self.forest, self.n_trees))

    @classmethod
    def from_arrays(cls, options: Options, classify: bool, saved: Mapping[str, Array]) -> Self:
        grid = restore_grid(saved)
        forest = restore_forest(saved, len(grid.categorical), terms=1)
        require(classify or len(forest.intercept) == 1, "a regression has several outputs")
        return cls(restore_loss(choose_loss(options, classify, len(forest.intercept)), saved), grid, forest)
