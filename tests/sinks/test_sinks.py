import base64
import csv
import gzip
import json
import lzma
import random
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamboost.errors import InputError, OptionError
from streamboost.sinks import file_sink
from streamboost.sinks.text_sinks import DeadLetterFile
from streamboost.sources.batch import Origin, Rejected

formats = pytest.mark.parametrize("name", ["p.csv", "p.tsv", "p.jsonl", "p.parquet", "p.csv.gz", "p.jsonl.xz"])


def read(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)(path, "rt", newline="", encoding="utf-8") as file:
        if ".jsonl" in path.suffixes:
            return [json.loads(line) for line in file]
        rows = csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        return [{k: None if not v else float(v) if "proba_" in k else v for k, v in row.items()} for row in rows]


def write(path, *tables, position=None):
    sink = file_sink(path)
    sink.open(position or {})
    for table in tables:
        sink.write(table)
    position = sink.flush()
    sink.close()
    return json.loads(json.dumps(position))


def expected_row(number, classes):
    """The first row has no prediction, and a class arrives every ten rows."""
    known = {name: 1 / (number + 1) if at <= number // 10 else 0.0 for at, name in enumerate("dbca")}
    probabilities = {f"proba_{name}": known[name] if number else None for name in sorted(classes)}
    return {"id": f'row "{number}",\n\tü', "prediction": "d" if number else None} | probabilities


def table_of(start, stop):
    rows = [expected_row(number, "dbca"[: (stop - 1) // 10 + 1]) for number in range(start, stop)]
    return {name: [row[name] for row in rows] for name in rows[0]}


@formats
@pytest.mark.parametrize("seed", range(12))
def test_each_row_is_written_once_with_every_class_whenever_the_run_stops(tmp_path, name, seed):
    random_ = random.Random(seed)
    path, done, position = tmp_path / name, 0, {}
    while done < 40:
        sink, row = file_sink(path), done
        sink.open(position)
        while row < 40 and random_.random() < 0.8:
            start, row = row, min(40, row + random_.randint(1, 7))
            sink.write(table_of(start, row))
            if random_.random() < 0.5:
                done, position = row, json.loads(json.dumps(sink.flush()))
        if random_.random() < 0.5:
            sink.close()
        else:  # killed in the middle of a write
            sink.journal.append(random_.choice([b'"half a ro', b'{"id', b"a,\xc3"]))
            sink.journal.close()
    write(path, position=position)
    assert read(path) == [expected_row(number, "abcd") for number in range(40)]
    assert list(read(path)[0]) == ["id", "prediction", "proba_a", "proba_b", "proba_c", "proba_d"]
    assert [each.name for each in tmp_path.iterdir()] == [name]


@formats
def test_a_resumed_run_keeps_a_file_that_is_not_its_own(tmp_path, name):
    position = write(tmp_path / f"first-{name}", {"prediction": ["a"]})
    write(tmp_path / name, {"prediction": ["x", "y", "z"]})
    other = (tmp_path / name).read_bytes()
    write(tmp_path / name, {"prediction": ["b"]}, position=position)
    assert read(tmp_path / name) == [{"prediction": "b"}]
    assert (tmp_path / f"{name}.1.old").read_bytes() == other


@formats
def test_a_row_without_a_prediction_is_still_a_row(tmp_path, name):
    write(tmp_path / name, {"prediction": [None]}, {"prediction": np.array([np.nan])}, {"prediction": ["a"]})
    assert [row["prediction"] for row in read(tmp_path / name)] == [None, None, "a"]


def test_formulas_stay_text_in_csv_and_numbers_are_not_escaped(tmp_path):
    values = ["=cmd()", " @x", "-1+1", "+A1", "\tx", "-1", "-1.5e-3", "+2", "a=b"]
    write(tmp_path / "p.csv", {"=name": values, "prediction": [-1] * 9})
    rows = read(tmp_path / "p.csv")
    assert [row["'=name"] for row in rows] == ["'" + value for value in values[:5]] + values[5:]
    assert rows[0]["prediction"] == "-1"


@pytest.mark.parametrize("name", ["p.jsonl", "p.parquet"])
def test_other_formats_are_exact(tmp_path, name):
    write(tmp_path / name, {"id": [2**62 + 1], "prediction": ["=cmd()"], "proba_a": np.array([0.1 + 0.2])})
    assert read(tmp_path / name) == [{"id": 2**62 + 1, "prediction": "=cmd()", "proba_a": 0.1 + 0.2}]


@formats
def test_carried_columns_may_be_of_any_type(tmp_path, name):
    carried = {
        "mixed": [1, "a"],
        "nested": [{"a": 1}, {}],
        "huge": [2**70, 1],
        "time": pa.array([datetime(2024, 1, 2), None], pa.timestamp("ns")),
        "category": pa.array(["x", "y"]).dictionary_encode(),
    }
    write(tmp_path / name, carried, carried | {"mixed": [2, 3]})
    rows = read(tmp_path / name)
    assert [str(row["mixed"]) for row in rows] == ["1", "a", "2", "3"]
    assert str(rows[0]["huge"]) == str(2**70) and str(rows[0]["time"]).startswith("2024-01-02")


def test_live_standard_output_keeps_its_first_header_and_says_so(capsys, caplog):
    write("-", {"prediction": ["a"], "proba_a": [1.0]}, {"prediction": ["b"], "proba_a": [0.25], "proba_b": [0.75]})
    assert capsys.readouterr().out == "prediction,proba_a\na,1\nb,0.25\n"
    assert "proba_b" in caplog.text


def test_a_bad_destination_is_named(tmp_path):
    with pytest.raises(OptionError, match=r"p\.xlsx"):
        file_sink(tmp_path / "p.xlsx")
    with pytest.raises(InputError, match=r"cannot write .*absent"):
        write(tmp_path / "absent" / "p.csv")


def test_dead_letters_are_private_exact_and_not_repeated(tmp_path):
    path = tmp_path / "dead.jsonl"
    first, second = Rejected(Origin("a line 2", b"1,2"), "ragged", 0), Rejected(Origin("a line 5", b"\xff"), "bytes", 2)
    killed = DeadLetterFile(path)
    killed.open({})
    killed.write([])
    assert killed.flush() == {} and not path.exists()
    killed.write([first])
    position = killed.flush()
    killed.write([second])
    killed.close()
    resumed = DeadLetterFile(path)
    resumed.open(position)
    resumed.write([second])
    resumed.close()
    assert read(path) == [
        {"place": "a line 2", "reason": "ragged", "data": "1,2"},
        {"place": "a line 5", "reason": "bytes", "data_base64": base64.b64encode(b"\xff").decode()},
    ]
    assert path.stat().st_mode & 0o777 == 0o600
