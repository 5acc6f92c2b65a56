"""The join, which puts records and their labels in the order of their arrival. The rules are in `kernels/join/`."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamboost.engine import HOLD, LEARN, PREDICT, RELEASE, STEP
from streamboost.engine.arrays import Arrays, length_of, plain, require, resized, restore
from streamboost.kernels.join.event_time import EVENT_CLOCK
from streamboost.kernels.join.label_rate import BUCKETS
from streamboost.kernels.join.only_positives import STREAK
from streamboost.kernels.join.outage import FLOW, GROUPS
from streamboost.kernels.join.pairing import DAY, end_input, join_events
from streamboost.kernels.join.tables import (
    BY_COUNT,
    BY_MESSAGE,
    COUNTS,
    EARLY,
    ENTRY,
    EVENT,
    EXPIRED,
    GONE,
    PROMISE,
    PROMISED_DELAYS,
    RULES,
    TOTALS,
    Tables,
    index_entries,
)

log = logging.getLogger("streamboost")

ENTRY_BYTES = 400  # of a waiting record in the tables, with their room to grow
NO_EVENTS = np.zeros(0, EVENT)


def make_steps(actions: np.ndarray | int, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One step for each row."""
    steps = np.zeros(len(labels), STEP)
    steps["action"], steps["row"], steps["label"], steps["weight"] = actions, np.arange(len(labels)), labels, weights
    return steps


def learns(steps: np.ndarray) -> np.ndarray:
    return (steps["action"] == LEARN) | (steps["action"] == RELEASE)


@dataclass(frozen=True)
class JoinRules:
    mode: int = BY_COUNT
    delay: int = 0  # in records
    max_waiting: int = 250_000
    checks_positives: bool = False
    wait: float = 0.0  # in seconds; 0 is a day, or as long as promised labels take
    default: float = math.nan  # the label of a record that gets none


