"""Reads one CSV or JSON Lines file into batches, from wherever the ledger says that it was left."""

import logging
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain

import numpy as np

from streamboost.encoding.fields import Column
from streamboost.encoding.spelling import Spelling
from streamboost.errors import InputError
from streamboost.sources.batch import Batch, Origin, Position, Rejected
from streamboost.sources.blocks import Blocks, Unreadable, as_utf8
from streamboost.sources.formats import Delimited, JsonLines, Records, Rows
from streamboost.sources.json_array import ARRAY, array_lines
from streamboost.sources.layout import SAMPLE_LINES, find_layout
from streamboost.sources.ledger import Ledger, Prefix
from streamboost.sources.options import FileOptions, Uses, too_long
from streamboost.sources.paths import File
from streamboost.sources.splitting import count_lines, split_lines

log = logging.getLogger("streamboost")

SAMPLE_ROWS = 1000


class TextReader:
    """The number that it keeps in the ledger is the length of a last line that had no end: negative if rejected."""

    def __init__(self, file: File, blocks: Iterator[bytes], options: FileOptions, uses: Uses) -> None:
        self.file, self.options, self.uses = file, options, uses
        self.blocks, self.unit = self._text(blocks), "line"
        self.prefix = Prefix()
        self.bytes_seen = self.bytes_passed = self.lines_passed = 0
        self.was_begun = self.was_finished = False

    @property
    def share_done(self) -> float:
        """Of the bytes taken from the file so far."""
        return self.bytes_passed / max(1, self.bytes_seen)

    def read(self, ledger: Ledger | None, batch_rows: int) -> Iterator[Batch]:
        try:
            yield from self._read(ledger, batch_rows)
        except Unreadable as error:
            place = f"{self.file.name} line {self.lines_passed + 1}" if self.bytes_seen else self.file.name
            raise InputError(f"cannot read {place}: {error}") from error

    def _read(self, ledger: Ledger | None, batch_rows: int) -> Iterator[Batch]:
        known, tail = 0, 0
        if ledger and ledger.entries:
            known, tail, self.was_finished = ledger.longest_prefix(self._from_the_start())
        self.was_begun = known > 0
        if self.was_finished:
            return
        found = yield from self._find_format()
        if found is None:
            return
        self.format = found
        spelling = self._spelling()
        for records in self._records(max(known - abs(tail), found.start), ledger):
            if tail > 0 and records.count:
                records, tail = self._without_first(records, tail, ledger), 0
            if not records.count:
                yield quiet_batch({})
            for first in range(0, records.count, batch_rows):
                for rows in found.parse(records.between(first, first + batch_rows)):
                    batch = self._batch(rows)
                    batch.columns = spelling.rewrite(batch.columns, batch.place)
                    batch.formats = spelling.formats
                    self._pass(rows.records.text, ledger, rows)
                    yield batch

    def _text(self, stored: Iterator[bytes]) -> Iterator[bytes]:
        """A JSON array becomes one record a line."""
        blocks = as_utf8(stored, self.options.encoding)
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

    def _find_format(self) -> Generator[Batch, None, Delimited | JsonLines | None]:
        """Takes blocks until they show the format, then puts them back."""
        self.head, found, rest = b"", None, self.blocks
        try:
            for block in rest:
                self.head += block
                enough = count_lines(self.head) > SAMPLE_LINES or len(self.head) > 4 * self.options.max_record_bytes
                if block and (enough or self.file.is_pipe) and (found := self._format_of_head(False, enough)):
                    break
                if len(self.head) > self._longest_line:
                    raise Unreadable(too_long(self.options.max_record_bytes))
                if not block:
                    yield quiet_batch({})
        except Unreadable as error:
            if not (found := self._format_of_head(False, True)):
                raise
            rest = _failing(error)
        self.blocks = chain([self.head], rest)
        found = found or self._format_of_head(True, True)
        if found is None and re.search(rb"\w", self.head):
            raise Unreadable("found no header where one was expected; give its line with --header-line")
        return found

    def _format_of_head(self, final: bool, enough: bool) -> Delimited | JsonLines | None:
        limit = self.options.max_record_bytes
        if ARRAY.match(self.head) or re.match(rb'\s*\{\s*\n\s*"', self.head):
            raise Unreadable("this is one JSON document, not one object a line; convert it with `jq -c`")
        if final and re.fullmatch(rb'\{"[^"]*":\{"0":.*\s*', self.head):
            raise Unreadable("this is a frame saved by column; use to_json(orient='records', lines=True)")
        named_json = {".jsonl", ".ndjson"} & {suffix.lower() for suffix in self.file.path.suffixes[-2:]}
        if named_json or re.match(rb'(\s*(//|#|```).*\n)*\s*\{\s*["}]', self.head):
            return JsonLines(limit)
        if re.match(rb"[^\r\n\0]*\0", self.head):
            raise Unreadable("this is not text or Parquet; unpack an archive such as tar, or export the table as CSV")
        try:
            layout = find_layout(self.head, final, self.options)
        except InputError as error:
            raise InputError(f"{self.file.name} {error}") from None
        return Delimited(layout, limit) if layout and (enough or layout.confirmed) else None

    def _spelling(self) -> Spelling:
        """Conventions are judged from the top of the file, wherever this run begins and however small its batches."""
        delimiter = None
        if isinstance(self.format, Delimited):
            layout = self.format.layout
            delimiter = layout.delimiter
            if layout.titled:
                log.info("%s: the header is on line %d; what is above it is left out", self.file.name, layout.line)
            if not layout.names[0]:
                log.info("%s: the first column has no name, so it is left out as an index", self.file.name)
        spelling = Spelling(delimiter, self.options.decimal, self.options.date_order, self._look_ahead, *self.uses)
        for rows in self.format.parse(self._split(self.head[self.format.start :], False).between(0, SAMPLE_ROWS)):
            spelling.observe(rows.columns)
        return spelling

    def _look_ahead(self) -> Iterator[dict[str, Column]]:
        """The whole file, or what there is of a pipe, for a value that settles an ambiguity."""
        scout = TextReader(self.file, iter(()), self.options, self.uses)
        scout.blocks, scout.format = iter([self.head]) if self.file.is_pipe else self._from_the_start(), self.format
        with suppress(Unreadable):
            for records in scout._records(self.format.start, None):
                if records.count:
                    yield from (rows.columns for rows in self.format.parse(records))

    @property
    def _longest_line(self) -> int:
        return 16 * max(self.options.max_record_bytes, 2**20)

    def _records(self, start: int, ledger: Ledger | None) -> Iterator[Records]:
        """The whole records of each block, from an offset on."""
        pending = b""
        for block in self.blocks:
            self.bytes_seen += len(block)
            pending += block
            if (wanted := start - self.bytes_passed) > 0:
                cut = min(wanted, len(pending) - pending.endswith(b"\r"))  # never between CR and LF
                self._pass(pending[:cut], ledger)
                pending = pending[cut:]
            if self.bytes_passed >= start:
                records = self._split(pending, False)
                totals = self.format.row_of_totals(records) if block and isinstance(self.format, Delimited) else None
                if totals is not None:  # it waits until it is known to be the last row or not
                    records = records.between(0, totals)
                pending = pending[records.edges[-1] :]
                yield records
            if len(pending) > self._longest_line:
                raise Unreadable(too_long(self.options.max_record_bytes))
        if pending and self.bytes_passed >= start:
            yield self._split(pending, True)

    def _split(self, data: bytes, final: bool) -> Records:
        ends, unclosed = self.format.split(data, final)
        return Records(data, np.concatenate([[0], ends]), unclosed, final)

    def _without_first(self, records: Records, size: int, ledger: Ledger | None) -> Records:
        """Pass the line that an earlier run used although it had no end yet."""
        if len(records.record(0).rstrip(b"\r\n")) > size:
            message = "%s line %d was only half written when an earlier run used it, and is not read again"
            log.warning(message, self.file.name, self.lines_passed + 1)
        self._pass(records.record(0), ledger)
        if ledger:
            ledger.advance(self.prefix.key, 0 if records.record(0).endswith((b"\r", b"\n")) else len(records.record(0)))
        return records.between(1, records.count)

    def _pass(self, text: bytes, ledger: Ledger | None, rows: Rows | None = None) -> None:
        self.bytes_passed += len(text)
        self.lines_passed += count_lines(text)
        if ledger:
            self.prefix.extend(text)
        if ledger and rows:
            last = rows.records.count - 1
            tail = 0 if text.endswith((b"\r", b"\n")) else len(rows.records.record(last))
            ledger.advance(self.prefix.key, tail if last in rows.kept[-1:] else -tail)

    def _batch(self, rows: Rows) -> Batch:
        records, kept, name, lines_before = rows.records, rows.kept, self.file.name, self.lines_passed
        line_ends = cache(lambda: split_lines(records.text, True).ends + records.edges[0])

        def origin(index: int) -> Origin:
            before, last = lines_before + np.searchsorted(line_ends(), records.edges[index : index + 2], "right")
            lines = f"{self.unit} {last}" if last == before + 1 else f"lines {before + 1} to {last}"
            return Origin(f"{name} {lines}", records.record(index).rstrip(b"\r\n"))

        rejected = [
            Rejected(origin(index), reason, int(np.searchsorted(kept, index)))
            for index, reason in sorted(rows.reasons.items())
        ]
        return Batch(rows.columns, len(kept), lambda row: origin(kept[row]), {}, rejected)


def _failing(error: Exception) -> Iterator[bytes]:
    yield from ()
    raise error


def quiet_batch(position: Position) -> Batch:
    origins: list[Origin] = []
    return Batch({}, 0, origins.__getitem__, position)
