"""The gate is real."""

import numpy as np
import pytest

from streamboost.engine import restore_engine
from streamboost.engine.booster import Booster
from streamboost.engine.increments import KINDS
from streamboost.engine.increments.sample import RowSampler

TASKS = pytest.mark.parametrize("n_classes", [0, 2, 4])


def plain_loss(scores, labels, n_classes):
    if not n_classes:
        return (scores[:, 0] - labels) ** 2 / 2
    if n_classes == 2:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    return np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(scores)), labels.astype(int)]


def tree_bytes(booster):
    forest = booster.ensemble.forest
    return [array.tobytes() for array in (forest.splits, forest.sets, forest.leaves, forest.intercept)]


@TASKS
def test_only_a_positive_delta_j_changes_the_trees(kit, monkeypatch, n_classes):
    boost, outcomes = Booster.boost, set()

    def watched(booster, policy):
        before, sums = tree_bytes(booster), booster.history.rows.sums.copy()
        proposal = boost(booster, policy)
        if proposal:
            changed = tree_bytes(booster) != before or not np.array_equal(sums, booster.history.rows.sums)
            assert changed == proposal.accepted == (proposal.delta_j > 0)
            outcomes.add(proposal.accepted)
        return proposal

    monkeypatch.setattr(Booster, "boost", watched)
    kit.learn(kit.make_engine(n_classes), *kit.make_data(3000, n_classes))
    assert outcomes == {True, False}


@TASKS
def test_delta_j_equals_a_plain_recomputation(kit, monkeypatch, n_classes):
    estimate, evictions = Booster.estimate, []

    def watched(booster, increment, intercept, validation):
        change = increment.update
        rows, bin_edges, old = booster.history.rows, booster.binning.bin_edges, change.old
        result = estimate(booster, increment, intercept, validation)
        if booster.timeline.n_proposals % 7 == 0:
            held = validation.start + np.flatnonzero(rows.held_out[validation])
            X, labels = rows.values[:, held].T, rows.labels[held]
            trees = kit.walk_trees(old, booster.ensemble.n_trees, bin_edges, X)
            leaving = type(old)(*(array[change.evicted] for array in old[:-1]), old.intercept)
            kept = change.keep * (trees - kit.walk_trees(leaving, len(change.evicted), bin_edges, X))
            trial = old.intercept + change.new.intercept + kept + kit.walk_trees(change.new, 1, bin_edges, X)
            falls = plain_loss(old.intercept + trees, labels, n_classes) - plain_loss(trial, labels, n_classes)
            falls *= rows.weights[held]
            assert result == pytest.approx((falls.sum(), falls.std() * np.sqrt(len(falls))), rel=1e-3, abs=1e-4)
            evictions.append(len(change.evicted))
        return result

    monkeypatch.setattr(Booster, "estimate", watched)
    X, y = kit.make_data(4000, n_classes)
    kit.learn(kit.make_engine(n_classes, increment="tree", effort=0.1, block_size=25), X, y, 1 + np.arange(len(y)) % 3)
    assert set(evictions) == {0, 1}


@pytest.mark.parametrize("options", [{}, {"block_size": 200}, {"pasting": "block"}, {"validation_fraction": 0.2}])
def test_nothing_is_ever_fitted_on_a_row_before_that_row_has_judged(kit, monkeypatch, options):
    draw, estimate, fitted, judges = RowSampler.draw, Booster.estimate, set(), set()

    def watch_fit(sampler, loss, rows, intercept, sampling):
        size = draw(sampler, loss, rows, intercept, sampling)
        fitted.update(rows.values[2, sampler.sample.rows[:size]].tolist())
        return size

    def watch_gate(booster, increment, intercept, validation):
        rows = booster.history.rows
        held = set(rows.values[2, validation][rows.held_out[validation]].tolist())
        assert not held & fitted
        judges.update(held)
        return estimate(booster, increment, intercept, validation)

    monkeypatch.setattr(RowSampler, "draw", watch_fit)
    monkeypatch.setattr(Booster, "estimate", watch_gate)
    X, y = kit.make_data(40_000, 2)
    y[5000:] = 1 - y[5000:]
    engine = kit.make_engine(2, **options)
    kit.learn(engine, X, y)
    assert engine.timeline.n_alarms
    assert len(fitted) > 15_000
    assert len(judges) > 4000
    assert bool(judges & fitted) == (options.get("pasting") != "block")  # judges are released to the fit buffer


def test_pasting_blocks_fits_each_tree_on_its_own_block(kit, monkeypatch):
    propose, spans = Booster.propose, []

    def watched(booster, plan):
        spans.append(
            (booster.history.learned, plan.sampling.end - plan.sampling.begin, plan.sampling.end - booster.history.end)
        )
        return propose(booster, plan)

    monkeypatch.setattr(Booster, "propose", watched)
    kit.learn(kit.make_engine(2, pasting="block", block_size=250), *kit.make_data(1000, 2))
    assert spans == [(250, 250, 0), (500, 250, 0), (750, 250, 0), (1000, 250, 0)]


def test_the_validation_fraction_is_the_share_held_out(kit):
    engine = kit.make_engine(2, validation_fraction=0.2)
    kit.learn(engine, *kit.make_data(5000, 2))
    assert engine.to_arrays()["history.held_out"].mean() == pytest.approx(0.2, abs=0.02)


def test_shrinkage_scales_the_first_tree(kit):
    leaves = []
    for shrinkage in (0.1, 0.3):
        engine = kit.make_engine(0, shrinkage=shrinkage, block_size=500, tracker=False)
        kit.learn(engine, *kit.make_data(500, 0))
        leaves.append(engine.frozen().forest.leaves)
    assert np.abs(leaves[0]).max() > 0.05
    assert leaves[1] == pytest.approx(3 * leaves[0], rel=1e-5)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_permuted_labels_score_at_chance(kit, n_classes):
    X, y = kit.make_data(20_000, n_classes)
    y, engine = np.random.default_rng(1).permutation(y), kit.make_engine(n_classes)
    right = engine.loss.predictions(kit.learn(engine, X, y)).argmax(axis=1) == y
    assert right.mean() == pytest.approx(1 / n_classes, abs=0.012)


def test_several_kinds_of_increment_can_build_one_model(kit, monkeypatch):
    monkeypatch.setitem(KINDS, "tree", KINDS["tree"] + KINDS["spline"])
    X, y = kit.make_data(3000, 0)
    engine = kit.make_engine(0, tracker=False)
    for rows in np.split(np.arange(2000), 20):
        kit.learn(engine, X[rows], y[rows])
        frozen, saved = engine.frozen(), engine.to_arrays()
        cached = frozen.forest.intercept + saved["history.sums"]
        assert frozen.predict(saved["history.values"].T) == pytest.approx(cached, abs=1e-4)
    resumed = restore_engine(engine.options, engine.task, engine.to_arrays())
    made = kit.learn(engine, X[2000:], y[2000:])
    assert np.array_equal(made, kit.learn(resumed, X[2000:], y[2000:]))
    assert np.mean((made[:, 0] - y[2000:]) ** 2) < 0.2 * y.var()

    frozen, saved = engine.frozen(), engine.to_arrays()
    scores = frozen.predict(held := saved["history.values"].T)
    trees = kit.walk_trees(frozen.forest, frozen.n_trees, frozen.bin_edges, held)
    assert trees.std() > 0.1 and (scores - trees).std() > 0.1
    assert scores == pytest.approx(engine.predict(held), abs=1e-4)
    assert frozen.predict_row(held[7]) == scores[7].tolist()
