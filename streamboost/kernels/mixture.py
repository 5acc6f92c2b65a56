"""A mixture, within each of whose components the columns are independent histograms."""

from typing import NamedTuple

import numpy as np

from streamboost.kernels.binning import bin_of, count_edges
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import MISSING_BIN, Array, BinEdges
from streamboost.kernels.simd import exp, u, uniform

COMPONENT, LOG_PROBABILITY, EXTRAS = -2, -1, 2  # the columns that follow a row's bins
FARTHEST = 1e150


class Mixture(NamedTuple):
    log_shares: Array  # (components,)
    log_probabilities: Array  # (columns, bins, components)
    log_widths: Array  # (columns, bins). A bin beyond the edges has the scale of its tail; a category has 0


@kernel
def place_rows(bin_edges: BinEdges, mixture: Mixture, values: Array, rows: Array, within: Array) -> None:
    """Write each row's bins, and its log density within them. Beyond the edges that falls with the squared distance."""
    for column in range(len(bin_edges.categorical)):
        last = count_edges(bin_edges.edges, column)
        for row in range(u(len(values))):
            value = min(max(values[row, column], -FARTHEST), FARTHEST)
            found = int(bin_of(bin_edges, column, values[row, column]))
            rows[row, column], log_width = found, mixture.log_widths[column, found]
            within[row] -= log_width
            if found != MISSING_BIN and last and not bin_edges.categorical[column] and (found == 1 or found > last):
                beyond = abs(value - bin_edges.edges[column, 0 if found == 1 else last - 1])
                within[row] -= 2 * (np.log(np.exp(log_width) + beyond) - log_width)


@kernel
def weigh_rows(mixture: Mixture, rows: Array, weights: Array, counts: Array, shares: Array) -> None:
    """Write each row's likeliest component and the log probability of its bins. Weighted rows add to the counts."""
    n_columns, n_components = u(len(mixture.log_probabilities)), u(len(shares))
    for row in range(len(rows)):
        for component in range(n_components):
            shares[component] = mixture.log_shares[component]
        for column in range(n_columns):
            probabilities = mixture.log_probabilities[column, u(rows[row, column])]
            for component in range(n_components):
                shares[component] += probabilities[component]
        best, top, total = u(0), shares[0], 0.0
        for component in range(n_components):
            best, top = (component, shares[component]) if shares[component] > top else (best, top)
        for component in range(n_components):
            shares[component] = exp(shares[component] - top)
        for component in range(n_components):
            total += shares[component]
        rows[row, COMPONENT], rows[row, LOG_PROBABILITY] = best, top + np.log(total)
        for column in range(n_columns if row < len(weights) else u(0)):
            tally, weight = counts[column, u(rows[row, column])], weights[row] / total
            for component in range(n_components):
                tally[component] += weight * shares[component]


@helper
def pick_from(cumulative: Array, draw: float) -> int:
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cumulative[middle] <= draw * cumulative[-1] else (low, middle)
    return low


@kernel
def draw_rows(shares: Array, probabilities: Array, seed: int, first: int, rows: Array) -> None:
    """A row depends on its number alone. `shares` and `probabilities` (components, columns, bins) are cumulative."""
    n_columns = probabilities.shape[1]
    for row in range(len(rows)):
        counter = (first + row) * (n_columns + 1)
        component = pick_from(shares, uniform(seed, counter + n_columns))
        for column in range(n_columns):
            rows[row, column] = pick_from(probabilities[component, column], uniform(seed, counter + column))
