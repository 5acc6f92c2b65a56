"""Holds back Ctrl-C while a model changes."""

# The public `signal` module wraps these two functions in enum look-ups, which cost more than a small batch.
from _signal import SIGINT, getsignal, signal
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")
_held_back: list[FrameType | None] = []


def _hold_back(_: int, frame: FrameType | None) -> None:
    _held_back.append(frame)


def is_interrupted() -> bool:
    """Whether a SIGINT is being held back. Long work whose result can be thrown away may give up early."""
    return bool(_held_back)


def uninterrupted(change: Callable[..., Result], *arguments: object) -> Result:
    """Call `change`, and only then act on a SIGINT that came meanwhile."""
    handler = getsignal(SIGINT)
    try:
        interruptible = callable(handler) and signal(SIGINT, _hold_back)
    except ValueError:  # only the main thread gets signals
        interruptible = False
    if not interruptible:
        return change(*arguments)
    try:
        return change(*arguments)
    finally:
        signal(SIGINT, handler)
        if _held_back:
            frame = _held_back[-1]
            _held_back.clear()
            handler(SIGINT, frame)
