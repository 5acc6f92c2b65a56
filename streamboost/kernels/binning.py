"""Putting values into bins, and keeping the bins fit for the data."""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import MAX_BINS, MISSING_BIN, OTHER_BIN, Array, BinEdges, ColumnStats, HistoryRows
from streamboost.kernels.simd import u

MAX_EDGES = MAX_BINS - 2
CENTRE, SPREAD = 0, 1
SHARES = 110  # a bin is divided once it holds more than one share of the sample


@helper
def count_below(edges: Array, column: int, value: float) -> Any:
    below, step = u(0), u(MAX_BINS // 2)
    for _ in range(8):
        below += step * u(edges[column, below + step - u(1)] < value)
        step >>= u(1)
    return below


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


@helper
def count_runs(sample: Array, counts: Array) -> int:
    """Squeeze a sorted sample to its distinct values, with their counts. Returns how many there are."""
    size = 0
    for value in sample:
        if size > 0 and value == sample[size - 1]:
            counts[size - 1] += 1
        elif not np.isnan(value):
            sample[size], counts[size] = value, 1
            size += 1
    return size


@helper
def drop_edge(work: Array, at: int, size: int) -> None:
    for part in range(3):
        for later in range(at, size):
            work[part, later] = work[part, later + 1]


@helper
def divide_numbers(old: Array, sample: Array, counts: Array, n_values: int, work: Array) -> int:
    """Add edges within crowded bins, then merge the emptiest. Fills `work` with each bin's top, old bin and mass."""
    total = capped = 0.0
    for at in range(n_values):
        total += counts[at]
    for at in range(n_values):
        # A value that is repeated often takes one bin, and leaves the others to the rest.
        counts[at] = min(counts[at], total / SHARES)
        capped += counts[at]
    share, size, begin = capped / SHARES, 0, 0
    for old_bin in range(1, MAX_BINS):
        top, end, left = old[old_bin - 1], begin, 0.0
        while end < n_values and sample[end] <= top:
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
    bin_edges: BinEdges, first: int, samples: Array, work: Array, bin_map: Array, known: ColumnStats, changed: Array
) -> None:
    """Adapt the edges of columns from `first` on to their sorted samples.

    `bin_map` maps each new bin to the old one whose way down the trees it takes.
    """
    for at in range(len(samples)):
        column, sample, counts = first + at, samples[at], work[3]
        edges, categorical = bin_edges.edges[column], bin_edges.categorical[column]
        n_values = count_runs(sample, counts)
        known.usable[column] = n_values + np.isnan(sample[-1]) > 1
        known.n_changes[column] = -1 if known.usable[column] else 0
        if categorical:
            size = admit_categories(edges, sample, counts, n_values, work)
        else:
            size = divide_numbers(edges, sample, counts, n_values, work)
        changed[column], bin_map[at, MISSING_BIN], bin_map[at, OTHER_BIN] = False, MISSING_BIN, OTHER_BIN
        for place in range(MAX_BINS - 1 - categorical):
            source, new_bin = min(place, size - 1), place + 1 + categorical
            changed[column] |= edges[place] != work[0, source]
            edges[place], bin_map[at, new_bin] = work[0, source], work[1, source]
            known.occupied[column, new_bin] = place < size and work[2, source] > 0
        if categorical and size == 1 and not np.isnan(sample[-1]):  # no category is ever repeated
            known.usable[column] = False
