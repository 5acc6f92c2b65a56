from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from streamboost.encoding.columns import read_times

MOMENT = datetime(2024, 3, 9, 17, 30, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())
NUMBERS = [SECONDS, SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9, 20240309173000]


@pytest.mark.parametrize(
    "column",
    [
        NUMBERS,
        np.array(NUMBERS),
        pa.array(NUMBERS),
        pa.array(map(str, NUMBERS)),
        pa.array([MOMENT]),
        np.array(["2024-03-09T17:30"], "M8[ns]"),
        [MOMENT, "2024-03-09T18:30+01:00", "9 Mar 2024 17:30", SECONDS],
    ],
)
def test_one_time_in_any_unit_and_container(column):
    seconds, wrong = read_times(column, len(column))
    assert (seconds.dtype, seconds.tolist(), wrong.tolist()) == (np.float64, [SECONDS] * len(column), [])


@pytest.mark.parametrize("container", [list, pa.array])
def test_what_is_no_time_is_told_from_what_is_missing(container):
    seconds, wrong = read_times(container(["soon", None, "20240309", "inf", "NA", "03/04/2025", "-2.5"]), 7)
    np.testing.assert_array_equal(seconds, [np.nan, np.nan, 20240309, np.nan, np.nan, np.nan, -2.5])
    assert wrong.tolist() == [0, 3, 5]


def test_the_column_stays_as_it_is_and_may_be_absent():
    column = np.array([SECONDS * 1e3, np.inf])
    assert read_times(column, 2)[1].tolist() == [1]
    assert column.tolist() == [SECONDS * 1e3, np.inf]
    assert np.isnan(read_times(None, 2)[0]).tolist() == [True, True]
