"""Many messages as one buffer and an index into it, since an object for each would cost more than learning it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from kafka import TopicPartition
from kafka.record.util import decode_varint

from streamboost.kernels.wire.records import HEADERS, KEY, N_COLUMNS, OFFSET, SOURCE, TIMESTAMP, VALUE

Headers = Sequence[tuple[str, bytes | None]]
PARTS = slice(KEY, HEADERS + 1, 2)  # the columns that say where a key, a value and headers start
NEVER = 2**63 - 1


class Message(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass(frozen=True, eq=False)
class Messages:
    data: np.ndarray  # uint8
    index: np.ndarray  # int64 (messages, N_COLUMNS), as `kernels.wire.records` lays it out
    sources: Sequence[TopicPartition] = ()  # what the column SOURCE refers to

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> "Messages":
        return Messages(self.data, self.index[rows], self.sources)

    def __iter__(self) -> Iterator[Message]:
        columns = self.offsets.tolist(), self.timestamps.tolist(), self.parts(KEY), self.parts(VALUE)
        return map(Message, *columns, map(read_headers, self.parts(HEADERS)))

    @property
    def offsets(self) -> np.ndarray:
        return self.index[:, OFFSET]

    @property
    def timestamps(self) -> np.ndarray:
        return self.index[:, TIMESTAMP]

    @property
    def sizes(self) -> np.ndarray:
        """Of the values. A tombstone's is -1."""
        return self.index[:, VALUE + 1]

    @property
    def seconds(self) -> np.ndarray:
        """The protocol's −1, for a message that has no timestamp, is NaN."""
        return np.where(self.timestamps < 0, np.nan, self.timestamps / 1000)

    @property
    def values(self) -> list[bytes]:
        """A tombstone's is empty."""
        return [each or b"" for each in self.parts(VALUE)]

    def parts(self, column: int) -> list[bytes | None]:
        """Each message's KEY, VALUE or HEADERS."""
        starts, sizes, view = self.index[:, column], self.index[:, column + 1], self.data.data
        if (sizes < 0).all():
            return [None] * len(self)
        pieces = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return [view[start:stop].tobytes() if start <= stop else None for start, stop in pieces]

    def by_source(self, values: Sequence[object]) -> np.ndarray:
        """For each message, the value that belongs to its partition."""
        return np.array(values, object)[self.index[:, SOURCE]]

    def first_offsets(self) -> dict[TopicPartition, int]:
        np.minimum.at(firsts := np.full(len(self.sources), NEVER), self.index[:, SOURCE], self.offsets)
        return {source: first for source, first in zip(self.sources, firsts.tolist(), strict=True) if first < NEVER}


NO_MESSAGES = Messages(np.empty(0, np.uint8), np.empty((0, N_COLUMNS), np.int64))


def join(parts: Sequence[Messages]) -> Messages:
    """One after another. Only the stretch of each buffer that its messages use is kept."""
    if len(parts := list(filter(None, parts))) < 2:
        return parts[0] if parts else NO_MESSAGES
    index, row, size = np.concatenate([each.index for each in parts]), 0, 0
    stretches, sources = [], dict[TopicPartition, int]()
    for part in parts:
        own = index[row : row + len(part)]
        start, stop = own[:, KEY].min(), (own[:, HEADERS] + own[:, HEADERS + 1]).max()
        stretches.append(part.data[start:stop])
        own[:, PARTS] += size - start
        own[:, SOURCE] = np.array([sources.setdefault(each, len(sources)) for each in part.sources])[own[:, SOURCE]]
        row, size = row + len(part), size + stop - start
    return Messages(np.concatenate(stretches), index, list(sources))


def pack(keys: Sequence[bytes | None], values: Sequence[bytes | None]) -> Messages:
    """Without headers. The caller fills in any other columns."""
    pieces: list[bytes | None] = [None] * (2 * len(keys))
    pieces[::2], pieces[1::2] = keys, values
    sizes = np.array([-1 if each is None else len(each) for each in pieces], np.int64)
    index, ends = np.zeros((len(keys), N_COLUMNS), np.int64), np.cumsum(np.maximum(sizes, 0))
    index[:, KEY + 1], index[:, VALUE + 1] = sizes[::2], sizes[1::2]
    index[1:, KEY], index[:, VALUE], index[:, HEADERS] = ends[1:-1:2], ends[::2], ends[1::2]
    return Messages(np.frombuffer(bytearray().join(filter(None, pieces)), np.uint8), index)


def read_headers(data: bytes | None) -> Headers:
    """Their number, and then the size and the bytes of each name and each value."""
    if not data or data == b"\0":
        return ()
    (count, at), pieces = decode_varint(data, 0), []
    for _ in range(2 * count):
        size, at = decode_varint(data, at)
        pieces.append(None if size < 0 else data[at : at + size])
        at += max(size, 0)
    names = ((each or b"").decode(errors="replace") for each in pieces[::2])
    return list(zip(names, pieces[1::2], strict=True))
