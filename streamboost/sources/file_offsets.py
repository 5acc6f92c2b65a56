"""Which files have been read, and how far. A file is known by its bytes up to that point, or else by its rows."""

import hashlib
import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from streamboost.encoding.fields import folded
from streamboost.sources.batch import Batch, Position
from streamboost.sources.sketches import EDGE_ROWS, Sketch, SketchIndex, first_rows, name_checksum, without

log = logging.getLogger("streamboost")

HEAD_BYTES = 4096
SPARE_ENTRIES, SPARE_SKETCHES = 10_000, 1_000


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


class FileOffsets:
    """From prefixes' keys to a number that the file's reader understands, least recently seen first."""

    def __init__(self, position: Position, n_files: int, late: Iterable[str] = ()) -> None:
        """A later export may fill in the `late` columns, so rows are known without them: by the same ones for ever."""
        self.late = sorted(set(map(folded, late)))
        self.unhashed = position.get("unhashed", []) if position.get("sketches") else self.late
        self.entries: dict[str, int] = dict(position.get("files", []))
        self.capacity = SPARE_ENTRIES + 2 * n_files  # each file of this run may bring an old entry and a new one
        self.sketches, self.sketch_capacity = SketchIndex(dict(position.get("sketches", []))), SPARE_SKETCHES + n_files
        self.objects: dict[str, int] = dict.fromkeys(position.get("objects", []), 0)  # remote files that are finished
        self.tables: dict[str, list] = dict(position.get("tables", {}))  # a Delta table's cursor, by its id
        self.current: str | None = None
        self.begin_file("", lambda _: iter(()))
        self.in_partition: dict[str, str] = {}  # from a prefix's key to one that has it with a partition
        self.sizes: dict[str, set[int]] = {}  # by digest of the head
        self.head_sizes: set[int] = set()
        for key in self.entries:
            self._index(key)

    def begin_file(self, name: str, reread: Callable[[int], Iterator[Batch]], partition: object = ()) -> None:
        """`reread` gives the file's rows from the start, in batches of a given size."""
        self.name, self.reread = name, lambda size: (without(each, self.unhashed) for each in reread(size))
        self.partition = f":{zlib.crc32(ascii(partition).encode()):x}" if partition else ""
        self.sketch = Sketch(name_checksum(name))
        self.sketch_key: str | None = None  # of the sketch that this file's replaces
        self.rows_to_skip = 0

    def _index(self, key: str) -> None:
        digest, size, _, *partition = key.split(":")
        if partition:
            self.in_partition[key.rpartition(":")[0]] = key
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
            if prefix.size == size and (found := self._look_up(entry := self._entry_for(prefix.key))) is not None:
                known, number, key = size, found, entry
        if 0 < known == prefix.size and not rest and not any(blocks):
            return known, number, True
        return (known, number, False) if self._goes_on_from(key, known) else (0, 0, False)

    def _entry_for(self, key: str) -> str:
        """Equal text in another partition is other records. A file that is named on its own may be of any."""
        if self.partition:
            return key + self.partition if key + self.partition in self.entries else key
        return key if key in self.entries else self.in_partition.get(key, key)

    def has_finished(self, stamp: str) -> bool:
        """Whether a remote file was read to its end with this name, tag and time, so that it need not be fetched."""
        if is_known := _digest(stamp.encode()) in self.objects:
            self.finish(stamp)
        return is_known

    def finish(self, stamp: str) -> None:
        key = _digest(stamp.encode())
        self.objects[key] = self.objects.pop(key, 0)

    def rows_done(self, key: str, n_rows: int) -> int:
        """Of a file that is known by all of its bytes."""
        done = self._look_up(key) or 0
        return done if done == n_rows or self._goes_on_from(key if done else None, done) else 0

    def _goes_on_from(self, key: str | None, max_rows: int) -> bool:
        """False if the file is an earlier one exported again. It is then read from its start, and `take` skips rows."""
        texts = self.sketches.texts
        if key in texts:
            self.sketch, self.sketch_key = replace(Sketch.from_text(texts[key]), name=self.sketch.name), key
        elif key or texts:
            head = first_rows(self.reread(2 * EDGE_ROWS))
            for candidate in self.sketches.candidates(self.name, head):
                if known := Sketch.from_text(texts[candidate]).rows_known(self.name, head, self.reread(2**14)):
                    message = "%s is a file that has been learned, exported again, so its first %s rows are skipped%s"
                    log.warning(message, self.name, f"{known:,}", ", but for their new labels" * bool(self.late))
                    self.rows_to_skip, self.sketch_key = known, candidate
                    return False
            if key:  # its sketch was never made, or is forgotten
                self.sketch = Sketch(self.sketch.name, max_rows, head[:EDGE_ROWS])
        return True

    def take(self, batch: Batch) -> Iterator[Batch]:
        """What is new of the batch that the reader has just advanced past. A position is only valid with that.

        If there are late columns, the rows that are known come first.
        """
        self.sketch.extend(without(batch, self.unhashed))
        skipped = min(self.rows_to_skip, batch.size)
        self.rows_to_skip -= skipped
        if skipped and self.late:
            yield replace(batch.slice(0, skipped), rejected=[], is_known=True)
        if self.rows_to_skip:
            return
        if self.current:
            self.sketches.texts.pop(self.sketch_key or "", None)
            self.sketches.texts[self.current], self.sketch_key = self.sketch.to_text(), self.current
        yield batch.slice(skipped, batch.size)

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
        position: Position = {"files": files, "sketches": sketches} if files else {}
        if files and self.unhashed:
            position["unhashed"] = self.unhashed
        if self.objects:
            position["objects"] = list(self.objects)[-self.capacity :]
        if self.tables:
            position["tables"] = dict(self.tables)
        return position


def _latest(entries: Mapping[str, object], count: int) -> list[list[object]]:
    return list(map(list, islice(entries.items(), max(0, len(entries) - count), None)))
