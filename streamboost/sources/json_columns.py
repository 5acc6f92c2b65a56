"""Many JSON objects in one buffer, to columns. The values are those of `parse_record`, without an object for each."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from streamboost.aliases import Column
from streamboost.encoding.json_column import JsonColumn, decode_all
from streamboost.kernels.wire.json_objects import PADDING, Cells, read_objects
from streamboost.kernels.wire.json_values import ARRAY, BOOLEAN, FLOAT, INTEGER, LONG_FLOAT, NULL, OBJECT, STRING
from streamboost.kernels.wire.octets import gather

MIN_FIELDS, MAX_FIELDS = 256, 2**14  # within these, there is room for as many as an object has bytes


def gathered(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, kind: pa.DataType, is_valid: np.ndarray
) -> pa.Array:
    """Pieces of `data`, as an array of text or bytes."""
    sizes, offsets = np.where(is_valid, sizes, 0).astype(np.int64, copy=False), np.zeros(len(starts) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    gather(data, starts.astype(np.int64), sizes, joined := np.empty(offsets[-1], np.uint8))
    return from_buffers(kind, is_valid, offsets, joined)


def from_buffers(kind: pa.DataType, is_valid: np.ndarray, *buffers: np.ndarray) -> pa.Array:
    """Unlike `pa.array`, this does not import pandas, which is slow."""
    validity = None if is_valid.all() else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(is_valid), [validity, *map(pa.py_buffer, buffers)])


class JsonTable:
    """`is_read` says which objects the kernel could read. Only if that is all of them are there `columns`."""

    def __init__(self, data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, max_bytes: int) -> None:
        self.raw, self.decoded = data, np.concatenate([data, np.zeros(PADDING, np.uint8)])
        room = min(max(MIN_FIELDS, int(sizes.mean())), MAX_FIELDS)
        shape = room, len(starts) | 31  # rows of cells that are a power of two apart would share the cache's lines
        self.cells = Cells(
            np.zeros(1, np.int64),
            np.zeros((room, 3), np.int64),
            np.zeros(2 << room.bit_length(), np.int64),
            np.zeros(shape, np.uint16),
            *(np.empty(shape, dtype) for dtype in (np.int64, np.int32, np.int32)),
        )
        self.is_read = sizes <= max_bytes
        read_objects(self.decoded, starts, sizes, self.cells, self.is_read)

    def columns(self) -> dict[str, Column]:
        used = np.s_[: self.cells.n_fields[0] + 1, : len(self.is_read)]
        self.kinds, self.values, self.starts, self.stops = (each[used] for each in self.cells[3:])
        if (is_long := self.kinds == LONG_FLOAT).any():
            pieces = zip(self.starts[is_long].tolist(), self.stops[is_long].tolist(), strict=True)
            self.values.view(float)[is_long] = [float(self.raw[start:stop].tobytes()) for start, stop in pieces]
            self.kinds[is_long] = FLOAT
        self.is_valid, self.held = self.kinds > NULL, np.bitwise_or.reduce(self.kinds, axis=1).tolist()
        self.members: defaultdict[int, dict[str | int, int]] = defaultdict(dict)
        for field, (parent, start, size) in enumerate(self.cells.fields[used[0]].tolist()[1:], 1):
            self.members[parent][self.decoded[start : start + size].tobytes().decode() if size >= 0 else ~size] = field
        return {str(key): self._column(field) for key, field in self.members[0].items()}

    def _column(self, field: int) -> Column:
        """`held` has a bit for each kind of value in the field. One plain kind makes an Arrow array."""
        held, values, is_valid = self.held[field] & ~NULL, self.values[field], self.is_valid[field]
        if held == STRING:
            return gathered(self.decoded, self.starts[field] + 1, values, pa.string(), is_valid)
        if held == BOOLEAN:
            return from_buffers(pa.bool_(), is_valid, np.packbits(values != 0, bitorder="little"))
        if held in (INTEGER, FLOAT):
            return from_buffers(pa.int64() if held == INTEGER else pa.float64(), is_valid, values.copy())
        texts = gathered(self.raw, self.starts[field], self.stops[field] - self.starts[field], pa.binary(), is_valid)
        if held == INTEGER | FLOAT:  # as JavaScript and Go write floats
            is_whole = self.kinds[field] == INTEGER
            if not (is_whole & ((values > 2**53) | (values < -(2**53)))).any():  # ids must stay exact
                numbers = np.where(is_whole, values, values.view(float))
                return JsonColumn(texts, from_buffers(pa.float64(), is_valid, numbers), {})
        elif held and not held & ~(OBJECT | ARRAY):
            members = {key: self._column(member) for key, member in self.members[field].items()}
            inner = (self.held[at] for key, at in self.members[field].items() if isinstance(members[key], list))
            if not any(each & (OBJECT | ARRAY) for each in inner):
                return JsonColumn(texts, None, members)
        return decode_all(texts)
