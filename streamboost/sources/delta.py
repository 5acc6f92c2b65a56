"""A Delta table as the files that hold its live rows, and later as the rows that each commit brings.

    version 0   write a, b            first run    a b c d      the live files, oldest first
    version 1   append c, d
    version 2   append e              second run   e            though its file is no longer live
    version 3   compact all five                                the same rows again, so nothing
    version 4   merge: b to B, and f               B f          the new files' rows that the old files lack

The library gives the live files, the schema and the deletion vectors. It does not say which commits changed data.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack
from urllib.parse import unquote

import msgspec
import numpy as np
import pyarrow as pa

from streamboost.errors import InputError, needs_extra
from streamboost.sources.batch import Batch
from streamboost.sources.file_offsets import FileOffsets
from streamboost.sources.input_file import HIVE_NULL, InputFile
from streamboost.sources.paths import natural_order
from streamboost.sources.sketches import long_hashes, without
from streamboost.sources.table_reader import ParquetFormat, TableReader
from streamboost.storage.locations import Location, RemotePath, locate

log = logging.getLogger("streamboost")

ORDERED_COMMITS = 200  # the latest, whose files go by commit. Older files go by the time of their writing
PHYSICAL_NAME = b"delta.columnMapping.physicalName"


class Cursor(NamedTuple):
    """The next row to read."""

    version: int
    is_snapshot: bool = False  # of all that is live in the version, and not only of what its commit brought
    file: str = ""
    row: int = 0


@dataclass
class OldRows:
    """Those of the files that a commit removed."""

    files: list[InputFile]
    hashes: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)  # by the columns that they leave out

    def lack(self, hashes: np.ndarray, unhashed: tuple[str, ...] = ()) -> np.ndarray:
        """`hashes` are of rows without the `unhashed` columns."""
        if unhashed not in self.hashes:
            batches = (each for file in self.files for each in DeltaReader(file, None).read(None, 2**14))
            parts = (long_hashes(without(each, unhashed)) for each in batches)
            self.hashes[unhashed] = np.unique(np.concatenate([np.zeros(1, np.uint64), *parts]))
        old = self.hashes[unhashed]
        return old[np.searchsorted(old, hashes, "right") - 1] != hashes


@dataclass(frozen=True)
class TablePart:
    """What the log says of one file."""

    folder: Location
    table_id: str
    schema: pa.Schema
    size: int
    start: Cursor = field(default=Cursor(0))
    end: Cursor = field(default=Cursor(0))
    is_live: pa.Array | None = None  # for each row, if the file has a deletion vector
    replaces: OldRows | None = None


class _FileAction(msgspec.Struct, rename="camel"):
    path: str
    data_change: bool = True
    size: int | None = None
    partition_values: dict[str, str | None] | None = None
    deletion_vector: object = None


class _Details(TypedDict, total=False):
    """Of a `TablePart`."""

    start: Cursor
    end: Cursor
    is_live: pa.Array | None
    replaces: OldRows | None


class _Action(msgspec.Struct):
    add: _FileAction | None = None
    remove: _FileAction | None = None


class DeltaLog:
    def __init__(self, folder: Location) -> None:
        with needs_extra("delta", "deltalake"):
            import deltalake
        self.folder = folder = folder.absolute() if isinstance(folder, Path) else folder
        with self._reading():
            self.table = deltalake.DeltaTable(str(folder), storage_options=_storage_options(folder))
            self.id, self.version = str(self.table.metadata().id), self.table.version()
            self.schema = pa.schema(self.table.schema().to_arrow())

    @contextmanager
    def _reading(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the library's own have no common class
            cause = re.sub(r"\s*(\x1b\[\d+m↳\x1b\[0m|\n)\s*", " ", str(error).strip())[:500]  # a tree, in colour
            raise InputError(f"cannot read the Delta table {self.folder}: {cause}{advice}") from error

    def live_files(self) -> list[InputFile]:
        with self._reading():
            files = self._snapshot(self.version)
        if not files:
            raise InputError(f"the Delta table {self.folder} has no rows")
        return files

    def files_from(self, cursor: Cursor) -> list[InputFile]:
        advice = f". The checkpoint goes on from its version {cursor.version}; name another --model to start afresh"
        with self._reading(advice):
            if cursor.version > self.version + 1:
                raise ValueError(f"it has gone back to version {self.version}")
            files: list[InputFile] = []
            for version in range(cursor.version, self.version + 1):
                is_first = version == cursor.version
                more = self._snapshot(version) if is_first and cursor.is_snapshot else self._commit(version)
                if is_first and cursor.file:
                    at = [_part(each).start.file for each in more].index(cursor.file)
                    more = [more[at]._replace(in_table=replace(_part(more[at]), start=cursor)), *more[at + 1 :]]
                files += more
        if not files:
            log.warning("skipped %s, which has no rows since those that have been read", self.folder)
        return files

    def _snapshot(self, version: int) -> list[InputFile]:
        self.table.load_as_version(version)
        live = pa.table(self.table.get_add_actions())
        columns = {name: live[name].to_pylist() for name in ("path", "size_bytes", "modification_time")}
        partitions = live["partition"].to_pylist() if "partition" in live.column_names else [{}] * len(live)
        commits = self._first_commits(version)
        ranked = sorted(
            zip(*columns.values(), partitions, strict=True),
            key=lambda each: (commits.get(unquote(each[0]), each[2] - 2**62), natural_order(each[0])),
        )
        added = [_FileAction(path, size=size, partition_values=partition) for path, size, _, partition in ranked]
        return self._in_sequence(added, Cursor(version, True), self._deletion_vectors(version))

    def _first_commits(self, last: int) -> dict[str, int]:
        """By path. A file that replaces others takes the place of the oldest, so rewriting keeps the order of time."""
        commits: dict[str, int] = {}
        for version in range(max(0, last - ORDERED_COMMITS), last + 1):
            try:
                added, removed = self._actions(version)
            except FileNotFoundError:  # the log has been cleaned up
                continue
            oldest: dict[str, int] = {}  # by partition
            for each in removed:
                key = str(each.partition_values)
                oldest[key] = min(oldest.get(key, version), commits.get(unquote(each.path), -(2**62)))
            commits |= {unquote(each.path): oldest.get(str(each.partition_values), version) for each in added}
        return commits

    def _commit(self, version: int) -> list[InputFile]:
        added, removed = ([each for each in some if each.data_change] for some in self._actions(version))
        gone = {each.path for each in removed}  # a file that comes back has only lost rows, to a deletion vector
        added = sorted((each for each in added if each.path not in gone), key=lambda each: natural_order(each.path))
        vectors = self._deletion_vectors(version) if any(each.deletion_vector for each in added) else {}
        old = OldRows([self._file(each) for each in removed]) if removed else None
        return self._in_sequence(added, Cursor(version), vectors, old)

    def _actions(self, version: int) -> tuple[list[_FileAction], list[_FileAction]]:
        lines = (self.folder / "_delta_log" / f"{version:020}.json").read_bytes()
        actions = msgspec.json.Decoder(_Action).decode_lines(lines)
        return [each.add for each in actions if each.add], [each.remove for each in actions if each.remove]

    def _deletion_vectors(self, version: int) -> dict[str, pa.Array]:
        """By the file's own name, which is unique."""
        self.table.load_as_version(version)
        if "deletionVectors" not in (self.table.protocol().reader_features or ()):
            return {}
        found = pa.table(self.table.deletion_vectors())
        names = (unquote(uri.rpartition("/")[2]) for uri in found["filepath"].to_pylist())
        return {name: each.values for name, each in zip(names, found["selection_vector"], strict=True)}

    def _in_sequence(
        self, added: list[_FileAction], step: Cursor, vectors: dict[str, pa.Array], old: OldRows | None = None
    ) -> list[InputFile]:
        cursors = [*(step._replace(file=each.path) for each in added), Cursor(step.version + 1)]
        names = [unquote(each.path.rpartition("/")[2]) for each in added]
        return [
            self._file(each, start=cursors[at], end=cursors[at + 1], is_live=vectors.get(names[at]), replaces=old)
            for at, each in enumerate(added)
        ]

    def _file(self, action: _FileAction, **details: Unpack[_Details]) -> InputFile:
        path = unquote(action.path)
        place = locate(path.replace("file:/", "file:///", ":///" not in path)) if ":/" in action.path else None
        logical = {_physical(each).name: each.name for each in self.schema}
        values = (action.partition_values or {}).items()
        partition = tuple((logical.get(k, k), HIVE_NULL if v in (None, "") else str(v)) for k, v in values)
        part = TablePart(self.folder, self.id, self.schema, action.size or 0, **details)
        return InputFile(place or self.folder / path, partition, in_table=part)


