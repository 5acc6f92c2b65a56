import threading
from itertools import count

import pytest

from streamboost.sources.prefetch import prefetch


def test_items_keep_their_order_and_an_error_comes_after_them():
    def failing():
        yield from range(5)
        raise KeyError("late")

    items = prefetch(failing(), 2, 60)
    assert [next(items) for _ in range(5)] == list(range(5))
    with pytest.raises(KeyError, match="late"):
        next(items)


def test_silence_gives_none_and_loses_nothing():
    may_go_on = threading.Event()
    items = prefetch((each for each in "ab" if may_go_on.wait()), 1, 0.01)
    assert next(items) is None
    may_go_on.set()
    assert list(filter(None, items)) == ["a", "b"]


def test_closing_ends_the_thread():
    items = prefetch((threading.current_thread() for _ in count()), 1, 0.01, linger=60)
    thread = next(filter(None, items))
    items.close()
    assert not thread.is_alive()
