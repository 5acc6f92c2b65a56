"""The accepted increments alone: immutable, safe across threads, and free of training rows."""

import functools
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from streamboost.engine.arrays import Arrays, loss_arrays, plain, require, restore, restore_loss, under
from streamboost.engine.binning import CELLS, restore_bin_edges
from streamboost.engine.ensemble import Parts, forest_views, part_arrays, read_parts, restore_forest, sum_trees
from streamboost.engine.increments import new_increments
from streamboost.engine.protocols import Task
from streamboost.kernels.forest import bin_rows, score_record
from streamboost.kernels.layout import CHUNK, N_ANCHORS, Array, BinEdges, Forest
from streamboost.kernels.tracker.mix import SCALE, Anchors, write_pulls
from streamboost.losses import Loss, choose_loss
from streamboost.options import Options


def as_matrix(values: Array, n_columns: int) -> Array:
    """Kernels check nothing, so this is where their input is made safe."""
    if values.ndim != 2 or values.shape[1] < n_columns:
        raise ValueError(f"expected a matrix of at least {n_columns} columns, not one of shape {values.shape}")
    return values if (values := np.asarray(values, np.float64)).flags.carray else values.copy()


def as_list(classify: bool, means: list[float]) -> list[float]:
    return [1 - means[0], means[0]] if classify and len(means) == 1 else means


def no_anchors(n_outputs: int) -> Anchors:
    return Anchors(np.full((n_outputs, N_ANCHORS), -1), np.zeros(N_ANCHORS), np.zeros(n_outputs), np.zeros(1, SCALE))


class FrozenBoosted:
    """Meets `protocols.FrozenEngine` and `protocols.TreeEngine`."""

    tracking = False

    def __init__(
        self,
        task: Task,
        loss: Loss,
        bin_edges: BinEdges,
        forest: Forest,
        parts: Parts,
        anchors: Anchors | None = None,
    ) -> None:
        self.anchors = anchors or no_anchors(len(forest.intercept))
        self.task, self.loss, self.bin_edges, self.forest, self.parts = task, loss, bin_edges, forest, parts
        self.n_columns, self.n_trees = len(bin_edges.categorical), len(forest.n_leaves)
        self.n_outputs, self.classify = len(forest.intercept), task == "classification"
        self.idle: list[tuple[Array, Callable[[], None], Array]] = []

    def frozen(self) -> Self:
        return self

    without_tracker = frozen

    def held_values(self) -> None:
        return None

    def predict(self, values: Array, ahead: int | None = None) -> Array:
        scores = self.sum_increments(values)
        for pull in self.pulls(values, scores):
            scores += pull
        return scores

    def pulls(self, values: Array, scores: Array) -> Array:
        """(anchors, rows, outputs): what each adds to the increments' scores. There are none if none has weight."""
        pulls = np.empty((N_ANCHORS * self.anchors.weights.any(), *scores.shape))
        if len(pulls):
            write_pulls(
                self.loss, self.loss.traits.outputs, self.anchors, as_matrix(values, self.n_columns), scores, pulls
            )
        return pulls

    def sum_increments(self, values: Array) -> Array:
        scores = np.empty((len(values), self.n_outputs))
        step = max(CELLS // max(self.n_columns, 1) // CHUNK, 1) * CHUNK
        bins = np.zeros((self.n_columns, min(step, len(values)) + CHUNK + 64), np.uint8)
        for first in range(0, len(values), step):
            some = as_matrix(values[first : first + step], self.n_columns)
            bin_rows(self.bin_edges, some, bins)
            sums = sum_trees(self.loss.traits.outputs, self.forest, self.n_trees, bins, len(some))
            for part in self.parts:
                part.add_rows(some.T.copy(), bins, 0, sums)
            np.add(self.forest.intercept, sums, out=scores[first : first + step])
        return scores

    def predict_row(self, row: Array) -> list[float]:
        try:
            scratch = self.idle.pop()
        except IndexError:
            scratch = self.new_scratch()
        values, call, means = scratch
        values[:] = row[: self.n_columns]
        call()
        found = as_list(self.classify, means.tolist())
        self.idle.append(scratch)
        return found

    def new_scratch(self) -> tuple[Array, Callable[[], None], Array]:
        """A kernel call with its buffers, which one thread at a time may use."""
        values, means = np.empty((1, self.n_columns)), np.empty(self.n_outputs)
        bins, reached = np.empty((self.n_columns, 1), np.uint8), np.empty((2, self.n_trees + 1), np.uint32)
        model = self.loss, self.loss.traits.outputs, self.bin_edges, self.forest, self.parts, self.anchors
        arguments = *model, values, bins, reached, np.empty(self.n_outputs, np.float32), means
        code = score_record.compiled_for(arguments, *map(type, self.parts))
        return values[0], functools.partial(code, *arguments), means

    def to_arrays(self) -> Arrays:
        increments = forest_views(self.forest, self.n_trees) | part_arrays(self.parts)
        increments |= under("anchors", self.anchors._asdict()) if self.anchors.weights.any() else {}
        return plain(under("grid", self.bin_edges._asdict()) | loss_arrays(self.loss) | increments)

    @classmethod
    def from_arrays(cls, options: Options, task: Task, saved: Mapping[str, Array]) -> Self:
        bin_edges, classify = restore_bin_edges(saved), task == "classification"
        forest = restore_forest(saved, len(bin_edges.categorical), terms=1)
        n_outputs = len(forest.intercept)
        require(classify or n_outputs == 1, "a regression has several outputs")
        loss = restore_loss(choose_loss(options, classify, n_outputs), saved)
        anchors = no_anchors(n_outputs)
        if "anchors.weights" in saved:
            restore(under("anchors", anchors._asdict()), saved)
            require(anchors.columns < len(bin_edges.categorical), "an anchor reads no column")
        parts = read_parts(new_increments(options), saved, bin_edges.categorical, forest)
        return cls(task, loss, bin_edges, forest, parts, anchors)
