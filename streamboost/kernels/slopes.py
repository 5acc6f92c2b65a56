"""A linear model in each leaf of a tree: what it adds to a score, and how it is fitted.

A tree has up to SLOPES inputs, which are standardised and clipped columns, and which fill one vector. For a row whose
inputs are z, it adds

    the leaf's value  +  the tree's weight * the leaf's slopes · (z - the leaf's mean of z)

The first term is in the forest, as for any tree. The second is here, and averages 0 in each leaf.
"""

from typing import Any, NamedTuple

import numpy as np

from streamboost.kernels.binning import CENTRE, SPREAD
from streamboost.kernels.forest import sweep
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import CHUNK, MAX_LEAVES, VALUE, Array, ColumnStats, FitSample, Forest, Grower
from streamboost.kernels.simd import cast, clip, f32, full, gather, group_sums, lane, load, store, u, where
from streamboost.kernels.splitting import Growth, choose_columns

SLOPES = 8
ORIGIN, SCALE, LOW, HIGH = range(4)  # of an input. The last two are in standard units
REACH = 4.0  # an input stops at so many spreads from its centre, or sooner where the sample does

# A node's lines for one output, where g is a row's gradient and h its Hessian. The first SLOPES hold Σ h z zᵀ.
DESCENT, TOTAL, FITTED, SCALARS, LINES = range(SLOPES, SLOPES + 5)  # -Σ g z, Σ h z, its slopes, and these:
PULL, SQUARES, MASS, HEIGHT = range(4)  # -Σ g, Σ g², Σ h, and its model at z = 0


class SlopeArrays(NamedTuple):
    splits: Array  # these three are the forest's own arrays
    sets: Array
    n_leaves: Array
    weights: Array  # (trees,) float32: shrinkage and decay. 0 for a plain tree or an empty slot
    columns: Array  # (trees, SLOPES) int64
    inputs: Array  # (trees, 4, SLOPES) float64. One that is not in use has a scale of 0
    means: Array  # (trees, MAX_LEAVES, SLOPES) float32
    slopes: Array  # (trees, MAX_LEAVES, outputs, SLOPES) float32
    strengths: Array  # (columns,) float64: the gain of the slopes on each, in units of the noise

    def add_record(self, record: Array, bins: Array, leaves: Array, totals: Array) -> None:
        for tree in range(u(len(self.weights))):
            if self.weights[tree] != 0:
                leaf = u(leaves[tree])
                offsets = offsets_in_leaf(self, tree, leaf, record, 1, 0) * self.weights[tree]
                for k in range(u(self.slopes.shape[2])):
                    totals[k] += dot(offsets, slopes_of(self, leaf, k))


class SlopeScratch(NamedTuple):
    keys: Array  # (all columns,) float64
    inputs: Array  # (size, SLOPES) float32: those of the sample's rows
    sums: Array  # (2 * MAX_LEAVES, LINES, SLOPES) float64, by node
    root: Array  # (outputs, SLOPES + 1) float64: the slopes of the whole sample, and their height at z = 0
    gains: Array  # (SLOPES,) float64


@helper
def standardise(model: SlopeArrays, tree: int, values: Array, stride: int, row: int) -> Any:
    """A row's inputs, where `stride` values lie between one column and the next. A missing value is at the centre."""
    first = u(tree) * u(4 * SLOPES)
    found = gather(values, load(model.columns, u(tree) * u(SLOPES), SLOPES) * stride + row)
    found = found - load(model.inputs, first + u(ORIGIN * SLOPES), SLOPES)
    found = found * load(model.inputs, first + u(SCALE * SLOPES), SLOPES)
    found = where(found == found, found, full(0.0, SLOPES))
    low = load(model.inputs, first + u(LOW * SLOPES), SLOPES)
    high = load(model.inputs, first + u(HIGH * SLOPES), SLOPES)
    found = where(found > low, found, low)
    return cast(where(found < high, found, high), f32(0))


@helper
def offsets_in_leaf(model: SlopeArrays, tree: int, leaf: int, values: Array, stride: int, row: int) -> Any:
    """`leaf` counts through all trees, as `forest.walk` does."""
    return standardise(model, tree, values, stride, row) - load(model.means, leaf * u(SLOPES), SLOPES)


@helper
def slopes_of(model: SlopeArrays, leaf: int, output: int) -> Any:
    return load(model.slopes, (leaf * u(model.slopes.shape[2]) + output) * u(SLOPES), SLOPES)


