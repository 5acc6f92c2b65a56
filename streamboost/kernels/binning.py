"""Putting values into bins, and keeping the bins fit for the data.

A column's bins hold even shares of a weighted sample, so they are narrow wherever values weigh more.
Towards each end, a value weighs the inverse of its rank, so that bins shrink with the tail that they cut off:

    share of the rows beyond a bin     20%     2%      0.2%     0.02%
    share of the rows in it            0.6%    0.3%    0.03%    0.007%

And in a tail they weigh more still beside a cut at which a tree has gained much, so bins close in on a threshold.
"""

from typing import Any, NamedTuple

import numpy as np

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import (
    CATEGORY_SET,
    MAX_BINS,
    MISSING_BIN,
    OTHER_BIN,
    Array,
    BinEdges,
    ColumnStats,
    Forest,
    HistoryRows,
)
from streamboost.kernels.simd import count_true, load, u

MAX_EDGES = MAX_BINS - 2
CENTRE, SPREAD = 0, 1
SHARES = 110  # a bin is divided once it holds more than one share of the sample
TAIL_PARTS = 64  # one part of the picks at each end gives way to all the rows that lie there
TAIL_SHARE, TAIL_BINS = 0.045, 40  # the rows at each end whose weights rise, and about how many bins they get
TIP_SHARE, TIP_ROWS = 0.0003, 20  # added to each rank, so that the outermost bins still hold a few rows
MAX_ZOOM, CLEAR_GAIN = 6.0, 30.0  # the weight beside a cut is half way to the first at the second


class ColumnSample(NamedTuple):
    """What the bins of a few columns are adapted to. A few thousand picks have too few rows from a rare tail."""

    picked: Array  # (columns, picks) float64, sorted
    tails: Array  # (columns, room) float64, sorted: values of many more rows, from outside the bounds; then NaN
    bounds: Array  # (columns, 2) float64: the least and the greatest pick that counts
    tail_weights: Array  # (columns,) float64: of a value in the tails, where a pick weighs 1
    bin_weights: Array  # (columns, MAX_BINS) float64: a factor for the values in each present bin


