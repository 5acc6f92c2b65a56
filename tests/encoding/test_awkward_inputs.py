"""Inputs that break stream learners, each through records, frames and files, with default settings."""

import csv
import gzip
import json
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamboost
from streamboost import StreamBoostClassifier, StreamBoostError
from tests.support import by_column, saved_bytes

FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
FILES = ["csv", "jsonl", "parquet"]
WORDS = ["small", "large"]
everywhere = pytest.mark.parametrize("way", ["records", *FRAMES, *FILES])
in_files = pytest.mark.parametrize("way", FILES)


class Outcome(NamedTuple):
    model: Any
    predictions: list
    set_aside: int = 0


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def typed(records):
    """Columns of one type each: text, where the records mix types."""
    columns = by_column(records)
    for name, values in columns.items():
        if len({type(value) for value in values if value is not None}) > 1:
            columns[name] = [None if value is None else str(value) for value in values]
    return columns


def write(way, records):
    path = Path(f"data.{way}")
    if way == "parquet":
        pq.write_table(pa.table(typed(records)), path)
    elif way == "jsonl":
        path.write_text("".join(json.dumps(record, default=str) + "\n" for record in records))
    else:
        pd.DataFrame(by_column(records), dtype=object).to_csv(path, index=False)
    return path


def replay(path, **options):
    Path("model").unlink(missing_ok=True)
    options = {"target": "y", "task": "classification"} | options
    summary = streamboost.replay(path, model="model", predictions="out.jsonl", **options)
    predictions = [json.loads(line)["prediction"] for line in Path("out.jsonl").read_text().splitlines()]
    return Outcome(streamboost.load("model"), predictions, summary["set_aside"])


def learn(way, records, labels, weights=None, **options):
    if way in FILES:
        rows = [record | {"y": label} for record, label in zip(records, labels, strict=True)]
        if weights:
            rows, options["weight"] = [row | {"w": weight} for row, weight in zip(rows, weights, strict=True)], "w"
        return replay(write(way, rows), **options)
    model, predictions = StreamBoostClassifier(**options), []
    if way in FRAMES:
        made = model.predict_then_learn(FRAMES[way](typed(records)), labels, w=weights)
        return Outcome(model, made.to_pylist() if way == "arrow" else made.to_list())
    for record, label, weight in zip(records, labels, weights or [1] * len(labels), strict=True):
        predictions.append(model.predict_one(record))
        model.learn_one(record, label, weight)
    return Outcome(model, predictions)


def stream(size=400):
    """Records whose "a" decides the label."""
    values = np.random.default_rng(0).normal(size=(size, 2)).round(2).tolist()
    return [{"a": a, "b": b} for a, b in values], [int(a > 0) for a, _ in values]


def changed(records, rows, **fields):
    return [record | fields if row in rows else record for row, record in enumerate(records)]


def learned(outcome):
    return {name: array.tobytes() for name, array in outcome.model.model.engine.to_arrays().items()}


def types(outcome):
    return outcome.model.model.encoder.schema.types


def accuracy(outcome, labels, last=200):
    return np.mean([made == label for made, label in zip(outcome.predictions[-last:], labels[-last:], strict=True)])


@everywhere
@pytest.mark.parametrize("missing", [None, float("nan"), "", "NA", "null"])
def test_every_way_to_be_missing_gives_one_model_and_carries_signal(way, missing):
    records, labels = stream()
    absent = [{"b": record["b"]} | ({} if label else {"c": 1.5}) for record, label in zip(records, labels, strict=True)]
    outcome = learn(way, [{"c": missing} | record for record in absent], labels)
    assert learned(outcome) == learned(learn("records", absent, labels))
    assert accuracy(outcome, labels) > 0.95


@everywhere
@pytest.mark.parametrize("first", ["NA", "DE"])
def test_namibia_is_a_country(way, first):
    countries = [first, "DE", *np.random.default_rng(0).choice(["NA", "DE", None], 400).tolist()]
    labels = [int(country == "NA") for country in countries]
    assert accuracy(learn(way, [{"country": country} for country in countries], labels), labels) > 0.95


