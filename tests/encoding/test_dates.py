from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamboost.encoding.dates import calendar, calendar_of_one, to_seconds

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


@given(st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.replace(microsecond=0)))
def test_calendar_parts_agree_with_datetime(moment):
    hour = (moment.hour * 3600 + moment.minute * 60 + moment.second) / 3600
    expected, seconds = [hour, moment.weekday(), moment.day, moment.month], moment.timestamp()
    assert list(calendar_of_one(seconds)) == calendar(np.array([seconds]))[0].tolist() == expected


@pytest.mark.parametrize("seconds", [np.nan, np.inf, -1e300])
def test_no_calendar_beyond_the_years(seconds):
    assert np.isnan([calendar_of_one(seconds), calendar(np.array([seconds]))[0]]).all()
