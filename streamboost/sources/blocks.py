"""A file or a pipe as blocks of bytes: decompressed, in UTF-8, and prompt however slowly they come."""

import bz2
import codecs
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import cast

import pyarrow as pa

from streamboost.errors import InputError
from streamboost.sources.input_file import InputFile
from streamboost.sources.paths import data_names
from streamboost.sources.prefetch import prefetch

BLOCK_BYTES = 2**21
WIDE_LINE, WIDE_BLOCKS = 2048, 4
REMOTE_BYTES = 2**23  # of one request to a store
PIPE_SECONDS = 0.1  # how long a pipe's bytes are gathered before they go on
MAX_LAYERS = 4
NOT_ASCII = bytes(range(128, 256))
WIDE_ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
WIDE_MARKS = {"\ufeff".encode(f"{name}_{order}"): name for name in ("utf_32", "utf_16") for order in ("le", "be")}
# Single-byte encodings cannot be told apart reliably, and a guess that varied from file to file would split categories.
NARROW_ENCODINGS = ["utf_8", "cp1252"]


class Unreadable(InputError):
    """The bytes stop making sense. Whoever counts the lines adds the place."""


class Blocks:
    """Iterates over the decompressed bytes. An empty block means that a pipe is quiet."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.bytes_read = 0  # of the file as it is stored
        self.compressed = False

    def __iter__(self) -> Iterator[bytes]:
        gathered: list[bytes] = []
        size, wanted, is_pipe, due = 0, BLOCK_BYTES, self.file.is_pipe, time.monotonic() + PIPE_SECONDS
        try:
            for piece in prefetch(self._pieces(), 32, PIPE_SECONDS) if is_pipe else self._pieces():
                gathered.append(piece or b"")
                size += len(gathered[-1])
                if size >= wanted or not piece or (is_pipe and time.monotonic() > due):
                    yield (block := b"".join(gathered))
                    # Each column of a batch has a fixed cost, so a wide table needs more bytes at a time.
                    wanted = BLOCK_BYTES * (WIDE_BLOCKS if block.count(b"\n", 0, 16 * WIDE_LINE) < 16 else 1)
                    gathered, size, due = [], 0, time.monotonic() + PIPE_SECONDS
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
                    raw = cast(io.RawIOBase, getattr(sys.stdin.buffer, "raw", sys.stdin.buffer))
                else:
                    raw = stack.enter_context(self.file.path.open("rb", buffering=0))
                stored = io.BufferedReader(raw, REMOTE_BYTES if self.file.is_remote else io.DEFAULT_BUFFER_SIZE)
                stack.callback(lambda: stored.closed or stored.detach())  # or it would close standard input
                stream, is_pipe = _decompressed(stored, stack), self.file.is_pipe
                self.compressed = stream is not stored
                # A decompressor gives nothing of a read that fails, so its reads are small.
                while piece := stream.read1(min(BLOCK_BYTES, 2**16) if self.compressed else BLOCK_BYTES):
                    self.bytes_read = 0 if is_pipe else stored.tell()
                    yield piece
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            is_of_the_store = self.file.is_remote and type(error) is OSError
            damage = str(error) if is_of_the_store else f"the compressed data is truncated or damaged ({error})"
            cause = getattr(error, "strerror", None) or damage
            raise Unreadable(cause) from error


def _decompressed(stream: io.BufferedIOBase, stack: ExitStack) -> io.BufferedIOBase:
    """Through every layer, as of gzip in zip."""
    for _ in range(MAX_LAYERS):
        if (inner := _inner(stream, stack)) is stream:
            return stream
        if isinstance(stream := inner, io.BytesIO):  # a workbook
            return stream
    raise Unreadable(f"it is compressed {MAX_LAYERS} times over; unpack it first")


def _inner(stream: io.BufferedIOBase, stack: ExitStack) -> io.BufferedIOBase:
    """A file object of whichever library knows the first bytes."""
    stream = cast(io.BufferedReader, stream)  # each of them can peek
    magic = stream.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(stream)
    if magic.startswith(b"BZh") and magic[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open(stream)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.open(stream)
    if magic.startswith((b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")):
        codec = "zstd" if magic[0] == 0x28 else "lz4"
        return io.BufferedReader(pa.CompressedInputStream(pa.PythonFile(stream, "r"), codec))
    return _only_member(stream, stack) if magic.startswith(b"PK\x03\x04") else stream


def _only_member(stream: io.BufferedIOBase, stack: ExitStack) -> io.BufferedIOBase:
    """A workbook is a zip archive too, and stays whole."""
    if not (isinstance(stream, io.BufferedReader) and stream.seekable()):  # the index is at the end
        shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        stream = copy
    try:
        archive = zipfile.ZipFile(stream)
        names = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX/"))]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            stream.seek(0)
            return io.BytesIO(stream.read())
        if len(names := data_names(names) or names) == 1:
            return cast(zipfile.ZipExtFile, archive.open(names[0]))
    except (RuntimeError, ValueError) as error:  # a password, a method that Python lacks, or damage
        raise Unreadable(f"{error}; unpack the zip archive first") from error
    raise Unreadable(f"this zip archive holds {len(names)} files; unpack it first")


def as_utf8(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """The text without its byte-order mark. Bytes that are not in the encoding pass, to fail in their own record.

    The first block has at least four bytes, if there are so many.
    """
    text = _transcoded(blocks, encoding)
    for block in text:
        yield block.removeprefix(codecs.BOM_UTF8)
        if block:
            yield from text


def _transcoded(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    head = next(blocks, b"")
    encoding = encoding or next((name for mark, name in WIDE_MARKS.items() if head.startswith(mark)), None)
    if encoding is None and b"\0" in head[:4]:
        encoding = _detect(head[: min(len(head), 4096) // 4 * 4], WIDE_ENCODINGS)
    if encoding is None:
        head, encoding = yield from _pass_ascii(chain([head], blocks))
    if encoding == "utf_8":
        yield from chain([head] if head else [], blocks)
        return
    decode = codecs.getincrementaldecoder(encoding)("surrogateescape").decode
    try:
        yield from (decode(block).encode(errors="surrogateescape") for block in chain([head], blocks))
        if last := decode(b"", True):
            yield last.encode(errors="surrogateescape")
    except UnicodeError as error:
        raise Unreadable(f"the text is damaged, or in another --encoding ({error})") from error


def _pass_ascii(blocks: Iterator[bytes]) -> Generator[bytes, None, tuple[bytes, str]]:
    """Yield the start, on which all narrow encodings agree, and return the bytes that follow and their encoding.

    One line decides, so that the answer is the same after the file has grown.
    """
    held = b""
    for block in blocks:
        whole = (held := held + block).rstrip(NOT_ASCII)  # a block may end within a character
        if not whole.isascii():
            break
        yield whole
        held = held[len(whole) :]
    else:
        whole = held
    line = next((line for line in whole.splitlines() if not line.isascii()), None)
    return held, _detect(line, NARROW_ENCODINGS) if line else "utf_8"


def _detect(sample: bytes, candidates: list[str]) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=candidates, threshold=100, preemptive_behaviour=False)
    if any("utf_8" in match.could_be_from_charset for match in matches):
        return "utf_8"
    if (best := matches.best()) is None:
        raise Unreadable("this is not UTF-8, UTF-16 or Windows-1252 text; if it is text, name its --encoding")
    return best.encoding
