import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import streamboost as sb
from streamboost.errors import InputError, ModelFileError, OptionError
from streamboost.model.frozen_copy import copy_of, copy_to_arrays, restore_copy
from streamboost.model.persistence import restore, snapshot
from streamboost.sinks import file_sink
from tests.support import saved_bytes

DAY = 86_400


def records_of(X):
    return X.astype(object).where(X.notna(), None).to_dict("records")


def test_features_equal_those_worked_out_from_the_whole_table(payments, made):
    X, y, delay = *payments(900, cards=25), 40
    model = sb.StreamBoostClassifier(time="at", entities=["card"], text=[])
    model.predict_then_learn(X, y, delay=delay)
    model.flush()
    found, codes = made(model), (y != y[0]).astype(int)
    assert len(found) == len(X)
    for row in np.flatnonzero(X.card.notna())[300::7]:
        earlier = np.flatnonzero(X.card[:row] == X.card[row])
        ages, known = X["at"][row] - X["at"][earlier].to_numpy(), earlier[earlier < row - delay]
        prior = codes[: row - delay].mean()
        expected = {
            "card: time since its last record": ages[-1],
            "card: records in the last day": np.exp(-ages / DAY).sum(),
            "card: records so far": len(earlier),
            "card: labels so far": len(known),
            "card: last label": codes[known[-1]],
            "card: mean label": (codes[known].sum() + 3 * prior) / (len(known) + 3),
            "card: age of the last label": X["at"][row] - X["at"][known[-1]],
        }
        assert found.loc[row, list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    assert found["card: mean label"][X.card.isna()].isna().all()


def test_an_amount_is_judged_against_its_cards_usual(payments):
    X, y = payments(8000)
    losses = []
    for entities in (["card"], []):
        model = sb.StreamBoostClassifier(time="at", entities=entities)
        losses.append(log_loss(y[5000:], model.predict_then_learn(X, y, delay=500, proba=True)[5000:]))
        if entities:
            assert next(iter(model.feature_importances)) == "card: amount against its usual"
    assert losses[0] < 0.5 * losses[1]


@pytest.mark.parametrize("delay", [0, 150])
def test_changing_a_label_alters_no_prediction_made_before_it_arrives(payments, named, delay):
    X, y = payments(1500, cards=10)
    changed = y.copy()
    changed[1000] ^= 1
    first, second = (
        sb.StreamBoostClassifier(**named).predict_then_learn(X, each, delay, proba=True).to_numpy()
        for each in (y, changed)
    )
    arrival = 1000 + delay + 1
    assert (
        np.array_equal(first[:arrival], second[:arrival], equal_nan=True)
        and (first[arrival:] != second[arrival:]).any()
    )


def test_changing_a_label_in_a_backtest_alters_nothing_before_its_time(payments, named):
    X, y = payments(1500, cards=10)
    table = X.assign(y=y, known=X["at"] + np.random.default_rng(0).integers(1, 20_000, len(X)))
    predictions = []
    for label in (0, 1):
        table.loc[900, "y"] = label
        table.to_csv("in.csv", index=False)
        sb.replay("in.csv", target="y", label_time="known", predictions=f"{label}.csv", **named)
        predictions.append(pd.read_csv(f"{label}.csv"))
    before = table["at"] < table.known[900]
    assert predictions[0][before].equals(predictions[1][before]) and not predictions[0].equals(predictions[1])


@pytest.mark.parametrize("kind", ["two classes", "many classes", "number"])
@pytest.mark.parametrize("is_named", [True, False])
def test_records_and_batches_of_any_size_give_one_model(payments, named, kind, is_named):
    X, y = payments(1300, cards=400)
    X["note"] = X.note + [f" no. {each}" for each in range(len(X))]
    X["opened"] = pd.to_datetime(X["at"] - 1000 * X.shop, unit="s").where(X.index > 700)
    y = {"two classes": y, "many classes": np.where(X.index > 600, X.shop % 5, y), "number": X.amount.to_numpy()}[kind]
    make = sb.StreamBoostRegressor if kind == "number" else sb.StreamBoostClassifier
    models, expected = [make(**named if is_named else {}) for _ in range(3)], []
    for model in models if kind != "number" else ():
        model.declare_classes(range(5))
    for record, label in zip(records_of(X), y.tolist(), strict=True):
        expected.append(models[0].predict_one(record))
        models[0].learn_one(record, label)
    assert list(models[1].predict_then_learn(X, y))[1:] == expected[1:]
    for rows in np.array_split(np.arange(len(X)), 23):
        models[2].learn_many(X.iloc[rows], y[rows])
        models[2].save("model.sb")
        models[2] = sb.load("model.sb")
    assert models[0].model.features.plan.texts == ["note"] and "card" in models[0].model.features.plan.keyed
    assert saved_bytes(models[0]) == saved_bytes(models[1]) == saved_bytes(models[2])


def test_a_file_a_topic_and_a_frame_agree_however_they_are_stopped(payments, named, write, follow):
    X, y = payments(1200)
    records = records_of(X.assign(y=y))
    model = sb.StreamBoostClassifier(**named)
    expected = model.predict_then_learn(X, y, delay=90, proba=True)[1]
    model.flush()
    sb.replay(write("all.csv", records), target="y", delay=90, predictions="out.parquet", model="file.sb", **named)
    assert (pd.read_parquet("out.parquet").proba_1[200:] == expected[200:]).all()
    for count in (65, 500, 777):
        with pytest.raises(ZeroDivisionError):
            watch = lambda run, count=count: (run.commit(), 1 / (run.position.get("next", 0) < count))  # noqa: E731
            follow(records, 37, {"watch": watch}, model="topic.sb", delay=90, **named)
    _, resumed = follow(records, 101, model="topic.sb")
    for other in (resumed, sb.load("file.sb").model):
        for part in ("features", "engine"):
            np.testing.assert_equal(getattr(other, part).to_arrays(), getattr(model.model, part).to_arrays())


def test_a_message_without_the_time_field_has_its_timestamp(payments, follow):
    X, y = payments(600)
    records = records_of(X.assign(y=y))
    models = []
    for name, key in [("field.sb", "at"), ("stamp.sb", "@")]:
        first = sb.StreamBoostClassifier(time="at", entities=["card"])
        first.learn_many(X[:300], y[:300])
        first.save(name)
        messages = [{key if field == "at" else field: value for field, value in each.items()} for each in records[300:]]
        models.append(follow(messages, model=name)[1])
    np.testing.assert_equal(*(each.features.to_arrays() for each in models))


def test_a_join_that_is_full_keeps_each_records_keys(payments, named, follow):
    X, y = payments(3000)
    messages = []
    for number, record in enumerate(records_of(X)):
        messages.append(record | {"id": number})
        if number >= 400:
            messages.append({"id": number - 400, "y": int(y[number - 400]), "label message": True})
    runs = [follow(messages, size, id="id", max_waiting=300, label_wait="30d", **named)[1] for size in (53, 4000)]
    assert 0 < runs[0].engine.learned < 2600
    np.testing.assert_equal(runs[0].features.to_arrays(frozen=True), runs[1].features.to_arrays(frozen=True))


@pytest.mark.parametrize("wrong", [30 * DAY, -1_600_000_000, 1e18, np.nan])
def test_one_wrong_time_spoils_no_history(payments, made, wrong):
    X, y = payments(1000, cards=5)
    tables = []
    for error in (0, wrong):
        model = sb.StreamBoostClassifier(time="at", entities=["card"], text=[])
        model.learn_many(X.assign(at=X["at"] + np.where(X.index == 700, error, 0)), y)
        tables.append(
            made(model).iloc[-240:].filter(regex="^card: (records in the last [dw]|time since|age|mean label$)")
        )
    np.testing.assert_allclose(*tables, rtol=0.02)


def test_without_a_time_spans_count_records(made):
    model = sb.StreamBoostRegressor(entities=["user"])
    model.learn_many(pd.DataFrame({"user": np.arange(200) % 10}), np.arange(200.0) % 3)
    assert (made(model)["user: records since its last"][10:] == 10).all()


def test_series_are_forecast_from_their_own_seasons():
    random, days, stores = np.random.default_rng(0), 140, 40
    X = pd.DataFrame(
        {"day": pd.date_range("2025-01-01", periods=days).repeat(stores), "store": [*range(stores)] * days}
    )
    y = 100 + random.normal(0, 10, (stores, 7))[X.store, X.day.dt.day_of_week] + random.normal(0, 1, len(X))
    forecasts = sb.StreamBoostRegressor(time="day", entities=["store"]).predict_then_learn(X, y, delay=2 * stores)
    assert np.sqrt(np.mean((forecasts - y)[-1000:] ** 2)) < 2


def test_two_times_give_their_difference():
    random = np.random.default_rng(0)
    booked, wait = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(2000), "h"), random.integers(0, 60, 2000)
    X = pd.DataFrame({"booked": booked, "visit": booked + pd.to_timedelta(wait, "D")})
    model = sb.StreamBoostClassifier()
    assert (model.predict_then_learn(X, wait > 20) == (wait > 20))[-500:].mean() > 0.98
    assert next(iter(model.feature_importances)) == "seconds from booked to visit"


