import gzip
import json
import socket
import struct
import zlib
from itertools import count
from urllib.error import HTTPError

import pytest

from scenarios.broker import free_ports
from streamboost.errors import InputError
from streamboost.kafka.decoding import schema_reference
from streamboost.sources.user_function import UserFunction


class SchemaRegistryError(Exception):
    def __init__(self, status):
        self.http_status_code = status


class ConnectError(Exception):
    pass


class StrangeError(Exception):
    pass


OUTAGES = [SchemaRegistryError(503), SchemaRegistryError(401), ConnectError(), HTTPError("", 502, "", {}, None)]
VAGUE = [StrangeError(), RuntimeError("no"), OSError("no"), SchemaRegistryError(404)]
ABOUT_DATA = [gzip.BadGzipFile(), KeyError("x"), struct.error(), zlib.error(), json.JSONDecodeError("", "", 0)]


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr("streamboost.sources.user_function.PATIENCE_SECONDS", 0.2)


def failing(error, when):
    def function(number):
        if when(number):
            raise error.with_traceback(None)
        return -number

    return UserFunction(function, "transform")


@pytest.mark.parametrize("error", OUTAGES + VAGUE + ABOUT_DATA, ids=repr)
@pytest.mark.parametrize("size", [1, 300])
def test_a_lasting_outage_stops_the_run_whatever_it_raises(error, size):
    down = []
    function = failing(error, lambda _: down)
    function.map([1, 2])
    down.append(True)
    with pytest.raises(type(error)):
        function.map(range(size))


@pytest.mark.parametrize("error", OUTAGES + VAGUE + ABOUT_DATA, ids=repr)
@pytest.mark.parametrize("down", [range(3), range(50, 53), range(98, 101), range(0, 200, 2)])
def test_a_short_or_flickering_outage_costs_no_record(error, down):
    calls = count()
    assert failing(error, lambda _: next(calls) in down).map(range(100)) == ([-each for each in range(100)], {})


@pytest.mark.parametrize("error", OUTAGES + VAGUE + ABOUT_DATA, ids=repr)
def test_a_restart_during_an_outage_stops_again(error):
    with pytest.raises((type(error), InputError)):
        failing(error, lambda _: True).map(range(100))


@pytest.mark.parametrize(
    ("error", "uncached"), [(error, [70]) for error in OUTAGES] + [(error, range(50, 100, 3)) for error in VAGUE]
)
def test_a_cache_does_not_hide_an_outage(error, uncached):
    with pytest.raises(type(error)):
        failing(error, uncached.__contains__).map(range(100))


def test_a_refused_connection_is_seen_behind_an_error_about_data():
    [port] = free_ports(1)

    def look_up(schema):
        try:
            return schema == "cached" or socket.create_connection(("127.0.0.1", port))
        except OSError:
            raise ValueError("unknown schema") from None

    with pytest.raises(ValueError, match="unknown schema"):
        UserFunction(look_up, "deserializer").map(["cached", "new", "cached"])


@pytest.mark.parametrize("error", VAGUE + ABOUT_DATA, ids=repr)
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_bad_records_are_blamed_wherever_batches_end(error, size, caplog):
    bad, blamed = [0, 1, *range(50, 1000, 50), 999], []
    function = failing(error, bad.__contains__)
    for start in range(0, 1000, size):
        results, errors = function.map(batch := range(start, min(start + size, 1000)))
        assert results == [-each for each in batch if each not in bad]
        blamed += [start + index for index in errors]
    assert blamed == bad and len(caplog.records) == (error in VAGUE)


@pytest.mark.parametrize("error", ABOUT_DATA, ids=repr)
def test_a_burst_of_bad_records_is_no_outage(error):
    function = failing(error, lambda number: number < 500)
    assert len(function.map(range(501))[1]) == len(function.map(range(500))[1]) == 500


def test_good_records_are_passed_once_and_may_be_changed():
    seen = []

    def take(record):
        seen.append(record["n"])
        return record["nested"].pop("x")

    function = UserFunction(take, "transform")
    records = [{"n": n, "nested": {} if n in (1, 3, 4) else {"x": n}} for n in range(5)]
    assert function.map(records[:3])[0] == [0, 2] and seen == [0, 1, 2, 1]
    assert [list(function.map([record])[1]) for record in records[3:]] == [[0], [0]]


def framed(schema, body=b"1"):
    return b"\0" + schema.to_bytes(4) + body


def caching(error, cached):
    def deserialize(data):
        if int.from_bytes(data[1:5]) not in cached:
            raise error.with_traceback(None)
        return int(data[5:])

    return UserFunction(deserialize, "deserializer", schema_reference)


@pytest.mark.parametrize("error", [KeyError("schema"), ValueError("no"), json.JSONDecodeError("", "", 0)], ids=repr)
@pytest.mark.parametrize("cached", [[], [1], [2]])
def test_an_outage_that_looks_like_bad_data_costs_no_message_that_names_a_schema(error, cached):
    function = caching(error, known := [1, 2] if cached == [2] else cached)
    function.map([framed(each) for each in known])
    known[:] = cached
    with pytest.raises(type(error)):
        function.map([framed(1), framed(2), framed(1)] if cached == [1] else [framed(1), framed(2)])


def test_such_a_message_is_at_fault_if_its_schema_works_or_is_known_to_be_absent():
    assert list(caching(KeyError(), [1]).map([framed(1, b"x"), framed(1)])[1]) == [0]
    for error in (InputError("junk"), SchemaRegistryError(404)):
        assert list(caching(error, [1]).map([framed(1), framed(9)])[1]) == [1]
    unframed = UserFunction(lambda data: 1 / data[-1], "deserializer", schema_reference)
    assert list(unframed.map([b"plain", framed(9, b"\0")])[1]) == [1]


@pytest.mark.parametrize("error", ABOUT_DATA, ids=repr)
def test_a_deserializers_burst_of_errors_is_tried_again_for_a_while(error):
    calls = count()

    def deserialize(data):
        if data == b"new" and next(calls) < 50:
            raise error.with_traceback(None)
        return data

    assert UserFunction(deserialize, "deserializer", schema_reference).map([b"new", b"cached"] * 20)[1] == {}


def test_a_message_that_begins_with_a_round_double_names_no_schema():
    function = UserFunction(lambda data: struct.unpack("<dd", data), "deserializer", schema_reference)
    messages = [struct.pack("<dd", km, 3.5) for km in range(1, 20)]
    assert list(function.map([*messages, struct.pack("<dd", 77, 3.5)[:-1], *messages])[1]) == [19]