class DeltaReader:
    """One file's live rows, in the table's present columns."""

    was_begun, was_finished = True, False

    def __init__(self, file: InputFile, offsets: FileOffsets | None) -> None:
        self.part, self.offsets, self.partitioned = _part(file), offsets, dict(file.partition)
        self.parquet = TableReader(file, ParquetFormat, iter(()))
        self.parquet.rows_done = self.part.start.row

    @property
    def share_done(self) -> float:
        return self.parquet.share_done

    def read(self, _: FileOffsets | None, batch_rows: int) -> Iterator[Batch]:
        part = self.part
        for batch in self.parquet.read(None, batch_rows):
            end = self.parquet.rows_done
            batch.columns = {each.name: self._column(batch, each) for each in part.schema}
            is_kept = part.replaces.lack(long_hashes(batch)) if part.replaces else np.ones(batch.size, bool)
            if part.is_live is not None:  # it may stop at the last row that was deleted
                is_live = part.is_live[end - batch.size : end].to_numpy(zero_copy_only=False)
                is_kept[: len(is_live)] &= is_live
            if self.offsets:
                cursor = part.end if self.share_done == 1 else part.start._replace(row=end)
                self.offsets.tables[part.table_id] = list(cursor)
            yield batch if is_kept.all() else batch.take(np.flatnonzero(is_kept).tolist())

    def _column(self, batch: Batch, column: pa.Field) -> pa.Array:
        if column.name in self.partitioned:
            return batch.columns[column.name]
        stored = _physical(column)
        if (values := batch.columns.get(stored.name)) is None:  # it was added after this file was written
            return pa.nulls(batch.size, column.type)
        return values if stored.type == column.type else values.cast(stored.type).view(column.type)


