import math
import zlib
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from streamboost.encoding.values import category_hash, quoted, to_number, to_seconds, to_text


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


MOMENT = datetime(2024, 3, 9, 17, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "value",
    [
        MOMENT,
        MOMENT.replace(tzinfo=None),
        MOMENT.astimezone(timezone(timedelta(hours=-5))),
        pd.Timestamp(MOMENT),
        np.datetime64("2024-03-09T17:30", "ns"),
        "2024-03-09T17:30:00Z",
        "2024-03-09 19:30+02:00",
        "2024-03-09 17:30:00 UTC",
        "2024/3/9 5:30 PM",
        "Sat, 09 Mar 2024 17:30:00 GMT",
        "09/Mar/2024:18:30:00 +0100",
        "March 9, 2024 5:30 pm",
        "March 9, 2024 at 5:30 PM",
        "20240309T173000Z",
        "2024-03-09_17-30-00",
        "2024-03-09 18:30:00 +0100 CET",
        "2024-03-09 17:30:00 EST",
        "2024-03-09T18:30+01:00[Europe/Paris]",
        "Sat Mar  9 17:30:00 2024",
        "Sat Mar 09 18:30:00 +0100 2024",
        "Sat Mar 09 2024 18:30:00 GMT+0100 (Central European Standard Time)",
        "09-MAR-24 05.30.00.000000 PM",
        "2024年3月9日 17:30",
        "2024. 3. 9. 17:30",
    ],
)
def test_one_moment_in_many_forms(value):
    assert to_seconds(value) == MOMENT.timestamp()


@pytest.mark.parametrize("month", ["2024-03", "2024M03", "3/2024", "Mar 2024", "March-2024"])
def test_a_month_is_its_first_day(month):
    assert to_seconds(month) == to_seconds(date(2024, 3, 1))


def test_a_date_that_ends_with_its_year_needs_an_order():
    assert to_seconds("09/03/2024") is None
    assert to_seconds("09.03.2024", day_first=True) == to_seconds("3/9/24", False) == to_seconds(date(2024, 3, 9))
    assert [to_seconds(text, True) for text in ("10.11.12", "31/02/2024", "2024-13-01")] == [None] * 3
