from pathlib import Path

import pyarrow.parquet as pq
import pytest

from streamboost import load, predict, replay
from streamboost.errors import InputError, OptionError


@pytest.fixture
def model(make_records, write):
    replay(write("history.csv", make_records(500)), target="y", model="m")
    load("m").frozen().save("frozen")
    return load("m")


@pytest.mark.parametrize("path", ["m", "frozen"])
def test_it_writes_what_the_model_says_of_each_record(model, make_records, write, path):
    records = [{"Id": f"{n:03}", "note": n if n != 70 else "text"} | each for n, each in enumerate(make_records(99, 1))]
    records[50]["a"] = "oops"
    before = Path(path).read_bytes()
    summary = predict(path, write("new.csv", records), output="out.parquet", keep=["id"])

    rows, same = pq.read_table("out.parquet").to_pylist(), load(path)
    assert [row["id"] for row in rows] == [each["Id"] for each in records]
    assert rows.pop(50) == {"id": "050", "prediction": None, "proba_0": None, "proba_1": None}
    del records[50]
    assert [row["proba_1"] for row in rows] == [same.predict_proba_one(each)[1] for each in records]
    assert (summary["records"], summary["set_aside"]) == (99, 1)
    assert Path(path).read_bytes() == before


def test_it_takes_an_estimator_and_a_transform(model, write, read_csv):
    write("new.csv", [{"minus_a": -3, "b": 0, "shop": "s0"}, {"minus_a": 3, "b": 0, "shop": "s0"}])
    predict(model, "new.csv", output="out.csv", transform=lambda record: record | {"a": -record["minus_a"]})
    assert [row["prediction"] for row in read_csv("out.csv")] == ["1", "0"]


@pytest.mark.parametrize("name", ["new.csv", "new.jsonl"])
def test_a_file_that_lacks_most_fields_is_an_error(model, write, name):
    Path("out.csv").write_text("earlier")
    with pytest.raises(InputError, match=f"{name}.*lacks 2 of the model's 3 fields"):
        predict("m", write(name, [{"a": 1, "other": 2}]), output="out.csv")
    assert Path("out.csv").read_text() == "earlier"


def test_mistakes_in_names(model):
    with pytest.raises(OptionError, match=r"--keep 'shp'.*mean 'shop'"):
        predict("m", "history.csv", output="out.csv", keep=["shp"])
    with pytest.raises(OptionError, match="--id 'shp'"):
        predict("m", "history.csv", output="out.csv", id="shp")
    with pytest.raises(OptionError, match="also an input"):
        predict("m", "history.csv", output="history.csv")
