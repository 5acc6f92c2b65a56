"""Locks that a fork waits for. The child has no other thread to finish a change, so it must inherit none half made."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from itertools import chain, count

# The hooks before a fork run last registered first. A thread that holds a model may yet need the locks that these
# modules' hooks take, so they are registered before ours.
import logging  # noqa: F401  # isort: skip
import streamboost.engine  # noqa: F401  # isort: skip

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_registry, _forking = threading.RLock(), threading.RLock()
_held: list[threading.RLock] = []  # by the thread that is forking


def fork_safe_lock() -> threading.RLock:
    lock = threading.RLock()
    with _registry:
        _locks.add(lock)
    return lock


def _hold_all() -> None:
    """A thread that holds one model may be waiting for another. So on meeting a busy lock, let go and begin with it."""
    busy: list[threading.RLock] = []
    for attempt in count(1):
        _forking.acquire()
        _held.append(_forking)
        for lock in chain(busy[::-1], _all_locks()):
            if not lock.acquire(timeout=0.05 * attempt):
                busy.append(lock)
                break
            _held.append(lock)
        else:
            return
        _release_all()
        time.sleep(0.01)  # another thread that forks may be the one that holds it


def _all_locks() -> Iterator[threading.RLock]:
    """New models are held off last, since a thread may be making one while it holds another."""
    with _registry:
        locks = list(_locks)
    yield from locks
    yield _registry
    yield from list(_locks)


def _release_all() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
