"""Sending rows down trees, and changing the trees' totals as proposals do."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import overload

from streamboost.kernels.binning import bin_of
from streamboost.kernels.compiler import HELPER_FLAGS
from streamboost.kernels.jit import expose, helper, kernel
from streamboost.kernels.layout import (
    CATEGORY_SET,
    CHUNK,
    MAX_BINS,
    MAX_LEAVES,
    N_ANCHORS,
    TERMS,
    VALUE,
    Array,
    BinEdges,
    Forest,
    Outputs,
)
from streamboost.kernels.loss import CompiledLoss, count_outputs, pick, to_means
from streamboost.kernels.simd import f32, full, lane, load, lookup, store, u, where
from streamboost.kernels.tracker.mix import Anchors, weighted_pull

IMPORTANCE_MEMORY = 0.97
SET_BYTES = MAX_BINS // 8
BITS = np.tile(1 << np.arange(8), SET_BYTES // 8).astype(np.uint8)


@helper
def sweep(forest: Forest, tree: int, bins: Array, begin: int, leaves: Array, at: int) -> None:
    """Find the leaves of CHUNK rows in one tree, by applying each split to all of them at once.

    A MISSING_RIGHT split, whose kind is 1, subtracts 1 from each bin: that wraps the missing bin round to the top.
    """
    found = full(np.uint8(0), CHUNK)
    for number in range(u(forest.n_leaves[tree] - 1)):
        split = forest.splits[tree, number]
        first, new = u(split.column) * u(bins.shape[1]) + u(begin), number + u(1)
        if split.kind == CATEGORY_SET:
            members = load(forest.sets, (u(tree) * u(MAX_LEAVES) + number) * u(SET_BYTES), SET_BYTES)
            for offset in range(0, CHUNK, SET_BYTES):
                some = load(bins, first + u(offset), SET_BYTES)
                store(leaves, at + offset, lookup(members, some >> 3) & lookup(load(BITS, 0, SET_BYTES), some & 7))
            values, cut = load(leaves, at, CHUNK), np.uint8(0)
        else:
            values, cut = load(bins, first, CHUNK) - split.kind, split.cut
        # Compared only here: without AVX-512, a mask that leaves a branch is moved one lane at a time.
        found = where((found == split.leaf) & (values > cut), new, found)
    store(leaves, at, found)


@helper
def walk(forest: Forest, n_trees: int, bins: Array, row: int, reached: Array) -> None:
    """Find one row's leaf in every tree, as tree * MAX_LEAVES + leaf, in the first line of `reached`.

    All trees advance a level at a time, so that no step waits for the last one or branches on the data.
    """
    active, leaves, nodes, splits = u(0), reached[0], reached[1], forest.splits.flat
    for tree in range(u(n_trees)):
        leaves[tree] = nodes[active] = tree * u(MAX_LEAVES)
        active += u(forest.n_leaves[tree] > 1)
    while active > 0:
        for place in range(active):
            node = u(nodes[place])
            split = splits[node]
            value = bins[split.column, u(row)]
            if split.kind == CATEGORY_SET:
                right = (lane(load(forest.sets, node * u(SET_BYTES) + u(value >> 3), 1), 0) >> (value & 7)) & 1
            else:
                right = np.uint8(value - split.kind) > split.cut
            child = u(split.left + right * (np.int64(split.right) - split.left))
            nodes[place] = node // u(MAX_LEAVES) * u(2 * MAX_LEAVES) + child
        still = u(0)
        for place in range(active):  # a loop of its own, or each step above would wait to learn where it stores
            tree, child = nodes[place] // u(2 * MAX_LEAVES), nodes[place] % u(2 * MAX_LEAVES)
            leaves[tree] = nodes[still] = tree * u(MAX_LEAVES) + child % u(MAX_LEAVES)
            still += u(child < MAX_LEAVES)
        active = still


@helper
def add_leaves(outputs: Outputs, forest: Forest, tree: int, found: Array, factor: np.float32, sums: Array) -> None:
    width, leaves = count_outputs(outputs, forest.intercept), forest.leaves[tree]
    for row in range(u(len(sums))):
        leaf = found[row]
        for k in range(width):
            if pick(outputs, 0, 1):
                sums[row, k] += factor * leaves[leaf, k, VALUE]
            else:
                store(sums, row, load(sums, row, 1) + load(leaves, leaf * u(leaves.shape[2]), 1) * factor)


class CompiledPart(Protocol):
    """A named tuple of arrays that holds the accepted increments of one kind other than trees."""

    def add_record(self, record: Array, bins: Array, leaves: Array, totals: Array) -> None:
        """Add to one record's total for each output, given its values, bins and leaves. Numba compiles this."""


expose(CompiledPart.add_record)


def add_parts(parts: tuple[CompiledPart, ...], record: Array, bins: Array, leaves: Array, totals: Array) -> None:
    if len(parts):
        parts[0].add_record(record, bins, leaves, totals)
        add_parts(parts[1:], record, bins, leaves, totals)


@overload(add_parts, strict=False, jit_options=HELPER_FLAGS)  # type: ignore[arg-type]
def unroll_parts(parts: Any, record: Any, bins: Any, leaves: Any, totals: Any) -> Any:
    """Each part has a type of its own, so the loop over them is a recursion that ends at compile time."""
    return add_parts if len(parts) else lambda parts, record, bins, leaves, totals: None


class ForestUpdate(NamedTuple):
    """The whole of a proposal: evict some old trees, keep a share of the rest, and add some new ones."""

    old: Forest
    evicted: Array
    keep: float
    new: Forest
    added: Array


