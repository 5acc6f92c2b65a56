import numba
import numpy as np
import pytest
from sklearn import metrics

from streamboost import StreamBoostRegressor, evaluate, load, sklearn
from streamboost.engine.history import empty_rows
from streamboost.engine.increments.sample import RowSampler
from streamboost.errors import InputError, OptionError
from streamboost.kernels.gate import mean_loss
from streamboost.kernels.sample import Sampling
from streamboost.losses import choose_loss, parse_loss
from streamboost.options import Options
from tests.support import saved_bytes

SMOOTH = ["squared", "poisson", "gamma", "tweedie:1.3", "survival"]
ROBUST = ["absolute", "huber", "huber:0.5", "quantile:0.9"]


def fitted(name):
    rng, loss = np.random.default_rng(0), parse_loss(name)
    rows = rng.gamma(2, size=500), np.full(500, 2.0), np.ones(500)
    return loss.refitted(*rows) if hasattr(loss, "refitted") else loss


def costs(size, seed=0):
    """Mostly zero, and heavy-tailed. Also their true means."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(size, 3))
    chance = 0.15 + 0.2 * (X[:, 0] > 0)
    return X, (rng.random(size) < chance) * rng.lognormal(5 + 0.4 * X[:, 1], 1), chance * np.exp(5.5 + 0.4 * X[:, 1])


def fan(size, seed=0):
    """Noise that grows with the second column."""
    rng = np.random.default_rng(seed)
    X = rng.random((size, 3))
    return X, 10 * X[:, 0] + (0.2 + 2 * X[:, 1]) * rng.normal(size=size)


@numba.njit
def parts(loss, label, score):
    """The methods run only as compiled code."""
    mean = loss.mean(score)
    return loss.value(label, mean), loss.gradient(label, mean), loss.hessian(label, mean)


def slopes(loss, label, score, step=1e-3):
    return np.subtract(parts(loss, label, score + step), parts(loss, label, score - step)) / (2 * step)


@pytest.mark.parametrize("name", SMOOTH + ROBUST)
def test_derivatives(name):
    loss, scales = fitted(name), []
    for label, score in [(0.3, 0.9), (4.0, -0.5), (1.2, 1.1), (90.0, 1.5)]:
        _, gradient, hessian = parts(loss, label, score)
        of_value, of_gradient, _ = slopes(loss, label, score)
        scales.append(gradient / of_value)
        if name in SMOOTH:
            assert hessian == pytest.approx(of_gradient, rel=1e-3)
        elif label > 10:
            assert score - gradient / hessian == pytest.approx(label)  # a Newton step ends at a distant label
    assert scales[0] > 0
    np.testing.assert_allclose(scales, scales[0], rtol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3, 9])
def test_the_derivatives_of_the_log_loss_as_trees_are_given_them(n_classes):
    """Softmax couples its outputs, so this goes through the sampler, against differences of a plain log loss."""
    rng, size, width = np.random.default_rng(0), 200, n_classes if n_classes > 2 else 1
    rows, sampler = empty_rows(0, size, width), RowSampler()
    rows.sums[:], rows.weights[:] = rng.normal(0, 2, rows.sums.shape), 1
    rows.labels[:size] = labels = rng.integers(n_classes, size=size)
    loss, scores = choose_loss(Options(), True, width), rows.sums[:size].astype(float)
    assert sampler.draw(loss, rows, np.zeros(width), Sampling(0, 0, size, size, 1.0, 0.0)) == size

    def plain(scores):
        scores = scores if width > 1 else np.column_stack([np.zeros(size), scores])
        return np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(size), labels]

    for k, step in enumerate(1e-3 * np.eye(width)):
        above, below = plain(scores + step), plain(scores - step)
        assert sampler.sample.gradients[k::width][:size] == pytest.approx((above - below) / 2e-3, abs=1e-5)
        assert sampler.sample.hessians[k::width][:size] == pytest.approx(
            (above - 2 * plain(scores) + below) / 1e-6, abs=1e-5
        )
    value = mean_loss(loss, loss.traits.outputs, rows, 0, np.zeros(width), rows.sums[:100], np.empty(128 * width))
    assert value == pytest.approx(plain(scores)[:100].mean())


@pytest.mark.parametrize(
    ("name", "metric", "reference"),
    [
        ("poisson", "poisson_deviance", metrics.mean_poisson_deviance),
        ("gamma", "gamma_deviance", metrics.mean_gamma_deviance),
        ("tweedie:1.3", "tweedie_deviance", lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.3)),
        ("quantile:0.9", "pinball_loss", lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.9)),
        ("absolute", "mae", metrics.mean_absolute_error),
        ("huber:1e9", "huber_loss", lambda y, p: metrics.mean_squared_error(y, p) / 2),
    ],
)
def test_each_loss_brings_its_metric(name, metric, reference):
    labels, predictions = np.random.default_rng(0).gamma(2, size=(2, 100))
    measure = parse_loss(name).traits.measures[0]
    assert measure.name == metric
    assert measure.finish(measure.term(labels, predictions).mean()) == pytest.approx(reference(labels, predictions))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("pinball", "one of .*quantile"),
        ("base", "one of"),
        ("quantile", "quantile:LEVEL"),
        ("quantile:90", "between 0 and 1"),
        ("huber:nan", "huber:DELTA"),
        ("huber:-1", "above 0"),
        ("tweedie:2", "between 1 and 2"),
        ("poisson:1", "as poisson,"),
        ("log", "for classification"),
    ],
)
def test_a_wrong_loss_is_explained(name, words):
    with pytest.raises(OptionError, match=words):
        choose_loss(Options(loss=name), classify=False)


@pytest.mark.parametrize(("name", "label"), [("poisson", -1), ("tweedie", -0.5), ("gamma", 0), ("huber", 1e30)])
def test_a_label_outside_the_domain_is_refused(name, label):
    model = StreamBoostRegressor(loss=name)
    with pytest.raises(InputError, match="the label must be a number"):
        model.learn_one({"a": 1}, label)
    assert model.version == "new-0"


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_quantile_has_its_share_below_it_wherever_the_noise_is(level):
    X, y = fan(12_000)
    below = y <= StreamBoostRegressor(loss=f"quantile:{level}").predict_then_learn(X, y)
    scanned = y <= sklearn.StreamBoostRegressor(loss=f"quantile:{level}").fit(X[:8000], y[:8000]).predict(X)
    for hits in (below[8000:], scanned[8000:]):
        assert hits.mean() == pytest.approx(level, abs=0.025)
        assert hits[X[8000:, 1] > 0.7].mean() == pytest.approx(level, abs=0.05)


def test_a_scan_that_grows_no_tree_predicts_the_quantile():
    y = np.random.default_rng(0).normal(size=2000)
    y[0] = 30
    model = sklearn.StreamBoostRegressor(loss="quantile:0.9", validation_fraction=1e-4).fit(np.zeros((2000, 1)), y)
    assert model.learner_.n_trees == 0
    assert model.learner_.frozen().predict_one({}) == pytest.approx(1.28, abs=0.1)


def test_a_quantile_follows_a_jump_of_a_thousand_times_the_noise():
    X, y = fan(8000)
    y[4000:] += 1000
    predictions = StreamBoostRegressor(loss="quantile:0.5").predict_then_learn(X, y)
    assert np.abs(y - predictions)[6000:].mean() < 2


@pytest.mark.parametrize("name", ["huber", "quantile:0.5"])
def test_robust_losses_shrug_off_outliers(name):
    X, y = fan(8000)
    y[::20] += 500
    predictions = StreamBoostRegressor(loss=name).predict_then_learn(X, y)
    assert np.abs(predictions - 10 * X[:, 0])[6000:].mean() < 0.5


def test_the_mean_prediction_of_a_heavy_tailed_cost_matches_its_mean():
    X, y, truth = costs(20_000)
    streamed = StreamBoostRegressor(loss="tweedie").predict_then_learn(X, y)[10_000:]
    scanned = sklearn.StreamBoostRegressor(loss="tweedie").fit(X, y).predict(X[10_000:])
    for predictions in (streamed, scanned):
        assert predictions.mean() == pytest.approx(y.mean(), rel=0.07)
        assert np.corrcoef(np.log(predictions), np.log(truth[10_000:]))[0, 1] > 0.85


@pytest.mark.parametrize("name", ["tweedie", "huber"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_the_label_does_not_matter(name, unit):
    X, y, _ = costs(3000)
    plain, scaled = (evaluate(StreamBoostRegressor(loss=name), (X, y * each)) for each in (1, unit))
    assert scaled["mae"] / unit == pytest.approx(plain["mae"], rel=0.03)


def test_a_long_run_of_zeros_does_no_lasting_harm():
    X, y, _ = costs(8000)
    y[:2000] = 0
    model = StreamBoostRegressor(loss="tweedie")
    predictions = model.predict_then_learn(X, y, delay=50)
    assert predictions[:2000].max() < 1e-29
    assert predictions[5000:].mean() == pytest.approx(y[5000:].mean(), rel=0.25)


@pytest.mark.parametrize("name", ["tweedie", "huber"])
def test_batching_and_saving_change_nothing(name, tmp_path):
    X, y, _ = costs(1500)
    whole, parts = StreamBoostRegressor(loss=name), StreamBoostRegressor(loss=name)
    whole.learn_many(X, y)
    parts.learn_many(X[:700], y[:700])
    parts.save(tmp_path / "model")
    parts = load(tmp_path / "model")
    for row, label in zip(X[700:], y[700:], strict=True):
        parts.learn_one({str(place): value for place, value in enumerate(row)}, label)
    assert saved_bytes(parts) == saved_bytes(whole)
