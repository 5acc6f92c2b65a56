import math
import zlib
from datetime import time, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from streamboost.encoding.values import category_hash, quoted, to_number, to_text


@pytest.mark.parametrize(
    ("number", "values"),
    [
        (3.5, ["3.5", " 3.5 ", "+35e-1", "３．５", b"3.5", Decimal("3.5"), Fraction(7, 2), np.float32(3.5)]),
        (1.0, [True, np.True_, "true", "TRUE", "1", np.uint8(1)]),
        (90.0, [timedelta(seconds=90), np.timedelta64(90_000, "ms"), pd.Timedelta("90s"), time(0, 1, 30), "00:01:30"]),
        (63_000.0, ["17:30", "5:30 PM", "05:30:00pm", "0 days 17:30:00"]),
        (90_000.0, ["25:00:00", "1 day, 1:00:00", "1 days 01:00:00"]),
        (math.inf, ["inf", "Infinity", "1e999", 10**400]),
        (2.0**53 - 1, [2**53 - 1, str(2**53 - 1)]),
        (None, ["oops", "1_000", "1,5", "0x10", "3.5kg", "2024-01-01", 1j, {1}]),
    ],
)
def test_what_is_a_number(number, values):
    assert [to_number(value) for value in values] == [number] * len(values)


@pytest.mark.parametrize("value", [None, math.nan, "", "  ", pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN")])
def test_missing_in_every_field(value):
    assert math.isnan(to_number(value))
    assert math.isnan(category_hash(to_text(value)))


@pytest.mark.parametrize(
    "marker", ["NA", "n/a", "NULL", "NaN", "None", "?", "\\N", "-nan(ind)", "--", "—", "..", "n.a."]
)
def test_a_marker_is_missing_among_numbers_and_a_category_among_text(marker):
    assert math.isnan(to_number(marker))
    assert category_hash(to_text(marker)) == zlib.crc32(marker.encode())


def test_names_of_categories():
    assert {to_text(value) for value in (7, 7.0, "7", " 7", np.int8(7), Decimal("7.00"))} == {"7"}
    assert {to_text(value) for value in (True, np.True_, "True", "TRUE")} == {"true"}
    assert [to_text(value) for value in ("007", 2**63 + 1)] == ["007", "9223372036854775809"]


def test_a_value_in_a_message_is_short_and_harmless():
    text = quoted("\x1b[2J" + "x" * 10**6)
    assert "\x1b" not in text
    assert len(text) <= 80
    assert len(quoted(10**5000)) <= 80
