"""Finding recent records that resemble the one in hand."""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import floats, full, group_sums, lane, load, store, where
from streamboost.kernels.layout import Array, Grid, Rows
from streamboost.kernels.numerics import f32, u

NEAREST = 16


@helper
def find_neighbours(
    clock: Any, grid: Grid, focus: Array, rows: Rows, bins: Array, distances: Array, at: int
) -> tuple[Any, Any]:
    """Deal the window's rows into NEAREST hands, and take the nearest of each, which needs no sorting.

    Distances are between bins, so scales and outliers do not matter. Returns them, and how far back each hand's last
    card must be counted from the end.
    """
    stride, size = u(rows.bins.shape[1]), min(clock.window, clock.kept) // NEAREST * NEAREST
    first, blank = u(clock.end - size), full(f32(0), NEAREST)
    for place in range(u(0), u(size), u(NEAREST)):
        store(distances, place, blank)
    for entry in focus[: clock.n_focus]:
        column, closeness = u(entry.column), entry.closeness
        own, start = f32(bins[column, u(at)]), column * stride + first
        if closeness > 0 and grid.categorical[column]:
            for place in range(u(0), u(size), u(NEAREST)):
                same, so_far = floats(load(rows.bins, start + place, NEAREST)) == own, load(distances, place, NEAREST)
                store(distances, place, where(same, so_far, so_far + closeness))
        elif closeness > 0:
            for place in range(u(0), u(size), u(NEAREST)):
                gap = floats(load(rows.bins, start + place, NEAREST)) - own
                store(distances, place, load(distances, place, NEAREST) + gap * gap * closeness)
    nearest, backs = blank + np.inf, blank + NEAREST
    for back in range(NEAREST, size + 1, NEAREST):
        aged = (load(distances, size - back, NEAREST) + clock.k[17]) * (1 + clock.k[18] * back / 1024)
        backs, nearest = where(aged < nearest, back, backs), where(aged < nearest, aged, nearest)
    return nearest, backs


@helper
def weigh_neighbours(clock: Any, distances: Any) -> tuple[Any, Any]:
    """Two sets of weights: one that falls gently with distance, and one that the very nearest dominate."""
    least = lane(distances, 0)
    for hand in range(NEAREST):
        least = min(least, lane(distances, hand))
    spread = lane(group_sums(distances, 1), 0) / NEAREST - least + 1e-9
    ones = full(f32(1), NEAREST)
    broad = ones / (ones + (distances - least) * (clock.k[2] / spread))
    sharp = ones * (least + 1e-3 * spread) / (distances + 1e-3 * spread)
    return broad * broad, sharp * sharp * sharp
