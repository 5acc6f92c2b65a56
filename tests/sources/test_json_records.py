import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamboost.sources.json_records import parse_messages, to_columns, too_sparse


def test_records_become_columns_with_none_for_absent_fields():
    records = parse_messages([b'{"a": 1}', b'{"b": {"c": 2}, "a": "x"}', b"{}"], str).records
    assert to_columns(records) == {"a": [1, "x", None], "b": [None, {"c": 2}, None]}


def test_pythons_spellings_of_nan_and_infinity_are_read():
    (record,) = parse_messages([json.dumps({"a": math.nan, "b": -math.inf, "c": "NaN"}).encode()], str).records
    assert math.isnan(record["a"]) and record["b"] == -math.inf and record["c"] == "NaN"


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"", "not valid JSON"),
        (b'{"a": 1}{"a": 2}', "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b'{"a": "\\ud800"}', "not valid JSON"),
        (b"[1]", "not an object"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b'{"n": NaN, "a":' + b"[" * 100_000, "nested too deeply"),
        (b'{"a": "' + b"x" * 2**20 + b'"}', "--max-record-bytes"),
    ],
    ids=range(8),
)
def test_a_bad_message_fails_alone(message, reason):
    records, kept, (rejected,) = parse_messages([b'{"a": 1}', message, b'{"a": 3}'], "offset {}".format)
    assert records == [{"a": 1}, {"a": 3}] and kept == [0, 2]
    assert rejected.origin == ("offset 1", message) and rejected.before_row == 1 and reason in rejected.reason


def test_the_size_limit_can_be_raised():
    assert parse_messages([b'{"a": "' + b"x" * 2**20 + b'"}'], str, max_record_bytes=2**21).kept == [0]


def test_records_that_share_no_fields_are_too_sparse():
    assert too_sparse([{f"field {n}": 1} for n in range(3000)])
    assert not too_sparse([{"a": 1}] * 3000)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.binary() | st.text('{}[]":,a1 NaI\\').map(str.encode)))
def test_any_bytes_are_either_kept_or_rejected(messages):
    _, kept, rejected = parse_messages(messages, str)
    assert sorted(kept + [int(each.origin.place) for each in rejected]) == list(range(len(messages)))
