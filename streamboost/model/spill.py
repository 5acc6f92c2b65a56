"""The waiting records that do not fit in memory.

The join numbers them from SPILLED upwards, and they are appended to files in that order. The parts of a model know
nothing of it, since a record is given a spare slot for as long as some steps need it. With 2 slots in memory:

    the join's steps   HOLD 1   HOLD SPILLED + 7   RELEASE SPILLED + 3
    the parts' steps   HOLD 1   HOLD 3             RELEASE 2
                       slot 2 is read before the steps are run, and slot 3 is written after
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Protocol

import msgspec
import numpy as np

from streamboost.engine import HOLD, RELEASE
from streamboost.engine.arrays import Arrays, require
from streamboost.kernels.join.tables import SPILLED
from streamboost.storage.attachments import Attachment

FILE_BYTES = 2**27  # a file is deleted once none of its records waits
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**60)]
Dtype = Annotated[str, msgspec.Meta(pattern=r"\A<[fiu][48]\Z")]


class SlotOwner(Protocol):
    """A part of a model that keeps something for each waiting record."""

    def take_slots(self, slots: np.ndarray) -> Arrays:
        """Copies, with a row for each slot, under names of its own."""

    def put_slots(self, slots: np.ndarray, taken: Mapping[str, np.ndarray]) -> None:
        """They may have been taken when the model had fewer columns or classes."""

    def drop_slots(self, first: int) -> None:
        """Let go of the slots from `first` on."""


class Segment(msgspec.Struct):
    """Consecutive records of one shape in one file."""

    first: Count
    size: Count
    file: str
    offset: Count
    fields: list[tuple[str, Dtype, tuple[Count, ...]]]

    @property
    def row_bytes(self) -> int:
        return sum(np.dtype(dtype).itemsize * math.prod(shape) for _, dtype, shape in self.fields)


class Spill:
    def __init__(self, segments: Sequence[Segment] = (), files: Mapping[str, Attachment] | None = None) -> None:
        self.segments, files = list(segments), files or {}
        for each in segments:
            is_whole = each.file in files and each.offset + each.size * each.row_bytes <= files[each.file].size
            require(is_whole and len({name for name, _, _ in each.fields}) == len(each.fields), "its spilled records")
        self.files = {each.file: files[each.file] for each in segments}
        self.appending: str | None = None  # never a file of an earlier run, which older checkpoints may share

    @contextmanager
    def staged(
        self, steps: np.ndarray, n_slots: int, owners: Sequence[SlotOwner], folder: Path | None
    ) -> Iterator[np.ndarray]:
        """The same steps, with spare slots from `n_slots` on in place of spilled ones."""
        if not (is_spilled := steps["slot"] >= SPILLED).any():
            yield steps
            return
        steps, actions = steps.copy(), steps["action"][is_spilled]
        numbers, places = np.unique(steps["slot"][is_spilled], return_inverse=True)
        steps["slot"][is_spilled], new = n_slots + places, places[actions == HOLD]
        old = np.setdiff1d(places[actions == RELEASE], new)
        self._read(numbers[old], n_slots + old, owners)
        yield steps
        if len(new):
            self.write(int(numbers[new[0]]), n_slots + new, owners, folder)
        for owner in owners:
            owner.drop_slots(n_slots)

    def write(self, first: int, slots: np.ndarray, owners: Sequence[SlotOwner], folder: Path | None) -> None:
        """The records in these slots get the numbers from `first` on."""
        taken = {name: array for owner in owners for name, array in owner.take_slots(slots).items()}
        fields = [(name, array.dtype.str, array.shape[1:]) for name, array in taken.items()]
        rows = np.empty(len(slots), fields)
        for name, array in taken.items():
            rows[name] = array
        file = self.files.get(self.appending or "")
        if not (file and file.is_writable and file.size < FILE_BYTES):
            file = Attachment.create(folder)
        self.files[file.name], self.appending = file.extended(rows.view(np.uint8).data), file.name
        segment, last = Segment(first, len(slots), file.name, file.size, fields), self.segments[-1:]
        if last and (last[0].file, last[0].fields, last[0].first + last[0].size) == (file.name, fields, first):
            segment = msgspec.structs.replace(self.segments.pop(), size=last[0].size + len(slots))
        self.segments.append(segment)

    def _read(self, numbers: np.ndarray, slots: np.ndarray, owners: Sequence[SlotOwner]) -> None:
        """`numbers` are sorted. Neighbours are read with one call."""
        places = self.find(numbers)
        for place in np.unique(places).tolist():
            segment, is_here = self.segments[place], places == place
            file, row_bytes, rows = self.files[segment.file], segment.row_bytes, numbers[is_here] - segment.first
            starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
            offsets, sizes = segment.offset + rows[starts] * row_bytes, np.diff(starts, append=len(rows)) * row_bytes
            data = np.frombuffer(b"".join(map(file.read, offsets.tolist(), sizes.tolist())), segment.fields)
            for owner in owners:
                owner.put_slots(slots[is_here], {name: data[name] for name, _, _ in segment.fields})

    def find(self, numbers: np.ndarray) -> np.ndarray:
        """The place of each record's segment."""
        firsts, ends = np.array([(0, 0), *((each.first, each.first + each.size) for each in self.segments)]).T
        places = firsts.searchsorted(numbers, "right") - 1
        require(numbers < ends[places], "a waiting record is missing")
        return places - 1

    def keep(self, places: set[int]) -> None:
        """Let go of all other segments."""
        self.segments = [self.segments[place] for place in sorted(places)]
        self.files = {each.file: self.files[each.file] for each in self.segments}
