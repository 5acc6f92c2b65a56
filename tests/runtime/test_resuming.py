import json
from datetime import date

import numpy as np
import pytest

from streamboost import load, replay, scan
from streamboost.errors import InputError, OptionError


@pytest.fixture
def rows(make_records):
    timed = [each | {"id": n, "at": 10 * n, "w": n % 3} for n, each in enumerate(make_records(3000))]
    return [row | {"known": row["at"] + 50 if row["y"] else None} for row in timed]


@pytest.mark.parametrize(
    "settings",
    [
        {"weight": "w", "id": "id"},
        {"delay": 40},
        {"time": "at", "label_time": "known", "label_wait": "2m", "default_label": 0, "max_waiting": 9},
    ],
)
def test_the_bare_command_goes_on_as_before(rows, write, learned_state, settings):
    for model, again in [("whole", settings), ("bare", {})]:
        replay(write("a.csv", rows[:1500]), target="y", ignore=["known"], model=model, **settings)
        replay(write("b.csv", rows[1500:]), model=model, **again)
    assert learned_state(load("bare")) == learned_state(load("whole"))


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ({"target": np.str_("y"), "delay": np.int64(3), "header_line": np.int8(1)}, {"delay": 3, "header_line": 1}),
        ({"default_label": np.int64(0), "max_set_aside": np.float32(0.5)}, {"default_label": 0}),
        ({"target": "a", "quantiles": (0.1, 0.9), "entities": ("shop",)}, {"quantiles": [0.1, 0.9]}),
        ({"time": "at", "score_from": date(1970, 1, 1)}, {"score_from": "1970-01-01"}),
        ({"time": "at", "score_from": np.datetime64(0, "ns")}, {}),
    ],
)
def test_options_need_not_be_of_the_types_that_a_checkpoint_keeps(rows, write, caplog, given, plain):
    target = {"target": given.get("target", "y")}
    for name, first, options in [("a.csv", 0, given), ("b.csv", 100, given), ("c.csv", 200, plain)]:
        summary = replay(write(name, rows[first : first + 100]), model="m", **target | options)
        assert json.loads(json.dumps(summary))["records"] == first + 100
    assert "changes" not in caplog.text


def test_the_way_to_read_files_is_remembered(tmp_path):
    for name, first in [("a.csv", 0), ("b.csv", 100)]:
        lines = ["город:y", *(f"{'Омск' if n % 2 else 'Тверь'}:{n % 2}" for n in range(first, 2 * first + 100))]
        (tmp_path / name).write_text("\n".join(lines), "cp1251")
    replay("a.csv", target="y", delimiter=":", encoding="cp1251", model="m")
    replay("b.csv", model="m")
    assert list(load("m").model.encoder.schema.fields) == ["город"]


def test_a_change_is_logged_once_and_lasts(rows, write, caplog):
    replay(write("a.csv", rows[:900]), target="y", weight="w", model="m")
    replay("a.csv", weight="", model="m")
    assert replay(write("b.csv", rows[900:1800]), model="m")["learned"] == 600 + 900
    assert [each.message for each in caplog.records if "changes" in each.message] == ["--weight changes from w to none"]


def test_a_remembered_field_that_is_gone_says_how_to_go_without(rows, write, make_records):
    replay(write("a.csv", rows[:300]), target="y", weight="w", model="m")
    with pytest.raises(OptionError, match="--weight '' takes it away"):
        replay(write("b.csv", make_records(300, seed=1)), model="m")


def test_a_scan_hands_on_its_weight(rows, write):
    scan(write("a.csv", rows[:1500]), target="y", weight="w", ignore=["known"], model="m")
    assert replay(write("b.csv", rows[1500:]), model="m")["learned"] == 2000


def test_a_transform_cannot_be_forgotten(rows, write):
    replay(write("a.csv", rows[:300]), target="y", model="m", transform=lambda row: row | {"c": row["a"] * row["b"]})
    with pytest.raises(OptionError, match="trained with a transform"):
        replay(write("b.csv", rows[300:600]), model="m")


def test_one_more_field_may_be_ignored(rows, write):
    replay(write("a.csv", rows[:1500]), target="y", ignore=["known"], model="m")
    replay(write("b.csv", [row | {"note": row["y"]} for row in rows[1500:]]), ignore=["note", "b"], model="m")
    model = load("m")
    assert model.ignore == ["known", "note", "b"] and "note" not in model.model.encoder.schema.fields
    for each in (model, model.frozen()):
        assert each.predict_proba_one(rows[0] | {"b": -3.0}) == each.predict_proba_one(rows[0] | {"b": 3.0})


def test_a_renamed_target_is_noticed_and_can_be_followed(make_records, write, caplog):
    replay(write("a.jsonl", make_records(500)), target="y", model="m")
    write("b.jsonl", [{"y2" if k == "y" else k: v for k, v in each.items()} for each in make_records(500, seed=1)])
    with pytest.raises(InputError, match=r"nothing was learned.*'y'"):
        replay("b.jsonl", model="m")
    assert "no label in 'y'" in caplog.text and "Did you mean 'y2'" in caplog.text
    assert replay("b.jsonl", target="y2", model="m")["learned"] == 1000


def test_a_lower_rate_of_labels_can_be_accepted(rows, write, make_records):
    late = {"target": "y", "time": "at", "label_time": "known", "label_wait": 100, "default_label": 0}
    rare = [row | {"known": None} if n > 1000 and n % 20 else row for n, row in enumerate(rows)]
    assert replay(write("a.csv", rare[:2500]), model="m", **late)["learned"] < 1100
    assert replay(write("b.csv", rare[2500:]), model="m", accept_label_rate=True)["learned"] > 2700
