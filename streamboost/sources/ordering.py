"""The order of events, which a few wrong timestamps cannot disturb."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from streamboost.model.events import LOOKAHEAD, turns
from streamboost.sources.batch import Batch


def in_turn(
    batches: Iterator[Batch], read_times: Callable[[Batch], np.ndarray], past: list[float], is_live: bool
) -> Iterator[Batch]:
    """Give a file's batches their times and turns. Each waits for later times, unless a live file is quiet.

    Rows that are known have had their turn. They get none, and their times hurry no others.
    """
    held = deque[Batch]()
    for batch in chain(batches, [None]):
        if batch is not None:
            batch.times = np.full(batch.size, np.nan) if batch.is_known else read_times(batch)
            held.append(batch)
        is_all = batch is None or (is_live and not batch.size)
        while held and (is_all or sum(each.size for each in held) - held[0].size >= LOOKAHEAD):
            first = held.popleft()
            if not first.is_known:
                times = np.concatenate([first.times, *(each.times[:LOOKAHEAD] for each in held)])
                first.turns = turns(times, np.array(past))[: first.size]
                past[:] = [*past, *first.times[-LOOKAHEAD:].tolist()][-LOOKAHEAD:]
            yield first
