from pathlib import Path

import pytest

from streamboost import load, replay
from streamboost.model import model

BY_TIME = {"time": "at", "label_time": "known", "entities": ["shop"]}


@pytest.fixture
def records(make_records):
    return [each | {"at": 1.7e9 + 60 * n, "known": 1.7e9 + 60 * (n + 300)} for n, each in enumerate(make_records(900))]


@pytest.mark.parametrize(("late", "resident"), [(BY_TIME, 10_000), (BY_TIME, 100), ({"delay": 300}, 10_000)])
def test_appended_rows_meet_no_label_from_their_future(late, resident, records, write, learned_state, monkeypatch):
    monkeypatch.setattr(model, "MAX_RESIDENT", resident)
    whole = replay(write("whole.jsonl", records), target="y", model="whole", predictions="whole.csv", **late)
    for size in (500, 500, 700, 900):
        summary = replay(write("grown.jsonl", records[:size]), target="y", model="m", predictions="grown.csv", **late)
        assert summary["learned"] == load("m").model.n_learned == size
        load("m").save("m") if resident > 900 else None
    assert Path("grown.csv").read_text() == Path("whole.csv").read_text()
    assert summary["log_loss"] == whole["log_loss"] and learned_state(load("m")) == learned_state(load("whole"))


def test_what_python_has_taught_since_is_kept(records, write):
    replay(write("a.jsonl", records[:500]), target="y", model="m", **BY_TIME)
    taught = load("m")
    taught.learn_one({"a": 1.0, "b": 1.0, "shop": "s1", "at": records[500]["at"]}, 1)
    taught.save("m")
    assert replay(write("a.jsonl", records), model="m")["learned"] == 901
