import json
import zlib

import numpy as np
import pytest

import streamboost
from streamboost.cli import main
from streamboost.model.persistence import Extra


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    assert stopped.value.code == 0
    return capsys.readouterr().out


def test_a_checkpoint_alone_gives_the_figures_of_its_run(checkpoint, capsys):
    path, summary = checkpoint
    facts = json.loads(printed(capsys, "inspect", path, "--json"))
    assert facts == streamboost.inspect(path) == streamboost.inspect(streamboost.load(path))
    for key in ("task", "version", "records", "learned", "trees", "proposals", "accepted", "alarms"):
        assert facts[key] == summary[key]
    assert facts["overall"].items() <= summary.items()
    assert facts["acceptance_rate"] == summary["accepted"] / summary["proposals"]
    assert facts["recent"]["accuracy"] > 0.9 > facts["recent"]["majority_accuracy"]
    assert any(4000 < position < 4300 for position in facts["alarms_at"])
    assert sorted(facts["fields"].values()) == ["category", "number", "time in s"]
    data = path.with_name("in.csv").read_bytes()
    assert facts["positions"]["files"] == [{"bytes": len(data), "crc32": f"{zlib.crc32(data):x}"}]


def test_names_cannot_drive_the_terminal_or_a_notebook(checkpoint, capsys):
    out = printed(capsys, "inspect", checkpoint[0])
    assert "\x1b" not in out
    assert "kind\\x1b[31m" in out
    assert "always the majority class" in out
    view = streamboost.load(checkpoint[0])._repr_html_()
    assert "<script>" not in view
    assert "<td>&lt;script&gt;</td>" in view


def test_a_topic_is_shown_with_its_offsets():
    model = streamboost.StreamBoostRegressor()
    model.extra = Extra({"position": {"kafka": {"payments": {"id": "x", "offsets": [7, 9]}}}})
    assert "payments, next offsets by partition: 7, 9" in model._repr_html_()


def test_a_scanned_model_keeps_its_reserved_scores(checkpoint, tmp_path):
    model = streamboost.scan(checkpoint[0].with_name("in.csv"), target="y", model=tmp_path / "scanned")
    facts = streamboost.inspect(tmp_path / "scanned")
    assert facts["recent"] is None
    assert facts["scan"]["accuracy"] > facts["scan"]["majority_accuracy"]
    assert facts["scan"].items() <= model.scan_summary.items()


def test_outcomes_are_the_predictions_that_were_made(table):
    X, regressor = table.drop(columns="y"), streamboost.StreamBoostRegressor()
    made = np.column_stack([regressor.predict_then_learn(X, table.y), table.y, np.ones(len(X))])
    assert sorted(regressor.model.metrics.outcomes().tolist()) == sorted(made[-2000:].tolist())
    classifier = streamboost.StreamBoostClassifier()
    probabilities = classifier.predict_then_learn(X, table.y > 0.3, proba=True)
    for code, label in enumerate(classifier.model.classes):
        said, seen, weights = classifier.model.metrics.outcomes(code).T
        assert said @ weights == pytest.approx(probabilities[label].sum(), rel=0.002)
        assert seen @ weights == pytest.approx(((table.y > 0.3) == label)[1:].sum())


def test_files_that_were_read_in_a_partition_are_listed(make_records, write, tmp_path):
    (tmp_path / "data/month=3").mkdir(parents=True)
    data = (tmp_path / write("data/month=3/part.csv", make_records(50))).read_bytes()
    streamboost.replay("data", target="y", model="m")
    assert streamboost.inspect("m")["positions"]["files"] == [{"bytes": len(data), "crc32": f"{zlib.crc32(data):x}"}]


def test_a_density_is_shown_as_one():
    model = streamboost.StreamBoostDensity()
    model.learn_many(np.random.default_rng(0).normal(size=(500, 2)))
    assert streamboost.inspect(model)["task"] == "density"