@kernel
def add_slopes(
    model: SlopeArrays, fields: Array, values: Array, bins: Array, begin: int, sums: Array, found: Array
) -> None:
    """Add every tree's slopes to `sums`, whose first row is row `begin` of the (columns, rows) `values` and `bins`.

    `sums` is (1, rows, outputs), or else has a line for each field, and then `fields` gives each column's.
    """
    for first in range(0, sums.shape[1], CHUNK):
        for tree in range(u(len(model.weights))):
            weight = model.weights[tree]
            if weight == 0:
                continue
            sweep(model, tree, bins, begin + first, found, 0)
            for at in range(u(min(CHUNK, sums.shape[1] - first))):
                leaf, row = tree * u(MAX_LEAVES) + found[at], u(first) + at
                offsets = offsets_in_leaf(model, tree, leaf, values, values.shape[1], u(begin) + row) * weight
                for k in range(u(sums.shape[2])):
                    slopes = slopes_of(model, leaf, k)
                    if len(sums) == 1:
                        sums[0, row, k] += dot(offsets, slopes)
                    else:
                        for place in range(SLOPES):
                            sums[fields[model.columns[tree, place]], row, k] += lane(offsets * slopes, place)


@helper
def line_at(node: int, line: int) -> Any:
    return (u(node) * u(LINES) + u(line)) * u(SLOPES)


@helper
def inputs_of(work: SlopeScratch, row: int) -> Any:
    return cast(load(work.inputs, u(row) * u(SLOPES), SLOPES), 0.0)


@helper
def line_of(work: SlopeScratch, node: int, line: int) -> Any:
    return load(work.sums, line_at(node, line), SLOPES)


@helper
def dot(left: Any, right: Any) -> Any:
    return lane(group_sums(left * right, 1), 0)


@helper
def sum_rows(sample: FitSample, rows: Array, output: int, work: SlopeScratch, node: int) -> None:
    """The normal equations of some rows, for one output. The node's model starts as 0."""
    sums, total, descent = work.sums, full(0.0, SLOPES), full(0.0, SLOPES)
    for line in range(LINES):
        store(sums, line_at(node, line), total)
    pull = squares = mass = 0.0
    for row in rows:
        at, inputs = u(row) * u(len(work.root)) + u(output), inputs_of(work, row)
        gradient, hessian = np.float64(sample.gradients[at]), np.float64(sample.hessians[at])
        weighted = inputs * hessian
        for line in range(SLOPES):
            store(sums, line_at(node, line), line_of(work, node, line) + weighted * lane(inputs, line))
        total, descent = total + weighted, descent - inputs * gradient
        pull, squares, mass = pull - gradient, squares + gradient * gradient, mass + hessian
    store(sums, line_at(node, DESCENT), descent)
    store(sums, line_at(node, TOTAL), total)
    sums[node, SCALARS, PULL], sums[node, SCALARS, SQUARES], sums[node, SCALARS, MASS] = pull, squares, mass


@helper
def pull_left(work: SlopeScratch, node: int, parent: int) -> float:
    """How hard a node's rows pull at the height of its parent's model."""
    scalars, along = work.sums[node, SCALARS], dot(line_of(work, node, TOTAL), line_of(work, parent, FITTED))
    return scalars[PULL] - scalars[MASS] * work.sums[parent, SCALARS, HEIGHT] - along


@helper
def trusted(growth: Growth, gain: float) -> float:
    return gain / (gain + growth.significance) if gain > 0 else 0.0


@helper
def refit_node(growth: Growth, noise: float, trust: float, work: SlopeScratch, node: int, parent: int) -> None:
    """Move the parent's model towards the node's rows: its height by `trust`, and then one slope at a time.

    Slopes turn about the rows' mean, which leaves the height there as it is.
    """
    sums, scalars, slopes = work.sums, work.sums[node, SCALARS], line_of(work, parent, FITTED)
    total, height, pull = line_of(work, node, TOTAL), sums[parent, SCALARS, HEIGHT], pull_left(work, node, parent)
    mean = total / max(scalars[MASS], 1e-300)
    rest = line_of(work, node, DESCENT) - total * height - mean * pull
    for line in range(SLOPES):
        rest = rest - line_of(work, node, line) * lane(slopes, line)
    for line in range(SLOPES):
        scatter = line_of(work, node, line) - total * lane(mean, line)
        step = lane(rest, line) / (max(lane(scatter, line), 0.0) + growth.l2)
        gain = step * lane(rest, line) / noise
        slope = clip(lane(slopes, line) + trusted(growth, gain) * step, growth.max_step / REACH)
        rest, sums[node, FITTED, line] = rest - scatter * (slope - lane(slopes, line)), slope
        work.gains[line] += trusted(growth, gain) * gain
    at_mean = clip(height + dot(slopes, mean) + trust * pull / (scalars[MASS] + growth.l2), growth.max_step)
    scalars[HEIGHT] = at_mean - dot(line_of(work, node, FITTED), mean)


