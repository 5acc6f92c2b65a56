"""Growing a tree's splits, best first, on histograms."""

from typing import Any

import numpy as np

from streamboost.kernels.categories import RANKS, best_set, order_categories
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.lanes import count, full, group_lasts, group_sums, lane, load, store, tile, where
from streamboost.kernels.layout import (
    CATEGORY_SET,
    GROUP,
    MAX_BINS,
    MAX_LEAVES,
    MISSING_BIN,
    Array,
    Forest,
    Grower,
    Outputs,
    Search,
)
from streamboost.kernels.loss import blank_channels
from streamboost.kernels.numerics import f32, u
from streamboost.kernels.search import SMOOTHING, Growth

MANY = 1000  # so many rows can rank categories for themselves, rather than as the whole sample does
SPARSE = 200  # so few rows may leave empty bins beside a cut


@helper
def build_histogram(blank: Any, search: Search, grower: Grower, leaf: int) -> None:
    histogram, wide, channels = grower.histograms[leaf], tile(blank, GROUP), count(blank)
    for at in range(u(0), u(histogram.size), count(wide)):
        store(histogram, at, wide)
    per_group, order, binned = u(histogram.shape[1]) * count(wide), grower.order[0], search.binned
    whole, rest = u(len(search.columns) // GROUP), u(len(search.columns) % GROUP)
    for place in range(u(grower.leaves[leaf].begin), u(grower.leaves[leaf].end)):
        row = u(order[place])
        addend = load(search.channels, row * channels, blank)
        for group in range(whole):
            for column in range(u(GROUP)):
                at = group * per_group + binned[row, group * u(GROUP) + column] * count(wide) + column * channels
                store(histogram, at, load(histogram, at, blank) + addend)
        for column in range(u(GROUP)):
            if column >= rest:
                break
            at = whole * per_group + binned[row, whole * u(GROUP) + column] * count(wide) + column * channels
            store(histogram, at, load(histogram, at, blank) + addend)


@helper
def side_score(sums: Any, is_gradient: Any, l2: Any) -> tuple[Any, Any]:
    """G² and H + r for each of a group's columns."""
    return group_sums(sums * sums * is_gradient, GROUP), group_lasts(sums, GROUP) + l2


@helper
def find_split(blank: Any, growth: Growth, search: Search, grower: Grower, leaf: int, root_mass: float) -> float:
    """Set the leaf's best split, by running through the bins of GROUP columns at once. Returns the leaf's H."""
    node, histogram, l2 = grower.leaves[leaf], grower.histograms[leaf], f32(growth.l2)
    is_gradient = tile(load(search.tallies, 0, blank), GROUP)
    width, n_bins = count(is_gradient), u(histogram.shape[1])
    total = blank
    for coarse in range(n_bins):
        total = total + load(histogram, coarse * width, blank)
    totals = tile(total, GROUP)
    squares, masses = side_score(totals, is_gradient, l2)
    unsplit, mass = squares / masses, lane(masses, 0) - l2
    node.gain = 0.0
    for group in range(u(len(histogram))):
        first, kinds = group * n_bins * width, 1
        for column in range(u(GROUP)):
            kinds |= 2 * search.has_missing[group * u(GROUP) + column]
        handicaps = load(search.handicaps, group * u(GROUP), GROUP) * (mass / root_mass if root_mass else 1.0)
        for kind in range(min(kinds, 2)):
            left, best, cuts = tile(blank, GROUP), full(f32(0), GROUP), full(f32(0), GROUP)
            for coarse in range(u(kind), n_bins - u(1)):
                left = left + load(histogram, first + coarse * width, left)
                left_squares, left_mass = side_score(left, is_gradient, l2)
                right_squares, right_mass = side_score(totals - left, is_gradient, l2)
                score = (left_squares * right_mass + right_squares * left_mass) / (left_mass * right_mass)
                cuts, best = where(score > best, coarse, cuts), where(score > best, score, best)
            gains = best - unsplit - handicaps
            for column in range(min(u(GROUP), u(len(search.columns)) - group * u(GROUP))):
                if lane(gains, column) > node.gain:
                    node.gain, node.column = lane(gains, column), group * u(GROUP) + column
                    node.cut, node.kind = lane(cuts, column), kind
    for column in range(len(search.columns) * (node.end - node.begin >= MANY and node.depth > 0)):
        if search.leading[column] >= 0:
            freedom = order_categories(blank, SMOOTHING * growth.l2, search, histogram, column, total)
            score, cut = best_set(load(search.tallies, 0, blank), l2, search, histogram, column, total)
            gain = score - lane(unsplit, 0) - freedom
            if gain > node.gain:
                node.gain, node.column, node.kind = gain, column, CATEGORY_SET
                for coarse in range(n_bins):
                    grower.sides[leaf, coarse] = search.tallies[RANKS, coarse] > cut
    return mass


@helper
def partition(search: Search, grower: Grower, leaf: int) -> tuple[int, int]:
    """Move the leaf's left rows before its right ones. Returns where the right begin, and the cut mid-way between."""
    node, order, spill = grower.leaves[leaf], grower.order[0], grower.order[1]
    middle, n_right, cut, kind = u(node.begin), u(0), np.uint8(node.cut - node.kind), node.kind
    values, sides = search.binned[:, u(node.column)], grower.sides[leaf]
    for place in range(u(node.begin), u(node.end)):
        row = order[place]
        right = u(sides[values[row]] if kind == CATEGORY_SET else np.uint8(values[row] - kind) > cut)
        order[middle] = spill[n_right] = row
        middle, n_right = middle + u(1) - right, n_right + right
    for place in range(n_right):
        order[middle + place] = spill[place]
    if node.end - node.begin > SPARSE or kind == CATEGORY_SET:
        return int(middle), node.cut
    highest_left, lowest_right = 0, MAX_BINS - 1
    for place in range(u(node.begin), middle):
        highest_left = max(highest_left, (values[order[place]] - kind) & 255)
    for place in range(middle, u(node.end)):
        lowest_right = min(lowest_right, (values[order[place]] - kind) & 255)
    if lowest_right == MAX_BINS - 1 or (highest_left == MISSING_BIN and not node.kind):
        return int(middle), MAX_BINS if node.kind else node.cut  # missing values against all others
    return int(middle), (highest_left + lowest_right - 1) // 2 + node.kind


@helper
def write_split(
    categorical: Array, search: Search, node: Any, cut: int, sides: Array, tree: Forest, number: int
) -> None:
    """State a cut of the coarse bins in terms of the fine ones."""
    split, coarse = tree.splits[0, number], search.coarse[node.column]
    split.column, split.depth = search.columns[node.column], node.depth
    if categorical[split.column]:
        split.kind, split.cut = CATEGORY_SET, 0
        for byte in range(MAX_BINS // 8):
            members = 0
            for bit in range(8):
                found = coarse[8 * byte + bit]
                members |= (sides[found] > 0 if node.kind == CATEGORY_SET else found > cut) << bit
            tree.sets[0, number, byte] = members
    else:
        n_left = 0
        for fine in range(MAX_BINS):
            n_left += coarse[fine] <= cut
        split.kind, split.cut = node.kind, n_left - 1 - node.kind


@helper
def link_split(tree: Forest, parent: int, leaf: int, number: int) -> None:
    split = tree.splits[0, number]
    split.leaf, split.left, split.right = leaf, MAX_LEAVES + leaf, MAX_LEAVES + number + 1
    if parent >= 0 and tree.splits[0, parent].left == MAX_LEAVES + leaf:
        tree.splits[0, parent].left = number
    elif parent >= 0:
        tree.splits[0, parent].right = number


@kernel
def grow_splits(
    outputs: Outputs, categorical: Array, growth: Growth, n_rows: int, search: Search, grower: Grower, tree: Forest
) -> None:
    blank, leaves, histograms = blank_channels(outputs), grower.leaves, grower.histograms
    for channel in range(count(blank)):
        search.tallies[0, channel] = channel + u(1) < count(blank)
    for row in range(n_rows):
        grower.order[0, row] = row
    leaves[0].begin, leaves[0].end, leaves[0].depth, leaves[0].parent = 0, n_rows, 0, -1
    n_leaves, leaf, root_mass = 1, 0, 0.0
    while True:
        # Of the newest two leaves, count the smaller's rows, and subtract them from the parent's for the larger.
        new = n_leaves - 1
        if leaves[new].depth < growth.max_depth:
            size, other = histograms[0].size, leaves[leaf].end - leaves[leaf].begin
            small = new if leaves[new].end - leaves[new].begin <= other else leaf
            for at in range(0, size * (small != new), 16):
                store(histograms, new * size + at, load(histograms, leaf * size + at, 16))
            build_histogram(blank, search, grower, small)
            large = leaf + new - small
            for at in range(0, size * (new > 0), 16):
                rest = load(histograms, large * size + at, 16) - load(histograms, small * size + at, 16)
                store(histograms, large * size + at, rest)
            for side in range(1 + (new > 0)):
                mass = find_split(blank, growth, search, grower, new if side else leaf, root_mass)
                root_mass = root_mass if new else mass
        middle = cut = -1
        while middle < 0:
            leaf, best = 0, 0.0
            for candidate in range(u(n_leaves)):
                if leaves[candidate].gain > best:
                    leaf, best = int(np.int64(candidate)), leaves[candidate].gain
            if not best > growth.least_gain:
                break
            middle, cut = partition(search, grower, leaf)
            leaves[leaf].gain = 0.0
            if not leaves[leaf].begin < middle < leaves[leaf].end:  # a gain made of rounding errors
                middle = -1
        if middle < 0:
            break
        left, right, number = leaves[leaf], leaves[n_leaves], n_leaves - 1
        write_split(categorical, search, left, cut, grower.sides[leaf], tree, number)
        link_split(tree, left.parent, leaf, number)
        right.begin, right.end, right.depth, right.parent, right.gain = middle, left.end, left.depth + 1, number, 0.0
        left.end, left.depth, left.parent = middle, right.depth, number
        n_leaves += 1
        if n_leaves == growth.max_leaves:
            break
    tree.n_leaves[0] = n_leaves
