import pytest

from streamboost import replay
from streamboost.cli.printing import describe

ONE_RECORD = {"records": 1, "learned": 1, "seconds": 1.0}


def test_counts_of_one_are_singular():
    lines = list(describe(ONE_RECORD | {"waiting": 1, "overdue_labels": 1, "repeated_labels": 2}))
    assert lines[0].startswith("1 record, 1 learned;")
    assert lines[1:] == [
        "1 record is still waiting to be learned",
        "2 labels came second, and were dropped",
        "1 label came after --label-wait, and was dropped",
    ]


@pytest.mark.parametrize(("default", "words"), [(0, "were learned with the default label, 0"), ("", "got no label")])
def test_a_default_label_is_no_alarm(write, default, words):
    rows = [{"x": n % 7, "at": n, "y": 1, "known": n + 1 if n % 4 == 0 else None} for n in range(200)]
    late = {"time": "at", "label_time": "known", "label_wait": 5, "default_label": default}
    assert f"records {words}" in "\n".join(describe(replay(write("a.csv", rows), target="y", **late)))


def test_progress_is_of_what_has_been_learned(write):
    rows, seen = [{"x": n % 7, "at": 10**5 + n, "y": n % 2, "known": 10**5 + n} for n in range(3000)], []
    late = {"time": "at", "label_time": "known", "rate": 10_000}  # which makes batches of 500, and holds one back
    replay(write("a.csv", rows), target="y", **late, watch=lambda run: seen.append(run.figures()))
    assert max(each["records"] for each in seen) >= 2000
    assert [each["share_done"] for each in seen] == pytest.approx([each["records"] / 3000 for each in seen], abs=0.01)
