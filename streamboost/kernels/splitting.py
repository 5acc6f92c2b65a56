"""Finding a leaf's best split, on histograms of a sample in few columns, few bins and few channels.

Rows whose gradients sum to G and whose Hessians sum to H lower the loss by G² / (H + l2), times a half, if they share
one leaf. A split gains that score of its two sides, less that of the whole. So all that the search needs of a column
is its histogram: G and H for each bin. Bin 0 holds the missing values, and may go to either side. With l2 = 0:

    bin    missing    1     2     3        cut after     missing left       missing right
    G         4      -6    -2     4        missing       16/2 + 16/8 = 10
    H         2       3     2     3        bin 1          4/5 +  4/5 = 1.6   36/3 + 36/7 = 17.1
                                           bin 2         16/7 + 16/3 = 7.6   64/5 + 64/5 = 25.6

The whole has G = 0, so the best split gains 25.6: bins 1 and 2 go left, and bin 3 goes right with the missing values.

Categories have no order, but the best set of them is always a cut of their ranking by G / H. `prepare_search` ranks
them once for the whole sample, after which they are searched as numbers are. A large leaf ranks them again for itself.
A ranking shows some gain by chance alone, which is taken off as a penalty.

A histogram is (groups, bins, GROUP, channels), so that one vector holds one bin of GROUP columns. The channels are G
and H, or for many classes seven sums of gradients and H.
"""

from typing import Any, NamedTuple

import numpy as np

from streamboost.kernels.binning import count_edges
from streamboost.kernels.jit import helper, hot_loop, kernel
from streamboost.kernels.layout import (
    CATEGORY_SET,
    CHUNK,
    GROUP,
    MAX_BINS,
    MISSING_BIN,
    Array,
    BinEdges,
    ColumnStats,
    FitSample,
    Grower,
    Outputs,
    SplitSearch,
)
from streamboost.kernels.loss import count_outputs, pick, zero_channels
from streamboost.kernels.simd import (
    count,
    f32,
    full,
    group_lasts,
    group_sums,
    lane,
    load,
    store,
    tile,
    u,
    uniform,
    where,
)

EXPLORATION = 0.6  # the weight of an even choice of columns, beside a choice by recent gain
SMOOTHING = 8.0  # of a category's step, in units of the L2 term
MANY = 1000  # so many rows can rank categories for themselves, rather than as the whole sample does
STEPS, RANKS, ORDER = 1, 2, 3  # lines of the search's tallies


class Growth(NamedTuple):
    """The settings of one proposal."""

    seed: int
    n_bins: int
    max_leaves: int
    max_depth: int
    l2: float
    min_gain: float  # in units of the noise φ, as is the next
    significance: float
    shrinkage: float
    max_step: float


@helper
def choose_columns(growth: Growth, stats: ColumnStats, keys: Array, columns: Array) -> None:
    """Draw columns without replacement, by taking those with the least exponential keys."""
    total = n_usable = 1e-9
    for column in range(len(keys)):
        if stats.usable[column]:
            total, n_usable = total + stats.importance[column], n_usable + 1
    for column in range(len(keys)):
        keys[column] = np.inf
        if stats.usable[column]:
            probability = stats.importance[column] / total + EXPLORATION / n_usable
            keys[column] = -np.log(1 - uniform(growth.seed, column)) / probability
    for place in range(len(columns)):
        least = 0
        for column in range(len(keys)):
            least = column if keys[column] < keys[least] else least
        columns[place], keys[least] = least, np.inf


@helper
def fill_channels(outputs: Outputs, width: int, growth: Growth, size: int, sample: FitSample, channels: Array) -> float:
    """Put the gradients in the channels, scaled so that a useless split gains about 1. Returns the noise φ.

    More outputs than channels are added together with random signs, which keeps each split's gain on average.
    """
    last = count(zero_channels(outputs)) - u(1)
    squares = curvature = 0.0
    for at in range(size * width):
        squares += float(sample.gradients[at]) ** 2
        curvature += sample.hessians[at]
    if not (squares > 0 and curvature > 0):
        return 0.0
    noise = squares / curvature
    if pick(outputs, 0, 1):
        for row in range(size):
            for channel in range(last + u(1)):
                channels[row, channel] = 0
        for k in range(width):
            if k % last == 0:
                turn = u(uniform(growth.seed + 1, k) * last)
            channel, sign = (k + turn) % last, 1.0 if uniform(growth.seed + 2, k) < 0.5 else -1.0
            scale, share = f32(sign / np.sqrt(noise * width)), f32(1 / width)
            for row in range(size):
                channels[row, channel] += scale * sample.gradients[row * width + k]
                channels[row, last] += share * sample.hessians[row * width + k]
    else:
        scale = 1 / np.sqrt(noise)
        for row in range(size):
            channels[row, 0], channels[row, 1] = scale * sample.gradients[row], sample.hessians[row]
    return noise


