"""A file that only grows, and can be cut back to what it held at a checkpoint."""

import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from streamboost.errors import InputError
from streamboost.sources.batch import Position
from streamboost.storage.files import sync, taking_the_place_of

log = logging.getLogger("streamboost")

TAIL_BYTES = 65536


class Journal:
    def __init__(self, path: Path, permissions: int = 0o666) -> None:
        self.path = path
        with writing(path):
            self.file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, permissions), "r+b")
            sync(path.parent)

    def cut(self, position: Position) -> None:
        self.file.truncate(position.get("bytes", 0))

    def append(self, data: bytes) -> None:
        with writing(self.path):
            self.file.write(data)
            self.file.flush()  # so that `tail -f` sees it

    def flush(self) -> Position:
        with writing(self.path):
            os.fsync(self.file.fileno())
        return _position(self.file, self.file.seek(0, os.SEEK_END))

    def close(self) -> None:
        with writing(self.path):
            self.file.close()


def holds(path: Path, position: Position) -> bool:
    """Whether this is the file that `position` was taken from. Its name may have changed."""
    if not position.get("bytes") or not path.is_file():
        return False
    with writing(path), path.open("rb") as file:
        return _position(file, position["bytes"]).items() <= position.items()


def _position(file: BinaryIO, size: int) -> Position:
    start = file.seek(max(0, size - TAIL_BYTES))
    return {"bytes": size, "tail": zlib.crc32(file.read(size - start))}


def make_way(path: Path) -> None:
    """Keep a file that a resumed run cannot continue: it may be the only copy of earlier rows."""
    if path.is_file() and path.stat().st_size:
        kept = next(name for n in count(1) if not (name := path.with_name(f"{path.name}.{n}.old")).exists())
        with writing(path):
            path.rename(kept)
        log.warning("%s is not the file that the checkpoint was writing, so it was renamed %s", path, kept.name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which takes the place and the permissions of `path` if all goes well."""
    path = path.resolve()
    temporary = path.with_name(f".{path.name}.tmp")
    with writing(path), taking_the_place_of(path, temporary):
        temporary.touch()
        if path.exists():
            temporary.chmod(path.stat().st_mode)
        yield temporary


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # `| head` has seen enough, which is nobody's mistake
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
