import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from streamboost import sklearn
from streamboost.engine.booster import Booster
from streamboost.engine.ensemble import trees_from
from streamboost.kernels.bags import draw_counts


@pytest.mark.parametrize("way", ["fit", "partial_fit"])
def test_it_recovers_friedmans_function_better_than_plain_trees(way):
    (X, y), (test, truth) = make_friedman1(2000, noise=1, random_state=0), make_friedman1(2000, random_state=1)
    models = (getattr(sklearn.StreamBoostRegressor(increment=kind), way)(X, y) for kind in ("tree", "bagged"))
    plain, bagged = (np.std(model.predict(test) - truth) for model in models)
    assert bagged < 0.92 * plain


def test_the_bags_are_bootstrap_samples_and_every_row_is_out_of_one():
    counts = np.empty((4000, 25), np.uint8)
    draw_counts(0, counts)
    assert np.bincount(counts.ravel())[:4] / counts.size == pytest.approx(np.exp(-1) / [1, 1, 2, 6], abs=0.005)
    draw_counts(0, few := np.empty((4000, 2), np.uint8))
    assert (few == 0).any(axis=1).all()


@pytest.mark.parametrize("n_classes", [0, 3])
def test_a_row_gains_the_average_of_the_trees_that_never_drew_it(kit, monkeypatch, n_classes):
    accept, gaps = Booster.accept, []

    def watched(booster, increment, intercept):
        rows, kept, trees = booster.history.rows, booster.history.kept, increment.trees
        before, X = rows.sums[kept] * increment.update.keep, rows.values[:, kept].T
        alone = [trees_from(trees, at) for at in range(len(trees.n_leaves))]
        each = len(alone) * np.array([kit.walk_trees(one, 1, booster.binning.bin_edges, X) for one in alone])
        is_out = np.ones(each.shape[:2], bool)
        is_out[:, increment.sampler.sample.rows[: len(increment.counts)] - kept.start] = increment.counts.T == 0
        out_of_bag = (each * is_out[..., None]).sum(axis=0) / is_out.sum(axis=0)[:, None]
        accept(booster, increment, intercept)
        assert rows.sums[kept] == pytest.approx(before + out_of_bag, abs=1e-5)
        gaps.append(np.abs(out_of_bag - each.mean(axis=0)).max())

    monkeypatch.setattr(Booster, "accept", watched)
    kit.learn(kit.make_engine(n_classes, increment="bagged", block_size=100), *kit.make_data(600, n_classes))
    assert max(gaps) > 0.05


def test_the_residuals_of_fitted_rows_are_no_smaller_than_those_of_new_rows(kit):
    (X, y), (test, labels), ratios = kit.make_data(1500, 0), kit.make_data(1500, 0, seed=1), {}
    for kind in ("tree", "bagged"):
        engine = kit.make_engine(0, increment=kind)
        engine.absorb(X, y, np.ones(len(y)))
        engine.finish_scan()
        saved, errors = engine.to_arrays(), engine.without_tracker().predict(test)[:, 0] - labels
        ratios[kind] = np.std(saved["history.labels"] - saved["history.sums"][:, 0]) / errors.std()
    assert ratios["tree"] < 0.9 and 0.97 < ratios["bagged"] < 1.25  # fewer trees are averaged out of bag
