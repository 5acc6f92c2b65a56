"""Steps 3 and 4: fitting a tree on a sample of the fit buffer, and shrinking it."""

import math
from typing import Any, NamedTuple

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
from streamboost.kernels.search import Growth, choose_columns, prepare_search
from streamboost.kernels.shrink import shrink_values
from streamboost.losses import Loss
from streamboost.tune import T


class Plan(NamedTuple):
    """A policy's orders for one proposal."""

    draw: Draw  # where the fit buffer is, and how it is sampled
    growth: Growth
    column_share: float
    max_columns: int
    decay: float
    evicted: Array


class Fitted(NamedTuple):
    tree: Forest
    noise: float
    sample: Sample
    grower: Grower


class Proposer:
    """Holds the scratch that proposals reuse."""

    def __init__(self) -> None:
        self.buffers: dict[str, Array] = {}

    def scratch(self, name: str, dtype: Any, *shape: int) -> Array:
        size, buffer = math.prod(shape), self.buffers.get(name)
        if buffer is None or len(buffer) < size:
            buffer = self.buffers[name] = np.zeros(size + size // 4, dtype)
        return buffer[:size].reshape(shape)

    def fit(self, loss: Loss, binning: Binning, rows: Rows, intercept: Array, plan: Plan) -> Fitted | None:
        """Grow a tree's splits. There is none if the sample is empty or already fitted perfectly."""
        outputs, n_outputs, n = loss.traits.outputs, len(intercept), plan.draw.end - plan.draw.begin
        sample = Sample(
            rows=self.scratch("rows", np.uint32, n + 1),
            weights=self.scratch("weights", np.float32, n),
            gradients=self.scratch("gradients", np.float32, n * n_outputs),
            hessians=self.scratch("hessians", np.float32, n * n_outputs),
            magnitudes=self.scratch("magnitudes", np.float32, n),
            means=self.scratch("means", np.float64, CHUNK * n_outputs),
        )
        size = draw_sample(loss, outputs, intercept, rows, plan.draw, sample)
        growth = plan.growth._replace(size=size)
        search = self.search_space(binning, plan, size, 2 if n_outputs == 1 else 8)
        noise = prepare_search(outputs, binning.grid, binning.occupied, rows.bins, growth, sample, search)
        if not 0 < noise < math.inf:
            return None
        shape = growth.max_leaves, search.binned.shape[1] // GROUP, growth.n_bins, GROUP, search.channels.shape[1]
        grower = Grower(
            leaves=self.scratch("leaves", GROWING, MAX_LEAVES),
            order=self.scratch("order", np.uint32, 2, size + 1),
            histograms=self.scratch("histograms", np.float32, *shape),
            totals=self.scratch("totals", np.float64, 2 * MAX_LEAVES, 3, n_outputs),
        )
        tree = empty_forest(1, n_outputs)
        grow_splits(outputs, binning.grid.categorical, growth, search, grower, tree)
        return Fitted(tree, noise, sample, grower)

    def search_space(self, binning: Binning, plan: Plan, size: int, n_channels: int) -> Search:
        """Choose the columns to search. Those that have gained of late are likelier, so wide data stays cheap."""
        usable = binning.usable()
        n_usable = np.count_nonzero(usable)
        chosen = min(max(round(plan.column_share * n_usable), min(n_usable, T["min_cols"])), plan.max_columns)
        padded = max(-(-chosen // GROUP), 1) * GROUP
        search = Search(
            columns=np.empty(chosen, np.int64),
            coarse=self.scratch("coarse", np.uint8, padded, MAX_BINS),
            handicaps=np.zeros(padded, np.float32),
            has_missing=np.zeros(padded, bool),
            binned=self.scratch("binned", np.uint8, size, padded),
            channels=self.scratch("channels", np.float32, size, n_channels),
            tallies=self.scratch("tallies", np.float32, 3, MAX_BINS),
        )
        keys = self.scratch("keys", np.float64, len(usable))
        choose_columns(plan.growth.seed, usable, binning.importance, T["explore"], keys, search.columns)
        return search


def shrink(loss: Loss, fitted: Fitted, plan: Plan) -> Forest:
    shrink_values(loss.traits.outputs, plan.growth, fitted.noise, fitted.sample, fitted.grower, fitted.tree)
    return fitted.tree
