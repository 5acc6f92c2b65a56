from itertools import pairwise

import msgspec
import pytest

from streamboost.errors import InputError
from streamboost.runtime.rejects import RejectCounts, RejectHandler
from streamboost.sources.batch import Origin, Rejected


def tally(is_bad, batch_rows, saved=None):
    rejects = RejectHandler(0.5, quiet=True, tally=saved)
    for start in range(0, len(is_bad), batch_rows):
        good, rejected = 0, []
        for number, bad in enumerate(is_bad[start : start + batch_rows], start):
            rejected += [Rejected(Origin(f"line {number}", b""), "bad", good)] * bad
            good += not bad
        rejects.add(good, rejected)
    return rejects


@pytest.mark.parametrize("batch_rows", [7, 100_000])
def test_a_long_good_run_that_turns_bad_stops_at_the_same_record(batch_rows):
    with pytest.raises(InputError, match=r"5,000 of the last 5,000 .* line 54999:"):
        tally([False] * 50_000 + [True] * 6000, batch_rows)


def test_a_burst_does_not_stop_a_good_run():
    rejects = tally([False] * 2000 + [True] * 1500 + [False] * 2000, 100)
    rejects.end()
    assert (rejects.records, rejects.count) == (5500, 1500)


def test_one_bad_record_stops_only_a_run_that_has_nothing_else():
    tally([True], 1, tally([False], 1).tally).end()
    with pytest.raises(InputError):
        tally([True], 1).end()


def outcome(is_bad, restarts):
    saved = RejectCounts()
    try:
        for start, stop in pairwise([0, *restarts, len(is_bad)]):
            rejects = tally(is_bad[start:stop], 1000, saved)
            saved = msgspec.json.decode(msgspec.json.encode(rejects.tally), type=RejectCounts)
        rejects.end()
    except InputError as error:
        return str(error).partition(" could")[0]
    return "passed"


@pytest.mark.parametrize(
    ("is_bad", "expected"),
    [
        ([False] * 5000 + [True] * 100 + [False] * 5000, "passed"),
        ([False] * 5000 + [True] * 4000 + [False] * 20, "passed"),
        ([False] * 5000 + ([True] * 3000 + [False] * 4000) * 3, "passed"),
        ([False] * 5000 + [True, False, False] * 9000, "passed"),
        ([False] * 5000 + [False] * 20_000 + [True, True, True, False] * 2000, "5,000 of the last 6,666 records"),
        ([True] * 6000, "100 of the last 100 records"),
    ],
)
def test_the_outcome_is_the_same_wherever_restarts_fall(is_bad, expected):
    for restarts in ([], [5000], [60, 5050], range(97, len(is_bad), 97)):
        assert outcome(is_bad, restarts) == expected


def test_a_run_that_resumes_at_a_burst_gets_past_it(follow, make_records):
    good = make_records(600)
    follow(good, model="m")
    summary, _ = follow(good + [good[0] | {"y": [1]}] * 150 + good, model="m")
    assert (summary["learned"], summary["set_aside"]) == (1200, 150)
