"""The one join of late labels to their records, for topics and for files.

It sees one event at a time and answers with steps for the model, so its result cannot depend on batch edges.
With a default label, every record is learned when its wait ends. Were labels learned as they came, the model would hear
of positives sooner than of negatives, and a new one would hear of nothing else.
"""

import hashlib
import heapq
import logging
import math
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from streamboost.engine import HOLD, LEARN, PREDICT, RELEASE
from streamboost.errors import ModelFileError
from streamboost.runtime.label_flow import LabelFlow, is_milestone
from streamboost.runtime.only_positives import Label, Streak
from streamboost.runtime.settings import DAY
from streamboost.sources.ordering import WINDOW, EventClock

log = logging.getLogger("streamboost")

Key = str | int  # an id as text, or the number of a record that has none
MAX_KEY = 64  # a longer id is kept as its hash
ENTRY_BYTES = 600  # of a waiting record's entries in the tables here
OVERDUE = 3  # times the longest delay seen
DELAYS = 256  # the promised delays that set an automatic wait


class Step(NamedTuple):
    action: int
    row: int
    slot: int
    label: Label | None
    weight: float


class Held(msgspec.Struct, array_like=True, gc=False):
    since: float
    slot: int
    weight: float
    label: Label | None = None  # one that has come, and is kept until the wait ends
    number: int = 0  # among the records that the flow of labels has counted
    own: Label | None = None  # the label in the record itself, while one from elsewhere could overrule it
    promised: bool = False  # a file says that its label will come


@dataclass
class JoinCounts:
    joined: int = 0
    expired: int = 0  # records whose wait ended without a label
    untrusted: int = 0  # records not learned, because the labels of their stretch were lost
    crowded_out: int = 0  # records left out of the sample while too many were waiting
    repeated_records: int = 0
    repeated_labels: int = 0
    overdue_labels: int = 0  # that came after their record had expired
    unmatched_labels: int = 0  # labels whose record never came, or was crowded out
    stray_times: int = 0  # records whose time was far ahead of the stream's


@dataclass
class OwnLabels:
    """The labels that records bring although labels have a topic. One that never varies is a placeholder."""

    first: Label | None = None
    count: int = 0
    others: int = 0
    varied: bool = False
    overruled: bool = False  # a message has given a record a label after its own was learned


@dataclass
class JoinState:
    """Each table is in order of arrival, and each entry starts with the time of that."""

    waiting: dict[Key, Held] = field(default_factory=dict)
    early: dict[Key, tuple[float, Label, float | None]] = field(default_factory=dict)  # since, label, weight
    settled: dict[Key, tuple[float, bool | None]] = field(default_factory=dict)  # had a label, or None for its own
    scheduled: list[tuple[float, int, Key, Label]] = field(default_factory=list)  # a heap: due, record number, ...
    ahead: list[tuple[int, Key]] = field(default_factory=list)  # the latest records whose time is not believed yet
    free_slots: list[int] = field(default_factory=list)
    records: int = 0
    share: float = 1.0  # of records that may wait: those whose priority is no greater
    automatic_wait: float = DAY
    promised_delays: list[float] = field(default_factory=list)
    event_clock: EventClock = field(default_factory=EventClock)
    flow: LabelFlow = field(default_factory=LabelFlow)
    streak: Streak = field(default_factory=Streak)
    own: OwnLabels = field(default_factory=OwnLabels)
    holds_labels: bool = False  # because they may be of positives only
    has_times: bool = False
    file_times: list[float] = field(default_factory=list)  # the latest
    counts: JoinCounts = field(default_factory=JoinCounts)


@dataclass
class JoinRules:
    wait: float | None = None  # None for a day, or as long as a file's labels take
    max_waiting: int = 250_000
    default: Label | None = None
    by_message: bool = False  # labels come as messages of their own, and not as promises in a file's records
    # Whether a streak of this label, while most records get none, is a fault. None leaves that unchecked.
    is_positive: Callable[[Label], bool] | None = None


def short_key(key: str) -> str:
    return key if len(key) <= MAX_KEY else hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


