import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from streamboost import replay, scan
from streamboost.errors import OptionError
from tests.support import saved_bytes


def labelled(labels):
    return [{"x": n % 7, "y": label} for n, label in enumerate(labels)]


@pytest.mark.parametrize("batch_rows", [1, 1000])
@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["cat", "dog", "3"], "classification"),
        ([True, False], "classification"),
        (["TRUE", "false"], "classification"),
        ([0, 1.0, "1", None, "NA"], "classification"),
        ([0] * 60 + [3, 12.5], "regression"),
        (["oops", "1.5", "2.5", "7"], "regression"),
    ],
)
def test_the_first_labels_choose_the_task(follow, labels, task, batch_rows):
    assert follow(labelled(labels * 3), batch_rows)[0]["task"] == task


@pytest.mark.parametrize("labels", [[1, 2, 3], [-1, 1], [None]])
def test_what_is_ambiguous_asks_for_the_task(follow, labels):
    with pytest.raises(OptionError, match="--task"):
        follow(labelled(labels * 10))


@pytest.mark.parametrize(("first", "later"), [([0, 1], 2), ([0, 1], 0.5), (["a", "b"], 0.5)])
def test_a_label_that_persists_against_the_guess_stops_until_the_task_is_given(follow, first, later):
    records = labelled([*first * 600, *[later] * 5])
    assert follow(records[:-1], model="m")[0]["set_aside"] == 4
    with pytest.raises(OptionError, match=f"now {later} keeps coming.*--task"):
        follow(records, model="m")
    assert follow(records, model="m", task="classification")[0]["learned"] == 1201


def test_amounts_that_follow_zeros_ask_for_the_task_across_restarts(follow):
    records = labelled([0] * 1000 + [n + 0.5 if n % 50 == 49 else 0 for n in range(1000)])
    assert follow(records[:1600], model="m")[0]["set_aside"] == 12
    with pytest.raises(OptionError, match=r"other numbers, such as 999\.5.*--task"):
        follow(records, model="m")


