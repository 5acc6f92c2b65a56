"""Reads one file of CSV, JSON Lines or ARFF, or a workbook, from wherever an earlier run left it."""

import logging
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa

from streamboost.aliases import Column
from streamboost.encoding.arrow import any_match
from streamboost.encoding.fields import folded
from streamboost.encoding.format_detection import FormatDetector
from streamboost.encoding.json_column import JsonColumn, descend
from streamboost.encoding.values import NEEDS_ORDER
from streamboost.errors import InputError
from streamboost.sources import workbooks
from streamboost.sources.arff_parser import ARFF, DATA, ArffParser
from streamboost.sources.batch import Batch, Origin, Rejected, empty_batch
from streamboost.sources.blocks import Blocks, Unreadable, as_utf8
from streamboost.sources.chunks import Chunk, ParsedChunk, count_lines, split_lines
from streamboost.sources.csv_dialect import SAMPLE_LINES, find_dialect
from streamboost.sources.csv_parser import CsvParser
from streamboost.sources.file_offsets import FileOffsets, Prefix
from streamboost.sources.file_options import ColumnUses, FileOptions, too_long
from streamboost.sources.input_file import InputFile
from streamboost.sources.json_records import ARRAY, JsonLinesParser, array_lines
from streamboost.sources.other_formats import other_format

log = logging.getLogger("streamboost")

SAMPLE_ROWS = 1000
TEXT = pa.string()
Parser = CsvParser | JsonLinesParser | ArffParser