class Join:
    def __init__(self, rules: JoinRules, saved: bytes = b"") -> None:
        self.rules, self.default, self.capacity = rules, rules.default, rules.max_waiting
        self.state = state = restore_join(saved) if saved else JoinState()
        # Unlike a dict, an OrderedDict finds its oldest entry in constant time after many removals.
        self.waiting = state.waiting = OrderedDict(state.waiting)
        self.early = state.early = OrderedDict(state.early)
        self.settled = state.settled = OrderedDict(state.settled)
        self.ahead = deque(state.ahead)
        self.clock, self.flow, self.counts = state.event_clock, state.flow, state.counts
        self.wait = rules.wait or state.automatic_wait
        self.steps: list[Step] = []
        self.turn = -math.inf  # the time by which promised labels have arrived
        # In a file, a record with no promise gets no label, so only a default makes its wait a matter of trust.
        self.is_guarded = rules.default is not None or rules.by_message
        self.least_share = 1.0  # that has been logged
        self.next_expiry = -math.inf  # nothing expires until the clock has passed this

    def to_bytes(self) -> bytes:
        self.clock.save()
        self.state.ahead = list(self.ahead)
        return msgspec.msgpack.encode(self.state)

    def take_steps(self) -> list[Step]:
        steps, self.steps = self.steps, []
        return steps

    def deliver(self, time: float) -> None:
        """Let the labels arrive that a file has promised by this time."""
        scheduled, self.turn = self.state.scheduled, time
        while scheduled and scheduled[0][0] <= time:
            due, _, key, label = heapq.heappop(scheduled)
            self.label(key, label, None, due)

    def record(
        self,
        row: int,
        key: Key | None,
        time: float,
        label: Label | None = None,
        weight: float | None = None,
        due: float | None = None,
    ) -> None:
        """Predict a record, whose time may be NaN. In a file, its `label` arrives at the time `due`."""
        state, own = self.state, None
        state.records += 1
        key = state.records if key is None else key
        since = self._advance(time)
        if key in self.waiting or key in self.settled:
            self.counts.repeated_records += 1
            self.steps.append(Step(PREDICT, row, 0, None, 1.0))
            return
        weight = 1.0 if weight is None else weight
        if key in self.early:
            _, label, given = self.early.pop(key)
            weight = weight if given is None else given
        elif due is None and label is not None:
            own, label = label, label if self._believes_own(label) else None
        if not self.rules.by_message:
            self._foresee(label, None if due is None else due - time)
        is_known = label is not None and (due is None or due == time or due <= self.turn)
        if is_known and self.default is None and not state.holds_labels:
            self._hear(self.flow.record(self.clock.now, self.wait), label, 0.0)
            self._settle(key, Step(LEARN, row, 0, label, weight), True if own is None else None)
        elif self._make_room(key):
            slot = state.free_slots.pop() if state.free_slots else len(self.waiting)
            number = self.flow.record(self.clock.now, self.wait)
            self.waiting[key] = held = Held(since, slot, weight, None, number, own)
            self.steps.append(Step(HOLD, row, slot, None, 1.0))
            if since > self.clock.now:
                self.ahead.append((state.records, key))
            if label is None or (own is not None and self.default is not None):
                if label is not None:  # the record waits anyway, so a message may still overrule it
                    self._hear(number, label, 0.0)
            elif due is None or is_known:
                self.label(key, label, None, since)
            elif self.rules.wait is None or due - time <= self.wait:
                held.promised = True
                if not self.is_guarded:
                    self._hear(number, label, 0.0)
                heapq.heappush(state.scheduled, (due, state.records, key, label))
            else:
                self._note_overdue()
        else:
            self.counts.crowded_out += 1
            self.steps.append(Step(PREDICT, row, 0, None, 1.0))

    def label(self, key: Key, label: Label, weight: float | None, time: float = math.nan) -> None:
        """A label never moves the clock. Its time, which may be NaN, says only how long it may wait for its record."""
        now = self.clock.now
        if (held := self.waiting.get(key)) and held.label is None:
            held.label, held.weight = label, held.weight if weight is None else weight
            if self.is_guarded or not held.promised:
                self._hear(held.number, label, now - held.since if now > held.since else 0.0)
            if self.default is None and not self.state.holds_labels:
                self.state.free_slots.append(self.waiting.pop(key).slot)
                self._settle(key, Step(RELEASE, 0, held.slot, label, held.weight))
        elif key in self.settled and self.settled[key][1] is False:
            self._note_overdue()
        elif held or key in self.settled or key in self.early:
            self.counts.repeated_labels += 1
            if key in self.settled and self.settled[key][1] is None and not self.state.own.overruled:
                self.state.own.overruled = True
                log.warning("a record that brought a label got another, so from now on such records wait for theirs")
        elif self._is_sampled(key):
            self.early[key] = (max(time, now) if time == time else math.inf, label, weight)
            if len(self.early) > self.capacity:
                self.early.popitem(last=False)
                self.counts.unmatched_labels += 1
        else:
            self.counts.unmatched_labels += 1

    def end(self) -> None:
        """The input has ended. Labels that a file has promised arrive, and other records go on waiting."""
        now = self.clock.now
        last_heard = max([now, *(due for due, *_ in self.state.scheduled)])
        self.deliver(math.inf)
        self.flow.end()
        self._expire(min(last_heard, now + self.wait))
        self._check_positives(self.state.streak.unlabelled + self._count_overdue())

    def fit(self, capacity: int) -> None:
        """Let no more records wait than this, since each now takes more memory."""
        self.capacity = max(min(capacity, self.rules.max_waiting), 1)
        while len(self.waiting) > self.capacity:
            self._thin()

    def compact(self) -> list[int]:
        """Renumber the slots that the waiting records and the steps in hand need. Returns their old numbers."""
        needed = {held.slot for held in self.waiting.values()} | {s.slot for s in self.steps if s.action == RELEASE}
        new = {slot: place for place, slot in enumerate(sorted(needed))}
        for held in self.waiting.values():
            held.slot = new[held.slot]
        self.state.free_slots = [new[slot] for slot in self.state.free_slots if slot in new]
        for at, step in enumerate(self.steps):
            if step.action in (HOLD, RELEASE):
                self.steps[at] = (
                    step._replace(slot=new[step.slot]) if step.slot in new else step._replace(action=PREDICT)
                )
        return list(new)

    @property
    def n_slots(self) -> int:
        return len(self.waiting) + len(self.state.free_slots)

    def _advance(self, time: float) -> float:
        """Move the clock, and return the time from which this record's wait counts."""
        clock, before = self.clock, self.clock.now
        if time == time:
            clock.observe(time, self.wait)
        now = clock.now
        if before == -math.inf:  # records that came before any time was known begin their wait now
            for each in self.waiting.values():
                each.since = now if each.since == before else each.since
        if now < before:
            self.next_expiry = -math.inf
        while self.ahead and self.ahead[0][0] + WINDOW <= self.state.records:
            if (held := self.waiting.get(self.ahead.popleft()[1])) and held.since > now:
                self.counts.stray_times += held.since > now + clock.reach
                held.since, self.next_expiry = now, -math.inf
        if now > self.next_expiry and clock.events > 3:
            self._expire(now)
        return time if time > now else now

    def _expire(self, now: float) -> None:
        waiting, flow, deadline = self.waiting, self.flow, now - self.wait
        for _ in range(len(waiting)):  # those from a time that the clock has gone back on must not block the others
            key, oldest = next(iter(waiting.items()))
            if oldest.since <= now or oldest.number + WINDOW > flow.records:
                break
            oldest.number = 0
            waiting.move_to_end(key)
        while waiting and (oldest := next(iter(waiting.values()))).since < deadline:
            size, is_true = 1, True
            if self.is_guarded and flow.is_paused(oldest.number, now, self.wait):
                break
            if self.default is not None:
                facts = (
                    (each.number, self._label_of(each) is not None, each.since < deadline) for each in waiting.values()
                )
                size, is_true = flow.judge(facts, now, self.wait)
                if not size:
                    break
            for _ in range(size):
                self._end_wait(*waiting.popitem(last=False), is_true, now)
        self.counts.unmatched_labels += _drop_older(self.early, deadline)
        _drop_older(self.settled, deadline)
        tables: list[dict[Key, Any]] = [self.early, self.settled]
        firsts = [next(iter(table.values()))[0] for table in tables if table]
        self.next_expiry = min([*firsts, next(iter(waiting.values())).since if waiting else now, now]) + self.wait

    def _label_of(self, held: Held) -> Label | None:
        return held.own if held.label is None and self.state.own.varied else held.label

    def _end_wait(self, key: Key, held: Held, is_true: bool, now: float) -> None:
        if held.promised and held.label is None:  # it takes longer than most
            held.since, held.number, self.waiting[key] = now, 0, held
            return
        self.state.free_slots.append(held.slot)
        if is_true and self.default is not None:
            self.flow.rate.follow(self._label_of(held) is not None)
        if not is_true:
            self.counts.untrusted += 1
            self._remember(key, held.label is not None)
        elif (label := self._label_of(held)) is not None:
            self._settle(key, Step(RELEASE, 0, held.slot, label, held.weight))
        else:
            self.counts.expired += 1
            self._remember(key, False)
            if self.default is not None:
                self.steps.append(Step(RELEASE, 0, held.slot, self.default, held.weight))
            elif self.rules.by_message:
                self.state.streak.unlabelled += 1
                self._check_positives(self.state.streak.unlabelled)

    def _settle(self, key: Key, step: Step, had_label: bool | None = True) -> None:
        self.steps.append(step)
        self._remember(key, had_label)
        self.counts.joined += 1

    def _remember(self, key: Key, had_label: bool | None) -> None:
        """For a while, so that the first label wins."""
        if isinstance(key, str):  # a record's number never comes again
            self.settled[key] = (self.clock.now, had_label)
            if len(self.settled) > self.rules.max_waiting:
                self.settled.popitem(last=False)

    def _hear(self, number: int, label: Any, age: float) -> None:
        """A record has got its label."""
        self.flow.label(number, age, self.clock.now, self.wait)
        if self.rules.by_message and self.rules.is_positive:
            state, streak = self.state, self.state.streak
            streak.add(label, age)
            if not streak.outnumbered_by(len(self.waiting)):
                state.holds_labels &= streak.length > 1
            elif not state.holds_labels and is_milestone(streak.length):
                state.holds_labels = self._is_only_positives(self._count_overdue())
                if state.holds_labels:
                    log.warning("the latest labels are all %r, so they are held back until others come", label)

    def _foresee(self, label: Label | None, delay: float | None) -> None:
        """A file's record says at once whether it gets a label, and when."""
        state = self.state
        if label is None:
            state.streak.unlabelled += 1
        elif self.rules.is_positive:
            state.streak.add(label, 0.0)
        if label is None:
            self._check_positives(state.streak.unlabelled)
        elif self.rules.wait is None and delay is not None:
            (delays := state.promised_delays).append(delay)
            if len(delays) < 16 or len(delays) % 16 == 0:
                del delays[:-DELAYS]
                ranked = sorted(delays)  # a few dates that stand for "never" must not set it
                longest = min(ranked[-1], 2 * ranked[9 * (len(ranked) - 1) // 10])
                self.wait = state.automatic_wait = max(longest, DAY)
                self.next_expiry = -math.inf

    def _believes_own(self, label: Label) -> bool:
        own = self.state.own
        own.first = label if own.first is None else own.first
        own.count, own.others = own.count + 1, own.others + (label != own.first)
        if not own.varied and own.others >= 2 + own.count // 1000:
            own.varied = True
            for key, held in list(self.waiting.items()) if self.default is None else ():
                if held.own is not None and held.label is None:
                    self.label(key, held.own, None)
        return own.varied and not own.overruled

    def _count_overdue(self) -> int:
        """Of the waiting records, up to as many as it takes to outnumber the streak."""
        streak = self.state.streak
        cutoff = self.clock.now - OVERDUE * streak.longest_delay
        unheard = (held for held in self.waiting.values() if held.label is None and not held.promised)
        return sum(held.since < cutoff for held in islice(unheard, streak.length + 1)) * self.rules.by_message

    def _is_only_positives(self, unlabelled: int) -> bool:
        streak, is_positive = self.state.streak, self.rules.is_positive
        return bool(is_positive and streak.label and streak.outnumbered_by(unlabelled) and is_positive(streak.label))

    def _check_positives(self, unlabelled: int) -> None:
        if self._is_only_positives(unlabelled):
            raise self.state.streak.error()

    def _note_overdue(self) -> None:
        self.counts.overdue_labels += 1
        if (count := self.counts.overdue_labels) == 10 ** (len(str(count)) - 1):
            log.warning("labels came after --label-wait (%d so far) and were dropped. Raise it to learn them.", count)

    def _is_sampled(self, key: Key) -> bool:
        return self.state.share == 1 or zlib.crc32(str(key).encode()) + 1 <= self.state.share * 2**32

    def _make_room(self, key: Key) -> bool:
        """Whether a record may wait."""
        if 4 * len(self.waiting) < self.capacity:
            self.state.share = 1.0
        while len(self.waiting) >= self.capacity and self._is_sampled(key):
            self._thin()
        return self._is_sampled(key)

    def _thin(self) -> None:
        """Halve a full table by a hash of the id, to a sample that is even over time.

        Dropping the oldest would let no record last until its label came. Refusing the newest would teach only the
        first minutes of each wait.
        """
        state = self.state
        state.share /= 2
        for dropped in [each for each in self.waiting if not self._is_sampled(each)]:
            state.free_slots.append(self.waiting.pop(dropped).slot)
            self.counts.crowded_out += 1
        if state.scheduled:
            state.scheduled = sorted(each for each in state.scheduled if each[2] in self.waiting)
        if state.share < self.least_share:
            self.least_share = state.share
            log.warning(
                "too many records are waiting for labels, so only 1 in %d is learned. All are still predicted. "
                "To learn from more, raise %s or lower --label-wait.",
                1 / state.share,
                "--max-waiting" if self.capacity == self.rules.max_waiting else "--memory-mb",
            )


def _drop_older(table: OrderedDict[Key, Any], deadline: float) -> int:
    size = len(table)
    while table and next(iter(table.values()))[0] < deadline:
        table.popitem(last=False)
    return size - len(table)


def restore_join(saved: bytes) -> JoinState:
    try:
        state = msgspec.msgpack.decode(saved, type=JoinState)
    except msgspec.DecodeError as error:
        raise ModelFileError(f"the checkpoint's waiting records are damaged: {error}") from None
    slots = [held.slot for held in state.waiting.values()] + state.free_slots
    if sorted(slots) != list(range(len(slots))):
        raise ModelFileError("the checkpoint's waiting records are damaged: their slots do not add up")
    return state
