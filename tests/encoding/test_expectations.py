"""Inputs that do not fit a model, and honest ones that look like them."""

import json
import random

import pandas as pd
import pytest

from streamboost import StreamBoostClassifier, StreamBoostDensity, StreamBoostRegressor, load, predict, replay
from streamboost.errors import InputError

GOOD = {"x": 0.95, "z": 0.5, "shop": "a"}
MISFITS = [
    {"payment": GOOD},
    {"x": [0.95], "z": [0.5], "shop": ["a"]},
    GOOD | {"x": {"double": 0.95}},
    GOOD | {"x": [0.95]},
    {"X": 0.95, "Z": 0.5, "SHOP": "a"},
    {"first": 0.95, "second": 0.5, "third": "a"},
    {"amount": 0.95, "z": 0.5, "shop": "a"},
    GOOD | {"x": "high"},
]
WITHOUT_X = [
    {},
    {"z": 0.5},
    GOOD | {"x": None},
    GOOD | {"x": None, "ref": 7},
    {"z": 0.5, "note": "hi"},
    GOOD | {"x": "N/K"},
]


def simple(size):
    draw = random.Random(0)
    records = [{"x": draw.random(), "z": draw.random(), "shop": draw.choice("ab")} for _ in range(size)]
    return records, [int(record["x"] > 0.8) for record in records]


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture(params=["live", "frozen"])
def model(request, tmp_path):
    model = StreamBoostClassifier()
    model.learn_many(*simple(2000))
    (model if request.param == "live" else model.frozen()).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict_proba_one(GOOD)[1] > 0.9
    return model


def missing(model):
    return getattr(model, "model", model).counts()["fields_missing"]


@pytest.mark.parametrize("payload", MISFITS, ids=str)
def test_a_payload_that_does_not_fit_is_refused(model, payload):
    for ask in (model.predict_one, model.predict_proba_one):
        with pytest.raises(InputError, match="'x'"):
            ask(payload)
    for container in (list, pd.DataFrame):
        with pytest.raises(InputError, match=r"row 2: .*'x'"):
            model.predict_proba_many(container([GOOD, GOOD, payload, GOOD]))
        with pytest.raises(InputError, match="'x'"):
            model.predict_many(container([payload] * 3))
    assert missing(model) == 0


def test_a_file_sets_aside_only_the_rows_that_do_not_fit(model, tmp_path):
    records = [GOOD | {"y": 1}] * 200 + MISFITS + [{"z": 0.5, "y": 1}] * 3 + [GOOD]
    summary = predict(model, jsonl(tmp_path / "in.jsonl", records), output=tmp_path / "out.jsonl")
    made = [json.loads(line)["prediction"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row for row, each in enumerate(made) if each is None] == list(range(200, 200 + len(MISFITS)))
    assert (summary["set_aside"], summary["fields_missing"]) == (len(MISFITS), 3)


@pytest.mark.parametrize("record", WITHOUT_X, ids=str)
def test_an_important_field_that_is_only_missing_is_counted_and_logged(model, record, caplog):
    assert model.predict_proba_one(record) == model.predict_proba_many([GOOD, record])[1]
    assert missing(model) == 2 and caplog.text.count("field 'x' is usually present") == 1


def test_extra_fields_and_unimportant_gaps_pass_unremarked(model):
    records = [{"x": 0.95}, GOOD | {"z": None}, GOOD | {"trace": {"id": 1}}, {"x": 0.95, "zz": 1}]
    assert list(map(model.predict_one, records)) == model.predict_many(records) == [1] * 4
    assert missing(model) == 0


def test_the_target_and_the_id_of_a_run_are_no_strangers(tmp_path):
    records = [each | {"id": row, "y": label} for row, (each, label) in enumerate(zip(*simple(1000), strict=True))]
    replay(jsonl(tmp_path / "in.jsonl", records), target="y", id="id", model=tmp_path / "model")
    frozen = load(tmp_path / "model").frozen()
    assert frozen.predict_one({"z": 0.5, "shop": "a", "id": 5, "y": 1}) in (0, 1)
    assert frozen.counts() == {"fields_missing": 1}


def test_nested_fields_may_be_null_but_not_unwrapped():
    records, labels = simple(1000)
    model = StreamBoostClassifier()
    model.learn_many([{"order": record} for record in records], labels)
    for honest in ({"order": None, "ref": 1}, {"order": GOOD | {"x": None}, "ref": 1}):
        assert model.predict_one(honest) in (0, 1)
    for misfit in (GOOD, {"sale": GOOD}, {"order": {"amount": 0.95, "z": 0.5, "shop": "a"}}):
        with pytest.raises(InputError, match=r"row 1: .*'order\.x'"):
            model.predict_many(pd.DataFrame([{"order": GOOD}, misfit]))


def test_one_wrapped_record_that_was_learned_does_not_let_others_pass():
    records, labels = simple(1000)
    model = StreamBoostClassifier()
    model.learn_many([*records[:500], {"payment": GOOD}, *records[501:]], labels)
    with pytest.raises(InputError, match=r"'payment\.x'"):
        model.frozen().predict_one({"payment": GOOD})


@pytest.mark.parametrize("estimator", [StreamBoostDensity, lambda: StreamBoostRegressor(increment="linear")])
def test_other_engines_refuse_too(estimator):
    model, (records, labels) = estimator(), simple(300)
    model.learn_many(*([records] if estimator is StreamBoostDensity else [records, labels]))
    for each in (model, model.frozen()):
        with pytest.raises(InputError, match="does not fit"):
            each.predict_one({"payment": GOOD})


def words(draw, row):
    return {
        draw.choice([str.lower] * 20 + [str.title])(f"w{int(draw.paretovariate(0.5))}"): 1
        for _ in range(draw.randint(1, 12))
    }


def growing(draw, row):
    return ({"w2": draw.randint(0, 1)} if draw.random() < 0.95 else {}) | {f"new{row // 10}": draw.random()}


@pytest.mark.parametrize("make", [words, growing])
def test_a_loop_over_sparse_or_growing_records_is_never_refused(make):
    draw, model = random.Random(0), StreamBoostClassifier()
    records = [make(draw, row) for row in range(1500)]
    for record in records:
        model.predict_one(record)
        model.learn_one(record, record.get("w2", 0))
    assert model.frozen().predict_one({"w2": 1, "unheard of": 1}) == 1
    assert model.frozen().predict_one({"unheard of": 1}) in (0, 1)
    with pytest.raises(InputError, match=r"'body\.w2'"):
        model.predict_one({"body": {"w2": 1}})
