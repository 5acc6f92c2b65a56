"""No message, and no usual setting of a topic, stops a learner or a worker or makes it lose something."""

import gzip
import json
import time

import pytest

import streamboost
from scenarios.broker import wait_for
from scenarios.payments import payments
from streamboost.errors import InputError, OptionError
from tests.kafka.helpers import NOON, read_json, write_lines

COMPACT = {"cleanup.policy": "compact"}
WEEK = {"retention.ms": str(7 * 86_400_000)}


@pytest.fixture(params=["learner", "worker"])
def run(request, learn, work):
    if request.param == "worker":
        return work
    return lambda topic, output, **options: learn(topic, predictions_topic=output, **options)


def test_a_worker_keeps_dead_letters_by_default(broker, work):
    topic, output = broker.topic(), broker.topic()
    broker.send(topic, [*payments(5), b"{bad"])
    assert work(topic, output)["set_aside"] == 1
    assert [letter.value for letter in broker.read(f"{output}.dead-letters")] == [b"{bad"]


def test_a_worker_that_restarts_before_a_burst_of_bad_messages_gets_past_it(broker, work):
    topic, output = broker.topic(), broker.topic()
    broker.send(topic, payments(500))
    work(topic, output)
    broker.send(topic, [b"{"] * 200 + payments(10))
    summary = work(topic, output, deserializer=json.loads)
    assert (summary["records"], summary["set_aside"]) == (210, 200)


def test_compacted_outputs_take_records_without_keys(broker, run):
    topic, output, dead = broker.topic(), broker.topic(configs=COMPACT), broker.topic(configs=COMPACT)
    broker.send(topic, [*payments(50), b"{bad", b"{bad"])
    run(topic, output, dead_letter_topic=dead)
    assert [len({message.key for message in broker.read(each)}) for each in (output, dead)] == [50, 2]


@pytest.mark.parametrize("limit", [1_048_588, 5_000])
def test_huge_keys_fields_and_headers_leave_every_record_its_prediction(broker, run, limit):
    topic = broker.topic(configs={"max.message.bytes": "9000000"})
    output, dead = (broker.topic(configs={"max.message.bytes": str(limit)}) for _ in range(2))
    records, keys, headers = payments(300), [b"key"] * 302, [None] * 302
    keys[10:13] = b"k" * 600_000, b"\xff" * 300_000, b"k" * 2_000_000
    records[20]["id"] = "i" * 1_500_000
    records[21]["note"] = ["\x01" * 1000] * 200
    records[22] |= {"id": "i" * 600_000, "note": "n" * 610_000}
    headers[30] = [("trace", b"h" * 3_000_000)]
    bad = [b"{" * 3_000_000, json.dumps(records[0] | {"amount": "\x01" * 400_000}).encode()]
    broker.send(topic, records + bad, keys=keys, headers=headers, max_request_size=9_000_000)
    run(topic, output, keep=["note"], dead_letter_topic=dead, max_record_bytes=2_900_000)
    messages, predictions = broker.read(output), read_json(broker, output)
    assert [each["source_offset"] for each in predictions] == list(range(300))
    assert all("prediction" in each for each in predictions)
    omitted = {number: each["omitted"] for number, each in enumerate(predictions) if "omitted" in each}
    key, both = ["source_key"], ["note", "id"][: 1 + (limit < 600_000)]
    assert omitted == {10: key, 11: key, 12: key, 20: ["id"], 21: ["note"], 22: both}
    assert (messages[10].key == keys[10]) == (limit > 600_000)
    for letter, message in zip(broker.read(dead), bad, strict=True):
        assert len(letter.value) > limit / 2 and message.startswith(letter.value)
        assert int(dict(letter.headers)["bytes"]) == len(message)


def test_a_kept_value_that_is_no_json_is_left_out(broker, work):
    topic, output = broker.topic(), broker.topic()
    broker.send(topic, payments(3))
    notes = {"p0": "fine", "p1": "half a pair \ud800", "p2": (loop := [])}
    loop.append(loop)
    work(topic, output, keep=["note"], transform=lambda record: record | {"note": notes[record["id"]]})
    assert [each.get("omitted") for each in read_json(broker, output)] == [None, ["note"], ["note"]]


class ConnectError(Exception):
    pass


@pytest.mark.parametrize("role", ["deserializer", "transform"])
def test_an_outage_behind_a_cache_makes_no_dead_letter_and_a_bad_message_no_stop(broker, run, role, monkeypatch):
    monkeypatch.setattr("streamboost.sources.user_function.PATIENCE_SECONDS", 0.2)
    topic, output, dead, records = broker.topic(), broker.topic(), broker.topic(), payments(200)
    records[150]["schema"], records[170]["packed"] = 2, "not gzip"
    broker.send(topic, records)
    schemas = {1}

    def look_up(record):
        if record.pop("schema", 1) not in schemas:
            raise ConnectError
        gzip.decompress(record.pop("packed", "").encode())
        return record

    options = {role: look_up if role == "transform" else lambda data: look_up(json.loads(data))}
    with pytest.raises(ConnectError):
        run(topic, output, dead_letter_topic=dead, **options)
    schemas.add(2)
    assert run(topic, output, dead_letter_topic=dead, **options)["set_aside"] == 1
    assert [json.loads(letter.value)["id"] for letter in broker.read(dead)] == ["p170"]
    assert len({each["id"] for each in read_json(broker, output)}) == 199


def test_produce_never_sends_what_retention_would_delete(broker, tmp_path):
    def produce(topic, at):
        path = write_lines(tmp_path / "p.jsonl", [each | {"at": at} for each in payments(20)])
        return streamboost.produce(path, topic, bootstrap_servers=broker.address, time="at")

    existing, made, control = broker.topic(configs=WEEK), f"made-{tmp_path.name[-8:]}", broker.topic(configs=WEEK)
    with pytest.raises(InputError, match=r"line 1: 'at' is so old.*retention\.ms"):
        produce(existing, NOON)
    produce(existing, time.time() - 6 * 86_400)
    produce(made, NOON)
    broker.send(control, payments(20), times=[NOON] * 20)
    wait_for(lambda: not broker.read(control))
    assert len(broker.read(existing)) == len(broker.read(made)) == 20
    with pytest.raises(OptionError, match="--time would be lost"):
        produce(broker.topic(configs={"message.timestamp.type": "LogAppendTime"}), NOON)
    with pytest.raises(OptionError, match="--key"):
        produce(broker.topic(configs=COMPACT), NOON)


@pytest.mark.parametrize(("key", "warnings"), [("id", 0), ("idd", 1)])
def test_produce_says_when_its_key_is_no_field(broker, tmp_path, caplog, key, warnings):
    path = write_lines(tmp_path / "p.jsonl", payments(20))
    streamboost.produce(path, broker.topic(), bootstrap_servers=broker.address, key=key)
    assert sum("--key" in message for message in caplog.messages) == warnings
