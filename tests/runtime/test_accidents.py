"""Wrong times, outages and backfills, against the truth that a stream was made from."""

import itertools
import math
import random
from types import SimpleNamespace

import pytest

from streamboost import load, replay
from streamboost.errors import InputError, OptionError

START, HOUR, DAY = 1_700_000_000, 3600, 86_400
LATE = {"target": "y", "time": "at", "label_time": "known", "label_wait": 600, "default_label": 0}


def payments(size, gap=10, delay=300, seed=0):
    draw = random.Random(seed)
    rows = [{"id": n, "at": START + gap * n, "amount": draw.uniform(0, 100)} for n in range(size)]
    return [row | ({"y": 1, "known": row["at"] + delay} if row["amount"] > 80 else {}) for row in rows]


def as_backfill(rows, order):
    records = [{name: row[name] for name in ("id", "at", "amount")} for row in rows]
    labels = [{"label message": True, "id": row["id"], "y": row["y"], "@": math.nan} for row in rows if "y" in row]
    if order == "shuffled":
        random.Random(0).shuffle(labels)
    return labels + records if order == "labels first" else records + labels


@pytest.mark.parametrize("order", ["in order", "shuffled", "labels first"])
@pytest.mark.parametrize("default", [0, None])
def test_a_backfill_joins(follow, order, default):
    rows = [row if default == 0 else {"y": 0} | row for row in payments(3000)]
    options = {"id": "id", "time": "at", "label_wait": 600, "default_label": default, "task": "classification"}
    summary, model = follow(as_backfill(rows, order), **options)
    assert summary["learned"] > 2900 and not summary["overdue_labels"] and not summary["unmatched_labels"]
    assert model.predict_one({"amount": 85}) == 1 and model.predict_one({"amount": 75}) == 0


@pytest.mark.parametrize("fields", [["at"], ["at", "known"]])
def test_a_record_from_the_future_lets_a_backtest_see_no_label_early(write, read_csv, fields):
    rows = [{"y": 0, "known": row["at"] + 3000} | row for row in payments(1500, delay=3000)]
    late = {"target": "y", "time": "at", "label_time": "known"}
    rows[200] |= {name: rows[200][name] + 30 * DAY for name in fields}
    assert replay(write("a.jsonl", rows), predictions="out.csv", **late)["learned"] == 1500
    assert [bool(row["prediction"]) for row in read_csv("out.csv")].index(True) == 300


@pytest.mark.parametrize("default", [0, None])
def test_a_backtest_waits_as_long_as_its_labels_take(write, default):
    rows = payments(4000, gap=600, delay=7 * DAY)
    rows = rows if default == 0 else [{"y": 0, "known": row["at"] + 9 * DAY} | row for row in rows]
    for row in [row for row in rows if row.get("y")][5:500:100]:
        row["known"] = "9999-12-31"
    summary = replay(write("a.jsonl", rows), **LATE | {"label_wait": None, "default_label": default}, model="m")
    assert summary["learned"] > 3900 and not summary["overdue_labels"]
    assert load("m").predict_one({"amount": 90}) == 1


@pytest.mark.parametrize("wait", ["10m", "600s", "0.5h", " 10 Minutes", 600, "600"])
def test_a_wait_may_have_a_unit(write, wait):
    rows = payments(1000, delay=590)
    assert not replay(write("a.jsonl", rows), **LATE | {"label_wait": wait})["overdue_labels"]
    with pytest.raises(InputError, match=r"nothing was learned.*after --label-wait"):
        replay("a.jsonl", **LATE | {"label_wait": "9m"})


@pytest.mark.parametrize("wait", ["7 moons", "-1d", "d", "5ms", "nan", 0])
def test_what_is_no_duration_is_refused(wait):
    with pytest.raises(OptionError, match="label_wait must be a duration"):
        replay("a.jsonl", **LATE | {"label_wait": wait})


def interleaved(rows, placeholder=None):
    own = (lambda row: {}) if placeholder is None else (lambda row: {"y": placeholder(row)})
    events = [{"@": row["at"], "id": row["id"], "amount": row["amount"]} | own(row) for row in rows]
    events += [
        {"@": row["known"] + 0.5, "label message": True, "id": row["id"], "y": row["y"]} for row in rows if "y" in row
    ]
    return sorted(events, key=lambda each: each["@"])


@pytest.mark.parametrize("default", [0, None])
@pytest.mark.parametrize("placeholder", [lambda row: 0, lambda row: "pending", lambda row: row["id"] % 2])
def test_a_placeholder_does_not_beat_the_real_label(follow, placeholder, default):
    rows = [row if default == 0 else {"y": 0, "known": row["at"] + 300} | row for row in payments(2000)]
    _, model = follow(interleaved(rows, placeholder), id="id", label_wait=600, default_label=default)
    assert sorted(model.classes) == [0, 1] and model.predict_proba_one({"amount": 95})[1] > 0.9


