import contextlib
import os
import signal
import tracemalloc

import numpy as np
import pytest

from streamboost.engine import HOLD, LEARN, RELEASE, STEP, new_engine, restore_engine, restore_frozen
from streamboost.errors import ModelFileError, StreamBoostError
from streamboost.options import Options

TASKS = pytest.mark.parametrize("n_classes", [0, 2, 9])


def state(engine):
    return {name: array.tobytes() for name, array in engine.to_arrays().items()}


def reloaded(engine):
    saved = {name: array.copy() for name, array in engine.to_arrays().items()}
    return restore_engine(engine.options, engine.task, saved)


def eventful(kit, n, n_classes):
    """A stream whose concept leaves and returns, and which then grows long."""
    X, y = kit.make_data(n, n_classes)
    y[4000:4600] = y[4000:4600][::-1]
    return X, y


@TASKS
def test_batches_reloads_and_threads_change_no_bit(kit, n_classes):
    X, y = eventful(kit, 45_000, n_classes)
    whole, pieces = kit.make_engine(n_classes, threads=1), kit.make_engine(n_classes, threads=2)
    expected, found = kit.learn(whole, X, y), []
    cuts = np.sort(np.r_[1, 2, 3, 9, np.random.default_rng(0).integers(10, len(y), 40)])
    for number, rows in enumerate(np.split(np.arange(len(y)), cuts)):
        found.append(kit.learn(pieces, X[rows], y[rows]))
        pieces = reloaded(pieces) if number % 2 else pieces
    assert whole.timeline.n_alarms
    assert whole.stream.counters.lagging
    assert np.array_equal(np.concatenate(found), expected)
    assert state(pieces) == state(whole)


def test_a_child_that_is_forked_while_a_tree_grows_goes_on_as_its_parent_does(kit, tmp_path):
    X, y = kit.make_data(60_000, 2)
    engine = kit.make_engine(2, threads=2)
    kit.learn(engine, X[:50_000], y[:50_000])
    end = 50_000 + engine.stream.counters.block_left
    kit.learn(engine, X[50_000:end], y[50_000:end])
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            assert engine.booster.prefetched[1].results
            np.save(tmp_path / "child", kit.learn(engine, X[end:], y[end:]))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert np.array_equal(np.load(tmp_path / "child.npy"), kit.learn(engine, X[end:], y[end:]))


@TASKS
def test_one_record_at_a_time_equals_a_batch(kit, n_classes):
    X, y = eventful(kit, 5000, n_classes)
    batch, single, found = kit.make_engine(n_classes), kit.make_engine(n_classes), []
    expected = batch.loss.predictions(kit.learn(batch, X, y))
    for row, label in zip(X, y, strict=True):
        single.row[:] = row
        found.append(single.predict_row())
        if single.learn_row(label, 1.0):
            single.on_block_end()
    assert np.array_equal(np.reshape(found, expected.shape), expected)
    assert state(single) == state(batch)


@TASKS
def test_no_prediction_depends_on_its_own_label_or_a_later_row(kit, n_classes):
    X, y = kit.make_data(3000, n_classes)
    other_X, other_y = kit.make_data(3000, n_classes, seed=5)
    other_X[:2001], other_y[:2000] = X[:2001], y[:2000]
    first, second = (kit.learn(kit.make_engine(n_classes), *data) for data in ((X, y), (other_X, other_y)))
    assert np.array_equal(first[:2001], second[:2001])
    assert not np.array_equal(first[2001:], second[2001:])


@TASKS
def test_a_label_that_follows_at_once_is_as_good_as_immediate(kit, n_classes):
    X, y = kit.make_data(2000, n_classes)
    steps = np.zeros((len(y), 2), STEP)
    steps["action"], steps["row"][:, 0], steps["label"][:, 1], steps["weight"] = (
        [HOLD, RELEASE],
        np.arange(len(y)),
        y,
        1,
    )
    scores = kit.make_engine(n_classes).run(X, steps.ravel()).tracked
    assert np.array_equal(scores[::2], kit.learn(kit.make_engine(n_classes), X, y))
    assert np.array_equal(scores[::2], scores[1::2])


