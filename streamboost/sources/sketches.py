"""Knows a file that was exported again, though its bytes differ, by the first and last rows that were read.

    read before   a b c d e f g h          the sketch keeps a b c ... f g h, and the count
    now           a B c d e f g h i j      both ends are there, about as far apart as they were: go on from i
                  a b c d e X Y Z          the first rows are there and the last are not: ambiguous, so stop
                  k l m n                  a new file

Rows count as evidence by how unusual they are, since rows of few distinct values match by chance.
"""

import base64
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from difflib import Match, SequenceMatcher
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamboost.aliases import Column
from streamboost.encoding.arrow import parse_numbers, split
from streamboost.encoding.columns import FieldValues, to_list
from streamboost.encoding.fields import folded
from streamboost.encoding.values import NUMBER, category_hash, to_text
from streamboost.errors import InputError
from streamboost.explain.wording import counted
from streamboost.sources.batch import Batch

EDGE_ROWS = 64  # kept from each end of a file
EVIDENCE_BITS = 32  # in a run of equal rows that is no coincidence
SAME_SHARE = 0.75  # of an end's rows, for it to count as found
MAX_EDITS = 4  # rows that may be changed at the two ends, or inserted, in a file that is passed over without asking
MAX_CANDIDATES = 3  # sketches that one file is compared with, since each may take a pass over it
# Text that is no number and is its own name: an ISO time, or a code with a digit and a letter that is no exponent's.
TIME_OR_CODE = r"^([1-9]\d{3}-\d\d-\d\d([ T][!-~]+)?|[\w-]*([a-df-zA-DF-Z][\w-]*\d|\d[\w-]*[a-df-zA-DF-Z])[\w-]*)$"
HASH = np.dtype("<u2")
NO_ROWS = np.empty(0, HASH)


def without(batch: Batch, folded_names: Collection[str]) -> Batch:
    return replace(
        batch, columns={name: each for name, each in batch.columns.items() if folded(name) not in folded_names}
    )


def hash_rows(batch: Batch) -> np.ndarray:
    return long_hashes(batch, dropped_bits=12).astype(HASH)  # programs that read and write floats differ in those


