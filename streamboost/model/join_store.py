"""Where the join keeps its tables: how they grow, shed what is forgotten, move to disk and are saved."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from streamboost.engine import STEP
from streamboost.engine.arrays import Arrays, length_of, plain, require, resized, restore
from streamboost.errors import StreamBoostError
from streamboost.kernels.join.event_time import EVENT_CLOCK
from streamboost.kernels.join.label_rate import BUCKETS
from streamboost.kernels.join.only_positives import STREAK
from streamboost.kernels.join.outage import FLOW, GROUPS
from streamboost.kernels.join.tables import (
    BY_COUNT,
    BY_MESSAGE,
    EARLY,
    ENTRY,
    EXPIRED,
    GONE,
    MAX_REMEMBERED,
    PROMISE,
    PROMISED,
    PROMISED_DELAYS,
    RULES,
    SPILLED,
    TOTALS,
    Tables,
    index_entries,
)
from streamboost.model.paging import chunks, page_out, paged_zeros, record_changes, replay_changes
from streamboost.model.spill import Segment, SlotOwner, Spill
from streamboost.storage.attachments import Attachment

MAX_ROWS_IN_MEMORY = 2**19  # of a table. Past it, the tables are paged
SKIPPED_AT_ONCE = 2**14
CURSORS = ("oldest", "ahead", "thinned")


class OnDisk(msgspec.Struct):
    """What a model's header says of its attachments."""

    journal: str | None = None
    segments: list[Segment] = []


