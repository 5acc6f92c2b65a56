"""Predictions as Parquet. It cannot be appended to, so rows wait in a journal of Arrow streams until `close`."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streamboost.aliases import Column
from streamboost.encoding.classes import Label, of_one_type
from streamboost.sinks.arrow import as_strings, merged, to_table, with_columns
from streamboost.sinks.journal import FileSink, SinkPosition

ROW_GROUP_BYTES = 2**24
MARK = b"streamboost.first_rows"


class ParquetSink(FileSink):
    is_staged = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # The mark is a checksum of the first rows, by which a resumed run knows its finished file.
        self.state = {"rows": 0, "mark": ""}

    def _rebuild(self, position: SinkPosition) -> bool:
        try:
            file = pq.ParquetFile(self.path, pre_buffer=False)
        except (OSError, pa.ArrowException):
            return False
        with file:
            wanted = position.get("rows", 0)
            mark = (file.metadata.metadata or {}).get(MARK, b"").decode()
            if mark != position.get("mark") or file.metadata.num_rows < wanted:
                return False
            self.journal.rewind({})
            for batch in file.iter_batches():
                if wanted > 0:
                    self.journal.append(_serialised(pa.table(batch.slice(0, wanted))))
                wanted -= len(batch)
        return True

    def write(self, columns: dict[str, Column]) -> None:
        if isinstance(classes := columns.get("prediction"), list):
            columns = columns | {"prediction": _typed(classes)}
        table = to_table(columns)
        data = _serialised(table)
        self.journal.append(data)
        if not self.state["rows"]:
            self.state["mark"] = f"{zlib.crc32(data):08x}"
        self.state["rows"] += len(table)

    def _finish(self, draft: Path) -> None:
        schema = self._schema()
        with pq.ParquetWriter(draft, schema) as writer:
            group, size = [], 0
            for table in self._tables():
                group.append(_conformed(table, schema))
                size += table.nbytes + 1024 * len(schema)  # even a table of one row takes room
                if size >= ROW_GROUP_BYTES:
                    writer.write_table(pa.concat_tables(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.concat_tables(group))

    def _tables(self) -> Iterator[pa.Table]:
        with pa.OSFile(str(self.journal.path)) as file:
            while file.tell() < file.size():
                yield pa.ipc.open_stream(file).read_all()

    def _schema(self) -> pa.Schema:
        names: list[str] = []
        types: dict[str, set[pa.DataType]] = {}
        for table in self._tables():
            names = merged(names, table.column_names)
            for field in table.schema:
                types.setdefault(field.name, set()).add(field.type)
        return pa.schema([(name, _common_type(types[name])) for name in names], {MARK: self.state["mark"]})


def _typed(labels: list[Label | None]) -> Column:
    """Classes of several types, or huge ones."""
    classes = [each for each in set(labels) if each is not None]
    typed: dict[object, object] = dict(zip(classes, of_one_type(classes), strict=True))
    return [typed.get(each) for each in labels]


def _serialised(table: pa.Table) -> bytes:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue().to_pybytes()


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema([("", each)]) for each in types], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    pairs = zip(with_columns(table, schema.names).columns, schema.types, strict=True)
    arrays = [as_strings(column) if kind == pa.string() else column.cast(kind, safe=False) for column, kind in pairs]
    return pa.table(arrays, schema=schema)
