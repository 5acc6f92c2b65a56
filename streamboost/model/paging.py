"""Tables that are too large for memory, and a journal of their changes, which is how they are saved.

A table is a temporary file that is mapped as an array. Its journal begins with all its rows, and each save adds those
that have changed since, so a save takes time for what has happened and none for what merely waits.
"""

import io
import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, plain, require, restore
from streamboost.storage.attachments import Attachment, new_file
from streamboost.storage.model_file import Contents, from_file, to_chunks

CHUNK_ROWS = 2**17  # that are in memory at once
SIZE = struct.Struct("<Q")


def paged_zeros(size: int, dtype: np.dtype, folder: Path | None) -> np.ndarray:
    file, n_bytes = new_file(folder), max(size, 1) * dtype.itemsize
    os.truncate(file.descriptor, n_bytes)
    if hasattr(os, "posix_fallocate"):  # or a full disk would be a bus error, and no OSError
        os.posix_fallocate(file.descriptor, 0, n_bytes)
    return np.ndarray(size, dtype, mmap.mmap(file.descriptor, n_bytes))


def page_out(table: np.ndarray) -> None:
    """Leave its pages to the system's cache, which can write them out."""
    if isinstance(table.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):  # Windows lacks it
        table.base.madvise(mmap.MADV_DONTNEED)


def chunks(table: np.ndarray, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """The first `size` rows as views, each with its place."""
    for start in range(0, size, CHUNK_ROWS):
        yield start, table[start : min(start + CHUNK_ROWS, size)]
        page_out(table)


def record_changes(journal: Attachment, name: str, table: np.ndarray, changed: np.ndarray) -> Attachment:
    for start in range(0, len(changed), CHUNK_ROWS):
        if len(places := start + np.flatnonzero(changed[start : start + CHUNK_ROWS])):
            block = b"".join(to_chunks(Contents({"table": name}, plain({"places": places, "rows": table[places]}))))
            journal = journal.extended(SIZE.pack(len(block)) + block)
            page_out(table)
    return journal


def replay_changes(journal: Attachment, tables: Mapping[str, np.ndarray]) -> None:
    """Rows past the end of a table have since left it."""
    offset = 0
    while offset < journal.size:
        (size,) = SIZE.unpack(journal.read(offset, SIZE.size))
        block = from_file(io.BytesIO(journal.read(offset + SIZE.size, size)), size)
        require(block.header.get("table") in list(tables), "its journal names no table")
        table, n_rows = tables[str(block.header["table"])], length_of(block.arrays, "places", 1)
        changes: Arrays = {"places": np.zeros(n_rows, np.int64), "rows": np.zeros(n_rows, table.dtype)}
        restore(changes, block.arrays, unbounded=tuple(block.arrays))
        is_inside = (changes["places"] >= 0) & (changes["places"] < len(table))
        table[changes["places"][is_inside]] = changes["rows"][is_inside]
        page_out(table)
        offset += SIZE.size + size