@pytest.mark.parametrize("way", ["records", "pandas", "csv"])
@pytest.mark.parametrize("early", [None, 0.0])
def test_a_feature_that_matters_only_after_long_is_learned(way, early):
    records, labels = stream(54_000)
    assert accuracy(learn(way, changed(records, range(50_000), a=early), labels), labels) > 0.9


@everywhere
def test_records_may_shrink_to_nothing(way):
    records, labels = stream()
    outcome = learn(way, [*records[:200], *[{"b": 1.0}] * 100, *[{}] * 100], labels)
    assert set(outcome.predictions[200:]) <= {0, 1}
    assert outcome.model.model.engine.learned == 400


@everywhere
def test_a_new_string_in_every_record_costs_little(way):
    records, labels = stream(6000)
    outcome = learn(way, [record | {"token": f"t{row}"} for row, record in enumerate(records)], labels)
    assert accuracy(outcome, labels, 5000) > accuracy(learn("arrow", records, labels), labels, 5000) - 0.02
    assert outcome.model.predict_one({"a": 2, "token": "never seen"}) == 1
    assert len(outcome.model.model.encoder.category_names(2)) < 3000


@everywhere
@pytest.mark.parametrize("names", [("a", "b", "c"), (3, -1, 2**40), ("10%", "20%", "5%"), ("1/2/2024", "$5", "01")])
def test_classes_come_late_are_kept_and_come_back_as_given(way, names):
    labels = [names[0]] * 50 + [names[0], names[1]] * 100 + [names[2]] * 200
    outcome = learn(way, stream(450)[0], labels)
    assert set(outcome.predictions[1:50]) == {names[0]}
    assert outcome.model.classes == sorted(names)
    assert sum(outcome.model.predict_proba_one({}).values()) == pytest.approx(1)


@pytest.mark.parametrize(("classes", "dtype"), [([False, True], "boolean"), ([1, 2], "Int64"), ([1, 2], "category")])
def test_labels_with_gaps_keep_their_type(classes, dtype):
    assert repr(learn("pandas", [{"a": 1}] * 3, pd.Series([*classes, None], dtype=dtype)).model.classes) == repr(
        classes
    )


@pytest.mark.parametrize(("labels", "classes"), [([Decimal("1.0"), Decimal(2)], [1, 2]), ([b"a", b"b"], ["a", "b"])])
def test_parquet_may_hold_classes_of_other_types(labels, classes):
    assert learn("parquet", [{"a": 1}] * 2, labels).model.classes == classes


@pytest.mark.parametrize("way", ["records", "pandas"])
@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1.5, np.array(2.0), np.ma.masked], "number"),
        (["10:30", "9:30", None], "number"),
        (["2024-03-09", "0000-00-00", None], "time"),
        (pd.period_range("2024", periods=3, freq="D"), "time"),
        (pd.cut([1, 2, 3], 2), "category"),
    ],
)
def test_rarer_values_make_one_field(way, values, kind):
    model = StreamBoostClassifier()
    if way == "pandas":
        model.learn_many(pd.DataFrame({"a": pd.Series(values, dtype=getattr(values, "dtype", object))}), [0, 1, 0])
    for value in values if way == "records" else ():
        model.learn_one({"a": value}, 0)
    assert types(Outcome(model, [])) == {"a": kind}


def test_classes_keep_their_spelling_when_the_task_is_guessed():
    rows = [{"a": row, "y": ["none", "free", "10%"][row % 3]} for row in range(30)]
    assert replay(write("csv", rows), task=None).model.classes == ["10%", "free", "none"]


def test_csv_on_standard_output_has_the_late_classes(capsys):
    rows = [{"a": row % 7, "y": "late" if row == 19_999 else "early"} for row in range(20_000)]
    streamboost.replay(write("csv", rows), target="y", predictions="-")
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[2], len(lines)) == ("prediction,proba_early,proba_late", "early,1,0", 20_001)


@in_files
@pytest.mark.parametrize("spellings", [(1, 1.0, "1", 0), (True, "true", "TRUE", False)])
def test_one_class_has_many_spellings(way, spellings):
    assert learn(way, stream(40)[0], spellings * 10).model.classes == [0, 1]


