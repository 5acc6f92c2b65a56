"""Scanning on Dask: workers read, parse and sample their own pieces, and only the samples travel.

Each record gets a random priority from the seed, its piece and its place there. The engine keeps the records of lowest
priority, so a worker can drop any that could not be among them. A piece that is read again gives the same sample.
"""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from streamboost.aliases import Column
from streamboost.commands.thresholds import Thresholds
from streamboost.encoding.columns import FieldValues, take, to_list
from streamboost.encoding.fields import FieldFormat, folded
from streamboost.encoding.values import NUMBER
from streamboost.errors import InputError, OptionError, needs_extra
from streamboost.runtime.rejects import RejectHandler
from streamboost.runtime.transform import Transform, transformer
from streamboost.sinks.arrow import to_json
from streamboost.sources.batch import Batch, Origin, Rejected
from streamboost.sources.files import FileSource, match_header

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("streamboost")

PRIORITY = "priority"
SLACK = 1.25  # a worker's sample is cut back to capacity when it has grown by this much
PREVIEW_ROWS = 256  # rows that show what a column holds
PIECES_PER_THREAD = 2  # in flight, so that workers stay busy while finished samples are absorbed


class SampledRows(NamedTuple):
    columns: dict[str, Column]
    priorities: np.ndarray
    numbers: np.ndarray  # of the records in their piece, from 1
    has_header: bool

    def below(self, threshold: Thresholds) -> "SampledRows":
        rows = np.flatnonzero(self.priorities < threshold.of_rows(self.columns))
        if len(rows) == len(self.priorities):
            return self
        columns = {
            name: each[rows] if isinstance(each, np.ndarray) else take(each, rows)
            for name, each in self.columns.items()
        }
        return SampledRows(columns, self.priorities[rows], self.numbers[rows], self.has_header)

    def to_batch(self, piece: str, names: dict[str, str], formats: dict[str, FieldFormat]) -> Batch:
        def origin(row: int) -> Origin:
            record = {name: to_list(column[row : row + 1], 1)[0] for name, column in self.columns.items()}
            return Origin(f"{piece} record {self.numbers[row]}", to_json(record))

        batch = Batch(self.columns, len(self.numbers), origin, {}, has_header=self.has_header, formats=formats)
        batch.carried = {PRIORITY: self.priorities}
        match_header(batch, names)
        return batch


@dataclass
class PieceSample:
    parts: list[SampledRows] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    size: int = 0  # the piece's records that could be parsed, sampled or not
    formats: dict[str, FieldFormat] = field(default_factory=dict)


@dataclass
class PieceSampler:
    """What a worker needs, apart from its piece."""

    seed: int
    capacity: Callable[[int], int]  # of the engine's sample, given the number of features
    transform: Transform | None
    not_features: list[str]
    max_set_aside: float

    def __call__(self, piece: FileSource, index: int, threshold: Thresholds) -> PieceSample:
        sample, rejects = PieceSample(), RejectHandler(self.max_set_aside, quiet=True)
        random = np.random.default_rng([self.seed, index])
        held, capacity = 0, None
        transformed = transformer(self.transform)
        for batch in (transformed(each) for each in piece.read({})):
            rejects.add(batch.size, batch.rejected)
            sample.rejected += [each._replace(before_row=sample.size + each.before_row) for each in batch.rejected]
            if not batch.size:
                continue
            sample.formats = batch.formats
            capacity = capacity or self.capacity(self._count_features(batch))
            numbers = sample.size + 1 + np.arange(batch.size)
            rows = SampledRows(batch.columns, random.random(batch.size), numbers, batch.has_header).below(threshold)
            sample.parts.append(rows)
            sample.size += batch.size
            if (held := held + len(rows.numbers)) > SLACK * capacity:
                threshold = threshold.lowered([(each.columns, each.priorities) for each in sample.parts], capacity)
                sample.parts, held = [each.below(threshold) for each in sample.parts], capacity
        if sample.parts and all(part.has_header for part in sample.parts):
            sample.parts = [self._finish(sample.parts)]
        return sample

    def _is_feature(self, name: str) -> bool:
        return folded(name) not in map(folded, self.not_features)

    def _count_features(self, batch: Batch) -> int:
        """Never more than the engine will have, or the sample could fall short."""
        features = (column for name, column in batch.columns.items() if self._is_feature(name))
        return sum(len(FieldValues(column[:PREVIEW_ROWS]).present()) > 0 for column in features)

    def _finish(self, parts: list[SampledRows]) -> SampledRows:
        """A table's parts as one, with its numbers parsed. Whatever is left to the caller is not shared out."""
        tables, priorities, numbers, _ = zip(*parts, strict=True)
        columns = {name: pa.concat_arrays([table[name] for table in tables]) for name in tables[0]}
        parsed = {name: _as_numbers(column) if self._is_feature(name) else column for name, column in columns.items()}
        return SampledRows(parsed, np.concatenate(priorities), np.concatenate(numbers), has_header=True)


