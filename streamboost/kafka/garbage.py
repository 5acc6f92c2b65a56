"""Keeps Python's cycle collector out of the way of message batches."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_OBJECTS = 200_000  # more than the messages in flight amount to


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Messages die by reference count. At the usual threshold they first grow old and set off full collections."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], YOUNG_OBJECTS), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
