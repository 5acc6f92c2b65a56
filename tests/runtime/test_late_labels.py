import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest

from streamboost import load, replay
from streamboost.errors import InputError, OptionError
from streamboost.sinks import file_sink

START = 1_700_000_000


def as_messages(records, delays):
    """Record n comes at second n, and its label `delays[n]` seconds later, or never."""
    events = [{"@": START + n, "id": n} | {k: v for k, v in each.items() if k != "y"} for n, each in enumerate(records)]
    events += [
        {"@": START + n + delay, "label message": True, "id": str(n), "y": each["y"], "leak": each["y"]}
        for n, (each, delay) in enumerate(zip(records, delays, strict=True))
        if delay is not None
    ]
    return sorted(events, key=lambda each: each["@"])


def random_delays(size):
    draw = random.Random(1)
    return [draw.uniform(-5, 60) if draw.random() < 0.9 else None for _ in range(size)]


def test_batch_edges_and_resumes_change_nothing(make_records, follow, learned_state):
    messages = as_messages(make_records(800), random_delays(800))
    options = {"id": "id", "label_wait": 50, "default_label": "0"}
    summary, whole = follow(messages, 5000, {"predictions": file_sink("whole.csv")}, **options)
    for end in (400, 900, len(messages)):
        resumed_summary, resumed = follow(
            messages[:end], 7, {"predictions": file_sink("out.csv")}, model="m", **options
        )
    assert learned_state(resumed) == learned_state(whole)
    assert Path("out.csv").read_text() == Path("whole.csv").read_text()
    assert resumed_summary["expired"] == summary["expired"] > 50
    assert summary["learned"] == summary["joined"] + summary["expired"] == 800 - summary["waiting"]
    assert set(whole.encoder.schema.fields) == {"a", "b", "shop"}


def test_metrics_score_the_predictions_that_were_made(make_records, follow):
    records, delays = make_records(600), random_delays(600)
    summary, _ = follow(as_messages(records, delays), hooks={"predictions": file_sink("out.jsonl")}, id="id")
    made = [json.loads(line)["prediction"] for line in Path("out.jsonl").read_text().splitlines()]
    right = [p == each["y"] for p, each, delay in zip(made, records, delays, strict=True) if None not in (p, delay)]
    assert summary["accuracy"] == pytest.approx(sum(right) / len(right))


def test_a_steady_delay_in_time_equals_that_delay_in_records(make_records, follow):
    records = make_records(600)
    by_time, _ = follow(as_messages(records, [20.5] * 600), id="id")
    by_count, _ = follow(records, delay=20)
    assert by_time["log_loss"] == by_count["log_loss"]


@pytest.mark.parametrize(
    "spell", [float, lambda t: round(t * 1000), lambda t: datetime.fromtimestamp(t, UTC).isoformat()]
)
def test_a_backtest_equals_the_live_join(make_records, write, follow, learned_state, spell):
    records = make_records(500)
    delays = [
        None if delay is None else round(abs(delay)) + 0.25 + n / 1000 for n, delay in enumerate(random_delays(500))
    ]
    rows = [
        each | {"at": spell(START + n), "known": "" if delay is None else spell(START + n + delay)}
        for n, (each, delay) in enumerate(zip(records, delays, strict=True))
    ]
    summary = replay(write("a.csv", rows), target="y", time="at", ignore=["at"], label_time="known", model="m")
    live_summary, live = follow(as_messages(records, delays), id="id")
    assert learned_state(load("m")) == learned_state(live)
    assert summary["waiting"] == live_summary["waiting"] == delays.count(None)


@pytest.mark.parametrize("label_wait", [30, 86_400])
def test_only_positives_stop_the_run_unless_there_is_a_default(make_records, follow, label_wait):
    records = [each | {"y": int(each["a"] > 1)} for each in make_records(1500)]
    messages = as_messages(records, [10.5 if each["y"] else None for each in records])
    with pytest.raises(InputError, match=r"all of the last \d+ labels are 1.*--default-label"):
        follow(messages, id="id", label_wait=label_wait)
    assert follow(messages, id="id", label_wait=30, default_label=0)[0]["roc_auc"] > 0.9
    assert follow(messages, id="id", label_wait=30, default_label="")[0]["learned"] == sum(r["y"] for r in records)


def test_rare_positives_among_slow_labels_do_not_stop_the_run(make_records, follow):
    records, draw = [each | {"y": "fine"} for each in make_records(1000)], random.Random(0)
    summary, _ = follow(as_messages(records, [draw.expovariate(1 / 300) for _ in records]), id="id")
    assert summary["learned"] == 1000


def test_a_new_model_with_a_default_label_never_hears_only_positives(make_records, follow):
    records = [each | {"y": int(each["a"] > 1.3)} for each in make_records(1500)]
    messages = as_messages(records, [(-2.5, 10.5)[n % 2] if each["y"] else None for n, each in enumerate(records)])
    summary, _ = follow(messages, 64, {"predictions": file_sink("out.jsonl")}, id="id", label_wait=500, default_label=0)
    made = [json.loads(line)["prediction"] for line in Path("out.jsonl").read_text().splitlines()]
    assert set(made[:500]) == {None} and sum(made[510:]) < 0.15 * len(made[510:])
    assert summary["joined"] == sum(each["y"] for each in records[: summary["learned"]])


