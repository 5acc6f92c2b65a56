"""Linear terms or splines as the increment: a penalised Newton step on a sample, for many columns at once."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamboost.engine.increments.curves import Curves
from streamboost.engine.increments.sample import RowSampler
from streamboost.engine.protocols import ModelPart, ProposalPlan, Round
from streamboost.kernels.curves import POINTS, add_curves, locate
from streamboost.kernels.layout import MISSING_BIN, OTHER_BIN, Array, HistoryRows

if TYPE_CHECKING:
    from streamboost.engine.booster import Booster

MAX_ROWS = 8192  # in a sample. Shrinkage averages the noise of many
MAX_TERMS = 256  # no column is added to a proposal that has so many
MAX_KNOTS, ROUNDS = 24, 4
CHUNK_ROWS = 2048


class Basis(NamedTuple):
    """One column's functions, as heights at its points. The last few have a penalty, whose strength is learned."""

    column: int
    table: Array  # (POINTS, functions)
    penalty: Array  # (penalised, penalised)
    bins: Array  # (sample,) where the sample's rows fall
    shares: Array

    def at_rows(self, table: Array, which: slice) -> Array:
        low = table[self.bins[which]]
        return low + self.shares[which, None] * (table[self.bins[which] + 1] - low)


class Refit(NamedTuple):
    """How far some curves and the intercept are from their best fit."""

    columns: Array
    heights: Array  # (columns, POINTS, outputs)
    intercept: Array
    strengths: Array  # of the best fit
    reach: float  # how far it moves all but the most extreme rows


class AdditiveIncrement:
    """Nothing decays or is evicted, because each proposal refits the curves that it touches."""

    work = 20.0

    def __init__(self, smooth: bool) -> None:
        self.smooth, self.sampler = smooth, RowSampler()

    def new_parts(self, categorical: Array, n_outputs: int) -> tuple[ModelPart, ...]:
        return (Curves.flat(categorical, n_outputs),)

    def fit(self, booster: "Booster", plan: ProposalPlan) -> bool:
        rows, curves, width = booster.history.rows, booster.ensemble.part(Curves), booster.ensemble.n_outputs
        share = min(plan.sampling.share, MAX_ROWS / max(plan.sampling.end - plan.sampling.begin, 1))
        size = self.sampler.draw(booster.loss, rows, booster.ensemble.intercept, plan.sampling._replace(share=share))
        sample = self.sampler.sample
        gradients, hessians = (
            each[: size * width].reshape(size, width).astype(float) for each in (sample.gradients, sample.hessians)
        )
        if not (0 < (gradients**2).sum() < math.inf and hessians.sum() > 0):
            return False
        bases, n_terms = list[Basis](), 0
        for column in np.random.default_rng(plan.growth.seed).permutation(np.flatnonzero(booster.binning.stats.usable)):
            bases.append(make_basis(curves, rows, int(column), sample.rows[:size], self.smooth))
            if (n_terms := n_terms + max(bases[-1].table.shape[1], 1)) >= MAX_TERMS:
                break
        self.step = refit(curves, bases, sample.weights[:size].astype(float), gradients, hessians, plan.growth.l2)
        return True

    def shrink(self, booster: "Booster", turn: Round) -> Array:
        growth, step = turn.plan.growth, self.step
        factor = growth.shrinkage * min(1.0, growth.max_step / (step.reach or 1))
        moved = Curves._make(array[step.columns] for array in booster.ensemble.part(Curves))
        self.change = moved._replace(heights=factor * step.heights)
        return factor * step.intercept

    def apply(self, booster: "Booster", begin: int, sums: Array) -> None:
        rows, only_first = booster.history.rows, np.zeros(1, np.int64)
        for place, column in enumerate(self.step.columns.tolist()):
            # The kernel finds a column's curve and its rows under one number, so both start at this column.
            one = Curves._make(array[place:] for array in self.change)
            add_curves(one, only_first, rows.values[column:], rows.bins[column:], begin, sums)

    def accept(self, booster: "Booster") -> None:
        curves, columns = booster.ensemble.part(Curves), self.step.columns
        curves.heights[columns] += self.change.heights
        curves.strengths[columns] = booster.binning.stats.importance[columns] = self.step.strengths
        booster.ensemble.count_other()


