"""The one join of late labels to their records, for topics and for files.

It sees one event at a time and answers with steps for the model, so its result cannot depend on batch edges.
With a default label, every record is learned when its wait ends. Were labels learned as they came, the model would hear
of positives sooner than of negatives, and a new one would hear of nothing else.
"""

import heapq
import logging
import zlib
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from streamboost.engine import HOLD, LEARN, PREDICT, RELEASE
from streamboost.errors import InputError, ModelFileError
from streamboost.runtime.settings import DAY

log = logging.getLogger("streamboost")

Label = bool | int | float | str
Key = str | int  # an id as text, or the number of a record that has none
WILD_JUMP = 365 * DAY
LABELS_TO_JUDGE = 10  # fewer labels than this, all alike, are no sign that only positives are sent
OVERDUE = 3  # times the longest delay seen


class Step(NamedTuple):
    action: int
    row: int
    slot: int
    label: Label | None
    weight: float


class Held(NamedTuple):
    since: float
    slot: int
    weight: float
    label: Label | None = None  # one that has come, and is kept until the wait ends


@dataclass
class JoinCounts:
    joined: int = 0
    expired: int = 0  # records whose wait ended without a label
    crowded_out: int = 0  # records left out of the sample while too many were waiting
    repeated_records: int = 0
    repeated_labels: int = 0
    overdue_labels: int = 0  # that came after their record had expired
    unmatched_labels: int = 0  # labels whose record never came, or was crowded out


@dataclass
class JoinState:
    """Each table is in order of arrival, and each entry starts with the clock at that moment."""

    waiting: dict[Key, Held] = field(default_factory=dict)
    early: dict[Key, tuple[float, Label, float | None]] = field(default_factory=dict)  # since, label, weight
    settled: dict[Key, tuple[float, bool]] = field(default_factory=dict)  # since, whether it had a label
    scheduled: list[tuple[float, int, Key, Label]] = field(default_factory=list)  # a heap: due, record number, ...
    free_slots: list[int] = field(default_factory=list)
    records: int = 0
    share: float = 1.0  # of records that may wait: those whose priority is no greater
    clock: float | None = None  # the latest event time
    doubted: bool = False  # whether the last event's time was too far ahead to believe
    longest_delay: float = 0.0
    kinds: list[Label] = field(default_factory=list)  # the first two distinct labels
    counts: JoinCounts = field(default_factory=JoinCounts)


