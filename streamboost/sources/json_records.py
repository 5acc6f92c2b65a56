"""JSON messages to records, and records to columns, for JSON Lines and Kafka alike."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from streamboost.sources.batch import Origin, Rejected
from streamboost.sources.options import MAX_RECORD_BYTES, too_long

MOST_CELLS = 2**20

_decode = msgspec.json.Decoder().decode


class Parsed(NamedTuple):
    records: list[dict[str, Any]]
    kept: list[int]  # for each record, the index of its message
    rejected: list[Rejected]


def parse_messages(
    messages: Sequence[bytes], place: Callable[[int], str], max_record_bytes: int = MAX_RECORD_BYTES
) -> Parsed:
    """Decode each message alone. `place` names the message at an index, and is called only for bad ones."""
    parsed = Parsed([], [], [])
    for index, message in enumerate(messages):
        try:
            parsed.records.append(parse_message(message, max_record_bytes))
            parsed.kept.append(index)
        except ValueError as error:
            parsed.rejected.append(Rejected(Origin(place(index), message), str(error), len(parsed.records)))
    return parsed


def parse_message(message: bytes, max_record_bytes: int = MAX_RECORD_BYTES) -> dict[str, Any]:
    """One JSON object, or a ValueError that says what is wrong with it."""
    if len(message) > max_record_bytes:
        raise ValueError(too_long(max_record_bytes))
    try:
        try:
            record = _decode(message)
        except msgspec.DecodeError:
            # Python's json writes bare NaN and Infinity, which only it reads back.
            record = json.loads(message)
            msgspec.json.encode(record)  # it also lets through half a surrogate pair, which is not text
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    if not isinstance(record, dict):
        raise ValueError("the JSON is not an object with named fields")
    return record


def to_columns(records: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """A list for each field, with None where a record lacks it."""
    if len(set(map(len, records))) == 1:
        with suppress(KeyError):  # records that all have the same fields, as most do, go twice as fast
            return {name: list(map(itemgetter(name), records)) for name in records[0]}
    names: dict[str, Any] = {}
    for record in records:
        names |= record
    return {name: [record.get(name) for record in records] for name in names}


def too_sparse(records: Sequence[dict[str, Any]]) -> bool:
    """Whether the records share so few fields that their columns would dwarf them. If so, take fewer at a time."""
    cells = len(records) * len(set().union(*records))
    return cells > MOST_CELLS and cells > 16 * sum(map(len, records))
