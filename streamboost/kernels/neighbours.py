"""Finding recent records that resemble the one in hand.

Each column in focus has a ring of recent values as 16-bit marks, scaled by the column's importance, so that a squared
distance costs three instructions for 32 records. A ring is stored twice over, which makes every window one run.
"""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import floats, full, group_sums, lane, load, saturating_add, store, where
from streamboost.kernels.layout import MAX_WINDOW, RELATIVE, Desk, Tracker
from streamboost.kernels.numerics import clip, f32, u

NEAREST, STRIDE = 16, 128
UNIT = 40.0  # marks in a standard deviation of the most important column
FARTHEST = 65_535
AGES = np.arange(STRIDE, 0, -1, dtype=np.uint16)


@helper
def mark_of(entry: Any, value: float, found_bin: int) -> Any:
    if entry.categorical:
        return np.uint16(found_bin)
    standard = (value - entry.centre) * entry.scale
    return np.uint16(128.5 + (0.0 if np.isnan(standard) else clip(standard, 3.0) * entry.closeness * UNIT))


@helper
def store_mark(tracker: Tracker, place: int, record_number: int, mark: Any) -> None:
    at = u(record_number) % u(MAX_WINDOW)
    tracker.marks[place, at] = tracker.marks[place, at + u(MAX_WINDOW)] = mark


@helper
def find_neighbours(clock: Any, tracker: Tracker, desk: Desk) -> tuple[Any, Any]:
    """Deal the window's records into NEAREST hands, and take the nearest of each, which needs no sorting.

    Returns their squared distances, and how many records ago each one came.
    """
    size, blank = min(clock.window, clock.kept), full(np.uint16(0), STRIDE)
    newest, ages = u(clock.learned) % u(MAX_WINDOW) + u(MAX_WINDOW), load(AGES, 0, STRIDE)
    nearest, backs = blank + FARTHEST, blank + 1
    for passed in range(0, size, STRIDE):
        distances = blank
        for place in range(u(RELATIVE), u(clock.n_focus)):
            entry = tracker.focus[place]
            if entry.closeness > 0:
                gaps = load(tracker.marks, place * u(tracker.marks.shape[1]) + newest - u(passed + STRIDE), STRIDE)
                gaps = gaps - desk.marks[place]
                if entry.categorical:
                    squares = where(gaps == 0, blank, blank + int(2 * (entry.closeness * UNIT) ** 2))
                else:
                    squares = gaps * gaps
                distances = saturating_add(distances, squares)
        if passed + STRIDE > size:
            distances = where(ages + passed > size, FARTHEST, distances)
        closer = distances < nearest
        nearest, backs = where(closer, distances, nearest), where(closer, ages + passed, backs)
    store(desk.hands, 0, nearest)
    store(desk.hands, STRIDE, backs)
    best, best_backs = full(np.uint16(FARTHEST), NEAREST), full(np.uint16(1), NEAREST)
    for first in range(STRIDE - NEAREST, -1, -NEAREST):
        some = load(desk.hands, first, NEAREST)
        best, best_backs = (
            where(some < best, some, best),
            where(some < best, load(desk.hands, STRIDE + first, NEAREST), best_backs),
        )
    return floats(best), best_backs


@helper
def weigh_neighbours(distances: Any) -> tuple[Any, Any]:
    """Two sets of weights: one that falls gently with distance, and one that the very nearest dominate."""
    least = lane(distances, 0)
    for hand in range(NEAREST):
        least = min(least, lane(distances, hand))
    spread = lane(group_sums(distances, 1), 0) / NEAREST - least + 1
    ones = full(f32(1), NEAREST)
    broad = ones / (ones + (distances - least) * (5 / spread))
    sharp = ones * (least + 1) / (distances + 1)
    return broad * broad, sharp * sharp
