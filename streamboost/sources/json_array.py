"""A file that is one JSON array of objects, as one object a line."""

import json
import re
from collections.abc import Iterator, Sequence

import msgspec

from streamboost.sources.blocks import Unreadable

ARRAY = re.compile(rb"\s*\[\s*\{")
MOST_ARRAY_BYTES = 2**26  # it is held whole


def array_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    whole = bytearray()
    for block in blocks:
        whole += block
        if not block:
            yield block  # a quiet pipe
        if len(whole) > MOST_ARRAY_BYTES:
            raise Unreadable(f"a JSON array may take up to {MOST_ARRAY_BYTES >> 20} MiB; convert it with `jq -c '.[]'`")
    try:
        try:
            records: Sequence[msgspec.Raw | bytes] = msgspec.json.decode(whole, type=list[msgspec.Raw])
        except msgspec.DecodeError:  # Python's json writes bare NaN, which only it reads back
            records = [json.dumps(record).encode() for record in json.loads(whole)]
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"this is not one valid JSON array: {error}") from error
    for first in range(0, len(records), 4096):
        yield b"".join(bytes(each).translate(None, b"\r\n") + b"\n" for each in records[first : first + 4096])