@everywhere
def test_a_number_may_come_as_text(way):
    records, labels = stream()
    as_text = [record | {"a": f" {record['a']}"} if row % 2 else record for row, record in enumerate(records)]
    assert learned(learn(way, as_text, labels)) == learned(learn("records", records, labels))


@pytest.mark.parametrize("way", ["records", *FRAMES])
@pytest.mark.parametrize("usual", [1.5, 10115, "10115", "2024-03-09"])
def test_a_stray_word_from_python_is_an_error_that_changes_nothing(way, usual):
    model = learn(way, [{"a": usual}] * 50, [0, 1] * 25).model
    before, records = saved_bytes(model), [{"a": usual, "new": 1}, {"a": "oops", "new": 1}]
    for _ in range(10):
        with pytest.raises(StreamBoostError, match=r"'a'.*'oops'.*categorical"):
            model.learn_many(FRAMES[way](typed(records)), [2, 2]) if way in FRAMES else model.learn_one(records[1], 2)
    assert saved_bytes(model) == before


@in_files
def test_a_stray_word_in_a_file_is_set_aside(way):
    records, labels = stream()
    outcome = learn(way, changed(records, [399], a="oops"), labels)
    assert outcome.set_aside == 1
    assert learned(outcome) == learned(learn("records", records[:399], labels[:399]))


@everywhere
@pytest.mark.parametrize("first", [10115, "10115", 10115.0])
def test_postcodes_turn_into_text(way, first):
    labels = stream(1600)[1]
    records = [{"postcode": first if row < 1000 else ["SW1A", "K1A 0B1"][label]} for row, label in enumerate(labels)]
    outcome = learn(way, records, labels)
    assert outcome.set_aside == 0
    assert accuracy(outcome, labels) > 0.95


@pytest.mark.parametrize("way", [*FRAMES, *FILES])
def test_words_that_persist_turn_a_field(way):
    labels = stream(1000)[1]
    outcome = learn(way, [{"size": 38 if row < 300 else WORDS[label]} for row, label in enumerate(labels)], labels)
    assert outcome.set_aside == (7 if way in FILES else 0)
    assert accuracy(outcome, labels) > 0.95


def test_words_that_persist_one_record_at_a_time_turn_a_field_as_in_a_file():
    records, labels = stream(600)
    records = [records[row] | {"size": 38 if row < 300 else WORDS[label]} for row, label in enumerate(labels)]
    model, refused = StreamBoostClassifier(), []
    for row, (record, label) in enumerate(zip(records, labels, strict=True)):
        try:
            model.learn_one(record, label)
        except StreamBoostError:
            refused.append(row)
    assert refused == list(range(300, 307))
    assert learned(Outcome(model, [])) == learned(learn("csv", records, labels))


@everywhere
@pytest.mark.parametrize("code", ["SW1A", "N/K", "XL", "10+"])
def test_rare_codes_among_numbers_cost_no_record(way, code):
    records, labels = stream(2400)
    rare = range(100, 2400, 200)
    outcome = learn(way, changed(records, rare, a=code), labels)
    assert (outcome.set_aside, outcome.model.model.engine.learned) == (0, 2400)
    assert types(outcome)["a"] == "number and category"
    assert accuracy(outcome, labels, 1000) > 0.97


@everywhere
def test_one_code_among_numbers_is_a_missing_value(way):
    records, labels = stream()
    outcome = learn(way, changed(records, [200], a="N/K"), labels)
    assert learned(outcome) == learned(learn("records", changed(records, [200], a=None), labels))


@in_files
def test_a_rare_word_that_recurs_turns_its_field_too(way):
    records, labels = stream(4000)
    assert learn(way, changed(records, range(100, 4000, 200), a="one size"), labels).set_aside == 7


@pytest.mark.parametrize("code", ["1012 AB", "85123A", "10001-1234"])
def test_codes_may_begin_with_digits(code):
    assert types(learn("records", [{"a": "10115"}, {"a": code}], [0, 1])) == {"a": "number and category"}


@in_files
def test_ids_stay_exact(way):
    ids = ["007", "9007199254740993", "1,5", "1e5", "01/02/2024"]
    learn(way, [{"a": 1, "key": each} for each in ids], [0, 1, 0, 1, 0], id="key")
    assert [json.loads(line)["key"] for line in Path("out.jsonl").read_text().splitlines()] == ids


