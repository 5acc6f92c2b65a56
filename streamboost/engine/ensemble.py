"""The accepted increments."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from streamboost.engine.arrays import (
    Arrays,
    length_of,
    padded_outputs,
    require,
    resized,
    restore,
    under,
    with_new_class,
)
from streamboost.engine.protocols import Increment, ModelPart
from streamboost.engine.slopes import Slopes
from streamboost.kernels.counters import EnsembleCounters
from streamboost.kernels.forest import SET_BYTES, ForestUpdate, apply_update, install
from streamboost.kernels.layout import (
    CATEGORY_SET,
    CHUNK,
    MAX_LEAVES,
    SLOW,
    SPLIT,
    TERMS,
    VALUE,
    Array,
    BinEdges,
    Forest,
    Outputs,
)

NO_TREES = np.zeros(0, np.int64)
FIRST_TREE = np.zeros(1, np.int64)
SomePart = TypeVar("SomePart")
Parts = tuple[ModelPart, ...]
SLOPED_WIDTH = 6  # with slopes, an output of a leaf takes so many times the memory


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


def trees_from(forest: Forest, first: int) -> Forest:
    """A view."""
    return Forest._make([*(array[first:] for array in forest[:-1]), forest.intercept])


def forest_views(forest: Forest, n_trees: int) -> Arrays:
    views = under("forest", {name: array[:n_trees] for name, array in forest._asdict().items()})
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


def carry_slopes(parts: Parts, trees: Array, forest: Forest) -> Parts:
    """The parts for a new forest, which is made of these trees of the old one."""
    n_slots = len(forest.n_leaves)
    return tuple(part.select(trees, n_slots).tied_to(forest) if isinstance(part, Slopes) else part for part in parts)


def read_parts(increments: list[Increment], saved: Mapping[str, Array], categorical: Array, forest: Forest) -> Parts:
    """Those that go with a forest which has been restored."""
    parts = tuple(part for each in increments for part in each.new_parts(categorical, len(forest.intercept)))
    return tuple(part.restored(saved) for part in carry_slopes(parts, NO_TREES, forest))


def part_arrays(parts: Iterable[ModelPart]) -> Arrays:
    return {name: array for part in parts for name, array in part.to_arrays().items()}


def sum_trees(outputs: Outputs, forest: Forest, n_trees: int, bins: Array, n_rows: int, begin: int = 0) -> Array:
    """The total of each row's leaves. `bins` has a chunk to spare after its rows."""
    sums = np.zeros((n_rows, len(forest.intercept)), np.float32)
    every_tree = ForestUpdate(forest, NO_TREES, 1.0, forest, np.arange(n_trees))
    apply_update(outputs, every_tree, bins, begin, sums, np.empty(CHUNK, np.uint8))
    return sums