class Join:
    def __init__(self, wait: float, capacity: int, default: Label | None, check_positives: bool, saved: bytes) -> None:
        self.wait, self.capacity, self.default, self.check_positives = wait, capacity, default, check_positives
        self.state = state = restore_join(saved) if saved else JoinState()
        # Unlike a dict, an OrderedDict finds its oldest entry in constant time after many removals.
        state.waiting, state.early, state.settled = (
            OrderedDict(state.waiting),
            OrderedDict(state.early),
            OrderedDict(state.settled),
        )
        self.steps: list[Step] = []
        self.now = state.clock or 0.0
        self.least_share = 1.0  # that has been logged
        self.next_expiry = -float("inf")  # nothing expires until the clock has passed this

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self.state)

    def take_steps(self) -> list[Step]:
        steps, self.steps = self.steps, []
        return steps

    def advance(self, time: float) -> None:
        """Move the clock to an event's time. Call it before each `record` or `label`."""
        state = self.state
        # One corrupt timestamp must not expire every record and leave the clock in the far future.
        is_wild = state.clock is not None and time > state.clock + self.wait + WILD_JUMP
        state.doubted = is_wild and not state.doubted
        if not state.doubted:
            self._deliver(time)
            self._tick(time)

    def record(
        self, row: int, key: Key | None, label: Label | None, weight: float | None, due: float | None = None
    ) -> None:
        """Predict a record. A `label` that comes with it is learned at the time `due`, or else at once."""
        state = self.state
        state.records += 1
        key = state.records if key is None else key
        own_weight = 1.0 if weight is None else weight
        if key in state.waiting or key in state.settled:
            state.counts.repeated_records += 1
            self.steps.append(Step(PREDICT, row, 0, None, 1.0))
            return
        if key in state.early:
            (_, label, weight), due = state.early.pop(key), None
        is_known = label is not None and (due is None or due <= self.now)
        if is_known and self.default is None:
            self._settle(key, Step(LEARN, row, 0, label, own_weight if weight is None else weight))
        elif self._make_room(key):
            slot = state.free_slots.pop() if state.free_slots else len(state.waiting)
            state.waiting[key] = Held(self.now, slot, own_weight)
            self.steps.append(Step(HOLD, row, slot, None, 1.0))
            if label is not None and is_known:
                self.label(key, label, weight)
            elif label is not None and due is not None and due <= self.now + self.wait:
                heapq.heappush(state.scheduled, (due, state.records, key, label))
            elif label is not None:
                self._note_overdue()
        else:
            state.counts.crowded_out += 1
            self.steps.append(Step(PREDICT, row, 0, None, 1.0))

    def label(self, key: Key, label: Label, weight: float | None) -> None:
        state = self.state
        if (held := state.waiting.get(key)) and held.label is None:
            weight = held.weight if weight is None else weight
            if self.default is None:
                state.free_slots.append(state.waiting.pop(key).slot)
                state.longest_delay = max(state.longest_delay, self.now - held.since)
                self._settle(key, Step(RELEASE, 0, held.slot, label, weight))
            else:
                state.waiting[key] = Held(held.since, held.slot, weight, label)
        elif key in state.settled and not state.settled[key][1]:
            self._note_overdue()
        elif held or key in state.settled or key in state.early:
            state.counts.repeated_labels += 1
        elif self._is_sampled(key):
            state.early[key] = (self.now, label, weight)
            if len(state.early) > self.capacity:
                del state.early[next(iter(state.early))]
                state.counts.unmatched_labels += 1
        else:
            state.counts.unmatched_labels += 1

    def end(self) -> None:
        """The input has ended. Labels that a file has promised arrive, and other records go on waiting."""
        self._deliver(float("inf"))

    def refuse_only_positives(self) -> None:
        """Stop when all labels are alike and most records go without: the model would learn one answer."""
        state, counts = self.state, self.state.counts
        if not self.check_positives or len(state.kinds) != 1 or not state.kinds[0] or counts.joined < LABELS_TO_JUDGE:
            return
        # Waiting for expiry would teach the wrong thing for a whole `wait`, so long-overdue records count as well.
        cutoff = self.now - OVERDUE * state.longest_delay
        overdue = sum(held.since < cutoff for held in islice(state.waiting.values(), counts.joined + 1))
        if counts.expired + overdue > counts.joined:
            raise InputError(
                f"all {counts.joined} labels so far are {state.kinds[0]!r} and most records get none, so the model "
                f"would learn to always answer {state.kinds[0]!r}. If only positives are sent, name the other class "
                "with --default-label. If labels really are this sparse, pass --default-label ''."
            )

    def _deliver(self, time: float) -> None:
        scheduled = self.state.scheduled
        while scheduled and scheduled[0][0] <= time:
            due, _, key, label = heapq.heappop(scheduled)
            self._tick(due)
            self.label(key, label, None)

    def _tick(self, time: float) -> None:
        state = self.state
        if state.clock is None:  # labels that came before any time was known start their wait now
            state.early |= {key: (time, label, weight) for key, (_, label, weight) in state.early.items()}
        if state.clock is None or time > self.now:
            state.clock = self.now = time
            if time > self.next_expiry:
                self._expire()

    def _expire(self) -> None:
        state = self.state
        for key, (_, slot, weight, label) in self._take_expired(state.waiting):
            state.free_slots.append(slot)
            if label is not None:
                self._settle(key, Step(RELEASE, 0, slot, label, weight))
                continue
            state.counts.expired += 1
            self._remember(key, False)
            if self.default is not None:
                self.steps.append(Step(RELEASE, 0, slot, self.default, weight))
            elif state.counts.expired > state.counts.joined:
                self.refuse_only_positives()
        state.counts.unmatched_labels += len(self._take_expired(state.early))
        self._take_expired(state.settled)
        tables: list[dict[Key, Any]] = [state.waiting, state.early, state.settled]
        self.next_expiry = min([next(iter(table.values()))[0] for table in tables if table] + [self.now]) + self.wait

    def _take_expired(self, table: Any) -> list[Any]:
        taken = []
        while table and next(iter(table.values()))[0] + self.wait < self.now:
            taken.append(table.popitem(last=False))
        return taken

    def _settle(self, key: Key, step: Step) -> None:
        state = self.state
        self.steps.append(step)
        self._remember(key, True)
        state.counts.joined += 1
        if len(state.kinds) < 2:
            if step.label is not None and step.label not in state.kinds:
                state.kinds.append(step.label)
            # The check takes time in proportion to the labels so far, so it grows rarer as they grow.
            if state.counts.joined % (1 + state.counts.joined // 16) == 0:
                self.refuse_only_positives()

    def _note_overdue(self) -> None:
        self.state.counts.overdue_labels += 1
        if (count := self.state.counts.overdue_labels) == 10 ** (len(str(count)) - 1):
            log.warning("labels came after --label-wait (%d so far) and were dropped. Raise it to learn them.", count)

    def _remember(self, key: Key, had_label: bool) -> None:
        """For a while, so that the first label wins."""
        settled = self.state.settled
        if isinstance(key, str):  # a record's number never comes again
            settled[key] = (self.now, had_label)
            if len(settled) > self.capacity:
                del settled[next(iter(settled))]

    def _is_sampled(self, key: Key) -> bool:
        return self.state.share == 1 or zlib.crc32(str(key).encode()) + 1 <= self.state.share * 2**32

    def _make_room(self, key: Key) -> bool:
        """Whether a record may wait. A full table is thinned by a hash of the id, to a sample that is even over time.

        Dropping the oldest would let no record last until its label came. Refusing the newest would teach only the
        first minutes of each wait.
        """
        state = self.state
        if 4 * len(state.waiting) < self.capacity:
            state.share = 1.0
        while len(state.waiting) >= self.capacity and self._is_sampled(key):
            state.share /= 2
            for dropped in [each for each in state.waiting if not self._is_sampled(each)]:
                state.free_slots.append(state.waiting.pop(dropped).slot)
                state.counts.crowded_out += 1
            if state.share < self.least_share:
                self.least_share = state.share
                log.warning(
                    "too many records are waiting for labels, so only 1 in %d is learned. All are still predicted. "
                    "To learn from more, raise --max-waiting or lower --label-wait.",
                    1 / state.share,
                )
        return self._is_sampled(key)


def restore_join(saved: bytes) -> JoinState:
    try:
        state = msgspec.msgpack.decode(saved, type=JoinState)
    except msgspec.DecodeError as error:
        raise ModelFileError(f"the checkpoint's waiting records are damaged: {error}") from None
    slots = [held.slot for held in state.waiting.values()] + state.free_slots
    if sorted(slots) != list(range(len(slots))):
        raise ModelFileError("the checkpoint's waiting records are damaged: their slots do not add up")
    return state
