import itertools
import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamboost
from streamboost import StreamBoostClassifier, StreamBoostRegressor
from streamboost.errors import InputError, OptionError
from streamboost.kernels.layout import CATEGORY_SET, MAX_LEAVES
from tests.support import changing_stream, saved_bytes

RECORDS, CLASSES, AMOUNTS = changing_stream(3000)
for number, record in enumerate(RECORDS):  # a field of several columns is still one player
    record["when"] = 1_700_000_000 + 5000 * number
    AMOUNTS[number] += record["a"] * (record["when"] % 86_400 > 40_000) + (record["b"] is None)
ODD = [{}, {"a": math.inf, "city": "Atlantis"}, {"b": None, "city": None, "late": -1e300}]


def trained(kind, labels, **options):
    model = kind(seed=1, increment="tree", **options)  # other kinds are in engine/increments
    model.learn_many(RECORDS, labels)
    return model


@pytest.fixture(scope="module")
def regressor():
    return trained(StreamBoostRegressor, AMOUNTS)


@pytest.fixture(scope="module")
def classifier():
    return trained(StreamBoostClassifier, CLASSES)


def bin_of(bin_edges, column, value):
    edges = bin_edges.edges[column].tolist()
    if math.isnan(value):
        return 0
    if bin_edges.categorical[column]:
        return 2 + edges.index(value) if value in edges else 1
    return 1 + sum(edge < value for edge in edges)


def expectation(forest, tree, node, bins, known):
    """The value and the cover of a node, when only the columns that are `known` steer the row."""
    if node >= MAX_LEAVES:
        return forest.leaves[tree, node - MAX_LEAVES, :, 0].astype(float), float(forest.cover[tree, node - MAX_LEAVES])
    column, cut, kind, _, *children, _ = forest.splits[tree, node].tolist()
    (left, left_cover), (right, right_cover) = (expectation(forest, tree, each, bins, known) for each in children)
    cover = left_cover + right_cover
    if not known[column]:
        return (left * left_cover + right * right_cover) / cover, cover
    if kind == CATEGORY_SET:
        goes_right = np.unpackbits(forest.sets[tree, node], bitorder="little")[bins[column]]
    else:
        goes_right = bins[column] > cut + kind or (bins[column] == 0 and kind == 1)
    return right if goes_right else left, cover


def brute_force(predictor, record, output):
    engine, schema = predictor.engine, predictor.encoder.schema
    row = predictor.read_frame([record]).encode(0, 1)[0]
    bins, fields = [bin_of(engine.bin_edges, *each) for each in enumerate(row.tolist())], list(schema.fields)
    worth = {}
    for size in range(len(fields) + 1):
        for some in map(frozenset, itertools.combinations(fields, size)):
            known = [column.field in some for column in schema.columns]
            roots = [0 if n_leaves > 1 else MAX_LEAVES for n_leaves in engine.forest.n_leaves]
            worth[some] = sum(expectation(engine.forest, *each, bins, known)[0][output] for each in enumerate(roots))
    return {
        field: sum(
            (worth[some | {field}] - value) / (len(fields) * math.comb(len(fields) - 1, len(some)))
            for some, value in worth.items()
            if field not in some
        )
        for field in fields
    } | {"baseline": worth[frozenset()] + engine.forest.intercept[output]}


@pytest.mark.parametrize("record", [RECORDS[-1], RECORDS[5], ODD[1]])
def test_contributions_are_the_shapley_values(regressor, record):
    predictor = regressor.frozen()
    assert predictor.engine.forest.splits["depth"].max() >= 5  # so that fields repeat along a path
    assert predictor.explain_one(record) == pytest.approx(brute_force(predictor, record, 0), abs=1e-10)


def test_each_of_many_classes_has_its_own_shapley_values(classifier):
    predictor = classifier.frozen()
    expected = brute_force(predictor, RECORDS[-2], predictor.classes.index("top"))
    assert predictor.explain_one(RECORDS[-2], "top") == pytest.approx(expected, abs=1e-10)


