"""The numbers of the recipe, and of its memory. Each was chosen by measurement, and one set serves all data."""

import functools
import math

from streamboost.engine.arrays import padded_outputs
from streamboost.kernels.drift import HALF_LATE
from streamboost.kernels.layout import GROUP, MAX_LEAVES, MAX_WINDOW, TERMS
from streamboost.kernels.splitting import Growth
from streamboost.losses import Loss
from streamboost.options import Options

MIN_BLOCK, MAX_ROUNDS = 8, 2


def seed_of(options: Options, round_number: int) -> int:
    """A round may use this seed and the seven after it."""
    return (options.seed * 1_000_003 + 8 * round_number + 1) % 2**62


def columns_to_search(options: Options, n_usable: int, most: int) -> int:
    """Past `most`, the number grows slowly. Columns that have gained of late are likelier, so wide data stays cheap."""
    if options.recipe == "paper":
        return n_usable
    return min(max(round(0.65 * n_usable), min(n_usable, 2)), most + GROUP * int(math.sqrt(n_usable) / 6))


def gradient_focus(options: Options) -> float:
    return 0.0 if options.recipe == "paper" else 0.65


def growth(
    options: Options,
    loss: Loss,
    *,
    seed: int,
    n_bins: int,
    n_leaves: float,
    shrinkage: float,
    thorough: bool,
    caution: float = 0.0,
) -> Growth:
    traits, paper = loss.traits, options.recipe == "paper"
    return Growth(
        seed=seed,
        n_bins=n_bins,
        max_leaves=min(max(int(n_leaves), 8), MAX_LEAVES),
        max_depth=12 if thorough else 10,
        l2=(0.3 if traits.classifies and not thorough else 0.6) * traits.l2,
        min_gain=1e-3 if paper else 0.4 if thorough else 2.0,
        significance=0.0 if paper else 9.0 * (1 + 12 * caution),
        shrinkage=float(options.shrinkage or shrinkage / (1 + 1.2 * caution)),
        max_step=traits.max_step,
    )


# Streams, where n is the horizon.


def spacing(options: Options, n: int, learned: int, recent_gain: float) -> float:
    """Records per proposal: fewer on a short horizon, at the very start, and while proposals gain clearly."""
    urgency = (1 + min(500 / max(learned, 1), 3)) * 2 ** min(max(2 * recent_gain, -1), 1.5)
    return (n / 20 + 0.8 * math.sqrt(n) + 2) * (1 - 3000 / (n + 20_000)) / urgency / options.effort


def caution(n: int, lag: float) -> float:
    """From 0 to 1. Trees for late labels must hold what lasts, but on few rows they have still to learn anything."""
    return lag / (lag + HALF_LATE) * n / (n + 20_000)


def trust(n: int, lag: float) -> float:
    """From 0 to 1, in smooth increments. With late labels, they gain by following what will not last."""
    return n / (n + 300) / (1 + (lag / 100) ** 2)


def handover(n: int, caution: float) -> float:
    """On a long horizon the trees hold fine detail, which took long to learn and which no basis could take over."""
    return 0.35 * (1 - caution) * 3000 / (n + 3000)


def n_fresh(n: int) -> int:
    return max(16, int(0.03 * n))


def stability(n: int) -> float:
    """From 1 to 2. A long horizon means a steady stream, which pays for smaller steps fitted on more rows."""
    return 1 + min(n / 200_000, 1)


def step_factor(options: Options) -> float:
    """Fewer proposals must each do more."""
    return options.effort**-0.2


def sample_share(options: Options, n: int) -> float:
    return 1536 / n * min(options.effort, 1) ** 0.5 + 0.25 * stability(n) ** 1.4


def stream_trees(options: Options, learned: int) -> int:
    return max(int(96 * stability(learned) * options.effort**0.6), 16) * options.trees_per_proposal


def neighbour_window(options: Options, n_outputs: int) -> int:
    """Among many classes, each has fewer examples in a window."""
    usual = MAX_WINDOW // 2 if n_outputs == 1 else MAX_WINDOW
    return min(max(int(usual * options.effort**0.5), 128), MAX_WINDOW)


# How `memory_mb` is shared out.

MEBIBYTE = 2**20
COLUMN_BYTES = 12_000  # its edges, and the spare rows that pad it


def row_bytes(n_columns: int, n_outputs: int) -> int:
    """A row in the history, with its share of a proposal's scratch."""
    return 9 * n_columns + 17 + 4 * n_outputs + 40 + 10 * n_outputs


@functools.lru_cache
def max_rows(memory_mb: int, n_columns: int, n_outputs: int, share: float) -> int:
    free = memory_mb * MEBIBYTE - COLUMN_BYTES * n_columns
    return max(int(share * free) // row_bytes(n_columns, n_outputs), 32)


def max_unripe(memory_mb: int, slot_bytes: int) -> int:
    """Their arrays have as much again to spare."""
    return max(memory_mb * MEBIBYTE // 8 // slot_bytes, 256)


@functools.lru_cache
def max_trees(memory_mb: int, n_outputs: int, most: int) -> int:
    """Trees and their snapshots get a fifth of the memory, which binds only with many classes or a tiny budget."""
    tree_bytes = MAX_LEAVES * (5 * 48 + 4 * (TERMS + 4) * padded_outputs(n_outputs))
    return min(max(memory_mb * MEBIBYTE // 5 // tree_bytes, 16), most)
