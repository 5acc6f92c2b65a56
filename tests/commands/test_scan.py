from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from streamboost import load, replay, scan
from streamboost.errors import InputError, OptionError


def accuracy(model, records):
    predicted = model.predict_many(pa.Table.from_pylist(records).drop_columns("y")).to_pylist()
    return np.mean([p == each["y"] for p, each in zip(predicted, records, strict=True)])


def test_the_reported_error_is_that_on_new_records(make_records, write):
    records = sorted(make_records(8000), key=lambda each: each["y"])
    records[4000]["a"] = "oops"
    Path("parts").mkdir()
    write("parts/1.csv", records[:5000]), write("parts/2.jsonl", records[5000:])
    model = scan("parts", target="y", model="m")
    summary, fresh = model.scan_summary, make_records(4000, seed=1)
    assert (summary["records"], summary["learned"], summary["set_aside"]) == (8000, 7999, 1)
    assert accuracy(load("m"), fresh) == accuracy(model, fresh) > 0.89
    assert summary["accuracy"] == pytest.approx(accuracy(model, fresh), abs=3 * 0.3 / summary["reserved"] ** 0.5)
    assert "1.csv line 4002" in Path("m.dead-letters.jsonl").read_text()


def test_the_hand_over_to_a_stream_causes_no_jump_in_error(make_records, write):
    scanned = scan(write("history.csv", make_records(8000)), target="y", model="m").frozen()
    live = make_records(1000, seed=1)
    summary = replay(write("live.csv", live), target="y", model="m")
    assert (summary["learned"], summary["alarms"]) == (9000, 0)
    assert summary["accuracy"] >= accuracy(scanned, live) - 0.01


def test_a_model_is_overwritten_only_by_force(make_records, write):
    Path("m").write_text("mine")
    with pytest.raises(OptionError, match="--force"):
        scan(write("a.csv", make_records(100)), target="y", model="m")
    assert Path("m").read_text() == "mine"
    scan("a.csv", target="y", model="m", force=True)
    assert load("m").classes == [0, 1]


def test_a_file_without_labels_is_an_error(write):
    with pytest.raises(InputError, match="no record has a label"):
        scan(write("a.csv", [{"x": 1, "y": ""}] * 5), target="y", task="regression")
