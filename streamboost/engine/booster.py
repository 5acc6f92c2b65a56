"""Ridgeway's six steps."""

import functools
from collections.abc import Callable

import numpy as np

from streamboost.engine.arrays import resized
from streamboost.engine.background import BackgroundJob
from streamboost.engine.binning import CELLS, Binning
from streamboost.engine.chooser import Chooser
from streamboost.engine.ensemble import Ensemble, sum_trees
from streamboost.engine.history import History
from streamboost.engine.level import Level
from streamboost.engine.protocols import Increment, Policy, ProposalPlan
from streamboost.engine.timeline import Proposal, Timeline
from streamboost.kernels.counters import Counters
from streamboost.kernels.gate import estimate_delta_j
from streamboost.kernels.layout import CHUNK, Array
from streamboost.losses.base import Adaptive, Loss

MANY_ROWS = 200_000  # enough to be worth sharing between two threads
NOISE_JUMP = 4.0
OTHER_KINDS_SHARE = 0.04, 0.25  # of the turns. The most is about half of the work


class Booster:
    """The model and the rows that it learns from. A policy says when to boost, and increments what is proposed."""

    def __init__(
        self, counters: Counters, loss: Loss, new_increments: Callable[[], list[Increment]], threaded: bool
    ) -> None:
        self.loss, self.new_increments, self.threaded = loss, new_increments, threaded
        self.prefetched: tuple[ProposalPlan, BackgroundJob[bool]] | None = None
        self.clear_scratch()
        self.chooser = Chooser([each.work for each in self.increments], OTHER_KINDS_SHARE)
        parts = tuple(part for each in self.increments for part in each.new_parts(np.zeros(0, bool), 1))
        self.history, self.binning = History(counters.history), Binning()
        self.ensemble, self.level = Ensemble(counters.ensemble, parts), Level(counters.labels, loss.traits)
        self.ensemble.intercept[:] = loss.start(0.0, 1.0)
        self.timeline, self.adapts = Timeline(), isinstance(loss, Adaptive)

    def boost(self, policy: Policy) -> Proposal | None:
        policy.start()  # 1. Start from the best constant.
        turn = policy.route()  # 2. Route the rows to the fit and validation buffers.
        increment = self.propose(turn.plan)  # 3. Propose an increment, fitted on a sample of the fit buffer.
        if increment is None:
            return None
        intercept = self.ensemble.intercept + increment.shrink(self, turn)  # 4. Shrink it.
        delta_j, error = self.estimate(increment, intercept, turn.validation)  # 5. Estimate ΔJ on held-out rows.
        if delta_j > 0:  # 6. Accept it only if it helps.
            self.accept(increment, intercept)
        return self.record(delta_j, error)

    def propose(self, plan: ProposalPlan) -> Increment | None:
        if self.prefetched and self.prefetched[0] == plan:
            job, self.prefetched = self.prefetched[1], None
            return self.spares[plan.kind] if job.result() else None
        return self.increments[plan.kind] if self.increments[plan.kind].fit(self, plan) else None

    def estimate(self, increment: Increment, intercept: Array, validation: slice) -> tuple[float, float]:
        trial = self.history.rows.sums[validation].copy()
        increment.apply(self, validation.start, trial)
        return self.compare(validation.start, intercept, trial)

    def compare(self, begin: int, intercept: Array, sums: Array) -> tuple[float, float]:
        """ΔJ and its standard error, if the rows from `begin` on had this intercept and these sums."""
        loss, present, means = self.loss, self.ensemble.intercept, np.empty((2, CHUNK * len(intercept)))
        return estimate_delta_j(loss, loss.traits.outputs, self.history.rows, begin, present, intercept, sums, means)

    def accept(self, increment: Increment, intercept: Array) -> None:
        if self.prefetched:
            self.prefetched[1].result()  # it reads what is about to change
        sums, kept = self.history.rows.sums, self.history.kept
        middle, other_half = kept.start, None
        if self.threaded and kept.stop - kept.start > MANY_ROWS:
            middle = (kept.start + kept.stop) // 2
            other_half = BackgroundJob(lambda: increment.apply(self, kept.start, sums[kept.start : middle]), True)
        increment.apply(self, middle, sums[middle : kept.stop])
        if other_half:
            other_half.result()
        increment.accept(self)
        self.ensemble.intercept[:] = intercept

    def record(self, delta_j: float, standard_error: float) -> Proposal:
        proposal = Proposal(self.history.learned, delta_j, standard_error, delta_j > 0)
        return self.timeline.add_proposal(proposal, self.binning.stats.importance)

    def prefetch(self, plan: ProposalPlan) -> None:
        """Start on a plan that a later round will ask for, from the model as it is now."""
        self.prefetched = plan, BackgroundJob(functools.partial(self.spares[plan.kind].fit, self, plan), self.threaded)

    def drop_prefetched(self) -> None:
        """Must come before any change to the rows, the bins or the loss."""
        if self.prefetched:
            job, self.prefetched = self.prefetched[1], None
            job.result()

    def clear_scratch(self) -> None:
        self.drop_prefetched()
        self.increments, self.spares = self.new_increments(), self.new_increments()  # the spares prefetch

    def clear(self) -> None:
        """Let go of every accepted increment."""
        self.ensemble.clear()
        self.history.rows.sums[self.history.kept] = 0

    def rebin(self, picks: Array) -> None:
        ensemble, binning = self.ensemble, self.binning
        moved = binning.rebin(self.history, picks, [ensemble.forest, *ensemble.snapshots])
        if ensemble.rebin_parts(binning.bin_edges, binning.stats.moments):
            moved[:] = True
        if moved.any():
            self.rescore(self.history.kept.start + np.flatnonzero(moved))

    def rescore(self, which: Array) -> None:
        """Work out anew the sums of some rows of the history."""
        rows, ensemble = self.history.rows, self.ensemble
        step = max(8 * CELLS // max(len(rows.bins), ensemble.n_outputs), CHUNK) // (8 if ensemble.parts else 1)
        for first in range(0, len(which), step):
            some = which[first : first + step]
            bins = rows.bins.take(resized(some, len(some) + CHUNK), axis=1)
            sums = sum_trees(self.loss.traits.outputs, ensemble.forest, ensemble.n_trees, bins, len(some))
            for part in ensemble.parts:
                part.add_rows(rows.values.take(some, axis=1), bins, 0, sums)
            rows.sums[some] = sums

    def refit_loss(self, which: Array | slice) -> bool:
        """Refit the loss to some rows of the history, while no tree grows. Returns whether its noise has jumped."""
        loss, rows = self.loss, self.history.rows
        if not (self.adapts and isinstance(loss, Adaptive) and len(weights := rows.weights[which])):
            return False
        means = loss.predictions(self.ensemble.intercept + rows.sums[which])
        self.loss = new = loss.refitted(rows.labels[which], means, weights / weights.mean())
        return not loss.noise / NOISE_JUMP <= new.noise <= loss.noise * NOISE_JUMP
