"""The order of events, which a few wrong timestamps cannot disturb."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from streamboost.sources.batch import Batch

LOOKAHEAD = 200  # events that can show an earlier one to be out of turn


def turns(times: np.ndarray, past: np.ndarray) -> np.ndarray:
    """When each event of a sequence that should be sorted takes its turn. `past` has the times just before these.

    An event's turn is the earliest of its own time and the next LOOKAHEAD, so a time far ahead holds nothing back.
    A time far behind, or a missing one, goes at once and hurries nothing:

        times  10  11  9000  12   0  13
        turns  10  11    12  12   0  13
    """
    if (times[1:] >= times[:-1]).all() and not np.isnan(times[:1]).any():
        return times
    from scipy.ndimage import median_filter, minimum_filter1d  # slow to import

    known = np.nan_to_num(np.concatenate([np.full(LOOKAHEAD, np.nan), past, times]), nan=-np.inf, neginf=-np.inf)
    usual = median_filter(known, LOOKAHEAD + 1, origin=LOOKAHEAD // 2)[-len(times) :]
    own = known[-len(times) :]
    witnesses = np.where((own < usual) | np.isnan(times), np.inf, own)
    return np.minimum(own, minimum_filter1d(witnesses, LOOKAHEAD + 1, mode="nearest", origin=-(LOOKAHEAD // 2)))


def in_turn(
    batches: Iterator[Batch], read_times: Callable[[Batch], np.ndarray], past: list[float], is_live: bool
) -> Iterator[Batch]:
    """Give a file's batches their times and turns. Each waits for later times, unless a live file is quiet."""
    held = deque[Batch]()
    for batch in chain(batches, [None]):
        if batch is not None:
            batch.times = read_times(batch)
            held.append(batch)
        is_all = batch is None or (is_live and not batch.size)
        while held and (is_all or sum(each.size for each in held) - held[0].size >= LOOKAHEAD):
            first = held.popleft()
            times = np.concatenate([first.times, *(each.times[:LOOKAHEAD] for each in held)])
            first.turns = turns(times, np.array(past))[: first.size]
            past[:] = [*past, *first.times[-LOOKAHEAD:].tolist()][-LOOKAHEAD:]
            yield first
