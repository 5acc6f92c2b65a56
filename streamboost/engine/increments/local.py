"""A tree with a regularised linear model in each leaf: local linear regression, and local likelihood."""

from typing import TYPE_CHECKING

import numpy as np

from streamboost.engine.binning import MIN_SPREAD
from streamboost.engine.ensemble import empty_forest
from streamboost.engine.increments.tree import TreeIncrement
from streamboost.engine.protocols import ModelPart, ProposalPlan, Round
from streamboost.engine.slopes import Slopes
from streamboost.kernels.binning import SPREAD
from streamboost.kernels.layout import MAX_LEAVES, Array
from streamboost.kernels.slopes import LINES, SLOPES, SlopeScratch, fit_leaves, fit_root, read_inputs

if TYPE_CHECKING:
    from streamboost.engine.booster import Booster


class LocalIncrement(TreeIncrement):
    """The slopes that all rows share are fitted first, so that no split is spent on a staircase along them."""

    def new_parts(self, categorical: Array, n_outputs: int) -> tuple[ModelPart, ...]:
        return (Slopes.flat(empty_forest(0, n_outputs), len(categorical)),)

    def fit(self, booster: "Booster", plan: ProposalPlan) -> bool:
        binning, rows = booster.binning, booster.history.rows
        size, sample = self.draw(booster, plan), self.sampler.sample
        stats, is_number = binning.stats, ~binning.bin_edges.categorical
        is_input = stats.usable & is_number & (stats.moments[:, SPREAD] > MIN_SPREAD)
        n_inputs, self.new_slopes = min(int(np.count_nonzero(is_input)), SLOPES), None
        if n_inputs:
            self.new_slopes, stats = Slopes.flat(self.tree, binning.n_columns), stats._replace(usable=is_input)
            read_inputs(plan.growth, stats, n_inputs, rows.values, sample.rows[:size], self.scratch, self.new_slopes)
            fit_root(plan.growth, sample, self.every_row[:size], self.scratch)
        return self.grow(booster, plan.growth, sample, size)

    def allocate(self, size: int, chosen: int, n_columns: int, n_bins: int, n_leaves: int, n_outputs: int) -> None:
        super().allocate(size, chosen, n_columns, n_bins, n_leaves, n_outputs)
        self.every_row = np.arange(size, dtype=np.uint32)
        self.scratch = SlopeScratch(
            keys=np.empty(n_columns),
            inputs=np.empty((size, SLOPES), np.float32),
            sums=np.empty((2 * MAX_LEAVES, LINES, SLOPES)),
            root=np.empty((n_outputs, SLOPES + 1)),
            gains=np.empty(SLOPES),
        )

    def shrink(self, booster: "Booster", turn: Round) -> Array:
        change, growth = super().shrink(booster, turn), turn.plan.growth
        if new := self.new_slopes:
            fit_leaves(growth, self.noise, self.sampler.sample, self.grower, self.tree, self.scratch, new)
            new.weights[0] = growth.shrinkage
            new.strengths[:] = np.bincount(new.columns[0], self.scratch.gains, len(new.strengths))
        return change