def test_labels_that_outlast_the_wait_are_counted_and_name_the_flag(make_records, write, follow, caplog):
    records, delays = make_records(300), [70.5, 10.5, 10.5] * 100
    rows = [each | {"at": n, "known": n + delays[n]} for n, each in enumerate(records)]
    backtest = replay(write("a.csv", rows), target="y", time="at", label_time="known", label_wait=50)
    live, _ = follow(as_messages(records, delays), id="id", label_wait=50)
    assert (backtest["overdue_labels"], live["overdue_labels"], live["repeated_labels"]) == (
        100,
        83,
        0,
    )  # no record ends the last waits
    assert caplog.text.count("after --label-wait") == 2


@pytest.mark.parametrize(("shuffled_within", "warnings"), [(1, 0), (10, 0), (300, 1)])
def test_a_backtest_warns_of_disorder_that_would_leak_labels(make_records, write, caplog, shuffled_within, warnings):
    rows = [each | {"at": n, "known": n + 20} for n, each in enumerate(make_records(300))]
    rows.sort(key=lambda row: (row["at"] // shuffled_within, row["a"]))
    replay(write("a.csv", rows), target="y", time="at", label_time="known")
    assert caplog.text.count("Sort the file by --time") == warnings


@pytest.mark.parametrize(("delay", "warnings"), [(20, 0), (0, 0), (-20, 1)])
def test_a_backtest_warns_of_labels_dated_before_their_records(make_records, write, caplog, delay, warnings):
    rows = [each | {"at": START + n, "known": START + n + delay} for n, each in enumerate(make_records(50))]
    replay(write("a.csv", rows), target="y", time="at", label_time="known")
    assert caplog.text.count("Check --time and --label-time") == warnings


@pytest.mark.parametrize("option", ["label_wait", "max_waiting"])
def test_an_option_of_the_join_is_refused_where_labels_come_at_once(option):
    with pytest.raises(OptionError, match=f"--{option.replace('_', '-')} is for late labels"):
        replay("a.csv", target="y", time="at", **{option: 1})


def test_a_default_label_must_be_a_class_of_a_trained_model(make_records, write):
    rows = [each | {"at": n, "known": n + 5} for n, each in enumerate(make_records(100))]
    late = {"target": "y", "time": "at", "label_time": "known", "label_wait": 10, "model": "m"}
    replay(write("a.csv", rows[:50]), **late)
    with pytest.raises(OptionError, match="'no' is none of the model's classes"):
        replay(write("b.csv", rows[50:]), default_label="no", **late)
    replay("b.csv", default_label="0", **late)
    assert list(load("m").classes) == [0, 1]


def test_a_time_in_digits_is_a_date_unless_it_could_count_seconds(make_records, write, caplog):
    late = {"target": "y", "time": "at", "label_time": "known", "label_wait": 3600}
    rows = [each | {"at": 20240309235959, "known": 20240310005959} for each in make_records(20)]
    with pytest.raises(InputError, match="nothing was learned: 20 labels came after --label-wait"):
        replay(write("a.csv", rows), **late | {"label_wait": 3599})
    assert replay("a.csv", **late)["joined"] == 20 and "epoch seconds" not in caplog.text
    replay(write("b.csv", [each | {"at": 20240309, "known": 20240310} for each in rows]), **late)
    assert caplog.text.count("20240309 is read as epoch seconds") == 1


def test_repeats_bad_messages_and_weights(follow):
    label = {"label message": True}
    messages = [
        {"id": 1, "x": 1, "w": 2},
        label | {"id": 1, "y": 1.0},
        label | {"id": 1, "y": 100.0},
        {"id": 1, "x": 1},
        label | {"id": 2, "y": 4.0, "w": 6},
        {"id": 2, "x": 2, "w": 1},
        {"id": 3, "x": 3, "w": 0},
        label | {"id": 3, "y": 100.0},
        {"id": 4, "x": 4},
        label | {"id": 4, "y": "oops"},
        label | {"id": 4},
        label | {"y": 100.0},
        {"id": 5, "x": "oops"},
    ]
    summary, model = follow(messages, id="id", weight="w", task="regression")
    counts = {"learned": 2, "repeated_labels": 1, "repeated_records": 1, "set_aside": 4, "waiting": 1}
    assert {name: summary[name] for name in counts} == counts
    # The first record is the warm-up, and the second is predicted to have the first label.
    assert (summary["mae"], model.metrics.to_arrays()["sums"][:, 0].sum()) == (pytest.approx(3), 6)
    assert list(model.encoder.schema.fields) == ["x"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"label_time": "b"}, "needs --time"),
        ({"label_time": "b", "time": "a", "delay": 3}, "--delay counts records"),
        ({"label_wait": 5}, "for late labels"),
    ],
)
def test_options_that_do_not_go_together(make_records, write, options, advice):
    with pytest.raises(OptionError, match=advice):
        replay(write("a.csv", make_records(5)), target="y", **options)
