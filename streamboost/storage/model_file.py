"""A model file is a fixed prefix, a JSON header, the arrays' bytes and a CRC-32 of all that. None of it is code."""

import json
import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple, TypeVar

import msgspec
import numpy as np

from streamboost.errors import ModelFileError
from streamboost.storage.attachments import NAME_PATTERN, Attachment

MAGIC = b"\x89streamboost\r\n\x1a\n"
FORMAT = 2  # a field that format 1 lacks has a default, so both are read alike
PREFIX = struct.Struct(f"<{len(MAGIC)}sIQ")  # the magic, the format and the header's length
CHECKSUM = struct.Struct("<I")
Shape = TypeVar("Shape")


class Contents(NamedTuple):
    header: dict[str, object]
    arrays: dict[str, np.ndarray]
    attachments: Mapping[str, Attachment] = {}

    def section(self, name: str) -> dict[str, np.ndarray]:
        return section(self.arrays, name)

    @classmethod
    def of(cls, header: object, **sections: dict[str, np.ndarray]) -> "Contents":
        arrays = {f"{section}/{name}": array for section, each in sections.items() for name, array in each.items()}
        return cls(msgspec.to_builtins(header, enc_hook=_plain), arrays)


def section(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    prefix = name + "/"
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


class _ArrayEntry(msgspec.Struct):
    dtype: Annotated[str, msgspec.Meta(pattern=r"\A(\|[biu]1|<[iu][248]|<f[48])\Z")]
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=0, le=2**40)]], msgspec.Meta(max_length=8)]


class _FileHeader(msgspec.Struct):
    model: dict[str, object]
    arrays: dict[str, _ArrayEntry]
    attachments: dict[Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)], tuple[int, int]] = {}  # size and checksum


def _plain(value: np.generic) -> object:
    return value.item()


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def parse(data: object, shape: type[Shape]) -> Shape:
    """Part of a header, checked against the type that it should have."""
    try:
        return msgspec.convert(data, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ModelFileError(f"its header is malformed ({error})") from None


def to_chunks(contents: Contents) -> Iterator[bytes | memoryview]:
    arrays = {name: np.asarray(array, order="C") for name, array in sorted(contents.arrays.items())}
    entries = {name: {"dtype": array.dtype.str, "shape": array.shape} for name, array in arrays.items()}
    parse(entries, dict[str, _ArrayEntry])  # never write what could not be read
    attached = {name: (each.size, each.checksum) for name, each in contents.attachments.items()}
    described = {"model": contents.header, "arrays": entries, "attachments": attached}
    header = json.dumps(described, separators=(",", ":")).encode()
    checksum = 0
    prefix = PREFIX.pack(MAGIC, FORMAT, len(header))
    chunks: list[bytes | memoryview] = [prefix, header, *map(_bytes_of, arrays.values())]
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
        yield chunk
    yield CHECKSUM.pack(checksum)


def read_header(file: BinaryIO, size: int) -> tuple[_FileHeader, int]:
    """With the checksum so far. Nothing is allocated beyond what `size`, the file's length, bears out."""
    prefix = file.read(PREFIX.size)
    if not prefix.startswith(MAGIC):
        raise ModelFileError("it is not a streamboost model")
    if len(prefix) < PREFIX.size:
        raise ModelFileError("it is truncated")
    _, version, header_size = PREFIX.unpack(prefix)
    if not 1 <= version <= FORMAT:
        raise ModelFileError(f"it has format {version}, and this streamboost reads up to format {FORMAT}; upgrade it")
    room = size - PREFIX.size - header_size - CHECKSUM.size
    if room < 0:
        raise ModelFileError("it is truncated")
    text = file.read(header_size)
    try:
        decoded = json.loads(text)
    except (ValueError, RecursionError):
        raise ModelFileError("its header is corrupt") from None
    header = parse(decoded, _FileHeader)
    needed = sum(math.prod(entry.shape) * np.dtype(entry.dtype).itemsize for entry in header.arrays.values())
    if needed != room:
        raise ModelFileError("it is truncated" if needed > room else "it is corrupt: it is longer than it should be")
    return header, zlib.crc32(prefix + text)


def from_file(file: BinaryIO, size: int, folder: Path | None = None) -> Contents:
    """`folder` holds its attachments."""
    (header, checksum), arrays = read_header(file, size), {}
    for name, entry in header.arrays.items():
        if math.prod(filter(None, entry.shape)) > 2**40:  # an empty array's other sides take no room
            raise ModelFileError("its header is corrupt")
        arrays[name] = np.empty(entry.shape, entry.dtype)
        data = _bytes_of(arrays[name])
        file.readinto(data)  # type: ignore[attr-defined]
        checksum = zlib.crc32(data, checksum)
    if file.read() != CHECKSUM.pack(checksum):
        raise ModelFileError("it is corrupt: its checksum does not match")
    attached = {name: Attachment.open(folder / name, *each) for name, each in header.attachments.items() if folder}
    return Contents(header.model, arrays, attached)
