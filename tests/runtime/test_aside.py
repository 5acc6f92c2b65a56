import pytest

from streamboost.batch import Origin, Rejected
from streamboost.errors import InputError
from streamboost.runtime.aside import SetAside


def tally(is_bad, batch_rows):
    aside = SetAside(0.5, quiet=True)
    for start in range(0, len(is_bad), batch_rows):
        good, rejected = 0, []
        for number, bad in enumerate(is_bad[start : start + batch_rows], start):
            rejected += [Rejected(Origin(f"line {number}", b""), "bad", good)] * bad
            good += not bad
        aside.add(good, rejected)
    return aside


@pytest.mark.parametrize("batch_rows", [7, 100_000])
def test_a_long_good_run_that_turns_bad_stops_at_the_same_record(batch_rows):
    with pytest.raises(InputError, match=r"5,000 of the last 5,000 .* line 54999:"):
        tally([False] * 50_000 + [True] * 6000, batch_rows)


def test_a_burst_does_not_stop_a_good_run():
    aside = tally([False] * 2000 + [True] * 1500 + [False] * 2000, 100)
    aside.end()
    assert (aside.records, aside.count) == (5500, 1500)


def test_one_bad_record_stops_only_a_run_that_has_nothing_else():
    tally([True], 1).end(resumed=True)
    with pytest.raises(InputError):
        tally([True], 1).end()
