"""Reads a source on a second thread, so that parsing overlaps learning."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from streamboost.batch import Batch, Origin, Position, Source

PATIENCE = 0.2  # seconds without a batch after which the source counts as quiet


def empty_batch(position: Position) -> Batch:
    return Batch({}, 0, lambda row: Origin("", b""), position)


@dataclass
class ReadAhead:
    """A source that stays two batches ahead of its reader, and yields empty ones while a pipe is silent."""

    source: Source

    def read(self, position: Position) -> Iterator[Batch]:
        ready: queue.Queue[Batch | Exception | None] = queue.Queue(maxsize=1)
        abandoned = threading.Event()

        def hand_on(item: Batch | Exception | None) -> bool:
            while not abandoned.is_set():
                with suppress(queue.Full):
                    ready.put(item, timeout=PATIENCE)
                    return True
            return False

        def fill(batches: Iterator[Batch]) -> None:
            try:
                if all(map(hand_on, batches)):
                    hand_on(None)
            except Exception as error:
                hand_on(error)

        # A daemon, because nothing can interrupt a read from a silent pipe.
        thread = threading.Thread(target=fill, args=(self.source.read(position),), daemon=True)
        thread.start()
        try:
            while True:
                try:
                    item = ready.get(timeout=PATIENCE)
                except queue.Empty:
                    item = empty_batch(position)
                if item is None:
                    return
                if isinstance(item, Exception):
                    raise item
                position = item.position
                yield item
        finally:
            abandoned.set()
            thread.join(5 * PATIENCE)
