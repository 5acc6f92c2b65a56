import numpy as np
import pandas as pd
import pytest
from river import anomaly
from scipy import stats

from streamboost import StreamBoostDensity, load, predict, replay, report, scan
from streamboost.errors import OptionError
from tests.support import changing_stream, saved_bytes

COMPONENTS = [
    stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]]),
    stats.multivariate_normal([6, -2], [[1, 0], [0, 4]]),
]


def two_peaks(size, seed=0):
    """The records, and their true log density."""
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((size, 1)) < 0.7, *(each.rvs(size, rng) for each in COMPONENTS))
    return pd.DataFrame(X, columns=["a", "b"]), np.log(0.7 * COMPONENTS[0].pdf(X) + 0.3 * COMPONENTS[1].pdf(X))


@pytest.mark.parametrize("command", [scan, replay])
def test_a_density_is_near_the_truth_and_integrates_to_one(tmp_path, command):
    two_peaks(12_000)[0].to_csv(tmp_path / "train.csv", index=False)
    test, truth = two_peaks(3000, seed=1)
    test.to_csv(tmp_path / "test.csv", index=False)
    command(tmp_path / "train.csv", loss="density", model=tmp_path / "model")
    model = load(tmp_path / "model")
    assert isinstance(model, StreamBoostDensity)
    assert "log_density" in report(model, tmp_path / "report.html").read_text()
    model.frozen().save(tmp_path / "frozen")
    predict(tmp_path / "frozen", tmp_path / "test.csv", output=tmp_path / "out.csv")
    assert 0 < truth.mean() - pd.read_csv(tmp_path / "out.csv").prediction.mean() < 0.12
    a, b = np.mgrid[-6:12:0.05, -12:8:0.05].reshape(2, -1)
    densities = np.exp(model.frozen().predict_many(pd.DataFrame({"a": a, "b": b})))
    assert densities.sum() * 0.05**2 == pytest.approx(1, abs=0.03)


def test_categories_and_gaps_get_their_probabilities():
    model = StreamBoostDensity()
    model.learn_many({"kind": np.random.default_rng(0).choice(["x", "y", None], 5000, p=[0.6, 0.3, 0.1]).tolist()})
    chances = np.exp(model.predict_many({"kind": ["x", "y", None, "never seen"]}))
    assert chances == pytest.approx([0.6, 0.3, 0.1, 0], abs=0.04)


def test_far_odd_and_recurring_anomalies_score_high_in_rivers_filter():
    X, _ = two_peaks(5000)
    X[::40] = np.random.default_rng(0).normal([-6, 7], 0.3, (125, 2))
    model = StreamBoostDensity()
    model.learn_many(X)
    usual = np.quantile(model.score_many(X), 0.9)
    for a, b in [(1e308, 0), (-np.inf, 0), (-1.8, 1.8), (-6, 7)]:
        assert usual < model.score_one({"a": a, "b": b}) < np.inf
    guard = anomaly.ThresholdFilter(model, usual)
    assert not guard.classify(guard.score_one({"a": 0, "b": 0}))


def test_the_density_moves_with_the_stream():
    X, truth = two_peaks(9000)
    X[5000:] += 100
    model = StreamBoostDensity()
    made = model.predict_then_learn(X)
    assert made[7000:].mean() > truth[7000:].mean() - 0.3
    (alarm,) = model.model.engine.timeline.alarms
    assert 5000 < alarm < 5600
    assert model.model.summary() == {"log_density": pytest.approx(made.mean())}


def test_batching_and_saving_change_nothing(tmp_path):
    records = changing_stream(1200)[0]
    whole, parts = StreamBoostDensity(), StreamBoostDensity()
    expected = whole.predict_then_learn(records)
    parts.learn_many(records[:300])
    parts.save(tmp_path / "model")
    parts = load(tmp_path / "model")
    for record, made in zip(records[300:], expected[300:], strict=True):
        assert parts.predict_one(record) == made
        parts.learn_one(record)
    assert saved_bytes(parts) == saved_bytes(whole)


def test_a_density_takes_no_target(tmp_path):
    with pytest.raises(OptionError, match="no label, so --target"):
        replay(tmp_path / "any.csv", loss="density", target="a")
    with pytest.raises(OptionError, match="no explanations"):
        StreamBoostDensity().explain_one({"a": 1})
