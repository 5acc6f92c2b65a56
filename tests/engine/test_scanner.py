import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from streamboost.engine import recipe
from streamboost.engine.booster import Booster
from streamboost.engine.scanner import TREES_PER_BLOCK


def scanned(kit, X, y, n_classes, pieces=1, **options):
    engine = kit.make_engine(n_classes, **options)
    for rows in np.array_split(np.arange(len(y)), pieces):
        engine.absorb(X[rows], y[rows], np.ones(len(rows)))
    return engine, engine.finish_scan()


def log_loss(engine, scores, y):
    return -np.log(engine.loss.predictions(scores)[np.arange(len(y)), y.astype(int)]).mean()


def shuffled(kit, n, n_classes, seed=0):
    X, y = kit.make_data(n, n_classes, seed)
    X[:, 2] = np.random.default_rng(seed).permutation(len(y)) / len(y)
    return X, y


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("memory_mb", [16, 256])
def test_the_order_of_the_rows_does_not_matter(kit, n_classes, memory_mb):
    (X, y), (test_X, test_y), losses = shuffled(kit, 300_000, n_classes), shuffled(kit, 50_000, n_classes, 1), []
    for order in (np.arange(len(y)), np.argsort(y, kind="stable"), np.argsort(X[:, 0])):
        engine, _ = scanned(kit, X[order], y[order], n_classes, memory_mb=memory_mb)
        losses.append(log_loss(engine, engine.frozen().predict(test_X), test_y))
    assert max(losses[1:]) <= 1.02 * losses[0]


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_a_scan_is_as_accurate_as_scikit_learns_booster_and_a_stream_nearly(kit, n_classes):
    (X, y), (test_X, test_y) = shuffled(kit, 12_000, n_classes), shuffled(kit, 12_000, n_classes, 1)
    kind = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    with threadpool_limits(1):
        peer = kind(categorical_features=[3], early_stopping=True, random_state=0).fit(X, y)
        theirs = peer.predict_proba(test_X) if n_classes else peer.predict(test_X)

    def loss(made):
        return np.mean(-np.log(made[np.arange(len(made)), test_y.astype(int)]) if n_classes else (made - test_y) ** 2)

    kit.learn(streamed := kit.make_engine(n_classes), X, y)
    for engine, margin in ((scanned(kit, X, y, n_classes)[0], 1.02), (streamed, 1.10)):
        assert loss(engine.loss.predictions(engine.frozen().predict(test_X))) <= margin * loss(theirs)


def test_trees_are_dropped_when_the_mix_of_labels_shifts_and_only_then(kit):
    X, y = shuffled(kit, 400_000, 3)
    engine, early = kit.make_engine(3, memory_mb=8), y < 2
    engine.absorb(X[early], y[early], np.ones(early.sum()))
    assert engine.n_trees > TREES_PER_BLOCK
    engine.absorb(X[~early], y[~early], np.ones((~early).sum()))
    assert engine.n_trees <= TREES_PER_BLOCK


def test_batches_and_threads_change_no_bit(kit):
    X, y = shuffled(kit, 200_000, 2)
    first, _ = scanned(kit, X, y, 2, memory_mb=16, threads=1)
    second, _ = scanned(kit, X, y, 2, pieces=37, memory_mb=16, threads=2)
    for name, array in first.to_arrays().items():
        assert array.tobytes() == second.to_arrays()[name].tobytes(), name


@pytest.mark.parametrize("n", [3000, 150_000])
def test_reserved_rows_are_seen_by_no_tree_and_no_gate(kit, monkeypatch, n):
    boost, seen, are_apart = Booster.boost, np.zeros(n, bool), []

    def watched(booster, policy):
        proposal, reservoir = boost(booster, policy), policy.reservoir
        for rows in (reservoir.fit, reservoir.validation):
            seen[booster.history.rows.weights[rows].astype(int) - n] = True
        are_apart.append(reservoir.fit.start >= reservoir.validation.stop)
        return proposal

    monkeypatch.setattr(Booster, "boost", watched)
    engine = kit.make_engine(2, memory_mb=8)
    engine.absorb(*shuffled(kit, n, 2), np.arange(n) + float(n))  # a row's weight gives its number
    reserved = engine.finish_scan()
    assert len(reserved.labels) > 100
    assert not seen[reserved.weights.astype(int) - n].any()
    assert are_apart == sorted(are_apart, reverse=True) and 0.75 < np.mean(are_apart) < 1  # given back only at the end


def checkerboard(n, seed):
    X = np.random.default_rng(seed).random((n, 4))
    X[:, 3] = 0
    return X, np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1]) + X[:, 2]


def error_of(kit, X, y, test, **options):
    return np.std(scanned(kit, X, y, 0, **options)[0].frozen().predict(test[0])[:, 0] - test[1])


