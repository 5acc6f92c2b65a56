"""A mixture of lumps, within each of which the columns are independent histograms."""

from typing import NamedTuple

import numpy as np

from streamboost.kernels.bins import bin_of, count_edges
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import MISSING_BIN, Array, Grid
from streamboost.kernels.numerics import exp, u, uniform

LUMP, LOG_CHANCE, EXTRAS = -2, -1, 2  # the columns that follow a row's bins
FARTHEST = 1e150


class Lumps(NamedTuple):
    log_shares: Array  # (lumps,)
    log_chances: Array  # (columns, bins, lumps)
    log_widths: Array  # (columns, bins). A bin beyond the edges has the scale of its tail; a category has 0


@kernel
def place_rows(grid: Grid, lumps: Lumps, values: Array, rows: Array, within: Array) -> None:
    """Write each row's bins, and its log density within them. Beyond the edges that falls with the squared distance."""
    for column in range(len(grid.categorical)):
        last = count_edges(grid.edges, column)
        for row in range(u(len(values))):
            value = min(max(values[row, column], -FARTHEST), FARTHEST)
            found = int(bin_of(grid, column, values[row, column]))
            rows[row, column], log_width = found, lumps.log_widths[column, found]
            within[row] -= log_width
            if found != MISSING_BIN and last and not grid.categorical[column] and (found == 1 or found > last):
                beyond = abs(value - grid.edges[column, 0 if found == 1 else last - 1])
                within[row] -= 2 * (np.log(np.exp(log_width) + beyond) - log_width)


@kernel
def weigh_rows(lumps: Lumps, rows: Array, weights: Array, counts: Array, shares: Array) -> None:
    """Write each row's likeliest lump and the log chance of its bins. Rows that have a weight add to the counts."""
    n_columns, n_lumps = u(len(lumps.log_chances)), u(len(shares))
    for row in range(len(rows)):
        for lump in range(n_lumps):
            shares[lump] = lumps.log_shares[lump]
        for column in range(n_columns):
            chances = lumps.log_chances[column, u(rows[row, column])]
            for lump in range(n_lumps):
                shares[lump] += chances[lump]
        best, top, total = u(0), shares[0], 0.0
        for lump in range(n_lumps):
            best, top = (lump, shares[lump]) if shares[lump] > top else (best, top)
        for lump in range(n_lumps):
            shares[lump] = exp(shares[lump] - top)
        for lump in range(n_lumps):
            total += shares[lump]
        rows[row, LUMP], rows[row, LOG_CHANCE] = best, top + np.log(total)
        for column in range(n_columns if row < len(weights) else u(0)):
            tally, weight = counts[column, u(rows[row, column])], weights[row] / total
            for lump in range(n_lumps):
                tally[lump] += weight * shares[lump]


@helper
def pick_from(cumulative: Array, draw: float) -> int:
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cumulative[middle] <= draw * cumulative[-1] else (low, middle)
    return low


@kernel
def draw_rows(shares: Array, chances: Array, seed: int, first: int, rows: Array) -> None:
    """`shares` (lumps,) and `chances` (lumps, columns, bins) are cumulative. A row depends on its number alone."""
    n_columns = chances.shape[1]
    for row in range(len(rows)):
        counter = (first + row) * (n_columns + 1)
        lump = pick_from(shares, uniform(seed, counter + n_columns))
        for column in range(n_columns):
            rows[row, column] = pick_from(chances[lump, column], uniform(seed, counter + column))
