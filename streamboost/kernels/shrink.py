"""Giving a grown tree its shrunken values."""

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import MAX_LEAVES, VALUE, Array, Forest, Grower, Outputs, Sample
from streamboost.kernels.loss import count_outputs
from streamboost.kernels.numerics import clip, u
from streamboost.kernels.search import Growth

G, H, SQUARES, V = 0, 1, 2, 3  # a node's sums of gradients, Hessians and squared gradients, and its value


@helper
def score(totals: Array, node: int, l2: float) -> float:
    total = 0.0
    for k in range(totals.shape[2]):
        total += totals[node, G, k] ** 2 / (totals[node, H, k] + l2)
    return total


@helper
def sum_nodes(outputs: Outputs, sample: Sample, grower: Grower, tree: Forest) -> None:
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
def shrink_values(outputs: Outputs, growth: Growth, noise: float, sample: Sample, grower: Grower, tree: Forest) -> None:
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
        gain = max(score(totals, split.left, l2) + score(totals, split.right, l2) - score(totals, number, l2), 0.0)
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
