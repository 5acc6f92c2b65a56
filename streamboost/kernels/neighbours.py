"""Finding recent records that resemble the one in hand."""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import floats, full, group_sums, lane, load, where
from streamboost.kernels.layout import Array, Grid, Rows
from streamboost.kernels.numerics import f32, u

NEAREST = 16


@helper
def find_neighbours(clock: Any, grid: Grid, focus: Array, rows: Rows, bins: Array, at: int) -> tuple[Any, Any]:
    """Deal the window's rows into NEAREST hands, and take the nearest of each, which needs no sorting.

    Distances are between bins, so scales and outliers do not matter. Returns them, and how far back each hand's last
    card must be counted from the end.
    """
    nearest, backs = full(f32(np.inf), NEAREST), full(f32(0), NEAREST)
    stride, size = u(rows.bins.shape[1]), min(clock.window, clock.kept)
    for back in range(2 * NEAREST, size + 1, 2 * NEAREST):
        older = newer = full(f32(0), NEAREST)
        for place in range(u(clock.n_near)):
            column, closeness = u(focus[place].column), focus[place].closeness
            first, own = column * stride + u(clock.end - back), f32(bins[column, u(at)])
            old_gap = floats(load(rows.bins, first, NEAREST)) - own
            new_gap = floats(load(rows.bins, first + u(NEAREST), NEAREST)) - own
            if grid.categorical[column]:
                older, newer = (
                    where(old_gap == 0, older, older + closeness),
                    where(new_gap == 0, newer, newer + closeness),
                )
            else:
                older, newer = older + old_gap * old_gap * closeness, newer + new_gap * new_gap * closeness
        backs, nearest = where(newer < nearest, back - NEAREST, backs), where(newer < nearest, newer, nearest)
        backs, nearest = where(older < nearest, back, backs), where(older < nearest, older, nearest)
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
