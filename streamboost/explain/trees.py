"""A model's accepted trees, in terms of its fields."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Protocol

import numpy as np

from streamboost.additive.curves import sums_by_group
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.labels import Label
from streamboost.encoding.matrix import Encoded
from streamboost.engine import Engine
from streamboost.engine.arrays import resized
from streamboost.engine.frozen import as_matrix
from streamboost.errors import OptionError
from streamboost.kernels.curves import Curves
from streamboost.kernels.layout import MAX_LEAVES, VALUE, Array, Forest, Grid
from streamboost.kernels.route import bin_rows
from streamboost.kernels.shap import LANES, NODE, NODES, Game, Paths, add_shapley_values

LEAST_COVER = 1e-20  # so that a leaf whose rows weighed nothing divides nothing by zero


class Explained(Protocol):
    """A model or a frozen predictor."""

    encoder: Encoder
    engine: Any
    classes: list[Label] | None
    lock: AbstractContextManager[Any]

    def encode_frame(self, X: Any) -> Encoded: ...

    def importances(self) -> dict[str, float]: ...


class Trees:
    """A copy, which stays as it is while the model learns. Make it under the model's lock."""

    def __init__(self, model: Explained) -> None:
        if not model.engine.loss.traits.labelled:
            raise OptionError("a density has no explanations, since most of it is its reference and not its trees")
        engine, learns = model.engine, isinstance(model.engine, Engine)
        grid, forest = (engine.state.grid, engine.state.forest) if learns else (engine.grid, engine.forest)
        self.grid = Grid._make(array[: engine.n_columns].copy() for array in grid)
        self.intercept = forest.intercept + (engine.clock.level if learns else 0.0)
        forest = forest._replace(leaves=forest.leaves[:, :, : engine.n_outputs, VALUE])
        self.forest = forest = Forest._make(array[: engine.n_trees].copy() for array in forest)
        self.curves = Curves._make(array.copy() for array in engine.curves) if hasattr(engine, "curves") else None
        self.is_split = np.arange(MAX_LEAVES) < forest.n_leaves[:, None] - 1
        self.fields, self.columns = list(model.encoder.schema.fields), model.encoder.schema.columns
        places = {name: place for place, name in enumerate(self.fields)}
        players = np.array([places[column.field] for column in self.columns], np.int64)
        is_leaf = np.arange(MAX_LEAVES) < forest.n_leaves[:, None]
        cover = np.maximum(forest.cover.astype(float), LEAST_COVER) * is_leaf
        longest = min(int(forest.splits["depth"][self.is_split].max(initial=0)) + 1, max(len(self.fields), 1))
        rule = quadrature((longest + 1) // 2)
        self.game = Game(forest.splits, forest.sets, forest.n_leaves, cover, forest.leaves, players, rule)

    def baseline(self) -> Array:
        """Each output's score when no field is known."""
        cover = self.game.cover
        return self.intercept + np.einsum("tl,tlk->k", cover / cover.sum(axis=1, keepdims=True), self.game.values)

    def shapley_values(self, X: Array, outputs: Array) -> Array:
        """(rows, fields), of one output for each row."""
        if self.curves:  # in an additive model, a field's share is its own curve
            X = as_matrix(X, len(self.columns))
            return sums_by_group(self.curves, self.grid, X, self.game.players, len(self.fields))[
                :, range(len(X)), outputs
            ].T
        padded = -(-len(X) // LANES) * LANES
        bins, values = np.zeros((len(self.columns), padded), np.uint8), np.zeros((len(self.fields), padded))
        bin_rows(self.grid, as_matrix(X, len(self.columns)), bins)
        lanes = np.zeros((NODES, LANES), np.uint8), np.zeros((MAX_LEAVES, LANES)), np.zeros((NODES, LANES))
        paths = Paths(np.zeros(NODES, NODE), *lanes)
        add_shapley_values(self.game, bins, resized(outputs.astype(np.uint32), padded), paths, values)
        return values[:, : len(X)].T

    def column_gains(self) -> Array:
        if self.curves:
            return self.curves.strengths
        splits, gains = self.forest.splits[self.is_split], self.forest.gains[self.is_split]
        return np.bincount(splits["column"], np.maximum(gains, 0), len(self.columns))

    def shares(self, columns: Array, gains: Array) -> Array:
        """Some columns' gains, as a share for every field."""
        return np.bincount(self.game.players[columns], gains, len(self.fields)) / (gains.sum() or 1)


@cache
def quadrature(n_points: int) -> Array:
    """Gauss-Legendre on [0, 1], which is exact below degree 2 * n_points."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.column_stack([(points + 1) / 2, weights / 2])
