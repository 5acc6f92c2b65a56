"""Reads one file of typed columns into batches: Parquet or one of its row groups, Arrow IPC, or Feather."""

import base64
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamboost.errors import InputError
from streamboost.sources.batch import Batch, Origin
from streamboost.sources.blocks import Unreadable
from streamboost.sources.file_offsets import FileOffsets, Prefix
from streamboost.sources.input_file import InputFile

MAX_BATCH_CELLS = 2**22

Rows = Iterator[tuple[int, pa.RecordBatch]]  # each with the number of the file's rows that precede it


class ParquetFormat:
    NAME, MAGIC, SUFFIXES = "Parquet", (b"PAR1\x15", b"PAR1\0"), (".parquet", ".pq")

    def __init__(self, stored: IO[bytes], file: InputFile) -> None:
        is_far = isinstance(stored, pa.NativeFile)  # where each read is a request, so they are few and large
        self.parquet = pq.ParquetFile(
            stored, pre_buffer=is_far, buffer_size=0 if is_far else 2**16, page_checksum_verification=True
        )
        self.row_group, self.names = file.row_group, self.parquet.schema_arrow.names
        self.n_rows, self.width = self.parquet.metadata.num_rows, self.parquet.metadata.num_columns

    def rows(self, done: int, batch_rows: int) -> Rows:
        metadata, end, categorical = self.parquet.metadata, 0, self._categorical_columns()
        for group in range(metadata.num_row_groups):
            row, end = end, end + metadata.row_group(group).num_rows
            if end <= done or self.row_group not in (None, group):
                continue
            for rows in self.parquet.iter_batches(batch_rows, [group], use_threads=False):
                for at in (at for at, name in enumerate(self.names) if name in categorical):
                    rows = rows.set_column(at, self.names[at], rows.column(at).dictionary_encode())
                yield row, rows
                row += len(rows)

    def _categorical_columns(self) -> set[str]:
        """Those that the writer's schema calls so. Arrow restores the type only for text."""
        if stored := (self.parquet.metadata.metadata or {}).get(b"ARROW:schema"):
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
            return {field.name for field in schema if pa.types.is_dictionary(field.type)}
        return set()


class ArrowFormat:
    """The file format, which Feather 2 is too, the stream format, and Feather 1."""

    NAME, MAGIC, SUFFIXES = "Arrow", (b"ARROW1\0\0", b"\xff\xff\xff\xff", b"FEA1\0"), (".arrow", ".arrows", ".feather")

    def __init__(self, stored: IO[bytes], file: InputFile) -> None:
        self.stored, self.n_rows = stored, 0
        self.names: list[str] = []
        for rows in self._stored_batches():  # a stream does not say how long it is
            self.names, self.n_rows = rows.schema.names, self.n_rows + len(rows)
        self.width = len(self.names)

    def _stored_batches(self) -> Iterator[pa.RecordBatch]:
        self.stored.seek(0)
        magic = self.stored.read(4)
        self.stored.seek(0)
        if magic == b"FEA1":
            from pyarrow import feather

            yield from feather.read_table(self.stored).to_batches()
        elif magic == b"ARRO":
            reader = pa.ipc.open_file(self.stored)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from pa.ipc.open_stream(self.stored)

    def rows(self, done: int, batch_rows: int) -> Rows:
        row = 0
        for rows in self._stored_batches():
            rows.validate(full=True)  # nothing has parsed these buffers, and a wrong offset in one would crash
            for start in range(0, len(rows), batch_rows):
                yield row + start, rows.slice(start, batch_rows)
            row += len(rows)


Format = type[ParquetFormat] | type[ArrowFormat]


def table_format(head: bytes, suffix: str) -> Format | None:
    formats = (ParquetFormat, ArrowFormat)
    by_content = (each for each in formats if head.startswith(each.MAGIC))
    by_name = (each for each in formats if suffix in each.SUFFIXES)
    return next(by_content, None) or next(by_name, None)


class TableReader:
    """Such a file cannot grow, so it is known by all of its bytes, and its offset is the number of rows done."""

    def __init__(self, file: InputFile, kind: Format, blocks: Iterator[bytes], must_copy: bool = False) -> None:
        self.file, self.kind, self.blocks, self.must_copy = file, kind, blocks, must_copy
        self.rows_done = 0
        self.share_done = 0.0
        self.was_begun = self.was_finished = False

    def read(self, offsets: FileOffsets | None, batch_rows: int) -> Iterator[Batch]:
        # The index is at the end, so a pipe or a compressed file has to be put on disk. That also saves a download.
        must_copy = self.must_copy or (self.file.is_remote and (bool(offsets) or self.kind is ArrowFormat))
        try:
            with tempfile.TemporaryFile() if must_copy else self.file.path.open("rb") as stored:
                content = Prefix()
                content.extend(repr(self.file.partition).encode())  # equal bytes in another partition are other records
                for block in self.blocks if offsets or must_copy else ():
                    content.extend(block)
                    if must_copy:
                        stored.write(block)
                yield from self._batches(self.kind(stored, self.file), offsets, content.key, batch_rows)
        except FileNotFoundError as error:
            cause = "it has been vacuumed from its table" if self.file.in_table else error.strerror
            raise InputError(f"cannot read {self.file.name}: {cause}") from error
        except (OSError, pa.ArrowException, UnicodeError, Unreadable) as error:
            raise InputError(f"cannot read {self.file.name} as {self.kind.NAME}; is it truncated? {error}") from error

    def _batches(
        self, table: ParquetFormat | ArrowFormat, offsets: FileOffsets | None, key: str, batch_rows: int
    ) -> Iterator[Batch]:
        names = [name for name in table.names if not name.startswith("__index_level_")]
        if len(set(names)) < len(names):
            raise InputError(f"{self.file.name} has the column {max(names, key=names.count)!r} more than once")
        done = offsets.rows_done(key, table.n_rows) if offsets else self.rows_done
        self.was_begun, self.was_finished = done > 0, 0 < done == table.n_rows
        for before, rows in table.rows(done, min(batch_rows, MAX_BATCH_CELLS // max(1, table.width) + 1)):
            if (end := before + len(rows)) > done:
                rows = rows.slice(max(0, done - before)).select(names)
                self.rows_done, self.share_done = end, end / table.n_rows
                if offsets:
                    offsets.advance(key, end)
                own = dict(zip(names, map(_without_views, rows.columns), strict=True))
                columns = self.file.with_partition(own, len(rows), is_arrow=True)
                yield Batch(
                    columns, len(rows), partial(self._origin, rows, end - len(rows)), {}, has_header=bool(columns)
                )

    def _origin(self, rows: pa.RecordBatch, before: int, row: int) -> Origin:
        cells = (column[row] for column in rows.columns)
        # Python's times stop at microseconds and at the year 9999.
        values = [(cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell).as_py() for cell in cells]
        data = msgspec.json.encode(dict(zip(rows.schema.names, values, strict=True)), enc_hook=str)
        return Origin(f"{self.file.name} row {before + row + 1}", data)


def _without_views(column: pa.Array) -> pa.Array:
    """polars and Delta write text as views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(column.type) and pa.types.is_string_view(column.type.value_type):
        return pa.DictionaryArray.from_arrays(column.indices, _without_views(column.dictionary))
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def count_row_groups(file: InputFile) -> int:
    """Zero for anything but a Parquet file that can be read in parts."""
    if file.is_pipe:
        return 0
    try:
        with file.path.open("rb") as stored:
            return pq.read_metadata(stored).num_row_groups
    except (OSError, pa.ArrowException):
        return 0