def test_records_that_bring_true_labels_are_learned_at_once(follow):
    events = interleaved(payments(500), lambda row: row.get("y", 0))
    summary, _ = follow(
        [each for each in events if "amount" in each] + [{"label message": True, "id": "x", "y": 1}],
        id="id",
    )
    assert summary["learned"] == 500


@pytest.mark.parametrize("in_a_file", [True, False])
@pytest.mark.parametrize("strays", [0, 50])
def test_only_positives_are_noticed_after_a_long_honest_start(write, follow, in_a_file, strays):
    rows = payments(6000)
    honest_rows = [*range(2000), *range(2000, 6000, 4000 // strays if strays else 4000)][: 2000 + strays // 5]
    for n in honest_rows:
        rows[n] = {"y": 0, "known": rows[n]["at"] + 300} | rows[n]
    with pytest.raises(InputError, match=r"labels are 1.*--default-label"):
        if in_a_file:
            replay(write("a.jsonl", rows), **LATE | {"default_label": None})
        else:
            follow(interleaved(rows), id="id", label_wait=600)


def test_positives_that_merely_come_first_stop_nothing(write, follow):
    rows = [{"y": 0, "known": row["at"] + 20_000} | row for row in payments(4000, delay=30)]
    assert replay(write("a.jsonl", rows), target="y", time="at", label_time="known")["learned"] == 4000
    summary, _ = follow(interleaved(rows), id="id", label_wait=30_000)
    assert summary["joined"] + summary["waiting"] == 4000 and summary["learned"] > 3600


def test_waiting_records_fit_in_memory_although_classes_come_later(follow, learned_state):
    records = [{"@": n, "id": n, "x": n % 60} for n in range(6000)]
    labels = [{"@": n + 3000.5, "label message": True, "id": n, "y": f"c{n % 60}"} for n in range(6000)]
    events = sorted(records + labels, key=lambda each: each["@"])
    options = {"id": "id", "memory_mb": 8, "task": "classification", "effort": 0.25}
    summary, model = follow(events, 5000, **options)
    assert sum(array.nbytes for name, array in model.engine.to_arrays().items() if "waiting" in name) < 8 << 20
    assert summary["learned"] == 6000 and model.predict_one({"x": 7}) == "c7"
    assert follow(events, 70, **options)[0]["log_loss"] == summary["log_loss"]


@pytest.mark.parametrize(
    "placeholder", [lambda row: ["new", "pending"][row["id"] % 2], lambda row: row["id"] > 999 and "x"]
)
def test_placeholders_that_vary_give_way_to_the_default(follow, placeholder):
    events = interleaved(payments(2000), placeholder)
    _, model = follow(events, id="id", label_wait=600, default_label=0, task="classification")
    assert sorted(model.classes) == [0, 1] and model.predict_proba_one({"amount": 5})[0] > 0.9


def test_a_placeholder_of_text_sets_no_record_of_a_regression_aside(follow):
    rows = [row | {"y": row["amount"], "known": row["at"] + 300} for row in payments(500)]
    summary, _ = follow(interleaved(rows, lambda row: "pending"), id="id", task="regression")
    assert (summary["learned"], summary["set_aside"]) == (500, 0)


def test_labels_from_a_producer_whose_clock_is_behind_wait_for_their_records(follow):
    events = interleaved([row | {"known": row["at"] - HOUR} for row in payments(2000)])
    summary, model = follow(events, id="id", label_wait=600, default_label=0)
    assert not summary["unmatched_labels"] and model.predict_proba_one({"amount": 95})[1] > 0.9


def test_one_far_label_time_ends_no_wait(write):
    rows = [row for row in payments(2000, gap=600, delay=2 * DAY) if "y" not in row or row["id"] < 1700]
    clean = replay(write("a.jsonl", rows), **LATE | {"label_wait": None})
    rows[500] |= {"y": 1, "known": 4_102_444_800}
    assert replay(write("b.jsonl", rows), **LATE | {"label_wait": None})["expired"] <= clean["expired"]


def test_waits_end_although_timestamps_stop(follow, monkeypatch):
    clock = itertools.count(START + 400 * DAY, 10)
    monkeypatch.setattr("streamboost.runtime.reading.time", SimpleNamespace(time=lambda: next(clock)))
    events = [each | {"@": math.nan} if each["id"] > 500 else each for each in interleaved(payments(2000))]
    summary, model = follow(events, 1, id="id", label_wait=1200, default_label=0, task="classification")
    assert summary["learned"] > 1700 and model.predict_proba_one({"amount": 95})[1] > 0.9
