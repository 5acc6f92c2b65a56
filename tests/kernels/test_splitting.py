"""The split search, against trying every split on the raw values."""

import itertools

import numpy as np
import pytest

from streamboost.engine import new_engine
from streamboost.engine.protocols import ProposalPlan
from streamboost.kernels.layout import CATEGORY_SET, MISSING_LEFT, MISSING_RIGHT
from streamboost.kernels.sample import Sampling
from streamboost.kernels.splitting import Growth
from streamboost.options import Options

L2 = 0.01


def grow(X, y, categorical, n_leaves, n_classes=0):
    """One tree on all rows and columns. Returns each split's rows and sides, and the gradients and Hessians."""
    engine = new_engine(Options(increment="tree"), "classification" if n_classes else "regression")
    engine.add_columns(categorical)
    for _ in range(2, n_classes):
        engine.add_class()
    engine.absorb(X, y, np.ones(len(y)))
    engine.scan.settle(len(y))
    engine.scan.start()
    booster, (increment,) = engine.booster, engine.booster.increments
    growth = Growth(0, 32, n_leaves, max_depth=9, l2=L2, min_gain=0.0, significance=0.0, shrinkage=1.0, max_step=9.0)
    assert increment.fit(booster, ProposalPlan(0, Sampling(0, 0, len(y), len(y), 1.0, 0.0), growth, X.shape[1]))

    X, y = booster.history.rows.values[:, : len(y)].T, booster.history.rows.labels[: len(y)]
    means = engine.loss.predictions(booster.ensemble.intercept[None])
    gradients = means - (y[:, None] == np.arange(n_classes) if n_classes else y[:, None])
    hessian = np.mean(means * (1 - means)) if n_classes else 1.0
    tree, leaves, splits = increment.tree, np.zeros(len(y), int), []
    assert tree.n_leaves[0] == n_leaves
    for number, split in enumerate(tree.splits[0, : n_leaves - 1]):
        values, edges = X[:, split["column"]], booster.binning.bin_edges.edges[split["column"]]
        if split["kind"] == CATEGORY_SET:
            bins = np.where(np.isnan(values), 0, 2 + edges.searchsorted(np.nan_to_num(values)))
            right = np.unpackbits(tree.sets[0, number], bitorder="little")[bins] > 0
        else:
            above = values > np.r_[-np.inf, edges][int(split["cut"]) + int(split["kind"])]
            right = np.where(np.isnan(values), split["kind"] == MISSING_RIGHT, above)
        splits.append((leaves.copy(), split, right))
        leaves[(leaves == split["leaf"]) & right] = number + 1
    return X, splits, gradients, hessian


def every_split(values, categorical):
    missing, distinct = np.isnan(values), np.unique(values[~np.isnan(values)])
    if categorical:
        sides = [np.isin(values, some) for n in range(len(distinct)) for some in itertools.combinations(distinct, n)]
    else:
        sides = [values > cut for cut in distinct]
    return [*sides, *(side | missing for side in sides)]


def check(X, y, categorical, n_leaves, n_classes=0):
    """Each split must gain as much as the best of any leaf. Returns the kinds of the splits."""
    X, splits, gradients, hessian = grow(X, y, categorical, n_leaves, n_classes)
    candidates = [side for column, kind in zip(X.T, categorical, strict=True) for side in every_split(column, kind)]

    def gain(rows, right):
        left, right, whole = (
            (gradients[some].sum(axis=0) ** 2).sum() / (hessian * some.sum() + L2)
            for some in (rows & ~right, rows & right, rows)
        )
        return left + right - whole

    for leaves, split, right in splits:
        best = max(gain(leaves == leaf, side) for leaf in np.unique(leaves) for side in candidates)
        assert gain(leaves == split["leaf"], right) == pytest.approx(best, rel=1e-3)
    return {int(split["kind"]) for _, split, _ in splits}


def planted(size, n_columns, seed, missing):
    """Whole numbers below 7, and a label with a random effect of each value, or of its absence, and of two pairs."""
    rng = np.random.default_rng(seed)
    codes = np.where(rng.random((size, n_columns)) < missing, 7, rng.integers(0, 7, (size, n_columns)))
    y = rng.normal(size=(n_columns, 8))[np.arange(n_columns), codes].sum(axis=1) + rng.normal(size=size)
    y += 3 * rng.normal(size=(8, 2))[codes[:, -1], 1 * (codes[:, 0] > 3)] + 6 * (codes[:, 0] > 3)
    return np.where(codes == 7, np.nan, codes), y


@pytest.mark.parametrize("n_columns", [1, 3, 8, 11])
def test_numbers(n_columns):
    assert check(*planted(900, n_columns, n_columns, missing=0), [False] * n_columns, 7) == {MISSING_LEFT}


@pytest.mark.parametrize(("size", "n_columns"), [(150, 2), (900, 3), (900, 11)])
def test_missing_values_go_to_the_better_side(size, n_columns):
    kinds = [check(*planted(size, n_columns, seed, missing=0.2), [False] * n_columns, 8) for seed in range(3)]
    assert set.union(*kinds) == {MISSING_LEFT, MISSING_RIGHT}


@pytest.mark.parametrize("n_classes", [2, 5])
def test_classes(n_classes):
    X, y = planted(900, 3, 0, missing=0.1)
    classes = np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]).searchsorted(y).astype(float)
    assert check(X, classes, [False] * 3, 6, n_classes)


@pytest.mark.parametrize("seed", range(3))
def test_the_best_set_of_categories(seed):
    assert check(*planted(600, 1, seed, missing=0.15), [True], 2) == {CATEGORY_SET}


@pytest.mark.parametrize("seed", range(3))
def test_a_large_leaf_finds_its_own_best_set_of_categories(seed):
    assert CATEGORY_SET in check(*planted(6000, 2, seed, missing=0.1), [False, True], 4)
