"""An additive model: one curve for each column, which is straight within each of the column's bins."""

from typing import NamedTuple

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import MAX_BINS, MISSING_BIN, Array
from streamboost.kernels.simd import clip, u

POINTS = MAX_BINS + 1
REACH = 10.0  # beyond the outermost points, a curve goes straight on for this many of their bins' widths


class CurveArrays(NamedTuple):
    """A number in bin b lies between points b and b + 1. A category or a missing value has the height of point b."""

    points: Array  # (columns, POINTS) float64: rising numbers from place 1, or hashes from place 2; otherwise inf
    heights: Array  # (columns, POINTS, outputs) float64
    categorical: Array  # (columns,) bool
    strengths: Array  # (columns,) float64: each curve's weighted sum of squares, in units of the noise

    def add_record(self, record: Array, bins: Array, leaves: Array, totals: Array) -> None:
        for column in range(len(self.points)):
            found = u(bins[column])
            share = share_of_bin(self, column, found, record[column])
            for k in range(self.heights.shape[2]):
                totals[k] += height(self, column, found, share, k)


@helper
def share_of_bin(curves: CurveArrays, column: int, found: int, value: float) -> float:
    width = curves.points[column, found + u(1)] - curves.points[column, found]
    if found == MISSING_BIN or curves.categorical[column] or not 0 < width < 1e300:
        return 0.0
    return clip((value - curves.points[column, found]) / width, REACH)


@helper
def height(curves: CurveArrays, column: int, found: int, share: float, output: int) -> float:
    low = curves.heights[column, found, output]
    return low + share * (curves.heights[column, found + u(1), output] - low)


@kernel
def add_curves(curves: CurveArrays, columns: Array, values: Array, bins: Array, begin: int, sums: Array) -> None:
    """Add some columns' curves to `sums`, whose first row is row `begin` of the (columns, rows) `values` and `bins`."""
    for column in columns:
        for row in range(u(len(sums))):
            found = u(bins[column, u(begin) + row])
            share = share_of_bin(curves, column, found, values[column, u(begin) + row])
            for k in range(u(sums.shape[1])):
                sums[row, k] += height(curves, column, found, share, k)


@kernel
def locate(curves: CurveArrays, column: int, values: Array, bins: Array, shares: Array) -> None:
    for row in range(len(shares)):
        shares[row] = share_of_bin(curves, column, u(bins[row]), values[row])
