"""Files as the source of a command: read ahead, at a chosen rate, with the named fields kept as they are spelled."""

import time
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from streamboost.options import Options
from streamboost.runtime.ahead import read_ahead
from streamboost.runtime.settings import refuse_overwriting
from streamboost.sources.batch import Batch, Position
from streamboost.sources.files import FileSource
from streamboost.sources.options import FileOptions
from streamboost.storage.files import PathLike

Paths: TypeAlias = PathLike | Iterable[PathLike]
BATCHES_A_SECOND = 20  # at a chosen rate


class Files:
    def __init__(
        self,
        paths: Paths,
        options: FileOptions,
        verbatim: Iterable[str | None],
        remember: bool,
        rate: float | None = None,
        **known: Any,
    ) -> None:
        self.rate = rate
        kept = [name for name in verbatim if name]
        self.source = FileSource(paths, options, remember=remember, verbatim=kept, **known)
        if rate:
            self.source.batch_rows = max(1, min(self.source.batch_rows, int(rate / BATCHES_A_SECOND)))

    @property
    def share_done(self) -> float | None:
        return self.source.bytes_done / self.source.bytes_total if self.source.bytes_total else None

    def protect_from(self, **outputs: Any) -> None:
        refuse_overwriting((Path(file.path) for file in self.source.files if not file.is_pipe), **outputs)

    def read(self, position: Position) -> Generator[Batch, None, None]:
        batches = self.source.read(position)
        return read_ahead(paced(batches, self.rate) if self.rate else batches, position)


def as_spelled(options: Options, *names: str | None) -> list[str | None]:
    """The fields whose cells must not be read as numbers or dates."""
    return [*names, *(options.categorical or ()), *(options.ignore or ())]


def paced(batches: Iterable[Batch], rate: float) -> Iterator[Batch]:
    due = time.monotonic()
    for batch in batches:
        time.sleep(max(0.0, due - time.monotonic()))
        # Time lost to a pause, such as the first compile, is not made up in a burst.
        due = max(due, time.monotonic() - 1 / BATCHES_A_SECOND) + batch.size / rate
        yield batch