class JoinStore:
    def __init__(self) -> None:
        self.tables = Tables(
            rules=np.zeros(1, RULES),
            totals=np.zeros(1, TOTALS),
            clock=np.zeros(1, EVENT_CLOCK),
            flow=np.zeros(1, FLOW),
            streak=np.zeros(1, STREAK),
            entries=np.zeros(0, ENTRY),
            places=np.zeros(0, np.int32),
            promises=np.zeros(0, PROMISE),
            changed=np.zeros((2, 0), bool),
            free_slots=np.zeros(0, np.int64),
            steps=np.zeros(0, STEP),
            reportable=np.zeros(0, bool),
            scratch=np.zeros(PROMISED_DELAYS),
        )
        self.totals, self.spill = self.tables.totals[0], Spill()
        self.folder: Path | None = None  # for what is on disk. None is the system's temporary folder
        self.journal: Attachment | None = None  # if the tables are paged
        self._lost_early = 0

    def make_room(self, n_events: int) -> None:
        """Kernels cannot allocate, so this prepares for the worst that so many events can do."""
        self._require_own_pages()
        totals = self.totals
        if max(int(totals["n_entries"]), self._most_promises()) + n_events + 2 > len(self.tables.entries):
            self.compact(n_events)
        if len(self.tables.steps) < (n_steps := 3 * n_events + 2 * int(totals["waiting"]) + 1):
            self.tables = self.tables._replace(steps=np.zeros(2 * n_steps, STEP))
        if len(self.tables.free_slots) < (n_slots := int(totals["n_slots"]) + n_events):
            free_slots = resized(self.tables.free_slots[: totals["n_free"]], 2 * n_slots)
            self.tables = self.tables._replace(free_slots=free_slots)

    def _most_promises(self) -> int:
        """Once the labels in records are believed, each record that waits for a message may make a promise."""
        by_message = self.tables.rules["mode"].item() == BY_MESSAGE
        return int(self.totals["n_promises"]) + int(self.totals["waiting"]) * by_message

    def _require_own_pages(self) -> None:
        if self.journal and not self.journal.is_writable:
            raise StreamBoostError("this model's waiting records are on disk, where a fork cannot share them; load it")

    def page_out(self) -> None:
        page_out(self.tables.entries)
        page_out(self.tables.promises)

    def pass_over_settled(self) -> None:
        """Move `oldest` on as the kernel would, but without mapping millions of paged entries at once."""
        if not self.journal:
            return
        totals, entries = self.totals, self.tables.entries[: self.totals["n_entries"]]
        while totals["oldest"] < len(entries) and entries["status"][totals["oldest"]] > PROMISED:
            is_settled = entries["status"][totals["oldest"] :][:SKIPPED_AT_ONCE] > PROMISED
            totals["oldest"] += len(is_settled) if is_settled.all() else is_settled.argmin()
            self.page_out()

    def rows(self, table: str) -> Iterator[tuple[int, np.ndarray]]:
        return chunks(getattr(self.tables, table), int(self.totals[f"n_{table}"]))

    def _remembered(self, entries: np.ndarray) -> np.ndarray:
        """Which entries `look_up` would not pass over."""
        totals, most = self.totals, min(self.tables.rules["max_waiting"][0], MAX_REMEMBERED)
        later = np.where(entries["status"] == EARLY, totals["early"], totals["settled"]) - entries["number"]
        is_recent = (later < most) & (entries["since"] >= self.tables.clock["now"] - totals["wait"])
        return (entries["status"] < GONE) | ((entries["status"] > GONE) & is_recent)

    @property
    def n_early(self) -> int:
        """The labels that wait for their records. Paged tables learn of those that gave up only when compacted."""
        unmatched = int(self.totals["early"] - self.totals["matched"])
        return unmatched - self._lost_early if self.journal or not unmatched else self._count_early()

    def _count_early(self) -> int:
        return sum(int(self._remembered(some[some["status"] == EARLY]).sum()) for _, some in self.rows("entries"))

    def compact(self, n_events: int = 0) -> None:
        """Lay the tables out afresh, with room for half as much again."""
        old, totals = self.tables, self.tables.totals.copy()[0]
        n_kept = sum(int(self._remembered(some).sum()) for _, some in self.rows("entries"))
        n_rows = max(n_kept, self._most_promises())
        size = 3 * int(n_rows + n_events + 2) // 2
        is_paged = n_rows > MAX_ROWS_IN_MEMORY and old.rules["mode"][0] != BY_COUNT
        entries, promises = (
            paged_zeros(size, dtype, self.folder) if is_paged else np.zeros(size, dtype) for dtype in (ENTRY, PROMISE)
        )
        places, changed = np.full(2 ** (4 * size // 3).bit_length(), -1, np.int32), np.zeros((2, size), bool)
        totals["n_entries"], needed = 0, set[int]()
        for name in CURSORS:
            totals[name] = 0
        for start, some in self.rows("entries"):
            is_kept, first = self._remembered(some), int(totals["n_entries"])
            for name in CURSORS:
                totals[name] += is_kept[: max(self.totals[name] - start, 0)].sum()
            totals["n_entries"] += len(kept := some[is_kept])
            entries[first : first + len(kept)] = kept
            for at in range(first, first + len(kept), 2**14):  # keys that collide are compared, wherever they lie
                index_entries(entries, places, at, min(at + 2**14, first + len(kept)))
                page_out(entries)
            needed.update(np.unique(self.spill.find(_spilled_slots(kept))).tolist())
        for start, some in self.rows("promises"):
            promises[start : start + len(some)] = some
            page_out(promises)
        changed[0, :n_kept] = changed[1, : totals["n_promises"]] = is_paged
        self.journal = Attachment.create(self.folder) if is_paged else None
        self.tables = old._replace(entries=entries, places=places, promises=promises, changed=changed)
        self.tables.totals[0] = totals
        self.spill.keep(needed)
        if is_paged:
            self._lost_early = int(totals["early"] - totals["matched"]) - self._count_early()
            self._record_changes()

    def evict(self, owners: Sequence[SlotOwner], at_once: int) -> None:
        """Spill every record that is in memory, and give up the slots."""
        self._require_own_pages()
        for start, some in self.rows("entries"):
            resident = np.flatnonzero((some["status"] < GONE) & (some["slot"] < SPILLED))
            for at in range(0, len(resident), at_once):
                rows, first = resident[at : at + at_once], SPILLED + int(self.totals["n_spilled"])
                self.spill.write(first, some["slot"][rows], owners, self.folder)
                some["slot"][rows], self.tables.changed[0, start + rows] = first + np.arange(len(rows)), True
                self.totals["n_spilled"] += len(rows)
        self.totals["n_slots"] = self.totals["n_free"] = 0
        for owner in owners:
            owner.drop_slots(0)

    def _record_changes(self) -> None:
        assert self.journal
        for name, changed in zip(("entries", "promises"), self.tables.changed, strict=True):
            self.journal = record_changes(self.journal, name, getattr(self.tables, name), changed)
        self.tables.changed[:] = False

    def to_arrays(self) -> Arrays:
        """Without what is forgotten, and so the same however the events were batched. Paged tables are left out."""
        tables, totals = self.tables, self.tables.totals.copy()
        totals["resident"] = 0
        arrays = {name: getattr(tables, name) for name in ("rules", "clock", "flow", "streak")}
        arrays |= {"totals": totals, "free_slots": tables.free_slots[: self.totals["n_free"]]}
        if self.journal:
            return arrays
        kept = np.flatnonzero(self._remembered(tables.entries[: self.totals["n_entries"]]))
        totals["n_entries"] = len(kept)
        for name in CURSORS:
            totals[name] = kept.searchsorted(self.totals[name])
        promises = tables.promises[: self.totals["n_promises"]]
        in_order = promises[np.lexsort((promises["record"], promises["due"]))]  # which is a heap too
        return arrays | {"entries": tables.entries[kept], "promises": in_order}

    def attachments(self) -> tuple[OnDisk, dict[str, Attachment]]:
        """What `to_arrays` leaves out."""
        if not self.journal:
            held = _spilled_slots(self.tables.entries[: self.totals["n_entries"] * bool(self.spill.segments)])
            self.spill.keep(set(np.unique(self.spill.find(held)).tolist()))
            return OnDisk(None, list(self.spill.segments)), dict(self.spill.files)
        self._require_own_pages()
        self._record_changes()
        return OnDisk(self.journal.name, list(self.spill.segments)), self.spill.files | {
            self.journal.name: self.journal
        }

    def restore(self, saved: Mapping[str, np.ndarray], on_disk: OnDisk, files: Mapping[str, Attachment]) -> None:
        arrays: Arrays = self.to_arrays() | {"free_slots": np.zeros(length_of(saved, "free_slots", 1), np.int64)}
        tables = {"entries": ENTRY, "promises": PROMISE}
        for name, dtype in tables.items():
            del arrays[name]
            if not on_disk.journal:
                arrays[name] = np.zeros(length_of(saved, f"{name}.key", 1), dtype)
        restore(arrays, saved, unbounded=tuple(plain(arrays)))
        if on_disk.journal:
            require(on_disk.journal in files, "its journal is missing")
            for name, dtype in tables.items():
                size = int(arrays["totals"][f"n_{name}"][0])
                require(0 <= size * dtype.itemsize <= files[on_disk.journal].size, "the join is miscounted")
                arrays[name] = paged_zeros(size, dtype, self.folder)
            replay_changes(files[on_disk.journal], {name: arrays[name] for name in tables})
        self.spill = Spill(on_disk.segments, files)
        self.adopt(arrays)

    def adopt(self, arrays: Arrays) -> None:
        """Take arrays like those of `to_arrays`, once every index that a kernel will follow has been checked."""
        self.tables.totals[:] = arrays["totals"]
        lists = {name: arrays[name] for name in ("entries", "promises", "free_slots")}
        self.tables = tables = self.tables._replace(**lists)
        totals, flow = self.totals, tables.flow[0]
        sizes = tuple(map(len, lists.values()))
        require(sizes == totals[["n_entries", "n_promises", "n_free"]].item(), "the join is miscounted")
        records = (totals, flow, tables.streak[0], tables.clock[0], tables.rules[0])
        counts = [each[name] for each in records for name in each.dtype.names if each.dtype[name] == np.int64]
        require([0 <= count < 2**48 for count in counts], "a count of the join is out of range")
        resident, waiting = [arrays["free_slots"]], 0
        for _, some in self.rows("entries"):
            require((some["status"] >= 0) & (some["status"] <= EXPIRED) & (some["number"] >= 0), "an entry is wrong")
            waiting += len(slots := some["slot"][some["status"] < GONE])
            resident.append(slots[slots < SPILLED])
        slots = np.sort(np.concatenate(resident))
        require((waiting, len(slots)) == totals[["waiting", "n_slots"]].item(), "the join is miscounted")
        require(slots == np.arange(len(slots)), "the slots of its waiting records do not add up")
        require(max(totals[name] for name in CURSORS) <= sizes[0] and totals["halvings"] < 64, "the join is wrong")
        is_in_ring = flow["oldest_group"] < GROUPS and flow["n_groups"] <= GROUPS and not totals["n_steps"]
        require(is_in_ring and flow["bucket_bits"] < 48 and flow["last"] < BUCKETS << flow["bucket_bits"], "its flow")
        self.compact()

    def held_labels(self) -> Iterator[np.ndarray]:
        """All that a step may yet bring."""
        for table, field in (("entries", "label"), ("entries", "own"), ("promises", "label")):
            yield from (some[field][~np.isnan(some[field])] for _, some in self.rows(table))
        if not math.isnan(self.tables.rules["default"][0]):
            yield self.tables.rules["default"]


def _spilled_slots(entries: np.ndarray) -> np.ndarray:
    return entries["slot"][(entries["status"] < GONE) & (entries["slot"] >= SPILLED)]
