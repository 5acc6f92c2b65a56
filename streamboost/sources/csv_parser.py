"""Whole records of CSV, to columns of text."""

import codecs
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamboost.aliases import Column
from streamboost.sources.chunks import QUOTE, Chunk, ParsedChunk, split_rows
from streamboost.sources.csv_dialect import TOTAL, CsvDialect
from streamboost.sources.file_options import too_long


class CsvParser:
    def __init__(self, dialect: CsvDialect, max_record_bytes: int) -> None:
        self.dialect = dialect
        self.start, self.delimiter = dialect.start, dialect.delimiter.encode()
        self.max_record_bytes = max_record_bytes
        self.column_types = {f"c{at}": pa.string() for at in range(len(dialect.names))}
        self.blank = self.delimiter + b' \t\r\n"'

    def split(self, data: bytes, final: bool) -> Chunk:
        return split_rows(data, final, self.delimiter, self.dialect.spaced, self.max_record_bytes)

    def parse(self, chunk: Chunk) -> Iterator[ParsedChunk]:
        reasons = self._faults(chunk)
        kept = np.delete(np.arange(chunk.count), [*reasons, *self._fillers(chunk)])
        text = chunk.text if len(kept) == chunk.count else b"".join(map(chunk.record, kept.tolist()))
        table, ragged = self._read(text)
        for row, cells in ragged.items():
            reasons[int(kept[row])] = f"the row has {cells} cell(s), but the header has {len(self.dialect.names)}"
        kept = np.delete(kept, list(ragged))
        assert len(kept) == len(table), "Arrow and the splitter disagree on where rows end"
        yield ParsedChunk(chunk, self._named(table), kept, reasons)

    def _faults(self, chunk: Chunk) -> dict[int, str]:
        """The records that Arrow must not see."""
        reasons, text = {}, chunk.text
        if not _is_utf8(text):
            reason = "the row has bytes that are not in the file's encoding; if that was misjudged, give --encoding"
            reasons = {index: reason for index in range(chunk.count) if not _is_utf8(chunk.record(index))}
        if chunk.unclosed:
            for index in np.flatnonzero(np.isin(chunk.edges[1:], list(chunk.unclosed))).tolist():
                reasons[index] = "a quote opens on this line and is not closed"
        for index in np.flatnonzero(np.diff(chunk.edges) > self.max_record_bytes).tolist():
            reasons[index] = too_long(self.max_record_bytes)
        if (units := self.dialect.units_row) and (at := text.find(units)) >= 0:
            index = int(np.searchsorted(chunk.edges, chunk.edges[0] + at, "right")) - 1
            if chunk.record(index) == units:
                reasons[index] = "the row under the header holds units or notes, not numbers"
        if chunk.final and (totals := self.row_of_totals(chunk)) is not None:
            reasons[totals] = "the last row holds totals"
        return reasons

    def row_of_totals(self, chunk: Chunk) -> int | None:
        """The last row that is not blank, if it would be the table's totals should nothing follow it."""
        last = int(np.searchsorted(chunk.edges, len(chunk.data.rstrip(self.blank)))) - 1
        found = 0 <= last < chunk.count and TOTAL.match(chunk.record(last))
        return last if found and not self.dialect.total_is_a_name else None

    def _fillers(self, chunk: Chunk) -> list[int]:
        """Blank rows, and the header again where files were joined end to end."""
        header = self.dialect.header.rstrip(b"\r\n")
        octets, starts, sizes = np.frombuffer(chunk.data, np.uint8), chunk.edges[:-1], np.diff(chunk.edges)
        first = octets[np.minimum(starts + (octets[starts] == QUOTE), len(octets) - 1)]
        suspects = np.isin(first, list(self.blank))
        if header and header in chunk.text:
            suspects |= sizes <= len(header) + len(codecs.BOM_UTF8 + b"\r\n")
        texts = {at: chunk.record(at).removeprefix(codecs.BOM_UTF8) for at in np.flatnonzero(suspects).tolist()}
        return [at for at, text in texts.items() if self._is_blank(text) or text.rstrip(b"\r\n") == header]

    def _is_blank(self, row: bytes) -> bool:
        return not row.strip(self.blank) and all(cell.strip() in (b"", b'""') for cell in row.split(self.delimiter))

    def _read(self, text: bytes) -> tuple[pa.Table, dict[int, int]]:
        """All cells as text, and the number of cells in each row that has too few or too many."""
        ragged = {}

        def note(row: pyarrow.csv.InvalidRow) -> str:
            ragged[row.number - 2] = row.actual_columns
            return "skip"

        if self.dialect.spaced:
            text = re.sub(rb'(?<![^%s\r\n]) *+("(?:[^"]++|"")*+")?' % re.escape(self.delimiter), rb"\1", text)
        text = self.delimiter.join(map(str.encode, self.column_types)) + b"\n" + text
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1),  # threads would not number the rows
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter, newlines_in_values=True, invalid_row_handler=note
            ),
            pyarrow.csv.ConvertOptions(column_types=self.column_types, check_utf8=False),
        )
        return table, ragged

    def _named(self, table: pa.Table) -> dict[str, Column]:
        """A first column with no name is a frame's index. Other such columns count once they hold something."""
        columns = {}
        for at, (name, column) in enumerate(zip(self.dialect.names, table.columns, strict=True)):
            if name or (at and pc.any(pc.not_equal(column, "")).as_py()):
                columns[name or f"column {at + 1}"] = (
                    column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
                )
        return columns


def _is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data
