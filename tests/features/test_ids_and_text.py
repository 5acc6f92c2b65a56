import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import streamboost as sb
from streamboost.features import planner
from streamboost.sklearn import StreamBoostClassifier, StreamBoostRegressor


def shops(n_shops, size, spelled="s{}".format, name="shop"):
    random = np.random.default_rng(0)
    shop = random.integers(n_shops, size=size)
    X = pd.DataFrame({name: list(map(spelled, shop.tolist())), "x": random.random(size)})
    return X, random.normal(size=n_shops)[shop] + random.normal(0, 0.1, size)


def rmse(predictions, y):
    return np.sqrt(np.mean((np.asarray(predictions) - y) ** 2))


@pytest.mark.parametrize(("spelled", "name"), [("s{}".format, "shop"), (int, "shop_id")])
def test_ids_are_found_and_survive_freezing(spelled, name, caplog):
    X, y = shops(1500, 22_000, spelled, name)
    model = sb.StreamBoostRegressor()
    with caplog.at_level(logging.INFO, "streamboost"):
        model.learn_many(X[:20_000], y[:20_000])
    assert f"field '{name}' is read as an id" in caplog.text
    predictor = model.frozen()
    assert rmse(first := predictor.predict_many(X[20_000:]), y[20_000:]) < 0.2
    predictor.predict_many(X[:100])
    assert predictor.predict_many(X[20_000:]).equals(first)


@pytest.mark.parametrize("order", ["random", "by label", "by id"])
def test_a_scan_learns_ids_in_any_order(order):
    X, y = shops(500, 22_000)
    rows = {"random": np.arange(20_000), "by label": y[:20_000].argsort(), "by id": X.shop[:20_000].argsort()}[order]
    X.assign(y=y).iloc[rows].to_csv("in.csv", index=False)
    model = sb.scan("in.csv", target="y")
    assert model.scan_summary["learned"] == 20_000
    assert rmse(model.frozen().predict_many(X[20_000:]), y[20_000:]) < 0.15


def test_a_scan_learns_from_the_rows_that_it_has_no_room_for():
    X, y = shops(30_000, 205_000)
    model = StreamBoostRegressor(memory_mb=8).fit(X[:200_000], y[:200_000])
    assert model.learner_.model.engine.learned == 200_000
    assert rmse(model.predict(X[200_000:]), y[200_000:]) < 0.25


@pytest.mark.parametrize("is_sorted", [False, True])
def test_no_label_leaks_into_its_own_row_in_a_scan(is_sorted):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"user": [f"u{each}" for each in random.integers(3000, size=9000)]})
    X["note"] = [f"word{a} word{b} word{c}" for a, b, c in random.integers(5000, size=(9000, 3))]
    y = random.integers(2, size=9000)
    y[:7000] = np.sort(y[:7000]) if is_sorted else y[:7000]
    model = StreamBoostClassifier().fit(X[:7000], y[:7000])
    assert model.learner_.model.features.plan.texts == ["note"]
    assert log_loss(y[7000:], model.predict_proba(X[7000:])) < 0.70


def messages(letters, gap, n_classes, size, length=8):
    """One word of each message tells its class."""
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list(letters), 4)) for _ in range(2000)])
    chosen, y = random.integers(100, 2000, (size, length)), random.integers(n_classes, size=size)
    chosen[np.arange(size), random.integers(length, size=size)] = y + n_classes * random.integers(3, size=size)
    return pd.DataFrame({"message": [gap.join(each) for each in words[chosen]], "x": random.random(size)}), y


@pytest.mark.parametrize(
    ("letters", "gap", "length"),
    [
        ("abcdefghijklmnop", " ", 8),
        ("abcdefghijklmnop", ", ", 50),
        ("абвгдежзиклмнопр", " ", 8),
        ("कखगघचछजझािीुूेैो", " ", 8),
        ("".join(map(chr, range(0x4E00, 0x4F00))), "", 8),
    ],
)
def test_text_is_found_and_learned_in_any_script(letters, gap, length):
    X, y = messages(letters, gap, 2, 4000, length)
    model = sb.StreamBoostClassifier()
    model.predict_then_learn(X[:3500], y[:3500], delay=50)
    assert (model.frozen().predict_many(X[3500:].assign(message=X.message.str.upper())) == y[3500:]).mean() > 0.9


def test_text_tells_many_classes_apart():
    X, y = messages("abcdefghijklmnop", " ", 30, 6000)
    model = sb.StreamBoostClassifier(text=["message"])
    assert (model.predict_then_learn(X, y) == y)[-1000:].mean() > 0.85


def test_odd_values_in_named_fields_are_read():
    values = ["", None, 7, 7.0, "7", 2**70, "\ud800", "a\0b", "😀 " * 5000, b"\xff", True, "x" * 100_000, " "]
    records = [{"key": each, "note": each} for each in values] * 3
    models = [sb.StreamBoostRegressor(entities=["key"], text=["note"]) for _ in range(2)]
    models[0].learn_many(records, range(len(records)))
    for label, record in enumerate(records):
        models[1].learn_one(record, label)
    np.testing.assert_equal(*(each.model.features.to_arrays() for each in models))
    assert np.count_nonzero(models[0].model.features.table.keys) == 8 + 1  # the three sevens are one; and the stream


def test_ordinary_fields_get_no_features():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "answer": random.choice(["I agree with that", "I do not agree", "no opinion on it " * 10], 5000),
            "city": [f"city {each}" for each in random.integers(200, size=5000)],
            "paid": random.integers(10**6, size=5000),
            "row_id": np.arange(5000),
        }
    )
    model = sb.StreamBoostRegressor()
    model.learn_many(X, random.random(5000))
    assert not model.model.features.active


def test_with_a_time_series_are_found_before_serial_numbers():
    X = pd.DataFrame({"order": [f"o{each}" for each in range(300)], "store": list("ABCDEFGHIJ") * 30, "at": range(300)})
    model = sb.StreamBoostRegressor(time="at")
    model.learn_many(X, np.ones(300))
    assert [group.name for group in model.model.features.plan.entities] == ["store", "order"]


def test_serial_numbers_are_given_up_and_never_published(monkeypatch):
    monkeypatch.setattr(planner, "TRIAL", 3000)
    X, model = pd.DataFrame({"order": [f"o{each}" for each in range(6000)], "x": 1.0}), sb.StreamBoostRegressor()
    model.learn_many(X[:3000], np.ones(3000))
    assert not len(model.frozen().contents.arrays["features/keys"])
    assert model.model.features.table.keys.any()
    model.learn_many(X[3000:], np.ones(3000))
    assert not model.model.features.table.keys.any()
