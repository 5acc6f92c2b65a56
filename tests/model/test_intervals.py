import numpy as np
import pandas as pd
import pytest

from streamboost import StreamBoostClassifier, StreamBoostRegressor, load, predict, replay, scan
from streamboost.errors import OptionError
from tests.support import saved_bytes


def stream(size, drift=True):
    """The noise grows fivefold half-way."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((size, 2)), columns=["a", "b"])
    return X, 5 * X.a + rng.normal(size=size) * np.where(drift & (X.index >= size // 2), 2.5, 0.5)


def covered(bounds, y):
    return (bounds.lower <= y) & (y <= bounds.upper)


@pytest.mark.parametrize("delay", [0, 300])
def test_coverage_holds_through_drift(delay):
    X, y = stream(12_000)
    model = StreamBoostRegressor(interval=0.9)
    bounds = model.predict_then_learn(X, y, delay, interval=True)
    model.flush()
    hits = covered(bounds, y)
    assert [hits[1000:6000].mean(), hits[7000:].mean()] == pytest.approx([0.9, 0.9], abs=0.02)
    assert (bounds.upper - bounds.lower)[9000:].mean() == pytest.approx(2 * 1.645 * 2.5, rel=0.08)
    assert model.model.summary()["coverage"] == pytest.approx(hits.mean())


def test_the_intervals_of_a_cost_grow_with_it_and_stay_positive():
    X, _ = stream(6000)
    y = np.exp(3 * X.a) * np.random.default_rng(1).gamma(2, size=6000)
    bounds = StreamBoostRegressor(loss="tweedie", interval=0.8).predict_then_learn(X, y, interval=True)[1000:]
    assert bounds.lower.min() > 0
    assert covered(bounds, y[1000:]).groupby(X.a > 0.5).mean().tolist() == pytest.approx([0.8, 0.8], abs=0.04)


def test_a_frozen_interval_does_not_overcover_a_cost_that_is_often_zero():
    (X, _), shares = stream(12_000), []
    for rng in map(np.random.default_rng, range(5)):  # one snapshot's coverage varies by about 0.03
        model, y = (
            StreamBoostRegressor(loss="tweedie", interval=0.8),
            (rng.random(12_000) < 0.6) * rng.gamma(2, size=12_000),
        )
        model.learn_many(X[:6000], y[:6000])
        shares.append(covered(model.frozen().predict_interval_many(X[6000:]), y[6000:]).mean())
    assert np.mean(shares) == pytest.approx(0.8, abs=0.04)


def test_batching_and_saving_change_nothing(tmp_path):
    X, y = stream(1400)
    whole, parts = StreamBoostRegressor(interval=0.9), StreamBoostRegressor(interval=0.9)
    expected = whole.predict_then_learn(X, y, interval=True)[["lower", "upper"]]
    assert expected[:19].isna().all(axis=None)
    parts.learn_many(X[:1200], y[:1200])
    parts.save(tmp_path / "model")
    parts = load(tmp_path / "model")
    for row, x in enumerate(X[1200:].to_dict("records"), 1200):
        assert parts.predict_interval_one(x) == tuple(expected.loc[row])
        parts.learn_one(x, y[row])
    assert saved_bytes(parts) == saved_bytes(whole)


@pytest.mark.parametrize("command", [scan, replay])
def test_a_frozen_model_writes_its_bounds_as_columns(tmp_path, command):
    X, y = stream(24_000, drift=False)
    X[:20_000].assign(y=y).to_parquet(tmp_path / "train.parquet")
    X[20_000:].to_parquet(tmp_path / "test.parquet")
    command(tmp_path / "train.parquet", target="y", interval=0.9, model=tmp_path / "model")
    load(tmp_path / "model").frozen().save(tmp_path / "frozen")
    predict(tmp_path / "frozen", tmp_path / "test.parquet", output=tmp_path / "out.csv")
    assert covered(pd.read_csv(tmp_path / "out.csv"), y[20_000:].to_numpy()).mean() == pytest.approx(0.9, abs=0.03)


def test_a_replay_writes_the_bounds_that_it_judges(tmp_path):
    X, y = stream(1500)
    X.assign(y=y).to_csv(tmp_path / "in.csv", index=False)
    summary = replay(tmp_path / "in.csv", target="y", interval=0.9, delay=5, predictions=tmp_path / "out.jsonl")
    assert summary["coverage"] == pytest.approx(covered(pd.read_json(tmp_path / "out.jsonl", lines=True), y).mean())


def test_mistakes_are_explained():
    with pytest.raises(OptionError, match=r"interval=0\.9"):
        StreamBoostRegressor().predict_interval_one({})
    with pytest.raises(OptionError, match="for a regression"):
        StreamBoostClassifier(interval=0.9)