@kernel
def apply_update(outputs: Outputs, change: ForestUpdate, bins: Array, begin: int, sums: Array, found: Array) -> None:
    """Change `sums`, whose first row is row `begin` of `bins`."""
    width = count_outputs(outputs, change.old.intercept)
    for first in range(0, len(sums), CHUNK):
        some = sums[first : first + CHUNK]
        for turn in range(len(change.evicted) + len(change.added)):
            later = turn - len(change.evicted)
            if later == 0 and change.keep != 1:
                for at in range(u(len(some)) * width):
                    store(some, at, load(some, at, 1) * change.keep)
            forest, tree = (change.old, change.evicted[turn]) if later < 0 else (change.new, change.added[later])
            sweep(forest, tree, bins, begin + first, found, 0)
            add_leaves(outputs, forest, tree, found, f32(-1 if later < 0 else 1), some)


@kernel
def install(change: ForestUpdate, n_trees: int, slot: int, importance: Array) -> None:
    """Decay the old forest, and copy the one new tree to a slot of it, with nothing left of what was there."""
    old, new, size = change.old, change.new, change.new.n_leaves[0]
    for tree in range(u(n_trees * (change.keep != 1))):
        for leaf in range(u(old.n_leaves[tree])):
            old.gains[tree, leaf] *= f32(change.keep)
        for at in range(u(old.n_leaves[tree] * old.leaves.shape[2])):
            place = (tree * u(MAX_LEAVES * old.leaves.shape[2]) + at) * u(TERMS)
            store(old.leaves, place, load(old.leaves, place, 1) * change.keep)
    for column in range(len(importance)):
        importance[column] *= IMPORTANCE_MEMORY
    for at in range(max(size, old.n_leaves[slot])):
        is_split, members = at < size - 1, full(np.uint8(0), SET_BYTES)
        old.splits[slot, at] = new.splits[0, at if is_split else MAX_LEAVES - 1]  # the last is never used
        if is_split and new.splits[0, at].kind == CATEGORY_SET:
            members = load(new.sets, at * SET_BYTES, SET_BYTES)
        store(old.sets, (slot * MAX_LEAVES + at) * SET_BYTES, members)
        old.gains[slot, at] = new.gains[0, at] if is_split else 0
        if is_split:
            importance[new.splits[0, at].column] += new.gains[0, at]
        old.cover[slot, at] = new.cover[0, at] if at < size else 0
        for k in range(old.leaves.shape[2]):
            for term in range(TERMS):
                old.leaves[slot, at, k, term] = new.leaves[0, at, k, VALUE] if at < size and term == VALUE else 0
    old.n_leaves[slot] = size


@kernel
def bin_rows(bin_edges: BinEdges, values: Array, bins: Array) -> None:
    """Bin a (rows, columns) matrix into a (columns, rows) one."""
    for first in range(0, len(values), CHUNK):
        for column in range(u(len(bins))):
            for row in range(u(first), u(min(first + CHUNK, len(values)))):
                bins[column, row] = bin_of(bin_edges, column, values[row, column])


@kernel
def score_record(
    loss: CompiledLoss,
    outputs: Outputs,
    bin_edges: BinEdges,
    forest: Forest,
    parts: tuple[CompiledPart, ...],
    anchors: Anchors,
    values: Array,
    bins: Array,
    reached: Array,
    totals: Array,
    means: Array,
) -> None:
    """Write a frozen model's prediction for the one row of `values` to `means`."""
    for column in range(u(len(bins))):
        bins[column, 0] = bin_of(bin_edges, column, values[0, column])
    n_trees = len(forest.n_leaves)
    walk(forest, n_trees, bins, 0, reached)
    for k in range(u(len(means))):
        total = f32(0)
        for tree in range(u(n_trees)):
            total += forest.leaves[tree, reached[0, tree] % MAX_LEAVES, k, VALUE]
        totals[k] = total
    add_parts(parts, values[0], bins[:, 0], reached[0], totals)
    for k in range(u(len(means))):
        means[k] = score = forest.intercept[k] + totals[k]
        for anchor in range(N_ANCHORS):
            means[k] += weighted_pull(loss, outputs, anchors, values[0], k, anchor, score)
    to_means(loss, outputs, means, 1, u(len(means)))


@kernel
def move_splits(forest: Forest, first: int, bin_map: Array, changed: Array) -> None:
    """Restate the splits on the changed columns, from `first` on, in terms of their new bins."""
    for tree in range(len(forest.n_leaves)):
        for number in range(forest.n_leaves[tree] - 1):
            split = forest.splits[tree, number]
            at = split.column - first
            if not (0 <= at < len(bin_map) and changed[split.column]):
                continue
            if split.kind == CATEGORY_SET:
                members, start = forest.sets[tree, number], (tree * MAX_LEAVES + number) * SET_BYTES
                old, moved = load(forest.sets, start, SET_BYTES), full(np.uint8(0), SET_BYTES)
                for bit in range(8):
                    for byte in range(SET_BYTES):
                        members[byte] = bin_map[at, 8 * byte + bit]
                    some = load(forest.sets, start, SET_BYTES)
                    was_set = (lookup(old, some >> 3) & lookup(load(BITS, 0, SET_BYTES), some & 7)) > 0
                    moved = where(was_set, moved + (1 << bit), moved)
                store(forest.sets, start, moved)
            else:
                last_left, step = 0, MAX_BINS // 2
                while step:
                    last_left += step * (bin_map[at, last_left + step] <= split.cut + split.kind)
                    step >>= 1
                if last_left == 0 and split.kind:  # no number is left on the left, which a cut cannot say
                    last_left = 1
                split.cut = last_left - split.kind