@helper
def coarsen_numbers(occupied: Array, n_bins: int, jitter: float, coarse: Array) -> None:
    """Share the bins in use evenly among the coarse ones. The jitter gives each tree other places to cut."""
    in_use = 0
    for fine in range(1, MAX_BINS):
        in_use += occupied[fine]
    stride, passed = min(1.0, (n_bins - 2) / max(in_use - 1, 1)), -1
    coarse[MISSING_BIN] = MISSING_BIN
    for fine in range(1, MAX_BINS):
        passed += occupied[fine]
        coarse[fine] = min(1 + int(max(passed, 0) * stride + jitter), n_bins - 1)


@helper
def coarsen_categories(
    n_fine: int, bins: Array, growth: Growth, size: int, sample: FitSample, search: SplitSearch, at: int
) -> None:
    """Rank the categories by their smoothed step, so that every cut of the ranks is a set of categories."""
    sums, curvatures, steps = search.tallies[0], search.tallies[1], search.tallies[2]
    last, channel = search.channels.shape[1] - 1, 0
    for attempt in range(8 * (last > 1)):  # any channel that is in use
        channel = int(uniform(growth.seed + 3, 8 * at + attempt) * last)
        if search.channels[0, channel] != 0:
            break
    for fine in range(MAX_BINS):
        sums[fine] = curvatures[fine] = 0
    for row in range(u(size)):
        fine = bins[sample.rows[row]]
        sums[fine] += search.channels[row, u(channel)]
        curvatures[fine] += search.channels[row, u(last)]
    search.leading[at], freedom = channel, -1.0
    for fine in range(n_fine):
        steps[fine] = sums[fine] / (curvatures[fine] + SMOOTHING * growth.l2)
        freedom += np.sqrt(curvatures[fine] / (curvatures[fine] + SMOOTHING * growth.l2))
    search.penalties[at] = max(freedom - 1, 0.0) / min(last, 3)
    for fine in range(MAX_BINS):
        search.coarse[at, fine] = 1
    rank_steps(steps, n_fine, sums)
    for fine in range(n_fine):
        search.coarse[at, fine] = 1 + int(sums[fine]) * min(n_fine, growth.n_bins - 1) // n_fine