def test_a_flood_of_new_keys_stays_within_memory_and_spares_the_active_ones(made):
    size, model = 400_000, sb.StreamBoostRegressor(entities=["user"], memory_mb=8, effort=0.25)
    is_regular = (np.arange(size) < 5000) | (np.arange(size) % 400 == 0)  # each then comes once in 200,000 records
    users = np.where(is_regular, np.cumsum(is_regular) % 500, 1000 + np.arange(size))
    model.learn_many(pd.DataFrame({"user": users}), np.ones(size))
    assert sum(array.nbytes for array in model.model.features.table) < 4 << 20
    latest = made(model)["user: records so far"]
    assert (latest[is_regular[-len(latest) :]] >= 10).all()


def test_a_small_model_has_a_small_file(payments, named):
    sizes = []
    for options in (named, {"entities": [], "text": []}):
        model = sb.StreamBoostClassifier(**options)
        model.learn_many(*payments(200))
        sizes.append(len(saved_bytes(model)))
    assert sizes[0] < sizes[1] + 500_000


def test_a_learners_own_copy_answers_as_a_published_one_does_and_so_after_a_restart(payments, named):
    X, y = payments(3000, cards=40)
    model = sb.StreamBoostClassifier(**named)
    model.learn_many(X[:2000], y[:2000])
    own, published = copy_of(model.model), model.frozen()
    published.serve()
    first, later = X[2000:2500], X[2500:].sample(frac=1, random_state=0)
    assert own.predict_proba_many(first).equals(published.predict_proba_many(first))
    restarted = restore_copy(copy_to_arrays(own))
    later["at"] -= later["at"].min() - first["at"].min()  # these come late, and have not been counted
    expected = published.predict_proba_many(later)
    assert own.predict_proba_many(later).equals(expected) and restarted.predict_proba_many(later).equals(expected)


