import numpy as np
import pytest

from streamboost.engine.timeline import MAX_COLUMNS, MAX_MILESTONES, RECENT, Proposal, Timeline
from streamboost.errors import ModelFileError

COLUMNS = 40
GRID = {"grid.categorical": np.zeros(COLUMNS, bool)}


def live(timeline, numbers):
    """Proposal n is at record 10 n, and is accepted if n is a multiple of 3. An alarm precedes every fifth."""
    for n in numbers:
        if n % 5 == 0:
            timeline.add_alarm(10 * n)
        timeline.add_proposal(Proposal(10 * n, n / 7, 0.5, n % 3 == 0), np.roll(np.arange(COLUMNS, dtype=float), n))
    return timeline


def test_the_marks_are_bounded_and_span_the_whole_run():
    timeline = live(Timeline(), range(20_000))
    assert MAX_MILESTONES // 2 < len(timeline.milestones) <= MAX_MILESTONES
    for n, mark in zip(range(0, 20_000, timeline.stride), timeline.milestones, strict=True):
        assert (mark.proposal.position, mark.n_accepted, mark.n_alarms) == (10 * n, n // 3 + 1, n // 5 + 1)
        assert mark.columns.tolist() == [(n - back) % COLUMNS for back in range(MAX_COLUMNS, 0, -1)]
    alarms = timeline.all_alarms()
    assert alarms[-RECENT:] == list(range(0, 200_000, 50))[-RECENT:]
    assert alarms[0] == 0
    assert 0 < np.diff(alarms).min() <= np.diff(alarms).max() <= 10 * timeline.stride + 50


@pytest.mark.parametrize("stop", [0, 1, MAX_MILESTONES, MAX_MILESTONES + 1, 2 * MAX_MILESTONES, 2 * MAX_MILESTONES + 1])
def test_a_restored_timeline_goes_on_as_if_it_had_never_stopped(stop):
    restored = Timeline()
    restored.restore(live(Timeline(), range(stop)).to_arrays() | GRID)
    np.testing.assert_equal(live(restored, range(stop, 1100)).to_arrays(), live(Timeline(), range(1100)).to_arrays())


@pytest.mark.parametrize(("name", "damage"), [("columns", lambda a: a + COLUMNS), ("marks", lambda a: a[1:])])
def test_a_corrupt_timeline_is_refused(name, damage):
    saved = live(Timeline(), range(9)).to_arrays() | GRID
    with pytest.raises(ModelFileError, match="timeline"):
        Timeline().restore(saved | {f"timeline.{name}": damage(saved[f"timeline.{name}"])})