class Ensemble:
    """A score is the intercept, plus the trees, plus a part for each other kind of increment.

    Trees sit in slots. `ranks` says how many trees had been accepted on the stream when each one was.
    One part, `Slopes`, has the same slots, and so is carried along whenever the trees are moved or copied.
    """

    def __init__(self, counters: EnsembleCounters, parts: Parts) -> None:
        self.counters, self.parts = counters, parts
        self.forest = empty_forest(0, 1)
        self.ranks = np.zeros(0, np.int64)
        self.snapshots: list[Forest] = []  # here, so that they are carried over to new bins
        self.snapshot_parts: list[Parts] = []

    @property
    def intercept(self) -> Array:
        return self.forest.intercept

    @property
    def n_trees(self) -> int:
        return len(self.ranks)

    @property
    def size(self) -> int:
        """How many accepted increments it is made of."""
        return len(self.ranks) + self.counters.n_others

    @property
    def n_outputs(self) -> int:
        return len(self.forest.intercept)

    @property
    def slopes(self) -> Slopes | None:
        for part in self.parts:
            if isinstance(part, Slopes):
                return part
        return None

    @property
    def leaf_width(self) -> int:
        """The outputs of a plain leaf that would take as much memory."""
        return self.n_outputs * (SLOPED_WIDTH if self.slopes else 1)

    def part(self, kind: type[SomePart]) -> SomePart:
        return next(part for part in self.parts if isinstance(part, kind))

    def count_other(self) -> None:
        """An increment has been added to one of the parts."""
        self.counters.n_others += 1

    def replace_part(self, new: ModelPart, keep: float) -> None:
        """It takes the place of its kind, and all other increments keep a share of their values."""
        if keep != 1:
            self.forest.leaves[: self.n_trees, ..., VALUE] *= keep
            self.forest.gains[: self.n_trees] *= keep
            for part in self.parts:
                part.decay(keep)
        self.parts = tuple(new if type(part) is type(new) else part for part in self.parts)
        self.count_other()

    def clear(self) -> None:
        self.select(NO_TREES, 0)
        self.parts = tuple(part.scaled(0.0) for part in self.parts)
        self.counters.n_others = 0

    def make_all_newest(self) -> None:
        self.ranks[:], self.counters.rank = 0, 1

    def due_for_eviction(self, max_trees: int) -> Array:
        """The trees that the next one would leave `max_trees` places behind."""
        if len(self.ranks) < max_trees:
            return NO_TREES
        return (self.ranks <= self.counters.rank - max_trees).nonzero()[0]

    def add_trees(self, change: ForestUpdate, new_slopes: Slopes | None, importance: Array) -> None:
        """They take the slots of the evicted ones, or else new slots."""
        evicted, n_new = change.evicted, len(change.added)
        for part in self.parts:
            part.decay(change.keep)
        if len(evicted) > n_new:
            staying = np.delete(np.arange(self.n_trees), evicted[n_new:])
            self.select(staying, len(staying))
        for tree in range(n_new):
            slot, keep = int(evicted[tree]) if tree < len(evicted) else len(self.ranks), 1.0 if tree else change.keep
            if slot == len(self.forest.n_leaves):
                self.select(np.arange(slot), slot + min(max(slot, 16), 128))
            if slot == len(self.ranks):
                self.ranks, self.counters.n_trees = np.concatenate([self.ranks, FIRST_TREE]), slot + 1
            new = trees_from(change.new, tree) if tree else change.new
            install(ForestUpdate(self.forest, evicted, keep, new, FIRST_TREE), len(self.ranks), slot, importance)
            self.ranks[slot] = rank = self.counters.rank
            self.counters.rank = rank + 1
            if slopes := self.slopes:
                slopes.put(slot, new_slopes)
        if new_slopes:
            importance[: len(new_slopes.strengths)] += new_slopes.strengths

    def select(self, trees: Array, n_slots: int) -> None:
        self.forest = Forest._make(
            [*(resized(array[trees], n_slots) for array in self.forest[:-1]), self.forest.intercept]
        )
        self.ranks, self.counters.n_trees = self.ranks[trees], len(trees)
        self.parts = carry_slopes(self.parts, trees, self.forest)

    def gated(self, level: float) -> Forest:
        """Without the tracker's terms."""
        return self.steady(level, slow=0.0)

    def steady(self, level: float, gated: float = 1.0, slow: float = 1.0) -> Forest:
        """A copy of the trees, oldest first, that holds the level and these shares of their values and slow terms."""
        order = np.argsort(self.ranks, kind="stable")
        trees = Forest._make([*(array[order] for array in self.forest[:-1]), self.forest.intercept + level])
        values, terms = trees.leaves[..., VALUE : VALUE + 1], trees.leaves[..., SLOW : SLOW + 1]
        return trees._replace(leaves=float(gated) * values + float(slow) * terms)

    def steady_parts(self, steady: Forest, share: float = 1.0) -> Parts:
        """A copy of the parts, to go with that of the trees."""
        parts = carry_slopes(self.parts, np.argsort(self.ranks, kind="stable"), steady)
        return tuple(part.scaled(share) for part in parts)

    def replace(self, steady: Forest, parts: Parts) -> None:
        self.forest, self.parts = steady._replace(leaves=resized(steady.leaves, TERMS, 3)), parts
        self.ranks = np.arange(len(steady.n_leaves))
        self.counters.n_trees = self.counters.rank = len(self.ranks)

    def change_parts(self, change: Callable[[ModelPart], ModelPart]) -> None:
        """Those of the snapshots too."""
        self.parts = tuple(map(change, self.parts))
        self.snapshot_parts[:] = [tuple(map(change, parts)) for parts in self.snapshot_parts]

    def add_columns(self, categorical: Array) -> None:
        self.change_parts(lambda part: part.with_columns(categorical))

    def rebin_parts(self, bin_edges: BinEdges, moments: Array) -> bool:
        """Returns whether any of them has changed."""
        before = self.parts
        self.change_parts(lambda part: part.rebinned(bin_edges, moments))
        return any(map(operator.is_not, before, self.parts))

    def add_class(self, score: float) -> None:
        n_outputs, leaves = max(self.n_outputs + 1, 3), self.forest.leaves
        if leaves.shape[2] < n_outputs:
            leaves = with_new_class(leaves, 2, padded_outputs(n_outputs))
        intercept = with_new_class(self.forest.intercept, 0, n_outputs, score)
        self.forest = self.forest._replace(leaves=leaves, intercept=intercept)
        self.parts = tuple(part.with_class(n_outputs) for part in self.parts)

    def to_arrays(self) -> Arrays:
        parts = (part.first(self.n_trees) if isinstance(part, Slopes) else part for part in self.parts)
        return forest_views(self.forest, self.n_trees) | {"forest.ranks": self.ranks} | part_arrays(parts)

    def restore(self, saved: Mapping[str, Array], n_columns: int) -> None:
        """The trees. The parts are restored by their kinds."""
        self.forest = restore_forest(saved, n_columns, TERMS)
        self.ranks = np.zeros(len(self.forest.n_leaves), np.int64)
        restore({"forest.ranks": self.ranks}, saved)
        require(len(self.ranks) == self.counters.n_trees, "the trees are miscounted")
