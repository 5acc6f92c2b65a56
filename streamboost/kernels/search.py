"""Preparing a sample for the split search: few channels, few columns and few bins."""

from typing import NamedTuple

import numpy as np

from streamboost.kernels.bins import count_edges
from streamboost.kernels.categories import rank_steps
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.lanes import count
from streamboost.kernels.layout import CHUNK, MAX_BINS, MISSING_BIN, Array, Columns, Grid, Outputs, Sample, Search
from streamboost.kernels.loss import blank_channels, count_outputs, pick
from streamboost.kernels.numerics import f32, u, uniform

EXPLORATION = 0.6  # the weight of an even choice of columns, beside a choice by recent gain
SMOOTHING = 8.0  # of a category's step, in units of the L2 term


class Growth(NamedTuple):
    """The settings of one proposal."""

    seed: int
    n_bins: int
    max_leaves: int
    max_depth: int
    l2: float
    least_gain: float  # in units of the noise φ, as is the next
    significance: float
    shrinkage: float
    max_step: float


@helper
def choose_columns(growth: Growth, known: Columns, keys: Array, columns: Array) -> None:
    """Draw columns without replacement, by taking those with the least exponential keys."""
    total = n_usable = 1e-9
    for column in range(len(keys)):
        if known.usable[column]:
            total, n_usable = total + known.importance[column], n_usable + 1
    for column in range(len(keys)):
        keys[column] = np.inf
        if known.usable[column]:
            chance = known.importance[column] / total + EXPLORATION / n_usable
            keys[column] = -np.log(1 - uniform(growth.seed, column)) / chance
    for place in range(len(columns)):
        least = 0
        for column in range(len(keys)):
            least = column if keys[column] < keys[least] else least
        columns[place], keys[least] = least, np.inf


@helper
def fill_channels(outputs: Outputs, width: int, growth: Growth, size: int, sample: Sample, channels: Array) -> float:
    """Put the gradients in the channels, scaled so that a useless split gains about 1. Returns the noise φ.

    More outputs than channels are added together with random signs, which keeps each split's gain on average.
    """
    last = count(blank_channels(outputs)) - u(1)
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
    n_fine: int, bins: Array, growth: Growth, size: int, sample: Sample, search: Search, at: int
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
    search.handicaps[at] = max(freedom - 1, 0.0) / min(last, 3)
    for fine in range(MAX_BINS):
        search.coarse[at, fine] = 1
    rank_steps(steps, n_fine, sums)
    for fine in range(n_fine):
        search.coarse[at, fine] = 1 + int(sums[fine]) * min(n_fine, growth.n_bins - 1) // n_fine


@kernel
def prepare_search(
    outputs: Outputs, grid: Grid, known: Columns, bins: Array, growth: Growth, size: int, sample: Sample, search: Search
) -> float:
    """Returns the noise φ, which is 0 if there is nothing to fit."""
    width = count_outputs(outputs, sample.means[: len(sample.means) // CHUNK])
    noise = fill_channels(outputs, width, growth, u(size), sample, search.channels)
    choose_columns(growth, known, search.keys, search.columns)
    for at in range(len(search.columns) if noise > 0 else 0):
        column = search.columns[at]
        source, coarse, least = bins[column], search.coarse[at], np.uint8(1)
        search.handicaps[at], search.leading[at] = 0, -1
        if grid.categorical[column]:
            coarsen_categories(count_edges(grid.edges, column) + 2, source, growth, size, sample, search, at)
        else:
            coarsen_numbers(known.occupied[column], growth.n_bins, uniform(growth.seed + 4, at), coarse)
        for row in range(u(size)):
            found = coarse[source[sample.rows[row]]]
            search.binned[row, u(at)], least = found, min(least, found)
        search.has_missing[at] = least == MISSING_BIN
    return noise