class Join:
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
            free_slots=np.zeros(0, np.int64),
            steps=np.zeros(0, STEP),
            reportable=np.zeros(0, bool),
            scratch=np.zeros(PROMISED_DELAYS),
        )
        self.totals, self.flow, self.streak = self.tables.totals[0], self.tables.flow[0], self.tables.streak[0]
        self.totals["automatic_wait"], self.flow["cluster"], self.flow["bucket_bits"] = DAY, 1, 2
        self.tables.clock["now"], self.tables.clock["doubts"], self.flow["caught_up_time"] = -math.inf, True, -math.inf
        self.follow(JoinRules())
        self._max_halvings = 0  # that has been logged

    def follow(self, rules: JoinRules) -> None:
        """Promises that were made under another mode or delay must have been kept first."""
        self.rules, self.tables.rules[0] = rules, tuple(vars(rules).values())
        self.totals["wait"] = rules.wait or self.totals["automatic_wait"]
        self.streak["holds"] *= rules.checks_positives

    @property
    def waiting(self) -> int:
        return int(self.totals["waiting"])

    @property
    def n_slots(self) -> int:
        return self.waiting + int(self.totals["n_free"])

    def order(self, events: np.ndarray, reportable: np.ndarray, accepts_rate: bool = False) -> np.ndarray:
        """The engine's steps for these events."""
        before = self._prepare(len(events), reportable)
        join_events(self.tables, events, accepts_rate, False)
        return self._take_steps(before)

    def accept_rate(self) -> None:
        """If labels have become rare, take that as usual."""
        self.order(NO_EVENTS, self.tables.reportable, accepts_rate=True)

    def end(self, reportable: np.ndarray) -> np.ndarray:
        """The input has ended. Promised labels arrive, and other records go on waiting."""
        before = self._prepare(0, reportable)
        last_heard = self.tables.promises["due"][: self.totals["n_promises"]].max(initial=self.tables.clock["now"][0])
        join_events(self.tables, NO_EVENTS, False, True)
        if self.rules.mode != BY_COUNT:
            end_input(self.tables, float(last_heard))
        return self._take_steps(before)

    def _prepare(self, n_events: int, reportable: np.ndarray) -> tuple[np.void, ...]:
        """Kernels cannot allocate, so this makes room for the worst that so many events can do."""
        room = n_events + self.waiting + 1
        if max(self.totals["n_entries"], self.totals["n_promises"], self.n_slots) + room > len(self.tables.entries):
            self._lay_out(self.to_arrays(), room)
        if len(self.tables.steps) < n_events + room:
            self.tables = self.tables._replace(steps=np.zeros(2 * (n_events + room), STEP))
        if reportable is not self.tables.reportable:
            self.tables = self.tables._replace(reportable=reportable)
        return () if self.rules.mode == BY_COUNT else (self.totals.copy(), self.flow.copy(), self.streak.copy())

    def _take_steps(self, before: tuple[np.void, ...]) -> np.ndarray:
        steps = self.tables.steps[: self.totals["n_steps"]].copy()
        self.totals["n_steps"] = 0
        if before:
            self._log_news(*before)
        return steps

    def compact_slots(self, steps: np.ndarray) -> np.ndarray:
        """Renumber the slots that the waiting records and these steps need. Returns their old numbers."""
        entries, free = self.tables.entries[: self.totals["n_entries"]], self.tables.free_slots[: self.totals["n_free"]]
        has_slot, held = entries["status"] < GONE, steps["action"] >= HOLD
        needed = np.union1d(entries["slot"][has_slot], steps["slot"][steps["action"] == RELEASE])
        numbers = np.full(self.n_slots, -1)
        numbers[needed] = np.arange(len(needed))
        entries["slot"][has_slot], steps["slot"][held] = (
            numbers[entries["slot"][has_slot]],
            numbers[steps["slot"][held]],
        )
        steps["action"][steps["slot"] < 0] = PREDICT  # it was crowded out within these very steps
        still_free = numbers[free][numbers[free] >= 0]
        free[: len(still_free)], self.totals["n_free"] = still_free, len(still_free)
        return needed

    def counts(self) -> dict[str, int]:
        if self.rules.mode == BY_COUNT:
            return {"waiting": self.waiting}
        unmatched = int(self.totals["unwanted"] + self.totals["early"] - self.totals["matched"]) - self.n_early
        counts = {name: int(self.totals[name]) for name in COUNTS.split()}
        return {"waiting": self.waiting, **counts, "unmatched_labels": unmatched}

    @property
    def n_early(self) -> int:
        """The labels that wait for their records."""
        if self.totals["early"] == self.totals["matched"]:
            return 0
        return int(np.count_nonzero(self.tables.entries["status"][self._remembered()] == EARLY))

    @property
    def trouble(self) -> str | None:
        if self.streak["holds"] and self.rules.mode == BY_MESSAGE:
            return "the latest labels are all alike, and most records have none"
        return self._outage if self.flow["announced"] and self.rules.mode != BY_COUNT else None

    @property
    def _outage(self) -> str:
        if not (usual := self.flow["usual"]):
            return "labels are not coming, or match no record"
        return f"labels have stopped, or fallen far below the usual {usual:.2%} of records"

    def _log_news(self, totals: np.void, flow: np.void, streak: np.void) -> None:
        """Kernels cannot log, so this tells what they have counted since these copies were made."""
        if news := self.flow["n_announced"] > flow["n_announced"]:
            log.warning("%s. Predictions go on, and no record gets a default label until they are back.", self._outage)
        if self.flow["n_new_normals"] > flow["n_new_normals"]:
            log.warning("from now on it is taken as usual that %.2f%% of records get a label", 100 * self.flow["usual"])
        elif (news or flow["announced"]) and not self.flow["announced"]:
            log.info("labels are back, so learning goes on")
        if self.streak["holds"] > streak["holds"]:
            log.warning("%s, so they are held back until others come", self.trouble)
        if self.totals["own_overruled"] > totals["own_overruled"]:
            log.warning("a record that brought a label got another, so from now on such records wait for theirs")
        if len(str(10 * self.totals["overdue_labels"])) > len(str(10 * totals["overdue_labels"])):
            message = "labels came after --label-wait (%d so far) and were dropped. Raise it to learn them."
            log.warning(message, self.totals["overdue_labels"])
        if self.totals["halvings"] > self._max_halvings:
            self._max_halvings = int(self.totals["halvings"])
            log.warning(
                "too many records are waiting for labels, so only 1 in %d is learned. All are still predicted. "
                "To learn from more, raise %s or lower --label-wait.",
                2**self._max_halvings,
                "--max-waiting" if self.totals["capacity"] == self.rules.max_waiting else "--memory-mb",
            )

    def _remembered(self) -> np.ndarray:
        """The places of the entries that `look_up` would not pass over."""
        totals, entries = self.totals, self.tables.entries[: self.totals["n_entries"]]
        later = np.where(entries["status"] == EARLY, totals["early"], totals["settled"]) - entries["number"]
        is_recent = (later < self.rules.max_waiting) & (entries["since"] >= self.tables.clock["now"] - totals["wait"])
        return np.flatnonzero((entries["status"] < GONE) | ((entries["status"] > GONE) & is_recent))

    def to_arrays(self) -> Arrays:
        """Without what is forgotten, and so the same however the events were batched."""
        tables, totals, kept = self.tables, self.tables.totals.copy(), self._remembered()
        totals["n_entries"] = len(kept)
        totals["oldest"], totals["ahead"] = kept.searchsorted([self.totals["oldest"], self.totals["ahead"]])
        promises = tables.promises[: self.totals["n_promises"]]
        return (
            {name: getattr(tables, name) for name in ("rules", "clock", "flow", "streak")}
            | {
                "totals": totals,
                "entries": tables.entries[kept],
                "promises": promises[
                    np.lexsort((promises["record"], promises["due"]))
                ],  # in order, which is a heap too
                "free_slots": tables.free_slots[: self.totals["n_free"]],
            }
        )

    def _lay_out(self, arrays: Arrays, room: int) -> None:
        lists = {name: arrays[name] for name in ("entries", "promises", "free_slots")}
        self.tables.totals[:] = arrays["totals"]
        size = 3 * (max(*map(len, lists.values()), self.n_slots) + room) // 2
        places = np.full(2 ** (2 * size).bit_length(), -1, np.int32)
        self.tables = self.tables._replace(places=places, **{name: resized(each, size) for name, each in lists.items()})
        if len(lists["entries"]):
            index_entries(lists["entries"], places)

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        arrays = self.to_arrays() | {
            "entries": np.zeros(length_of(saved, "entries.key", 1), ENTRY),
            "promises": np.zeros(length_of(saved, "promises.key", 1), PROMISE),
            "free_slots": np.zeros(length_of(saved, "free_slots", 1), np.int64),
        }
        restore(arrays, saved, unbounded=tuple(plain(arrays)))
        self.adopt(arrays)

    def adopt(self, arrays: Arrays) -> None:
        """Take arrays like those of `to_arrays`, once every index that a kernel will follow has been checked."""
        entries, totals, flow, streak = arrays["entries"], arrays["totals"][0], self.flow, self.streak
        slots = entries["slot"][entries["status"] < GONE]
        sizes = [len(each) for each in (entries, arrays["promises"], arrays["free_slots"], slots)]
        require(
            tuple(sizes) == totals[["n_entries", "n_promises", "n_free", "waiting"]].item(), "the join is miscounted"
        )
        all_slots = np.sort(np.concatenate([slots, arrays["free_slots"]]))
        require(all_slots == np.arange(len(all_slots)), "the slots of its waiting records do not add up")
        records = (totals, flow, streak, self.tables.clock[0], self.tables.rules[0])
        counts = [each[name] for each in records for name in each.dtype.names if each.dtype[name] == np.int64]
        require([0 <= count < 2**48 for count in counts], "a count of the join is out of range")
        require(
            (entries["status"] >= 0) & (entries["status"] <= EXPIRED) & (entries["number"] >= 0), "an entry is wrong"
        )
        require(max(totals["oldest"], totals["ahead"]) <= len(entries) and totals["halvings"] < 64, "the join is wrong")
        is_in_ring = flow["oldest_group"] < GROUPS and flow["n_groups"] <= GROUPS and not totals["n_steps"]
        require(is_in_ring and flow["bucket_bits"] < 48 and flow["last"] < BUCKETS << flow["bucket_bits"], "its flow")
        self._lay_out(arrays, 0)
        self.follow(JoinRules(*self.tables.rules[0].item()))

    def held_labels(self) -> np.ndarray:
        """All that a step may yet bring."""
        arrays = self.to_arrays()
        entries, default = arrays["entries"], np.array([self.rules.default])
        found = np.concatenate([entries["label"], entries["own"], arrays["promises"]["label"], default])
        return found[~np.isnan(found)]
