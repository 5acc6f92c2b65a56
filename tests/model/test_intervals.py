import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

from streamboost import StreamBoostClassifier, StreamBoostRegressor, load, predict, replay, scan
from streamboost.cli.app import app
from streamboost.errors import OptionError
from streamboost.model.predictor import Predictor
from streamboost.model.questions import OpenQuestions
from tests.model.test_stored_models import AMOUNTS, DATA, LEARNED, RECORDS, unpacked
from tests.support import changing_stream, saved_bytes


def stream(size, drift=True):
    """The noise grows fivefold half-way."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((size, 2)), columns=["a", "b"])
    return X, 5 * X.a + rng.normal(size=size) * np.where(drift & (X.index >= size // 2), 2.5, 0.5)


def covered(bounds, y):
    return (bounds.lower <= y) & (y <= bounds.upper)


@pytest.mark.parametrize("delay", [0, 300])
def test_coverage_holds_through_drift(delay):
    X, y = stream(12_000)
    model = StreamBoostRegressor(interval=0.9)
    bounds = model.predict_then_learn(X, y, delay, interval=True)
    model.flush()
    hits = covered(bounds, y)
    assert [hits[1000:6000].mean(), hits[7000:].mean()] == pytest.approx([0.9, 0.9], abs=0.04 if delay else 0.02)
    assert (bounds.upper - bounds.lower)[9000:].mean() == pytest.approx(2 * 1.645 * 2.5, rel=0.15 if delay else 0.08)
    assert model.model.summary()["coverage"] == pytest.approx(hits[bounds.lower.notna()].mean())


def test_the_intervals_of_a_cost_grow_with_it_and_are_never_negative():
    X, _ = stream(6000)
    y = np.exp(3 * X.a) * np.random.default_rng(1).gamma(2, size=6000)
    bounds = StreamBoostRegressor(loss="tweedie", interval=0.8).predict_then_learn(X, y, interval=True)[1000:]
    assert bounds.lower.min() >= 0
    assert covered(bounds, y[1000:]).groupby(X.a > 0.5).mean().tolist() == pytest.approx([0.8, 0.8], abs=0.04)


def test_a_frozen_interval_does_not_overcover_a_cost_that_is_often_zero():
    (X, _), shares = stream(12_000), []
    for rng in map(np.random.default_rng, range(5)):  # one snapshot's coverage varies by about 0.03
        model, y = (
            StreamBoostRegressor(loss="tweedie", interval=0.8),
            (rng.random(12_000) < 0.6) * rng.gamma(2, size=12_000),
        )
        model.learn_many(X[:6000], y[:6000])
        shares.append(covered(model.frozen().predict_interval_many(X[6000:]), y[6000:]).mean())
    assert np.mean(shares) == pytest.approx(0.8, abs=0.04)


def test_batching_and_saving_change_nothing(tmp_path):
    X, y = stream(1400)
    whole, parts = StreamBoostRegressor(interval=0.9), StreamBoostRegressor(interval=0.9)
    expected = whole.predict_then_learn(X, y, interval=True)[["lower", "upper"]]
    assert expected[:19].isna().all(axis=None)
    parts.learn_many(X[:1200], y[:1200])
    parts.save(tmp_path / "model")
    parts = load(tmp_path / "model")
    for row, x in enumerate(X[1200:].to_dict("records"), 1200):
        assert parts.predict_interval_one(x) == tuple(expected.loc[row])
        parts.learn_one(x, y[row])
    assert saved_bytes(parts) == saved_bytes(whole)


@pytest.mark.parametrize("command", [scan, replay])
def test_a_frozen_model_writes_its_bounds_as_columns(tmp_path, command):
    X, y = stream(24_000, drift=False)
    X[:20_000].assign(y=y).to_parquet(tmp_path / "train.parquet")
    X[20_000:].to_parquet(tmp_path / "test.parquet")
    command(tmp_path / "train.parquet", target="y", interval=0.9, model=tmp_path / "model")
    load(tmp_path / "model").frozen().save(tmp_path / "frozen")
    predict(tmp_path / "frozen", tmp_path / "test.parquet", output=tmp_path / "out.csv")
    assert covered(pd.read_csv(tmp_path / "out.csv"), y[20_000:].to_numpy()).mean() == pytest.approx(0.9, abs=0.03)


def test_a_replay_writes_the_bounds_that_it_judges(tmp_path):
    X, y = stream(1500)
    X.assign(y=y).to_csv(tmp_path / "in.csv", index=False)
    summary = replay(tmp_path / "in.csv", target="y", interval=0.9, delay=5, predictions=tmp_path / "out.jsonl")
    bounds = pd.read_json(tmp_path / "out.jsonl", lines=True)
    assert summary["coverage"] == pytest.approx(covered(bounds, y)[bounds.lower.notna()].mean())


def test_mistakes_are_explained():
    with pytest.raises(OptionError, match=r"interval=0\.9"):
        StreamBoostRegressor().predict_interval_one({})
    with pytest.raises(OptionError, match="for a regression"):
        StreamBoostClassifier(interval=0.9)
    with pytest.raises(OptionError, match="no quantiles"):
        StreamBoostRegressor(interval=0.9).predict_quantiles_one({})
    for levels in (0.5, [50], [float("nan")], ["0.5"]):
        with pytest.raises(OptionError, match="quantiles must be"):
            StreamBoostRegressor(quantiles=levels)


def shops(n_days=150, n_shops=200):
    """Sizes span three powers of ten, noise differs between shops of one size, and each one's level wanders."""
    rng = np.random.default_rng(0)
    day, shop = np.indices((n_days, n_shops))
    level = rng.normal(3, 1.2, n_shops) + rng.normal(0, 0.04, day.shape).cumsum(axis=0)
    y = np.exp(level + rng.normal(size=day.shape) * np.where(shop % 2, 0.05, 0.2))
    X = pd.DataFrame({"day": 1.7e9 + 86_400 * day.ravel(), "shop": np.char.add("s", shop.ravel().astype(str))})
    return X, pd.Series(y.ravel())


