import pickle

import numpy as np
import pandas as pd
import pytest

import streamboost as sb
from streamboost import sklearn
from streamboost.errors import OptionError
from streamboost.model.decision import AlertRate


def stream(size, drift=0.0, names=(0, 1)):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"x": draw.normal(size=size) + np.linspace(0, drift, size), "z": draw.normal(size=size)})
    return X, np.array(names)[(draw.random(size) < 1 / (1 + np.exp(3 - 2 * X.x))).astype(int)]


@pytest.mark.parametrize(("names", "threshold"), [((0, 1), 0.2), (("ok", "fraud"), "0.2"), (("yes", "no"), "no=0.2")])
def test_every_interface_decides_by_the_threshold(names, threshold):
    X, y = stream(2500, names=names)
    some, model = X[:200], sb.StreamBoostClassifier(threshold=threshold)

    def agrees(said, probabilities):
        alerts = np.asarray(probabilities) >= 0.2
        return (np.asarray(said) == np.where(alerts, names[1], names[0])).all() and (
            alerts != (np.asarray(probabilities) > 0.5)
        ).any()

    X.assign(y=y).to_csv("in.csv", index=False)
    sb.replay("in.csv", target="y", threshold=threshold, model="m", predictions="out.csv", delay=10)
    sb.predict("m", "in.csv", output="again.csv")
    for rows in (pd.read_csv("out.csv")[300:], pd.read_csv("again.csv")):
        assert agrees(rows.prediction, rows[f"proba_{names[1]}"])
    assert (model.predict_then_learn(X, y, 10)[300:] == pd.read_csv("out.csv").prediction[300:]).all()
    bag = sb.Bag(sb.StreamBoostClassifier(threshold=threshold), 2)
    bag.learn_many(X, y)
    for each in (model, pickle.loads(pickle.dumps(model.frozen())), bag):
        assert agrees(said := each.predict_many(some), each.predict_proba_many(some)[names[1]])
        assert list(map(each.predict_one, some.to_dict("records"))) == list(said)
    fitted = sklearn.StreamBoostClassifier(threshold=threshold).fit(X, y)
    assert agrees(fitted.predict(some), fitted.predict_proba(some)[:, list(fitted.classes_).index(names[1])])


def test_an_alert_rate_holds_as_the_stream_drifts():
    X, y = stream(20_000, drift=2)
    said = sb.StreamBoostClassifier(threshold="top:5%").predict_then_learn(X, y, 100)[2000:].astype(float)
    assert y[-3000:].mean() > 2 * y[2000:5000].mean()
    assert said.to_numpy().reshape(6, -1).mean(axis=1) == pytest.approx(0.05, abs=0.008)


def test_a_predictor_that_serves_a_stream_holds_the_rate_too():
    X, y = stream(4000)
    model = sb.StreamBoostClassifier(threshold="top:5%")
    model.learn_many(X, y)
    assert model.frozen().predict_many(X).mean() == pytest.approx(0.05, abs=0.012)
    before = model.predict_many(X)
    stream(12_000, drift=1)[0].to_csv("new.csv", index=False)
    for each, options, rate in (
        (model, {}, 0.05),
        (model.frozen(), {}, 0.05),
        (model.frozen(), {"threshold": "top:20%"}, 0.2),
    ):
        sb.predict(each, "new.csv", output="out.csv", **options)
        assert pd.read_csv("out.csv").prediction.to_numpy().reshape(3, -1).mean(axis=1) == pytest.approx(rate, rel=0.2)
    assert (model.predict_many(X) == before).all()


def test_a_loop_over_records_decides_as_a_batch_does():
    X, y = stream(700)
    model, said = sb.StreamBoostClassifier(threshold="top:10%"), []
    for record, label in zip(X.to_dict("records"), y.tolist(), strict=True):
        said.append(model.predict_one(record))
        model.learn_one(record, label)
    assert said[1:] == list(sb.StreamBoostClassifier(threshold="top:10%").predict_then_learn(X, y))[1:]