@helper
def count_below(edges: Array, column: int, value: float) -> Any:
    """Halving finds a run of 16 edges, which are then compared at once."""
    below, step = u(0), u(MAX_BINS // 2)
    for _ in range(4):
        below += step * u(edges[column, below + step - u(1)] < value)
        step >>= u(1)
    return below + count_true(load(edges, u(column) * u(MAX_BINS) + below, 16) < value)


@helper
def bin_of(bin_edges: BinEdges, column: int, value: float) -> Any:
    below = count_below(bin_edges.edges, column, value)
    if bin_edges.categorical[column]:
        below = below + u(1) if bin_edges.edges[column, below] == value and below < MAX_EDGES else u(OTHER_BIN - 1)
    return u(MISSING_BIN) if np.isnan(value) else below + u(1)


@helper
def count_edges(edges: Array, column: int) -> int:
    return int(count_below(edges, column, np.inf))


@kernel
def rebin_rows(
    bin_edges: BinEdges,
    first: int,
    changed: Array,
    rows: HistoryRows,
    begin: int,
    bin_map: Array,
    guesses: Array,
    moved: Array,
) -> None:
    """Bin the changed columns anew, and flag the rows whose new bin is not routed as their old one was.

    Most bins are merely renumbered, so a guess from the old bin saves the search.
    """
    for at in range(len(bin_map)):
        column = u(first + at)
        values, bins, edges = rows.values[column, begin:], rows.bins[column, begin:], bin_edges.edges[column]
        for new in range(MAX_BINS - 1, -1, -1):
            guesses[bin_map[at, new]] = new
        numeric = not bin_edges.categorical[column]
        for row in range(u(len(moved) * changed[column])):
            new, value = u(max(guesses[bins[row]], 2)), values[row]
            if not numeric & (edges[new - u(2)] < value) & (value <= edges[new - u(1)]):
                new = bin_of(bin_edges, column, value)
            moved[row] |= bin_map[at, new] != bins[row]
            bins[row] = new


@kernel
def describe(first: int, samples: Array, moments: Array) -> None:
    """The mean and standard deviation of each sorted sample, with its extremes pulled in."""
    for at in range(len(samples)):
        sample, size = samples[at], 0
        while size < len(sample) and not np.isnan(sample[size]):
            size += 1
        mean = deviation = 0.0
        if size > 0:
            trimmed = size // 200 + (size > 8)
            low, high, middle = sample[trimmed], sample[size - 1 - trimmed], sample[size // 2]
            total = squares = 0.0
            for value in sample[:size]:
                gap = min(max(value, low), high) - middle
                total, squares = total + gap, squares + gap * gap
            mean, deviation = middle + total / size, np.sqrt(max(squares / size - (total / size) ** 2, 0.0))
        usable = np.isfinite(mean) and np.isfinite(deviation)
        moments[first + at, CENTRE], moments[first + at, SPREAD] = (mean, deviation) if usable else (0.0, 0.0)


@kernel
def gather_tails(categorical: Array, first: int, values: Array, begin: int, end: int, sample: ColumnSample) -> None:
    """Collect the rows that lie beyond the outer picks of each numeric column, newest first, while there is room."""
    n_picks, room = sample.picked.shape[1], sample.tails.shape[1]
    for at in range(len(sample.picked)):
        picked, tails, column, size = sample.picked[at], sample.tails[at], values[first + at], n_picks
        while size and np.isnan(picked[size - 1]):
            size -= 1
        low, high, n_found, row = -np.inf, np.inf, 0, end
        if room and size and not categorical[first + at]:
            outer = min(n_picks // TAIL_PARTS, (size - 1) // 2)
            low, high = picked[outer], picked[size - 1 - outer]
            while row > begin and n_found < room:
                row -= 1
                value = tails[u(n_found)] = column[u(row)]  # written either way, so there is no branch to mispredict
                n_found += (value < low) | (value > high)
            if n_found < room:
                tails[n_found] = np.nan
        sample.bounds[at, 0], sample.bounds[at, 1] = low, high
        sample.tail_weights[at] = n_picks / (end - row) if row < end else 1.0


@kernel
def weigh_bins(forest: Forest, edges: Array, first: int, sample: ColumnSample) -> None:
    """Raise the weights of the two bins beside each cut in a tail, for columns from `first` on.

    In the middle, the bins that went in exchange would send many rows another way, which is slow and gains nothing.
    """
    for tree in range(len(forest.n_leaves)):
        for number in range(forest.n_leaves[tree] - 1):
            split, gain = forest.splits[tree, number], float(forest.gains[tree, number])
            at, last_left = split.column - first, split.cut + split.kind
            if not (0 <= at < len(sample.picked) and split.kind != CATEGORY_SET and 0 < last_left <= MAX_EDGES):
                continue
            if last_left <= TAIL_BINS or edges[split.column, min(last_left + TAIL_BINS, MAX_BINS) - 1] == np.inf:
                weight = MAX_ZOOM - (MAX_ZOOM - 1) / (1 + (gain / CLEAR_GAIN) ** 2)
                for beside in range(last_left, last_left + 2):
                    sample.bin_weights[at, beside] = max(sample.bin_weights[at, beside], weight)


@helper
def count_runs(sample: ColumnSample, at: int, values: Array, counts: Array) -> int:
    """List and count the distinct values of the lower tail, the picks and the upper tail. Returns how many."""
    size, low, high = 0, sample.bounds[at, 0], sample.bounds[at, 1]
    for part in range(3):
        source, weight = (sample.picked[at], 1.0) if part == 1 else (sample.tails[at], sample.tail_weights[at])
        begin, end = 0, count_up_to(source, high if part == 1 else np.inf if part else low)
        if part == 2:
            begin = count_up_to(source, high)
        while begin < end and part == 1 and source[begin] < low:
            begin += 1
        last = np.nan
        for value in source[begin:end]:
            if value == last:
                counts[u(size - 1)] += weight
            else:
                values[u(size)], counts[u(size)], last = value, weight, value
                size += 1
    return size


@helper
def count_up_to(ordered: Array, top: float) -> int:
    begin, end = 0, len(ordered)
    while begin < end:
        middle = (begin + end) // 2
        begin, end = (middle + 1, end) if ordered[middle] <= top else (begin, middle)
    return begin


@helper
def weigh_values(counts: Array, n_values: int, tail_weight: float) -> float:
    """Turn the counts of rising values into weights. Returns their sum."""
    total = capped = 0.0
    for at in range(u(n_values)):
        total += counts[at]
    for at in range(u(n_values)):
        # A value that is repeated often takes one bin, and leaves the others to the rest.
        counts[at] = min(counts[at], total / SHARES)
        capped += counts[at]
    reach, weight_sum = TAIL_SHARE * capped, capped
    for upper in range(2):
        rank = max(TIP_SHARE * capped, TIP_ROWS * tail_weight)
        for step in range(n_values // 2):
            place = n_values - 1 - step if upper else step
            rank += counts[place]
            if rank >= reach:
                break
            extra = counts[place] * (reach / rank - 1)
            counts[place], weight_sum = counts[place] + extra, weight_sum + extra
    return weight_sum


@helper
def drop_edge(work: Array, at: int, size: int) -> None:
    for part in range(3):
        for later in range(at, size):
            work[part, later] = work[part, later + 1]


@helper
def divide_numbers(
    old: Array, sample: Array, counts: Array, n_values: int, share: float, bin_weights: Array, work: Array
) -> int:
    """Add edges within crowded bins, then merge the emptiest. Fills `work` with each bin's top, old bin and mass."""
    size = begin = 0
    for old_bin in range(1, MAX_BINS):
        top, end, left = old[old_bin - 1], begin, 0.0
        while end < n_values and sample[end] <= top:
            counts[end] *= bin_weights[old_bin]
            left += counts[end]
            end += 1
        mass = 0.0
        for at in range(begin, end - 1):
            mass += counts[at]
            left -= counts[at]
            middle = sample[at] / 2 + sample[at + 1] / 2
            middle = middle if middle < sample[at + 1] else sample[at]
            if mass + left > share and mass >= share / 2 and np.isfinite(middle):
                work[0, size], work[1, size], work[2, size] = middle, old_bin, mass
                size, mass = size + 1, 0.0
        work[0, size], work[1, size], work[2, size] = top, old_bin, mass + left
        size, begin = size + 1, end
        if top == np.inf:
            break
    while size > MAX_EDGES + 1:
        lightest = 0
        for at in range(size - 1):
            if work[2, at] + work[2, at + 1] < work[2, lightest] + work[2, lightest + 1]:
                lightest = at
        if work[2, lightest] > work[2, lightest + 1]:
            work[1, lightest + 1] = work[1, lightest]
        work[2, lightest + 1] += work[2, lightest]
        size -= 1
        drop_edge(work, lightest, size)
    return size


@helper
def admit_categories(old: Array, sample: Array, counts: Array, n_values: int, work: Array) -> int:
    """Give a bin to each repeated category, then take the rarest ones' away. Fills `work` as `divide_numbers` does."""
    size = known = at = 0
    while at < n_values or old[known] < np.inf:
        value = sample[at] if at < n_values else np.inf
        if old[known] <= value and old[known] < np.inf:
            seen = old[known] == value
            # Holders count double, so that chance alone does not swap bins.
            work[0, size], work[1, size], work[2, size] = old[known], known + 2, 2 * counts[at] + 2 if seen else 1.0
            size, known, at = size + 1, known + 1, at + seen
        else:
            work[0, size], work[1, size], work[2, size] = value, OTHER_BIN, counts[at]
            size, at = size + (counts[at] > 1 and value < np.inf), at + 1
    least = 0.0
    while size > MAX_EDGES:
        least, excess, kept = least + 1, size - MAX_EDGES, 0
        for at in range(size):
            dropped = work[2, at] <= least and at - kept < excess
            for part in range(3):
                work[part, kept] = work[part, at]
            kept += not dropped
        size = kept
    work[0, size], work[1, size], work[2, size] = np.inf, OTHER_BIN, 0.0
    return size + 1


@kernel
def refine(
    bin_edges: BinEdges,
    first: int,
    sample: ColumnSample,
    work: Array,
    bin_map: Array,
    known: ColumnStats,
    changed: Array,
) -> None:
    """Adapt the edges of columns from `first` on to their sample.

    `bin_map` maps each new bin to the old one whose way down the trees it takes.
    """
    for at in range(len(sample.picked)):
        column, counts, values, has_missing = first + at, work[3], work[4], np.isnan(sample.picked[at, -1])
        edges, categorical = bin_edges.edges[column], bin_edges.categorical[column]
        n_values = count_runs(sample, at, values, counts)
        known.usable[column] = n_values + has_missing > 1
        known.n_changes[column] = -1 if known.usable[column] else 0
        if categorical:
            size = admit_categories(edges, values, counts, n_values, work)
        else:
            share = weigh_values(counts, n_values, sample.tail_weights[at]) / SHARES
            size = divide_numbers(edges, values, counts, n_values, share, sample.bin_weights[at], work)
        changed[column], bin_map[at, MISSING_BIN], bin_map[at, OTHER_BIN] = False, MISSING_BIN, OTHER_BIN
        for place in range(MAX_BINS - 1 - categorical):
            source, new_bin = min(place, size - 1), place + 1 + categorical
            changed[column] |= edges[place] != work[0, source]
            edges[place], bin_map[at, new_bin] = work[0, source], work[1, source]
            known.occupied[column, new_bin] = place < size and work[2, source] > 0
        if categorical and size == 1 and not has_missing:  # no category is ever repeated
            known.usable[column] = False
