"""The bulk decoder against the general parser, which takes one message at a time."""

import json
import random
import struct
from decimal import Decimal

import numpy as np
import pytest

import streamboost
from streamboost.encoding.columns import take, to_list
from streamboost.model.events import read_keys
from streamboost.runtime.reading import read_ids
from streamboost.sources.json_columns import JsonTable
from streamboost.sources.json_records import parse_buffer, parse_each, to_columns

VALUES = [
    *(b"0", b"-0", b"-0.0", b"7", b"7.0", b"1e5", b"1E+5", b"0e0", b"0.000", b"-1.5e-7", b"1e999", b"1e-999", b"1e23"),
    *(b"9007199254740993", b"9007199254740993.0", b"9223372036854775807", b"-9223372036854775808", b"5e-324"),
    *(b"18446744073709551616", b"1" * 60, b"0." + b"0" * 30 + b"123", b"0.1" + b"0" * 30, b"1e0000000005"),
    *(b"true", b"false", b"null", b"NaN", b"Infinity", b"-Infinity", b"[]", b"{}", b"[1, [2.5, {}], null]"),
    *(b'""', b'"2024-01-31"', b'"12"', rb'"\"\\\/\b\f\n\r\t"', rb'"\u0000\u00e9\u20AC and \ud83d\ude00 after it"'),
    *('"é € 😀 \x7f"'.encode(), b'{"a": 1, "a": 2}', b'{"a": {"b": 1}, "a": 2}', b'{"0": 1, "a.b": {"c": NaN}}'),
]
BAD_VALUES = [
    *(b"01", b"-", b"1.", b".5", b"+1", b"1e", b"1e+", b"-NaN", b"-null", b"nul", b"True", b"[1,]", b"[1}"),
    b"1" * 5000,
    *(rb'"\x"', rb'"\u12g4"', rb'"\ud800"', rb'"\udc00"', rb'"\ud800\u0041"', b'"\t"', b'"\0"', b'"open', b'{"a" 1}'),
    *(b'"\xff"', b'"\xc0\x80"', b'"\xe0\x80\x80"', b'"\xed\xa0\x80"', b'"\xf4\x90\x80\x80"', b'"\xc3"', b'"\x80\x80"'),
]


def as_buffer(messages):
    sizes = np.array(list(map(len, messages)))
    return np.frombuffer(bytearray(b"".join(messages)), np.uint8), np.cumsum(sizes) - sizes, sizes


@pytest.fixture(autouse=True)
def always_in_bulk(monkeypatch):
    monkeypatch.setattr("streamboost.sources.json_records.MIN_BULK", 1)


def check(messages, max_bytes=2**20):
    """By repr, which tells 1 from 1.0 and True, and shows the order of keys."""
    columns, reasons = parse_buffer(*as_buffer(messages), max_bytes)
    records, expected_reasons = parse_each(messages, max_bytes)
    assert repr({name: to_list(each, 0) for name, each in columns.items()}) == repr(to_columns(records))
    assert reasons == expected_reasons
    return columns


def test_every_pair_of_values_in_one_field():
    for one in VALUES:
        for other in VALUES:
            check([b'{"v": %b}' % one, b'{"w": 1}', b'{"w": {"v": %b}, "v":%b }' % (one, other)])


def test_the_kernel_reads_what_is_usual_and_nothing_bad():
    unusual = [b"1e0000000005", b'{"a": {"b": 1}, "a": 2}']
    messages = [b'{"v":%b}' % each for each in VALUES + BAD_VALUES]
    is_read = JsonTable(*as_buffer(messages), 2**20).is_read
    assert [each for each, read in zip(VALUES + BAD_VALUES, is_read, strict=True) if not read] == unusual + BAD_VALUES


@pytest.mark.parametrize(
    "odd",
    [
        *(b'{"new": 1, "v": %b}' % each for each in BAD_VALUES),
        *(b"", b" ", b"{", b'{"a":', b"[1]", b"1", b"{}{}", b'{"a": 1,}', b"{,}", b'{"a": 1}\0', b"\x0c{}", b"{}\n"),
        *(b'\xef\xbb\xbf{"a": 5}', '{"a": 5}'.encode("utf-16"), b'{"a": "%b"}' % (b"x" * 9000)),
        *(b'{"a":' * 40 + b"1" + b"}" * 40, b'{"a":' * 1500, json.dumps({"a": [0] * 2000}).encode()),
    ],
    ids=lambda each: str(each[-16:]),
)
def test_an_odd_message_changes_nothing_for_its_neighbours(odd):
    check([odd, b'{"a": 1, "b": "x"}', odd, b'{"b": "y", "a": 2}', odd], max_bytes=8000)


