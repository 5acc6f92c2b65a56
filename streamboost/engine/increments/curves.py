"""The part of a model that linear and spline increments add up to: a curve for each column."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from streamboost.engine.arrays import Arrays, require, restore, under, with_new_class
from streamboost.kernels.binning import CENTRE, SPREAD
from streamboost.kernels.curves import POINTS, CurveArrays, add_curves
from streamboost.kernels.layout import MISSING_BIN, OTHER_BIN, Array, BinEdges

FARTHEST, WILD = 1e150, 1e6  # the latter in median distances between an edge and the middle one


class Curves(CurveArrays):
    """Meets `protocols.ModelPart`."""

    @classmethod
    def flat(cls, categorical: Array, n_outputs: int) -> Self:
        shape = len(categorical), POINTS
        return cls(np.full(shape, np.inf), np.zeros((*shape, n_outputs)), categorical.copy(), np.zeros(shape[0]))

    def points_of(self, column: int) -> Array:
        return self.points[column][self.points[column] < np.inf]

    def add_rows(self, values: Array, bins: Array, begin: int, sums: Array) -> None:
        add_curves(self, np.arange(len(self.points)), values, bins, begin, sums)

    def by_field(self, values: Array, bins: Array, fields: Array, n_fields: int) -> Array:
        """In an additive model, a field's share is its own curves."""
        sums = np.zeros((n_fields, values.shape[1], self.heights.shape[2]), np.float32)
        for field in range(n_fields):
            add_curves(self, np.flatnonzero(fields == field), values, bins, 0, sums[field])
        return sums

    def decay(self, keep: float) -> None:
        self.heights[:] *= keep

    def scaled(self, factor: float) -> Self:
        return self._replace(heights=factor * self.heights + 0.0, strengths=self.strengths.copy())  # never -0.0

    def with_columns(self, categorical: Array) -> Self:
        return type(self)(*map(np.concatenate, zip(self, self.flat(categorical, self.heights.shape[2]), strict=True)))

    def with_class(self, n_outputs: int) -> Self:
        return self._replace(heights=with_new_class(self.heights, 2, n_outputs))

    def rebinned(self, bin_edges: BinEdges, moments: Array) -> Self:
        """The same curves, stated at the new edges."""
        new = self.flat(self.categorical, self.heights.shape[2])._replace(strengths=self.strengths)
        new.heights[:, : OTHER_BIN + 1] = self.heights[:, : OTHER_BIN + 1]
        for column, categorical in enumerate(self.categorical):
            known, points = self.points_of(column), bin_edges.edges[column][bin_edges.edges[column] < np.inf]
            first, heights = OTHER_BIN + 1 if categorical else MISSING_BIN + 1, self.heights[column]
            if categorical:
                moved = heights[np.where(np.isin(points, known), first + known.searchsorted(points), OTHER_BIN)]
            elif len(points):
                points = _with_ends(points.clip(-FARTHEST, FARTHEST), *moments[column, [CENTRE, SPREAD]])
                moved = _interpolate(known, heights[first:], points)
            else:
                continue
            used = slice(first, first + len(points))
            new.points[column, used], new.heights[column, used] = points, moved
        return new

    def to_arrays(self) -> Arrays:
        return under("curves", self._asdict())

    def restored(self, saved: Mapping[str, Array]) -> Self:
        categorical = self.categorical.copy()
        restore(self.to_arrays(), saved, unbounded=("curves.points",))
        require((self.categorical == categorical) & (self.strengths >= 0), "the curves do not fit")
        require(self.points[:, MISSING_BIN] == np.inf, "a curve has too many points")
        return self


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
