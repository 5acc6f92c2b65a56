"""From a registry's schema to a function that decodes a payload: Avro, Protobuf or JSON."""

import base64
import io
import json
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import fastavro
import grpc_tools  # noqa: F401 (run as a program, but its absence is to show at once)
from confluent_kafka.schema_registry.common.serde import SchemaId
from fastavro.types import NamedSchemas
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import Message

from streamboost.aliases import Record, Value
from streamboost.kafka.registry import Deserializer, Schema
from streamboost.sources.envelopes import decimal, time_reader
from streamboost.sources.json_records import parse_record

import_module("confluent_kafka.schema_registry.common.protobuf")  # it loads the files that any schema may import

MAIN_FILE = "streamboost-main.proto"
IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)""")
# Kafka Connect writes these as plain counts, with only a name of its own to say so.
CONNECT_TYPE = "connect.name"


def decoder_for(schema: Schema) -> Deserializer:
    if schema.kind == "JSON":
        return parse_record
    if schema.kind not in ("AVRO", "PROTOBUF"):
        raise ValueError(f"it is of the type {schema.kind}, and not Avro, Protobuf or JSON")
    return avro_decoder(schema) if schema.kind == "AVRO" else protobuf_decoder(schema)


def avro_decoder(schema: Schema) -> Deserializer:
    named: NamedSchemas = {}
    for text in schema.imports.values():
        with suppress(fastavro.schema.SchemaParseException):  # two imports may define one type
            fastavro.parse_schema(json.loads(text, object_hook=_with_logical_type), named)
    parsed = fastavro.parse_schema(json.loads(schema.text, object_hook=_with_logical_type), named)

    def decode(payload: bytes) -> Value:
        record = fastavro.schemaless_reader(stream := io.BytesIO(payload), parsed)
        if stream.tell() < len(payload):  # any bytes at all may pass for the start of some record
            raise ValueError("bytes are left over")
        return record

    return decode


def _with_logical_type(part: Record) -> Record:
    if part.get("type") in ("int", "long") and (read := time_reader(name := str(part.get(CONNECT_TYPE)))):
        fastavro.read.LOGICAL_READERS[f"{part['type']}-{name}"] = lambda count, *_: read(count)
        return part | {"logicalType": name}
    return part


def protobuf_decoder(schema: Schema) -> Deserializer:
    files = {file.name: file for file in _descriptors(schema.imports | {MAIN_FILE: schema.text})}
    pool = descriptor_pool.DescriptorPool()
    for file in files.values():
        pool.Add(file)

    @cache
    def message_class(indexes: tuple[int, ...]) -> type[Message]:
        """[1, 0] is the first message that is nested in the file's second."""
        names, choices = [files[MAIN_FILE].package], files[MAIN_FILE].message_type
        for index in indexes:
            names.append(choices[index].name)
            choices = choices[index].nested_type
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(filter(None, names))))

    def decode(payload: bytes) -> Value:
        rest = (header := SchemaId("PROTOBUF")).from_bytes(io.BytesIO(bytes(5) + payload))
        return _plain(message_class(tuple(header.message_indexes or ())).FromString(rest.read()))

    return decode


def _descriptors(texts: dict[str, str]) -> list[FileDescriptorProto]:
    """Each after those that it imports. A registry gives source, or what a client sent: a descriptor in base64."""
    known, sources = FileDescriptorSet(), {}
    for name, text in texts.items():
        try:
            known.file.add().MergeFromString(base64.b64decode(text, validate=True))
            known.file[-1].name = name
        except ValueError:
            del known.file[-1]
            sources[name] = text
    imported = [name for file in known.file for name in file.dependency]
    for name in [*imported, *(name for text in sources.values() for name in IMPORT.findall(text))]:
        _add_built_in(name, known, texts)
    with TemporaryDirectory() as folder:
        for name, text in sources.items():
            if not (path := Path(folder, "source", name).resolve()).is_relative_to(Path(folder, "source").resolve()):
                raise ValueError(f"it imports {name!r}, which is no relative path")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        Path(folder, "source").mkdir(exist_ok=True)
        Path(folder, "known").write_bytes(known.SerializeToString())
        flags = ["-Isource", "--descriptor_set_in=known", "--descriptor_set_out=all", "--include_imports"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *flags, MAIN_FILE]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            raise ValueError(done.stderr.strip())
        return list(FileDescriptorSet.FromString(Path(folder, "all").read_bytes()).file)


def _add_built_in(name: str, known: FileDescriptorSet, texts: dict[str, str]) -> None:
    """Google's and Confluent's own files are never in a registry."""
    if name not in texts and all(name != file.name for file in known.file):
        with suppress(KeyError):  # protoc says what is missing
            file = descriptor_pool.Default().FindFileByName(name)
            file.CopyToProto(known.file.add())
            for each in file.dependencies:
                _add_built_in(each.name, known, texts)


def _plain(message: Message) -> object:
    """A number that is left at 0 is not sent, and is 0 all the same. Only a field that can be absent is missing."""
    return _reader(message.DESCRIPTOR)(message)


@cache
def _reader(descriptor: Descriptor) -> Callable[[Message], object]:
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return lambda message: message.value
    if descriptor.file.name == "google/protobuf/struct.proto":
        return json_format.MessageToDict
    if special := WELL_KNOWN.get(descriptor.full_name):
        return special
    fields = [(each.name, each.has_presence, _field_reader(each)) for each in descriptor.fields]
    return lambda message: {
        name: read(getattr(message, name)) for name, may_lack, read in fields if not may_lack or message.HasField(name)
    }


def _field_reader(field: FieldDescriptor) -> Callable[[Value], object]:
    if field.message_type and field.message_type.GetOptions().map_entry:
        read = _field_reader(field.message_type.fields_by_name["value"])
        return lambda entries: {str(key): read(entries[key]) for key in sorted(entries)}
    if field.enum_type:
        read = partial(_enum_name, {each.number: each.name for each in field.enum_type.values})
    else:
        read = _plain if field.message_type else lambda value: value
    return (lambda values: list(map(read, values))) if field.is_repeated else read


def _enum_name(names: dict[int, str], number: int) -> str:
    return names.get(number, f"unknown {number}")


WELL_KNOWN: dict[str, Callable[[Message], object]] = {
    "google.protobuf.Timestamp": lambda message: message.ToDatetime(UTC),
    "google.protobuf.Duration": lambda message: message.seconds + message.nanos / 1e9,
    "google.type.Date": lambda message: f"{message.year:04}-{message.month:02}-{message.day:02}",
    "confluent.type.Decimal": lambda message: decimal(message.value, message.scale),
}
