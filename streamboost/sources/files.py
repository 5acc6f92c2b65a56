"""The source that reads files, folders, globs and standard input."""

import copy
import logging
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from streamboost.encoding.fields import FieldFormat, folded
from streamboost.errors import InputError, OptionError
from streamboost.options import Options
from streamboost.sources.batch import Batch, Position, empty_batch
from streamboost.sources.blocks import Blocks, Unreadable
from streamboost.sources.delta import Cursor, DeltaLog, DeltaReader
from streamboost.sources.envelopes import unwrapped
from streamboost.sources.file_offsets import FileOffsets
from streamboost.sources.file_options import ColumnUses, FileOptions
from streamboost.sources.input_file import InputFile
from streamboost.sources.later_labels import LaterLabels
from streamboost.sources.paths import Paths, find_files
from streamboost.sources.prefetch import BATCHES_A_SECOND, paced, prefetch_batches
from streamboost.sources.table_reader import ParquetFormat, TableReader, count_row_groups, table_format
from streamboost.sources.text_reader import TextReader

log = logging.getLogger("streamboost")

SKIPPED = "skipped %s, which has been read to its end already"
Reader = TextReader | TableReader | DeltaReader


class FileSource:
    """Batches of at most `batch_rows` rows. Columns are Arrow text for CSV, and typed Arrow for Parquet. Those of JSON
    are lists or like Arrow's, and `encoding.columns.to_list` reads them all.

    With `remember=False` nothing is hashed or skipped, and every position is empty: for scanning and predicting.
    Columns in `verbatim` (ids, categories, ignored fields) keep their spelling even if they look like numbers or dates.
    So does the `target` if its values name classes.
    `fields` are those of a model. A header may spell them, or an earlier file's, in another case.
    With `late` columns, which a later export may fill in, that export's old rows come again, marked `is_known`.
    `prefetch` reads on a second thread, and `rate` limits the records a second.
    """

    def __init__(
        self,
        paths: Paths,
        options: FileOptions | None = None,
        *,
        batch_rows: int = 16_384,
        remember: bool = True,
        verbatim: Iterable[str | None] = (),
        fields: Iterable[str] | None = None,
        target: str | None = None,
        task: str | None = None,
        formats: dict[str, FieldFormat] | None = None,
        late: Iterable[str] = (),
        prefetch: bool = False,
        rate: float | None = None,
    ) -> None:
        if batch_rows < 1:
            raise OptionError(f"batch_rows must be at least 1, not {batch_rows!r}")
        self.files = find_files(paths)
        self.options = options or FileOptions()
        self.batch_rows = max(1, min(batch_rows, int(rate / BATCHES_A_SECOND))) if rate else batch_rows
        self.remember, self.late, self.prefetch, self.rate = remember, list(late), prefetch, rate
        self.uses = ColumnUses([name for name in verbatim if name], target, task, formats, list(fields or ()))
        self.may_be_empty = False
        self.bytes_done = 0  # by the thread that reads
        self.bytes_total = None if any(file.is_pipe for file in self.files) else sum(file.size for file in self.files)
        self.share_done = 0.0 if self.bytes_total else None  # up to the last batch that was handed out

    @property
    def paths(self) -> list[Path]:
        """Of the files that an output could overwrite."""
        return [file.path for file in self.files if isinstance(file.path, Path) and not file.is_pipe]

    def read(self, position: Position) -> Generator[Batch, None, None]:
        batches = paced(self._read(position), self.rate) if self.rate else self._read(position)
        with closing(prefetch_batches(batches, position) if self.prefetch else batches) as ready:
            for batch in ready:
                self.share_done = batch.share_done or self.share_done
                yield batch

    def _read(self, position: Position) -> Generator[Batch, None, None]:
        offsets = FileOffsets(position, len(self.files), self.late) if self.remember else None
        self.bytes_done, empty = 0, []
        spellings = Counter(map(folded, self.uses.fields))
        known = {folded(name): name for name in self.uses.fields if spellings[folded(name)] == 1}
        files, later = list(self._unread(offsets)) if offsets else self.files, LaterLabels(self.late)
        for batch in later.gather(files, self.batch_rows):
            match_header(batch, known)
            yield batch
        for file in files:
            blocks, before, has_records = Blocks(file), self.bytes_done, False
            file_offsets = None if file.is_pipe or file.in_table else offsets
            stamp = _stamp(file) if file_offsets else None
            if stamp and file_offsets and file_offsets.has_finished(stamp):
                log.warning(SKIPPED, file.name)
                self.bytes_done += file.size
                continue
            reader = yield from self._open(blocks, offsets)
            if file_offsets:
                partition = file.partition if isinstance(reader, TextReader) else ()
                file_offsets.begin_file(file.name, partial(self._reread, file, known), partition)
            for batch in reader.read(file_offsets, self.batch_rows):
                taken = blocks.bytes_read if isinstance(reader, TextReader) else file.size
                self.bytes_done = max(self.bytes_done, before + int(taken * reader.share_done))
                has_records |= bool(batch.size or batch.rejected)
                match_header(batch := later.fill(batch, file), known)
                for new in file_offsets.take(batch) if file_offsets else [batch]:
                    new.position = offsets.position if offsets and not new.is_known else {}
                    new.share_done = self.bytes_done / self.bytes_total if self.bytes_total else 0.0
                    yield unwrapped(new, dict(file.partition))
            self.bytes_done = before + file.size
            if offsets:
                offsets.next_file()
            if stamp and file_offsets:
                file_offsets.finish(stamp)
                yield empty_batch(file_offsets.position)
            if reader.was_finished:
                log.warning(SKIPPED, file.name)
            elif not has_records and not reader.was_begun:
                empty.append(f"{file.name} has no records: it is empty, or only a header")
        if len(empty) == len(self.files) and not self.may_be_empty:
            raise InputError(empty[0])
        for message in empty:
            log.warning("%s", message)

    def _unread(self, offsets: FileOffsets) -> Iterator[InputFile]:
        """A table that has been begun goes on by its log, whichever files are live by now."""
        for _, group in groupby(self.files, lambda file: file.in_table and file.in_table.table_id):
            files = list(group)
            if (table := files[0].in_table) and table.table_id in offsets.tables:
                unread = DeltaLog(table.folder).files_from(Cursor(*offsets.tables[table.table_id]))
                if self.bytes_total:
                    self.bytes_total += sum(each.size for each in unread) - sum(each.size for each in files)
                yield from unread
            else:
                yield from files

    def _reread(self, file: InputFile, known: dict[str, str], batch_rows: int) -> Iterator[Batch]:
        reader = yield from self._open(Blocks(file), None)
        for batch in reader.read(None, batch_rows):
            match_header(batch, dict(known))
            yield batch

    def _open(self, blocks: Blocks, offsets: FileOffsets | None) -> Generator[Batch, None, Reader]:
        """The reader that the first bytes call for."""
        file, rest, head = blocks.file, iter(blocks), b""
        if file.in_table:
            return DeltaReader(file, offsets)
        if file.row_group is not None:
            return TableReader(file, ParquetFormat, rest)
        try:
            while len(head) < 8 and (block := next(rest, None)) is not None:
                head += block
                if not block:
                    yield empty_batch(offsets.position if offsets else {})
        except Unreadable as error:
            raise InputError(f"cannot read {file.name}: {error}") from error
        if kind := table_format(head, "".join(file.suffixes[-1:])):
            return TableReader(file, kind, chain([head], rest), must_copy=file.is_pipe or blocks.compressed)
        return TextReader(file, chain([head], rest), self.options, self.uses)

    def pieces(self) -> list["FileSource"]:
        """A source for each text file and each Parquet row group, to pickle and to read anywhere with `read({})`."""
        pieces = []
        for file in self.files:
            for group in range(n_groups) if (n_groups := count_row_groups(file)) else [None]:
                piece = copy.copy(self)
                path = file.path.absolute() if isinstance(file.path, Path) and not file.is_pipe else file.path
                piece.files = [file._replace(path=path, row_group=group)]
                piece.remember = piece.prefetch = False
                piece.may_be_empty, piece.bytes_total, piece.share_done = True, None, None
                pieces.append(piece)
        return pieces


def _stamp(file: InputFile) -> str | None:
    """What a store says of a file, which changes whenever the file does."""
    try:
        return ascii((file.name, file.partition, *file.path.stat())) if file.is_remote else None
    except OSError as error:
        raise InputError(f"cannot read {file.name}: {error.strerror or error}") from error


def match_header(batch: Batch, known: dict[str, str]) -> None:
    """Spell a header's names as they are `known`, by folded name, and add those that are new.

    JSON keys are exact, and so is a header that itself tells names apart by their case.
    """
    if batch.has_header and len(set(map(folded, batch.columns))) == len(batch.columns):
        batch.columns = {known.setdefault(folded(name), name): column for name, column in batch.columns.items()}


def as_spelled(options: Options, *names: str | None) -> list[str | None]:
    """The fields whose cells must not be read as numbers or dates."""
    return [*names, *options.worded_fields, *(options.categorical or ()), *(options.ignore or ())]
