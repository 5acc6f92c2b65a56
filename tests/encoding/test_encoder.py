import zlib
from datetime import UTC, date, datetime
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamboost.encoding.encoder import Encoder
from streamboost.encoding.nesting import pick
from streamboost.encoding.row_writer import RowWriter
from streamboost.errors import InputError
from streamboost.options import Options
from tests.support import by_column

TEXTS = [
    "",
    "NA",
    " 7",
    "1.5",
    "-3e2",
    "TRUE",
    "oops",
    "SW1A",
    "10115",
    "1700000000",
    "2024-03-09",
    "9/3/2024",
    "12:30",
]
TEXTS += ["2024-03-09T10:00:00.5Z", "2024-03-09 10:00", "nan(1)", "inf", "1_0", "é"]
TEXTS += ["20240309", "45360", "2024-03", "9007199254740993", "5:30 PM", "1012 AB", "XL"]
text = st.none() | st.sampled_from(TEXTS) | st.floats().map(repr) | st.text("0123456789.e-+ ", max_size=5)
scalars = text | st.floats() | st.integers() | st.booleans() | st.datetimes() | st.dates() | st.just("\ud800")
scalars |= st.sampled_from([20240309, 45360.5, 1700000000000, 2**53 + 1])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("x"), inner), max_leaves=3
)


def only_by_column():
    return patch.object(RowWriter, "write_batch", return_value=None)


def streams(cells, keys=("a", "date", "c")):
    return st.lists(st.dictionaries(st.sampled_from(keys), cells), max_size=30)


def learn(encoder, table, size, lenient=True):
    encoded = encoder.read(table, size, {}, lenient, ())
    encoder.error_counts = encoded.error_counts
    for row, changes in encoded.changes.items():
        encoder.apply(changes, encoded.start + row)
    X = encoded.encode(0, encoded.size)
    encoder.observe(X, encoded.categories(0, encoded.size))
    return X, encoded.rejected


def encode(records, **options):
    encoder = Encoder(Options(**options))
    return encoder, learn(encoder, records, len(records), lenient=False)[0]


def in_batches(records, size, container):
    encoder, matrices, rejected = Encoder(Options(max_fields=4)), [], []
    for start in range(0, len(records), size):
        batch = records[start : start + size]
        X, bad = learn(encoder, container(batch), len(batch))
        matrices.append(X)
        rejected += [start + row for row, _ in bad]
    width = encoder.schema.width
    rows = [repr([*row, *[np.nan] * (width - len(row))]) for X in matrices for row in X.tolist()]
    return rows, rejected, encoder.to_json()


def as_arrow(records):
    return {name: pa.array([None, *column], pa.string())[1:] for name, column in by_column(records).items()}


@given(streams(values, ("a", "b", "a.x", 0)), st.integers(1, 30))
def test_batches_of_any_size_equal_records_one_at_a_time(records, size):
    with only_by_column():
        expected = in_batches(records, 1, list)
        assert in_batches(records, size, by_column) == in_batches(records, size, list) == expected
    assert in_batches(records, size, by_column) == in_batches(records, size, list) == expected


@settings(max_examples=150)
@given(streams(text), st.integers(1, 30))
def test_arrow_text_is_read_as_python_text_is(records, size):
    with only_by_column():
        found = in_batches(records, size, as_arrow)
    assert found == in_batches(records, size, as_arrow) == in_batches(records, 1, list)


@settings(max_examples=150)
@given(streams(values) | streams(st.floats() | st.none() | st.sampled_from(TEXTS)), st.booleans())
def test_the_one_record_path_gives_the_columnar_row_or_declines(records, lenient):
    encoder = Encoder(Options(ignore=["c"]))
    for record in records * 2:
        row = np.zeros(encoder.schema.width)
        written = encoder.writer.write(record, row.data, [])
        try:
            with only_by_column():
                X, rejected = learn(encoder, [record], 1, lenient)
        except InputError:
            assert not written
        else:
            if written:
                assert not rejected
                np.testing.assert_array_equal(row, X[0])


def test_missing_values_do_not_count_towards_the_limit_on_fields():
    records = [{"a": 1, "b": "", "c": ["NA", 2, 3], "d": "x"}]
    assert in_batches(records, 1, list) == in_batches(records, 1, by_column)
    assert in_batches(records, 1, list)[1] == []


def test_a_stray_first_word_does_not_cost_a_field_its_numbers():
    records = [{"a": "#DIV/0!", "b": "x"}, {"a": "about 3", "b": "1st"}, {"a": "2.5", "b": "y"}, {"a": 7}]
    encoder, X = encode(records)
    assert encoder.schema.types == {"a": "category and number", "b": "category"}
    np.testing.assert_array_equal(X[:, -1], [np.nan, np.nan, 2.5, 7])
    assert encode(records, categorical=["a"])[0].schema.types["a"] == "category"


def test_an_accent_is_one_category_however_it_is_stored():
    _, X = encode([{"city": "Z\u00fcrich"}, {"city": "Zu\u0308rich"}])
    assert X[0, 0] == X[1, 0]


