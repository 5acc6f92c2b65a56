"""A basis expansion as the increment: new units compete with the old, and all that stay are weighed afresh."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamboost.engine.arrays import aligned, resized
from streamboost.engine.binning import CELLS, MIN_SPREAD
from streamboost.engine.increments.basis import Basis, standardise
from streamboost.engine.increments.sample import RowSampler
from streamboost.engine.protocols import ModelPart, ProposalPlan, Round
from streamboost.kernels.basis import INPUT, write_units
from streamboost.kernels.forest import IMPORTANCE_MEMORY
from streamboost.kernels.layout import Array
from streamboost.kernels.stepwise import Selection, cross_products, select_units

if TYPE_CHECKING:
    from streamboost.engine.booster import Booster

MIN_ROWS = 16
DAMPING = 0.2  # of the mean Hessian is added to each row's, or the fit would be free to move wherever the model is sure
RIDGE = 0.4
TO_ENTER, TO_STAY = 0.55, 0.33  # in units of a tree's significance
MAX_CODES = 64
STRENGTH_ROWS = 256
SPARE_INPUTS = 4  # that a full basis gives up, to try others


class Size(NamedTuple):
    n_units: int
    n_new: int  # units that one proposal may add
    n_columns: int  # that it looks at. The basis has at most twice as many inputs
    n_rows: int
    step: float  # in units of a tree's λ
    reads_codes: bool  # a column of a few whole numbers, such as the hour, may also be taken as a category


class Problem(NamedTuple):
    """Weighted least squares, in units of the noise."""

    start: Basis  # with every input that a new unit may use
    standard: Array  # (1 + inputs, rows and padding)
    targets: Array  # (outputs, rows)
    weights: Array  # (rows,): they sum to 1
    mass: float  # what they summed to
    noise: float
    step: float  # λ
    merits: Array  # (inputs,): how promising each is
    random: np.random.Generator


class Expansion(ABC):
    """Shrinkage is in the targets: they are the present basis, plus λ of a Newton step.

    Trees take up a smooth signal in steps, and leave the basis nothing to learn. So the targets also hold a share of
    the trees' total, the handover, and the trees give that up if the proposal is accepted.
    """

    work, rounding = 4.0, 0.0

    def __init__(self, size: Size) -> None:
        self.size, self.sampler = size, RowSampler()

    @abstractmethod
    def candidates(self, problem: Problem) -> tuple[Array, int]:
        """The projections of the units to choose from, and how many of the first start as chosen."""

    def new_parts(self, categorical: Array, n_outputs: int) -> tuple[ModelPart, ...]:
        return (Basis.blank(0, 0, n_outputs, self.rounding, len(categorical)),)

    def fit(self, booster: "Booster", plan: ProposalPlan) -> bool:
        step = min(plan.growth.shrinkage * self.size.step, 1.0)
        if (problem := self.pose(booster, plan, step)) is None:
            return False
        projections, n_old = self.candidates(problem)
        n_new = self.size.n_new + len(problem.merits) * (not n_old)  # the first proposal may take every line
        bar = max(plan.growth.significance, 1.0) * step**2 * len(problem.targets) ** 0.7 / problem.mass
        ridge = RIDGE * booster.loss.traits.l2 / problem.mass
        rule = Selection(n_old, n_new, self.size.n_units, ridge, TO_ENTER * bar, TO_STAY * bar)
        (self.new, self.shift), self.handover = select(problem, projections, rule), plan.handover
        return True

    def pose(self, booster: "Booster", plan: ProposalPlan, step: float) -> Problem | None:
        rows, old, sampling = booster.history.rows, booster.ensemble.part(Basis), plan.sampling
        n_rows = min(self.size.n_rows, CELLS // len(old.weights))
        sampling = sampling._replace(share=n_rows / max(sampling.end - sampling.begin, 1), focus=0.0)
        n, width = self.sampler.draw(booster.loss, rows, booster.ensemble.intercept, sampling), len(old.weights)
        sample, which = self.sampler.sample, self.sampler.sample.rows[:n]
        gradients = sample.gradients[: n * width].reshape(n, width).T.astype(float, order="C")
        hessians = sample.hessians[: n * width].reshape(n, width).T.astype(float, order="C")
        squares, curvature = np.square(gradients).sum(), hessians.sum()
        if n < MIN_ROWS or not (0 < squares < math.inf and curvature > 0):
            return None
        weights = hessians.max(axis=0)  # all classes share one system, which must overshoot for none
        weights += DAMPING * weights.sum() / sample.weights[:n].sum() * sample.weights[:n]
        np.maximum(weights, np.abs(gradients).max(axis=0) * (step / plan.growth.max_step) + 1e-300, out=weights)

        merits = np.sqrt(booster.binning.stats.importance[: len(old.strengths)] + 0.03 * old.strengths)
        merits += 0.35 * merits.sum() / max(len(merits), 1) + 1e-9
        random = np.random.default_rng(plan.growth.seed)
        if not len(inputs := self.choose_inputs(booster, old, which, merits, random)):
            return None
        standard, present = standardise(inputs, rows.values, which), np.zeros((n, width), np.float32)
        old.add_standardised(standard, present)
        noise, mass = math.sqrt(squares / curvature), weights.sum()
        targets = ((present + plan.handover * (rows.sums[which] - present)).T - step * gradients / weights) / noise
        projections = resized(old.projections, 1 + len(inputs))
        start = old._replace(inputs=inputs, projections=projections, weights=old.weights / np.float32(noise))
        if len(inputs) >= 2 * self.size.n_columns:
            reach = (np.square(old.projections[1:]).sum(axis=1) * np.square(start.weights).sum(axis=0)).sum(axis=1)
            projections[1 + reach.argsort(kind="stable")[:SPARE_INPUTS]] = 0
        return Problem(start, standard, targets, weights / mass, mass, noise, step, merits[inputs["column"]], random)

    def choose_inputs(
        self, booster: "Booster", old: Basis, which: Array, merits: Array, random: np.random.Generator
    ) -> Array:
        """The old inputs, and new ones for some columns. A column that has drifted far gets a second."""
        stats, categorical, inputs = booster.binning.stats, booster.binning.bin_edges.categorical, old.inputs.tolist()
        usable = stats.usable.nonzero()[0]
        columns = usable[(random.exponential(size=len(usable)) / merits[usable]).argsort()[: self.size.n_columns]]
        scales = {column: (centre, scale) for column, centre, scale in inputs if scale}  # the newest of each
        for column, (centre, spread) in zip(columns.tolist(), stats.moments[columns].tolist(), strict=True):
            was, scale = scales.get(column, (0.0, 0.0))
            is_served = abs(was - centre) * scale < 1.5 and 0.4 < scale * spread < 2.5
            if spread > MIN_SPREAD and not (is_served or categorical[column]):
                inputs.append((column, centre, 1 / spread))

        examples = booster.history.rows.values[columns, which[random.integers(len(which), size=len(columns))]]
        asks = categorical[columns] | np.isnan(examples)
        if self.size.reads_codes:
            n_values = stats.occupied[columns].sum(axis=1)
            asks |= (examples == np.floor(examples)) & (n_values > 3) & (n_values < MAX_CODES)
        asked = {(column, str(value)) for column, value, scale in inputs if not scale}  # as text, NaN equals itself
        questions = zip(columns[asks].tolist(), examples[asks].tolist(), strict=True)
        inputs += [(column, value, 0.0) for column, value in questions if (column, str(value)) not in asked]
        return np.array(inputs[: 2 * self.size.n_columns], INPUT)

    def shrink(self, booster: "Booster", turn: Round) -> Array:
        self.undoing = booster.ensemble.part(Basis).scaled(-1.0)
        return self.shift

    def apply(self, booster: "Booster", begin: int, sums: Array) -> None:
        rows = booster.history.rows
        self.undoing.add_rows(rows.values, rows.bins, begin, sums)
        sums *= np.float32(1 - self.handover)
        self.new.add_rows(rows.values, rows.bins, begin, sums)

    def accept(self, booster: "Booster") -> None:
        importance, strengths = booster.binning.stats.importance, self.new.strengths
        booster.ensemble.replace_part(self.new, 1 - self.handover)
        importance *= IMPORTANCE_MEMORY
        importance[: len(strengths)] += (1 - IMPORTANCE_MEMORY) * strengths


def select(problem: Problem, projections: Array, rule: Selection) -> tuple[Basis, Array]:
    """The best basis of these units, and the change of the intercept."""
    start, n_units, (n_outputs, n_rows) = problem.start, projections.shape[2], problem.targets.shape
    lines = aligned((n_units + n_outputs + 1, problem.standard.shape[1]), np.float32)
    write_units(projections, start.rounding, problem.standard, lines[:n_units])
    lines[n_units:-1, :n_rows], lines[-1, :n_rows] = problem.targets, np.sqrt(problem.weights)
    means, table = np.empty(n_units + n_outputs, np.float32), np.empty((n_units, n_units + n_outputs))
    cross_products(lines, means, table)
    select_units(rule, table, chosen := np.zeros(n_units, bool))
    squares = np.square(projections[1:]).sum(axis=1)
    kept = np.flatnonzero(chosen & (means[:n_units] > 0) & squares.any(axis=0))
    best, squares = table[kept, n_units:], squares[:, kept]
    used = squares.any(axis=1)
    new = Basis.blank(int(used.sum()), len(kept), n_outputs, start.rounding, len(start.strengths))
    new.inputs[:], new.projections[..., : len(kept)] = start.inputs[used], projections[np.append(True, used)][..., kept]
    new.means[: len(kept)], new.weights[:, : len(kept)] = means[kept], problem.noise * best.T
    # Rows count alike here. Weighted by their Hessians, only the doubtful ones would, among which fields cancel out.
    some = slice(0, n_rows, n_rows // STRENGTH_ROWS + 1)
    heights = lines[kept, some] / (lines[-1, some] + 1e-15)
    heights -= heights.mean(axis=1, keepdims=True)
    totals = np.einsum("uk,ur->kr", best, heights)
    by_unit = (np.einsum("ur,kr->uk", heights, totals) * best).sum(axis=1) * problem.mass / heights.shape[1]
    by_input = (squares / squares.sum(axis=0) * by_unit).sum(axis=1)
    new.strengths[:] = np.bincount(start.inputs["column"], by_input, len(new.strengths)).clip(0)
    return new, problem.noise * means[n_units:].astype(float)
