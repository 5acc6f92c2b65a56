"""How every file output resumes. Rows are appended to a journal, and a checkpoint stores its length and a checksum.

    the journal begins with those bytes    cut off what came after them
    it was rewritten or finished since     rebuild it from what the earlier run left
    it is another file                     keep that as NAME.1.old, and start afresh

Plain text is its own journal. A format that cannot be appended to is staged in .NAME.partial, and made at the close.
"""

import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO, TypedDict, cast

from streamboost.errors import InputError
from streamboost.storage.disk import PRIVATE, PUBLIC, PathLike
from streamboost.storage.portable import atomic_replace, sync, sync_descriptor

log = logging.getLogger("streamboost")

TAIL_BYTES = 65536


class SinkPosition(TypedDict, total=False):
    """How much of an output is durable. It is stored as JSON."""

    bytes: int  # the journal's length
    tail: int  # a checksum of its end
    columns: list[str]  # of text
    rows: int  # of Parquet
    mark: str  # which tells that Parquet file from any other


class Journal:
    """A file that only grows, and can be cut back. It is opened, or made, when it is first changed."""

    def __init__(self, path: Path, mode: int = PUBLIC) -> None:
        self.path, self.mode = path, mode
        self._file: BinaryIO | None = None

    def _open(self) -> BinaryIO:
        if self._file is None:
            self._file = os.fdopen(os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, self.mode), "r+b")
            sync(self.path.parent)
            if self.mode == PRIVATE and self.path.is_file():
                self.path.chmod(PRIVATE)  # it may have been there already
        return self._file

    def rewind(self, position: SinkPosition) -> bool:
        """Cut back to `position`, if this is the file that it was taken from. Its name may have changed."""
        size = position.get("bytes", 0)
        if not self.path.is_file():
            return not size
        with writing(self.path), self.path.open("rb") as file:
            if size and not _position(file, size).items() <= position.items():
                return False
            self._open().truncate(size)
        return True

    def append(self, data: bytes) -> None:
        with writing(self.path):
            self._open().write(data)
            self._open().flush()  # so that `tail -f` sees it

    def flush(self) -> SinkPosition:
        if self._file is None or not os.fstat(self._file.fileno()).st_size:  # a device has no size either
            return {}
        with writing(self.path):
            sync_descriptor(self._file.fileno())
        return _position(self._file, self._file.seek(0, os.SEEK_END))

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with writing(self.path):
                file.close()


class FileSink:
    """All of a sink but `write`. A format adds `_rebuild` if its file can change, and `_finish` if it is staged."""

    is_staged = False
    is_lazy = False  # no file is made until a row comes
    mode = PUBLIC

    def __init__(self, path: PathLike) -> None:
        self.path = path = Path(path)
        self.journal = Journal(path.with_name(f".{path.name}.partial") if self.is_staged else path, self.mode)
        self.state: SinkPosition = {}  # what the format keeps in a position, beside the journal's place

    def open(self, position: SinkPosition) -> None:
        if self.journal.rewind(position) or self._rebuild(position):
            self.state = cast(SinkPosition, {name: position.get(name, value) for name, value in self.state.items()})
        else:
            _keep_as_old(self.journal.path)
            _keep_as_old(self.path)
        if not self.is_lazy:
            self.journal.append(b"")

    def flush(self) -> SinkPosition:
        return self.journal.flush() | self.state

    def close(self) -> None:
        self.journal.close()
        if self.is_staged and self.journal.path.exists():
            with replacing(self.path) as draft:
                self._finish(draft)
            self.journal.path.unlink()

    def _rebuild(self, position: SinkPosition) -> bool:
        """Make the journal hold just the checkpoint's rows, if they are to be found."""
        return False

    def _finish(self, draft: Path) -> None:
        """Write the journal's rows in their final format."""
        raise NotImplementedError


def _position(file: BinaryIO, size: int) -> SinkPosition:
    start = file.seek(max(0, size - TAIL_BYTES))
    return {"bytes": size, "tail": zlib.crc32(file.read(size - start))}


def _keep_as_old(path: Path) -> None:
    """Keep a file that a resumed run cannot continue: it may be the only copy of earlier rows."""
    if path.is_file() and path.stat().st_size:
        kept = next(name for n in count(1) if not (name := path.with_name(f"{path.name}.{n}.old")).exists())
        with writing(path):
            path.rename(kept)
        log.warning("%s is not the file that the checkpoint was writing, so it was renamed %s", path, kept.name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft, which takes the place and the permissions of `path` if all goes well."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.tmp")
    with writing(path), atomic_replace(path, draft):
        draft.touch()
        if path.exists():
            draft.chmod(path.stat().st_mode)
        yield draft


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # `| head` has seen enough, which is nobody's mistake
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
