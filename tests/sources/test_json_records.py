import json
import math

import pytest

from streamboost.errors import InputError
from streamboost.sources.json_records import parse_each, to_columns, too_sparse


def test_records_become_columns_with_none_for_absent_fields():
    records = parse_each([b'{"a": 1}', b'{"b": {"c": 2}, "a": "x"}', b"{}"], 2**20)[0]
    assert to_columns(records) == {"a": [1, "x", None], "b": [None, {"c": 2}, None]}


def test_pythons_spellings_of_nan_and_infinity_are_read():
    (record,) = parse_each([json.dumps({"a": math.nan, "b": -math.inf, "c": "NaN"}).encode()], 2**20)[0]
    assert math.isnan(record["a"]) and record["b"] == -math.inf and record["c"] == "NaN"


def test_the_size_limit_can_be_raised():
    assert parse_each([b'{"a": "' + b"x" * 2**20 + b'"}'], 2**21) == ([{"a": "x" * 2**20}], {})


def test_records_that_share_no_fields_are_too_sparse():
    assert too_sparse([{f"field {n}": 1} for n in range(3000)])
    assert not too_sparse([{"a": 1}] * 3000)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_read_and_resumed(read, read_text, tmp_path, indent):
    records = [{"n": n, "text": "a\nb", "inner": [{"m": n}]} for n in range(3)]
    reading = read_text(json.dumps(records, indent=indent).encode("utf-16"), "a.json", batch_rows=2)
    assert reading.rows == records
    assert reading.places[2].endswith("a.json record 3")
    assert read(tmp_path / "a.json", reading.checkpoints[0][2]).rows == records[2:]


def test_a_json_array_may_have_what_python_writes(read_text):
    assert read_text('[{"a": Infinity}, {"a": 2}]').column("a") == [float("inf"), 2]


def test_a_json_array_has_a_limit(read_text, monkeypatch):
    monkeypatch.setattr("streamboost.sources.json_records.MAX_ARRAY_BYTES", 10)
    with pytest.raises(InputError, match=r"MiB.*jq"):
        read_text('[{"a": 1}, {"a": 2}]')
