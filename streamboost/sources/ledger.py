"""Which files have been read, and how far. A file is known by its content up to that point, not by its name."""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from streamboost.batch import Position

HEAD_BYTES = 4096
SPARE_ENTRIES = 10_000


@dataclass
class Prefix:
    """The first bytes of a file: how many, their checksum, and the very first of them."""

    size: int = 0
    crc: int = 0
    head: bytes = b""

    def extend(self, data: bytes | memoryview) -> None:
        self.head += data[: HEAD_BYTES - len(self.head)]
        self.size += len(data)
        self.crc = zlib.crc32(data, self.crc)

    @property
    def key(self) -> str:
        return f"{_digest(self.head)}:{self.size}:{self.crc:x}"


def _digest(head: bytes) -> str:
    return hashlib.blake2b(head, digest_size=8).hexdigest()


class Ledger:
    """From prefixes' keys to a number that the file's reader understands, least recently seen first."""

    def __init__(self, position: Position, n_files: int) -> None:
        self.entries: dict[str, int] = dict(position.get("files", []))
        self.capacity = SPARE_ENTRIES + 2 * n_files  # each file of this run may bring an old entry and a new one
        self.current: str | None = None
        self.sizes: dict[str, set[int]] = {}  # by digest of the head
        self.head_sizes: set[int] = set()
        for key in self.entries:
            self._index(key)

    def _index(self, key: str) -> None:
        digest, size, _ = key.split(":")
        self.sizes.setdefault(digest, set()).add(int(size))
        self.head_sizes.add(min(int(size), HEAD_BYTES))

    def longest_prefix(self, blocks: Iterable[bytes]) -> tuple[int, int, bool]:
        """The size and the number of the longest known prefix of these bytes, and whether it is all of them."""
        prefix, blocks, rest = Prefix(), iter(blocks), memoryview(b"")
        while len(rest) < HEAD_BYTES and (block := next(blocks, None)) is not None:
            rest = memoryview(bytes(rest) + block)
        head = bytes(rest[:HEAD_BYTES])
        sizes = {size for n in self.head_sizes if n <= len(head) for size in self.sizes.get(_digest(head[:n]), ())}
        known, number = 0, 0
        for size in sorted(sizes):
            while prefix.size < size and (rest := rest or memoryview(next(filter(None, blocks), b""))):
                wanted = size - prefix.size
                prefix.extend(rest[:wanted])
                rest = rest[wanted:]
            if prefix.size == size and (found := self.look_up(prefix.key)) is not None:
                known, number = size, found
        return known, number, 0 < known == prefix.size and not rest and not any(blocks)

    def look_up(self, key: str) -> int | None:
        if key in self.entries:
            self.entries[key] = self.entries.pop(key)
        return self.entries.get(key)

    def advance(self, key: str, number: int) -> None:
        """Move the current file's entry on. What an earlier run left stays, since a shorter copy may exist too."""
        if self.current:
            del self.entries[self.current]
        self.entries[key], self.current = number, key

    def next_file(self) -> None:
        if self.current:
            self._index(self.current)
        self.current = None

    @property
    def position(self) -> Position:
        """Pairs rather than a map, so that their order survives any way of storing JSON."""
        forgotten = max(0, len(self.entries) - self.capacity)
        return {"files": list(map(list, islice(self.entries.items(), forgotten, None)))} if self.entries else {}
