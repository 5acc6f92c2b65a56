"""Steps 3 and 4: fitting a tree on a sample of the fit buffer, and shrinking it."""

import math
from typing import NamedTuple

import numpy as np

from streamboost.engine.binning import Binning
from streamboost.engine.ensemble import empty_forest
from streamboost.kernels.grow import grow_splits
from streamboost.kernels.layout import (
    CHUNK,
    GROUP,
    GROWING,
    MAX_BINS,
    MAX_LEAVES,
    Array,
    Forest,
    Grower,
    Rows,
    Sample,
    Search,
)
from streamboost.kernels.sample import Draw, draw_sample
from streamboost.kernels.search import Growth, prepare_search
from streamboost.kernels.shrink import shrink_values
from streamboost.losses import Loss


class Plan(NamedTuple):
    """A policy's orders for one proposal."""

    draw: Draw  # where the fit buffer is, and how it is sampled
    growth: Growth
    n_columns: int  # how many are searched


def round_up(size: int) -> int:
    """To one of a few sizes in each doubling, so that scratch is seldom made again."""
    step = 1 << max(size.bit_length() - 2, 4)
    return -(-size // step) * step


class Workbench:
    """Where one tree is made. Its scratch is reused for as long as its shape serves."""

    def __init__(self) -> None:
        self.sample_shape: tuple[int, ...] = ()
        self.search_shape: tuple[int, ...] = ()
        self.noise = 0.0

    def draw(self, loss: Loss, rows: Rows, intercept: Array, draw: Draw) -> int:
        self.lay_sample(round_up(draw.end - draw.begin + 1), len(intercept))
        return draw_sample(loss, loss.traits.outputs, intercept, rows, draw, self.sample)

    def fit(self, loss: Loss, binning: Binning, rows: Rows, intercept: Array, plan: Plan) -> bool:
        """Grow a tree's splits. There is no tree if the sample is empty or already fitted perfectly."""
        outputs, growth, n_outputs = loss.traits.outputs, plan.growth, len(intercept)
        size = self.draw(loss, rows, intercept, plan.draw)
        shape = plan.n_columns, len(binning.importance), growth.n_bins, round_up(growth.max_leaves), n_outputs
        if shape != self.search_shape or size >= len(self.search.binned):
            self.lay_search(round_up(size + size // 8 + 1), *shape)
            self.search_shape = shape
        self.noise = prepare_search(
            outputs, binning.grid, binning.columns, rows.bins, growth, size, self.sample, self.search
        )
        if not 0 < self.noise < math.inf:
            return False
        grow_splits(outputs, binning.grid.categorical, growth, size, self.search, self.grower, self.tree)
        return True

    def shrink(self, loss: Loss, plan: Plan) -> Forest:
        shrink_values(loss.traits.outputs, plan.growth, self.noise, self.sample, self.grower, self.tree)
        return self.tree

    def lay_sample(self, n_rows: int, n_outputs: int) -> None:
        if (n_rows, n_outputs) != self.sample_shape:
            self.sample_shape = n_rows, n_outputs
            self.sample = Sample(
                rows=np.empty(n_rows, np.uint32),
                weights=np.empty(n_rows, np.float32),
                gradients=np.empty(n_rows * n_outputs, np.float32),
                hessians=np.empty(n_rows * n_outputs, np.float32),
                magnitudes=np.empty(n_rows, np.float32),
                means=np.empty(CHUNK * n_outputs),
            )

    def lay_search(self, size: int, chosen: int, n_columns: int, n_bins: int, n_leaves: int, n_outputs: int) -> None:
        groups, n_channels = max(-(-chosen // GROUP), 1), 2 if n_outputs == 1 else 8
        self.search = Search(
            columns=np.empty(chosen, np.int64),
            keys=np.empty(n_columns),
            coarse=np.empty((chosen, MAX_BINS), np.uint8),
            handicaps=np.zeros(groups * GROUP, np.float32),
            leading=np.empty(chosen, np.int64),
            has_missing=np.zeros(groups * GROUP, bool),
            binned=np.empty((size, groups * GROUP), np.uint8),
            channels=np.empty((size, n_channels), np.float32),
            tallies=np.empty((4, MAX_BINS), np.float32),
        )
        self.grower = Grower(
            leaves=np.zeros(MAX_LEAVES, GROWING),
            sides=np.zeros((MAX_LEAVES, MAX_BINS), np.uint8),
            order=np.empty((2, size), np.uint32),
            histograms=aligned_empty((n_leaves, groups, n_bins, GROUP, n_channels)),
            totals=np.empty((2 * MAX_LEAVES, 4, n_outputs)),
        )
        self.tree = empty_forest(1, n_outputs, terms=1)


def aligned_empty(shape: tuple[int, ...]) -> Array:
    """Float32 that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    buffer = np.empty(size + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(shape)