@TASKS
def test_cached_sums_and_frozen_scores_equal_a_plain_walk_of_the_trees(kit, n_classes):
    X, y = eventful(kit, 12_000, n_classes)
    X[:, 3] = np.where(np.arange(len(y)) % 2, X[:, 3], np.arange(len(y)) // 10)  # categories come and go
    engine = kit.make_engine(n_classes, increment="tree", tracker=False)
    kit.learn(engine, X, y)
    frozen, saved = engine.frozen(), engine.to_arrays()
    assert len(engine.categories(3)) == 254
    plain = kit.walk_trees(frozen.forest, frozen.n_trees, frozen.bin_edges, saved["history.values"].T)
    assert saved["history.sums"] == pytest.approx(plain, abs=1e-4)
    expected = frozen.forest.intercept + kit.walk_trees(frozen.forest, frozen.n_trees, frozen.bin_edges, X[:500])
    assert frozen.predict(X[:500]) == pytest.approx(expected, abs=1e-4)
    assert engine.predict(X[:500]) == pytest.approx(expected, abs=1e-4)
    means = frozen.loss.predictions(frozen.predict(X[:50]))
    assert np.array_equal(np.reshape([frozen.predict_row(row) for row in X[:50]], means.shape), means)


def test_weights_count_and_their_unit_does_not(kit):
    X, _ = kit.make_data(20_000, 0)
    y = np.random.default_rng(0).integers(0, 2, len(X)).astype(float)
    for unit in (1e-6, 1.0, 1e6):
        engine = kit.make_engine(2)
        scores = kit.learn(engine, X, y, unit * (1 + 3 * y))
        assert engine.loss.predictions(scores)[5000:, 1].mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize(("n_columns", "n_rows"), [(5, 200_000), (1000, 4000)])
def test_memory_stays_within_its_bound(n_columns, n_rows):
    rng, steps = np.random.default_rng(0), np.zeros(100, STEP)
    steps["action"], steps["row"], steps["weight"] = LEARN, np.arange(100), 1
    warm = new_engine(Options(), "regression")
    warm.add_columns([False])
    steps["label"] = rng.normal(size=100)
    warm.run(rng.normal(size=(100, 1)), steps)
    tracemalloc.start()
    engine = new_engine(Options(memory_mb=24), "regression")
    engine.add_columns([False] * n_columns)
    for _ in range(n_rows // 100):
        X = rng.normal(size=(100, n_columns))
        steps["label"] = X[:, 0] + rng.normal(size=100)
        engine.run(X, steps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert engine.booster.history.counters.kept < n_rows / 2
    assert peak < 24 * 2**20


def test_an_unfinished_scan_cannot_be_used(kit):
    engine = kit.make_engine(2)
    X, y = kit.make_data(100, 2)
    engine.absorb(X, y, np.ones(100))
    for call in (lambda: engine.predict(X), engine.predict_row, engine.to_arrays):
        with pytest.raises(StreamBoostError, match="did not finish"):
            call()


def damages(arrays, rng):
    """Every odd value for each scalar, and two of them for each larger array."""
    for name, array in arrays.items():
        odd = [0, 1, 2, -1, 127, 255, 3000, 2**40] + [1e38, -1e38, 1e-300, np.nan] * (array.dtype.kind == "f")
        yield from ((name, value) for value in (odd if array.size == 1 else rng.choice(odd, 2 * bool(array.size))))


@TASKS
def test_any_damaged_state_is_refused_or_safe_to_use(kit, n_classes):
    X, y = eventful(kit, 4400, n_classes)
    engine, rng, refused = kit.make_engine(n_classes), np.random.default_rng(n_classes), 0
    kit.learn(engine, X, y)
    for restore, sound in ((restore_engine, engine.to_arrays()), (restore_frozen, engine.frozen().to_arrays())):
        for name, value in damages(sound, rng):
            array = sound[name].copy()
            array.reshape(-1)[rng.integers(0, min(array.size, 300), 20)] = np.array(value).astype(array.dtype)
            refused += 1
            with contextlib.suppress(ModelFileError), np.errstate(all="ignore"):
                damaged = restore(engine.options, engine.task, sound | {name: array})
                assert len(damaged.predict(X[:200])) == 200
                if restore is restore_engine:
                    kit.learn(damaged, X[:300], y[:300])
                refused -= 1
    assert refused > 20