@helper
def noise_in(work: SlopeScratch, node: int, usual: float, l2: float) -> float:
    return (work.sums[node, SCALARS, SQUARES] + usual * l2 + 1e-300) / (work.sums[node, SCALARS, MASS] + l2)


@kernel
def read_inputs(
    growth: Growth, stats: ColumnStats, n_inputs: int, values: Array, rows: Array, work: SlopeScratch, new: SlopeArrays
) -> None:
    """Choose the inputs of a new tree among the usable columns, and work them out for the sample's `rows`."""
    choose_columns(growth, stats, work.keys, new.columns[0, :n_inputs])
    for place in range(n_inputs):
        moments = stats.moments[new.columns[0, place]]
        new.inputs[0, ORIGIN, place], new.inputs[0, SCALE, place] = moments[CENTRE], 1 / moments[SPREAD]
        new.inputs[0, LOW, place], new.inputs[0, HIGH, place] = -REACH, REACH
    low = high = full(f32(0), SLOPES)
    for at in range(len(rows)):
        inputs = standardise(new, 0, values, values.shape[1], rows[at])
        store(work.inputs, at * SLOPES, inputs)
        low, high = where(inputs < low, inputs, low), where(inputs > high, inputs, high)
    store(new.inputs, LOW * SLOPES, cast(low, 0.0))
    store(new.inputs, HIGH * SLOPES, cast(high, 0.0))
    store(work.gains, 0, full(0.0, SLOPES))


@kernel
def fit_root(growth: Growth, sample: FitSample, rows: Array, work: SlopeScratch) -> None:
    """Fit slopes to all `rows` of the sample, and leave in the gradients only what they do not explain."""
    width = len(work.root)
    for k in range(width):
        sum_rows(sample, rows, k, work, 0)
        refit_node(growth, noise_in(work, 0, 0.0, growth.l2), 0.0, work, 0, 0)
        slopes, height = line_of(work, 0, FITTED), work.sums[0, SCALARS, HEIGHT]
        store(work.root, k * (SLOPES + 1), slopes)
        work.root[k, SLOPES] = height
        for row in range(u(len(rows))):
            at = row * u(width) + u(k)
            sample.gradients[at] += sample.hessians[at] * (height + dot(inputs_of(work, row), slopes))


@kernel
def fit_leaves(
    growth: Growth, noise: float, sample: FitSample, grower: Grower, tree: Forest, work: SlopeScratch, new: SlopeArrays
) -> None:
    """Give each leaf its slopes, and a value that takes the place of the one it had as a plain leaf.

    Each node starts from its parent's model, and moves only as far as the gain beats the noise. So a small leaf has
    the slopes of its neighbourhood, and a split that a slope above it has made needless adds no step.
    """
    n_leaves = tree.n_leaves[0]
    for k in range(len(work.root)):
        for leaf in range(n_leaves):
            rows = grower.order[0, grower.leaves[leaf].begin : grower.leaves[leaf].end]
            sum_rows(sample, rows, k, work, MAX_LEAVES + leaf)
            if k == 0:
                total, cover = full(0.0, SLOPES), 1e-300
                for row in rows:
                    total, cover = total + inputs_of(work, row) * sample.weights[row], cover + sample.weights[row]
                store(new.means, leaf * SLOPES, cast(total / cover, f32(0)))
        for number in range(n_leaves - 2, -1, -1):
            split = tree.splits[0, number]
            for line in range(LINES):
                both = line_of(work, split.left, line) + line_of(work, split.right, line)
                store(work.sums, line_at(number, line), both)
        constant = tree.intercept[k] / growth.shrinkage
        work.sums[0 if n_leaves > 1 else MAX_LEAVES, SCALARS, HEIGHT] = constant
        for number in range(n_leaves - 1):
            split, local_noise, gain = tree.splits[0, number], noise_in(work, number, noise, growth.l2), 0.0
            for child in (split.left, split.right):
                gain += pull_left(work, child, number) ** 2 / (work.sums[child, SCALARS, MASS] + growth.l2)
            for child in (split.left, split.right):
                refit_node(growth, local_noise, trusted(growth, gain / local_noise), work, child, number)
        for leaf in range(n_leaves):
            slopes = line_of(work, MAX_LEAVES + leaf, FITTED) + load(work.root, k * (SLOPES + 1), SLOPES)
            height = work.sums[MAX_LEAVES + leaf, SCALARS, HEIGHT] + work.root[k, SLOPES] - constant
            height += dot(slopes, cast(load(new.means, leaf * SLOPES, SLOPES), 0.0))
            tree.leaves[0, leaf, k, VALUE] = growth.shrinkage * height
            store(new.slopes, (leaf * len(work.root) + k) * SLOPES, cast(slopes, f32(0)))