def test_floats_are_rounded_as_python_rounds_them():
    draw = random.Random(0)
    floats = [struct.unpack("d", draw.randbytes(8))[0] for _ in range(20_000)]
    texts = list(map(json.dumps, floats + [draw.gauss(0, 1) for _ in range(20_000)]))
    texts += [f"{draw.getrandbits(draw.randint(1, 66))}e{draw.randint(-40, 40)}" for _ in range(20_000)]
    halves = (Decimal(each) + Decimal(np.spacing(each)) / 2 for each in (draw.uniform(0, 1e17) for _ in range(5000)))
    texts += [f"{each:.18e}" for each in halves]
    assert check([b'{"x": %b}' % each.encode() for each in texts])["x"].type == "double"


def random_value(draw, depth):
    if depth and draw.random() < 0.4:
        members = [random_value(draw, depth - 1) for _ in range(draw.randrange(3))]
        return b"[%b]" % b" ,".join(members) if draw.random() < 0.3 else random_object(draw, depth - 1)
    return draw.choice(VALUES[:-2])


def random_object(draw, depth):
    keys = draw.sample([b"", b"a", rb"\u0062", "é".encode(), b"a long key 1", b"a long key 2"], draw.randrange(4))
    return b"{%b}" % b",\n".join(b'"%b"\t:%b' % (key, random_value(draw, depth)) for key in keys)


def test_random_objects_with_random_damage():
    draw = random.Random(0)
    for _ in range(600):
        messages = [random_object(draw, 3) for _ in range(draw.randint(1, 6))]
        for message in messages[:3]:
            at = draw.randrange(len(message))
            damage = bytes(draw.choices(b'{}[]",:\\0.e- u\xc3', k=draw.randrange(2)))
            messages.append(message[:at] + damage + message[at + 1 :])
        for column in check(messages).values():
            values, rows = to_list(column, 0), [len(column) - 1, -1, 0]
            assert repr(to_list(take(column, rows), 0)) == repr([values[-1], None, values[0]])
            assert repr(to_list(column[1:3], 0)) == repr(values[1:3])


@pytest.mark.parametrize("odd", ["p1", "a b", "007", "", " p", "p ", "p\n", "TRUE", "e\u0301", None, 7, -(2**62), 7.0])
def test_ids_get_the_same_keys(odd):
    ids = [odd, 12 if isinstance(odd, int | float) else "12", odd]
    column = check([json.dumps({"id": each}).encode() for each in ids])["id"]
    assert read_ids(column, 3).tolist() == read_keys(ids, 3).tolist()


def awkward_lines(count):
    draw = random.Random(0)
    for number in range(count):
        x = draw.choice([draw.randrange(5), draw.random() * 5])
        user = {"age": draw.randrange(90), "home": {"city": draw.choice("aé")}}
        record = {
            "id": 2**60 + number,
            "x": x,
            "day": f"{draw.randint(1, 28):02}/02/2024",
            "user": {key: value for key, value in user.items() if draw.random() < 0.9} if number % 50 else None,
            "card": {"since": f"{draw.randint(1, 28)}/03/1990"},
            "tags": [draw.random() > 0.5, None, float("nan"), x][: draw.randrange(5)],
            "mixed": {"code": draw.choice([1, 2, "A7"])},
            "outcome": {"y": int(x + draw.random() > 3) if number % 9 else None, "leak": x},
        }
        if number % 401 == 400:  # of the wrong type, of another shape, too deep, or with a field twice
            odd = [{"x": "many"}, {"x": None, "X": x}, {"user": {"a": {"b": {"c": {"d": 1}}}}}, {"user.age": 3}]
            record |= odd[number // 401 % 4]
        yield json.dumps(record)[: 30 if number % 333 == 5 else None] + draw.choice(["\n", "\r\n", " \n\n"])


@pytest.mark.parametrize("transform", [None, lambda record: record | {"shown": repr(record.get("tags"))}])
def test_a_run_has_the_same_outputs_either_way(tmp_path, monkeypatch, transform):
    monkeypatch.setattr("streamboost.sources.blocks.BLOCK_BYTES", 30_000)
    (path := tmp_path / "a.jsonl").write_text("".join(awkward_lines(2500)))

    def outputs(least):
        monkeypatch.setattr("streamboost.sources.json_records.MIN_BULK", least)
        files = [tmp_path / f"{name}-{least}.jsonl" for name in ("learned", "dead", "predicted")]
        options = {"id": "id", "keep": ["x", "user", "mixed.code"], "transform": transform}
        learning = {"target": "outcome.y", "ignore": ["outcome.leak"], "max_nesting": 4, "model": tmp_path / str(least)}
        streamboost.replay(path, predictions=files[0], dead_letters=files[1], **learning, **options)
        streamboost.predict(learning["model"], path, output=files[2], **options)
        return [each.read_text().splitlines() for each in files]

    in_bulk, one_by_one = outputs(1), outputs(10**9)
    assert in_bulk == one_by_one and len(in_bulk[1]) > 10
