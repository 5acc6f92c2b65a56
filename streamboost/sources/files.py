"""The source that reads files, folders, globs and standard input."""

import copy
import logging
import os
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator
from functools import partial
from itertools import chain

from streamboost.encoding.fields import Column, Format, folded
from streamboost.errors import InputError, OptionError
from streamboost.sources.batch import Batch, Position
from streamboost.sources.blocks import Blocks, Unreadable
from streamboost.sources.ledger import Ledger
from streamboost.sources.options import FileOptions, Uses
from streamboost.sources.parquet import ParquetReader, count_row_groups
from streamboost.sources.paths import File, find_files
from streamboost.sources.text import TextReader, quiet_batch

log = logging.getLogger("streamboost")


class FileSource:
    """Batches of at most `batch_rows` rows. Columns are Arrow text for CSV, typed Arrow for Parquet, lists for JSON.

    With `remember=False` nothing is hashed or skipped, and every position is empty: for scanning and predicting.
    Columns in `verbatim` (ids, categories, ignored fields) keep their spelling even if they look like numbers or dates.
    So does the `target` if its values name classes.
    `fields` are those of a model. A header may spell them, or an earlier file's, in another case.
    """

    def __init__(
        self,
        paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        options: FileOptions | None = None,
        *,
        batch_rows: int = 16_384,
        remember: bool = True,
        verbatim: Collection[str] = (),
        fields: Iterable[str] | None = None,
        target: str | None = None,
        task: str | None = None,
        formats: dict[str, Format] | None = None,
    ) -> None:
        if batch_rows < 1:
            raise OptionError(f"batch_rows must be at least 1, not {batch_rows!r}")
        self.files = find_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        self.options = options or FileOptions()
        self.batch_rows, self.remember, self.verbatim = batch_rows, remember, verbatim
        self.fields = list(fields or ())
        self.target, self.task, self.formats = target, task, formats
        self.may_be_empty = False
        self.bytes_done = 0
        self.bytes_total = None if any(file.is_pipe for file in self.files) else sum(map(_size, self.files))

    def read(self, position: Position) -> Iterator[Batch]:
        ledger = Ledger(position, len(self.files)) if self.remember else None
        self.bytes_done, empty = 0, []
        spellings = Counter(map(folded, self.fields))
        known = {folded(name): name for name in self.fields if spellings[folded(name)] == 1}
        for file in self.files:
            blocks, before, has_records = Blocks(file), self.bytes_done, False
            reader = yield from self._open(blocks, ledger)
            file_ledger = None if file.is_pipe else ledger
            if file_ledger:
                file_ledger.begin_file(file.name, partial(self._reread, file, known))
            for batch in reader.read(file_ledger, self.batch_rows):
                taken = _size(file) if isinstance(reader, ParquetReader) else blocks.bytes_read
                self.bytes_done = max(self.bytes_done, before + int(taken * reader.share_done))
                has_records |= bool(batch.size or batch.rejected)
                batch.columns = respelled(batch.columns, known)
                if new := file_ledger.take(batch) if file_ledger else batch:
                    new.position = ledger.position if ledger else {}
                    yield new
            self.bytes_done = before + _size(file)
            if ledger:
                ledger.next_file()
            if reader.was_finished:
                log.warning("skipped %s, which has been read to its end already", file.name)
            elif not has_records and not reader.was_begun:
                empty.append(f"{file.name} has no records: it is empty, or only a header")
        if len(empty) == len(self.files) and not self.may_be_empty:
            raise InputError(empty[0])
        for message in empty:
            log.warning("%s", message)

    def _reread(self, file: File, known: dict[str, str], batch_rows: int) -> Iterator[Batch]:
        reader = yield from self._open(Blocks(file), None)
        for batch in reader.read(None, batch_rows):
            batch.columns = respelled(batch.columns, dict(known))
            yield batch

    def _open(self, blocks: Blocks, ledger: Ledger | None) -> Generator[Batch, None, TextReader | ParquetReader]:
        """The reader that the first bytes call for."""
        file, rest, head = blocks.file, iter(blocks), b""
        if file.row_group is not None:
            return ParquetReader(file, rest, must_copy=False)
        try:
            while len(head) < 5 and (block := next(rest, None)) is not None:
                head += block
                if not block:
                    yield quiet_batch(ledger.position if ledger else {})
        except Unreadable as error:
            raise InputError(f"cannot read {file.name}: {error}") from error
        if head.startswith((b"PAR1\x15", b"PAR1\0")) or file.path.suffix.lower() in (".parquet", ".pq"):
            return ParquetReader(file, chain([head], rest), must_copy=file.is_pipe or blocks.compressed)
        uses = Uses(self.verbatim, self.target, self.task, self.formats)
        return TextReader(file, chain([head], rest), self.options, uses)

    def pieces(self) -> list["FileSource"]:
        """A source for each text file and each Parquet row group, to pickle and to read anywhere with `read({})`."""
        pieces = []
        for file in self.files:
            for group in range(n_groups) if (n_groups := count_row_groups(file)) else [None]:
                piece = copy.copy(self)
                path = file.path if file.is_pipe else file.path.absolute()
                piece.files = [file._replace(path=path, row_group=group)]
                piece.remember, piece.may_be_empty, piece.bytes_total = False, True, None
                pieces.append(piece)
        return pieces


def respelled(columns: dict[str, Column], known: dict[str, str]) -> dict[str, Column]:
    """JSON keys are exact, and so is a header that itself tells names apart by their case."""
    if isinstance(next(iter(columns.values()), None), list) or len(set(map(folded, columns))) < len(columns):
        return columns
    return {known.setdefault(folded(name), name): column for name, column in columns.items()}


def _size(file: File) -> int:
    return 0 if file.is_pipe else file.path.stat().st_size
