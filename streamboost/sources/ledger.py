"""Which files have been read, and how far. A file is known by its bytes up to that point, or else by its rows."""

import hashlib
import logging
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from streamboost.sources.batch import Batch, Position
from streamboost.sources.exports import EDGE_ROWS, Sketch, first_rows, name_checksum
from streamboost.sources.slicing import slice_batch

log = logging.getLogger("streamboost")

HEAD_BYTES = 4096
SPARE_ENTRIES, SPARE_SKETCHES = 10_000, 1_000
MAX_SUSPECTS = 3  # sketches that one file is compared with, since each may take a pass over it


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


class Sketches:
    """As text, by the key of the longest prefix that was read, least recently seen first."""

    def __init__(self, texts: dict[str, str]) -> None:
        self.texts = texts
        self.unindexed = list(texts)
        self.by_name: dict[int, str] = {}
        self.by_landmark: dict[int, dict[bytes, list[str]]] = {}  # by its length

    def suspects(self, name: str, head: np.ndarray) -> list[str]:
        """The keys of the files that share the most landmarks with these first rows, and of the last of this name."""
        for key in filter(self.texts.__contains__, self.unindexed):
            sketch = Sketch.from_text(self.texts[key])
            self.by_name[sketch.name] = key
            for landmark in sketch.landmarks():
                self.by_landmark.setdefault(len(landmark), {}).setdefault(landmark, []).append(key)
        self.unindexed, data = [], head.tobytes()
        votes = Counter(
            key
            for size, landmarks in self.by_landmark.items()
            for run in dict.fromkeys(data[at : at + size] for at in range(0, len(data), head.itemsize))
            for key in landmarks.get(run, ())[::-1][:MAX_SUSPECTS]
        )
        keys = [*(key for key, _ in votes.most_common(MAX_SUSPECTS)), self.by_name.get(name_checksum(name))]
        return [key for key in dict.fromkeys(keys) if key in self.texts]


class Ledger:
    """From prefixes' keys to a number that the file's reader understands, least recently seen first."""

    def __init__(self, position: Position, n_files: int) -> None:
        self.entries: dict[str, int] = dict(position.get("files", []))
        self.capacity = SPARE_ENTRIES + 2 * n_files  # each file of this run may bring an old entry and a new one
        self.sketches, self.sketch_capacity = Sketches(dict(position.get("sketches", []))), SPARE_SKETCHES + n_files
        self.current: str | None = None
        self.begin_file("", lambda _: iter(()))
        self.sizes: dict[str, set[int]] = {}  # by digest of the head
        self.head_sizes: set[int] = set()
        for key in self.entries:
            self._index(key)

    def begin_file(self, name: str, reread: Callable[[int], Iterator[Batch]]) -> None:
        """`reread` gives the file's rows from the start, in batches of a given size."""
        self.name, self.reread = name, reread
        self.sketch = Sketch(name_checksum(name))
        self.sketch_key: str | None = None  # of the sketch that this file's replaces
        self.rows_to_skip = 0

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
        known, number, key = 0, 0, None
        for size in sorted(sizes):
            while prefix.size < size and (rest := rest or memoryview(next(filter(None, blocks), b""))):
                wanted = size - prefix.size
                prefix.extend(rest[:wanted])
                rest = rest[wanted:]
            if prefix.size == size and (found := self._look_up(prefix.key)) is not None:
                known, number, key = size, found, prefix.key
        if 0 < known == prefix.size and not rest and not any(blocks):
            return known, number, True
        return (known, number, False) if self._goes_on_from(key, known) else (0, 0, False)

    def rows_done(self, key: str, n_rows: int) -> int:
        """Of a file that is known by all of its bytes."""
        done = self._look_up(key) or 0
        return done if done == n_rows or self._goes_on_from(key if done else None, done) else 0

    def _goes_on_from(self, key: str | None, most_rows: int) -> bool:
        """False if the file is an earlier one exported again. It is then read from its start, and `take` skips rows."""
        texts = self.sketches.texts
        if key in texts:
            self.sketch, self.sketch_key = replace(Sketch.from_text(texts[key]), name=self.sketch.name), key
        elif key or texts:
            head = first_rows(self.reread(2 * EDGE_ROWS))
            for suspect in self.sketches.suspects(self.name, head):
                if known := Sketch.from_text(texts[suspect]).rows_known(self.name, head, self.reread(2**14)):
                    message = "%s is a file that has been learned, exported again, so its first %s rows are skipped"
                    log.warning(message, self.name, f"{known:,}")
                    self.rows_to_skip, self.sketch_key = known, suspect
                    return False
            if key:  # its sketch was never made, or is forgotten
                self.sketch = Sketch(self.sketch.name, most_rows, head[:EDGE_ROWS])
        return True

    def take(self, batch: Batch) -> Batch | None:
        """What is new of the batch that the reader has just advanced past. A position is only valid with that."""
        self.sketch.extend(batch)
        skipped = min(self.rows_to_skip, batch.size)
        self.rows_to_skip -= skipped
        if self.rows_to_skip:
            return None
        self._keep_sketch()
        return slice_batch(batch, skipped, batch.size)

    def _keep_sketch(self) -> None:
        if self.current:
            self.sketches.texts.pop(self.sketch_key or "", None)
            self.sketches.texts[self.current], self.sketch_key = self.sketch.to_text(), self.current

    def _look_up(self, key: str) -> int | None:
        if key in self.sketches.texts:
            self.sketches.texts[key] = self.sketches.texts.pop(key)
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
            self.sketches.unindexed.append(self.current)
        self.current = None

    @property
    def position(self) -> Position:
        """Pairs rather than a map, so that their order survives any way of storing JSON."""
        files, sketches = _latest(self.entries, self.capacity), _latest(self.sketches.texts, self.sketch_capacity)
        return {"files": files, "sketches": sketches} if files else {}


def _latest(entries: dict[str, Any], count: int) -> list[list[Any]]:
    return list(map(list, islice(entries.items(), max(0, len(entries) - count), None)))