@everywhere
@pytest.mark.parametrize("wild", [float("inf"), -float("inf"), 1.7e308, 5e-324, 10**400], ids=lambda x: str(x)[:8])
def test_a_wild_feature_brings_no_nan(way, wild):
    records, labels = stream()
    outcome = learn(way, changed(records, range(0, 200, 9), a=wild), labels)
    assert accuracy(outcome, labels, 100) > 0.85
    assert np.isfinite(list(outcome.model.predict_proba_one({"a": wild}).values())).all()


@everywhere
@pytest.mark.parametrize(
    "spell",
    [
        lambda time: time,
        datetime.isoformat,
        lambda time: f"{time:%d %b %Y %H:%M}",
        lambda time: int(f"{time:%Y%m%d%H%M%S}"),
        lambda time: (time - datetime(1970, 1, 1)) // timedelta(seconds=1),
        lambda time: (time - datetime(1970, 1, 1)) // timedelta(milliseconds=1),
    ],
)
def test_times_give_calendar_parts(way, spell):
    hours = np.random.default_rng(0).integers(1, 60, 800).cumsum().tolist()
    times = [datetime(2021, 1, 1) + timedelta(hours=each) for each in hours]
    labels = [int(time.weekday() > 4 or time.hour < 8) for time in times]
    assert accuracy(learn(way, [{"at": spell(time)} for time in times], labels), labels) > 0.9


@everywhere
@pytest.mark.parametrize("coded", [45360, 20240309, 1709942400, 1709942400000])
def test_a_number_among_dates_is_a_date(way, coded):
    records = [{"day": f"2024-03-{1 + row % 20:02}"} for row in range(300)]
    labels = [int(row % 20 == 8) for row in range(300)]
    recoded = changed(records, range(28, 300, 20), day=coded)
    assert learned(learn(way, recoded, labels)) == learned(learn("records", records, labels))


@pytest.mark.parametrize(
    ("name", "kind"), [("order_date", "time and number"), ("OrderDate", "time and number"), ("updates", "number")]
)
def test_a_fields_name_shows_that_it_holds_serial_dates(name, kind):
    assert types(learn("csv", [{name: 45360}] * 2, [0, 1])) == {name: kind}


@everywhere
def test_categories_that_look_alike_are_named_once(way, caplog):
    learn(way, [{"city": city} for city in ["Oslo", "Bern", "OSLO", "bern", "Oslo."]], [0, 1, 0, 1, 0])
    assert caplog.text.count("field 'city' has 'Oslo' and 'OSLO'") == caplog.text.count("look alike") == 1


def test_predicting_warns_of_a_lacking_field_and_of_a_category_in_another_case(caplog):
    learn("csv", [{"a": 1, "b": 2, "city": "Oslo"}] * 2, [0, 1])
    streamboost.predict("model", write("csv", [{"a": 1, "city": "OSLO"}]), output="out.csv")
    assert "taken as missing: ['b']" in caplog.text and "'Oslo' and 'OSLO'" in caplog.text


def test_amounts_that_begin_like_an_epoch_time_stay_amounts():
    amounts = [10**9, *np.random.default_rng(0).choice([45_360, 20_240_309, 5 * 10**8, 17 * 10**8], 300).tolist()]
    outcome = learn("csv", [{"a": amount} for amount in amounts], [int(amount > 10**9) for amount in amounts])
    Path("new.csv").write_text("a,b\n45360,0\n20240309,0\n1700000000,0\n")
    streamboost.predict("model", "new.csv", output="out.csv")
    assert types(outcome) == {"a": "time in s"}
    assert pd.read_csv("out.csv")["prediction"].tolist() == [0, 0, 1]


@everywhere
def test_seasons_that_begin_like_months_are_kept(way):
    seasons = ["2011-12", "2012-13", "2013-14"] * 100
    labels = [int(season == "2012-13") for season in seasons]
    outcome = learn(way, [{"season": season} for season in seasons], labels)
    assert outcome.set_aside == 0 and accuracy(outcome, labels) > 0.95


def test_minus_is_a_class_beside_plus():
    assert learn("csv", [{"a": 1}] * 2, ["+", "-"]).model.classes == ["+", "-"]


