"""Reads a source on a second thread, so that parsing overlaps learning."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress

from streamboost.sources.batch import Batch, Position
from streamboost.sources.text import quiet_batch

PATIENCE = 0.2  # seconds without a batch after which the source counts as quiet


def read_ahead(batches: Iterator[Batch], position: Position) -> Generator[Batch, None, None]:
    """The same batches, up to two in advance, and empty ones while none is ready so that the reader can stop."""
    ready: queue.Queue[Batch | Exception | None] = queue.Queue(maxsize=1)
    abandoned = threading.Event()

    def hand_on(item: Batch | Exception | None) -> bool:
        while not abandoned.is_set():
            with suppress(queue.Full):
                ready.put(item, timeout=PATIENCE)
                return True
        return False

    def fill() -> None:
        try:
            if all(map(hand_on, batches)):
                hand_on(None)
        except Exception as error:
            hand_on(error)

    thread = threading.Thread(target=fill, daemon=True)  # nothing can interrupt a read from a silent pipe
    thread.start()
    try:
        while True:
            try:
                item = ready.get(timeout=PATIENCE)
            except queue.Empty:
                item = quiet_batch(position)
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            position = item.position
            yield item
    finally:
        abandoned.set()
        thread.join(5 * PATIENCE)
