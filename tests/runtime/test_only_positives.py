"""Files that label only their positives, with labels that come at once."""

import pytest

from streamboost import consume, load, replay, scan
from streamboost.errors import InputError, OptionError


@pytest.fixture
def rows(make_records):
    return [each | {"y": int(n % 9 == 0)} for n, each in enumerate(make_records(600))]


def only_positives(rows, name="a.csv"):
    if name.endswith("jsonl"):
        return [{key: value for key, value in each.items() if key != "y" or value} for each in rows]
    return [each | {"y": each["y"] or None} for each in rows]


@pytest.mark.parametrize(("name", "delay"), [("a.csv", 0), ("a.jsonl", 30)])
def test_a_default_label_is_as_good_as_the_blanks_filled_in_and_is_remembered(rows, write, name, delay):
    options = {"target": "y", "delay": delay}
    filled = replay(write(f"filled-{name}", rows), **options, model="filled")
    replay(write(name, only_positives(rows[:595], name)), **options, default_label="0", model="m")
    blanks = replay(write(f"more-{name}", only_positives(rows[595:], name)), model="m")  # with no positive
    assert (blanks["learned"], blanks["log_loss"]) == (600, pytest.approx(filled["log_loss"]))
    record = {key: value for key, value in rows[0].items() if key != "y"}
    assert load("m").predict_proba_one(record) == load("filled").predict_proba_one(record)


def test_without_it_the_run_names_the_cause(rows, write):
    path = write("a.csv", only_positives(rows))
    with pytest.raises(InputError, match=r"every label in 'y' is 1 and 533 records have none.*--default-label"):
        replay(path, target="y")
    assert replay(path, target="y", default_label="")["learned"] == 67


@pytest.mark.parametrize("labels", [[0], [0, None], [1]])
def test_one_class_that_blanks_do_not_explain_is_only_a_warning(rows, write, caplog, labels):
    replay(write("a.csv", [each | {"y": labels[n % len(labels)]} for n, each in enumerate(rows)]), target="y")
    assert f"every label in 'y' is {labels[0]} so far" in caplog.text


def test_a_misspelt_default_is_refused_by_a_trained_model(rows, write):
    replay(write("a.csv", rows), target="y", model="m")
    with pytest.raises(OptionError, match="none of the model's classes"):
        replay(write("b.csv", rows[::-1]), model="m", default_label="O")


def test_a_topic_s_blanks_get_no_default(rows, write):
    replay(write("a.csv", only_positives(rows)), target="y", default_label=0, model="m")
    with pytest.raises(OptionError, match="say where they come from now"):
        consume("topic", bootstrap_servers="unused", model="m")
    with pytest.raises(OptionError, match="--default-label is for late labels"):
        consume("topic", bootstrap_servers="unused", target="y", default_label=0, model="new")


def test_a_scan_does_the_same_and_hands_its_default_on(rows, write):
    path, record = write("a.csv", only_positives(rows)), {key: value for key, value in rows[0].items() if key != "y"}
    with pytest.raises(InputError, match="every label in 'y' is 1 and 533 records have none"):
        scan(path, target="y", model="m")
    blanks, filled = scan(path, target="y", default_label="0", model="m"), scan(write("b.csv", rows), target="y")
    assert blanks.predict_proba_one(record) == filled.predict_proba_one(record)
    assert replay(write("c.csv", only_positives(rows[:50])), model="m")["learned"] == 650
