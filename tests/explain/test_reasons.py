import json

import numpy as np
import pandas as pd
import pytest

import streamboost
from streamboost import StreamBoostClassifier
from streamboost.errors import OptionError
from tests.support import changing_stream, saved_bytes

RECORDS, CLASSES, AMOUNTS = changing_stream(1500)
CLASSES[1100:] = [{"up": "down", "down": "top", "top": "up"}[label] for label in CLASSES[1100:]]  # raises the alarm


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (json.dumps(record | {"y": label}) + "\n" for record, label in zip(RECORDS, CLASSES, strict=True))
    (tmp_path / "in.jsonl").write_text("".join(lines))


def written(path):
    rows = pd.read_parquet(path).to_dict("records")
    return [
        {row[f"reason_{n}"]: row[f"contribution_{n}"] for n in (1, 2) if pd.notna(row[f"reason_{n}"])} for row in rows
    ]


def top_two(model, record):
    explained = model.explain_one(record, model.predict_one(record))
    fields = [pair for pair in explained.items() if pair[0] not in ("tracker", "baseline") and abs(pair[1]) > 1e-14]
    return dict(sorted(fields, key=lambda pair: -abs(pair[1]))[:2])


@pytest.mark.parametrize("delay", [0, 7])
def test_a_stream_explains_each_prediction_by_the_model_that_made_it(delay):
    summary = streamboost.replay("in.jsonl", target="y", delay=delay, predictions="out.parquet", reasons=2, model="a")
    streamboost.replay("in.jsonl", target="y", delay=delay, model="b")
    assert summary["alarms"]
    assert saved_bytes(streamboost.load("a")) == saved_bytes(streamboost.load("b"))
    model, reasons = StreamBoostClassifier(), written("out.parquet")
    model.declare_classes(CLASSES)  # as a replay finds them among its first labels
    assert len(reasons) == len(RECORDS)
    for number, (record, label) in enumerate(zip(RECORDS, CLASSES, strict=True)):
        if number % 5 == 0 or 1100 < number < 1250:
            assert reasons[number] == pytest.approx(top_two(model, record)), number
        model.predict_then_learn([record], [label], delay)


def test_predict_adds_the_greatest_contributions_in_order():
    model = StreamBoostClassifier()
    model.learn_many(RECORDS, np.array(AMOUNTS) > 0)
    streamboost.predict(predictor := model.frozen(), "in.jsonl", output="out.parquet", reasons=2)
    for record, reasons in zip(RECORDS[:50], written("out.parquet"), strict=False):
        assert list(reasons.items()) == list(top_two(predictor, record).items())


def test_reasons_need_a_place_of_their_own():
    with pytest.raises(OptionError, match="needs --predictions"):
        streamboost.replay("in.jsonl", target="y", reasons=2)
    with pytest.raises(OptionError, match="cannot keep the field 'reason_1'"):
        streamboost.replay("in.jsonl", target="y", reasons=2, predictions="out.csv", keep=["reason_1"])
    with pytest.raises(OptionError, match="reasons must be"):
        streamboost.predict(StreamBoostClassifier(), "in.jsonl", reasons=-1)