def test_a_frozen_predictor_counts_the_records_that_it_answers_once_each(payments, named):
    X, y = payments(3000, cards=40)
    model = sb.StreamBoostClassifier(**named)
    model.learn_many(X[:2500], y[:2500])
    model.frozen().save("frozen.sb")
    whole, singly, new = sb.load("frozen.sb"), sb.load("frozen.sb"), X[2500:]
    whole.predict_many(X[:2000])  # these have been counted by the learner
    classes, expected = whole.predict_many(new), whole.predict_proba_many(new)
    assert (expected.idxmax(axis=1) == classes).all()
    found = [(singly.predict_one(each), singly.predict_proba_one(each)[1])[1] for each in records_of(new)]
    np.testing.assert_allclose(found, expected[1], rtol=1e-5)
    assert whole.features.counters["records"] == singly.features.counters["records"] == 3000
    new.to_csv("new.csv", index=False)
    sb.predict(whole, "new.csv", output="again.csv")
    assert whole.features.counters["records"] == 3000
    sb.predict("frozen.sb", "new.csv", output="out.csv", reasons=2)
    answers = pd.read_csv("out.csv")
    np.testing.assert_allclose(answers.proba_1, expected[1], rtol=1e-12)
    assert answers.reason_1[answers.prediction == 1].mode()[0] == "card: amount against its usual"
    assert b"c17" not in open("frozen.sb", "rb").read().split(b'"arrays"')[0]  # noqa: PTH123, SIM115


