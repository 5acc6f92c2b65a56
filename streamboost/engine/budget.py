"""How `memory_mb` is shared out."""

from streamboost.engine.arrays import padded_outputs
from streamboost.kernels.layout import MAX_LEAVES, TERMS
from streamboost.options import Options

MEBIBYTE = 2**20
COLUMN_BYTES = 12_000  # its edges, and the spare rows that pad it


def row_bytes(n_columns: int, n_outputs: int) -> int:
    """A row in the history, with its share of a proposal's scratch."""
    return 9 * n_columns + 17 + 4 * n_outputs + 40 + 10 * n_outputs


def max_rows(options: Options, n_columns: int, n_outputs: int, share: float) -> int:
    free = options.memory_mb * MEBIBYTE - COLUMN_BYTES * n_columns
    return max(int(share * free) // row_bytes(n_columns, n_outputs), 32)


def max_trees(options: Options, n_outputs: int, most: int) -> int:
    """Trees and their snapshots get a fifth of the memory, which binds only with many classes or a tiny budget."""
    tree_bytes = MAX_LEAVES * (5 * 48 + 4 * (TERMS + 4) * padded_outputs(n_outputs))
    return min(max(options.memory_mb * MEBIBYTE // 5 // tree_bytes, 16), most)
