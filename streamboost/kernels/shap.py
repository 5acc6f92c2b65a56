"""Shapley values of a forest, for LANES rows at once.

A field that is left out sends a row down both sides of its splits, in proportion to their cover. Let each field be
known with probability t. Then a leaf's weight is a product with one factor for each field on its path,

    t * (1 if the row meets all of the field's conditions, else 0) + (1 - t) * (the share of cover that meets them),

and a field's Shapley value is the integral over t of what knowing it adds. That is a polynomial of lower degree than
the tree's depth, so a few Gauss-Legendre points give it exactly, each in one pass down the tree and one back up.

A node is a split's number, or MAX_LEAVES plus a leaf's. It also stands for the edge that leads to it.
"""

from typing import Any, NamedTuple

import numpy as np

from streamboost.kernels.forest import BITS, SET_BYTES
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import CATEGORY_SET, MAX_LEAVES, Array
from streamboost.kernels.simd import full, load, lookup, store, u, where

LANES, NODES, ROOT = SET_BYTES, 2 * MAX_LEAVES, 0
# `earlier` is the nearest edge above that tests the same field, or ROOT. `share` passes this edge and all of those.
NODE = np.dtype([("parent", "u8"), ("earlier", "u8"), ("cover", "f8"), ("share", "f8")])


class ShapleyGame(NamedTuple):
    splits: Array  # these three as in a Forest
    sets: Array
    n_leaves: Array
    cover: Array  # (trees, MAX_LEAVES) float64, above 0
    values: Array  # (trees, MAX_LEAVES, outputs) float32
    players: Array  # (columns,) int64: each column's field
    quadrature: Array  # (points, 2) float64: t, and its weight


class ShapleyScratch(NamedTuple):
    """Scratch for one tree."""

    nodes: Array  # (NODES,) NODE
    meets: Array  # (NODES, LANES) uint8: whether the row passes this edge and the earlier ones on its field
    worth: Array  # (MAX_LEAVES, LANES) float64: each leaf's value in the row's output
    totals: Array  # (NODES, LANES) float64: going down, a node's weight; coming up, its leaves' weighted worth


@helper
def measure(game: ShapleyGame, tree: int, nodes: Array) -> None:
    splits, n_leaves = game.splits[tree], game.n_leaves[tree]
    for leaf in range(n_leaves):
        nodes[MAX_LEAVES + leaf].cover = game.cover[tree, leaf]
    for number in range(n_leaves - 2, -1, -1):
        nodes[number].cover = nodes[splits[number].left].cover + nodes[splits[number].right].cover
    nodes[ROOT].share = 1.0
    for number in range(u(n_leaves - 1)):
        split, earlier = splits[number], number
        while earlier != ROOT and game.players[splits[nodes[earlier].parent].column] != game.players[split.column]:
            earlier = nodes[earlier].parent
        for child in (split.left, split.right):
            node = nodes[child]
            node.parent, node.earlier = number, earlier
            node.share = nodes[earlier].share * node.cover / nodes[number].cover


@helper
def follow(game: ShapleyGame, tree: int, bins: Array, outputs: Array, first: np.uint64, paths: ShapleyScratch) -> None:
    """Test every split on the rows from `first` on, as `forest.sweep` does."""
    none = full(np.uint8(0), LANES)
    store(paths.meets, ROOT, none + 1)
    for number in range(u(game.n_leaves[tree] - 1)):
        split = game.splits[tree, number]
        some = load(bins, u(split.column) * u(bins.shape[1]) + first, LANES)
        if split.kind == CATEGORY_SET:
            members = load(game.sets, (u(tree) * u(MAX_LEAVES) + number) * u(SET_BYTES), SET_BYTES)
            some, cut = lookup(members, some >> 3) & lookup(load(BITS, 0, SET_BYTES), some & 7), np.uint8(0)
        else:
            some, cut = some - split.kind, split.cut
        goes_right = some > cut
        met = load(paths.meets, paths.nodes[split.left].earlier * u(LANES), LANES)
        store(paths.meets, split.left * LANES, where(goes_right, none, met))
        store(paths.meets, split.right * LANES, where(goes_right, met, none))
    for leaf in range(u(game.n_leaves[tree])):
        for row in range(u(LANES)):
            paths.worth[leaf, row] = game.values[tree, leaf, outputs[first + row]]


@helper
def by_case(paths: ShapleyScratch, child: int, still_meets: float, fails_here: float, failed_before: float) -> Any:
    met = load(paths.meets, paths.nodes[child].earlier * u(LANES), LANES) > 0
    fails = where(met, fails_here, full(failed_before, LANES))
    return where(load(paths.meets, child * LANES, LANES) > 0, still_meets, fails)


@helper
def weigh(game: ShapleyGame, tree: int, t: float, paths: ShapleyScratch) -> None:
    """Each edge replaces the factor that its field had so far."""
    nodes, totals = paths.nodes, paths.totals
    store(totals, ROOT, full(1.0, LANES))
    for number in range(u(game.n_leaves[tree] - 1)):
        split, above = game.splits[tree, number], load(totals, number * u(LANES), LANES)
        undo = 1 / (t + (1 - t) * nodes[nodes[split.left].earlier].share)
        for child in (split.left, split.right):
            unknown, fraction = (1 - t) * nodes[child].share, nodes[child].cover / nodes[number].cover
            weight = above * by_case(paths, child, (t + unknown) * undo, unknown * undo, fraction)
            if child >= MAX_LEAVES:
                weight = weight * load(paths.worth, (child - MAX_LEAVES) * LANES, LANES)
            store(totals, child * LANES, weight)


@helper
def lift(share: float, t: float) -> float:
    """The derivative in t of the logarithm of a factor whose conditions are met."""
    return (1 - share) / (t + (1 - t) * share)


@helper
def credit(
    game: ShapleyGame, tree: int, t: float, weight: float, first: np.uint64, paths: ShapleyScratch, contributions: Array
) -> None:
    """An edge adds its own lift and takes back the earlier one's, so that only the last on each path counts."""
    nodes, totals = paths.nodes, paths.totals
    for number in range(game.n_leaves[tree] - 2, -1, -1):
        split = game.splits[tree, number]
        before = lift(nodes[nodes[split.left].earlier].share, t)
        total = earned = full(0.0, LANES)
        for child in (split.left, split.right):
            below = load(totals, child * LANES, LANES)
            change = by_case(paths, child, lift(nodes[child].share, t) - before, -1 / (1 - t) - before, 0.0)
            total, earned = total + below, earned + below * change
        store(totals, number * LANES, total)
        at = u(game.players[split.column] * contributions.shape[1]) + first
        store(contributions, at, load(contributions, at, LANES) + earned * weight)


@kernel
def add_shapley_values(
    game: ShapleyGame, bins: Array, outputs: Array, paths: ShapleyScratch, contributions: Array
) -> None:
    """`outputs` picks each row's output. `contributions` is (fields, rows), and rows are a multiple of LANES."""
    for tree in range(len(game.n_leaves)):
        measure(game, tree, paths.nodes)
        for first in range(u(0), u(len(outputs)), u(LANES)):
            follow(game, tree, bins, outputs, first, paths)
            for point in range(len(game.quadrature)):
                t, weight = game.quadrature[point, 0], game.quadrature[point, 1]
                weigh(game, tree, t, paths)
                credit(game, tree, t, weight, first, paths, contributions)
