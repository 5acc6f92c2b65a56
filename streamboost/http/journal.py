"""What a learner has acknowledged since its last checkpoint, so that it can be taken again after a kill.

`MODEL.journal/` holds files of one bundle a line, each named for the number of bundles before it. A checkpoint stores
that number, and starts a new file. The file before may go on a little past it, with bundles that were not yet learned.
"""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO, Self

import msgspec

from streamboost.aliases import Record
from streamboost.sinks.journal import writing
from streamboost.storage.disk import PRIVATE, sync

log = logging.getLogger("streamboost")

SYNC_SECONDS = 1.0  # what a power cut can lose. A kill loses nothing, since the system has each line before its answer


class Bundle(msgspec.Struct, array_like=True):
    """Records and labels that came at one time."""

    time: float
    records: list[Record]
    is_label: list[bool]
    may_repeat: bool = False  # there was no join at hand to tell a retry


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Bundle).decode


class Journal:
    def __init__(self, model: Path, saved: int) -> None:
        """`saved` is the number of bundles that the checkpoint holds."""
        self.folder, self.saved, self.count = model.with_name(f"{model.name}.journal"), saved, saved
        self._file: BinaryIO | None = None
        self._unsynced: set[Path] = set()
        self._lock = threading.Lock()  # a checkpoint is made on another thread than the one that appends
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_syncing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self.end_file()
        with suppress(OSError):  # unless it is empty
            self.folder.rmdir()

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]" * 15 + ".jsonl"))

    def unsaved(self) -> Iterator[Bundle]:
        """Read to the end before appending."""
        self.count = self.saved
        for path in self._files():
            if int(path.stem) > self.count:
                log.warning("%s does not follow this checkpoint, as after a rollback, so it is renamed .old", path)
                path.rename(path.with_suffix(".old"))
                continue
            with path.open("rb") as file, suppress(msgspec.DecodeError):  # a torn line was never acknowledged
                for number, line in enumerate(file, int(path.stem)):
                    if number == self.count:
                        bundle, self.count = _decode(line), number + 1
                        yield bundle

    def append(self, bundle: Bundle) -> int:
        """Returns its size in bytes."""
        line = _encode(bundle) + b"\n"
        with self._lock:
            try:
                file = self._file or self._begin_file()
                file.write(line)
                file.flush()
            except OSError:
                with writing(self.folder):
                    raise
            self.count += 1
            self._unsynced.add(self._path)
        return len(line)

    def _begin_file(self) -> BinaryIO:
        self.folder.mkdir(0o700, exist_ok=True)
        self._path = self.folder / f"{self.count:015}.jsonl"
        self._file = os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, PRIVATE), "wb")
        return self._file

    def end_file(self) -> None:
        with self._lock:
            file, self._file = self._file, None
        if file:
            with suppress(OSError):  # `append` has reported it
                file.close()

    def forget(self, saved: int) -> None:
        """A checkpoint that was made just after `end_file` is safe. Any thread may call this."""
        count, files = self.count, self._files()
        for path, following in zip_longest(files, files[1:]):
            if int(path.stem) < saved >= (int(following.stem) if following else count):
                path.unlink()

    def _keep_syncing(self) -> None:
        while not self._closed.wait(SYNC_SECONDS):
            with self._lock:
                paths, self._unsynced = self._unsynced, set()
            for each in (*sorted(paths), self.folder, self.folder.parent) if paths else ():
                with suppress(OSError):  # a checkpoint may have made it needless, and the next reports a bad disk
                    sync(each)