def test_effort_lowers_the_error_even_where_memory_has_no_room_for_more_trees(kit):
    (X, y), test = checkerboard(4000, 0), checkerboard(10_000, 1)
    y += np.random.default_rng(0).normal(0, 0.2, len(y))
    assert error_of(kit, X, y, test, effort=4) < 0.98 * error_of(kit, X, y, test)
    assert error_of(kit, X, y, test, effort=4, memory_mb=8) <= error_of(kit, X, y, test, memory_mb=8)


def test_the_validation_rows_are_learned_in_the_end_unless_their_share_was_given(kit):
    X, y = checkerboard(3000, 0)
    errors = []
    for options in ({}, {"validation_fraction": 0.1}):
        engine, reserved = scanned(kit, X, y, 0, **options)
        rows, held = engine.booster.history.rows, slice(len(reserved.labels), len(reserved.labels) + 300)
        errors.append(np.std(rows.labels[held] - rows.sums[held, 0]))
    assert errors[0] < 0.95 * errors[1]


def test_the_gate_chooses_deep_trees_for_interactions_more_than_for_a_sum(kit):
    X, y = checkerboard(8000, 0)
    shares = []
    for labels in (y, X.sum(axis=1) + np.random.default_rng(0).normal(0, 0.5, len(y))):
        engine, _ = scanned(kit, X, labels, 0)
        shares.append(np.mean(engine.booster.ensemble.forest.n_leaves[: engine.n_trees] > 16))
    assert shares[0] > 1.2 * shares[1]


def test_where_few_trees_fit_all_are_deep_and_every_place_is_used(kit):
    ensemble = scanned(kit, *checkerboard(8000, 0), 0, memory_mb=8)[0].booster.ensemble
    assert ensemble.n_trees == recipe.max_trees(8, 1, 1000)
    assert ensemble.forest.n_leaves[: ensemble.n_trees].min() > 16


def test_it_stops_by_itself_and_sooner_on_noise(kit):
    X, y = shuffled(kit, 5000, 2)
    signal, noise = scanned(kit, X, y, 2)[0], scanned(kit, X, np.random.default_rng(0).permutation(y), 2)[0]
    assert noise.n_trees < 30 < signal.n_trees < 300


@pytest.mark.parametrize(("n", "wild"), [(1, 1e7), (20, -9999), (10, 1e20)])
def test_a_few_wild_labels_do_not_spoil_a_scan(kit, n, wild):
    (X, y), (test_X, test_y), errors = shuffled(kit, 5000, 0), shuffled(kit, 5000, 0, 1), []
    for first in (y[:n], np.full(n, wild)):
        engine, _ = scanned(kit, X, np.r_[first, y[n:]], 0)
        errors.append(np.sqrt(np.mean((engine.frozen().predict(test_X)[:, 0] - test_y) ** 2)))
    assert errors[1] <= 1.05 * errors[0]


def test_columns_and_classes_may_arrive_once_the_sample_is_full(kit):
    X, y = shuffled(kit, 200_000, 3)
    X, late = np.column_stack([X, np.full((len(y), 20), np.nan)]), y == 2
    engine = kit.make_engine(2, memory_mb=8)
    engine.absorb(X[~late], y[~late], np.ones((~late).sum()))
    engine.add_columns([False] * 20)
    engine.add_class()
    engine.absorb(X[late], y[late], np.ones(late.sum()))
    reserved = engine.finish_scan()
    assert np.mean(reserved.labels == 2) == pytest.approx(1 / 3, abs=0.05)
    assert np.mean(reserved.scores.argmax(axis=1) == reserved.labels) > 0.75


@pytest.mark.parametrize("n", [2000, 60_000])
def test_a_scanned_model_follows_a_stream_with_no_jump_in_error_and_then_a_drift(kit, n):
    (X, y), (next_X, next_y) = shuffled(kit, n, 2), shuffled(kit, 40_000, 2, 1)
    engine, _ = scanned(kit, X, y, 2)
    frozen, n_scanned = engine.frozen().predict(next_X), engine.n_trees
    next_y[20_000:] = 1 - next_y[20_000:]
    streamed = kit.learn(engine, next_X, next_y)
    for rows in (slice(1000), slice(1000, 20_000)):
        assert log_loss(engine, streamed[rows], next_y[rows]) <= 1.03 * log_loss(engine, frozen[rows], next_y[rows])
    late = slice(30_000, None)
    assert log_loss(engine, streamed[late], next_y[late]) <= 1.1 * log_loss(engine, -frozen[late], next_y[late])
    assert engine.n_trees <= n_scanned + 144  # the trees of the scan stay until a stream of this length has its own
