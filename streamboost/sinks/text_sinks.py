"""Outputs of text: predictions in a file or on standard output, and dead letters."""

import base64
import csv
import logging
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import BinaryIO

from streamboost.aliases import Column
from streamboost.sinks.arrow import merged, to_json
from streamboost.sinks.journal import FileSink, Journal, SinkPosition, replacing, writing
from streamboost.sinks.text_formats import CsvFormat, JsonLinesFormat, TextFormat
from streamboost.sources.batch import Rejected
from streamboost.storage.disk import PRIVATE, PathLike
from streamboost.storage.locations import require_local

log = logging.getLogger("streamboost")

CONTROLS = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")


class TextSink(FileSink):
    """Appends to a file, and writes it again in the rare case that a column is added."""

    def __init__(self, path: Path, text_format: TextFormat) -> None:
        super().__init__(path)
        self.format, self.state = text_format, {"columns": []}

    def write(self, columns: dict[str, Column]) -> None:
        known = self.state["columns"]
        names = merged(known, columns)
        if not known and names:
            self.journal.append(self.format.header(names))
        elif names != known:
            self.journal.close()  # Windows cannot replace an open file
            with replacing(self.journal.path) as draft:
                self._copy(known, draft, names)
        self.state["columns"] = names
        if columns:
            self.journal.append(self.format.lines(columns, names))

    def _rebuild(self, position: SinkPosition) -> bool:
        """Take out the columns that were added after the checkpoint."""
        try:
            names = self.format.names_in(self.journal.path)
            with replacing(self.journal.path) as draft, closing(Journal(draft)) as copy:
                self._copy(names, draft, position.get("columns", names))
                if not copy.rewind(position):
                    raise ValueError("another file")
        except (OSError, ValueError, csv.Error):
            return False
        return True

    def _copy(self, names: list[str], destination: Path, new_names: list[str]) -> None:
        with destination.open("wb") as file:
            file.write(self.format.header(new_names))
            for columns in self.format.read_back(self.journal.path, names):
                file.write(self.format.lines(columns, new_names))


class CompressedSink(TextSink):
    is_staged = True

    def __init__(self, path: Path, text_format: TextFormat, codec: ModuleType) -> None:
        super().__init__(path, text_format)
        self.codec = codec

    def _rebuild(self, position: SinkPosition) -> bool:
        if self.journal.path.exists():
            return super()._rebuild(position)
        unreadable = suppress(OSError, EOFError, zlib.error, lzma.LZMAError)
        with unreadable, self.codec.open(self.path) as packed, self.journal.path.open("wb") as plain:
            shutil.copyfileobj(packed, plain)
        if not (is_found := self.journal.rewind(position) or super()._rebuild(position)):
            self.journal.path.unlink(missing_ok=True)
        return is_found

    def _finish(self, draft: Path) -> None:
        with (
            self.journal.path.open("rb") as plain,
            # By descriptor, or gzip would store the draft's name, and some tools would unpack to it.
            os.fdopen(os.open(draft, os.O_WRONLY | os.O_TRUNC), "wb") as file,
            self.codec.open(file, "wb") as packed,
        ):
            shutil.copyfileobj(plain, packed)


def show(data: bytes, stream: BinaryIO) -> None:
    rest = memoryview(CONTROLS.sub(lambda found: b"\\u%04x" % found[0][-1], data) if stream.isatty() else data)
    while rest:  # under PYTHONUNBUFFERED the stream is raw, and a signal can cut a write short
        rest = rest[stream.write(rest) :]
    stream.flush()


class StreamSink:
    """Writes to standard output or a pipe, where nothing can be taken back."""

    def __init__(self, path: Path, text_format: TextFormat) -> None:
        self.path, self.format = path, text_format
        self.names: list[str] = []
        self.header: list[str] = []

    def open(self, position: SinkPosition) -> None:
        with writing(self.path):
            self.stream = sys.stdout.buffer if str(self.path) == "-" else self.path.open("wb")

    def write(self, columns: dict[str, Column]) -> None:
        if not columns:
            return
        names, data = merged(self.names, columns), b""
        if not self.names:
            self.header, data = names, self.format.header(names)
        elif isinstance(self.format, JsonLinesFormat):
            self.header = names
        elif names != self.names:
            late = [name for name in names if name not in self.names]
            log.warning("the columns %r came after the header and are left out; write to a file to keep them", late)
        self.names = names
        data += self.format.lines(columns, self.header)
        with writing(self.path):
            show(data, self.stream)

    def flush(self) -> SinkPosition:
        return {}

    def close(self) -> None:
        if str(self.path) != "-":
            self.stream.close()


class DeferredStdout(TextSink):
    """Standard output, once the header is sure to have every class."""

    def __init__(self, text_format: CsvFormat) -> None:
        self.folder = TemporaryDirectory(prefix="streamboost-")
        super().__init__(Path(self.folder.name, "predictions"), text_format)

    def close(self) -> None:
        super().close()
        with self.folder, writing(Path("-")), self.path.open("rb") as file:
            while lines := file.readlines(2**20):
                show(b"".join(lines), sys.stdout.buffer)


class DeadLetterFile(FileSink):
    """Rejected records, one JSON object a line, in a file that only its owner can read."""

    is_lazy, mode = True, PRIVATE

    def __init__(self, path: PathLike) -> None:
        super().__init__(require_local(path, "a file of dead letters"))

    def write(self, rejected: Iterable[Rejected]) -> None:
        if data := b"".join(map(_dead_letter, rejected)):
            self.journal.append(data)


def _dead_letter(rejected: Rejected) -> bytes:
    place, data = rejected.origin
    try:
        record = {"data": data.decode()}
    except UnicodeDecodeError:
        record = {"data_base64": base64.b64encode(data).decode()}
    return to_json({"place": place, "reason": rejected.reason} | record) + b"\n"
