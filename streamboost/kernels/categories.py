"""Splits on sets of categories that are chosen for one leaf, in the order of their steps there."""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import group_sums, lane, load
from streamboost.kernels.layout import GROUP, Array, Search
from streamboost.kernels.numerics import f32, u

STEPS, RANKS, ORDER = 1, 2, 3  # lines of the search's tallies


@helper
def sums_at(blank: Any, histogram: Array, column: int, coarse: int) -> Any:
    n_bins, channels = histogram.shape[1], histogram.shape[3]
    return load(histogram, ((column // GROUP * n_bins + coarse) * GROUP + column % GROUP) * channels, blank)


@helper
def rank_steps(steps: Array, size: int, ranks: Array) -> None:
    """Each one's place in rising order. Counting has no branches, and so beats sorting at these sizes."""
    for at in range(u(size)):
        rank, step = np.int32(0), steps[at]
        for other in range(u(size)):
            rank = np.int32(rank + ((steps[other] < step) | ((steps[other] == step) & (other < at))))
        ranks[at] = rank


@helper
def order_categories(blank: Any, smoothing: float, search: Search, histogram: Array, column: int, total: Any) -> float:
    """Rank the coarse bins by how far their step is from the leaf's. Returns the degrees of freedom that this took."""
    n_bins, last, channel = histogram.shape[1], histogram.shape[3] - 1, search.leading[column]
    mean, freedom = lane(total, channel) / (lane(total, last) + smoothing), -2.0
    for coarse in range(n_bins):
        sums = sums_at(blank, histogram, column, coarse)
        mass = max(lane(sums, last), f32(0))
        search.tallies[STEPS, coarse] = (lane(sums, channel) - mean * mass) / (mass + smoothing)
        freedom += np.sqrt(mass / (mass + smoothing))
    rank_steps(search.tallies[STEPS], n_bins, search.tallies[RANKS])
    for coarse in range(n_bins):
        search.tallies[ORDER, coarse] = 0  # steps that are not numbers would leave gaps
    for coarse in range(n_bins):
        search.tallies[ORDER, int(search.tallies[RANKS, coarse])] = coarse
    return max(freedom, 0.0) / min(last, 3)


@helper
def best_set(
    is_gradient: Any, l2: float, search: Search, histogram: Array, column: int, total: Any
) -> tuple[float, int]:
    """The best score of a cut of the ranked bins, and the last rank on its left."""
    last, left, best, cut = histogram.shape[3] - 1, total - total, 0.0, 0
    for rank in range(histogram.shape[1] - 1):
        left = left + sums_at(total, histogram, column, int(search.tallies[ORDER, rank]))
        right = total - left
        score = lane(group_sums(left * left * is_gradient, 1), 0) / (lane(left, last) + l2)
        score += lane(group_sums(right * right * is_gradient, 1), 0) / (lane(right, last) + l2)
        if score > best:
            best, cut = score, rank
    return best, cut
