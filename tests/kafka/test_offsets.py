import pytest

from streamboost.errors import OptionError
from streamboost.kafka.offsets import parse_start
from tests.kafka.helpers import NOON


@pytest.mark.parametrize("text", [str(NOON), "2023-11-15T12:00", "2023-11-15T13:00+01:00", "20231115T1200"])
def test_a_time_is_read_as_milliseconds(text):
    assert parse_start(text) == NOON == parse_start("20231115") + 12 * 3_600_000


@pytest.mark.parametrize("n_digits", [10, 11, 15, 16, 19])
def test_epoch_time_in_another_unit_is_not_taken_for_a_date_in_1704(n_digits):
    with pytest.raises(OptionError, match="needs a time such as"):
        parse_start("17040101".ljust(n_digits, "0"))
