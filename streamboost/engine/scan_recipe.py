"""The numbers of a scan, where n is the size of the fit buffer. Each was chosen by measurement, for all data."""

import math

from streamboost.engine import recipe
from streamboost.kernels.layout import GROUP, OneOutput
from streamboost.kernels.splitting import Growth
from streamboost.losses import Loss
from streamboost.options import Options

USUAL_TREES = 340
# The gate chooses between these. Simple, noisy data so gets many shallow trees, which fit less of the noise.
DEPTHS, SHALLOW_SHARE = (24, 4), (0.1, 0.9)
HISTOGRAM_SHARE = 0.05  # of the memory, which the rows and the trees leave


def most_trees(options: Options, n_outputs: int) -> int:
    """A fixed λ may be small, and then needs as many trees as it takes."""
    usual = max(int(USUAL_TREES * options.effort * max(options.effort, 1) ** 0.1), 16) * options.trees_per_proposal
    wanted = 5000 if options.recipe == "paper" or options.shrinkage else usual
    return recipe.max_trees(options.memory_mb, n_outputs, wanted)


def thoroughness(options: Options, most: int) -> float:
    """From 1 to 4. Effort above 1 buys smaller steps, as far as the memory has room for more trees."""
    return 1.0 if options.recipe == "paper" else max(min(options.effort, (most / USUAL_TREES) ** 1.5), 1.0)


def shrinkage(options: Options, n: int, careful: bool, most: int, used: float) -> float:
    """`used` is the share of the `most` trees that it has. A table that needs them all gets longer steps."""
    usual = min(0.12 * (n / 10_000) ** 0.2, 0.17) * (0.4 if careful else 1)
    if options.shrinkage or options.recipe == "paper":
        return options.shrinkage or usual
    scarcity = max(USUAL_TREES / most, 1)  # the last of few trees must each do more
    return usual * scarcity ** (0.5 * used**2) * thoroughness(options, most) ** (used**1.5 - 0.65)


def patience(thoroughness: float) -> int:
    """ΔJ is consistently negative when so many in a row add up to less than nothing."""
    return round(20 * thoroughness**0.6)


def last_stretch(validation_share: float, thoroughness: float) -> tuple[float, float]:
    """For when the validation rows are given back: the shares of the most trees, and of the sum of λ by then."""
    stretch = 0.125 * thoroughness * min(validation_share / 0.1, 1)
    return min(0.8 * stretch, 0.15), stretch


def columns_to_search(options: Options, n_usable: int, thoroughness: float) -> int:
    """With smaller steps, each tree of a wide table can look at fewer columns, which makes the trees less alike."""
    usual = recipe.columns_to_search(options, n_usable, 32)
    return min(usual, round(GROUP + (usual - GROUP) / math.sqrt(thoroughness)))


def sample_size(n: int, careful: bool) -> float:
    return min(0.7 * n, min(8000 + 0.27 * n, 120_000) * (3 if careful else 1))


def growth(options: Options, loss: Loss, n: int, n_columns: int, *, seed: int, depth: int, step: float) -> Growth:
    n_bins, paper = 64 if n < 20_000 else 128, options.recipe == "paper"
    # Two trees may grow at once, and a bin has 2 or 8 channels of float32.
    leaf_bytes = 2 * (n_columns + GROUP) * n_bins * (8 if isinstance(loss.traits.outputs, OneOutput) else 32)
    room = HISTOGRAM_SHARE * options.memory_mb * recipe.MEBIBYTE / leaf_bytes
    n_leaves = 0 if paper else min(max(room, math.sqrt(n) / 2), math.sqrt(n))
    usual = recipe.growth(options, loss, seed=seed, n_bins=n_bins, n_leaves=n_leaves, shrinkage=step, thorough=True)
    # A large table has more leaves, and so more that fit only noise.
    return usual if paper else usual._replace(max_depth=depth, l2=usual.l2 * min(max(n / 50_000, 0.5), 4))


def holdouts(options: Options, size: int, shows_total: bool) -> tuple[int, int]:
    """The numbers of reserved and of validation rows. It takes more of those to show the total of rare labels."""
    n_reserved = min(size // 25, 20_000) if size >= 200 else 0
    if options.recipe == "paper":
        return n_reserved, 0
    if options.validation_fraction:
        return n_reserved, int(options.validation_fraction * size)
    return n_reserved, min(max(size // 10, min(size // 3, 30)), 30_000) * (2 if shows_total else 1)
