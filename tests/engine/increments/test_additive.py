import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from streamboost import StreamBoostClassifier, StreamBoostRegressor, load, replay, report, scan
from streamboost.errors import InputError


def table(size, seed=0):
    """Correlated numbers on very different scales, and a category."""
    rng = np.random.default_rng(seed)
    a, noise = rng.normal(size=(2, size))
    return pd.DataFrame({"a": a, "b": 1e6 + 1000 * (0.8 * a + 0.6 * noise), "city": rng.choice(["Oslo", "Rome"], size)})


def dense(X):
    return np.column_stack([X.a, (X.b - 1e6) / 1000, X.city == "Rome"])


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def learned(command, frame, folder, **options):
    frame.to_parquet(folder / "train.parquet")
    command(folder / "train.parquet", target="y", model=folder / "model", **options)
    return load(folder / "model")


def slopes(terms):
    return [terms["a"], 1000 * terms["b"], terms["city = Rome"] - terms["city = Oslo"]]


@pytest.mark.parametrize("command", [scan, replay])
def test_a_linear_model_is_least_squares(tmp_path, command):
    X = table(8000)
    y = dense(X) @ [2, -1, 3] + np.random.default_rng(1).normal(size=8000)
    model = learned(command, X.assign(y=y), tmp_path, increment="linear")
    terms = model.coefficients()
    assert slopes(terms) == pytest.approx(LinearRegression().fit(dense(X), y).coef_, abs=0.08)
    by_hand = terms["(intercept)"] + 6 * terms["a"] + terms["b is missing"] + terms["city = Oslo"]
    assert model.frozen().predict_one({"a": 6, "city": "Oslo"}) == pytest.approx(by_hand, abs=1e-4)
    assert model.n_trees == 0


def test_a_linear_classifier_is_logistic_regression():
    X = table(10_000)
    y = dense(X) @ [2, -1, 1] > np.random.default_rng(1).logistic(size=10_000)
    model = StreamBoostClassifier(increment="linear")
    model.learn_many(X, y)
    assert slopes(model.coefficients()) == pytest.approx(LogisticRegression().fit(dense(X), y).coef_[0], abs=0.12)
    assert slopes(model.coefficients(False)) == pytest.approx(-np.array(slopes(model.coefficients(True))))


@pytest.mark.parametrize("command", [scan, replay])
def test_splines_recover_each_curve(tmp_path, command):
    X, test = table(8000), table(2000, seed=2)
    y = np.sin(2 * X.a) + dense(X)[:, 1] ** 2 / 2 + np.random.default_rng(1).normal(0, 0.5, 8000)
    model = learned(command, X.assign(y=y), tmp_path, increment="spline")
    for each in (model, model.frozen()):
        parts = each.explain_many(test)
        np.testing.assert_allclose(parts.sum(axis=1), each.predict_many(test), atol=1e-5)
        assert rmse(parts.a - np.sin(2 * test.a)) < 0.08
        assert parts.city.abs().max() < 0.03
        assert list(each.feature_importances)[-1] == "city"
    assert "Partial dependence" in report(model, tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="increment='linear'"):
        model.coefficients()


def test_a_linear_model_follows_a_change_of_slope():
    X = table(8000)
    model = StreamBoostRegressor(increment="linear")
    model.learn_many(X, np.where(X.index < 4000, 2, -2) * X.a + np.random.default_rng(1).normal(size=8000))
    assert model.coefficients()["a"] == pytest.approx(-2, abs=0.15)
