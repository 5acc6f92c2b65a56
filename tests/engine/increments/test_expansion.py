"""MARS and projection pursuit, alone and beside trees."""

import itertools
import math

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from streamboost import StreamBoostRegressor, sklearn
from streamboost.engine.increments.basis import Basis
from streamboost.kernels.basis import REACH
from streamboost.kernels.stepwise import Selection, cross_products, select_units

PLANTED = {
    "mars": lambda X: 8 * (X[:, 0] - 0.2).clip(0) * (X[:, 1] + 0.4).clip(0) + 4 * (-X[:, 2]).clip(0) * X[:, 3],
    "neural": lambda X: 3 * np.tanh(X @ np.linspace(-1.5, 1.5, 10)) + 2 * np.sin(X[:, :5].sum(axis=1)),
}


@pytest.mark.parametrize("way", ["fit", "partial_fit"])
@pytest.mark.parametrize("kind", PLANTED)
def test_it_recovers_its_own_kind_of_function_better_than_plain_trees(kind, way):
    rng, truth = np.random.default_rng(0), PLANTED[kind]
    X, test = rng.uniform(-1, 1, (2, 4000, 10))
    y = truth(X) + rng.normal(0, 0.5, 4000)
    models = [getattr(sklearn.StreamBoostRegressor(increment=each), way)(X, y) for each in (kind, "tree")]
    own, plain = (np.std(model.predict(test) - truth(test)) for model in models)
    assert own < 0.8 * plain


def test_the_default_fits_a_slope_better_than_plain_trees():
    rng, slopes, errors = np.random.default_rng(0), np.linspace(-2, 2, 10), []
    X, test = rng.uniform(-1, 1, (2, 4000, 10))
    y = X @ slopes + rng.normal(0, 0.5, 4000)
    for model in (StreamBoostRegressor(), StreamBoostRegressor(increment="tree")):
        model.learn_many(X, y)
        errors.append(np.std(model.frozen().predict_many(test) - test @ slopes))
    assert errors[0] < 0.7 * errors[1]


def test_mars_gets_many_turns_on_a_smooth_signal_and_few_on_a_checkerboard():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (12_000, 10))
    shares = []
    for signal in (X @ np.linspace(-2, 2, 10), np.sign(X[:, 0] - 0.3) * (2 + np.sign(np.sin(9 * X[:, 1])))):
        model = StreamBoostRegressor()
        model.learn_many(X, signal + rng.normal(0, 0.3, len(X)))
        engine = model.model.engine
        shares.append(engine.booster.ensemble.counters.n_others / engine.timeline.n_proposals)
    assert shares[0] > 2 * shares[1]


def test_stepwise_selection_finds_the_true_units_and_their_ridge_weights():
    rng = np.random.default_rng(0)
    units, weights = rng.normal(1, 1, (10, 640)), rng.dirichlet(np.full(640, 5.0))
    targets = np.array([[2, -1], [0.5, 3]]) @ units[[1, 7]] + rng.normal(4, 0.1, (2, 640))
    lines = np.vstack([units, targets, np.sqrt(weights)]).astype(np.float32)
    means, table, chosen = np.empty(12, np.float32), np.empty((10, 12)), np.zeros(10, bool)
    cross_products(lines, means, table)
    select_units(Selection(n_old=4, max_new=3, max_units=9, ridge=0.01, to_enter=0.01, to_stay=0.005), table, chosen)
    assert np.flatnonzero(chosen).tolist() == [1, 7]
    assert means[10:] == pytest.approx(targets @ weights, rel=1e-5)
    expected = Ridge(alpha=0.01).fit(units[chosen].T, targets.T, weights).coef_
    assert pytest.approx(expected, rel=1e-3) == table[chosen, 10:].T


def test_a_product_of_hinges_is_shared_out_by_its_shapley_values():
    basis = Basis.blank(n_inputs=3, n_units=1, n_outputs=1, rounding=0.0, n_columns=3)
    basis.inputs[:] = [(column, 0.0, 1.0) for column in range(3)]
    offsets, row = np.array([0.5, 1.0, 2.0]), np.array([1.5, -0.25, 9.0])
    basis.projections[0, :, 0], basis.projections[1:, :, 0] = offsets, np.eye(3)
    basis.weights[0, 0], basis.means[0] = 2.0, offsets.prod()

    def value(known):
        return 2 * math.prod(offsets[at] + min(row[at], REACH) * (at in known) for at in range(3))

    orders = list(itertools.permutations(range(3)))
    befores = [[order[: order.index(at)] for order in orders] for at in range(3)]
    expected = [np.mean([value((*known, at)) - value(known) for known in befores[at]]) for at in range(3)]
    assert basis.by_field(row[:, None].copy(), None, np.arange(3), 3).ravel() == pytest.approx(expected, rel=1e-5)
