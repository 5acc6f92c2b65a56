"""When a source's items arrive: read in advance on a second thread, or slowed to a chosen rate."""

import queue
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from typing import TypeVar

from streamboost.sources.batch import Batch, Position, empty_batch

Item = TypeVar("Item")
QUIET_SECONDS = 0.2  # without a batch, after which a source counts as quiet
BATCHES_A_SECOND = 20  # at a chosen rate


def prefetch(
    items: Iterable[Item], depth: int, timeout: float, linger: float = 0
) -> Generator[Item | None, None, None]:
    """The same items, up to `depth` of them queued, and None each time that `timeout` seconds pass without one.

    Closing this waits only `linger` seconds for the thread, since nothing can interrupt a read from a silent pipe.
    """
    ready: queue.Queue[Item | Exception] = queue.Queue(depth)
    abandoned, end = threading.Event(), StopIteration()

    def hand_on(item: Item | Exception) -> bool:
        while not abandoned.is_set():
            with suppress(queue.Full):
                ready.put(item, timeout=timeout)
                return True
        return False

    def fill() -> None:
        try:
            if all(map(hand_on, items)):
                hand_on(end)
        except Exception as error:
            hand_on(error)

    thread = threading.Thread(target=fill, daemon=True)
    thread.start()
    try:
        while True:
            item = None
            with suppress(queue.Empty):
                item = ready.get(timeout=timeout)
            if item is end:
                return
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        abandoned.set()
        thread.join(linger)


def prefetch_batches(batches: Iterable[Batch], position: Position) -> Generator[Batch, None, None]:
    """So that parsing overlaps learning. Empty batches come while none is ready, so that their reader can stop."""
    with closing(prefetch(batches, 1, QUIET_SECONDS, linger=1)) as ready:
        for batch in ready:
            position = batch.position if batch else position
            yield batch or empty_batch(position)


def paced(batches: Iterable[Batch], rate: float) -> Generator[Batch, None, None]:
    due = time.monotonic()
    for batch in batches:
        time.sleep(max(0.0, due - time.monotonic()))
        # Time lost to a pause, such as the first compile, is not made up in a burst.
        due = max(due, time.monotonic() - 1 / BATCHES_A_SECOND) + batch.size / rate
        yield batch
