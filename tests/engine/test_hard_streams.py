"""Streams that break a plain version of the recipe. Most figures are the error relative to the undisturbed stream."""

import numpy as np
import pytest

from streamboost import StreamBoostClassifier, StreamBoostRegressor


def features(n, seed=0, width=6):
    return np.random.default_rng(seed).normal(size=(n, width))


def signal(X):
    return 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * (X[:, 3] > 0)


def regression(n, seed=0):
    X = features(n, seed)
    return X, signal(X) + np.random.default_rng(seed + 1).normal(size=n)


def classification(n, seed=0):
    X, y = regression(n, seed)
    return X, (y > 0).astype(int)


def regress(X, y, **options):
    return np.asarray(StreamBoostRegressor(seed=1, **options).predict_then_learn(X, y), float)


def chances(X, y, model=None):
    """The probability that each row was given of being a 1."""
    return np.nan_to_num((model or StreamBoostClassifier(seed=1)).predict_then_learn(X, y, proba=True)[:, 1])


def rmse(predictions, y, rows=slice(100, None)):
    return np.sqrt(np.mean((predictions[rows] - y[rows]) ** 2))


def mistakes(probabilities, y, rows=slice(100, None)):
    return np.mean((probabilities[rows] > 0.5) != y[rows])


def alarms(model):
    return list(model.model.engine.timeline.alarms)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (-1e12, 1e3), (0, 1e-9), (0, 1e-20), (0, 1e18)])
def test_the_offset_and_scale_of_the_target_do_not_matter(offset, scale):
    X, y = regression(8000)
    moved = (regress(X, offset + scale * y) - offset) / scale
    assert rmse(moved, y) <= 1.01 * rmse(regress(X, y), y)


@pytest.mark.parametrize("slope", [1e-4, 1e-3, -0.01, 1.0])
def test_a_steady_trend_is_followed(slope):
    X, y = regression(20_000)
    trending = y + slope * np.arange(len(y))
    late = slice(1000, None)
    assert rmse(regress(X, trending), trending, late) <= 1.03 * rmse(regress(X, y), y, late)


@pytest.mark.parametrize(("row", "factor"), [(5000, 1e6), (5000, -1e15), (50, 1e6), (3, 1e6), (0, 1e6)])
def test_one_wild_target_is_soon_forgotten(row, factor):
    X, y = regression(7000)
    wild = y.copy()
    wild[row] = factor * (1 + abs(y[row]))
    after = slice(row + 1, row + 1001) if row >= 50 else slice(200, 1200)
    assert rmse(regress(X, wild), y, after) <= 1.10 * rmse(regress(X, y), y, after)


WILD = {
    "sentinel": lambda n: np.full(n, 999_999_999.0),
    "negative": lambda n: np.full(n, -9999.0),
    "largest integer": lambda n: np.full(n, 2.0**63),
    "of any size and sign": lambda n: 10 ** np.linspace(4, 12, n) * (-1) ** np.arange(n),
}
PLACES = {
    "first": lambda n: np.arange(n),
    "early": lambda n: 3 + 2 * np.arange(n),
    "in a row": lambda n: 1500 + np.arange(n),
    "scattered": lambda n: 300 + 97 * np.arange(n),
    "last": lambda n: 3000 - n + np.arange(n),
}


def errors_after(wild, rows, delay=0, **options):
    """Of the live forecasts from row 200 on, and of the frozen predictor at the end."""
    X, y = regression(4000)
    y, model = y + 100, StreamBoostRegressor(seed=1, **options)
    spoiled = y[:3000].copy()
    spoiled[rows] = wild
    live = np.asarray(model.predict_then_learn(X[:3000], spoiled, delay=delay), float)
    frozen = np.asarray(model.frozen().predict_many(X[3000:]))
    return np.array([rmse(live, y[:3000], slice(200 + delay, None)), rmse(frozen, y[3000:])])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", WILD)
