"""Text that cannot be cut back or given another column where it is going. It waits in a plain file until `close`."""

import lzma
import os
import shutil
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from streamboost.sinks.journal import make_way, replacing, writing
from streamboost.sinks.text import Delimited, JsonLines, TextSink, show
from streamboost.sources.batch import Position


class CompressedSink(TextSink):
    def __init__(self, path: Path, text_format: Delimited | JsonLines, codec: Any) -> None:
        super().__init__(path.with_name(f".{path.name}.partial"), text_format)
        self.destination, self.codec = path, codec

    def open(self, position: Position) -> None:
        if position.get("bytes") and not self.path.exists():
            unreadable = suppress(OSError, EOFError, zlib.error, lzma.LZMAError)
            with unreadable, self.codec.open(self.destination) as packed, self.path.open("wb") as plain:
                shutil.copyfileobj(packed, plain)
            if not self._restore(position):
                self.path.unlink(missing_ok=True)
                make_way(self.destination)
        super().open(position)

    def close(self) -> None:
        super().close()
        with (
            replacing(self.destination) as temporary,
            self.path.open("rb") as plain,
            # By descriptor, or gzip would store the temporary name, and some tools would unpack to it.
            os.fdopen(os.open(temporary, os.O_WRONLY | os.O_TRUNC), "wb") as file,
            self.codec.open(file, "wb") as packed,
        ):
            shutil.copyfileobj(plain, packed)
        self.path.unlink()


class HeldOutput(TextSink):
    """Standard output, once the header is sure to have every class."""

    def __init__(self, text_format: Delimited) -> None:
        self.folder = TemporaryDirectory(prefix="streamboost-")
        super().__init__(Path(self.folder.name, "predictions"), text_format)

    def close(self) -> None:
        super().close()
        with self.folder, writing(Path("-")), self.path.open("rb") as file:
            while lines := file.readlines(2**20):
                show(b"".join(lines), sys.stdout.buffer)
