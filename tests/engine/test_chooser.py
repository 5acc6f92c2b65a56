import pytest

from streamboost.engine.chooser import FLOOR, Chooser
from streamboost.engine.timeline import Proposal


def share_of_second(chooser, gains, trust=1.0):
    turns = []
    for _ in range(1100):
        turns.append(chooser.turn())
        promised = chooser.turn(1)
        chooser.record(Proposal(0, gains[turns[-1]], 1.0, True), trust)
        assert chooser.turn() == promised
    return sum(turns[100:]) / 1000


def test_turns_follow_the_gain_for_each_unit_of_work():
    first, second = 2 + FLOOR, (3 + FLOOR) / 4
    assert share_of_second(Chooser([1, 4], (0, 1)), [2, 3]) == pytest.approx(second / (first + second), abs=0.01)


def test_a_kind_that_loses_is_still_tried_and_one_that_wins_is_capped():
    assert share_of_second(Chooser([1, 4], (0.05, 0.25)), [1, -2]) == pytest.approx(0.05, abs=0.01)
    assert share_of_second(Chooser([1, 4], (0.05, 0.25)), [0, 5]) == pytest.approx(0.25, abs=0.01)
    assert share_of_second(Chooser([1, 4], (0.05, 0.25)), [0, 5], trust=0.0) == 0
