"""The reference density, which is simple enough to evaluate and to draw from. The trees correct it."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, restore
from streamboost.engine.binning import restore_grid
from streamboost.engine.frozen import as_matrix
from streamboost.kernels.layout import MAX_BINS, Array, Grid
from streamboost.kernels.mixture import EXTRAS, FARTHEST, LOG_CHANCE, Lumps, draw_rows, place_rows, weigh_rows

MOST_EDGES, MOST_LUMPS, MOST_CELLS = 96, 32, 2**19
ROUNDS = 20
UNSEEN = 0.5  # the rows that each lump is taken to have had beyond those it was fitted on


class Reference:
    def __init__(self, grid: Grid, lumps: Lumps) -> None:
        self.grid, self.lumps, self.n_columns = grid, lumps, len(grid.categorical)
        self._apart: Reference | None = None
        self.cumulative = (
            np.exp(lumps.log_shares).cumsum(),
            np.exp(lumps.log_chances).transpose(2, 0, 1).cumsum(2).copy(),
        )

    @property
    def categorical(self) -> list[bool]:
        """Of the columns that the trees see: each column's bin, the likeliest lump, and the log chance of the bins."""
        return [*self.grid.categorical.tolist(), True, False]

    @property
    def apart(self) -> "Reference":
        """The product of the columns' own densities."""
        if self._apart is None:
            chances = (np.exp(self.lumps.log_chances) * np.exp(self.lumps.log_shares)).sum(axis=2, keepdims=True)
            self._apart = Reference(self.grid, Lumps(np.zeros(1), np.log(chances), self.lumps.log_widths))
        return self._apart

    def describe(self, values: Array) -> tuple[Array, Array]:
        """The rows as the trees see them, and their log density."""
        rows, within = np.empty((len(values), self.n_columns + EXTRAS)), np.zeros(len(values))
        place_rows(self.grid, self.lumps, as_matrix(values, self.n_columns), rows, within)
        self.weigh(rows, np.empty(0), np.empty((0, 0, 0)))
        return rows, within + rows[:, LOG_CHANCE]

    def draw(self, seed: int, first: int, size: int) -> Array:
        rows = np.empty((size, self.n_columns + EXTRAS))
        draw_rows(*self.cumulative, seed, first, rows)
        self.weigh(rows, np.empty(0), np.empty((0, 0, 0)))
        return rows

    def weigh(self, rows: Array, weights: Array, counts: Array) -> None:
        weigh_rows(self.lumps, rows, weights, counts, np.empty(len(self.lumps.log_shares)))

    @classmethod
    def fit(cls, values: Array, weights: Array, categorical: list[bool], seed: int) -> Self:
        """By expectation and maximisation, from lumps around rows picked at random."""
        size, n_columns = values.shape
        grid, log_widths, possible = _lay_bins(values, categorical, min(max(int(math.sqrt(size) / 2), 4), MOST_EDGES))
        reference = cls(grid, Lumps(np.zeros(1), np.zeros((*possible.shape, 1)), log_widths))
        if not values.size:
            return reference
        n_lumps = max(min(int(math.sqrt(size) / 6), MOST_LUMPS, MOST_CELLS // possible.size), 1)
        rows, weights = reference.describe(values)[0], weights / weights.mean()
        bins, counts = rows[:, :n_columns].astype(np.intp), np.zeros((*possible.shape, n_lumps))
        nearest = _nearest_centres(bins, grid.categorical, n_lumps, seed)
        np.add.at(counts, (np.arange(n_columns), bins, nearest[:, None]), weights[:, None])
        ordered = ~grid.categorical & (possible.sum(axis=1) > 12)
        for _ in range(ROUNDS if n_lumps > 1 else 0):
            reference.lumps = Lumps(*_estimate(counts, possible, ordered), log_widths)
            counts[:] = 0
            reference.weigh(rows, weights, counts)
        return cls(grid, Lumps(*_estimate(counts, possible, ordered), log_widths))

    def to_arrays(self) -> Arrays:
        grid = {f"grid.{name}": array for name, array in self.grid._asdict().items()}
        return {f"reference.{name}": array for name, array in (grid | self.lumps._asdict()).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        saved = {name.removeprefix("reference."): array for name, array in arrays.items() if "reference." in name}
        grid, n_lumps, n_bins = (
            restore_grid(saved),
            length_of(saved, "log_shares", 1),
            length_of(saved, "log_widths", 2, 1),
        )
        shape = len(grid.categorical), n_bins
        require(0 < n_lumps <= MOST_LUMPS and n_bins <= MAX_BINS, "the reference is too large")
        require((grid.edges < np.inf).sum(axis=1) + 2 <= n_bins, "the reference has too few bins")
        lumps = Lumps(np.zeros(n_lumps), np.zeros((*shape, n_lumps)), np.zeros(shape))
        restore(lumps._asdict(), saved)
        return cls(grid, lumps)


def _lay_bins(values: Array, categorical: list[bool], most: int) -> tuple[Grid, Array, Array]:
    """The grid, each bin's log width, and which bins exist."""
    grid = Grid(np.full((len(categorical), MAX_BINS), np.inf), np.array(categorical, bool))
    log_widths = np.zeros((len(categorical), MAX_BINS if any(categorical) else most + 6))
    for column, sample in enumerate(values.T):
        if not len(sample := np.clip(sample[~np.isnan(sample)], -FARTHEST, FARTHEST)):
            continue
        distinct, counts = np.unique(sample, return_counts=True)
        if categorical[column]:
            edges = np.sort(distinct[np.argsort(-counts, kind="stable")[: min(MAX_BINS - 2, (counts > 1).sum())]])
        else:
            edges = _cut(sample, distinct, most)
            tail = max(sample.std(), np.diff(edges).min())
            log_widths[column, 1 : len(edges) + 2] = np.log([tail, *np.diff(edges), tail])
        grid.edges[column, : len(edges)] = edges
    return grid, log_widths, np.arange(log_widths.shape[1]) < (grid.edges < np.inf).sum(axis=1)[:, None] + 2


def _cut(sample: Array, distinct: Array, most: int) -> Array:
    """Some edges at quantiles and some evenly spaced, so that both peaks and valleys show."""
    quantiles = np.quantile(sample, np.linspace(0, 1, most // 2 + 1))
    low, high = np.quantile(sample, [0.001, 0.999])
    wanted = np.concatenate([quantiles, np.linspace(low, high, most // 2)])
    above = np.unique(distinct.searchsorted(wanted)) if len(distinct) > most else np.arange(len(distinct))
    above = above[(above > 0) & (above < len(distinct))]
    gaps = np.diff(distinct)[[0, -1]] if len(distinct) > 1 else np.ones(2)
    ends = distinct[[0, -1]] + np.maximum(gaps / 2, np.spacing(np.abs(distinct[[0, -1]]))) * [-1, 1]
    return np.unique([*ends, *(distinct[above - 1] + distinct[above]) / 2])


def _nearest_centres(bins: Array, categorical: Array, n_lumps: int, seed: int) -> Array:
    """Each centre is drawn far from the earlier ones, as in k-means++."""
    rng, scaled = np.random.default_rng(seed), bins / np.maximum(bins.std(axis=0), 0.5)
    nearest, least = np.zeros(len(bins), np.intp), np.full(len(bins), 1e30)
    for lump in range(n_lumps):
        gaps = scaled - scaled[rng.choice(len(bins), p=least / least.sum())]
        gaps[:, categorical] = gaps[:, categorical] != 0
        distances = np.einsum("ij,ij->i", gaps, gaps) + 1e-9
        nearest[distances < least], least = lump, np.minimum(distances, least)
    return nearest


def _estimate(counts: Array, possible: Array, ordered: Array) -> tuple[Array, Array]:
    """The lumps' log shares and chances. Within an ordered column, a lump's part of each bin is smoothed."""
    sizes, totals, blurred = counts[0].sum(axis=0), counts.sum(axis=2, keepdims=True), counts.copy()
    for _ in range(2):
        passed = np.diff(blurred[:, 1:], axis=1) * ordered[:, None, None] / 4
        blurred[:, 1:-1] += passed
        blurred[:, 2:] -= passed
    unseen = UNSEEN * possible / possible.sum(axis=1, keepdims=True)
    chances = totals * blurred / np.maximum(blurred.sum(axis=2, keepdims=True), 1e-300) + unseen[..., None]
    chances /= chances.sum(axis=1, keepdims=True)
    return np.log((sizes + 1) / (sizes + 1).sum()), np.log(np.maximum(chances, 1e-300))