def test_classes_that_look_alike_are_named_once(caplog):
    learn("csv", [{"a": 1}] * 4, ["yes", "no", "Yes", "Yes"])
    assert caplog.text.count("'yes' and 'Yes' look alike") == 1


@everywhere
@pytest.mark.parametrize("base", [2**24, 2**31, -(2**40), 2**52, 2**62])
def test_large_whole_numbers_keep_their_resolution(way, base):
    labels = stream()[1]
    assert accuracy(learn(way, [{"n": base + label} for label in labels], labels), labels) > 0.95


@pytest.mark.parametrize("way", ["records", *FRAMES, "jsonl", "parquet"])
def test_nested_objects_have_dotted_names(way):
    records, labels = stream()
    outcome = learn(way, [{"user": {"of": record}} for record in records], labels)
    assert list(types(outcome)) == ["user.of.a", "user.of.b"]
    assert learned(outcome) == learned(learn("records", records, labels))


@everywhere
@pytest.mark.parametrize(("label", "weight"), [(None, 1), (float("nan"), 1), (1, 0)])
def test_no_label_or_no_weight_is_predicted_and_not_learned(way, label, weight):
    records, labels = stream()
    outcome = learn(way, records, labels[:300] + [label] * 100, [1] * 300 + [weight] * 100)
    assert set(outcome.predictions[300:]) == {0, 1}
    assert learned(outcome) == learned(learn("records", records[:300], labels[:300]))


@everywhere
@pytest.mark.parametrize("weight", [-2.0, float("nan"), float("inf")])
def test_a_bad_weight_is_named(way, weight):
    arguments = (way, *stream(9), [1.0] * 8 + [weight])
    if way in FILES:
        assert learn(*arguments, dead_letters="aside").set_aside == 1
        assert "a weight must be" in Path("aside").read_text()
    else:
        with pytest.raises(StreamBoostError, match=f"weight.*not {weight}"):
            learn(*arguments)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.iloc[:, ::-1],
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"city": "category"}),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"n": "float16", "flag": "Sparse[bool]"}),
        lambda frame: frame.to_records(index=False),
        lambda frame: pl.from_pandas(frame).cast({"city": pl.Categorical, "n": pl.UInt8}),
        lambda frame: pl.from_pandas(frame).cast({"city": pl.Enum(["Rome", "Oslo"]), "n": pl.Decimal(9, 2)}),
        lambda frame: pa.concat_tables([pa.table(frame[:99]), pa.table(frame[99:])]),
    ],
)
def test_order_and_dtypes_of_columns_do_not_matter(convert):
    records, labels = stream()
    for row, record in enumerate(records):
        record |= {"city": ["Oslo", "Rome", None][row % 3], "n": row % 5 or None, "flag": row % 2 == 0}
    model = StreamBoostClassifier()
    model.learn_many(convert(pd.DataFrame(records)), labels)
    assert learned(Outcome(model, [])) == learned(learn("records", records, labels))


@in_files
def test_a_wrong_target_lists_the_columns_and_the_nearest(way):
    with pytest.raises(StreamBoostError, match=r"'lable'.*'label'.*'amount', 'label'"):
        replay(write(way, [{"amount": 1, "label": 1}]), target="lable")


@everywhere
def test_a_leak_an_id_and_a_weight_are_no_features(way):
    records, labels = stream(20)
    roles = {"id": "key", "ignore": ["leak"]} if way in FILES else {"ignore": ["key", "leak"]}
    outcome = learn(way, changed(records, range(20), key="k", leak=1), labels, [2] * 20, **roles)
    assert list(types(outcome)) == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("delimiter", "decimal"), [(";", ","), ("\t", ","), (",", "."), ("|", ".")])
@pytest.mark.parametrize("title", ["", "Ventes, été 2024\r\n\r\n"])
def test_a_spreadsheets_export_equals_the_clean_file(encoding, delimiter, decimal, title):
    records, labels = stream()
    records = [record | {"città": "Zürich" if row % 3 else "Köln"} for row, record in enumerate(records)]
    frame = pd.DataFrame(records).assign(Y=labels).rename(columns={"a": " a "})
    text = frame.to_csv(sep=delimiter, decimal=decimal, index=False, lineterminator="\r\n").replace(
        "1\r\n", "1\r\n\r\n"
    )
    Path("export.csv").write_bytes((title + text).encode(encoding))
    assert learned(replay("export.csv")) == learned(learn("records", records, labels))


