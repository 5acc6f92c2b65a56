import numpy as np
import pyarrow as pa
import pytest

from streamboost.encoding.classes import LabelEncoder


def read(column, lenient=True, limit=10):
    bad = {}
    numbers, admissions = LabelEncoder(limit).read(column, np.ones(len(column)), lenient, bad)
    return [None if np.isnan(number) else admissions.new[int(number)] for number in numbers], bad


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["1.0", 1, 1.0, "1", " 1", "01"], [1, 1, 1, 1, 1, "01"]),
        (["TRUE", True, "true", "False"], [True, True, True, False]),
        (["-9007199254740993", "-9007199254740992"], [-9007199254740993, -9007199254740992]),
        (["NA", "0", "NA", "", None, "null", "None"], [None, 0, *[None] * 5]),
        (["EU", "NA", "null"], ["EU", "NA", None]),
        (["mild", "None", "NA"], ["mild", "None", None]),
    ],
)
def test_classes_in_a_file(given, expected):
    assert repr(read(given)) == repr((expected, {}))
    if all(isinstance(each, str) for each in given):
        assert read(pa.array(given))[0] == expected


def test_labels_from_python_come_back_as_given():
    given = ["1", "NA", 2.0, np.False_, np.int64(3), np.str_("x"), np.nan, None]
    assert repr(read(given, lenient=False)[0]) == repr(["1", "NA", 2.0, False, 3, "x", None, None])


def test_unusable_labels_are_named():
    labels, bad = read(["a", ["list"], "b", "c", "a", "c"], limit=2)
    assert labels == ["a", None, "b", None, "a", None]
    assert "not ['list']" in bad[1]
    assert bad[3] == bad[5]
    assert "past 2; raise max_classes" in bad[3]
