"""Turns SIGINT and SIGTERM into a request to stop between two batches."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_on_signals(stop: threading.Event | None = None) -> Iterator[threading.Event]:
    """The first signal sets the event. A second one acts as it usually does, which loses only unsaved work."""
    event = stop or threading.Event()
    # Python delivers signals to the main thread alone. Other threads pass an event of their own.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request_stop(*_: object) -> None:
        restore()
        event.set()

    for number in numbers:
        signal.signal(number, request_stop)
    try:
        yield event
    finally:
        restore()
