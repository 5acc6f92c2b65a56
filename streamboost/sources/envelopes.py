"""Takes rows out of the envelopes of Kafka Connect and Debezium, whether they come from a topic or a file.

{"schema": {"type": "struct", ...}, "payload": ROW}                  ROW, with its decimals and dates decoded
{"op": "u", "before": OLD, "after": ROW, "source": {...}}            ROW
{"op": "d", "before": OLD, ...}, or OLD with "__deleted": "true"     no record
"""

import base64
import logging
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache

import msgspec

from streamboost.aliases import Column, Record, Value
from streamboost.encoding.columns import take, to_list
from streamboost.encoding.json_column import JsonColumn, decode_all
from streamboost.encoding.values import EPOCH
from streamboost.sources.batch import Batch, Rejected
from streamboost.sources.json_records import to_columns

log = logging.getLogger("streamboost")

WRITES, OTHER_OPERATIONS = ("c", "r", "u"), ("d", "t", "m")  # create, read, update; delete, truncate, message
EVENT_FIELDS = {"op", "before", "after", "source", "ts_ms", "ts_us", "ts_ns", "transaction", "message", "patch"}
EVENT_FIELDS |= {"filter", "updateDescription"}
CONNECT_FIELDS = {"schema", "payload"}
FLAT_SOURCES = ("source.connector", "source_connector", "payload.source.connector")
FLAT_AFTER = re.compile(r"^(payload\.)?after[._]")
FLAT_PROOF = re.compile(r"(payload\.)?(before[._]|after[._]|source[._]ts_ms)")
FLAT_PART = re.compile(r"(schema|payload)\.|(before|after|source|transaction|message)[._]")
SHORT_BASE64 = re.compile(r"[A-Za-z0-9+/]{2,11}==?")
UNAVAILABLE = "__debezium_unavailable_value"  # a large value that an update left as it was
# The types that are stored as a count, and how many microseconds one is.
SINCE_1970 = {"Date": 86_400e6, "Timestamp": 1e3, "MicroTimestamp": 1, "NanoTimestamp": 1e-3}
SINCE_MIDNIGHT = {"Time": 1e3, "MicroTime": 1, "NanoTime": 1e-3}
PREFIXES = ("org.apache.kafka.connect.data.", "io.debezium.time.")


def unwrapped(batch: Batch, partition: Collection[str] = ()) -> Batch:
    """A batch that has no envelope costs only a look at its names. A file's `partition` lies outside the envelope."""
    if not may_be_wrapped(batch.columns):
        return batch
    columns = {name: _values(name, column) for name, column in batch.columns.items()}
    outside = {name: columns.pop(name) for name in partition if name in columns and name != "op"}
    nulls = dict.fromkeys(CONNECT_FIELDS & columns.keys())
    rows: dict[int, Record] = {}
    bad, has_changed = [], False
    for at in range(batch.size):
        record = {name: each[at] for name, each in columns.items() if each[at] is not None}
        if record.keys() <= CONNECT_FIELDS:  # where a null is a part of the envelope
            record = nulls | record
        try:
            row = row_of(record)
        except ValueError as error:
            row = None
            bad.append(Rejected(batch.origin(at), str(error), at))
        has_changed |= row is not record
        if row is not None:
            rows[at] = {name: each[at] for name, each in outside.items()} | row
    if not has_changed:
        return batch
    for name, value in next(iter(rows.values()), {}).items():
        if isinstance(value, str) and SHORT_BASE64.fullmatch(value):
            _warn_of_base64(name)
    rejected = sorted(batch.rejected + bad, key=lambda each: each.before_row)
    formats = {FLAT_AFTER.sub("", name).removeprefix("payload."): each for name, each in batch.formats.items()}
    kept = replace(batch, columns={}, rejected=rejected).take(list(rows))
    return replace(kept, columns=to_columns(list(rows.values())), has_header=False, formats=formats)


def _values(name: str, column: Column) -> list[Value]:
    """A schema is most of its message, and the same in most messages, so each is decoded once."""
    if name != "schema" or not isinstance(column, JsonColumn):
        return to_list(column, 0)
    schemas = column.texts.dictionary_encode(null_encoding="encode")
    return take(decode_all(schemas.dictionary), schemas.indices.to_pylist())


@lru_cache(1024)
def _warn_of_base64(name: str) -> None:
    message = "%r may be a decimal in base64, which has no scale without its schema. Set decimal.handling.mode=double"
    log.warning(message + " in the connector, or schemas.enable=true in its converter", name)


def may_be_wrapped(fields: Mapping[str, object]) -> bool:
    """Of one record, or of a batch's columns."""
    if (payload := fields.get("payload")) is not None and "op" in _names_in(payload):
        return True
    if "op" in fields and any(name in fields for name in ("before", "after", "source", *FLAT_SOURCES)):
        return True
    return "__deleted" in fields or "payload.op" in fields or ("schema" in fields and "payload" in fields)