@pytest.mark.parametrize("stray", [2, -1, 0.5, "unknown", 2**64, 1e300])
@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"], ["a", "b", "c"]])
@pytest.mark.parametrize("task", [None, "classification"])
def test_a_stray_label_is_set_aside_wherever_it_is(follow, stray, classes, task):
    for place in (0, 5, 700, 1100)[: 3 if len(classes) > 2 and stray == "unknown" else 4]:  # one word more is a class
        labels = classes * (1200 // len(classes))
        labels[place] = stray
        summary, model = follow(labelled(labels), 97, task=task)
        assert (summary["set_aside"], sorted(model.labels.seen)) == (1, classes)


@pytest.mark.parametrize("stray", [2, 0.5, "unknown"])
@pytest.mark.parametrize("place", [0, 250])
def test_a_stray_label_message_is_set_aside(follow, stray, place):
    messages = []
    for n in range(900):
        messages.append({"id": n, "x": n % 3, "@": n})
        messages += [{"id": n, "y": stray if n == 3 * place else 1, "@": n, "label message": True}] * (n % 3 == 0)
    summary, model = follow(messages, id="id", default_label=0, label_wait=5)
    assert (summary["set_aside"], sorted(model.labels.seen)) == (1, [0, 1])


@pytest.mark.parametrize(
    "labels",
    [
        ["ok"] * 3000 + ["fraud"],
        [0] * 3000 + [1],
        ["a"] * 400 + ["b"] * 400 + ["c"] * 400,
        [*range(1, 4), "4+"] * 50,
        [f"c{n}" for n in np.random.default_rng(0).integers(150, size=2000)],
        [f"c{n}" for n in np.random.default_rng(0).zipf(2, size=2000)],
    ],
    ids=["rare word", "rare one", "sorted", "mixed", "many", "long tail"],
)
def test_honest_classes_are_no_strays(follow, labels):
    summary, model = follow(labelled(labels), task="classification", effort=0.25)
    assert (summary["set_aside"], set(model.classes)) == (0, set(labels))


def test_a_few_claims_among_zeros_are_amounts(follow):
    assert follow(labelled([0] * 995 + [120.5, 80, 1, 45.25, 3000]))[0]["task"] == "regression"


def test_one_fraction_does_not_turn_whole_classes_into_amounts(follow):
    with pytest.raises(OptionError, match="--task"):
        follow(labelled([1, 2, 3] * 100 + [0.5]))


def test_strays_and_new_classes_do_not_depend_on_batches_or_restarts(follow):
    labels = ["a", "b"] * 1500
    labels[3], labels[1200] = "x", 7
    labels[1300::300] = ["c"] * 6
    summary, unbroken = follow(records := labelled(labels), 5000)
    assert (summary["set_aside"], unbroken.classes) == (2 + 4, ["a", "b", "c"])
    for end, batch_rows in [(600, 1), (1301, 7), (2260, 100), (3000, 33)]:
        _, resumed = follow(records[:end], batch_rows, model="m")
    assert saved_bytes(resumed) == saved_bytes(unbroken)


def test_a_scan_loses_nothing_of_a_file_that_is_sorted_by_class(write):
    summary = scan(write("a.csv", labelled(np.repeat(list("abcd"), 900).tolist())), target="y").scan_summary
    assert (summary["records"], summary["learned"], summary["set_aside"]) == (3600, 3600, 0)


def test_a_scan_sets_a_stray_label_aside(write):
    scanned = scan(write("a.csv", labelled([2, *[0, 1] * 700, "unknown"])), target="y")
    assert (scanned.classes, scanned.scan_summary["set_aside"]) == ([0, 1], 2)


@pytest.mark.parametrize("late", [2**64, 2**63, 1e300, 0.5, "other", 3**50])
def test_outputs_keep_numbers_beside_any_class(write, read_csv, late):
    path = write("a.jsonl", [{"x": n % 2, "y": n % 2} for n in range(600)] + [{"x": 9, "y": late}] * 300)
    for output in ("p.jsonl", "p.csv", "p.parquet"):
        replay(path, target="y", task="classification", predictions=output)
    lines = [json.loads(line)["prediction"] for line in Path("p.jsonl").read_text().splitlines()]
    assert (repr(lines[598:600]), lines[-1]) == ("[0, 1]", late)
    assert [row["prediction"] for row in read_csv("p.csv")[598:600]] == ["0", "1"]
    column = pq.read_table("p.parquet")["prediction"].to_pylist()
    assert [*column[598:600], column[-1]] == (["0", "1", str(late)] if late in ("other", 3**50) else [0, 1, late])


@pytest.mark.parametrize("batch_rows", [7, 1000])
def test_text_that_persists_in_a_guessed_regression_asks_for_the_task(follow, batch_rows):
    stray = labelled([*[0.5, 1.5] * 20, "oops"] * 40)
    assert follow(stray, batch_rows, model="m")[0]["set_aside"] == 40
    records = stray + labelled([2.5, "high", 1.5] * 30)
    with pytest.raises(OptionError, match=r"many are text, such as 'high'.*--task"):
        follow(records, batch_rows, model="m", checkpoint_seconds=3600)
    assert follow(records, batch_rows, model="m", task="regression")[0]["set_aside"] == 70


def test_a_loss_settles_the_task(follow):
    assert follow(labelled([1, 2, 3] * 10), loss="squared")[0]["task"] == "regression"


def test_labels_may_start_late(follow):
    summary, _ = follow([{"x": 1}] * 500 + labelled([0.5, 1.5]), batch_rows=10)
    assert (summary["task"], summary["records"], summary["learned"]) == ("regression", 502, 2)


@pytest.mark.parametrize("batch_rows", [7, 5000])
def test_a_third_class_that_comes_late_loses_no_record(follow, batch_rows):
    summary, model = follow(labelled(["a", "b"] * 1000 + ["a", "b", "c"] * 100), batch_rows)
    assert (summary["learned"], model.classes) == (2300, ["a", "b", "c"])