@kernel
def prepare_search(
    outputs: Outputs,
    bin_edges: BinEdges,
    stats: ColumnStats,
    bins: Array,
    growth: Growth,
    size: int,
    sample: FitSample,
    search: SplitSearch,
) -> float:
    """Returns the noise φ, which is 0 if there is nothing to fit."""
    width = count_outputs(outputs, sample.means[: len(sample.means) // CHUNK])
    noise = fill_channels(outputs, width, growth, u(size), sample, search.channels)
    choose_columns(growth, stats, search.keys, search.columns)
    for at in range(len(search.columns) if noise > 0 else 0):
        column = search.columns[at]
        source, coarse, least = bins[column], search.coarse[at], np.uint8(1)
        search.penalties[at], search.leading[at] = 0, -1
        if bin_edges.categorical[column]:
            coarsen_categories(count_edges(bin_edges.edges, column) + 2, source, growth, size, sample, search, at)
        else:
            coarsen_numbers(stats.occupied[column], growth.n_bins, uniform(growth.seed + 4, at), coarse)
        for row in range(u(size)):
            found = coarse[source[sample.rows[row]]]
            search.binned[row, u(at)], least = found, min(least, found)
        search.has_missing[at] = least == MISSING_BIN
    return noise


@helper
def sums_at(zeros: Any, histogram: Array, column: int, coarse: int) -> Any:
    n_bins, channels = histogram.shape[1], histogram.shape[3]
    return load(histogram, ((column // GROUP * n_bins + coarse) * GROUP + column % GROUP) * channels, zeros)


@helper
def rank_steps(steps: Array, size: int, ranks: Array) -> None:
    """Each one's place in rising order. Counting has no branches, and so beats sorting at these sizes."""
    for at in range(u(size)):
        rank, step = np.int32(0), steps[at]
        for other in range(u(size)):
            rank = np.int32(rank + ((steps[other] < step) | ((steps[other] == step) & (other < at))))
        ranks[at] = rank


@helper
def order_categories(
    zeros: Any, smoothing: float, search: SplitSearch, histogram: Array, column: int, total: Any
) -> float:
    """Rank the coarse bins by how far their step is from the leaf's. Returns the degrees of freedom that this took."""
    n_bins, last, channel = histogram.shape[1], histogram.shape[3] - 1, search.leading[column]
    mean, freedom = lane(total, channel) / (lane(total, last) + smoothing), -2.0
    for coarse in range(n_bins):
        sums = sums_at(zeros, histogram, column, coarse)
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
    is_gradient: Any, l2: float, search: SplitSearch, histogram: Array, column: int, total: Any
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


@hot_loop
def build_histogram(zeros: Any, search: SplitSearch, grower: Grower, leaf: int, histogram: Array) -> None:
    """Add each of the leaf's rows to its bin of every column. `zeros` is one row's channels, for their number."""
    wide, channels = tile(zeros, GROUP), count(zeros)
    for at in range(u(0), u(histogram.size), count(wide)):
        store(histogram, at, wide)
    per_group, order, binned = u(histogram.shape[1]) * count(wide), grower.order[0], search.binned
    whole, rest = u(len(search.columns) // GROUP), u(len(search.columns) % GROUP)
    for place in range(u(grower.leaves[leaf].begin), u(grower.leaves[leaf].end)):
        row = u(order[place])
        addend = load(search.channels, row * channels, zeros)
        for group in range(whole):
            for column in range(u(GROUP)):
                at = group * per_group + binned[row, group * u(GROUP) + column] * count(wide) + column * channels
                store(histogram, at, load(histogram, at, zeros) + addend)
        for column in range(u(GROUP)):
            if column >= rest:
                break
            at = whole * per_group + binned[row, whole * u(GROUP) + column] * count(wide) + column * channels
            store(histogram, at, load(histogram, at, zeros) + addend)


@helper
def side_score(sums: Any, is_gradient: Any, l2: Any) -> tuple[Any, Any]:
    """G² and H + r for each of a group's columns."""
    return group_sums(sums * sums * is_gradient, GROUP), group_lasts(sums, GROUP) + l2


@hot_loop
def find_split(zeros: Any, growth: Growth, search: SplitSearch, grower: Grower, leaf: int, root_mass: float) -> float:
    """Set the leaf's best split, by running through the bins of GROUP columns at once. Returns the leaf's H."""
    node, histogram, l2 = grower.leaves[leaf], grower.histograms[leaf], f32(growth.l2)
    is_gradient = tile(load(search.tallies, 0, zeros), GROUP)
    width, n_bins = count(is_gradient), u(histogram.shape[1])
    total = zeros
    for coarse in range(n_bins):
        total = total + load(histogram, coarse * width, zeros)
    totals = tile(total, GROUP)
    squares, masses = side_score(totals, is_gradient, l2)
    unsplit, mass = squares / masses, lane(masses, 0) - l2
    node.gain = 0.0
    for group in range(u(len(histogram))):
        first, any_missing = group * n_bins * width, False
        for column in range(u(GROUP)):
            any_missing |= search.has_missing[group * u(GROUP) + column]
        penalties = load(search.penalties, group * u(GROUP), GROUP) * (mass / root_mass if root_mass else 1.0)
        for kind in range(2 if any_missing else 1):  # MISSING_LEFT, then MISSING_RIGHT, whose left skips bin 0
            left, best, cuts = tile(zeros, GROUP), full(f32(0), GROUP), full(f32(0), GROUP)
            for coarse in range(u(kind), n_bins - u(1)):
                left = left + load(histogram, first + coarse * width, left)
                left_squares, left_mass = side_score(left, is_gradient, l2)
                right_squares, right_mass = side_score(totals - left, is_gradient, l2)
                score = (left_squares * right_mass + right_squares * left_mass) / (left_mass * right_mass)
                cuts, best = where(score > best, coarse, cuts), where(score > best, score, best)
            gains = best - unsplit - penalties
            for column in range(min(u(GROUP), u(len(search.columns)) - group * u(GROUP))):
                if lane(gains, column) > node.gain:
                    node.gain, node.column = lane(gains, column), group * u(GROUP) + column
                    node.cut, node.kind = lane(cuts, column), kind
    ranks_again = node.end - node.begin >= MANY and node.depth > 0
    for column in range(len(search.columns) if ranks_again else 0):
        if search.leading[column] >= 0:
            freedom = order_categories(zeros, SMOOTHING * growth.l2, search, histogram, column, total)
            score, cut = best_set(load(search.tallies, 0, zeros), l2, search, histogram, column, total)
            gain = score - lane(unsplit, 0) - freedom
            if gain > node.gain:
                node.gain, node.column, node.kind = gain, column, CATEGORY_SET
                for coarse in range(n_bins):
                    grower.sides[leaf, coarse] = search.tallies[RANKS, coarse] > cut
    return mass
