"""The accepted trees."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, padded_outputs, require, resized, restore, with_new_class
from streamboost.kernels.layout import (
    CATEGORY_SET,
    CHUNK,
    MAX_LEAVES,
    SLOW,
    SPLIT,
    TERMS,
    VALUE,
    Array,
    Forest,
    Outputs,
)
from streamboost.kernels.route import SET_BYTES, Change, apply_change, install

NO_TREES = np.zeros(0, np.int64)
FIRST_TREE = np.zeros(1, np.int64)


def empty_forest(n_trees: int, n_outputs: int, terms: int = TERMS) -> Forest:
    return Forest(
        splits=np.zeros((n_trees, MAX_LEAVES), SPLIT),
        sets=np.zeros((n_trees, MAX_LEAVES, SET_BYTES), np.uint8),
        n_leaves=np.ones(n_trees, np.int64),
        leaves=np.zeros((n_trees, MAX_LEAVES, padded_outputs(n_outputs), terms), np.float32),
        cover=np.zeros((n_trees, MAX_LEAVES), np.float32),
        gains=np.zeros((n_trees, MAX_LEAVES), np.float32),
        intercept=np.zeros(n_outputs),
    )


def forest_views(forest: Forest, n_trees: int) -> Arrays:
    views = {f"forest.{name}": array[:n_trees] for name, array in forest._asdict().items()}
    return views | {"forest.intercept": forest.intercept}


def restore_forest(saved: Mapping[str, Array], n_columns: int, terms: int) -> Forest:
    n_trees, n_outputs = length_of(saved, "forest.n_leaves", 1), length_of(saved, "forest.intercept", 1)
    shape = n_trees, MAX_LEAVES, padded_outputs(n_outputs), terms
    length_of(saved, "forest.leaves", 4)
    require(n_outputs not in (0, 2) and saved["forest.leaves"].shape == shape, "the leaves do not fit")
    forest = empty_forest(n_trees, n_outputs, terms)
    restore(forest_views(forest, n_trees), saved)
    require((forest.n_leaves >= 1) & (forest.n_leaves <= MAX_LEAVES), "a tree has too many leaves")
    trees, numbers = np.nonzero(np.arange(MAX_LEAVES) < forest.n_leaves[:, None] - 1)
    splits, n_leaves = forest.splits[trees, numbers], forest.n_leaves[trees]
    require((splits["column"] < n_columns) & (splits["kind"] <= CATEGORY_SET), "a split reads no column")
    require(splits["leaf"] <= numbers, "a split divides no leaf")
    for child in (splits["left"].astype(int), splits["right"].astype(int)):
        is_later_split, is_leaf = (child > numbers) & (child < n_leaves - 1), child >= MAX_LEAVES
        require(is_later_split | (is_leaf & (child < MAX_LEAVES + n_leaves)), "a split leads nowhere")
    return forest


def sum_trees(outputs: Outputs, forest: Forest, n_trees: int, bins: Array, n_rows: int, begin: int = 0) -> Array:
    """The total of each row's leaves. `bins` has a chunk to spare after its rows."""
    sums = np.zeros((n_rows, len(forest.intercept)), np.float32)
    apply_change(
        outputs, Change(forest, NO_TREES, 1.0, forest, np.arange(n_trees)), bins, begin, sums, np.empty(CHUNK, np.uint8)
    )
    return sums


class Ensemble:
    """Trees sit in slots. `ranks` says how many proposals had been accepted on the stream when each one was."""

    def __init__(self, clock: Any) -> None:
        self.clock = clock
        self.forest = empty_forest(0, 1)
        self.ranks = np.zeros(0, np.int64)
        self.retired: list[Forest] = []

    @property
    def n_trees(self) -> int:
        return len(self.ranks)

    @property
    def n_outputs(self) -> int:
        return len(self.forest.intercept)

    def due_for_eviction(self, max_trees: int) -> Array:
        """The trees that the next one would leave `max_trees` places behind."""
        if len(self.ranks) < max_trees:
            return NO_TREES
        return (self.ranks <= self.clock.rank - max_trees).nonzero()[0]

    def accept(self, change: Change, importance: Array) -> None:
        evicted, n_trees = change.evicted, len(self.ranks)
        slot = int(evicted[0]) if len(evicted) else n_trees
        if len(evicted) > 1:
            self.select(np.delete(np.arange(n_trees), evicted[1:]), n_trees - len(evicted) + 1)
        if slot == len(self.forest.n_leaves):
            self.select(np.arange(slot), slot + min(max(slot, 16), 128))
        if slot == n_trees:
            self.ranks, self.clock.n_trees = np.concatenate([self.ranks, FIRST_TREE]), slot + 1
        install(
            change if change.old is self.forest else change._replace(old=self.forest), len(self.ranks), slot, importance
        )
        self.ranks[slot] = rank = self.clock.rank
        self.clock.rank = rank + 1

    def select(self, trees: Array, n_slots: int) -> None:
        self.forest = Forest._make(
            [*(resized(array[trees], n_slots) for array in self.forest[:-1]), self.forest.intercept]
        )
        self.ranks, self.clock.n_trees = self.ranks[trees], len(trees)

    def steady(self, level: float) -> Forest:
        """A copy of the trees, oldest first, with the tracker's slow terms and the level folded in."""
        order = np.argsort(self.ranks, kind="stable")
        trees = Forest._make([*(array[order] for array in self.forest[:-1]), self.forest.intercept + level])
        return trees._replace(leaves=trees.leaves[..., VALUE : VALUE + 1] + trees.leaves[..., SLOW : SLOW + 1])

    def replace(self, steady: Forest) -> None:
        self.forest = steady._replace(leaves=resized(steady.leaves, TERMS, 3))
        self.ranks = np.arange(len(steady.n_leaves))
        self.clock.n_trees = self.clock.rank = len(self.ranks)

    def add_class(self, score: float) -> None:
        n_outputs, leaves = max(self.n_outputs + 1, 3), self.forest.leaves
        if leaves.shape[2] < n_outputs:
            leaves = with_new_class(leaves, 2, padded_outputs(n_outputs))
        intercept = with_new_class(self.forest.intercept, 0, n_outputs, score)
        self.forest = self.forest._replace(leaves=leaves, intercept=intercept)

    def to_arrays(self) -> Arrays:
        return forest_views(self.forest, self.n_trees) | {"forest.ranks": self.ranks}

    def restore(self, saved: Mapping[str, Array]) -> None:
        self.forest = restore_forest(saved, self.clock.n_columns, TERMS)
        self.ranks = np.zeros(len(self.forest.n_leaves), np.int64)
        restore({"forest.ranks": self.ranks}, saved)
        require(len(self.ranks) == self.clock.n_trees, "the trees are miscounted")
