"""Thresholds, bounds and segments give on topics, and from workers, what they give in a backtest."""

import json

import pytest

import streamboost
from tests.kafka.helpers import read_json, write_lines

DECIDING = {"threshold": "yes=top:20%", "segment": "shop"}
BOUNDING = {"interval": 0.8, "quantiles": [0.25, 0.75], "segment": "shop"}


@pytest.mark.parametrize("options", [DECIDING, BOUNDING])
def test_a_learner_and_a_worker_answer_as_files_do(broker, learn, work, make_records, tmp_path, options):
    label = (lambda x: ["no", "yes"][x["y"]]) if options is DECIDING else (lambda x: x["a"] + x["b"] + x["y"])
    records = [x | {"id": n, "y": label(x)} for n, x in enumerate(make_records(1500))]
    path, out, frozen = write_lines(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl", tmp_path / "frozen"
    topic, learned, served = broker.topic(), broker.topic(), broker.topic()
    broker.send(topic, records)

    def agree(output):
        expected = list(map(json.loads, out.read_text().splitlines()))
        pairs = list(zip(read_json(broker, output), expected, strict=True))
        return pairs[-1][0].keys() > pairs[-1][1].keys() and all(a[k] == b[k] for a, b in pairs for k in a.keys() & b)

    summary = learn(topic, target="y", delay=20, predictions_topic=learned, publish=frozen, **options)
    expected = streamboost.replay(path, target="y", id="id", delay=20, predictions=out, **options)
    assert agree(learned) and read_json(broker, learned)[20]["prediction"] is None
    assert summary["segments"]["shop"].keys() == {x["shop"] for x in records}
    assert summary["scored"] == sum(each["scored"] for each in summary["segments"]["shop"].values())
    name = "alert_rate" if options is DECIDING else "coverage"
    assert summary[name] == expected[name] == pytest.approx(0.2 if options is DECIDING else 0.8, abs=0.04)
    work(topic, served, model=frozen)
    streamboost.predict(frozen, path, id="id", output=out)
    assert agree(served)
