"""The part of a model that holds the linear models in the leaves of its trees."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from streamboost.engine.arrays import Arrays, require, resized, restore, under, with_new_class
from streamboost.kernels.layout import CHUNK, MAX_LEAVES, Array, BinEdges, Forest
from streamboost.kernels.slopes import ORIGIN, SCALE, SLOPES, SlopeArrays, add_slopes

BY_TREE = ("weights", "columns", "inputs", "means", "slopes")
NO_FIELDS = np.zeros(0, np.int64)


class Slopes(SlopeArrays):
    """Meets `protocols.ModelPart`. Unlike other parts it has a slot for each tree, and goes wherever the trees go."""

    @classmethod
    def flat(cls, forest: Forest, n_columns: int) -> Self:
        n_trees, n_outputs = len(forest.n_leaves), len(forest.intercept)
        return cls(
            splits=forest.splits,
            sets=forest.sets,
            n_leaves=forest.n_leaves,
            weights=np.zeros(n_trees, np.float32),
            columns=np.zeros((n_trees, SLOPES), np.int64),
            inputs=np.zeros((n_trees, 4, SLOPES)),
            means=np.zeros((n_trees, MAX_LEAVES, SLOPES), np.float32),
            slopes=np.zeros((n_trees, MAX_LEAVES, n_outputs, SLOPES), np.float32),
            strengths=np.zeros(n_columns),
        )

    def first(self, n_trees: int) -> Self:
        """A view without the spare slots."""
        return self._replace(**{name: getattr(self, name)[:n_trees] for name in BY_TREE})

    def select(self, trees: Array, n_slots: int) -> Self:
        return self._replace(**{name: resized(getattr(self, name)[trees], n_slots) for name in BY_TREE})

    def tied_to(self, forest: Forest) -> Self:
        """For a forest that has the same trees in the same slots."""
        return self._replace(splits=forest.splits, sets=forest.sets, n_leaves=forest.n_leaves)

    def decay(self, keep: float) -> None:
        self.weights[:] *= keep
        self.strengths[:] *= keep

    def put(self, slot: int, new: "Slopes | None") -> None:
        """Give a slot the slopes of a new tree, or none."""
        for name in BY_TREE:
            getattr(self, name)[slot] = getattr(new, name)[0] if new else 0
        if new:
            self.strengths[:] += new.strengths

    def undoing(self, trees: Array) -> Self:
        """A view that adds the opposite of these trees' slopes."""
        weights = np.zeros_like(self.weights)
        weights[trees] = -self.weights[trees]
        return self._replace(weights=weights)

    def add_rows(self, values: Array, bins: Array, begin: int, sums: Array) -> None:
        add_slopes(self, NO_FIELDS, values, bins, begin, sums[None], np.empty(CHUNK, np.uint8))

    def by_field(self, values: Array, bins: Array, fields: Array, n_fields: int) -> Array:
        """A field gets its slope in the row's own leaf, times its distance from that leaf's mean."""
        sums = np.zeros((n_fields, values.shape[1], self.slopes.shape[2]), np.float32)
        padded = resized(bins, values.shape[1] + CHUNK, 1)
        add_slopes(self, fields, values, padded, 0, sums, np.empty(CHUNK, np.uint8))
        return sums

    def in_leaf(self, tree: int, leaf: int, output: int) -> Iterator[tuple[int, float, float]]:
        """Each column that has a slope, with that slope and the column's mean in the leaf, in the column's units."""
        origins, scales = self.inputs[tree, [ORIGIN, SCALE]]
        slopes = self.weights[tree] * scales * self.slopes[tree, leaf, output]
        for place in sorted(np.flatnonzero(slopes), key=lambda place: self.columns[tree, place]):
            mean = origins[place] + self.means[tree, leaf, place] / scales[place]
            yield self.columns[tree, place], slopes[place], mean

    def scaled(self, factor: float) -> Self:
        copy = self.select(np.arange(len(self.weights)), len(self.weights))
        return copy._replace(weights=float(factor) * self.weights, strengths=self.strengths * (factor > 0))

    def with_columns(self, categorical: Array) -> Self:
        return self._replace(strengths=resized(self.strengths, len(self.strengths) + len(categorical)))

    def with_class(self, n_outputs: int) -> Self:
        return self._replace(slopes=with_new_class(self.slopes, 2, n_outputs))

    def rebinned(self, bin_edges: BinEdges, moments: Array) -> Self:
        """Slopes read values, and the forest's splits have been moved."""
        return self

    def to_arrays(self) -> Arrays:
        return under("slopes", {name: getattr(self, name) for name in (*BY_TREE, "strengths")})

    def restored(self, saved: Mapping[str, Array]) -> Self:
        restore(self.to_arrays(), saved)
        columns = self.columns[self.weights != 0]
        require((columns >= 0) & (columns < len(self.strengths)), "a slope reads no column")
        require(self.strengths >= 0, "the slopes do not fit")
        return self