def test_explanations_add_up_and_the_largest_term_is_a_reason(payments, named):
    X, _ = payments(2000)
    model = sb.StreamBoostRegressor(**named)
    model.learn_many(X, np.cumsum(np.random.default_rng(0).normal(size=len(X))))
    new = X[-1:].assign(at=X["at"].max() + 60)
    terms = model.explain_many(new).iloc[0]
    assert terms.sum() == pytest.approx(model.predict_many(new).iloc[0])
    new.to_csv("new.csv", index=False)
    sb.predict(model, "new.csv", output="out.csv", reasons=40)
    answer, terms = pd.read_csv("out.csv").iloc[0], terms.drop("baseline")
    assert answer.reason_1 == terms.abs().idxmax() and "tracker" in answer.tolist()
    assert "made by the model" in model._repr_html_()
    assert model.rules(0) and len(model.partial_dependence("card: last label").values)


def test_reasons_do_not_depend_on_batches_while_the_level_follows_a_trend(follow):
    noise = np.random.default_rng(0).normal(size=(2, 3000))
    records = [{"x": x, "y": x + number / 10 + error} for number, (x, error) in enumerate(noise.T.tolist())]
    for size in (7, 3000):
        follow(records, size, {"predictions": file_sink(f"{size}.csv")}, reasons=2, delay=5)
    assert pd.read_csv("7.csv").equals(pd.read_csv("3000.csv")) and (pd.read_csv("7.csv").reason_1 == "tracker").any()


@pytest.mark.parametrize(
    "options",
    [{"entities": ["a+"]}, {"entities": "card"}, {"time": "a", "text": ["a"]}, {"entities": ["a"], "ignore": ["a"]}],
)
def test_options_that_cannot_hold_are_refused(options):
    with pytest.raises(OptionError):
        sb.StreamBoostClassifier(**options)


def test_a_name_that_is_misspelt_or_is_the_target_is_refused(payments):
    X, y = payments(100)
    with pytest.raises(InputError, match="'crad'"):
        sb.StreamBoostClassifier(entities=["crad"]).learn_many(X, y)
    X.assign(y=y).to_csv("in.csv", index=False)
    with pytest.raises(OptionError, match="Did you mean 'card'"):
        sb.replay("in.csv", target="y", entities=["crad"])
    with pytest.raises(OptionError, match="is the --target"):
        sb.replay("in.csv", target="y", entities=["card+y"])
    assert sb.replay("in.csv", target="y", entities=["Card"], id="card", time="AT", model="m.sb")["learned"] == 100
    assert sb.load("m.sb").model.features.repeats[0] > 0


def test_a_model_that_began_without_a_time_goes_on_without_it(payments):
    X, y = payments(400)
    table = X.assign(y=y, known=X["at"] + 100)[["at", "amount", "y", "known"]]
    table[:200][["amount", "y"]].to_csv("a.csv", index=False)
    table[200:].to_csv("b.csv", index=False)
    sb.replay("a.csv", target="y", model="m.sb")
    assert sb.replay("b.csv", model="m.sb", time="at", label_time="known")["learned"] == 400
    assert list(sb.load("m.sb").feature_importances) == ["amount"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda plan: plan["groups"][0]["columns"].__setitem__(0, 10**6),
        lambda plan: plan["groups"][0].update(parent=99),
        lambda plan: plan["groups"].pop(),
        lambda plan: plan["columns"].pop(0),
        lambda plan: plan["texts"].append("card"),
        lambda plan: plan["scores"].append(1),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(payments, named, damage):
    model = sb.StreamBoostClassifier(**named)
    model.predict_then_learn(*payments(100), delay=5)
    damage((contents := snapshot(model.model)).header["features"])
    with pytest.raises(ModelFileError):
        restore(contents)
