"""Weighted sums of the records' terms, by group."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, resized, restore
from streamboost.kernels.scoring import add_terms, merge_pairs


class Terms(NamedTuple):
    """What some records add to each series of metrics."""

    values: np.ndarray  # (records, series). NaN does not count
    weights: np.ndarray
    cells: np.ndarray  # in a histogram of two classes' scores, or -1


class Totals(NamedTuple):
    n_labels: int
    sums: np.ndarray  # (series,)
    weights: np.ndarray  # (series,)
    histogram: np.ndarray  # (2, bins)


class Tally:
    def __init__(self, n_groups: int, n_series: int, bins: int) -> None:
        self.counts = np.zeros(n_groups)
        self.sums, self.weights = np.zeros((n_groups, n_series)), np.zeros((n_groups, n_series))
        self.histograms = np.zeros((n_groups, 2 * bins))

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.counts, self.sums, self.weights, self.histograms

    def add(self, groups: np.ndarray, terms: Terms) -> None:
        """A negative group is none."""
        add_terms(*self.arrays, groups, *terms)

    def resize(self, n_groups: int) -> None:
        self.counts, self.sums, self.weights, self.histograms = (resized(each, n_groups) for each in self.arrays)

    def merge_neighbours(self) -> None:
        for array in self.arrays:
            merge_pairs(array.reshape(len(array), -1))

    def totals(self, groups: slice = slice(None)) -> Totals:
        chosen = [each[groups] for each in self.arrays]
        count, sums, weights, histogram = [some[0].copy() if len(some) == 1 else some.sum(axis=0) for some in chosen]
        return Totals(int(count), sums, weights, histogram.reshape(2, -1))

    def to_arrays(self, prefix: str = "") -> Arrays:
        """Most bins are empty, and are left out."""
        cells = np.flatnonzero(self.histograms != 0)
        arrays = {"counts": self.counts, "sums": self.sums, "weights": self.weights}
        arrays |= {"cells": cells.astype(np.int32), "cell_weights": self.histograms.reshape(-1)[cells]}
        return {prefix + name: array for name, array in arrays.items()}

    def restore(self, saved: Mapping[str, np.ndarray], prefix: str = "") -> None:
        size = length_of(saved, prefix + "cells", 1)
        cells, weights = np.zeros(size, np.int32), np.zeros(size)
        views = self.to_arrays(prefix)
        views[prefix + "cells"], views[prefix + "cell_weights"] = cells, weights
        restore(views, saved, unbounded=(prefix + "sums",))
        require((cells >= 0) & (cells < self.histograms.size) & (weights > 0), "a histogram is out of range")
        require((self.weights >= 0).all() and ((self.counts >= 0) & (self.counts < 2**52)).all(), "a count is negative")
        self.histograms.reshape(-1)[cells] = weights
