import numpy as np
import pytest

from streamboost.engine import LEARN, STEP, new_engine
from streamboost.options import Options


def make_data(n, n_classes, seed=0):
    """Three numbers, of which one is often missing and one is a clock, and a category. No classes means regression."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 2)), np.arange(n) * 1000 + 1.7e12, rng.integers(0, 12, n) * 1_000_003])
    score = X[:, 0] + X[:, 1] * (X[:, 0] > 0) + (X[:, 3] % 3 == 0) + rng.normal(size=n) / 3
    X[rng.random(n) < 0.1, 1] = np.nan
    cuts = np.quantile(score, np.linspace(0, 1, n_classes + 1)[1:-1]) if n_classes else None
    return X, np.searchsorted(cuts, score).astype(float) if n_classes else score


def make_engine(n_classes, **options):
    engine = new_engine(Options(**{"seed": 1, **options}), "classification" if n_classes else "regression")
    engine.add_columns([False, False, False, True])
    for _ in range(2, n_classes):
        engine.add_class()
    return engine


def learn(engine, X, y, weights=1.0):
    steps = np.zeros(len(y), STEP)
    steps["action"], steps["row"], steps["label"], steps["weight"] = LEARN, np.arange(len(y)), y, weights
    return engine.run(X, steps).tracked


def walk_trees(forest, n_trees, bin_edges, X):
    """The total of each row's leaves, from raw values and thresholds, with none of the kernels."""
    total = np.zeros((len(X), len(forest.intercept)))
    for tree in range(n_trees):
        leaf = np.zeros(len(X), int)
        for number, split in enumerate(forest.splits[tree, : forest.n_leaves[tree] - 1]):
            values, edges, kind = X[:, split["column"]], bin_edges.edges[split["column"]], int(split["kind"])
            if kind == 2:
                members = np.unpackbits(forest.sets[tree, number], bitorder="little")
                own = {edge: members[place + 2] for place, edge in enumerate(edges[:-2]) if edge < np.inf}
                right = np.array([members[0] if value != value else own.get(value, members[1]) for value in values])
            else:
                threshold = np.r_[-np.inf, edges][int(split["cut"]) + kind]
                right = np.where(np.isnan(values), kind == 1, values > threshold)
            leaf[(leaf == split["leaf"]) & (right > 0)] = number + 1
        total += forest.leaves[tree, leaf, : total.shape[1], 0]
    return total


@pytest.fixture
def kit():
    """The helpers of the engine's tests."""
    return type("Kit", (), {each.__name__: staticmethod(each) for each in (make_data, make_engine, learn, walk_trees)})
