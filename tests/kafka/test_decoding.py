import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamboost.encoding.columns import to_list
from streamboost.kafka.decoding import MessageDecoder
from tests.kafka.helpers import as_messages


def decode(values):
    ((batch, _),) = MessageDecoder(None, 2**20).batches(as_messages(values))
    return batch.columns, batch.carried["source_offset"], batch.rejected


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
    columns, kept, (rejected,) = decode([b'{"a": 1}', message, b'{"a": 3}'])
    assert columns == {"a": [1, 3]} and kept == [0, 2]
    assert (
        rejected.origin == ("t partition 0 offset 1", message)
        and rejected.before_row == 1
        and reason in rejected.reason
    )


def test_many_messages_come_in_batches_with_their_places(monkeypatch):
    monkeypatch.setattr("streamboost.kafka.decoding.MAX_BATCH", 300)
    values = [{7: None, 700: b"\0\0\0\0\7x"}.get(number, b'{"a": %d}' % number) for number in range(1000)]
    batches, covered = zip(*MessageDecoder(None, 2**20).batches(as_messages(values)), strict=True)
    assert covered == (250,) * 4
    assert all(to_list(each.columns["a"], 0) == each.carried["source_offset"] for each in batches)
    (rejected,) = (each for batch in batches for each in batch.rejected)
    assert rejected.origin == ("t partition 0 offset 700", values[700]) and "--schema-registry" in rejected.reason
    assert sum(each.size for each in batches) == 998


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.binary() | st.text('{}[]":,a1 NaI\\').map(str.encode)))
def test_any_bytes_are_either_kept_or_rejected(messages):
    _, kept, rejected = decode(messages)
    assert sorted(kept + [int(each.origin.place.split()[-1]) for each in rejected]) == list(range(len(messages)))