def test_the_threshold_may_change_once_a_model_has_learned():
    X, y = stream(3000)
    X.assign(y=y).to_csv("in.csv", index=False)
    scanned = sb.scan("in.csv", target="y", threshold="top:10%")
    model = sb.StreamBoostClassifier()
    model.learn_many(X, y)
    model.threshold = "top:10%"
    for each in (model, scanned, scanned.frozen()):
        assert each.predict_many(X).mean() == pytest.approx(0.1, abs=0.04)
    model.threshold = None
    assert (model.predict_many(X) == (model.predict_proba_many(X)[1] > 0.5)).all()
    sb.replay("in.csv", target="y", model="m", threshold=0.3)
    assert sb.replay("in.csv", model="m")["threshold"] == 0.3
    assert sb.replay("in.csv", model="m", threshold="0.6")["threshold"] == 0.6


def test_reasons_speak_for_the_class_that_was_chosen():
    X, y = stream(3000)
    X.assign(y=y).to_csv("in.csv", index=False)
    sb.replay("in.csv", target="y", threshold=0.25, reasons=1, predictions="out.csv")
    rows = pd.read_csv("out.csv")[1000:].query("0.25 < proba_1 < 0.5 and reason_1 == 'x'")
    assert len(rows) > 20 and (rows.prediction == 1).all() and (rows.contribution_1 > 0).mean() > 0.9


def test_equal_scores_hold_the_rate():
    assert AlertRate(0.01).follow(np.full(10_000, 0.3)).mean() == pytest.approx(0.01, abs=0.001)
    assert AlertRate(0.1).follow(np.random.default_rng(0).integers(4, size=50_000) / 4).mean() == pytest.approx(
        0.1, abs=0.01
    )


@pytest.mark.parametrize("threshold", [0, 1, 30, "1%", "top:0", "top:150%", "high", "nan", True, "=0.3"])
def test_a_threshold_that_means_nothing_is_refused(threshold):
    with pytest.raises(OptionError, match=r"a probability such as 0\.3"):
        sb.StreamBoostClassifier(threshold=threshold)


def test_a_threshold_needs_its_class():
    with pytest.raises(OptionError, match="two classes"):
        sb.StreamBoostRegressor(threshold=0.3)
    model = sb.StreamBoostClassifier(threshold="fruad=0.3")
    with pytest.raises(OptionError, match="names the class 'fruad'"):
        model.learn_many(*stream(200, names=("ok", "fraud")))
    assert model.model.n_learned == 0


@pytest.mark.parametrize("labelled", ["positives and some others", "low risks", "any tenth"])
def test_a_frozen_rate_is_of_all_records_whichever_get_labels(labelled):
    rng = np.random.default_rng(0)
    X, chance = rng.normal(size=(30_000, 3)), rng.random(30_000)
    y = 1.0 * (rng.random(len(X)) < 1 / (1 + np.exp(3.5 - 1.5 * X[:, 0])))
    has_label = {
        "positives and some others": (y == 1) | (chance < 0.1),
        "low risks": (X[:, 0] < 0.5) | (chance < 0.1),
        "any tenth": chance < 0.1,
    }[labelled]
    model = sb.StreamBoostClassifier(threshold="top:5%")
    model.predict_then_learn(X, np.where(has_label, y, np.nan))
    assert 0.03 < np.mean(model.frozen().predict_many(X)) < 0.07


def test_a_rate_is_of_the_file_when_a_scan_keeps_only_a_sample(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150_000, 5)), columns=list("abcde"))
    X.assign(y=1 * (rng.random(len(X)) < 1 / (1 + np.exp(5 - X.a - X.b * X.c)))).to_parquet(tmp_path / "in.parquet")
    sb.scan(tmp_path / "in.parquet", target="y", model=tmp_path / "model.sb", threshold="top:1%", memory_mb=8)
    model = sb.load(tmp_path / "model.sb")
    assert 0.006 < np.mean(model.predict_many(X)) < 0.015
    assert 0.006 < np.mean(model.frozen().predict_many(X)) < 0.015
