from datetime import UTC

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamboost.encoding.records import calendar, calendar_of_one


@given(st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.replace(microsecond=0)))
def test_calendar_parts_agree_with_datetime(moment):
    hour = (moment.hour * 3600 + moment.minute * 60 + moment.second) / 3600
    expected, seconds = [hour, moment.weekday(), moment.day, moment.month], moment.timestamp()
    assert list(calendar_of_one(seconds)) == calendar(np.array([seconds]))[0].tolist() == expected


@pytest.mark.parametrize("seconds", [np.nan, np.inf, -1e300])
def test_no_calendar_beyond_the_years(seconds):
    assert np.isnan([calendar_of_one(seconds), calendar(np.array([seconds]))[0]]).all()
