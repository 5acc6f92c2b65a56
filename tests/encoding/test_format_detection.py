"""A model reads the formats that it was trained on, from any source."""

import csv
import json
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from streamboost import StreamBoostClassifier, load, predict, replay, scan
from streamboost.errors import InputError

DAYS = [date(2024, 1, 1) + timedelta(row * 37 % 360) for row in range(1500)]
AMOUNTS = [row * 37 % 2000 + 0.5 for row in range(1500)]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def german(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


def write(name, values, labels=None):
    records = [{"v": value, "y": label} for value, label in zip(values, labels or [0] * len(values), strict=True)]
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        if name.endswith("jsonl"):
            file.writelines(json.dumps(record) + "\n" for record in records)
        else:
            csv.writer(file).writerows([("v", "y"), *(record.values() for record in records)])
    return name


def from_file(model, values, name="new.csv", **options):
    predict(model, write(name, values), output="out.jsonl", **options)
    return [json.loads(line)["prediction"] for line in Path("out.jsonl").read_text().splitlines()]


def assert_reads(values, expected):
    load("model").frozen().save("frozen")
    for model in map(load, ("model", "frozen")):
        assert [model.predict_one({"v": value}) for value in values] == expected
        assert model.predict_many([{"v": value} for value in values]) == expected
        assert model.predict_many(pd.DataFrame({"v": values})).tolist() == expected
        assert model.predict_many(pa.table({"v": values})).to_pylist() == expected
        assert from_file(model, values) == from_file(model, values, "new.jsonl") == expected


def learn_months(spelling, name="train.csv", train=replay):
    train(
        write(name, [f"{day:{spelling}}" for day in DAYS], [int(day.month > 6) for day in DAYS]),
        target="y",
        model="model",
    )


def learn_amounts(spell, train=replay):
    train(
        write("train.csv", list(map(spell, AMOUNTS)), [int(each > 1000) for each in AMOUNTS]), target="y", model="model"
    )


@pytest.mark.parametrize("name", ["train.csv", "train.jsonl"])
@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%m.%d.%Y", "%d-%m-%y", "%m/%d/%y %I:%M %p"])
def test_dates_that_alone_have_two_readings(spelling, name):
    learn_months(spelling, name)
    assert_reads([f"{day:{spelling}}" for day in (date(2024, 10, 2), date(2024, 2, 10))], [1, 0])
    assert_reads(["2024-10-02", "2024-02-10"], [1, 0])


@pytest.mark.parametrize(
    ("spell", "large", "small"),
    [
        (german, "1.500", "1,500"),
        (german, "1500.25", "900.5"),
        (lambda amount: f"{german(amount)} €", "1.500 €", "12,5 €"),
        (lambda amount: f"${amount:,.2f}", "$1,500", "(1,500)"),
        (lambda amount: f"{german(amount)} kg", "1.500 kg", "1,500kg"),
    ],
)
def test_numbers_that_alone_have_two_readings(spell, large, small):
    learn_amounts(spell)
    assert_reads([large, small], [1, 0])
    assert load("model").predict_one({"v": 1.5}) == 0


def test_a_scan_keeps_formats_too():
    learn_amounts(german, scan)
    assert_reads(["1.500", "1,500"], [1, 0])


def test_a_file_that_plainly_has_another_convention_is_read_by_its_own():
    learn_amounts(german)
    assert from_file("model", ["1.500", "1,500", "1,500.25"]) == [0, 1, 1]
    assert from_file("model", ["1.500", "0.25"]) == from_file("model", ["1.500", "2"], decimal="point") == [0, 0]
    Path("model").unlink()
    learn_months("%d/%m/%Y")
    assert from_file("model", ["10/02/2024", "02/10/2024", "10/23/2024"]) == [1, 0, 1]


def test_a_later_file_is_settled_by_the_first_and_does_not_replace_its_format():
    learn_months("%d/%m/%Y")
    assert (
        replay([write("us.csv", ["01/23/2024"]), write("short.csv", ["02/01/2024"])], model="model")["learned"] == 1502
    )
    assert_reads(["02/10/2024", "10/02/2024"], [1, 0])


def test_text_in_another_format_is_refused():
    learn_amounts(lambda amount: f"{amount} kg")
    with pytest.raises(InputError, match="'12 lb'"):
        load("model").predict_one({"v": "12 lb"})
    with pytest.raises(InputError, match="lb'"):
        from_file("model", [f"{amount} lb" for amount in AMOUNTS])


def test_a_model_that_met_its_dates_in_python_settles_a_file():
    model = StreamBoostClassifier()
    model.learn_many([{"v": f"{day:%m/%d/%Y}"} for day in DAYS], [int(day.month > 6) for day in DAYS])
    model.save("model")
    assert_reads(["10/02/2024", "02/10/2024"], [1, 0])


def test_decimal_points_between_semicolons_are_a_format_too():
    Path("train.csv").write_text("v;y\n" + "".join(f"{each};{int(each > 1000)}\n" for each in AMOUNTS))
    replay("train.csv", target="y", model="model")
    Path("new.csv").write_text("v;y\n1.500;0\n")
    predict("model", "new.csv", output="out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["prediction"] == 0