def test_kinds_and_their_columns():
    moment = datetime(2024, 3, 9, 17, 30, tzinfo=UTC)
    record = {
        "n": "3.5",
        "c": "NO",
        "ms": int(moment.timestamp() * 1000),
        "iso": moment.isoformat(),
        "u": {"v": [True]},
    }
    encoder, X = encode([record, {"c": "NA", "n": "NA"}])
    columns = dict(zip(encoder.schema.columns, X[0], strict=True))
    assert list(encoder.schema.fields) == ["c", "iso", "ms", "n", "u.v.0"]
    assert [columns["n", "number"], columns["u.v.0", "number"], columns["ms", "time in ms"]] == [3.5, 1, record["ms"]]
    for name in ("iso", "ms"):
        assert [columns[name, part] for part in ("hour", "weekday", "day", "month")] == [17.5, 5, 9, 3]
    np.testing.assert_array_equal(X[1], [zlib.crc32(b"NA"), *[np.nan] * 12])


def test_an_ambiguous_date_is_read_both_ways():
    encoder, X = encode([{"d": "03/04/2025"}, {"d": "13/04/2025"}])
    months = [place for place, column in enumerate(encoder.schema.columns) if column.aspect == "month"]
    np.testing.assert_array_equal(X[:, months], [[4, 3], [4, np.nan]])


def test_ignored_and_categorical_fields():
    records = [{"id": 1, "user": {"age": 3}, "zip": 10115, "day": date(2024, 3, 9)}]
    encoder, X = encode(records, ignore=["id", "user"], categorical=["zip", "day"])
    assert encoder.schema.types == {"day": "category", "zip": "category"}
    assert X.tolist() == [[zlib.crc32(b"2024-03-09"), zlib.crc32(b"10115")]]


@pytest.mark.parametrize(
    ("earlier", "text"), [(3.5, "1,5"), ("2024-03-09", "never"), ("10115", "oops"), (10115, "12kg")]
)
def test_a_code_among_whole_numbers_turns_a_field_at_once_and_a_word_must_persist(earlier, text):
    assert encode([{"a": "10115"}, {"a": None}, {"a": "SW1A"}])[0].schema.types == {"a": "number and category"}
    with pytest.raises(InputError, match=f"row 1: field 'a' holds .* '{text}'.*categorical"):
        encode([{"a": earlier}, *[{"a": text}] * 7])
    assert encode([{"a": earlier}, *[{"a": text}] * 8])[0].schema.types["a"].endswith("and category")


def test_stray_text_is_set_aside_and_brings_no_field():
    records = [{"a": "oops", f"junk{row}": 1} if row % 600 == 49 else {"a": "1.5"} for row in range(2000)]
    encoder = Encoder(Options())
    X, rejected = learn(encoder, as_arrow([{"a": each["a"]} for each in records]), 2000)
    assert [row for row, _ in rejected] == list(range(49, 2000, 600))
    assert (X == 1.5).all()
    encoder = Encoder(Options())
    learn(encoder, records, 2000)
    assert encoder.schema.types == {"a": "number"}


def nested(depth):
    record = {"leaf": 1}
    for _ in range(depth - 1):
        record = {"in": record}
    return record


def test_limits_on_fields_and_nesting():
    circular = {}
    circular["left"] = circular["right"] = circular
    assert encode([nested(32)])[1].shape == encode([nested(40)], max_nesting=40)[1].shape == (1, 1)
    for records, limit in [
        ([nested(33)], "nested over 32 deep; raise max_nesting"),
        ([nested(100_000)], "max_nesting"),
        ([circular], "max_fields"),
        ([dict.fromkeys(range(10_001), 1)], "past 10000; raise max_fields"),
        ([{"vector": range(3), "list": [0] * 10**6}], "max_fields"),
        ([{f"word{row}": 1} for row in range(10_001)], "row 10000: .*max_fields"),
    ]:
        with pytest.raises(InputError, match=limit):
            encode(records)


def test_data_that_lacks_most_fields_is_refused():
    encoder, _ = encode([{"a": 1, "b": 2, "user": {"age": 3}}])
    encoder.require_fields(["a", "user"])
    with pytest.raises(InputError, match=r"lacks 2 of the model's 3 fields: .*'user\.age'"):
        encoder.require_fields(["a", "other"])


def test_a_dotted_name_picks_from_nested_objects():
    columns = {"label": [{"is": {"fraud": True}}, None, {"is": 3}]}
    assert pick(columns, "label.is.fraud") == [True, None, None]
    assert pick(columns, "label.was") is None


def test_text_never_persists_while_only_predicting():
    encoder, _ = encode([{"a": 1, "code": "10115"}], max_fields=2)
    encoded = encoder.read_known({"a": ["oops"] * 20 + [2], "code": ["SW1A"] * 21, "new": [1] * 21}, 21, lenient=True)
    assert len(encoded.rejected) == 20
    np.testing.assert_array_equal(encoded.encode(0, 1), [[2, np.nan]])