def for_shops():
    return StreamBoostRegressor(time="day", entities=["shop"], interval=0.9)


def assert_holds_for_each_fifth(bounds, X, y):
    late = y.index >= len(y) // 2
    hits, sizes = covered(bounds, y)[late], y.groupby(X.shop).transform("mean")[late]
    assert hits.mean() == pytest.approx(0.9, abs=0.03)
    assert hits.groupby(pd.qcut(sizes, 5), observed=True).mean().tolist() == pytest.approx([0.9] * 5, abs=0.06)
    assert bounds.lower.min() >= 0


def test_intervals_hold_for_small_and_large_entities_with_late_labels_and_when_frozen():
    (X, y), model, live, frozen = shops(), for_shops(), [], []
    for rows in np.arange(len(y)).reshape(75, -1):
        some = X.loc[rows]
        frozen.append(model.frozen().predict_interval_many(some) if rows[0] > len(y) // 3 else None)
        live.append(model.predict_then_learn(some, y[rows], label_time=some.day + 5 * 86_400, interval=True))
    for parts in (live, frozen):
        assert_holds_for_each_fifth(pd.concat(parts).reindex(X.index), X, y)


@pytest.mark.parametrize("way", ["many", "ids"])
def test_a_callers_own_delayed_loop_gets_the_promised_coverage(way):
    (X, y), model, made = shops(), for_shops(), []
    days = np.arange(len(y)).reshape(150, -1)
    for day, rows in enumerate(days):
        known = days[day - 10] if day >= 10 else rows[:0]
        if way == "ids":
            made.append(model.predict_then_wait(X.loc[rows], rows, interval=True, label_wait="30d"))
            model.learn_labels(known, y[known])
        else:
            made.append(model.predict_interval_many(X.loc[rows]))
            model.learn_many(X.loc[known], y[known])
    assert_holds_for_each_fifth(pd.concat(made), X, y)


@pytest.mark.parametrize("asked", [1, 4])
def test_one_record_at_a_time_with_labels_taught_much_later(asked):
    """The level wanders, so a record is far easier when it is taught than it was when it was asked about."""
    rng, model, hits = np.random.default_rng(0), StreamBoostRegressor(interval=0.9), []
    records, level = [{"a": each} for each in rng.random(2500 * (1 + asked))], 0.0
    labels = [(level := 0.97 * level + rng.normal()) + record["a"] for record in records]
    for at, record in enumerate(records):
        if at % asked == 0:
            lower, upper = model.predict_interval_one(record)
            hits.append(lower <= labels[at] <= upper)
        if at >= 60:
            model.learn_one(records[at - 60], labels[at - 60])
    assert np.mean(hits[len(hits) // 3 :]) == pytest.approx(0.9, abs=0.04)


def test_questions_that_are_never_answered_take_bounded_memory_and_leave_some_old_ones():
    questions = OpenQuestions(8, 1)
    questions.add(list(range(4000)) + [-1] * 1000, np.ones((5000, 1)))
    assert questions.size <= 8 * 256
    assert 0 < questions.answer(list(range(1500))).sum() < 1500


def test_the_width_follows_an_entitys_own_noise():
    rng = np.random.default_rng(0)
    meter = rng.integers(400, size=24_000)
    X, y = pd.DataFrame({"meter": np.char.add("m", meter.astype(str))}), rng.normal(size=24_000) * (1 + 4 * (meter % 2))
    bounds = StreamBoostRegressor(entities=["meter"], interval=0.9).predict_then_learn(X, y, 100, interval=True)
    widths = (bounds.upper - bounds.lower)[16_000:].groupby(meter[16_000:] % 2).mean()
    assert widths.tolist() == pytest.approx([3.29, 16.4], rel=0.25)


def test_quantiles_never_cross_keep_their_levels_and_match_a_boosters():
    (X, _), levels = stream(24_000), [0.05, 0.25, 0.5, 0.51, 0.9]
    y = 5 * X.a + (0.2 + X.b) * np.random.default_rng(1).exponential(size=len(X))
    model = StreamBoostRegressor(quantiles=levels[::-1], interval=0.8)
    made = model.predict_then_learn(X, y, 200, interval=True)
    assert list(made) == ["prediction", "lower", "upper", *(f"quantile_{level}" for level in levels)]
    rising = made[["quantile_0.05", "lower", "quantile_0.25", "quantile_0.5", "quantile_0.51", "upper"]].dropna()
    assert (np.diff(rising) >= 0).all() and made["upper"].equals(made["quantile_0.9"])
    for level in (0.05, 0.5, 0.9):
        with threadpool_limits(1):
            peer = HistGradientBoostingRegressor(loss="quantile", quantile=level, random_state=0)
            expected = peer.fit(X[:16_000], y[:16_000]).predict(X[16_000:])
        errors = y[16_000:].to_numpy() - [made[f"quantile_{level}"][16_000:], expected]
        ours, theirs = (errors * (level - (errors < 0))).mean(axis=1)
        assert ours < 1.05 * theirs
        assert (errors[0] < 0).mean() == pytest.approx(level, abs=0.025)
    for each in (model, model.frozen()):
        row = each.predict_interval_many(X[:1]).iloc[0]
        assert each.predict_quantiles_one(dict(X.iloc[0])) == {level: row[f"quantile_{level}"] for level in levels}


def test_bounds_stop_at_full_marks_and_go_below_zero_only_after_a_label_has():
    X, y = stream(4000, drift=False)
    model = StreamBoostRegressor(interval=0.9)
    bounds = model.predict_then_learn(X, y.abs().clip(upper=4), interval=True)[500:]
    assert bounds.lower.min() >= 0 and bounds.upper.max() == 4
    bounds = model.predict_then_learn(X, 2 * y - 3, interval=True)[2000:]
    assert covered(bounds, 2 * y[2000:] - 3).mean() > 0.85


@pytest.mark.parametrize("change", ["wild", "scaled", "constant first"])
def test_odd_labels_do_no_lasting_harm(change):
    X, y = stream(9000, drift=False)
    unit = 1e-12 if change == "scaled" else 1
    y *= unit
    if change == "wild":
        y[[0, 30, 2500]] = 1e20
    elif change == "constant first":
        y[:2000] = 0
    bounds = StreamBoostRegressor(interval=0.9).predict_then_learn(X, y, 20, interval=True)[6000:]
    assert covered(bounds, y[6000:]).mean() == pytest.approx(0.9, abs=0.035)
    assert (bounds.upper - bounds.lower).mean() / unit == pytest.approx(
        1.645, rel=0.45 if change == "constant first" else 0.25
    )


def test_with_history_and_new_fields_batches_saves_and_lone_records_change_nothing(tmp_path):
    records, _, amounts = changing_stream(1500)
    whole, parts = (StreamBoostRegressor(interval=0.9, entities=["city"]) for _ in range(2))
    for model in (whole, parts):
        model.predict_then_learn(records[:300], amounts[:300], delay=9)
        model.predict_interval_many(records[320:480])
    whole.learn_many(records[300:], amounts[300:])
    for start in range(300, 1500, 150):
        parts.learn_many(records[start : start + 70], amounts[start : start + 70])
        for at in range(start + 70, start + 150):
            parts.learn_one(records[at], amounts[at])
        parts.save(tmp_path / "model")
        parts = load(tmp_path / "model")
    assert saved_bytes(parts) == saved_bytes(whole)


def test_the_command_line_writes_quantiles_without_an_interval():
    X, y = stream(3000, drift=False)
    X.assign(y=y).to_csv("in.csv", index=False)
    assert CliRunner().invoke(app, "replay in.csv --target y --quantiles 0.9,0.1 --predictions out.csv").exit_code == 0
    made = pd.read_csv("out.csv")
    assert list(made) == ["prediction", "quantile_0.1", "quantile_0.9"]
    assert y.between(made["quantile_0.1"], made["quantile_0.9"]).mean() == pytest.approx(0.8, abs=0.04)


def test_a_model_of_the_first_format_gives_intervals_at_once_and_goes_on(tmp_path):
    model, labels = load(unpacked(DATA / "format-1/tweedie.sb.xz", tmp_path)), np.array(AMOUNTS[LEARNED:])
    frozen = model.frozen().predict_interval_many(pd.DataFrame(RECORDS[LEARNED:]))
    live = model.predict_then_learn(pd.DataFrame(RECORDS[LEARNED:]), labels, delay=5, interval=True)
    assert min(covered(frozen, labels).mean(), covered(live, labels).mean()) > 0.8
    model.save(tmp_path / "model")
    assert saved_bytes(load(tmp_path / "model")) == saved_bytes(model)


def test_a_frozen_predictor_of_the_first_format_keeps_its_margins():
    (X, y), model = stream(300), StreamBoostRegressor(interval=0.9)
    model.learn_many(X, y)
    contents = model.frozen().contents
    arrays = {name: array for name, array in contents.arrays.items() if not name.startswith("intervals/")}
    old = Predictor(contents._replace(arrays=arrays | {"intervals/margins": np.array([-1.0, 2.0])}))
    assert old.predict_interval_one({"a": 0.5}) == pytest.approx(old.predict_one({"a": 0.5}) + np.array([-1, 2]))


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_counts_that_begin_with_zeros_get_sane_bounds(loss):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"a": rng.random(4000)}), rng.poisson(3, 4000) * (np.arange(4000) > 400)
    made = StreamBoostRegressor(loss=loss, interval=0.9).predict_then_learn(X, y, delay=300, interval=True)
    assert (made["upper"] - made["prediction"]).max() < 5 * y.max() + 2 * made["prediction"].max()
    assert (made["upper"] - made["lower"])[2000:].mean() < 9
