"""The duties of every value of `increment`."""

import numpy as np
import pandas as pd
import pytest

from streamboost import StreamBoostClassifier, StreamBoostRegressor, load, sklearn
from streamboost.engine import restore_engine, stream
from streamboost.engine.increments import KINDS
from streamboost.errors import InputError
from streamboost.options import Options
from tests.support import changing_stream, saved_bytes

pytestmark = pytest.mark.parametrize("increment", KINDS)


def table(size, seed=0):
    """Two numbers on very different scales, a useless one and a category, and a score that every kind can fit."""
    rng = np.random.default_rng(seed)
    a, b, idle = rng.uniform(-1, 1, (3, size))
    X = pd.DataFrame({"a": a, "b": 1e6 + 1000 * b, "idle": idle, "city": rng.choice(["Oslo", "Rome"], size)})
    return X, (2 * a - b + (X.city == "Rome")).to_numpy()


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def noise(size, scale=0.3):
    return np.random.default_rng(9).normal(0, scale, size)


def test_it_is_a_value_of_the_option(increment):
    assert Options(increment=increment).increment == increment


def test_wild_values_late_fields_and_classes_batching_and_saving(increment, tmp_path):
    records, classes, _ = changing_stream(900)
    for record, wild in zip(records[50::90], [np.inf, -np.inf, 1e308, -1e300, 1e-320] * 2, strict=True):
        record["b"] = wild
    whole, parts = StreamBoostClassifier(increment=increment), StreamBoostClassifier(increment=increment)
    made = whole.predict_then_learn(records, classes)
    assert np.mean(np.equal(made, classes)[-250:]) > 0.8
    parts.learn_many(records[:400], classes[:400])
    parts.save(tmp_path / "model")
    parts = load(tmp_path / "model")
    for record, label in zip(records[400:], classes[400:], strict=True):
        parts.learn_one(record, label)
    assert saved_bytes(parts) == saved_bytes(whole)
    assert sum(whole.frozen().predict_proba_one({"a": np.inf, "b": -1e308}).values()) == pytest.approx(1)

    names, last = sorted(set(classes)), records[-40:]
    scores = np.column_stack([pd.DataFrame(whole.explain_many(last, name)).sum(axis=1) for name in names])
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    assert chances == pytest.approx(pd.DataFrame(whole.predict_proba_many(last))[names].to_numpy(), abs=1e-4)


def test_a_field_that_appears_late_is_learned_and_a_wild_value_does_little(increment):
    X, score = table(3000)
    model = StreamBoostRegressor(increment=increment)
    model.learn_many(X[:1000].drop(columns="b"), (score + (X.b - 1e6) / 1000 + noise(3000))[:1000])
    model.learn_many(X[1000:], (score + noise(3000))[1000:])
    (test, truth), frozen = table(500, seed=1), model.frozen()
    assert rmse(frozen.predict_many(test) - truth) < 0.3
    assert all(
        abs(frozen.predict_one({"a": wild, "b": -wild, "city": "Lima"})) < 50 for wild in (1e300, -np.inf, np.nan)
    )


@pytest.mark.parametrize("loss", ["poisson", "quantile:0.8"])
def test_a_scan_with_another_loss(increment, loss):
    (X, score), (test, truth) = table(3000), table(500, seed=1)
    y = np.random.default_rng(2).poisson(np.exp(score)) if loss == "poisson" else score + noise(3000)
    made = sklearn.StreamBoostRegressor(increment=increment, loss=loss).fit(X, y).learner_.frozen().predict_many(test)
    errors = np.log(made) - truth if loss == "poisson" else made - (truth + 0.3 * 0.8416)
    assert rmse(errors) < 0.25 and abs(np.mean(errors)) < 0.08


def test_a_scan_goes_on_as_a_stream_and_explains_itself(increment, tmp_path):
    (X, score), (test, truth) = table(2500), table(300, seed=1)
    y = score + noise(2500)
    model = sklearn.StreamBoostRegressor(increment=increment).fit(X[:2000], y[:2000]).learner_
    model.learn_many(X[2000:], y[2000:])
    model.frozen().save(tmp_path / "frozen")
    frozen = load(tmp_path / "frozen")
    made = np.asarray(frozen.predict_many(test))
    assert np.array_equal(made, model.frozen().predict_many(test)) and rmse(made - truth) < 0.2
    assert [frozen.predict_one(x) for x in test[:20].to_dict("records")] == pytest.approx(made[:20], abs=1e-5)
    for each in (model, frozen):
        parts = each.explain_many(test)
        np.testing.assert_allclose(parts.sum(axis=1), each.predict_many(test), atol=1e-4)
        assert (parts.a - 2 * test.a).std() < 0.2
        assert list(each.feature_importances)[::3] == ["a", "idle"]
    curve = model.partial_dependence("b")
    assert np.polyfit(curve.values, curve.predictions, 1)[0] == pytest.approx(-0.001, rel=0.15)
    if model.n_trees:
        assert "% of records" in model.rules(0)
    else:
        with pytest.raises(InputError, match="no tree"):
            model.rules(0)
    if increment != "linear":
        with pytest.raises(InputError, match="increment='linear'"):
            model.coefficients()


def test_a_concept_that_changes_and_returns(increment, kit):
    X, y = kit.make_data(7000, 0)
    y[2500:5000] *= -1
    engine = kit.make_engine(0, increment=increment, effort=0.25)
    kit.learn(engine, X[:4500], y[:4500])
    assert engine.timeline.n_alarms and engine.stream.snapshots.horizons
    resumed = restore_engine(engine.options, engine.task, engine.to_arrays())
    made = kit.learn(engine, X[4500:], y[4500:])
    assert np.array_equal(made, kit.learn(resumed, X[4500:], y[4500:]))
    assert rmse(engine.frozen().predict(X[:1000])[:, 0] - y[:1000]) < 0.55 * y.std()


def test_its_size_is_bounded_and_its_cached_scores_stay_true(increment, kit):
    X, y = kit.make_data(1600, 0)
    engine, sizes = kit.make_engine(0, increment=increment, effort=0.05, block_size=16, tracker=False), []
    for rows in np.split(np.arange(1600), 2):
        kit.learn(engine, X[rows], y[rows])
        sizes.append(sum(array.nbytes for array in engine.booster.ensemble.to_arrays().values()))
    assert sizes[1] <= 1.1 * sizes[0] + 1000
    frozen, saved = engine.without_tracker(), engine.to_arrays()
    errors = frozen.predict(saved["history.values"].T) - frozen.forest.intercept - saved["history.sums"]
    assert rmse(errors) < (0.2 if increment == "bagged" else 1e-4)  # a bag keeps its rows' scores out of bag


def test_a_second_thread_changes_nothing(increment, kit, monkeypatch):
    monkeypatch.setattr(stream, "LONG_HORIZON", 1000)
    monkeypatch.setattr("streamboost.engine.booster.MANY_ROWS", 1000)
    X, y = kit.make_data(2500, 0)
    made = [
        kit.learn(kit.make_engine(0, increment=increment, threads=threads, effort=0.25), X, y) for threads in (1, 2)
    ]
    assert np.array_equal(*made)
