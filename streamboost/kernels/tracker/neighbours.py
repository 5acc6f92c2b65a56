"""Finding recent records that resemble the one in hand.

Each column in focus has a ring of its recent values, quantised to whole numbers from 8 to 248 and scaled by the
column's importance. A squared gap then fits 16 bits, even if the subtraction wraps, so a distance costs three
instructions for 32 records. A ring is stored twice over, which makes every window one run. With a ring of 8, after
records 0 to 9:

    place     0  1  2  3  4  5  6  7  8  9  10 ...
    record    8  9  2  3  4  5  6  7  8  9   2 ...     the newest four end before place 10 % 8 + 8 = 10
    age                         4  3  2  1

The true 16 nearest would need a sort. Instead, records whose ages are equal modulo 16 form a bucket, and each bucket
gives its nearest. The very nearest is always among them, and most of the next few are.
"""

from typing import Any

import numpy as np

from streamboost.kernels.counters import Counters
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import MAX_WINDOW, RELATIVE, Scratch, TrackerArrays
from streamboost.kernels.simd import clip, f32, floats, full, group_sums, lane, load, saturating_add, store, u, where

NEAREST, STRIDE = 16, 128
UNIT = 40.0  # quantised steps in a standard deviation of the most important column
FARTHEST = 65_535
OFFSETS = np.arange(STRIDE, 0, -1, dtype=np.uint16)


@helper
def quantise(entry: Any, value: float, found_bin: int) -> Any:
    if entry.categorical:
        return np.uint16(found_bin)
    standard = (value - entry.centre) * entry.scale
    return np.uint16(128.5 + (0.0 if np.isnan(standard) else clip(standard, 3.0) * entry.closeness * UNIT))


@helper
def store_quantised(tracker: TrackerArrays, place: int, record_number: int, code: Any) -> None:
    at = u(record_number) % u(MAX_WINDOW)
    tracker.quantised[place, at] = tracker.quantised[place, at + u(MAX_WINDOW)] = code


@helper
def find_neighbours(counters: Counters, tracker: TrackerArrays, scratch: Scratch) -> tuple[Any, Any]:
    """The squared distance and the age of each bucket's nearest record.

    The window goes by STRIDE records at a time, and each lane keeps its nearest. The lanes then fold into NEAREST.
    """
    size, zeros = min(counters.tracker.window, counters.history.kept), full(np.uint16(0), STRIDE)
    newest, offsets = u(counters.history.learned) % u(MAX_WINDOW) + u(MAX_WINDOW), load(OFFSETS, 0, STRIDE)
    nearest, ages = zeros + FARTHEST, zeros + 1
    for passed in range(0, size, STRIDE):
        distances = zeros
        for place in range(u(RELATIVE), u(counters.tracker.n_focus)):
            entry = tracker.focus[place]
            if entry.closeness > 0:
                gaps = load(
                    tracker.quantised, place * u(tracker.quantised.shape[1]) + newest - u(passed + STRIDE), STRIDE
                )
                gaps = gaps - scratch.quantised[place]
                if entry.categorical:
                    squares = where(gaps == 0, zeros, zeros + int(2 * (entry.closeness * UNIT) ** 2))
                else:
                    squares = gaps * gaps
                distances = saturating_add(distances, squares)
        if passed + STRIDE > size:
            distances = where(offsets + passed > size, FARTHEST, distances)
        closer = distances < nearest
        nearest, ages = where(closer, distances, nearest), where(closer, offsets + passed, ages)
    store(scratch.buckets, 0, nearest)
    store(scratch.buckets, STRIDE, ages)
    best, best_ages = full(np.uint16(FARTHEST), NEAREST), full(np.uint16(1), NEAREST)
    for first in range(STRIDE - NEAREST, -1, -NEAREST):
        some = load(scratch.buckets, first, NEAREST)
        best, best_ages = (
            where(some < best, some, best),
            where(some < best, load(scratch.buckets, STRIDE + first, NEAREST), best_ages),
        )
    return floats(best), best_ages


@helper
def weigh_neighbours(distances: Any) -> tuple[Any, Any]:
    """Two sets of weights: one that falls gently with distance, and one that the very nearest dominate."""
    least = lane(distances, 0)
    for bucket in range(NEAREST):
        least = min(least, lane(distances, bucket))
    spread = lane(group_sums(distances, 1), 0) / NEAREST - least + 1
    ones = full(f32(1), NEAREST)
    broad = ones / (ones + (distances - least) * (5 / spread))
    sharp = ones * (least + 1) / (distances + 1)
    return broad * broad, sharp * sharp
