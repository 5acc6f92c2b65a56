"""Labels that come in bursts are no outage."""

import random

import pytest

from tests.model.test_join import HOUR, START, Player


def bursts(sizes, rate=1.0, gap=0.01):
    """Each size is of some records, which their labels then follow."""
    events, draw, first = [], random.Random(0), 0
    for size in sizes:
        numbers, first = range(first, first + size), first + size
        events += [(START + gap * n, n, None) for n in numbers]
        events += [(START + gap * first, n, n % 2) for n in numbers if draw.random() < rate]
    return events


@pytest.mark.parametrize("rate", [1, 0.2])
@pytest.mark.parametrize("sizes", [[500] * 12, [5000] * 4, [400, 900, 350, 800, 600], [1] * 600 + [250, 500, 1000]])
def test_bursts_raise_no_alarm(sizes, rate):
    assert not Player(HOUR).play(bursts(sizes, rate)).alarms


@pytest.mark.parametrize(("size", "gap", "within"), [(500, 0.01, 2000), (5000, 100, 4000)])
def test_bursts_that_stop_do(size, gap, within):
    """After three bursts' worth of records, or a day and a half, from when their labels are due."""
    silence = [(START + gap * n, n, None) for n in range(size, size + within)]
    assert Player(1000 * HOUR).play(bursts([size], gap=gap) + silence).alarms
