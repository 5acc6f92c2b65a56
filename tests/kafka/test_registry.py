"""Against Apicurio Registry, with messages from Confluent's own serializers wherever that registry takes them."""

import datetime
import json
import subprocess
import sys
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, message_factory

import streamboost
from scenarios.broker import wait_for
from scenarios.payments import payments
from scenarios.services import Registry as Server
from streamboost.errors import BrokerError, InputError, OptionError
from streamboost.kafka.decoding import MessageDecoder
from streamboost.kafka.registry import Registry
from tests.kafka.helpers import as_messages, read_json

UTC = datetime.UTC
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture(scope="module")
def server(broker, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    for name, seconds in {"PAUSE": 0.01, "UNKNOWN": 0.05}.items():
        monkeypatch.setattr(f"streamboost.kafka.registry.{name}_SECONDS", seconds)


@pytest.fixture
def client(server):
    with SchemaRegistryClient({"url": server.url}) as connected:
        yield connected


@pytest.fixture
def proxy(server):
    """Stands before the registry. While `fault` is set it answers with that, and `refused` counts those answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            front.logins.add(self.headers["Authorization"])
            if fault := front.fault:
                front.refused += 1
                if fault == "hang up":
                    return
            try:
                status, body = fault or (200, urlopen(server.url + self.path).read())
            except HTTPError as error:
                status, body = error.code, error.read()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        front.fault, front.refused, front.logins = None, 0, set()
        front.url = f"http://127.0.0.1:{front.server_port}"
        threading.Thread(target=front.serve_forever, args=(0.01,)).start()
        yield front
        front.shutdown()


def avro(client, name, records, references=(), **fields):
    schema = {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}
    write = AvroSerializer(client, Schema(json.dumps(schema), "AVRO", list(references)), conf=BY_TOPIC)
    return [write(each, SerializationContext(name, "value")) for each in records]


def decode(url, values, headers=()):
    decoder = MessageDecoder(None, 2**20, registry=Registry(url, {}))
    *_, (batch, _) = decoder.batches(as_messages(values, headers=headers))
    rows = [dict(zip(batch.columns, row, strict=True)) for row in zip(*batch.columns.values(), strict=True)]
    return [{k: v for k, v in row.items() if v is not None} for row in rows], [each.reason for each in batch.rejected]


def test_a_topic_is_learned_through_changes_of_schema_and_of_format(broker, server, client, launch, tmp_path):
    records = [{"x": n * 37 % 100, "y": int(n * 37 % 100 > 70)} for n in range(900)]
    old = avro(client, "changing", records[:300], x="int", y="int")
    new = avro(
        client, "changing", [each | {"z": "a"} for each in records[300:600]], z=["null", "string"], y="long", x="double"
    )
    write = JSONSerializer(
        json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": "t"}), client, conf=BY_TOPIC
    )
    broker.send(
        topic := broker.topic(), old + new + [write(each, SerializationContext("j", "value")) for each in records[600:]]
    )
    flags = ("--target", "y", "--model", tmp_path / "m", "--until-end")
    summary = launch("consume", topic, "--schema-registry", server.url, *flags).result()
    assert summary["learned"] == 900 and summary["accuracy"] > 0.9 and not summary["set_aside"]
    with pytest.raises(InputError, match=r"wire format \(schema \d+\); give --schema-registry"):
        streamboost.consume(topic, bootstrap_servers=broker.address, target="y", model=tmp_path / "n", until_end=True)


def test_debezium_in_avro_with_a_reference(server, client):
    fields = {
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "born": {"type": "int", "connect.name": "io.debezium.time.Date"},
    }
    row = {"type": "record", "name": "Row", "fields": [{"name": k, "type": v} for k, v in fields.items()]}
    client.register_schema("row", Schema(json.dumps(row), "AVRO"))
    old, new = {"price": Decimal("9.00"), "born": 5}, {"price": Decimal("-1.25"), "born": 1}
    events = [{"op": "u", "before": old, "after": new}, {"op": "d", "before": old, "after": None}]
    either = ["null", "Row"]
    values = avro(client, "cdc", events, [SchemaReference("Row", "row", 1)], op="string", before=either, after=either)
    assert decode(server.url, values) == ([{"price": -1.25, "born": datetime.datetime(1970, 1, 2, tzinfo=UTC)}], [])


SHOP = 'syntax = "proto3"; package shop; message Shop { string city = 1; }'
SALE = """syntax = "proto3"; package sales;
import "shop.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
message First { int32 n = 1; }
message Outer { message Sale {
  enum Kind { WEB = 0; TILL = 1; }
  int64 id = 1; int32 fraud = 2; Kind kind = 3; optional double tip = 4; shop.Shop shop = 5;
  google.protobuf.Timestamp at = 6; google.protobuf.DoubleValue rate = 7;
  repeated Kind seen = 8; map<string, int32> n = 9;
} }"""


def test_protobuf_keeps_zeros_and_finds_nested_messages(server, client):
    import grpc_tools

    Path("shop.proto").write_text(SHOP)
    Path("sale.proto").write_text(SALE)
    flags = ["-I.", f"-I{Path(grpc_tools.__file__).parent / '_proto'}", "--include_imports", "-oall", "sale.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], check=True)
    classes = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(Path("all").read_bytes()).file)
    client.register_schema("shop", Schema(SHOP, "PROTOBUF"))
    number = client.register_schema("sale", Schema(SALE, "PROTOBUF", [SchemaReference("shop.proto", "shop", 1)]))
    plain = {"id": 2**62 + 1, "shop": {"city": "Oslo"}, "seen": ["TILL"], "n": {"a": 1}}
    sale = classes["sales.Outer"].Sale(**plain, at={"seconds": 60}, rate={"value": 0}).SerializeToString()
    frame = b"\0" + number.to_bytes(4)
    rows, reasons = decode(server.url, [frame + b"\4\2\0" + sale, frame + b"\0", frame + b"\2\x12", frame + b"\0\xff"])
    more = {"fraud": 0, "kind": "WEB", "at": datetime.datetime(1970, 1, 1, 0, 1, tzinfo=UTC), "rate": 0}
    assert rows == [plain | more, {"n": 0}] and len(reasons) == 2


def test_only_the_messages_at_fault_are_set_aside(server, client):
    [good] = avro(client, "faults", [{"x": 1.5}], x="double")
    rows, reasons = decode(server.url, [good[:-1], good + b"\0", b"\0\0\7\7\7junk", b"\0", good, b'{"x": 2}', None])
    assert rows == [{"x": 1.5}, {"x": 2}]
    assert [each in reason for each, reason in zip(["fit", "fit", "no schema", "JSON"], reasons, strict=True)] == [
        True
    ] * 4
    assert decode(server.url, [good[5:]], [("__value_schema_id", good[:5])]) == ([{"x": 1.5}], [])
    rows, reasons = decode(server.url, [good, b"\0\xff\xff\xff\xffjunk", b"\1" + b"junk" * 5])
    assert rows == [{"x": 1.5}] and len(reasons) == 2


@pytest.mark.parametrize(
    "fault",
    [
        "hang up",
        (503, b"<html>"),
        (200, b"<html>"),
        (200, b"{}"),
        (401, b'{"error_code": 40101}'),
        (404, b"no route"),
        (404, b'{"error_code": 40403, "message": "Schema not found"}'),  # of every schema, as while it restores
    ],
    ids=str,
)
def test_no_kind_of_outage_costs_a_message(proxy, client, fault):
    decoder = MessageDecoder(None, 2**20, registry=Registry(proxy.url, {}))
    list(decoder.batches(as_messages(old := avro(client, "old", [{"x": 1}], x="int"))))
    proxy.fault = fault
    assert [batch.size for batch, _ in decoder.batches(as_messages(old))] == [1]
    batches = decoder.batches(as_messages(old + avro(client, "new", [{"x": 2}], x="long")))
    for batch, covered in (next(batches) for _ in range(12)):
        assert (batch.size, batch.rejected, covered) == (0, [], 0) and decoder.registry.is_away
    proxy.fault = None
    assert [(batch.columns, batch.rejected) for batch, _ in batches] == [({"x": [1, 2]}, [])]


def test_a_learner_and_a_worker_that_stop_in_an_outage_lose_nothing(broker, proxy, client, learn, work):
    types = dict.fromkeys(payments(1)[0], "int") | {"id": "string", "merchant": "string", "amount": "double"}
    broker.send(topic := broker.topic(), avro(client, "paid", payments(50), **types))
    output, login = broker.topic(), {"schema_registry_basic_auth_user_info": "me:secret"}
    for run in (lambda **more: learn(topic, task="classification", **more), lambda **more: work(topic, output, **more)):
        proxy.fault, proxy.refused, stop = (503, b""), 0, threading.Event()
        threading.Thread(target=lambda stop=stop: wait_for(lambda: proxy.refused > 2) and stop.set()).start()
        assert run(schema_registry=proxy.url, kafka=login, stop=stop)["records"] == 0
        proxy.fault = None
        summary = run(schema_registry=proxy.url, kafka=login)
        assert (summary["records"], summary["set_aside"]) == (50, 0)
    assert len(read_json(broker, output)) == 50 and proxy.logins == {"Basic bWU6c2VjcmV0"}


def test_a_mistake_in_the_address_or_the_password_is_no_wait_without_end(proxy, server, learn, monkeypatch):
    monkeypatch.setattr("streamboost.kafka.registry.FIRST_CONTACT_SECONDS", 0.05)
    for proxy.fault, advice in [((401, b""), "basic_auth_user_info"), ("hang up", "its URL")]:
        with pytest.raises(BrokerError, match=advice):
            decode(proxy.url, [b"\0\0\0\0\1"])
    with pytest.raises(BrokerError, match="its URL"):
        decode(server.address + "/elsewhere", [b"\0\0\0\0\1"])
    with pytest.raises(OptionError, match="basic_auth_user_info") as caught:
        learn("any", schema_registry="http://me:secret@localhost")
    assert "secret" not in str(caught.value)
