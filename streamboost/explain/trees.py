"""A model's accepted trees, in terms of its fields."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Protocol

import numpy as np

from streamboost.encoding.encoder import Encoder
from streamboost.encoding.labels import Label
from streamboost.encoding.matrix import Encoded
from streamboost.engine.arrays import resized
from streamboost.engine.engine import BoostedEngine
from streamboost.engine.frozen import FrozenBoosted, as_matrix
from streamboost.engine.protocols import BaseEngine
from streamboost.errors import OptionError
from streamboost.kernels.layout import MAX_LEAVES, VALUE, Array
from streamboost.kernels.predict import bin_rows
from streamboost.kernels.shap import LANES, NODE, NODES, ShapleyGame, ShapleyScratch, add_shapley_values

MIN_COVER = 1e-20  # so that a leaf whose rows weighed nothing divides nothing by zero


class Explained(Protocol):
    """A model or a frozen predictor."""

    encoder: Encoder
    classes: list[Label] | None
    lock: AbstractContextManager[Any]

    @property
    def engine(self) -> BaseEngine: ...

    def encode_frame(self, X: Any) -> Encoded: ...

    def importances(self) -> dict[str, float]: ...


def boosted(model: Explained) -> BoostedEngine | FrozenBoosted:
    if not isinstance(model.engine, BoostedEngine | FrozenBoosted):
        raise OptionError("a density has no explanations, since most of it is its reference and not its trees")
    return model.engine


class Trees:
    """A copy, which stays as it is while the model learns. Make it under the model's lock."""

    def __init__(self, model: Explained) -> None:
        engine = boosted(model)
        engine = engine.without_tracker() if isinstance(engine, BoostedEngine) else engine
        self.bin_edges, self.intercept, self.parts = engine.bin_edges, engine.forest.intercept, engine.parts
        self.forest = forest = engine.forest._replace(
            leaves=engine.forest.leaves[:, :, : engine.n_outputs, VALUE].copy()
        )
        self.is_split = np.arange(MAX_LEAVES) < forest.n_leaves[:, None] - 1
        self.fields, self.columns = list(model.encoder.schema.fields), model.encoder.schema.columns
        places = {name: place for place, name in enumerate(self.fields)}
        players = np.array([places[column.field] for column in self.columns], np.int64)
        is_leaf = np.arange(MAX_LEAVES) < forest.n_leaves[:, None]
        cover = np.maximum(forest.cover.astype(float), MIN_COVER) * is_leaf
        longest = min(int(forest.splits["depth"][self.is_split].max(initial=0)) + 1, max(len(self.fields), 1))
        rule = quadrature((longest + 1) // 2)
        self.game = ShapleyGame(forest.splits, forest.sets, forest.n_leaves, cover, forest.leaves, players, rule)

    def baseline(self) -> Array:
        """Each output's score when no field is known."""
        cover = self.game.cover
        return self.intercept + np.einsum("tl,tlk->k", cover / cover.sum(axis=1, keepdims=True), self.game.values)

    def shapley_values(self, X: Array, outputs: Array) -> Array:
        """(rows, fields), of one output for each row."""
        X, padded, n_fields = as_matrix(X, len(self.columns)), -(-len(X) // LANES) * LANES, len(self.fields)
        bins = np.zeros((len(self.columns), padded), np.uint8)
        bin_rows(self.bin_edges, X, bins)
        by_part = (part.by_field(X.T.copy(), bins, self.game.players, n_fields) for part in self.parts)
        shares = [each[:, range(len(X)), outputs] for each in by_part]
        if len(self.forest.n_leaves) or not shares:
            lanes = np.zeros((NODES, LANES), np.uint8), np.zeros((MAX_LEAVES, LANES)), np.zeros((NODES, LANES))
            scratch, values = ShapleyScratch(np.zeros(NODES, NODE), *lanes), np.zeros((n_fields, padded))
            add_shapley_values(self.game, bins, resized(outputs.astype(np.uint32), padded), scratch, values)
            shares.append(values[:, : len(X)])
        return sum(shares[1:], shares[0]).T

    def column_gains(self) -> Array:
        splits, gains = self.forest.splits[self.is_split], self.forest.gains[self.is_split]
        of_trees = np.bincount(splits["column"], np.maximum(gains, 0), len(self.columns))
        return sum((part.strengths for part in self.parts), of_trees)

    def shares(self, columns: Array, gains: Array) -> Array:
        """Some columns' gains, as a share for every field."""
        return np.bincount(self.game.players[columns], gains, len(self.fields)) / (gains.sum() or 1)


@cache
def quadrature(n_points: int) -> Array:
    """Gauss-Legendre on [0, 1], which is exact below degree 2 * n_points."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.column_stack([(points + 1) / 2, weights / 2])
