import ast
import math
import re

import numpy as np
import pandas as pd
import pytest

from streamboost import StreamBoostClassifier, StreamBoostRegressor, sklearn
from streamboost.errors import InputError


def planted(size=6000):
    """The label is 3a, plus 2 in Rome, less 2 without a city, plus 1.5 without b. `noise` does nothing."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.uniform(-1, 1, size).round(3) for name in ("noise", "a", "b")})
    X["city"] = rng.choice(np.array(["Oslo", "Rome", "Lima", None]), size, p=[0.4, 0.3, 0.2, 0.1])
    X.loc[rng.random(size) < 0.2, "b"] = np.nan
    return X, 3 * X.a + 2 * (X.city == "Rome") - 2 * X.city.isna() + 1.5 * X.b.isna() + rng.normal(0, 0.1, size)


X, Y = planted()


@pytest.fixture(scope="module")
def model():
    model = StreamBoostRegressor(seed=1, tracker=False)
    model.learn_many(X, Y)
    return model


def test_importances_rank_a_planted_signal(model):
    shares = model.feature_importances
    assert list(shares) == ["a", "city", "b", "noise"]
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["noise"] < 0.02
    assert model.frozen().feature_importances == shares
    assert sklearn.StreamBoostRegressor().fit(X, Y).feature_importances_.argsort().tolist() == [0, 2, 3, 1]


def test_a_useless_field_with_many_places_to_split_is_not_important():
    noisy = np.random.default_rng(1).logistic(size=len(X)) < X.a * 2
    model = StreamBoostClassifier()
    model.learn_many(X[["a"]].assign(at=pd.date_range("2024-01-01", periods=len(X), freq="h")), noisy)
    assert model.feature_importances["a"] > 2 * model.feature_importances["at"]


def test_partial_dependence_recovers_a_planted_signal(model):
    found = model.partial_dependence("a")
    assert np.polyfit(found.values, found.predictions, 1)[0] == pytest.approx(3, rel=0.2)
    found = model.partial_dependence("city")
    assert found.values == ["Oslo", "Rome", "Lima"]
    assert found.predictions - found.predictions[0] == pytest.approx([0, 2, 0], abs=0.4)


def test_partial_dependence_is_the_mean_prediction_with_the_field_replaced():
    model = StreamBoostClassifier()
    model.learn_many(X, np.select([Y > 2, Y > 0], ["high", "mid"], "low"))
    predictor, some = model.frozen(), X[:80]
    found = predictor.partial_dependence("city", some)
    expected = [predictor.predict_proba_many(some.assign(city=city)).mean() for city in found.values]
    assert found.classes == ["high", "low", "mid"]
    assert found.predictions == pytest.approx(np.array(expected))
    with pytest.raises(InputError, match="pass X"):
        predictor.partial_dependence("city")
    with pytest.raises(InputError, match="no field 'town'"):
        model.partial_dependence("town")


def test_a_time_is_varied_in_the_part_that_matters():
    times = pd.date_range("2024-01-01", periods=4000, freq="173min")
    model = StreamBoostRegressor()
    model.learn_many(pd.DataFrame({"at": times}), 5.0 * (times.day_of_week >= 5))
    found = model.partial_dependence("at")
    assert (found.aspect, found.values) == ("weekday", list(range(7)))
    assert found.predictions == pytest.approx([0, 0, 0, 0, 0, 5, 5], abs=0.3)
    assert any("if weekday of at <= 4.5" in model.rules(tree) for tree in range(model.n_trees))


def holds(condition, record):
    field, test = condition.split(" ", 1)
    if pd.isna(value := record[field]):
        return test.endswith("is missing")
    operator, operand = test.removesuffix(" or is missing").split(" ", 1)
    return value <= float(operand) if operator == "<=" else operator == "in" and value in ast.literal_eval(operand)


def follow(rules, record):
    """Read the text as a person would."""
    lines, at = rules.splitlines(), 0
    while match := re.fullmatch(r"( *)if (.*):", lines[at]):
        at = 1 + (at if holds(match[2], record) else lines.index(f"{match[1]}else:", at))
    return float(lines[at].split()[0])


def test_following_the_rules_gives_the_prediction(model):
    trees = [model.rules(tree) for tree in range(model.n_trees)]
    records = [*X[:60].to_dict("records"), {"a": 0.1234, "b": math.nan, "noise": 9, "city": "Atlantis"}]
    # Off the thresholds, which the text rounds.
    records = [record | {name: record[name] + 1e-4 for name in ("a", "b", "noise")} for record in records]
    by_hand = [sum(follow(rules, record) for rules in trees) for record in records]
    assert np.ptp(np.subtract(model.predict_many(records), by_hand)) < 0.005  # all that is left is the intercept
    with pytest.raises(InputError, match="there is no tree 5000"):
        model.rules(5000)