@pytest.mark.parametrize("line", ["1,2", "1,2,3,4", '"1,2,1'])
def test_a_broken_row_is_named_and_costs_no_other(line):
    Path("data.csv").write_text("a,b,y\n" + "1,2,1\n" * 20 + f"{line}\n" + "3,4,0\n" * 20)
    outcome = replay("data.csv", dead_letters="aside")
    assert (outcome.set_aside, outcome.model.model.engine.learned) == (1, 40)
    assert json.loads(Path("aside").read_text())["place"] == "data.csv line 22"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,a,y\n1,2,1\n", "line 1.*'a' more than once"),
        (gzip.compress(b"a,y\n" + b"1,1\n2,0\n" * 9999, mtime=0)[:-30], r"line \d+.*truncated"),
        (b"", "no records"),
        (b"a,b,y\n", "no records"),
        (b'a,y\n"1,234",1\n', "--decimal"),
        (b"a,y\n01/02/2024,1\n", "--date-order"),
        (b"a,y\n" + b"1,1\n2,0,0\n3\n4,1\n5\n" * 999, "could not be used.*line"),
    ],
    ids=["twice", "truncated", "empty", "header", "decimal", "date", "mostly bad"],
)
def test_an_unusable_file_stops_the_run_with_the_cause(content, message):
    Path("data.csv").write_bytes(content)
    with pytest.raises(StreamBoostError, match=message):
        replay("data.csv")


@pytest.mark.parametrize("way", ["records", "pandas", "jsonl"])
@pytest.mark.parametrize(
    ("records", "limit"),
    [
        ([dict.fromkeys(map(str, range(10_001)), 1)], "max.fields"),
        ([json.loads('{"in":' * 33 + "1" + "}" * 33)], "max.nesting"),
        ([{"a": 1}] * 3000, "max.classes"),
    ],
)
def test_a_limit_is_named_with_the_way_to_raise_it(way, records, limit):
    if way != "pandas" and limit == "max.classes":
        records, options = records[:60], {"max_classes": 20}  # the classes below the limit are learned first
    else:
        options = {}
    with pytest.raises(StreamBoostError, match=f"raise {limit}"):
        learn(way, records, [f"class {row}" for row in range(len(records))], **options)


@pytest.mark.parametrize("way", ["csv", "jsonl"])
def test_a_huge_record_is_set_aside(way):
    records = changed([{"note": "x"}] * 30, [20], note="x" * 2**20)
    assert learn(way, records, [0, 1] * 15, dead_letters="aside").set_aside == 1
    assert "--max-record-bytes" in Path("aside").read_text()[:300]


@in_files
def test_markup_and_formulas_stay_text(way):
    rows = [{"<script>x": "=cmd()" if row % 2 else "-1", "y": "=SUM(1)" if row % 2 else "<b>"} for row in range(200)]
    model = replay(path := write(way, rows), keep=["<script>x"]).model
    assert json.loads(Path("out.jsonl").read_text().splitlines()[-1])["<script>x"] == "=cmd()"
    streamboost.predict(model, path, output="out.csv", keep=["<script>x"])
    written = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert [row[:2] for row in written[-2:]] == [["-1", "<b>"], ["'=cmd()", "'=SUM(1)"]]
    assert "<script>x" not in model._repr_html_()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "truncated"),
        (lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:], "corrupt"),
        (lambda data: data[:16] + b"\x09" + data[17:], "format 9"),
        (lambda _: b"cbuiltins\nprint\n(tR.", "not a streamboost model"),
    ],
)
def test_a_bad_model_file_is_named_and_left_alone(damage, message):
    learn("csv", *stream(20))
    Path("model").write_bytes(damaged := damage(Path("model").read_bytes()))
    for use in (lambda: streamboost.load("model"), lambda: streamboost.replay("data.csv", target="y", model="model")):
        with pytest.raises(StreamBoostError, match=message):
            use()
    assert Path("model").read_bytes() == damaged