def _as_numbers(column: Column) -> Column:
    """Text with fractions as numbers. Digits alone may be codes, and stay text."""
    if (
        pa.types.is_string(column.type)
        and (np.modf(FieldValues(column[:PREVIEW_ROWS]).read(NUMBER).numbers)[0] > 0).any()
    ):
        numbers, mismatches, _ = FieldValues(column).read(NUMBER)
        return column if len(mismatches) else numbers
    return column


class DaskSource:
    """The samples of all pieces as batches, in the order of the pieces, whichever worker finishes first."""

    def __init__(
        self,
        client: "Client | str",
        source: FileSource,
        sampler: PieceSampler,
        threshold: Callable[[], Thresholds],
        rejects: RejectHandler,
    ) -> None:
        if any(file.is_pipe for file in source.files):
            raise OptionError("Dask workers cannot read a pipe or standard input; give them files that they all see")
        self.client, self.pieces, self.sampler, self.threshold = client, source.pieces(), sampler, threshold
        self.share_done = 0.0
        self.rejects = rejects
        self.names: dict[str, str] = {}  # each field as the first header to have it spelled it

    def read(self) -> Generator[Batch, None, None]:
        with needs_extra("dask", '"dask[distributed]"'):
            from distributed import KilledWorker

        with ExitStack() as stack:
            client = self.client
            if isinstance(client, str):
                client = stack.enter_context(connect(client))
            if not (threads := sum(client.nthreads().values())):
                log.warning("waiting for a Dask worker to join the scheduler")
            futures = (
                client.submit(self.sampler, piece, index, self.threshold(), pure=False, priority=-index)
                for index, piece in enumerate(self.pieces)
            )
            running = deque(islice(futures, PIECES_PER_THREAD * max(1, threads)))
            for done, piece in enumerate(self.pieces, 1):
                try:
                    sample = running.popleft().result()
                except KilledWorker:
                    raise InputError(
                        f"every worker that tried to read {_name(piece)} died, perhaps for lack of memory"
                    ) from None
                running.extend(islice(futures, 1))
                self.share_done = done / len(self.pieces)
                yield from self._unpack(sample, _name(piece))

    def _unpack(self, sample: PieceSample, name: str) -> Iterator[Batch]:
        # Filtered again by the threshold of this moment, so that the number of workers does not change the model.
        threshold = self.threshold()
        parts = [each.below(threshold) for each in sample.parts]
        n_dropped = sample.size - sum(len(each.numbers) for each in parts)
        self.rejects.add(n_dropped, sample.rejected)  # the scan counts the others as it takes them
        yield from (each.to_batch(name, self.names, sample.formats) for each in parts if len(each.numbers))


def connect(address: str) -> "Client":
    from distributed import Client
    from distributed.comm import get_address_host_port

    try:
        get_address_host_port(address)
    except ValueError:
        raise OptionError(f"a scheduler's address looks like tcp://HOST:PORT, not {address!r}") from None
    return Client(address, set_as_default=False, timeout=10)


def _name(piece: FileSource) -> str:
    file = piece.files[0]
    return file.name if file.row_group is None else f"{file.name} row group {file.row_group}"
