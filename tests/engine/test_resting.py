"""The tracker's costly parts rest only where that costs nothing."""

import numpy as np

import streamboost
from streamboost.kernels.tracker.resting import NEIGHBOURS_PART

STRETCH = 1000


def boxes(n):
    """Trees learn this rule whole. A tenth of the labels are wrong."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 6))
    return X, (X[:, 0] > 0) ^ (X[:, 1] > 0.5) ^ (rng.random(n) < 0.1)


def passing_clusters(n):
    """Each has 20 records and a label of its own, so only the neighbours can know it."""
    rng = np.random.default_rng(1)
    clusters = np.arange(n) // 20 + rng.integers(30, size=n)
    centres, labels = rng.normal(size=(clusters.max() + 1, 6)), rng.random(clusters.max() + 1) < 0.5
    return centres[clusters] + rng.normal(size=(n, 6)) / 20, labels[clusters]


def follow(model, X, y):
    """For each stretch: the error, and whether the neighbours rest at its end."""
    errors, rests = [], []
    for rows in np.split(np.arange(len(y)), len(y) // STRETCH):
        errors.append(np.mean(model.predict_then_learn(X[rows], y[rows]) != y[rows]))
        rests.append(bool(model.model.engine.tracker.counters.resting & NEIGHBOURS_PART))
    return np.array(errors[1:]), np.array(rests)


def test_the_neighbours_rest_while_they_are_of_no_use_and_wake_when_they_are():
    model = streamboost.StreamBoostClassifier(seed=1)
    errors, rests = follow(model, *boxes(64_000))
    assert errors[4:].mean() < 0.12
    assert not rests[:32].any() and rests[55:].all()
    errors, rests = follow(model, *passing_clusters(48_000))
    assert errors.max() < 0.08
    assert not rests.any()


def test_a_restart_at_rest_changes_no_prediction(tmp_path):
    (X, y), model = boxes(72_000), streamboost.StreamBoostClassifier(seed=1)
    assert follow(model, X[:60_000], y[:60_000])[1][-1]
    model.save(tmp_path / "model")
    restarted, going_on = (
        each.predict_then_learn(X[60_000:], y[60_000:], proba=True)
        for each in (streamboost.load(tmp_path / "model"), model)
    )
    assert np.array_equal(restarted, going_on)
