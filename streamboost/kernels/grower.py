"""Growing a tree, best leaf first, and giving it its shrunken values.

Each leaf owns a range of `order`, which lists the sample's rows, and knows its own best split. A round takes the leaf
whose split gains most. Its left side keeps its number, and its right side becomes the next new leaf:

    round    divides    order                          leaves
                        [0 1 2 3 4 5]                  0 = 0:6
      0      leaf 0     [1 2 4 | 0 3 5]                0 = 0:3, 1 = 3:6
      1      leaf 0     [1 4 | 2 | 0 3 5]              0 = 0:2, 2 = 2:3, 1 = 3:6

So split j makes leaf j + 1, and a row finds its leaf by starting in leaf 0 and meeting the splits in order. Only the
smaller side's rows are counted into a histogram. The larger side's is the parent's less that one.
"""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper, hot_loop, kernel
from streamboost.kernels.layout import (
    CATEGORY_SET,
    MAX_BINS,
    MAX_LEAVES,
    MISSING_BIN,
    VALUE,
    Array,
    FitSample,
    Forest,
    Grower,
    Outputs,
    SplitSearch,
)
from streamboost.kernels.loss import count_outputs, zero_channels
from streamboost.kernels.simd import clip, count, load, store, u
from streamboost.kernels.splitting import Growth, build_histogram, find_split

SPARSE = 200  # so few rows may leave empty bins beside a cut


@hot_loop
def partition(search: SplitSearch, grower: Grower, leaf: int) -> tuple[int, int]:
    """Move the leaf's left rows before its right ones. Returns where the right begin, and the cut mid-way between.

    A bin goes right if `bin - kind > cut - kind` in bytes. MISSING_RIGHT is 1, which wraps bin 0 round to 255:

        row               0    1    2    3    4    5      order after a cut at 1
        bin               3    1    0    2    1    3      [1 2 4 | 0 3 5]   missing left
        bin - 1           2    0  255    1    0    2      [1 4 | 0 2 3 5]   missing right

    Each row is written to both the left end of `order` and `spill`, and only its own side's count moves on, so the
    loop has no branch to mispredict.
    """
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
    categorical: Array, search: SplitSearch, node: Any, cut: int, sides: Array, tree: Forest, number: int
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
    """Hang a new split from its parent, in the place of the leaf that it divides."""
    split = tree.splits[0, number]
    split.leaf, split.left, split.right = leaf, MAX_LEAVES + leaf, MAX_LEAVES + number + 1
    if parent >= 0 and tree.splits[0, parent].left == MAX_LEAVES + leaf:
        tree.splits[0, parent].left = number
    elif parent >= 0:
        tree.splits[0, parent].right = number


@kernel
def grow_splits(
    outputs: Outputs, categorical: Array, growth: Growth, n_rows: int, search: SplitSearch, grower: Grower, tree: Forest
) -> None:
    """Write the splits of a tree for the `n_rows` of a prepared search, until no split gains enough or it is full."""
    zeros, leaves, histograms = zero_channels(outputs), grower.leaves, grower.histograms
    for channel in range(count(zeros)):  # a mask for the search: 1 for each gradient, and 0 for the Hessian
        search.tallies[0, channel] = channel + u(1) < count(zeros)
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
            build_histogram(zeros, search, grower, small, histograms[new])
            # The parent's histogram is in the left leaf's place. The root has no parent.
            for at in range(u(0), u(size if new else 0), u(16)):
                counted = load(histograms, u(new * size) + at, 16)
                rest = load(histograms, u(leaf * size) + at, 16) - counted
                store(histograms, u(small * size) + at, counted)
                store(histograms, u((leaf + new - small) * size) + at, rest)
            for side in range(2 if new else 1):
                mass = find_split(zeros, growth, search, grower, new if side else leaf, root_mass)
                root_mass = root_mass if new else mass
        # Divide the rows of the leaf that gains most.
        middle = cut = -1
        while middle < 0:
            leaf, best = 0, 0.0
            for candidate in range(u(n_leaves)):
                if leaves[candidate].gain > best:
                    leaf, best = int(np.int64(candidate)), leaves[candidate].gain
            if not best > growth.min_gain:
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


G, H, SQUARES, V = 0, 1, 2, 3  # a node's sums of gradients, Hessians and squared gradients, and its value


@helper
def node_score(totals: Array, node: int, l2: float) -> float:
    total = 0.0
    for k in range(totals.shape[2]):
        total += totals[node, G, k] ** 2 / (totals[node, H, k] + l2)
    return total


@helper
def sum_nodes(outputs: Outputs, sample: FitSample, grower: Grower, tree: Forest) -> None:
    width, totals = count_outputs(outputs, tree.intercept), grower.totals
    for leaf in range(tree.n_leaves[0]):
        rows = grower.order[0, grower.leaves[leaf].begin : grower.leaves[leaf].end]
        for k in range(width):
            gradient = hessian = squares = cover = 0.0
            for row in rows:
                gradient += sample.gradients[row * width + k]
                hessian += sample.hessians[row * width + k]
                squares += float(sample.gradients[row * width + k]) ** 2
                cover += sample.weights[row]
            totals[MAX_LEAVES + leaf, G, k], totals[MAX_LEAVES + leaf, H, k] = gradient, hessian
            totals[MAX_LEAVES + leaf, SQUARES, k], tree.cover[0, leaf] = squares, cover
    for number in range(tree.n_leaves[0] - 2, -1, -1):
        split = tree.splits[0, number]
        for part in (G, H, SQUARES):
            for k in range(width):
                totals[number, part, k] = totals[split.left, part, k] + totals[split.right, part, k]


@kernel
def shrink_values(
    outputs: Outputs, growth: Growth, noise: float, sample: FitSample, grower: Grower, tree: Forest
) -> None:
    """A child moves away from its parent only as far as their split beats the noise there. Then all is shrunk by λ.

    The root's value goes to the tree's intercept, and the leaves keep their difference from it.
    """
    sum_nodes(outputs, sample, grower, tree)
    width, totals, l2 = count_outputs(outputs, tree.intercept), grower.totals, growth.l2
    root = 0 if tree.n_leaves[0] > 1 else MAX_LEAVES
    for k in range(width):
        totals[root, V, k] = clip(-totals[root, G, k] / (totals[root, H, k] + l2), growth.max_step)
        tree.intercept[k] = growth.shrinkage * totals[root, V, k]
    for number in range(tree.n_leaves[0] - 1):
        split = tree.splits[0, number]
        gain = max(
            node_score(totals, split.left, l2) + node_score(totals, split.right, l2) - node_score(totals, number, l2),
            0.0,
        )
        squares, mass = noise * l2, l2
        for k in range(width):
            squares, mass = squares + totals[number, SQUARES, k], mass + totals[number, H, k]
        trust = gain / (gain + growth.significance * squares / mass) if growth.significance > 0 else 1.0
        tree.gains[0, number] = trust * gain / noise
        for child in (split.left, split.right):
            for k in range(width):
                inherited, hessian = totals[number, V, k], totals[child, H, k]
                step = (-totals[child, G, k] - hessian * inherited) / (hessian + l2)
                totals[child, V, k] = clip(inherited + trust * step, growth.max_step)
    for leaf in range(u(tree.n_leaves[0])):
        for k in range(width):
            tree.leaves[0, leaf, k, VALUE] = growth.shrinkage * (
                totals[u(MAX_LEAVES) + leaf, V, k] - totals[root, V, k]
            )
