"""Whole records of CSV or JSON Lines, to columns."""

import codecs
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamboost.encoding.fields import Column
from streamboost.sources.json_records import parse_message, to_columns, too_sparse
from streamboost.sources.layout import TOTAL, Layout
from streamboost.sources.options import too_long
from streamboost.sources.splitting import QUOTE, Split, split_lines, split_rows


class Records(NamedTuple):
    """Consecutive records of a file: number i is data[edges[i] : edges[i + 1]]."""

    data: bytes
    edges: np.ndarray
    unclosed: frozenset[int]
    final: bool  # the file ends with `data`

    def record(self, index: int) -> bytes:
        return self.data[self.edges[index] : self.edges[index + 1]]

    def between(self, first: int, last: int) -> "Records":
        return self._replace(edges=self.edges[first : last + 1])

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.edges) - 1

    @property
    def text(self) -> bytes:
        return self.data[self.edges[0] : self.edges[-1]]


class Rows(NamedTuple):
    """What became of some records. Those that are neither kept nor rejected were blank."""

    records: Records
    columns: dict[str, Column]
    kept: np.ndarray
    reasons: dict[int, str]


class JsonLines:
    start = 0

    def __init__(self, max_record_bytes: int) -> None:
        self.max_record_bytes = max_record_bytes

    def split(self, data: bytes, final: bool) -> Split:
        return split_lines(data, final)

    def parse(self, records: Records) -> Iterator[Rows]:
        parsed, reasons = {}, {}
        for index, (start, end) in enumerate(pairwise(records.edges.tolist())):
            try:
                if line := records.data[start:end].strip():
                    parsed[index] = parse_message(line, self.max_record_bytes)
            except ValueError as error:
                reasons[index] = str(error)
        if too_sparse(objects := list(parsed.values())):
            yield from self.parse(records.between(0, records.count // 2))
            yield from self.parse(records.between(records.count // 2, records.count))
        else:
            yield Rows(records, to_columns(objects), np.fromiter(parsed, np.intp), reasons)


class Delimited:
    def __init__(self, layout: Layout, max_record_bytes: int) -> None:
        self.layout = layout
        self.start = layout.start
        self.delimiter = layout.delimiter.encode()
        self.max_record_bytes = max_record_bytes
        self.blank = self.delimiter + b' \t\r\n"'

    def split(self, data: bytes, final: bool) -> Split:
        return split_rows(data, final, self.delimiter, self.layout.spaced, self.max_record_bytes)

    def parse(self, records: Records) -> Iterator[Rows]:
        reasons = self._faults(records)
        kept = np.delete(np.arange(records.count), [*reasons, *self._fillers(records)])
        text = records.text if len(kept) == records.count else b"".join(map(records.record, kept.tolist()))
        table, ragged = self._read(text)
        for row, cells in ragged.items():
            reasons[int(kept[row])] = f"the row has {cells} cell(s), but the header has {len(self.layout.names)}"
        kept = np.delete(kept, list(ragged))
        assert len(kept) == len(table), "Arrow and the splitter disagree on where rows end"
        yield Rows(records, self._named(table), kept, reasons)

    def _faults(self, records: Records) -> dict[int, str]:
        """The records that Arrow must not see."""
        reasons, text = {}, records.text
        if not _is_utf8(text):
            reason = "the row has bytes that are not in the file's encoding; if that was misjudged, give --encoding"
            reasons = {index: reason for index in range(records.count) if not _is_utf8(records.record(index))}
        if records.unclosed:
            for index in np.flatnonzero(np.isin(records.edges[1:], list(records.unclosed))).tolist():
                reasons[index] = "a quote opens on this line and is not closed"
        for index in np.flatnonzero(np.diff(records.edges) > self.max_record_bytes).tolist():
            reasons[index] = too_long(self.max_record_bytes)
        if (units := self.layout.units_row) and (at := text.find(units)) >= 0:
            index = int(np.searchsorted(records.edges, records.edges[0] + at, "right")) - 1
            if records.record(index) == units:
                reasons[index] = "the row under the header holds units or notes, not numbers"
        if records.final and (totals := self.row_of_totals(records)) is not None:
            reasons[totals] = "the last row holds totals"
        return reasons

    def row_of_totals(self, records: Records) -> int | None:
        """The last row that is not blank, if it would be the table's totals should nothing follow it."""
        last = int(np.searchsorted(records.edges, len(records.data.rstrip(self.blank)))) - 1
        found = 0 <= last < records.count and TOTAL.match(records.record(last))
        return last if found and not self.layout.total_is_a_name else None

    def _fillers(self, records: Records) -> list[int]:
        """Blank rows, and the header again where files were joined end to end."""
        header = self.layout.header.rstrip(b"\r\n")
        octets, starts, sizes = np.frombuffer(records.data, np.uint8), records.edges[:-1], np.diff(records.edges)
        first = octets[np.minimum(starts + (octets[starts] == QUOTE), len(octets) - 1)]
        suspects = np.isin(first, list(self.blank))
        if header in records.text:
            suspects |= sizes <= len(header) + len(codecs.BOM_UTF8 + b"\r\n")
        texts = {at: records.record(at).removeprefix(codecs.BOM_UTF8) for at in np.flatnonzero(suspects).tolist()}
        return [at for at, text in texts.items() if self._is_blank(text) or text.rstrip(b"\r\n") == header]

    def _is_blank(self, row: bytes) -> bool:
        return not row.strip(self.blank) and all(cell.strip() in (b"", b'""') for cell in row.split(self.delimiter))

    def _read(self, text: bytes) -> tuple[pa.Table, dict[int, int]]:
        """All cells as text, and the number of cells in each row that has too few or too many."""
        ragged = {}

        def note(row: pyarrow.csv.InvalidRow) -> str:
            ragged[row.number - 2] = row.actual_columns
            return "skip"

        if self.layout.spaced:
            text = re.sub(rb'(?<![^%s\r\n]) *+("(?:[^"]++|"")*+")?' % re.escape(self.delimiter), rb"\1", text)
        text = self.delimiter.join([b"_"] * len(self.layout.names)) + b"\n" + text
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1),  # threads would not number the rows
            pyarrow.csv.ParseOptions(
                delimiter=self.layout.delimiter, newlines_in_values=True, invalid_row_handler=note
            ),
            pyarrow.csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False),
        )
        return table, ragged

    def _named(self, table: pa.Table) -> dict[str, Column]:
        """A first column with no name is a frame's index. Other such columns count once they hold something."""
        columns = {}
        for at, (name, column) in enumerate(zip(self.layout.names, table.columns, strict=True)):
            if name or (at and pc.any(pc.not_equal(column, "")).as_py()):
                columns[name or f"column {at + 1}"] = (
                    column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
                )
        return columns


def _is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data
