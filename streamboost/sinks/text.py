"""Predictions as CSV, TSV or JSON Lines, in a file or on standard output."""

import csv
import logging
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamboost.encoding.fields import Column
from streamboost.sinks.columns import is_probability, merged, to_json, to_table, to_text, with_columns
from streamboost.sinks.journal import Journal, holds, make_way, replacing, writing
from streamboost.sources.batch import Position

log = logging.getLogger("streamboost")

FORMULA = r"^(\s*[-=+@]|[\t\r])"
NUMBER = r"^\s*[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?\s*$"
CONTROLS = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")


class Delimited:
    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter

    def header(self, names: list[str]) -> bytes:
        return self.lines({name: [name] for name in names}, names)

    def lines(self, columns: dict[str, Column], names: list[str]) -> bytes:
        cells = [self._cells(column) for column in with_columns(to_table(columns), names).columns]
        rows = pc.binary_join_element_wise(*cells, self.delimiter, null_handling="replace")
        # Readers skip a blank line, so a row of one empty cell is quoted.
        return "".join([(row or '""') + "\n" for row in rows.to_pylist()]).encode()

    def _cells(self, column: pa.Array) -> pa.Array:
        text = to_text(column)
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return text
        formula = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, NUMBER))
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
        # Every usual delimiter is quoted, because a spreadsheet may split on another than ours.
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), quoted, text)

    def names_in(self, path: Path) -> list[str]:
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            return next(csv.reader(file, delimiter=self.delimiter), [])

    def read_back(self, path: Path, names: list[str]) -> Iterator[dict[str, Column]]:
        for batch in pyarrow.csv.open_csv(
            pa.OSFile(str(path)),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows_after_names=1, block_size=2**23),
            # A kill can leave half a row at the end, past the checkpoint.
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=lambda _: "skip"
            ),
            pyarrow.csv.ConvertOptions(default_column_type=pa.string(), null_values=[""], strings_can_be_null=True),
        ):
            yield dict(zip(names, batch.columns, strict=True))


class JsonLines:
    def header(self, names: list[str]) -> bytes:
        return b""

    def lines(self, columns: dict[str, Column], names: list[str]) -> bytes:
        lists = {name: _to_list(column) for name, column in columns.items()}
        blank = [None] * len(next(iter(lists.values())))
        zeros = [None if prediction is None else 0.0 for prediction in lists.get("prediction", blank)]
        rows = zip(*[lists.get(name, zeros if is_probability(name) else blank) for name in names], strict=True)
        return b"".join([to_json(dict(zip(names, row, strict=True))) + b"\n" for row in rows])

    def names_in(self, path: Path) -> list[str]:
        with path.open("rb") as file:
            return list(msgspec.json.decode(file.readline(), type=dict))

    def read_back(self, path: Path, names: list[str]) -> Iterator[dict[str, Column]]:
        with path.open("rb") as file:
            while rows := [msgspec.json.decode(line) for line in islice(file, 8192) if line.endswith(b"\n")]:
                yield {name: [row.get(name) for row in rows] for name in names}


def _to_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    array = to_table({"": column})[0]
    # Python's times stop at microseconds.
    return (to_text(array) if getattr(array.type, "unit", None) == "ns" else array).to_pylist()


class TextSink:
    """Appends to a file, and writes it again in the rare case that a column is added."""

    def __init__(self, path: Path, text_format: Delimited | JsonLines) -> None:
        self.path = path
        self.format = text_format
        self.names: list[str] = []

    def open(self, position: Position) -> None:
        if position.get("bytes") and not self._restore(position):
            make_way(self.path)
            position = {}
        self.names = position.get("columns", [])
        self.journal = Journal(self.path)
        self.journal.cut(position)

    def _restore(self, position: Position) -> bool:
        """Whether the file is the checkpoint's, once any columns that were added since are taken out again."""
        if holds(self.path, position):
            return True
        try:
            names = self.format.names_in(self.path)
            with replacing(self.path) as temporary:
                self._copy(names, temporary, position.get("columns", names))
                if not holds(temporary, position):
                    raise ValueError("another file")
        except (OSError, ValueError, csv.Error):
            return False
        return True

    def _copy(self, names: list[str], destination: Path, new_names: list[str]) -> None:
        with destination.open("wb") as file:
            file.write(self.format.header(new_names))
            for columns in self.format.read_back(self.path, names):
                file.write(self.format.lines(columns, new_names))

    def write(self, columns: dict[str, Column]) -> None:
        names = merged(self.names, columns)
        if not self.names and names:
            self.journal.append(self.format.header(names))
        elif names != self.names:
            with replacing(self.path) as temporary:
                self._copy(self.names, temporary, names)
            self.journal.close()
            self.journal = Journal(self.path)
        self.names = names
        if columns:
            self.journal.append(self.format.lines(columns, names))

    def flush(self) -> Position:
        return self.journal.flush() | {"columns": self.names}

    def close(self) -> None:
        self.journal.close()


def show(data: bytes, stream: BinaryIO) -> None:
    stream.write(CONTROLS.sub(lambda found: b"\\u%04x" % found[0][-1], data) if stream.isatty() else data)
    stream.flush()


class StreamSink:
    """Writes to standard output or a pipe, where nothing can be taken back."""

    def __init__(self, path: Path, text_format: Delimited | JsonLines) -> None:
        self.path = path
        self.format = text_format
        self.names: list[str] = []
        self.header: list[str] = []

    def open(self, position: Position) -> None:
        with writing(self.path):
            self.stream = sys.stdout.buffer if str(self.path) == "-" else self.path.open("wb")

    def write(self, columns: dict[str, Column]) -> None:
        if not columns:
            return
        names, data = merged(self.names, columns), b""
        if not self.names:
            self.header, data = names, self.format.header(names)
        elif isinstance(self.format, JsonLines):
            self.header = names
        elif names != self.names:
            late = [name for name in names if name not in self.names]
            log.warning("the columns %r came after the header and are left out; write to a file to keep them", late)
        self.names = names
        data += self.format.lines(columns, self.header)
        with writing(self.path):
            show(data, self.stream)

    def flush(self) -> Position:
        return {}

    def close(self) -> None:
        if str(self.path) != "-":
            self.stream.close()