def long_hashes(batch: Batch, dropped_bits: int = 0) -> np.ndarray:
    """The same in any format, order and spelling of columns, and for 1, 1.0 and "1.00". A blank counts for nothing."""
    # Reading a column has a fixed cost, so short ones of one type are read together.
    groups: dict[object, list[str]] = defaultdict(list)
    for name, column in batch.columns.items():
        groups[name if batch.size > 2 * EDGE_ROWS else column.type if batch.has_header else None].append(name)
    sums = np.zeros(batch.size, np.uint64)
    for names in groups.values():
        columns = [batch.columns[name] for name in names]
        joined = pa.concat_arrays(columns) if batch.has_header else [*chain(*(to_list(each, 0) for each in columns))]
        values = _read(joined).reshape(len(names), batch.size)
        bits = (values + 0.0).view(np.uint64) + np.uint64(2**dropped_bits // 2) >> np.uint64(dropped_bits)
        bits ^= np.array([[int(category_hash(f"{folded(name)}="))] for name in names], np.uint64) << np.uint64(32)
        for _ in range(2):
            bits *= np.uint64(0x9E3779B97F4A7C15)
            bits ^= bits >> np.uint64(32)
        sums += bits.sum(axis=0, where=values == values, initial=0)
    return sums


def _read(column: Column) -> np.ndarray:
    """Numbers as they are, and a checksum of anything else. Times and ids differ in every row, so they go in bulk."""
    values = (cells := FieldValues(column)).values
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        texts = values.astype("M8[s]").astype("S").tolist()
        return np.where(values == values, [zlib.crc32(each.removesuffix(b"T00:00:00")) for each in texts], np.nan)
    if not isinstance(values, pa.Array) or parse_numbers(values) is not None:
        return _read_each(cells)
    is_plain, plain, others = split(values, pc.match_substring_regex(values, TIME_OR_CODE))
    numbers = np.empty(len(values))
    numbers[is_plain] = list(map(zlib.crc32, plain.cast(pa.binary()).to_pylist()))
    numbers[~is_plain] = _read_each(FieldValues(others))
    return numbers


def _read_each(cells: FieldValues) -> np.ndarray:
    numbers, mismatches, _ = cells.read(NUMBER)
    numbers = numbers.astype(float)
    if len(mismatches):
        values, indexes = cells.distinct()
        needed, places = np.unique(indexes[mismatches], return_inverse=True)
        numbers[mismatches] = np.array([category_hash(to_text(values[index])) for index in needed.tolist()])[places]
    return numbers


@dataclass
class Sketch:
    """Of the rows of one file that have been read."""

    name: int  # a checksum
    rows: int = 0
    head: np.ndarray = field(default_factory=NO_ROWS.copy)
    tail: np.ndarray = field(default_factory=NO_ROWS.copy)

    def extend(self, batch: Batch) -> None:
        if not batch.size:
            return
        last = hash_rows(batch.slice(max(0, batch.size - EDGE_ROWS), batch.size))
        if (wanted := EDGE_ROWS - len(self.head)) and self.rows == len(self.head):
            first = last if len(last) == batch.size else hash_rows(batch.slice(0, wanted))
            self.head = np.concatenate([self.head, first[:wanted]])
        self.tail = np.concatenate([self.tail, last])[-EDGE_ROWS:]
        self.rows += batch.size

    def to_text(self) -> str:
        ends = (base64.b64encode(each.tobytes()).decode() for each in (self.head, self.tail))
        return ":".join([f"{self.name:x}", str(self.rows), *ends])

    @classmethod
    def from_text(cls, text: str) -> "Sketch":
        name, rows, *ends = text.split(":")
        return cls(int(name, 16), int(rows), *(np.frombuffer(base64.b64decode(each), HASH) for each in ends))

    def landmarks(self) -> Iterator[bytes]:
        """The first rows, cut into runs that are each too unusual to come by chance."""
        start, total = 0, 0.0
        for stop, bits in enumerate(_surprise(self.head).tolist(), 1):
            if (total := total + bits) >= EVIDENCE_BITS:
                yield self.head[start:stop].tobytes()
                start, total = stop, 0.0

    def rows_known(self, name: str, head: np.ndarray, batches: Iterable[Batch]) -> int:
        """How many rows of a file that begins with `head` come before what is new. 0 if it is another file."""
        first_rows = _align(self.head, head)
        has_head = _is_found(self.head, first_rows)
        if not has_head and self.name != name_checksum(name):
            return 0
        end, last_rows, is_unique = self._find_tail(batches, may_fail=not has_head)
        if not is_unique and not (has_head and first_rows[0].a == first_rows[0].b):
            return 0  # rows that come round in a cycle are found anywhere
        if not _is_found(self.tail, last_rows, EVIDENCE_BITS * (1 if has_head else 2)):
            if has_head:
                raise _ambiguous(
                    name, "begins like a file that has been learned, but its last rows are gone or changed"
                )
            return 0
        if end > self.rows + MAX_EDITS:
            raise _ambiguous(
                name, f"is a file that has been learned, with {counted(end - self.rows, 'rows')} put in before its end"
            )
        changed = len(self.tail) - sum(each.size for each in last_rows)
        if has_head and self.rows > EDGE_ROWS:
            changed += len(self.head) - sum(each.size for each in first_rows)
        if changed > MAX_EDITS or (not has_head and end >= self.rows):  # else its oldest rows have been dropped
            raise _ambiguous(name, "is much like a file that has been learned, but many of its rows differ")
        return end

    def _find_tail(self, batches: Iterable[Batch], may_fail: bool) -> tuple[int, list[Match], bool]:
        """Where the last rows now end, by their most telling unbroken run, how they match, and if only there."""
        size, bits = len(self.tail), _surprise(self.tail).astype(np.float32)
        best, best_end, around = (EVIDENCE_BITS - 1.0, 0), 0, NO_ROWS
        places: Counter[float] = Counter()  # by the evidence there
        # Padded with a value that is no hash, so that the rows may overhang either end of the file.
        padding, end = np.full(size + MAX_EDITS, -1, np.int32), -MAX_EDITS
        rows, width = np.concatenate([padding, padding[:MAX_EDITS]]), size + 2 * MAX_EDITS
        for hashes in chain(_hashes(batches, 2 * self.rows + size if may_fail else None), [padding]):
            rows = np.concatenate([rows[1 - width :], hashes])
            run, longest = np.zeros((2, len(hashes)), np.float32)
            for at, value in enumerate(self.tail.tolist()):
                run = (run + bits[at]) * (rows[MAX_EDITS + at :][: len(hashes)] == value)
                np.maximum(longest, run, out=longest)
            ends = end + 1 + np.flatnonzero(longest == longest.max())
            places[float(longest.max())] += len(ends)
            nearest = int(ends[np.abs(ends - self.rows).argmin()])
            if (score := (float(longest.max()), -abs(nearest - self.rows))) > best:
                best, best_end, around = score, nearest, rows[nearest - end - 1 :][:width]
            end += len(hashes)
        if not len(around):
            return 0, [], True
        matches, is_unique = _align(self.tail, around), places[best[0]] == 1
        if len(same := np.flatnonzero(around[MAX_EDITS:-MAX_EDITS] == self.tail)) >= size - 1:
            return best_end - (size - 1 - int(same[-1])), matches, is_unique
        # A last row that differs may as well be a new one, so what is known ends with the last row that is the same.
        return best_end - size - MAX_EDITS + matches[-1].b + matches[-1].size, matches, is_unique


class SketchIndex:
    """As text, by the key of the longest prefix that was read, least recently seen first."""

    def __init__(self, texts: dict[str, str]) -> None:
        self.texts = texts
        self.unindexed = list(texts)
        self.by_name: dict[int, str] = {}
        self.by_landmark: dict[int, dict[bytes, list[str]]] = {}  # by its length

    def candidates(self, name: str, head: np.ndarray) -> list[str]:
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
            for key in landmarks.get(run, ())[::-1][:MAX_CANDIDATES]
        )
        keys = [*(key for key, _ in votes.most_common(MAX_CANDIDATES)), self.by_name.get(name_checksum(name))]
        return [key for key in dict.fromkeys(keys) if key in self.texts]