class TextReader:
    """Beside its offset it keeps the length of a last line that had no end: negative if rejected."""

    def __init__(self, file: InputFile, blocks: Iterator[bytes], options: FileOptions, uses: ColumnUses) -> None:
        self.file, self.options, self.uses = file, options, uses
        self.blocks, self.unit = self._text(blocks), "line"
        self.prefix = Prefix()
        self.bytes_seen = self.bytes_passed = self.lines_passed = 0
        self.was_begun = self.was_finished = False

    @property
    def share_done(self) -> float:
        """Of the bytes taken from the file so far."""
        return self.bytes_passed / max(1, self.bytes_seen)

    def read(self, offsets: FileOffsets | None, batch_rows: int) -> Iterator[Batch]:
        try:
            yield from self._read(offsets, batch_rows)
        except Unreadable as error:
            place = f"{self.file.name} line {self.lines_passed + 1}" if self.bytes_seen else self.file.name
            raise InputError(f"cannot read {place}: {error}") from error

    def _read(self, offsets: FileOffsets | None, batch_rows: int) -> Iterator[Batch]:
        known, tail = 0, 0
        if offsets and offsets.entries:
            known, tail, self.was_finished = offsets.longest_prefix(self._from_the_start())
        self.was_begun = known > 0
        if self.was_finished:
            return
        found = yield from self._find_parser()
        if found is None:
            return
        self.parser = found
        spelling = None if isinstance(found, ArffParser) else self._spelling()  # ARFF declares its formats
        for chunk in self._chunks(max(known - abs(tail), found.start), offsets):
            if tail > 0 and chunk.count:
                chunk, tail = self._without_first(chunk, tail, offsets), 0
            if not chunk.count:
                yield empty_batch({})
            for first in range(0, chunk.count, batch_rows):
                for parsed in found.parse(chunk.between(first, first + batch_rows)):
                    batch = self._batch(parsed)
                    if spelling:
                        batch.columns |= spelling.rewrite(_open_to_dates(batch.columns, spelling), batch.place)
                        batch.formats = spelling.formats
                    batch.columns = self.file.with_partition(batch.columns, batch.size, batch.has_header)
                    self._pass(parsed.chunk.text, offsets, parsed)
                    yield batch

    def _text(self, stored: Iterator[bytes]) -> Iterator[bytes]:
        """A workbook becomes CSV, and a JSON array one record a line."""
        if (head := next(stored, b"")).startswith(workbooks.MAGIC):
            self.options = replace(self.options, delimiter=",")
            yield from workbooks.sheet_lines(chain([head], stored), self.options.sheet)
            return
        blocks = as_utf8(chain([head], stored), self.options.encoding)
        for block in blocks:
            if ARRAY.match(block):
                self.unit = "record"
                yield from array_lines(chain([block], blocks))
            else:
                yield block
            if block:
                yield from blocks

    def _from_the_start(self) -> Iterator[bytes]:
        """The file's text again. Any damage is left for the main pass, which knows the line."""
        try:
            yield from self._text(iter(Blocks(self.file)))
        except Unreadable:
            yield b"\0"  # more than any known prefix, so that the file is not taken as finished

    def _find_parser(self) -> Generator[Batch, None, Parser | None]:
        """Takes blocks until they show the format, then puts them back."""
        self.head, found, rest = b"", None, self.blocks
        try:
            for block in rest:
                self.head += block
                enough = count_lines(self.head) > SAMPLE_LINES or len(self.head) > 4 * self.options.max_record_bytes
                if block and (enough or self.file.is_pipe) and (found := self._parser_for_head(False, enough)):
                    break
                if len(self.head) > self._longest_line:
                    raise Unreadable(too_long(self.options.max_record_bytes))
                if not block:
                    yield empty_batch({})
        except Unreadable as error:
            if not (found := self._parser_for_head(False, True)):
                raise
            rest = _failing(error)
        self.blocks = chain([self.head], rest)
        found = found or self._parser_for_head(True, True)
        if found is None and re.search(rb"\w", self.head):
            raise Unreadable("found no header where one was expected; give its line with --header-line")
        return found

    def _parser_for_head(self, final: bool, enough: bool) -> Parser | None:
        limit = self.options.max_record_bytes
        if ARRAY.match(self.head) or re.match(rb'\s*\{\s*\n\s*"', self.head):
            raise Unreadable("this is one JSON document, not one object a line; convert it with `jq -c`")
        if final and re.fullmatch(rb'\{"[^"]*":\{"0":.*\s*', self.head):
            raise Unreadable("this is a frame saved by column; use to_json(orient='records', lines=True)")
        if ARFF.match(self.head):
            if (data := DATA.search(self.head)) and (final or data.end() < len(self.head)):
                return ArffParser(self.head[: data.end()], limit)
            if final:
                raise Unreadable("this ARFF file has no line @data")
            return None
        if not final and re.fullmatch(rb"(?:\s*+%[^\r\n]*+)++\s*+@?\w*", self.head):  # ARFF's comments, so far
            return None
        named_json = {".jsonl", ".ndjson"} & set(self.file.suffixes[-2:])
        if named_json or re.match(rb'(\s*(//|#|```).*\n)*\s*\{\s*["}]', self.head):
            return JsonLinesParser(limit)
        if re.match(rb"[^\r\n\0]*\0", self.head):
            raise Unreadable("this is not text, Parquet or Arrow; unpack an archive such as tar, or export it as CSV")
        if not self.options.delimiter and (enough or count_lines(self.head) > 1) and (other := other_format(self.head)):
            raise InputError(f"cannot read {self.file.name}: {other}")
        expected = self.uses.fields or list(filter(None, [self.uses.target]))
        try:
            dialect = find_dialect(self.head, final, self.options, expected)
        except InputError as error:
            raise InputError(f"{self.file.name} {error}") from None
        return CsvParser(dialect, limit) if dialect and (enough or dialect.confirmed) else None

    def _spelling(self) -> FormatDetector:
        """Conventions are judged from the top of the file, wherever this run begins and however small its batches."""
        delimiter = None
        if isinstance(self.parser, CsvParser):
            dialect = self.parser.dialect
            delimiter = dialect.delimiter
            if dialect.titled:
                log.info("%s: the header is on line %d; what is above it is left out", self.file.name, dialect.line)
            if not dialect.names[0]:
                log.info("%s: the first column has no name, so it is left out as an index", self.file.name)

        def look_ahead() -> Iterator[dict[str, Column]]:
            return (_open_to_dates(columns, spelling) for columns in self._look_ahead())

        spelling = FormatDetector(delimiter, self.options.decimal, self.options.date_order, look_ahead, *self.uses)
        top = self.parser.split(self.head[self.parser.start :], False)
        for parsed in self.parser.parse(top.between(0, SAMPLE_ROWS)):
            spelling.observe(_open_to_dates(parsed.columns, spelling))
        return spelling

    def _look_ahead(self) -> Iterator[dict[str, Column]]:
        """The whole file, or what there is of a pipe, for a value that settles an ambiguity."""
        scout = TextReader(self.file, iter(()), self.options, self.uses)
        scout.blocks, scout.parser = iter([self.head]) if self.file.is_pipe else self._from_the_start(), self.parser
        with suppress(Unreadable):
            for chunk in scout._chunks(self.parser.start, None):
                if chunk.count:
                    yield from (parsed.columns for parsed in self.parser.parse(chunk))

    @property
    def _longest_line(self) -> int:
        return 16 * max(self.options.max_record_bytes, 2**20)

    def _chunks(self, start: int, offsets: FileOffsets | None) -> Iterator[Chunk]:
        """The whole records of each block, from an offset on."""
        pending = b""
        for block in self.blocks:
            self.bytes_seen += len(block)
            pending += block
            if (wanted := start - self.bytes_passed) > 0:
                cut = min(wanted, len(pending) - pending.endswith(b"\r"))  # never between CR and LF
                self._pass(pending[:cut], offsets)
                pending = pending[cut:]
            if self.bytes_passed >= start:
                chunk = self.parser.split(pending, False)
                totals = self.parser.row_of_totals(chunk) if block and isinstance(self.parser, CsvParser) else None
                if totals is not None:  # it waits until it is known to be the last row or not
                    chunk = chunk.between(0, totals)
                pending = pending[chunk.edges[-1] :]
                yield chunk
            if len(pending) > self._longest_line:
                raise Unreadable(too_long(self.options.max_record_bytes))
        if pending and self.bytes_passed >= start:
            yield self.parser.split(pending, True)

    def _without_first(self, chunk: Chunk, size: int, offsets: FileOffsets | None) -> Chunk:
        """Pass the line that an earlier run used although it had no end yet."""
        if len(chunk.record(0).rstrip(b"\r\n")) > size:
            message = "%s line %d was only half written when an earlier run used it, and is not read again"
            log.warning(message, self.file.name, self.lines_passed + 1)
        self._pass(chunk.record(0), offsets)
        if offsets:
            offsets.advance(
                self.prefix.key + offsets.partition,
                0 if chunk.record(0).endswith((b"\r", b"\n")) else len(chunk.record(0)),
            )
        return chunk.between(1, chunk.count)

    def _pass(self, text: bytes, offsets: FileOffsets | None, parsed: ParsedChunk | None = None) -> None:
        self.bytes_passed += len(text)
        self.lines_passed += count_lines(text)
        if offsets:
            self.prefix.extend(text)
        if offsets and parsed:
            last = parsed.chunk.count - 1
            tail = 0 if text.endswith((b"\r", b"\n")) else len(parsed.chunk.record(last))
            offsets.advance(self.prefix.key + offsets.partition, tail if last in parsed.kept[-1:] else -tail)

    def _batch(self, parsed: ParsedChunk) -> Batch:
        chunk, kept, name, lines_before = parsed.chunk, parsed.kept, self.file.name, self.lines_passed
        line_ends = cache(lambda: split_lines(chunk.text, True).edges[1:] + chunk.edges[0])

        def origin(index: int) -> Origin:
            before, last = lines_before + np.searchsorted(line_ends(), chunk.edges[index : index + 2], "right")
            lines = f"{self.unit} {last}" if last == before + 1 else f"lines {before + 1} to {last}"
            return Origin(f"{name} {lines}", chunk.record(index).rstrip(b"\r\n"))

        rejected = [
            Rejected(origin(index), reason, int(np.searchsorted(kept, index)))
            for index, reason in sorted(parsed.reasons.items())
        ]
        has_header = not isinstance(self.parser, JsonLinesParser) and bool(parsed.columns)
        return Batch(parsed.columns, len(kept), lambda row: origin(kept[row]), {}, rejected, has_header)


def _open_to_dates(columns: dict[str, Column], spelling: FormatDetector) -> dict[str, Column]:
    """The columns that may need rewriting, as text or lists. Most of JSON's other columns are soon known not to."""

    def is_open(name: str) -> bool:
        return spelling.detectors.get(name, True) is not None and folded(name) not in spelling.verbatim

    def has_dates(column: Column) -> bool:
        if isinstance(column, list):
            return any(NEEDS_ORDER.match(each) for each in column if type(each) is str)
        return column.type == TEXT and any_match(column, f"^{NEEDS_ORDER.pattern}")

    def inner_dates(name: str, column: JsonColumn) -> Iterator[bool]:
        return (is_open(path) and has_dates(each) for path, each, _ in descend(name, column, ()))

    chosen = {}
    for name, column in columns.items():
        if isinstance(column, list) or column.type == TEXT:
            chosen[name] = column
        elif is_open(name) or (isinstance(column, JsonColumn) and any(inner_dates(name, column))):
            chosen[name] = column.to_pylist()
    return chosen


def _failing(error: Exception) -> Iterator[bytes]:
    yield from ()
    raise error
