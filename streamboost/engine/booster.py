"""Ridgeway's six steps."""

from typing import Any

import numpy as np

from streamboost.engine.binning import Binning
from streamboost.engine.ensemble import FIRST_TREE, Ensemble, add_scores
from streamboost.engine.history import History
from streamboost.engine.proposal import Plan, Proposer, shrink
from streamboost.engine.timeline import Proposal, Timeline
from streamboost.kernels.gate import estimate_delta_j
from streamboost.kernels.layout import CHUNK, Array, Forest
from streamboost.kernels.shrink import add_gains
from streamboost.losses import Loss
from streamboost.tune import T


class Booster:
    """The trees and the rows that they learn from. A policy says when to boost, and with what plan."""

    def __init__(self, clock: Any, loss: Loss) -> None:
        self.clock, self.loss = clock, loss
        self.history, self.binning, self.ensemble = History(clock), Binning(clock), Ensemble(clock)
        self.timeline, self.proposer = Timeline(), Proposer()
        self.start = np.zeros(0)

    def boost(self, plan: Plan, validation: slice) -> Proposal | None:
        """One round. Steps 1 and 2 have been taken as the records arrived: start from a constant, and route."""
        fitted = self.proposer.fit(self.loss, self.binning, self.history.rows, self.ensemble.forest.intercept, plan)
        if fitted is None:
            return None
        tree = shrink(self.loss, fitted, plan)
        delta_j, standard_error = self.estimate(tree, plan, validation)
        proposal = Proposal(int(self.clock["learned"]), delta_j, standard_error, delta_j > T["gate_z"] * standard_error)
        if proposal.accepted:
            self.accept(tree, plan)
        self.timeline.add_proposal(proposal)
        return proposal

    def refit_intercept(self, fit: slice) -> None:
        """Step 1, for a scan: the best constant, which moves with every block of a sorted file."""
        rows, intercept = self.history.rows, self.ensemble.forest.intercept
        labels, weights = rows.labels[fit], rows.weights[fit] / rows.weights[fit].mean()
        if len(intercept) > 1:
            totals = np.bincount(labels.astype(np.intp), weights, len(intercept))
        else:
            totals = np.array([(labels * weights).sum()])
        start = np.array([self.loss.start(total, len(labels)) for total in totals])
        intercept += start - (self.start if self.ensemble.n_trees and len(self.start) == len(start) else intercept)
        self.start = start

    def change(self, tree: Forest, plan: Plan, begin: int, sums: Array) -> None:
        """Make the whole change to some rows' sums: evict the oldest tree, decay the rest, and add the new one."""
        outputs, bins = self.loss.traits.outputs, self.history.rows.bins
        if len(plan.evicted):
            add_scores(outputs, self.ensemble.forest, plan.evicted, bins, begin, sums, -1.0)
        if plan.decay:
            sums *= 1 - plan.decay
        add_scores(outputs, tree, FIRST_TREE, bins, begin, sums)

    def estimate(self, tree: Forest, plan: Plan, validation: slice) -> tuple[float, float]:
        rows, intercept = self.history.rows, self.ensemble.forest.intercept
        trial = rows.sums[validation].copy()
        self.change(tree, plan, validation.start, trial)
        intercepts, means = np.array([intercept, intercept + tree.intercept]), np.empty((2, CHUNK * len(intercept)))
        return estimate_delta_j(self.loss, self.loss.traits.outputs, rows, validation.start, intercepts, trial, means)[
            :2
        ]

    def accept(self, tree: Forest, plan: Plan) -> None:
        kept = self.history.kept
        self.change(tree, plan, kept.start, self.history.rows.sums[kept])
        self.ensemble.accept(tree, plan.decay, plan.evicted)
        add_gains(tree, T["imp_keep"], self.binning.importance)
