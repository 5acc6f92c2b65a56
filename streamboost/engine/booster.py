"""Ridgeway's six steps."""

import functools
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamboost.engine.ahead import Job
from streamboost.engine.binning import Binning
from streamboost.engine.ensemble import FIRST_TREE, NO_TREES, Ensemble
from streamboost.engine.history import History
from streamboost.engine.proposal import Plan, Workbench
from streamboost.engine.timeline import Proposal, Timeline
from streamboost.kernels.gate import estimate_delta_j
from streamboost.kernels.layout import CHUNK, Array
from streamboost.kernels.route import Change, apply_change
from streamboost.losses import Loss

MANY_ROWS = 200_000  # enough to be worth sharing between two threads


class Round(NamedTuple):
    plan: Plan
    validation: slice  # the held-out rows among these are the validation buffer
    decay: float
    evicted: Array


class Policy(Protocol):
    def start(self) -> None:
        """Set the best constant, if it is not set yet."""

    def route(self) -> Round:
        """Say which rows are now the fit buffer and which the validation buffer."""


class Booster:
    """The trees and the rows that they learn from. A policy says when to boost.

    Another kind of increment overrides `fit`, `shrink`, `try_out` and `accept`, and keeps `size`, `redraw` and
    `start_over` true.
    """

    def __init__(self, clock: Any, loss: Loss, threaded: bool) -> None:
        self.clock, self.loss, self.threaded = clock, loss, threaded
        self.history, self.binning, self.ensemble = History(clock), Binning(clock), Ensemble(clock)
        self.timeline = Timeline()
        self.ahead: tuple[Plan, Job[Any]] | None = None
        self.clear_scratch()

    def boost(self, policy: Policy) -> Proposal | None:
        policy.start()  # 1. Start from the best constant.
        turn = policy.route()  # 2. Route the rows to the fit and validation buffers.
        fitted = self.propose(turn.plan)  # 3. Propose a tree, fitted on a sample of the fit buffer.
        if fitted is None:
            return None
        change = self.shrink(fitted, turn)  # 4. Shrink it.
        delta_j, standard_error = self.estimate(change, turn.validation)  # 5. Estimate ΔJ on the validation buffer.
        if delta_j > 0:  # 6. Accept it only if it helps.
            self.accept(change)
        proposal = Proposal(self.clock.learned, delta_j, standard_error, delta_j > 0)
        return self.timeline.add_proposal(proposal, self.binning.importance)

    @property
    def size(self) -> int:
        """How many accepted increments the model is made of."""
        return self.ensemble.n_trees

    def redraw(self, picks: Array) -> None:
        self.binning.redraw(self.loss.traits.outputs, self.history, self.ensemble, picks)

    def start_over(self) -> None:
        self.ensemble.select(NO_TREES, 0)
        self.history.rows.sums[self.history.kept] = 0

    def propose(self, plan: Plan) -> Any:
        if self.ahead and self.ahead[0] == plan:
            job, self.ahead = self.ahead[1], None
            return job.result()
        return self.fit(self.benches[0], plan)

    def fit(self, bench: Workbench, plan: Plan) -> Any:
        return (
            bench
            if bench.fit(self.loss, self.binning, self.history.rows, self.ensemble.forest.intercept, plan)
            else None
        )

    def fit_ahead(self, plan: Plan) -> None:
        """Start on a plan that a later round will ask for, from the model as it is now."""
        self.ahead = plan, Job(functools.partial(self.fit, self.benches[1], plan), self.threaded)

    def drop_ahead(self) -> None:
        """Must come before any change to the rows, the bins or the loss."""
        if self.ahead:
            job, self.ahead = self.ahead[1], None
            job.result()

    def clear_scratch(self) -> None:
        self.drop_ahead()
        self.benches, self.found = (Workbench(), Workbench()), (np.empty(CHUNK, np.uint8), np.empty(CHUNK, np.uint8))

    def shrink(self, fitted: Any, turn: Round) -> Any:
        return Change(
            self.ensemble.forest, turn.evicted, 1 - turn.decay, fitted.shrink(self.loss, turn.plan), FIRST_TREE
        )

    def try_out(self, change: Any, begin: int, sums: Array) -> Array:
        """Apply a change to `sums`, which belong to the rows from `begin` on. Returns the change of the intercept."""
        apply_change(self.loss.traits.outputs, change, self.history.rows.bins, begin, sums, self.found[0])
        return change.new.intercept

    def estimate(self, change: Any, validation: slice) -> tuple[float, float]:
        rows = self.history.rows
        trial = rows.sums[validation].copy()
        shift = self.try_out(change, validation.start, trial)
        return self.compare(validation.start, self.ensemble.forest.intercept + shift, trial)

    def compare(self, begin: int, intercept: Array, sums: Array) -> tuple[float, float]:
        """ΔJ and its standard error, if the rows from `begin` on had this intercept and these sums."""
        loss, present, means = self.loss, self.ensemble.forest.intercept, np.empty((2, CHUNK * len(intercept)))
        return estimate_delta_j(loss, loss.traits.outputs, self.history.rows, begin, present, intercept, sums, means)

    def accept(self, change: Any) -> None:
        if self.ahead:
            self.ahead[1].result()  # it reads what is about to change
        rows, kept, outputs = self.history.rows, self.history.kept, self.loss.traits.outputs
        middle, other_half = kept.start, None
        if self.threaded and kept.stop - kept.start > MANY_ROWS:
            middle = (kept.start + kept.stop) // 2
            arguments = outputs, change, rows.bins, kept.start, rows.sums[kept.start : middle], self.found[1]
            other_half = Job(functools.partial(apply_change, *arguments), True)
        apply_change(outputs, change, rows.bins, middle, rows.sums[middle : kept.stop], self.found[0])
        if other_half:
            other_half.result()
        self.ensemble.accept(change, self.binning.importance)