def totals(explained):
    return np.array([sum(row.values()) for row in explained])


@pytest.mark.parametrize("form", ["learning", "frozen", "untracked"])
def test_rows_sum_to_the_prediction(regressor, form):
    model = trained(StreamBoostRegressor, AMOUNTS, tracker=False) if form == "untracked" else regressor
    model, records = model.frozen() if form == "frozen" else model, RECORDS[-100:] + ODD
    explained = model.explain_many(records)
    assert totals(explained) == pytest.approx(model.predict_many(records), abs=1e-5)
    assert list(explained[0]) == ["a", "city", "when", "b", "late", *["tracker"] * (form == "learning"), "baseline"]
    assert explained[41] == model.explain_one(records[41])


def test_the_tracker_gets_only_what_the_trees_do_not_explain(regressor):
    engine, X = regressor.model.engine, regressor.model.read_frame(RECORDS[-50:]).encode(0, 50)
    history = engine.booster.history
    trees = engine.booster.level.value + engine.state.forest.intercept[0] + history.rows.sums[history.kept][-50:, 0]
    shares = [row["tracker"] for row in regressor.explain_many(RECORDS[-50:])]
    assert shares == pytest.approx(engine.predict(X)[:, 0] - trees, abs=1e-4)


@pytest.mark.parametrize("first", ["no", "yes"])
def test_two_classes_sum_to_the_log_odds_of_the_later_whichever_came_first(first):
    model = trained(StreamBoostClassifier, [first] + ["yes" if amount > 0 else "no" for amount in AMOUNTS[1:]])
    odds = totals(model.explain_many(RECORDS[:40]))
    assert 1 / (1 + np.exp(-odds)) == pytest.approx([row["yes"] for row in model.predict_proba_many(RECORDS[:40])])
    assert totals(model.explain_many(RECORDS[:40], "no")) == pytest.approx(-odds)


def test_many_classes_sum_to_softmax_scores_and_the_predicted_one_is_the_default(classifier):
    records = RECORDS[-60:]
    scores = np.exp([totals(classifier.explain_many(records, label)) for label in classifier.classes]).T
    probabilities = np.array([list(row.values()) for row in classifier.predict_proba_many(records)])
    assert scores / scores.sum(axis=1, keepdims=True) == pytest.approx(probabilities, abs=1e-6)
    predicted = classifier.predict_many(records)
    assert len(set(predicted)) == 3
    assert classifier.explain_many(records) == list(map(classifier.explain_one, records, predicted))


def test_explaining_changes_nothing(classifier):
    before = saved_bytes(classifier)
    classifier.explain_many([*ODD, {"a": 1, "city": "Oslo", "unknown": 1}])
    classifier.partial_dependence("city", ODD)
    assert saved_bytes(classifier) == before


def test_results_come_in_the_container_of_the_input(regressor):
    frame = pd.DataFrame(RECORDS[-5:], index=list("vwxyz"))
    expected = pd.DataFrame(regressor.explain_many(RECORDS[-5:]), index=frame.index)
    pd.testing.assert_frame_equal(regressor.explain_many(frame), expected)
    assert regressor.explain_many(pl.DataFrame(RECORDS[-5:])).to_dicts() == expected.to_dict("records")
    assert regressor.explain_many(frame[:0]).shape == (0, 7)


def test_a_bare_array_keeps_the_order_of_its_columns():
    X = np.random.default_rng(0).normal(size=(5000, 12))
    X[:, 1] = np.nan  # and so is no field
    model = StreamBoostRegressor()
    model.learn_many(X, 3 * X[:, 10])
    explained = model.explain_many(X)
    assert explained.shape == (5000, 14)
    assert np.corrcoef(explained[:, 10], X[:, 10])[0, 1] > 0.95
    assert explained.sum(axis=1) == pytest.approx(model.predict_many(X))