def test_a_few_wild_labels_do_not_become_the_forecast(kind, place):
    clean = errors_after([], [])
    for n in (3, 5, 10, 20):
        assert (errors_after(WILD[kind](n), PLACES[place](n)) <= 1.1 * clean).all(), n


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("options", [{"delay": 300}, {"loss": "huber"}, {"loss": "poisson"}, {"increment": "linear"}])
def test_wild_labels_are_as_harmless_when_late_or_under_other_options(options, place):
    assert (errors_after(999_999_999, PLACES[place](20), **options) <= 1.1 * errors_after([], [], **options)).all()


def test_a_sentinel_that_keeps_coming_is_never_believed():
    assert (errors_after(-9999, slice(100, None, 20)) <= 1.1 * errors_after([], [])).all()


@pytest.mark.parametrize("jump", [100, -1e6])
def test_the_live_forecast_follows_a_jump_after_three_labels_and_a_frozen_one_after_32(jump):
    X, y = regression(3032)
    y[3000:] += jump
    model = StreamBoostRegressor(seed=1)
    assert rmse(np.asarray(model.predict_then_learn(X[:-1], y[:-1]), float), y[:-1], slice(3003, None)) < 2.5
    assert abs(np.mean(model.frozen().predict_many(X))) < 1
    model.learn_many(X[-1:], y[-1:])
    assert np.mean(model.frozen().predict_many(X)) == pytest.approx(jump, abs=3)


@pytest.mark.parametrize("share", [1.0, 0.05])
def test_labels_that_stay_a_thousand_times_larger_are_learned(share):
    X, y = regression(12_000)
    large = (np.arange(len(y)) >= 3000) & (np.random.default_rng(7).random(len(y)) < share)
    X[:, 5], y = large, np.where(large, 1000 * (y + 10), y)
    assert rmse(regress(X, y), y, large & (np.arange(len(y)) > 8000)) < 3000


def test_the_mean_prediction_of_a_sparse_heavy_tailed_cost_matches_its_mean():
    rng, X = np.random.default_rng(3), features(100_000)
    cost = (rng.random(len(X)) < 0.03 * (1 + (X[:, 0] > 0))) * rng.lognormal(7, 1.5, len(X))
    assert regress(X, cost)[1000:].mean() == pytest.approx(cost[1000:].mean(), rel=0.1)  # two standard errors


@pytest.mark.parametrize("value", [1e12, -1e300, np.inf, np.nan])
@pytest.mark.parametrize("rows", [[0], [3000], slice(None, None, 200)])
def test_a_huge_or_missing_feature_does_no_lasting_harm(value, rows):
    X, y = regression(6000)
    spoiled, others = X.copy(), np.arange(len(y)) > 100
    spoiled[rows, 0], others[rows] = value, False
    predictions = regress(spoiled, y)
    assert np.isfinite(predictions[1:]).all()
    assert rmse(predictions, y, others) <= 1.06 * rmse(regress(X, y), y, others)


@pytest.mark.parametrize("constant", [0.0, 7.5, -1e9])
def test_a_constant_target_is_predicted_exactly_and_may_start_to_vary(constant):
    X, y = regression(8000)
    late = np.where(np.arange(len(y)) < 3000, 0, y) + constant
    predictions = regress(X, late)
    assert (predictions[1:3001] == constant).all()
    assert rmse(predictions, late, slice(5000, None)) <= 1.10 * rmse(regress(X, y), y, slice(5000, None))


@pytest.mark.parametrize("rate", [0.001, 0.01])
def test_rare_positives_keep_their_rate(rate):
    X = features(300_000)
    y = (np.random.default_rng(5).random(len(X)) < rate * np.exp(X[:, 0] - 0.5)).astype(int)
    late = slice(50_000, None)
    assert chances(X, y)[late].mean() == pytest.approx(y[late].mean(), rel=0.15)


def test_pure_noise_costs_no_more_than_the_prior():
    X, rng = features(30_000), np.random.default_rng(9)
    classes, numbers = (rng.random(len(X)) < 0.3).astype(int), rng.normal(size=len(X))
    assert mistakes(chances(X, classes), classes) <= 1.01 * classes[100:].mean()
    assert rmse(regress(X, numbers), numbers) <= 1.01 * numbers[100:].std()


