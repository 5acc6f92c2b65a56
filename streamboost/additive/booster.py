"""The steps that differ when the increment is a set of curves."""

import math
from typing import Any

import numpy as np

from streamboost.additive.curves import carried_over, flat_curves
from streamboost.additive.proposal import MOST_TERMS, Basis, Refit, make_basis, refit
from streamboost.engine.booster import Booster, Round
from streamboost.engine.proposal import Plan, Workbench
from streamboost.kernels.curves import Curves, add_curves
from streamboost.kernels.layout import Array

MOST_ROWS = 8192  # in a sample. Shrinkage averages the noise of many


class AdditiveBooster(Booster):
    """Nothing decays or is evicted, because each proposal refits the curves that it touches."""

    curves = flat_curves(np.zeros(0, bool), 1)
    smooth = False

    @property
    def size(self) -> int:
        return self.clock.n_refits

    def start_over(self) -> None:
        super().start_over()
        self.curves.heights[:] = self.clock.n_refits = 0

    def fit(self, bench: Workbench, plan: Plan) -> Refit | None:
        rows, draw, width = self.history.rows, plan.draw, self.ensemble.n_outputs
        draw = draw._replace(share=min(draw.share, MOST_ROWS / max(draw.end - draw.begin, 1)))
        size = bench.draw(self.loss, rows, self.ensemble.forest.intercept, draw)
        sample = bench.sample
        gradients, hessians = (
            each[: size * width].reshape(size, width).astype(float) for each in (sample.gradients, sample.hessians)
        )
        if not (0 < (gradients**2).sum() < math.inf and hessians.sum() > 0):
            return None
        bases, n_terms = list[Basis](), 0
        for column in np.random.default_rng(plan.growth.seed).permutation(np.flatnonzero(self.binning.columns.usable)):
            bases.append(make_basis(self.curves, rows, int(column), sample.rows[:size], self.smooth))
            if (n_terms := n_terms + max(bases[-1].table.shape[1], 1)) >= MOST_TERMS:
                break
        return refit(self.curves, bases, sample.weights[:size].astype(float), gradients, hessians, plan.growth.l2)

    def shrink(self, fitted: Any, turn: Round) -> Refit:
        growth = turn.plan.growth
        factor = growth.shrinkage * min(1.0, growth.max_step / (fitted.reach or 1))
        return fitted._replace(heights=factor * fitted.heights, intercept=factor * fitted.intercept)

    def try_out(self, change: Any, begin: int, sums: Array) -> Array:
        moved = Curves._make(array[change.columns] for array in self.curves)._replace(heights=change.heights)
        rows = self.history.rows
        for place, column in enumerate(change.columns.tolist()):
            # The kernel finds a column's curve and its rows under one number, so both start at this column.
            one = Curves._make(array[place:] for array in moved)
            add_curves(one, np.zeros(1, np.int64), rows.values[column:], rows.bins[column:], begin, sums)
        return change.intercept

    def accept(self, change: Any) -> None:
        if self.ahead:
            self.ahead[1].result()  # it reads what is about to change
        kept = self.history.kept
        self.ensemble.forest.intercept[:] += self.try_out(change, kept.start, self.history.rows.sums[kept])
        self.curves.heights[change.columns] += change.heights
        self.curves.strengths[change.columns] = self.binning.importance[change.columns] = change.strengths
        self.clock.n_refits += 1

    def redraw(self, picks: Array) -> None:
        super().redraw(picks)
        self.curves = carried_over(self.curves, self.binning.grid, self.binning.moments)
        rows, kept = self.history.rows, self.history.kept
        rows.sums[kept] = 0
        add_curves(self.curves, np.arange(len(self.curves.points)), rows.values, rows.bins, kept.start, rows.sums[kept])