def name_checksum(name: str) -> int:
    return zlib.crc32(ascii(name).encode())


def first_rows(batches: Iterable[Batch]) -> np.ndarray:
    """Enough of them to hold a sketch's head, though some were inserted."""
    return np.concatenate([NO_ROWS, *_hashes(batches, 2 * EDGE_ROWS)])[: 2 * EDGE_ROWS]


def _hashes(batches: Iterable[Batch], enough: int | None) -> Iterator[np.ndarray]:
    """With `enough`, this is only a look, and a fault in the file is left for the main pass to report."""
    count = 0
    try:
        for batch in batches:
            if batch.size:
                yield hash_rows(batch)
            if enough and (count := count + batch.size) >= enough:
                return
    except InputError:
        if not enough:
            raise


def _surprise(rows: np.ndarray) -> np.ndarray:
    """In bits. A row that repeats the one before it has none, as in a sorted file."""
    _, kinds, counts = np.unique(rows, return_inverse=True, return_counts=True)
    scale = 2 if len(counts) == len(rows) else 1  # for n rows to differ, there are likely to be n² kinds
    return scale * np.log2(len(rows) / counts[kinds]) * (np.diff(rows.astype(int), prepend=-1) != 0)


def _align(known: np.ndarray, rows: np.ndarray) -> list[Match]:
    return SequenceMatcher(None, known.tolist(), rows.tolist(), autojunk=False).get_matching_blocks()[:-1]


def _is_found(known: np.ndarray, matches: list[Match], min_bits: int = EVIDENCE_BITS) -> bool:
    """Most of the rows are there, and among them is a run that is no coincidence."""
    bits = _surprise(known)
    is_telling = any(bits[each.a : each.a + each.size].sum() >= min_bits for each in matches)
    return is_telling and sum(each.size for each in matches) >= SAME_SHARE * len(known)


def _ambiguous(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} {cause}, so which of its rows are new is unclear. Give a file of only the new rows in its place; "
        f"or, to learn all of it, pass it on standard input, as in: streamboost replay - --model MODEL < {name}"
    )
