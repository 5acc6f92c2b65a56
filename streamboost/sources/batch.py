"""What a source hands on: records by column, where each came from, and where to resume."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, TypedDict

from streamboost.aliases import Column
from streamboost.encoding.columns import take
from streamboost.encoding.fields import FieldFormat


class TopicOffsets(TypedDict):
    """What a checkpoint keeps of one topic."""

    id: str | None
    offsets: list[int]  # of the next message in each partition


class Position(TypedDict, total=False):
    """Where each source has its next record, under keys of its own. It is stored as JSON."""

    files: list[list]  # pairs of a key and its value, as are the sketches
    sketches: list[list]
    unhashed: list[str]  # the columns that the sketches leave out
    objects: list[str]
    tables: dict[str, list]
    kafka: dict[str, TopicOffsets]
    kafka_skipped: int
    http_bundles: int


class Origin(NamedTuple):
    place: str  # "sales.csv line 7" or "payments partition 0 offset 12"
    data: bytes


class Rejected(NamedTuple):
    """A record that cannot be used."""

    origin: Origin
    reason: str
    before_row: int  # how many of its batch's rows precede it


@dataclass
class Batch:
    columns: dict[str, Column]
    size: int
    origin: Callable[[int], Origin]
    position: Position  # the whole source's position once this batch is done
    rejected: list[Rejected] = field(default_factory=list)  # what could not be parsed into a row
    has_header: bool = False  # every record has every field, as in CSV or Parquet. A JSON record may simply lack one
    times: Column = None  # each row's event time in seconds, as float64, where the source has one
    turns: Column = None  # in a file with promised labels: the time up to which they have come, at each row
    is_label: Column | None = None  # a boolean array: which rows are label messages, to be joined to records by id
    carried: dict[str, Column] = field(default_factory=dict)  # never features: written beside each row's prediction
    formats: dict[str, FieldFormat] = field(default_factory=dict)  # of the columns that the source has made plain
    is_known: bool = False  # the rows were read from an earlier export, so only their labels can be news
    share_done: float = 0.0  # of the source, once this batch is, where the source knows that

    def place(self, row: int) -> str:
        return self.origin(row).place

    def slice(self, start: int, stop: int) -> "Batch":
        """Those rows, each with the rejected records that precede it. Any that follow the last row go with that."""
        if (start, stop) == (0, self.size):
            return self
        end = stop + (stop == self.size)
        rejected = (each for each in self.rejected if start <= each.before_row < end)
        return replace(
            self,
            columns={name: column[start:stop] for name, column in self.columns.items()},
            size=stop - start,
            origin=lambda row: self.origin(start + row),
            rejected=[each._replace(before_row=each.before_row - start) for each in rejected],
            times=None if self.times is None else self.times[start:stop],
            turns=None if self.turns is None else self.turns[start:stop],
            is_label=None if self.is_label is None else self.is_label[start:stop],
            carried={name: column[start:stop] for name, column in self.carried.items()},
        )

    def take(self, rows: list[int]) -> "Batch":
        """Only those rows, which are in order, and all the rejected records."""
        return replace(
            self,
            columns={name: take(column, rows) for name, column in self.columns.items()},
            size=len(rows),
            origin=lambda row: self.origin(rows[row]),
            rejected=[each._replace(before_row=bisect_left(rows, each.before_row)) for each in self.rejected],
            times=None if self.times is None else self.times[rows],
            turns=None if self.turns is None else self.turns[rows],
            is_label=None if self.is_label is None else self.is_label[rows],
            carried={name: take(column, rows) for name, column in self.carried.items()},
        )


def empty_batch(position: Position) -> Batch:
    return Batch({}, 0, list[Origin]().__getitem__, position)


class Source(Protocol):
    @property
    def share_done(self) -> float | None:
        """From 0 to 1. None for a live source, such as a pipe or a topic, whose end is unknown."""

    def read(self, position: Position) -> Iterator[Batch]:
        """Yield what follows `position`. A quiet source yields empty batches, so that its reader can checkpoint."""
