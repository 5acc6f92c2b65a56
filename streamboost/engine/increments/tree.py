"""A tree as the increment."""

import math
from typing import TYPE_CHECKING

import numpy as np

from streamboost.engine.arrays import aligned
from streamboost.engine.ensemble import FIRST_TREE, empty_forest
from streamboost.engine.increments.sample import RowSampler, round_up
from streamboost.engine.protocols import ModelPart, ProposalPlan, Round
from streamboost.engine.slopes import Slopes
from streamboost.kernels.forest import ForestUpdate, apply_update
from streamboost.kernels.grower import grow_splits, shrink_values
from streamboost.kernels.layout import (
    CHUNK,
    GROUP,
    GROWING,
    MAX_BINS,
    MAX_LEAVES,
    Array,
    FitSample,
    Forest,
    Grower,
    SplitSearch,
)
from streamboost.kernels.splitting import Growth, prepare_search

if TYPE_CHECKING:
    from streamboost.engine.booster import Booster


class TreeIncrement:
    """Its scratch is reused for as long as its shape serves."""

    work = 1.0

    def __init__(self) -> None:
        self.sampler = RowSampler()
        self.search_shape: tuple[int, ...] = ()
        self.noise = 0.0
        self.new_slopes: Slopes | None = None  # of a tree that has linear leaves

    def new_parts(self, categorical: Array, n_outputs: int) -> tuple[ModelPart, ...]:
        return ()

    def fit(self, booster: "Booster", plan: ProposalPlan) -> bool:
        size = self.draw(booster, plan)
        return self.grow(booster, plan.growth, self.sampler.sample, size)

    def draw(self, booster: "Booster", plan: ProposalPlan) -> int:
        """Fill in the sampler's sample, and make room to grow a tree on it. Returns its size."""
        growth, rows = plan.growth, booster.history.rows
        size = self.sampler.draw(booster.loss, rows, booster.ensemble.intercept, plan.sampling)
        shape = plan.n_columns, booster.binning.capacity, growth.n_bins, round_up(growth.max_leaves), rows.sums.shape[1]
        if shape != self.search_shape or size >= len(self.search.binned):
            self.allocate(round_up(size + size // 8 + 1), *shape)
            self.search_shape = shape
        return size

    def grow(self, booster: "Booster", growth: Growth, sample: FitSample, size: int) -> bool:
        """Grow a tree's splits. There is no tree if the sample is empty or already fitted perfectly."""
        outputs, binning, bins = booster.loss.traits.outputs, booster.binning, booster.history.rows.bins
        self.noise = prepare_search(outputs, binning.bin_edges, binning.stats, bins, growth, size, sample, self.search)
        if not 0 < self.noise < math.inf:
            return False
        grow_splits(outputs, binning.bin_edges.categorical, growth, size, self.search, self.grower, self.tree)
        return True

    def shrink(self, booster: "Booster", turn: Round) -> Array:
        outputs = booster.loss.traits.outputs
        shrink_values(outputs, turn.plan.growth, self.noise, self.sampler.sample, self.grower, self.tree)
        self.hold(booster, turn, self.tree, FIRST_TREE)
        return self.tree.intercept

    def hold(self, booster: "Booster", turn: Round, new: Forest, added: Array) -> None:
        self.outputs = booster.loss.traits.outputs
        self.update = ForestUpdate(booster.ensemble.forest, turn.evicted, 1 - turn.decay, new, added)

    def apply(self, booster: "Booster", begin: int, sums: Array) -> None:
        rows, update = booster.history.rows, self.update
        if len(update.evicted) and (slopes := booster.ensemble.slopes):
            slopes.undoing(update.evicted).add_rows(rows.values, rows.bins, begin, sums)
        apply_update(self.outputs, update, rows.bins, begin, sums, np.empty(CHUNK, np.uint8))
        if self.new_slopes:
            self.new_slopes.add_rows(rows.values, rows.bins, begin, sums)

    def accept(self, booster: "Booster") -> None:
        booster.ensemble.add_trees(self.update, self.new_slopes, booster.binning.stats.importance)
        del self.update  # or it would keep an outgrown forest alive

    def allocate(self, size: int, chosen: int, n_columns: int, n_bins: int, n_leaves: int, n_outputs: int) -> None:
        groups, n_channels = max(-(-chosen // GROUP), 1), 2 if n_outputs == 1 else 8
        self.search = SplitSearch(
            columns=np.empty(chosen, np.int64),
            keys=np.empty(n_columns),
            coarse=np.empty((chosen, MAX_BINS), np.uint8),
            penalties=np.zeros(groups * GROUP, np.float32),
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
            histograms=aligned((n_leaves, groups, n_bins, GROUP, n_channels), np.float32, np.empty),
            totals=np.empty((2 * MAX_LEAVES, 4, n_outputs)),
        )
        self.tree = empty_forest(1, n_outputs, terms=1)