def test_fields_give_way_to_the_reserved_names():
    names = ["baseline", "baseline (field)", "tracker"]
    model = StreamBoostRegressor()
    model.learn_many([dict.fromkeys(names, n % 7) for n in range(300)], [n % 7 for n in range(300)])
    explained = model.explain_one(record := dict.fromkeys(names, 6))
    assert list(explained) == ["baseline (field) (field)", "baseline (field)", "tracker (field)", "tracker", "baseline"]
    assert sum(explained.values()) == pytest.approx(model.predict_one(record))


def test_a_model_that_has_learned_nothing_has_only_a_baseline():
    assert list(StreamBoostClassifier().explain_one({"a": 1})) == ["tracker", "baseline"]
    assert StreamBoostRegressor().feature_importances == {}


def test_a_label_must_be_a_class(regressor, classifier):
    with pytest.raises(InputError, match="no class 'sideways'"):
        classifier.explain_one({}, "sideways")
    with pytest.raises(InputError, match="takes no label"):
        regressor.explain_one({}, 1)


# The main reasons, as columns of a predictions file.
DRIFTING, SWAPPED, TARGETS = changing_stream(1500)
SWAPPED[1100:] = [{"up": "down", "down": "top", "top": "up"}[label] for label in SWAPPED[1100:]]  # raises the alarm


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (json.dumps(record | {"y": label}) + "\n" for record, label in zip(DRIFTING, SWAPPED, strict=True))
    (tmp_path / "in.jsonl").write_text("".join(lines))


def written(path):
    rows = pd.read_parquet(path).to_dict("records")
    return [
        {row[f"reason_{n}"]: row[f"contribution_{n}"] for n in (1, 2) if pd.notna(row[f"reason_{n}"])} for row in rows
    ]


def top_two(model, record):
    explained = model.explain_one(record, model.predict_one(record))
    fields = [pair for pair in explained.items() if pair[0] != "baseline" and abs(pair[1]) > 1e-14]
    return dict(sorted(fields, key=lambda pair: -abs(pair[1]))[:2])


@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.usefixtures("data")
def test_a_stream_explains_each_prediction_by_the_model_that_made_it(delay):
    summary = streamboost.replay("in.jsonl", target="y", delay=delay, predictions="out.parquet", reasons=2, model="a")
    streamboost.replay("in.jsonl", target="y", delay=delay, model="b")
    assert summary["alarms"]
    assert saved_bytes(streamboost.load("a")) == saved_bytes(streamboost.load("b"))
    model, reasons = StreamBoostClassifier(), written("out.parquet")
    model.declare_classes(SWAPPED)  # as a replay finds them among its first labels
    assert len(reasons) == len(DRIFTING)
    for number, (record, label) in enumerate(zip(DRIFTING, SWAPPED, strict=True)):
        if number % 5 == 0 or 1100 < number < 1250:
            assert reasons[number] == pytest.approx(top_two(model, record)), number
        model.predict_then_learn([record], [label], delay)


@pytest.mark.usefixtures("data")
def test_predict_adds_the_greatest_contributions_in_order():
    model = StreamBoostClassifier()
    model.learn_many(DRIFTING, np.array(TARGETS) > 0)
    streamboost.predict(predictor := model.frozen(), "in.jsonl", output="out.parquet", reasons=2)
    for record, reasons in zip(DRIFTING[:50], written("out.parquet"), strict=False):
        assert list(reasons.items()) == list(top_two(predictor, record).items())


@pytest.mark.usefixtures("data")
def test_reasons_need_a_place_of_their_own():
    with pytest.raises(OptionError, match="needs --predictions"):
        streamboost.replay("in.jsonl", target="y", reasons=2)
    with pytest.raises(OptionError, match="cannot keep the field 'reason_1'"):
        streamboost.replay("in.jsonl", target="y", reasons=2, predictions="out.csv", keep=["reason_1"])
    with pytest.raises(OptionError, match="reasons must be"):
        streamboost.predict(StreamBoostClassifier(), "in.jsonl", reasons=-1)
