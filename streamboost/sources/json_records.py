"""JSON to records, and records to columns: Kafka's messages, JSON Lines, and a file that is one array."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import TypeAlias

import msgspec
import numpy as np

from streamboost.aliases import Column, Record, Value
from streamboost.sources.blocks import Unreadable
from streamboost.sources.chunks import Chunk, ParsedChunk, split_lines
from streamboost.sources.file_options import too_long
from streamboost.sources.json_columns import JsonTable

Parsed: TypeAlias = tuple[dict[str, Column], dict[int, str]]  # the good messages, and the others' faults by index
MAX_SPARSE_CELLS = 2**20
MIN_BULK = 64  # messages. Fewer are quicker one by one, and need nothing compiled
IS_SPACE = np.array([bytes([each]).isspace() for each in range(256)])

_decode = msgspec.json.Decoder().decode

ARRAY = re.compile(rb"\s*\[\s*\{")
MAX_ARRAY_BYTES = 2**26  # it is held whole


def parse_each(messages: Iterable[bytes], max_bytes: int) -> tuple[list[Record], dict[int, str]]:
    """The records of the good messages, and what is wrong with the bad ones by index."""
    records, reasons = [], {}
    for index, message in enumerate(messages):
        try:
            if len(message) > max_bytes:
                raise ValueError(too_long(max_bytes))
            records.append(parse_record(message))
        except ValueError as error:
            reasons[index] = str(error)
    return records, reasons


def parse_buffer(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, max_bytes: int) -> Parsed | None:
    """The same for messages that are pieces of `data`, by column. None if they are `too_sparse`."""

    def one_by_one(rows: np.ndarray | slice) -> tuple[list[Record], dict[int, str]]:
        view, pieces = data.data, zip(starts[rows].tolist(), sizes[rows].tolist(), strict=True)
        return parse_each((view[start : start + size].tobytes() for start, size in pieces), max_bytes)

    if len(starts) >= MIN_BULK and len(data) < 2**31:
        table = JsonTable(data, starts, sizes, max_bytes)
        good, left = np.flatnonzero(table.is_read), np.flatnonzero(~table.is_read)
        # What the kernel left is nearly always bad. If it is not, the others' columns have no place for it.
        if len(good) and not (parsed := one_by_one(left))[0]:
            if len(left):  # again, since those have left their fields behind
                table = JsonTable(data, starts[good], sizes[good], max_bytes)
            if table.is_read.all():
                return table.columns(), {int(left[at]): reason for at, reason in parsed[1].items()}
    return by_column(*one_by_one(slice(None)))


def by_column(records: list[Record], reasons: dict[int, str]) -> Parsed | None:
    return None if too_sparse(records) else (to_columns(records), reasons)


def parse_record(message: bytes) -> Record:
    """One JSON object, or a ValueError that says what is wrong with it."""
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


def to_columns(records: Sequence[Record]) -> dict[str, list[Value]]:
    """A list for each field, with None where a record lacks it."""
    if len(set(map(len, records))) == 1:
        with suppress(KeyError):  # records that all have the same fields, as most do, go twice as fast
            return {name: list(map(itemgetter(name), records)) for name in records[0]}
    names: Record = {}
    for record in records:
        names |= record
    return {name: [record.get(name) for record in records] for name in names}


def too_sparse(records: Sequence[Record]) -> bool:
    """Whether the records share so few fields that their columns would dwarf them. If so, take fewer at a time."""
    cells = len(records) * len(set().union(*records))
    return cells > MAX_SPARSE_CELLS and cells > 16 * sum(map(len, records))


class JsonLinesParser:
    start = 0  # there is no header
    split = staticmethod(split_lines)

    def __init__(self, max_record_bytes: int) -> None:
        self.max_record_bytes = max_record_bytes

    def parse(self, chunk: Chunk) -> Iterator[ParsedChunk]:
        data = np.frombuffer(bytearray(memoryview(chunk.data)[chunk.edges[0] : chunk.edges[-1]]), np.uint8)
        starts, stops = chunk.edges[:-1] - chunk.edges[0], chunk.edges[1:] - chunk.edges[0]
        for _ in range(2):  # LF, or CR and LF
            stops -= (stops > starts) & IS_SPACE[data[stops - 1]]
        for at in np.flatnonzero(IS_SPACE[data[starts]] | IS_SPACE[data[stops - 1]]).tolist():
            line = chunk.record(at)
            starts[at] += len(line) - len(line.lstrip())
            stops[at] = starts[at] + len(line.strip())
        filled = np.flatnonzero(stops > starts)
        if parsed := parse_buffer(data, starts[filled], (stops - starts)[filled], self.max_record_bytes):
            columns, reasons = parsed
            rejected = {int(filled[at]): reason for at, reason in reasons.items()}
            yield ParsedChunk(chunk, columns, np.delete(filled, list(reasons)), rejected)
        else:
            yield from self.parse(chunk.between(0, chunk.count // 2))
            yield from self.parse(chunk.between(chunk.count // 2, chunk.count))


def array_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """One JSON array of objects, as one object a line."""
    whole = bytearray()
    for block in blocks:
        whole += block
        if not block:
            yield block  # a quiet pipe
        if len(whole) > MAX_ARRAY_BYTES:
            raise Unreadable(f"a JSON array may take up to {MAX_ARRAY_BYTES >> 20} MiB; convert it with `jq -c '.[]'`")
    try:
        try:
            records: Sequence[msgspec.Raw | bytes] = msgspec.json.decode(whole, type=list[msgspec.Raw])
        except msgspec.DecodeError:  # Python's json writes bare NaN, which only it reads back
            records = [json.dumps(record).encode() for record in json.loads(whole)]
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"this is not one valid JSON array: {error}") from error
    for first in range(0, len(records), 4096):
        yield b"".join(bytes(each).translate(None, b"\r\n") + b"\n" for each in records[first : first + 4096])
