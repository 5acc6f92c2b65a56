import numba
import numpy as np
import pytest

from streamboost.kernels.binning import MAX_EDGES, count_below
from streamboost.kernels.layout import MAX_BINS
from streamboost.kernels.simd import fill_uniform
from streamboost.losses.logistic import Logistic
from streamboost.losses.softmax import Softmax


def test_draws_are_uniform_and_depend_on_the_counter_alone():
    draws, later = np.empty(100_000), np.empty(10)
    fill_uniform(3, 0, draws)
    fill_uniform(3, 500, later)
    assert np.array_equal(later, draws[500:510])
    assert np.abs(np.sort(draws) - np.linspace(0, 1, len(draws))).max() < 0.006
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.01


def test_the_links_agree_with_numpy():
    scores = np.random.default_rng(0).uniform(-25, 25, (1000, 5))
    assert Logistic().predictions(scores[:, :1])[:, 1] == pytest.approx(1 / (1 + np.exp(-scores[:, 0])), rel=1e-7)
    assert Softmax().predictions(scores) == pytest.approx(
        np.exp(scores) / np.exp(scores).sum(1, keepdims=True), rel=1e-7
    )


def test_edges_are_counted_as_numpy_counts_them():
    count = numba.njit(lambda edges, value: count_below(edges, 1, value))
    edges = np.full((2, MAX_BINS), np.inf)
    for size in (0, 1, 15, 16, 17, 128, MAX_EDGES):
        edges[1, :size] = np.arange(size)
        values = np.r_[-np.inf, np.arange(-1, size + 1, 0.5), np.inf]
        assert [count(edges, value) for value in values] == edges[1].searchsorted(values).tolist()
