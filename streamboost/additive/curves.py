"""Making, moving, evaluating and saving curves."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine.arrays import Arrays, require, restore
from streamboost.kernels.bins import CENTRE, SPREAD
from streamboost.kernels.curves import POINTS, Curves, add_curves
from streamboost.kernels.layout import MISSING_BIN, OTHER_BIN, Array, Grid
from streamboost.kernels.route import bin_rows

FARTHEST, WILD = 1e150, 1e6  # the latter in median distances between an edge and the middle one


def flat_curves(categorical: Array, n_outputs: int) -> Curves:
    size = len(categorical)
    return Curves(
        np.full((size, POINTS), np.inf), np.zeros((size, POINTS, n_outputs)), categorical.copy(), np.zeros(size)
    )


def points_of(curves: Curves, column: int) -> Array:
    return curves.points[column][curves.points[column] < np.inf]


def carried_over(old: Curves, grid: Grid, moments: Array) -> Curves:
    """The same curves, stated at the edges of bins that have been redrawn."""
    new = flat_curves(old.categorical, old.heights.shape[2])._replace(strengths=old.strengths)
    new.heights[:, : OTHER_BIN + 1] = old.heights[:, : OTHER_BIN + 1]
    for column, categorical in enumerate(old.categorical):
        known, points = points_of(old, column), grid.edges[column][grid.edges[column] < np.inf]
        first, heights = OTHER_BIN + 1 if categorical else MISSING_BIN + 1, old.heights[column]
        if categorical:
            moved = heights[np.where(np.isin(points, known), first + known.searchsorted(points), OTHER_BIN)]
        elif len(points):
            points = _with_ends(points.clip(-FARTHEST, FARTHEST), *moments[column, [CENTRE, SPREAD]])
            moved = _interpolate(known, heights[first:], points)
        else:
            continue
        new.points[column, first : first + len(points)], new.heights[column, first : first + len(points)] = (
            points,
            moved,
        )
    return new


def _with_ends(edges: Array, centre: float, spread: float) -> Array:
    """Edges that wild values have made are pulled in to the ends, or those few values would set the slope."""
    distances = np.abs(edges - edges[len(edges) // 2])
    low, high = edges[distances <= WILD * np.sort(distances)[len(edges) // 2]][[0, -1]]
    reach = min(max(spread, abs(low - centre), abs(high - centre)), high - low or FARTHEST) or 1.0
    return np.concatenate([[-np.inf], edges, [np.inf]]).clip(low - reach, high + reach)


def _interpolate(known: Array, heights: Array, points: Array) -> Array:
    if not len(known):
        return heights[:1]
    low = (known.searchsorted(points) - 1).clip(0, len(known) - 2)
    widths = known[low + 1] - known[low]
    shares = np.divide(points - known[low], widths, out=np.zeros(len(points)), where=widths > 0).clip(-1e6, 1e6)
    return heights[low] + shares[:, None] * (heights[low + 1] - heights[low])


def sums_by_group(curves: Curves, grid: Grid, values: Array, groups: Array, n_groups: int) -> Array:
    """(groups, rows, outputs): the total of each group of columns, for a checked (rows, columns) matrix."""
    bins = np.empty((len(groups), len(values)), np.uint8)
    bin_rows(grid, values, bins)
    sums, by_column = np.zeros((n_groups, len(values), curves.heights.shape[2]), np.float32), values.T.copy()
    for group in range(n_groups):
        add_curves(curves, np.flatnonzero(groups == group), by_column, bins, 0, sums[group])
    return sums


def curve_arrays(curves: Curves) -> Arrays:
    return {f"curves.{name}": array for name, array in curves._asdict().items()}


def restore_curves(saved: Mapping[str, Array], categorical: Array, n_outputs: int) -> Curves:
    curves = flat_curves(categorical, n_outputs)
    restore(curve_arrays(curves), saved, unbounded=("curves.points",))
    require((curves.categorical == categorical) & (curves.strengths >= 0), "the curves do not fit")
    require(curves.points[:, MISSING_BIN] == np.inf, "a curve has too many points")
    return curves
