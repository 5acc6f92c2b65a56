"""Rows as CSV, TSV or JSON Lines, and back again for a file that gains or loses a column."""

import csv
from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path
from typing import TypeAlias

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamboost.aliases import Column
from streamboost.encoding.columns import to_list
from streamboost.encoding.json_column import JsonColumn
from streamboost.sinks.arrow import as_strings, is_probability, to_json, to_table, with_columns

FORMULA = r"^(\s*[-=+@]|[\t\r])"
NUMBER = r"^\s*[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?\s*$"


class CsvFormat:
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
        text = as_strings(column)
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
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        ):
            yield dict(zip(names, batch.columns, strict=True))


class JsonLinesFormat:
    def header(self, names: list[str]) -> bytes:
        return b""

    def lines(self, columns: dict[str, Column], names: list[str]) -> bytes:
        lists = {name: _to_list(column) for name, column in columns.items()}
        blank = [None] * len(next(iter(lists.values())))
        zeros = [None if prediction is None else 0.0 for prediction in lists.get("prediction", blank)]
        rows = zip(*[lists.get(name, zeros if is_probability(name) else blank) for name in names], strict=True)
        return b"\n".join([*map(to_json, map(dict, map(zip, repeat(names), rows))), b""])

    def names_in(self, path: Path) -> list[str]:
        with path.open("rb") as file:
            return list(msgspec.json.decode(file.readline(), type=dict))

    def read_back(self, path: Path, names: list[str]) -> Iterator[dict[str, Column]]:
        with path.open("rb") as file:
            while rows := [msgspec.json.decode(line) for line in islice(file, 8192) if line.endswith(b"\n")]:
                yield {name: [row.get(name) for row in rows] for name in names}


TextFormat: TypeAlias = CsvFormat | JsonLinesFormat


def _to_list(column: Column) -> list[object]:
    if isinstance(column, list | JsonColumn):
        return to_list(column, 0)
    array = to_table({"": column})[0]
    # Python's times stop at microseconds.
    return (as_strings(array) if getattr(array.type, "unit", None) == "ns" else array).to_pylist()
