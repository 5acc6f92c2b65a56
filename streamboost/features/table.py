"""The two stores that outlive records: each key's history, and the linear model's weights."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, plain, require, restore
from streamboost.kernels.features.layout import ENTRY, WAYS, Table
from streamboost.kernels.features.table import move_entries
from streamboost.kernels.layout import Array

TABLE_SHARE, WEIGHTS_SHARE = 0.45, 1 / 16  # of memory_mb
FIRST_BUCKETS = 64
MAX_WEIGHTS = 2**26
Stores = tuple[Table, Array]


def max_entries(memory_mb: int) -> int:
    return int(TABLE_SHARE * (memory_mb << 20)) // (ENTRY.itemsize + 8)


def empty_table(size: int) -> Table:
    return Table(np.zeros(size, np.uint64), np.zeros(size, ENTRY))


def first_table(memory_mb: int) -> Table:
    """Of a small size from which doubling leads to nearly the largest."""
    buckets = max_entries(memory_mb) // WAYS
    return empty_table(WAYS * (buckets >> max(buckets.bit_length() - FIRST_BUCKETS.bit_length(), 0)))


def rehashed(table: Table, size: int) -> Table:
    move_entries(table, new := empty_table(size))
    return new


def empty_weights(memory_mb: int) -> Array:
    """Pages that are never touched take no memory."""
    most = min(int(WEIGHTS_SHARE * (memory_mb << 20)) // 8, MAX_WEIGHTS)
    return np.zeros((1 << (most.bit_length() - 1), 2), np.float32)


def of_groups(table: Table, numbers: list[int]) -> Array:
    """A mask of these groups' entries."""
    return np.isin(table.keys.astype(np.uint8), np.add(numbers, 1))


def copy_stores(table: Table, weights: Array, left_out: list[int]) -> Stores:
    """What saving and restoring them would give, in a third of the time."""
    keys = np.where(of_groups(table, left_out), np.uint64(0), table.keys) if left_out else table.keys
    copied, used = np.zeros(weights.shape, weights.dtype), np.flatnonzero(weights.view(np.uint64))
    copied[used] = weights[used]
    return rehashed(table._replace(keys=keys), len(keys)), copied


def stores_to_arrays(table: Table, weights: Array, left_out: list[int]) -> Arrays:
    """Only what is in use, so that a small model has a small file. Some groups' keys may be `left_out`."""
    places, used = np.flatnonzero(~of_groups(table, [-1, *left_out])), np.flatnonzero(weights.view(np.uint64))
    arrays = {"sizes": np.array([len(table.keys), len(weights)]), "keys": table.keys[places].view(np.int64)}
    arrays |= {"weights": weights[used], "weight_places": used.astype(np.int32)}
    return arrays | plain({"entries": table.entries[places]})


def restore_stores(saved: Mapping[str, Array], memory_mb: int) -> Stores:
    n_keys, n_used, sizes = length_of(saved, "keys", 1), length_of(saved, "weight_places", 1), np.zeros(2, np.int64)
    kept, used, values = empty_table(n_keys), np.zeros(n_used, np.int32), np.zeros((n_used, 2), np.float32)
    views = {"sizes": sizes, "keys": kept.keys.view(np.int64), "entries": kept.entries}
    restore(views | {"weights": values, "weight_places": used}, saved)
    n_entries, n_weights = sizes.tolist()
    require(0 < n_entries <= 64 * (max_entries(memory_mb) + n_keys) and n_entries % WAYS == 0, "the table does not fit")
    buckets = ((kept.keys >> 32) * np.uint64(n_entries // WAYS)) >> 32
    require(np.bincount(buckets.astype(np.intp)) <= WAYS, "a bucket of the table is overfull")
    require(0 <= n_weights <= MAX_WEIGHTS and n_weights.bit_count() <= 1, "the weights do not fit")
    require((used >= 0) & (used < n_weights) & (values[:, 1] >= 0), "a weight is out of range")
    weights = np.zeros((n_weights, 2), np.float32)
    weights[used] = values
    return rehashed(kept, n_entries), weights
