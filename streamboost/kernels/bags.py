"""Bootstrap samples of a proposal's rows, and the scores of those rows out of bag."""

from streamboost.kernels.forest import sweep
from streamboost.kernels.jit import kernel
from streamboost.kernels.layout import CHUNK, VALUE, Array, FitSample, Forest
from streamboost.kernels.simd import f32, u, uniform

NEVER_DRAWN = 0.36787944117144233  # 1 / e


@kernel
def draw_counts(seed: int, counts: Array) -> None:
    """How often each of the (rows, bags) is drawn. In a large bootstrap sample that is a Poisson count with mean 1.

    A row that every bag has drawn would have no score out of bag, so one of them leaves it out.
    """
    n_bags = counts.shape[1]
    for row in range(len(counts)):
        is_ever_out = False
        for bag in range(n_bags):
            draw, count, chance = uniform(seed, row * (n_bags + 1) + bag), 0, NEVER_DRAWN
            for more in range(1, 8):
                draw -= chance
                count, chance = count + (draw > 0), chance / more
            counts[row, bag] = count
            is_ever_out |= count == 0
        if not is_ever_out:
            counts[row, int(uniform(seed, row * (n_bags + 1) + n_bags) * n_bags)] = 0


@kernel
def fill_bag(sample: FitSample, width: int, counts: Array, which: int, bag: FitSample) -> int:
    """Copy the rows that one bag has drawn, each weighted by its count. Returns how many they are."""
    size = u(0)
    for row in range(u(len(counts))):
        count = f32(counts[row, which])
        bag.rows[size], bag.weights[size] = sample.rows[row], count * sample.weights[row]
        for k in range(u(width)):
            bag.gradients[size * u(width) + k] = count * sample.gradients[row * u(width) + k]
            bag.hessians[size * u(width) + k] = count * sample.hessians[row * u(width) + k]
        size += u(count > 0)
    return int(size)


@kernel
def leave_out_of_bag(
    trees: Forest, rows: Array, counts: Array, bins: Array, begin: int, sums: Array, found: Array
) -> None:
    """Turn the average of all trees into that of the trees which never saw the row, for each of the rising `rows`.

    `sums` begins at row `begin`, and has had every tree added. Each tree holds its share of the average already:

        counts of a row     2     0     1     0
        leaf's value       0.9   0.1   0.5   0.2      the sum has gained 1.7
        correction         -1    +1    -1    +1       and now has 0.6, which is (0.1 + 0.2) * 4 / 2
    """
    at, n_bags = 0, counts.shape[1]
    while at < len(rows):
        first = int(rows[at])
        for tree in range(n_bags):
            sweep(trees, tree, bins, first, found, tree * CHUNK)
        while at < len(rows) and rows[at] < first + CHUNK:
            n_out, row = 0, int(rows[at])
            for tree in range(n_bags):
                n_out += counts[at, tree] == 0
            for tree in range(n_bags):
                correction, leaf = f32((counts[at, tree] == 0) * n_bags / n_out - 1), found[tree, row - first]
                for k in range(u(sums.shape[1])):
                    sums[u(row - begin), k] += correction * trees.leaves[tree, leaf, k, VALUE]
            at += 1
