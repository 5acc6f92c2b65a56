"""The reference density, which is simple enough to evaluate and to draw from. The trees correct it."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, restore, under
from streamboost.engine.binning import restore_bin_edges
from streamboost.engine.frozen import as_matrix
from streamboost.kernels.layout import MAX_BINS, Array, BinEdges
from streamboost.kernels.mixture import EXTRAS, FARTHEST, LOG_PROBABILITY, Mixture, draw_rows, place_rows, weigh_rows

MAX_EDGES, MAX_COMPONENTS, MAX_CELLS = 96, 32, 2**19
ROUNDS = 20
UNSEEN = 0.5  # the rows that each component is taken to have had beyond those it was fitted on


class Reference:
    def __init__(self, bin_edges: BinEdges, mixture: Mixture) -> None:
        self.bin_edges, self.mixture, self.n_columns = bin_edges, mixture, len(bin_edges.categorical)
        self._apart: Reference | None = None
        self.cumulative = (
            np.exp(mixture.log_shares).cumsum(),
            np.exp(mixture.log_probabilities).transpose(2, 0, 1).cumsum(2).copy(),
        )

    @property
    def categorical(self) -> list[bool]:
        """Of what the trees see: each column's bin, the likeliest component, and the bins' log probability."""
        return [*self.bin_edges.categorical.tolist(), True, False]

    @property
    def apart(self) -> "Reference":
        """The product of the columns' own densities."""
        if self._apart is None:
            log_shares, log_probabilities, log_widths = self.mixture
            probabilities = (np.exp(log_probabilities) * np.exp(log_shares)).sum(axis=2, keepdims=True)
            self._apart = Reference(self.bin_edges, Mixture(np.zeros(1), np.log(probabilities), log_widths))
        return self._apart

    def describe(self, values: Array) -> tuple[Array, Array]:
        """The rows as the trees see them, and their log density."""
        rows, within = np.empty((len(values), self.n_columns + EXTRAS)), np.zeros(len(values))
        place_rows(self.bin_edges, self.mixture, as_matrix(values, self.n_columns), rows, within)
        self.weigh(rows, np.empty(0), np.empty((0, 0, 0)))
        return rows, within + rows[:, LOG_PROBABILITY]

    def draw(self, seed: int, first: int, size: int) -> Array:
        rows = np.empty((size, self.n_columns + EXTRAS))
        draw_rows(*self.cumulative, seed, first, rows)
        self.weigh(rows, np.empty(0), np.empty((0, 0, 0)))
        return rows

    def weigh(self, rows: Array, weights: Array, counts: Array) -> None:
        weigh_rows(self.mixture, rows, weights, counts, np.empty(len(self.mixture.log_shares)))

    @classmethod
    def fit(cls, values: Array, weights: Array, categorical: list[bool], seed: int) -> Self:
        """By expectation and maximisation, from components around rows picked at random."""
        size, n_columns = values.shape
        n_edges = min(max(int(math.sqrt(size) / 2), 4), MAX_EDGES)
        bin_edges, log_widths, possible = _make_bins(values, categorical, n_edges)
        reference = cls(bin_edges, Mixture(np.zeros(1), np.zeros((*possible.shape, 1)), log_widths))
        if not values.size:
            return reference
        n_components = max(min(int(math.sqrt(size) / 6), MAX_COMPONENTS, MAX_CELLS // possible.size), 1)
        rows, weights = reference.describe(values)[0], weights / weights.mean()
        bins, counts = rows[:, :n_columns].astype(np.intp), np.zeros((*possible.shape, n_components))
        nearest = _nearest_centres(bins, bin_edges.categorical, n_components, seed)
        np.add.at(counts, (np.arange(n_columns), bins, nearest[:, None]), weights[:, None])
        ordered = ~bin_edges.categorical & (possible.sum(axis=1) > 12)
        for _ in range(ROUNDS if n_components > 1 else 0):
            reference.mixture = Mixture(*_estimate(counts, possible, ordered), log_widths)
            counts[:] = 0
            reference.weigh(rows, weights, counts)
        return cls(bin_edges, Mixture(*_estimate(counts, possible, ordered), log_widths))

    def to_arrays(self) -> Arrays:
        return under("reference", under("grid", self.bin_edges._asdict()) | self.mixture._asdict())

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        saved = {name.removeprefix("reference."): array for name, array in arrays.items() if "reference." in name}
        bin_edges = restore_bin_edges(saved)
        n_components, n_bins = length_of(saved, "log_shares", 1), length_of(saved, "log_widths", 2, 1)
        shape = len(bin_edges.categorical), n_bins
        require(0 < n_components <= MAX_COMPONENTS and n_bins <= MAX_BINS, "the reference is too large")
        require((bin_edges.edges < np.inf).sum(axis=1) + 2 <= n_bins, "the reference has too few bins")
        mixture = Mixture(np.zeros(n_components), np.zeros((*shape, n_components)), np.zeros(shape))
        restore(under("reference", mixture._asdict()), arrays)
        return cls(bin_edges, mixture)


def _make_bins(values: Array, categorical: list[bool], most: int) -> tuple[BinEdges, Array, Array]:
    """The grid, each bin's log width, and which bins exist."""
    bin_edges = BinEdges(np.full((len(categorical), MAX_BINS), np.inf), np.array(categorical, bool))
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
        bin_edges.edges[column, : len(edges)] = edges
    return bin_edges, log_widths, np.arange(log_widths.shape[1]) < (bin_edges.edges < np.inf).sum(axis=1)[:, None] + 2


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


def _nearest_centres(bins: Array, categorical: Array, n_components: int, seed: int) -> Array:
    """Each centre is drawn far from the earlier ones, as in k-means++."""
    rng, scaled = np.random.default_rng(seed), bins / np.maximum(bins.std(axis=0), 0.5)
    nearest, least = np.zeros(len(bins), np.intp), np.full(len(bins), 1e30)
    for component in range(n_components):
        gaps = scaled - scaled[rng.choice(len(bins), p=least / least.sum())]
        gaps[:, categorical] = gaps[:, categorical] != 0
        distances = np.einsum("ij,ij->i", gaps, gaps) + 1e-9
        nearest[distances < least], least = component, np.minimum(distances, least)
    return nearest


def _estimate(counts: Array, possible: Array, ordered: Array) -> tuple[Array, Array]:
    """The log shares and probabilities. Within an ordered column, a component's part of each bin is smoothed."""
    sizes, totals, blurred = counts[0].sum(axis=0), counts.sum(axis=2, keepdims=True), counts.copy()
    for _ in range(2):
        passed = np.diff(blurred[:, 1:], axis=1) * ordered[:, None, None] / 4
        blurred[:, 1:-1] += passed
        blurred[:, 2:] -= passed
    unseen = UNSEEN * possible / possible.sum(axis=1, keepdims=True)
    probabilities = totals * blurred / np.maximum(blurred.sum(axis=2, keepdims=True), 1e-300) + unseen[..., None]
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return np.log((sizes + 1) / (sizes + 1).sum()), np.log(np.maximum(probabilities, 1e-300))
