"""Many JSON objects to a table with a row of cells for each field, at any depth.

    {"a": 1, "b": {"c": "x"}}      field  parent  key   kinds
    {"b": null, "d": [2.5]}          0                  OBJECT   OBJECT
                                     1      0     a     INTEGER  ABSENT
                                     2      0     b     OBJECT   NULL
                                     3      2     c     STRING   ABSENT
                                     4      0     d     ABSENT   ARRAY
                                     5      4     0     ABSENT   FLOAT

Whatever is not plainly valid is left to a general parser, which has the last word.
"""

from typing import NamedTuple

import numpy as np

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import u
from streamboost.kernels.wire.json_values import ARRAY, OBJECT, QUOTE, STRING, read_scalar, read_string
from streamboost.kernels.wire.octets import byte, first_bytes, word

BRACE, BRACKET, COMMA, COLON = b"{[,:"
CLOSING = 2  # from an opening brace or bracket to its closing one
SPACES = sum(1 << each for each in b" \t\r\n")
MAX_DEPTH = 32
PADDING = 16  # bytes after the last object, which may be read
PARENT, KEY_START, KEY_SIZE = range(3)  # an array's item number n has no key, and the size ~n


class Cells(NamedTuple):
    """Zeroed. Cells are (fields, objects), with room for more fields than there are."""

    n_fields: Array  # int64 (1,), besides field 0
    fields: Array  # int64 (fields, 3)
    by_hash: Array  # int64: fields, in a power of two of places that they cannot fill
    kinds: Array  # uint16
    values: Array  # int64: a number's bits, a string's size once decoded, or how many members there are
    starts: Array  # int32: where the value's text begins
    stops: Array  # int32


@helper
def skip_spaces(data: Array, at: int) -> int:
    while byte(data, at) <= 32 and SPACES >> byte(data, at) & 1:
        at += 1
    return at


@helper
def find_field(data: Array, cells: Cells, parent: int, start: int, size: int) -> int:
    """It is added if it is new. 0 if there is no room for that."""
    hashed, at = u(parent << 32 ^ size) * u(0x9E3779B97F4A7C15), 0
    while at < size:
        hashed = (hashed ^ hashed >> u(32) ^ first_bytes(word(data, start + at), size - at)) * u(0x9E3779B97F4A7C15)
        at += 8
    place, fields = hashed >> u(40), cells.fields
    while True:
        place = (place + u(1)) & u(len(cells.by_hash) - 1)
        field = cells.by_hash[place]
        if not field:
            break
        if fields[u(field), PARENT] == parent and fields[u(field), KEY_SIZE] == size:
            known, at = fields[u(field), KEY_START], 0
            while at < size and not first_bytes(word(data, start + at) ^ word(data, known + at), size - at):
                at += 8
            if at >= size:
                return field
    field = cells.n_fields[0] + 1
    if field == len(fields):
        return 0
    cells.n_fields[0] = cells.by_hash[place] = field
    fields[field, PARENT], fields[field, KEY_START], fields[field, KEY_SIZE] = parent, start, size
    return field


@helper
def read_object(data: Array, at: int, cells: Cells, number: int) -> int:
    """The place after it and any spaces, or -1. Each turn reads one value, and moves on to the field of the next."""
    field = holder = depth = 0
    row, at = u(number), skip_spaces(data, at)
    if byte(data, at) != BRACE:
        return -1
    while True:
        if cells.kinds[u(field), row] >= OBJECT:  # a key's last value wins, but this one's members would stay
            return -1
        first, cells.starts[u(field), row] = byte(data, at), at
        if first == QUOTE:
            value, at = read_string(data, at + 1)
            kind = STRING * (value >= 0)
        elif first in (BRACE, BRACKET):
            holder, depth = field, depth + 1
            kind, value, at = (OBJECT if first == BRACE else ARRAY), 0, at + 1
        else:
            kind, value, at = read_scalar(data, at)
        if not kind or depth > MAX_DEPTH:
            return -1
        cells.kinds[u(field), row], cells.values[u(field), row], cells.stops[u(field), row] = kind, value, at
        at = skip_spaces(data, at)
        while byte(data, at) == CLOSING + (BRACE if cells.kinds[u(holder), row] == OBJECT else BRACKET):
            cells.stops[u(holder), row], at = at + 1, skip_spaces(data, at + 1)
            if not holder:
                return at
            holder, depth = cells.fields[u(holder), PARENT], depth - 1
        members = cells.values[u(holder), row]
        cells.values[u(holder), row] = members + 1
        if members:
            if byte(data, at) != COMMA:
                return -1
            at = skip_spaces(data, at + 1)
        key, size = at + 1, ~members
        if cells.kinds[u(holder), row] == OBJECT:
            if byte(data, at) != QUOTE:
                return -1
            size, at = read_string(data, key)
            if size < 0:
                return -1
            at = skip_spaces(data, at)
            if byte(data, at) != COLON:
                return -1
            at = skip_spaces(data, at + 1)
        field = find_field(data, cells, holder, key, size)
        if not field:
            return -1


@kernel
def read_objects(data: Array, starts: Array, sizes: Array, cells: Cells, is_read: Array) -> None:
    """Of those that `is_read` names, and it is left true where that worked. Strings in `data` are decoded in place."""
    for row in range(len(starts)):
        if is_read[row]:
            end = starts[row] + sizes[row]
            following, data[end] = data[end], np.uint8(0)  # which nothing reads past, so that nothing need count
            is_read[row] = read_object(data, starts[row], cells, row) == end
            data[end] = following
