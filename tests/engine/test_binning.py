"""Rules in a rare tail are learned. The bins that this takes are checked against the ranks of the raw values."""

import numpy as np
import pandas as pd
import pytest

import streamboost as sb

SIZE = 150_000
DRAWS = {
    "heavy": lambda rng: rng.lognormal(3, 2, SIZE),
    "light": lambda rng: rng.normal(size=SIZE),
    "flat": lambda rng: rng.random(SIZE),
    "whole": lambda rng: np.floor(10 * rng.pareto(1.2, SIZE)),
}


def table(kind, side, share, n_others):
    """Also gives the rows of the tail, and as many of those that come next."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((SIZE, n_others))).assign(amount=DRAWS[kind](rng)).rename(columns=str)
    beyond = (side * X.amount).rank(method="max", ascending=False).to_numpy() / SIZE
    return X, beyond <= share, (beyond > share) & (beyond <= 2 * share), rng


def edges_of(estimator):
    edges = estimator.model.engine.booster.binning.bin_edges.edges[0]
    return edges[edges < np.inf]


@pytest.mark.parametrize(
    ("kind", "side", "share", "n_others"),
    [("heavy", 1, 0.002, 1), ("light", -1, 0.01, 3), ("flat", -1, 0.002, 30), ("whole", 1, 0.0005, 1)],
)
def test_a_stream_with_late_labels_learns_a_class(kind, side, share, n_others):
    X, inside, beside, rng = table(kind, side, share, n_others)
    model, late = sb.StreamBoostClassifier(), np.arange(SIZE) > SIZE // 2
    predicted = np.asarray(model.predict_then_learn(X, inside | (rng.random(SIZE) < 0.005), delay=1000), bool)
    assert predicted[inside & late].mean() > 0.85 and predicted[beside & late].mean() < 0.15
    frozen = np.asarray(model.frozen().predict_many(X), bool)
    assert frozen[inside].mean() > 0.9 and frozen[beside].mean() < 0.1


@pytest.mark.parametrize("scans", [False, True])
@pytest.mark.parametrize(("kind", "side", "share"), [("heavy", 1, 0.001), ("light", -1, 0.002)])
def test_a_regression_learns_a_step(kind, side, share, scans, tmp_path):
    X, inside, beside, rng = table(kind, side, share, 2)
    y, model = 10 * inside + rng.normal(size=SIZE), sb.StreamBoostRegressor()
    if scans:
        X.assign(y=y).to_parquet(tmp_path / "table.parquet")
        model = sb.scan(tmp_path / "table.parquet", target="y")
    else:
        model.learn_many(X, y)
    predicted = np.asarray(model.frozen().predict_many(X))
    assert predicted[inside].mean() > 8.8 and predicted[beside].mean() < 1


@pytest.mark.parametrize("missing", [0, 0.5])
def test_bins_shrink_with_their_tail_and_leave_the_middle_enough(missing):
    rng, model = np.random.default_rng(0), sb.StreamBoostRegressor()
    values = np.where(rng.random(SIZE) < missing, np.nan, rng.standard_cauchy(SIZE))
    model.learn_many({"x": values}, rng.normal(size=SIZE))
    ordered = np.sort(values[~np.isnan(values)])
    below = np.r_[0, ordered.searchsorted(edges_of(model)), len(ordered)] / len(ordered)
    widths, beyond = np.diff(below), np.minimum(below[:-1], 1 - below[1:])
    assert (widths < np.minimum(0.0003 + 0.4 * beyond, 0.016)).all()


def test_bins_close_in_on_a_threshold():
    rng, model = np.random.default_rng(0), sb.StreamBoostClassifier()
    values = rng.random(SIZE)
    model.learn_many({"x": values}, (values > 0.9876) ^ (rng.random(SIZE) < 0.05))
    edges = edges_of(model)
    assert np.diff(edges)[edges.searchsorted(0.9876) - 1] < 0.001  # by rank alone it would be about 0.002


def test_a_rare_value_between_the_picks_gets_a_bin():
    rng, model = np.random.default_rng(0), sb.StreamBoostRegressor()
    values = np.where(rng.random(SIZE) < 0.0003, rng.choice([-1.0, 1.0, np.inf], SIZE), 0)
    model.learn_many({"x": values}, rng.normal(size=SIZE))
    assert len(set(edges_of(model).searchsorted([-1, 0, 1]))) == 3