def wander(n, memory, seed):
    """Noise of unit variance, of which each value keeps a share of the last."""
    values = np.random.default_rng(seed).normal(size=n) * np.sqrt(1 - memory**2)
    for row in range(1, n):
        values[row] += memory * values[row - 1]
    return values


@pytest.mark.parametrize("memory", [0.0, 0.9, 0.95])
def test_a_steady_stream_raises_no_alarm_even_if_its_loss_is_autocorrelated(memory):
    X = features(60_000)
    y = signal(X) + wander(len(X), memory, 4)
    regressor, classifier = StreamBoostRegressor(seed=1), StreamBoostClassifier(seed=1)
    regressor.learn_many(X, y)
    classifier.learn_many(X, y > 0)
    assert alarms(regressor) == alarms(classifier) == []


def test_an_abrupt_change_of_concept_raises_the_alarm_and_is_learned():
    X, y = classification(20_000)
    changed = np.where(np.arange(len(y)) < 10_000, y, 1 - y)
    model, after = StreamBoostClassifier(seed=1), slice(11_000, None)
    predictions = chances(X, changed, model)
    assert 10_000 < alarms(model)[0] <= 10_200
    assert mistakes(predictions, changed, after) <= 1.10 * mistakes(chances(X, y), y, after)


@pytest.mark.parametrize("jump", [3, 15, 1000, -1e6])
def test_an_abrupt_change_of_level_raises_the_alarm_and_is_learned(jump):
    X, y = regression(20_000)
    changed = y + jump * (np.arange(len(y)) >= 10_000)
    model, after = StreamBoostRegressor(seed=1), slice(11_000, None)
    predictions = np.asarray(model.predict_then_learn(X, changed), float)
    assert 10_000 < alarms(model)[0] <= 10_200
    assert rmse(predictions, changed, after) <= 1.10 * rmse(regress(X, y), y, after)


@pytest.mark.parametrize("length", [200, 1000, 8000])
def test_a_concept_that_returns_after_wrong_labels_is_not_learned_from_scratch(length):
    X = features(30_000, width=10)
    y = (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) - 0.8 > 0.2 * X[:, 9]).astype(int)
    X, wrong = X[:, :9], y.copy()
    wrong[20_000 : 20_000 + length] = (
        np.random.default_rng(2).integers(0, 2, length) if length < 8000 else X[20_000:28_000, 4] > 0
    )
    after = slice(20_200 + length, 22_000 + length)
    assert mistakes(chances(X, wrong), y, after) <= 1.25 * mistakes(chances(X, y), y, after)


@pytest.mark.parametrize("before", [np.nan, 0.0])
def test_a_feature_that_wakes_up_late_is_learned(before):
    X = features(56_000)
    y = (X[:, 0] > 0).astype(int)
    X[:50_000, 0] = before
    assert mistakes(chances(X, y), y, slice(53_000, None)) < 0.05


def test_repeating_the_last_label_is_never_much_better():
    rng, X = np.random.default_rng(6), features(20_000)
    walk = np.cumsum(rng.normal(size=len(X)))
    sensor = np.sin(np.arange(len(X)) / 80) + wander(len(X), 0.999, 7) / 5
    runs = rng.integers(0, 2, 400).repeat(50)
    assert rmse(regress(X, walk), walk) <= 1.01 * rmse(np.roll(walk, 1), walk)
    assert rmse(regress(X, sensor), sensor) <= rmse(np.roll(sensor, 1), sensor)
    assert mistakes(chances(X, runs), runs) <= 1.01 * mistakes(np.roll(runs, 1), runs)


def test_records_repeated_in_runs_do_not_fool_the_gate():
    X, y = regression(4000)
    repeated = regress(X.repeat(8, axis=0), y.repeat(8))[::8]
    assert rmse(repeated, y) <= 1.15 * rmse(regress(X, y), y)


def test_hundreds_of_irrelevant_features_cost_little():
    X, y = regression(8000)
    wide = np.hstack([features(len(X), 8, 500), X])
    assert rmse(regress(wide, y), y, slice(2000, None)) <= 1.15 * rmse(regress(X, y), y, slice(2000, None))