def _names_in(value: object) -> Collection[object]:
    """The keys of an object, or of those in a column."""
    if isinstance(value, JsonColumn):
        return value.members
    if isinstance(value, list):
        return {name for each in value if isinstance(each, dict) for name in each}
    return value if isinstance(value, dict) else getattr(getattr(value, "type", None), "names", ())


def row_of(record: Record) -> Record | None:
    """The record itself if it is no envelope, and None if it holds no row."""
    try:
        return _row_of_change(_payload_of(record))
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot take the row out of its envelope: {error}") from None


def _payload_of(record: Record) -> Record | None:
    """Connect's converter writes a schema of null where it has none. A change event is known without one."""
    schema, payload = record.get("schema"), record.get("payload")
    is_struct = isinstance(schema, dict) and schema.get("type") == "struct"
    is_connects = record.keys() == CONNECT_FIELDS and (is_struct or (not schema and isinstance(payload, dict | None)))
    if not (is_connects or (isinstance(payload, dict) and _is_change(payload))):
        return record
    added = {name: value for name, value in record.items() if name not in CONNECT_FIELDS}
    return None if payload is None else added | _decoded(payload, schema if is_struct else {})  # type: ignore[arg-type]


def _row_of_change(record: Record | None) -> Record | None:
    if record is None:
        return None
    if any(name in record for name in FLAT_SOURCES):
        record = _nested(record)
    if _is_change(record):
        if record["op"] not in WRITES:
            return None
        if isinstance(row := record.get("after"), str):  # MongoDB's document
            row = msgspec.json.decode(row)
        if not isinstance(row, dict):
            raise ValueError("the change event has no row in 'after'")
        added = {name: value for name, value in record.items() if name not in EVENT_FIELDS | CONNECT_FIELDS}
        return added | {name: _plain(value) for name, value in row.items()}
    if "__deleted" in record:  # from the transformation ExtractNewRecordState
        is_deleted = str(record["__deleted"]).lower() == "true"
        return None if is_deleted else {name: _plain(value) for name, value in record.items() if name != "__deleted"}
    return record


def _nested(flat: Record) -> Record:
    """A change event that was flattened, as for CSV or by the transformation Flatten. Any other record as it is."""
    op = flat.get("op", flat.get("payload.op"))
    if op not in (*WRITES, *OTHER_OPERATIONS) or not any(map(FLAT_PROOF.match, flat)):
        return flat
    after = {FLAT_AFTER.sub("", name): value for name, value in flat.items() if FLAT_AFTER.match(name)}
    added = {name: value for name, value in flat.items() if not FLAT_PART.match(name)}
    return added | {"op": op, "after": after, "source": {"connector": ""}}


def _is_change(record: Record) -> bool:
    if record.get("op") not in (*WRITES, *OTHER_OPERATIONS):
        return False
    if isinstance(source := record.get("source"), dict) and "connector" in source:
        return True
    return record.keys() <= EVENT_FIELDS and any(isinstance(record.get(name), dict) for name in ("before", "after"))


def _plain(value: object) -> object:
    if isinstance(value, dict) and value.keys() == {"scale", "value"} and isinstance(value["value"], str | bytes):
        return decimal(value["value"], value["scale"])
    return None if value == UNAVAILABLE else value


def _decoded(value: Value, schema: Record) -> Value:
    """By the schema that came with it."""
    name = schema.get("name") or ""
    if name == "io.debezium.data.VariableScaleDecimal":
        return _plain(value)
    if isinstance(value, dict) and schema.get("type") == "struct":
        fields = {each["field"]: each for each in schema.get("fields") or ()}
        return {key: _decoded(each, fields.get(key, {})) for key, each in value.items()}
    if isinstance(value, list):
        return [_decoded(each, schema.get("items") or {}) for each in value]
    if isinstance(value, str) and name == "org.apache.kafka.connect.data.Decimal":
        return decimal(value, int(schema["parameters"]["scale"]))
    return convert(value) if type(value) is int and (convert := time_reader(name)) else value


def decimal(unscaled: str | bytes, scale: int) -> int | float:
    """From the bytes of a whole number in two's complement, which JSON has in base64."""
    data = base64.b64decode(unscaled, validate=True) if isinstance(unscaled, str) else unscaled
    whole = int.from_bytes(data, signed=True)
    return float(Decimal(whole).scaleb(-scale)) if scale else whole


def time_reader(type_name: str) -> Callable[[int], object] | None:
    """For one of Connect's types of time: to a datetime, or to seconds since midnight."""
    short = type_name.rpartition(".")[2] if type_name.startswith(PREFIXES) else ""
    if short in SINCE_MIDNIGHT:
        return lambda count: count * SINCE_MIDNIGHT[short] / 1e6

    def moment(count: int) -> datetime | None:
        try:
            return EPOCH + timedelta(microseconds=count * SINCE_1970[short])
        except OverflowError:  # PostgreSQL's infinity
            return None

    return moment if short in SINCE_1970 else None
