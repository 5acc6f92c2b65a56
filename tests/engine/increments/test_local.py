import re

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from streamboost import StreamBoostRegressor, sklearn
from streamboost.engine import new_engine, restore_engine
from streamboost.engine.increments import KINDS
from streamboost.engine.protocols import ProposalPlan, Round
from streamboost.errors import ModelFileError
from streamboost.kernels.sample import Sampling
from streamboost.kernels.splitting import Growth
from streamboost.options import Options


def two_planes(X):
    return 4 * X[:, 1] - 3 * X[:, 2] + np.where(X[:, 0] > 0, 6 * X[:, 0] + 2 * X[:, 3], -3 * X[:, 0])


@pytest.mark.parametrize("way", ["fit", "partial_fit"])
def test_it_recovers_planes_better_than_plain_trees(way):
    rng, errors = np.random.default_rng(0), {}
    X, test = rng.uniform(-1, 1, (2, 3000, 10))
    y = two_planes(X) + rng.normal(0, 0.5, 3000)
    for kind in ("tree", "local"):
        model = getattr(sklearn.StreamBoostRegressor(increment=kind), way)(X, y)
        errors[kind] = np.std(model.predict(test) - two_planes(test))
    assert errors["local"] < 0.8 * errors["tree"]


def test_without_its_penalties_a_proposal_is_least_squares_in_each_leaf():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(2, size=2000), rng.uniform(0, 50, 2000), rng.uniform(-1, 1, 2000)])
    y = np.where(X[:, 0] > 0, 9 + 0.1 * X[:, 1], 2 * X[:, 2]) + rng.normal(0, 0.1, 2000)
    engine = new_engine(Options(increment="local"), "regression")
    engine.add_columns([True, False, False])
    engine.absorb(X, y, np.ones(2000))
    engine.scan.settle(2000)
    booster, (increment,) = engine.booster, engine.booster.increments
    growth = Growth(0, 32, 2, max_depth=9, l2=1e-6, min_gain=0.0, significance=0.0, shrinkage=1.0, max_step=99.0)
    plan = ProposalPlan(0, Sampling(0, 0, 2000, 2000, 1.0, 0.0), growth, 3)
    assert increment.fit(booster, plan)
    turn = Round(plan, slice(0), 0.0, np.zeros(0, int))
    booster.accept(increment, booster.ensemble.intercept + increment.shrink(booster, turn))
    for side in (X[:, 0] == 0, X[:, 0] == 1):
        expected = LinearRegression().fit(X[side], y[side]).predict(X[side])
        assert engine.without_tracker().predict(X[side])[:, 0] == pytest.approx(expected, abs=0.06)


def test_a_rule_gives_the_slopes_in_the_fields_own_units():
    x = np.random.default_rng(0).uniform(1000, 3000, 2000)
    model = StreamBoostRegressor(increment="local", shrinkage=1.0, block_size=2000)
    model.learn_many({"x": x}, 0.01 * x)
    slopes, means = np.array(re.findall(r"(\S+) \* \(x - (\S+)\)", model.rules(0)), float).T
    assert slopes == pytest.approx(0.01, rel=0.03) and ((means > 1000) & (means < 3000)).all()


def test_it_shares_a_model_with_plain_trees(kit, monkeypatch):
    monkeypatch.setitem(KINDS, "auto", KINDS["tree"] + KINDS["local"])
    X, y = kit.make_data(3000, 0)
    engine = kit.make_engine(0, effort=0.05, block_size=25, tracker=False)
    kit.learn(engine, X, y)
    frozen, saved = engine.frozen(), engine.to_arrays()
    assert 0 < np.count_nonzero(saved["slopes.weights"]) < engine.n_trees < engine.booster.ensemble.counters.rank
    scores = frozen.predict(held := saved["history.values"].T)
    assert scores == pytest.approx(frozen.forest.intercept + saved["history.sums"], abs=1e-4)
    assert scores == pytest.approx(engine.predict(held), abs=1e-4)
    with pytest.raises(ModelFileError, match="reads no column"):
        restore_engine(engine.options, engine.task, saved | {"slopes.columns": saved["slopes.columns"] + 4})


def test_a_concept_that_returns_gets_its_slopes_back(kit):
    X, y = kit.make_data(5400, 0)
    y[2500:5000] *= -1
    engine = kit.make_engine(0, increment="local")
    kit.learn(engine, X, y)
    frozen, saved = engine.without_tracker(), engine.to_arrays()
    scores = frozen.predict(saved["history.values"].T)
    assert scores - frozen.forest.intercept == pytest.approx(saved["history.sums"], abs=1e-4)
    assert engine.stream.counters.inherited and np.std(frozen.predict(X[:1000])[:, 0] - y[:1000]) < 0.4 * y.std()