def _part(file: InputFile) -> TablePart:
    assert file.in_table
    return file.in_table


def _physical(column: pa.Field) -> pa.Field:
    """As files have it. With column mapping, a column that is renamed keeps its first name there."""
    kind = column.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_physical, kind))
    elif pa.types.is_list(kind):
        kind = pa.list_(_physical(kind.value_field))
    return column.with_name((column.metadata or {}).get(PHYSICAL_NAME, column.name.encode()).decode()).with_type(kind)


def _storage_options(folder: Location) -> dict[str, str]:
    """The library has a client of its own, which must go where pyarrow's goes."""
    if not isinstance(folder, RemotePath):
        return {}
    store, options = folder.store, dict(folder.store.options)
    if store.scheme != "s3" and (store.login or options):
        raise ValueError("set its store's options in the environment, and not in the URI")
    found = {"aws_region": options["region"]} if "region" in options else {}
    if endpoint := options.get("endpoint_override"):
        endpoint = endpoint if "://" in endpoint else f"{options.get('scheme', 'https')}://{endpoint}"
        found |= dict.fromkeys(("aws_endpoint_url", "aws_endpoint_url_s3"), endpoint)
        found["allow_http"] = str(endpoint.startswith("http:")).lower()
        found.setdefault(
            "aws_region", os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        )
    if store.login:
        key, _, secret = store.login.removesuffix("@").partition(":")
        found |= {"aws_access_key_id": unquote(key), "aws_secret_access_key": unquote(secret)}
    return found
