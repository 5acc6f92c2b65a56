"""A file or a pipe as blocks of bytes: decompressed, in UTF-8, and prompt however slowly they come."""

import bz2
import codecs
import gzip
import io
import lzma
import queue
import sys
import threading
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any

import pyarrow as pa

from streamboost.errors import InputError
from streamboost.sources.paths import DATA_NAME, File

BLOCK_BYTES = 2**21
PATIENCE_SECONDS = 0.1
SPREADSHEET = "this is a spreadsheet or another office document; save it as CSV"
NOT_ASCII = bytes(range(128, 256))
WIDE_ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
# Single-byte encodings cannot be told apart reliably, and a guess that varied from file to file would split categories.
NARROW_ENCODINGS = ["utf_8", "cp1252"]


class Unreadable(InputError):
    """The bytes stop making sense. Whoever counts the lines adds the place."""


class Blocks:
    """Iterates over the decompressed bytes. An empty block means that a pipe is quiet."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.bytes_read = 0  # of the file as it is stored
        self.compressed = False

    def __iter__(self) -> Iterator[bytes]:
        gathered: list[bytes] = []
        size = 0
        try:
            for piece in _with_ticks(self._pieces()) if self.file.is_pipe else self._pieces():
                gathered.append(piece)
                size += len(piece)
                if size >= BLOCK_BYTES or not piece:
                    yield b"".join(gathered)
                    gathered, size = [], 0
        except Unreadable:
            yield b"".join(gathered)
            raise
        if size:
            yield b"".join(gathered)

    def _pieces(self) -> Iterator[bytes]:
        try:
            with ExitStack() as stack:
                if str(self.file.path) == "-":
                    # Not Python's own buffer: a thread that waits in that one aborts the interpreter's exit.
                    raw: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
                else:
                    raw = stack.enter_context(self.file.path.open("rb", buffering=0))
                stored = io.BufferedReader(raw)
                stack.callback(lambda: stored.closed or stored.detach())  # or it would close standard input
                stream, is_pipe = _decompressed(stored), self.file.is_pipe
                self.compressed = stream is not stored
                read = stream.read if isinstance(stream, pa.NativeFile) else stream.read1
                # A decompressor gives nothing of a read that fails, so its reads are small.
                while piece := read(min(BLOCK_BYTES, 2**16) if self.compressed else BLOCK_BYTES):
                    self.bytes_read = 0 if is_pipe else stored.tell()
                    yield piece
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or f"the compressed data is truncated or damaged ({error})"
            raise Unreadable(cause) from error


def _decompressed(stream: Any) -> Any:
    magic = stream.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(stream)
    if magic.startswith(b"BZh") and magic[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open(stream)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.open(stream)
    if magic.startswith((b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")):
        return pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd" if magic[0] == 0x28 else "lz4")
    if magic.startswith(b"PK\x03\x04"):
        return _only_member(stream)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise Unreadable(SPREADSHEET)
    return stream


def _only_member(stream: Any) -> Any:
    if not stream.seekable():
        raise Unreadable("a zip archive has its index at its end; name the file, or pipe `unzip -p`")
    try:
        archive = zipfile.ZipFile(stream)
        names = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX/"))]
        is_office = {"[Content_Types].xml", "mimetype"} & set(names)
        if len(names := list(filter(DATA_NAME.search, names)) or names) == 1 and not is_office:
            return archive.open(names[0])
    except (RuntimeError, ValueError) as error:  # a password, a method that Python lacks, or damage
        raise Unreadable(f"{error}; unpack the zip archive first") from error
    raise Unreadable(SPREADSHEET if is_office else f"this zip archive holds {len(names)} files; unpack it first")


def _with_ticks(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The pieces, read in a thread, with an empty one each time that patience runs out."""
    waiting: queue.Queue[bytes | Exception | None] = queue.Queue(32)
    abandoned = threading.Event()

    def pump() -> None:
        try:
            for piece in pieces:
                waiting.put(piece)
                if abandoned.is_set():
                    return
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=pump, daemon=True).start()
    try:
        while True:
            deadline = time.monotonic() + PATIENCE_SECONDS
            with suppress(queue.Empty):
                while (left := deadline - time.monotonic()) > 0:
                    piece = waiting.get(timeout=left)
                    if piece is None:
                        return
                    if isinstance(piece, Exception):
                        raise piece
                    yield piece
            yield b""
    finally:
        abandoned.set()
        while not waiting.empty():
            waiting.get()


def as_utf8(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """The text without its byte-order mark. Bytes that are not in the encoding pass, to fail in their own record."""
    held, starting, decoder = b"", True, None
    for given in chain(blocks, [None]):
        block, held, final = held + (given or b""), b"", given is None
        if starting and len(block) < 4 and not final:
            block, held = b"", block
        elif encoding is None:
            if starting and (b"\0" in block[:4] or block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))):
                encoding = _detect(block[: min(len(block), 4096) // 4 * 4], WIDE_ENCODINGS)
            elif (whole := block if final else block.rstrip(NOT_ASCII)).isascii():  # all narrow encodings agree so far
                block, held = whole, block[len(whole) :]
            else:  # one line decides, so that the answer is the same after the file has grown
                encoding = _detect(next(line for line in whole.splitlines() if not line.isascii()), NARROW_ENCODINGS)
        if encoding not in (None, "utf_8"):
            decoder = decoder or codecs.getincrementaldecoder(str(encoding))("surrogateescape")
            try:
                block = decoder.decode(block, final).encode(errors="surrogateescape")
            except UnicodeError as error:
                raise Unreadable(f"the text is damaged, or in another --encoding ({error})") from error
        if starting and block:
            block, starting = block.removeprefix(codecs.BOM_UTF8), False
        if block or not final:
            yield block


def _detect(sample: bytes, candidates: list[str]) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=candidates, threshold=100, preemptive_behaviour=False)
    if any("utf_8" in match.could_be_from_charset for match in matches):
        return "utf_8"
    if (best := matches.best()) is None:
        raise Unreadable("this is not UTF-8, UTF-16 or Windows-1252 text; if it is text, name its --encoding")
    return best.encoding
