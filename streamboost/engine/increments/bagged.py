"""Breiman's adaptive bagging: each proposal is an average of trees on bootstrap samples.

A tree fits some of the noise of its own rows, whose residuals then look smaller than those of new rows would. So a
row's cached score takes the average of only those trees that never drew it, and the next proposal is fitted to these
out-of-bag residuals. Predictions, and rows that no tree drew, take the average of all.
"""

from typing import TYPE_CHECKING

import numpy as np

from streamboost.engine.ensemble import empty_forest
from streamboost.engine.increments.tree import TreeIncrement
from streamboost.engine.protocols import ProposalPlan, Round
from streamboost.kernels.bags import draw_counts, fill_bag, leave_out_of_bag
from streamboost.kernels.grower import shrink_values
from streamboost.kernels.layout import CHUNK, VALUE, Array, FitSample
from streamboost.options import BAG_SIZE

if TYPE_CHECKING:
    from streamboost.engine.booster import Booster

SEED_STRIDE = 2**40  # far from the seeds of other rounds


class BaggedIncrement(TreeIncrement):
    def fit(self, booster: "Booster", plan: ProposalPlan) -> bool:
        width, outputs = booster.ensemble.n_outputs, booster.loss.traits.outputs
        size = self.draw(booster, plan)
        sample, self.counts = self.sampler.sample, np.empty((size, BAG_SIZE), np.uint8)
        draw_counts(plan.growth.seed + 5, self.counts)
        bag, intercepts = FitSample._make(map(np.empty_like, sample)), np.empty((BAG_SIZE, width))
        self.trees = empty_forest(BAG_SIZE, width, terms=1)
        for which in range(BAG_SIZE):
            growth = plan.growth._replace(seed=plan.growth.seed + which * SEED_STRIDE, shrinkage=1.0)
            if not self.grow(booster, growth, bag, fill_bag(sample, width, self.counts, which, bag)):
                return False
            shrink_values(outputs, growth, self.noise, bag, self.grower, self.tree)
            for stacked, own in zip(self.trees[:-1], self.tree, strict=False):
                stacked[which] = own[0]
            intercepts[which] = self.tree.intercept
        self.trees.intercept[:] = intercepts.mean(axis=0)
        self.trees.leaves[:, :, :width, VALUE] += (intercepts - self.trees.intercept)[:, None]
        return True

    def shrink(self, booster: "Booster", turn: Round) -> Array:
        shrinkage = turn.plan.growth.shrinkage
        self.trees.leaves[:] *= shrinkage / BAG_SIZE
        self.hold(booster, turn, self.trees, np.arange(BAG_SIZE))
        return shrinkage * self.trees.intercept

    def apply(self, booster: "Booster", begin: int, sums: Array) -> None:
        super().apply(booster, begin, sums)
        rows, found = self.sampler.sample.rows[: len(self.counts)], np.empty((BAG_SIZE, CHUNK), np.uint8)
        inside = slice(*rows.searchsorted(np.array([begin, begin + len(sums)], np.uint32)))
        leave_out_of_bag(self.trees, rows[inside], self.counts[inside], booster.history.rows.bins, begin, sums, found)