def make_basis(curves: Curves, rows: HistoryRows, column: int, sample: Array, smooth: bool) -> Basis:
    values, bins, shares = rows.values[column, sample], rows.bins[column, sample], np.empty(len(sample))
    locate(curves, column, values, bins, shares)
    points, bins, penalty = curves.points_of(column), bins.astype(np.intp), np.empty((0, 0))
    seen = np.bincount(bins, minlength=POINTS) > 0
    if curves.categorical[column]:
        table, penalty = np.arange(POINTS)[:, None] == np.flatnonzero(seen), np.eye(seen.sum())
        return Basis(column, table.astype(float), penalty, bins, shares)
    functions, inside = [np.eye(POINTS, 1)] * int(seen[MISSING_BIN]), slice(OTHER_BIN, OTHER_BIN + len(points))
    if len(points) and seen[OTHER_BIN:].sum() > 1:
        present = values[bins != MISSING_BIN].clip(points[0], points[-1])
        line = ((points - present.mean()) / (present.std() or np.inf)).clip(-1e3, 1e3)[:, None]
        if smooth and len(knots := _knots(present, points)) > 2:
            from scipy.interpolate import BSpline  # slow to import

            splines = BSpline.design_matrix(points.clip(knots[0], knots[-1]), np.pad(knots, 3, "edge"), 3).toarray()
            bends = np.diff(np.eye(splines.shape[1]), 2, axis=0)
            line, penalty = np.hstack([line, splines]), bends.T @ bends + 0.001 * np.eye(splines.shape[1])
        functions.append(np.zeros((POINTS, line.shape[1])))
        functions[-1][inside] = line
    return Basis(column, np.hstack([np.empty((POINTS, 0)), *functions]), penalty, bins, shares)


def _knots(present: Array, points: Array) -> Array:
    """At quantiles, and at the outermost points, so that the tails can bend too."""
    levels = np.linspace(0, 1, min(int(len(present) ** (1 / 3)) + 2, MAX_KNOTS))[1:-1]
    return np.unique([points[0], points[1], *np.quantile(present, levels), points[-2], points[-1]])


def refit(curves: Curves, bases: list[Basis], weights: Array, gradients: Array, hessians: Array, l2: float) -> Refit:
    """The columns' curves are fitted anew, so that the penalties bear on whole curves and not on their increments."""
    noise = (gradients**2).sum() / hessians.sum()
    for basis in bases:  # centred, so that the intercept holds the level
        masses = np.bincount(basis.bins, weights * (1 - basis.shares), POINTS)
        masses += np.bincount(basis.bins + 1, weights * basis.shares, POINTS)
        basis.table[:] -= masses @ basis.table / weights.sum()
    columns, everything = np.array([basis.column for basis in bases], np.int64), slice(None)
    present = sum((basis.at_rows(curves.heights[basis.column], everything) for basis in bases), np.zeros(1))
    ends = np.cumsum([1, *(basis.table.shape[1] for basis in bases)])
    best, strengths = np.zeros((ends[-1], gradients.shape[1])), np.zeros(len(bases))
    for k, (hessian, wanted) in enumerate(zip(hessians.T, (hessians * present - gradients).T, strict=True)):
        gram, moments = np.zeros((ends[-1], ends[-1])), np.zeros(ends[-1])
        for first in range(0, len(weights), CHUNK_ROWS):
            some = slice(first, first + CHUNK_ROWS)
            design = np.hstack([np.ones((len(hessian[some]), 1)), *(each.at_rows(each.table, some) for each in bases)])
            moments += wanted[some] @ design
            design *= np.sqrt(hessian[some, None])
            gram += design.T @ design
        best[:, k] = _solve(gram, moments, bases, ends, l2, noise)
        for place, own in enumerate(map(slice, ends, ends[1:])):
            strengths[place] += max(best[own, k] @ gram[own, own] @ best[own, k], 0) / noise
    heights = -curves.heights[columns]
    for basis, change, coefficients in zip(bases, heights, np.split(best, ends[:-1])[1:], strict=False):
        change += basis.table @ coefficients
    moves = sum((basis.at_rows(change, everything) for basis, change in zip(bases, heights, strict=True)), best[0])
    return Refit(columns, heights, best[0], strengths, float(np.quantile(np.abs(moves), 0.99)))


def _solve(gram: Array, moments: Array, bases: list[Basis], ends: Array, l2: float, noise: float) -> Array:
    """Each penalty's strength follows the Fellner-Schall rule, which flattens whatever the noise could explain."""
    blocks = [
        (slice(end - len(b.penalty), end), b.penalty) for b, end in zip(bases, ends[1:], strict=True) if b.penalty.size
    ]
    ridge, strengths = np.full(len(gram), l2), np.full(len(blocks), l2)
    for own, _ in blocks:
        ridge[own] = 0
    for _ in range(ROUNDS if blocks else 1):
        system = gram + np.diag(ridge + 1e-9 * gram.diagonal())
        for (own, penalty), strength in zip(blocks, strengths, strict=True):
            system[own, own] += strength * penalty
        inverse = np.linalg.inv(system)
        best = inverse @ moments
        for place, (own, penalty) in enumerate(blocks):
            freedom = len(penalty) - strengths[place] * (inverse[own, own] * penalty).sum()
            roughness = best[own] @ penalty @ best[own] / noise
            strengths[place] = np.clip(freedom / (roughness + 1e-12), 0.01 * l2, 1e6 * l2)
    return best
