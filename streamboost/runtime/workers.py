"""Scanning on Dask: workers read, parse and sample their own pieces, and only the samples travel.

Each record gets a random priority from the seed, its piece and its place there. The engine keeps the records of lowest
priority, so a worker can drop any that could not be among them. A piece that is read again gives the same sample.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamboost.batch import Batch, Column, Origin, Rejected
from streamboost.encoding.cells import Cells
from streamboost.encoding.kinds import NUMBER
from streamboost.errors import InputError, OptionError
from streamboost.runtime.aside import SetAside
from streamboost.runtime.columns import take, to_list
from streamboost.runtime.transform import Transform, transformed
from streamboost.sinks.columns import to_json
from streamboost.sources.files import FileSource

log = logging.getLogger("streamboost")

PRIORITY = "priority"
SLACK = 1.25  # a worker's sample is cut back to capacity when it has grown by this much
PIECES_PER_THREAD = 2  # in flight, so that workers stay busy while finished samples are absorbed


class Rows(NamedTuple):
    columns: dict[str, Column]
    priorities: np.ndarray
    numbers: np.ndarray  # of the records in their piece, from 1

    def below(self, threshold: float) -> "Rows":
        rows = np.flatnonzero(self.priorities < threshold)
        if len(rows) == len(self.priorities):
            return self
        columns = {
            name: each[rows] if isinstance(each, np.ndarray) else take(each, rows)
            for name, each in self.columns.items()
        }
        return Rows(columns, self.priorities[rows], self.numbers[rows])

    def to_batch(self, piece: str) -> Batch:
        def origin(row: int) -> Origin:
            record = {name: to_list(column[row : row + 1], 1)[0] for name, column in self.columns.items()}
            return Origin(f"{piece} record {self.numbers[row]}", to_json(record))

        return Batch(self.columns, len(self.numbers), origin, {}, carried={PRIORITY: self.priorities})


@dataclass
class Sample:
    parts: list[Rows] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    size: int = 0  # the piece's records that could be parsed, sampled or not


@dataclass
class Sampler:
    """What a worker needs, apart from its piece."""

    seed: int
    capacity: Callable[[int], int]  # of the engine's sample, given the number of features
    transform: Transform | None
    not_features: list[str]
    most_set_aside: float

    def __call__(self, piece: FileSource, index: int, threshold: float) -> Sample:
        sample, aside = Sample(), SetAside(self.most_set_aside, quiet=True)
        random = np.random.default_rng([self.seed, index])
        held, capacity = 0, None
        for batch in (transformed(each, self.transform) for each in piece.read({})):
            aside.add(batch.size, batch.rejected)
            sample.rejected += [each._replace(before_row=sample.size + each.before_row) for each in batch.rejected]
            if not batch.size:
                continue
            capacity = capacity or self.capacity(self._count_features(batch))
            numbers = sample.size + 1 + np.arange(batch.size)
            rows = Rows(batch.columns, random.random(batch.size), numbers).below(threshold)
            sample.parts.append(rows._replace(columns=self._parsed(rows.columns)))
            sample.size += batch.size
            if (held := held + len(rows.numbers)) > SLACK * capacity:
                priorities = np.concatenate([each.priorities for each in sample.parts])
                threshold, held = np.partition(priorities, capacity)[capacity], capacity
                sample.parts = [each.below(threshold) for each in sample.parts]
        return sample

    def _count_features(self, batch: Batch) -> int:
        """Never more than the engine will have, or the sample could fall short."""
        return sum(
            len(Cells(each).present()) > 0 for name, each in batch.columns.items() if name not in self.not_features
        )

    def _parsed(self, columns: dict[str, Column]) -> dict[str, Column]:
        return {name: each if name in self.not_features else _as_numbers(each) for name, each in columns.items()}


def _as_numbers(column: Column) -> Column:
    """Text with fractions as numbers, which spares the driver the parsing. Digits alone may be codes, and stay text."""
    cells = Cells(column)
    if isinstance(cells.values, list | np.ndarray):
        return column
    numbers, misfits, _ = cells.read(NUMBER)
    return numbers if not len(misfits) and (np.modf(numbers)[0] > 0).any() else column


class Workers:
    """The samples of all pieces as batches, in the order of the pieces, whichever worker finishes first."""

    def __init__(
        self, client: Any, source: FileSource, sampler: Sampler, threshold: Callable[[], float], aside: SetAside
    ) -> None:
        if any(file.is_pipe for file in source.files):
            raise OptionError("Dask workers cannot read a pipe or standard input; give them files that they all see")
        self.client, self.pieces, self.sampler, self.threshold = client, source.pieces(), sampler, threshold
        self.share_done = 0.0
        self.aside = aside

    def batches(self) -> Iterator[Batch]:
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

    def _unpack(self, sample: Sample, name: str) -> Iterator[Batch]:
        # Filtered again by the threshold of this moment, so that the number of workers does not change the model.
        threshold = self.threshold()
        parts = [each.below(threshold) for each in sample.parts]
        self.aside.add(sample.size - sum(len(each.numbers) for each in parts), sample.rejected)  # what goes no further
        yield from (each.to_batch(name) for each in parts if len(each.numbers))


def connect(address: str) -> Any:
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
