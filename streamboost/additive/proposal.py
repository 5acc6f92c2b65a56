"""Step 3 for curves: a penalised Newton step on a sample, for many columns at once."""

from typing import NamedTuple

import numpy as np

from streamboost.additive.curves import points_of
from streamboost.kernels.curves import POINTS, Curves, locate
from streamboost.kernels.layout import MISSING_BIN, OTHER_BIN, Array, Rows

MOST_TERMS = 256  # no column is added to a proposal that has so many
MOST_KNOTS, ROUNDS = 24, 4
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


def make_basis(curves: Curves, rows: Rows, column: int, sample: Array, smooth: bool) -> Basis:
    values, bins, shares = rows.values[column, sample], rows.bins[column, sample], np.empty(len(sample))
    locate(curves, column, values, bins, shares)
    points, bins, penalty = points_of(curves, column), bins.astype(np.intp), np.empty((0, 0))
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
    levels = np.linspace(0, 1, min(int(len(present) ** (1 / 3)) + 2, MOST_KNOTS))[1:-1]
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
