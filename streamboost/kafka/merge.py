"""Merging partitions in timestamp order, so that a backlog is met in the order of a live run."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from streamboost.model.events import LOOKAHEAD, turns


def timestamps(messages: Sequence[ConsumerRecord]) -> np.ndarray:
    """In seconds. The protocol's −1, for a message that has none, is NaN."""
    stamps = np.array([message.timestamp for message in messages], np.float64)
    return np.where(stamps < 0, np.nan, stamps / 1000)


@dataclass
class PartitionBuffer:
    """One partition's messages, fetched and not yet handed on."""

    partition: TopicPartition
    fetched: int  # the offset after the last one fetched
    end: int  # the partition's end when the broker was last asked
    messages: deque[ConsumerRecord] = field(default_factory=deque)
    _times: np.ndarray = field(default_factory=lambda: np.empty(0))  # of the messages from `_first` on
    _first: int = -1
    _past: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def offset(self) -> int:
        """Where a restart would go on."""
        return self.messages[0].offset if self.messages else self.fetched

    @property
    def lag(self) -> int:
        return max(0, self.end - self.offset)

    @property
    def awaited(self) -> bool:
        """Whether messages exist that are not here yet, and could decide whose turn it is."""
        return len(self.messages) <= LOOKAHEAD and self.fetched < self.end

    @property
    def is_unstamped_backlog(self) -> bool:
        return len(self.messages) > LOOKAHEAD and all(each.timestamp <= 0 for each in islice(self.messages, LOOKAHEAD))

    @property
    def has_timestamps(self) -> bool:
        return bool((self._past > 0).any() or (self.messages and self.messages[0].timestamp > 0))

    def certain_turns(self) -> np.ndarray:
        """A partition keeps its own order, so no message goes before an earlier one."""
        known = self._times[: len(self.messages) * (self._first == self.offset)]
        self._times = np.concatenate([known, timestamps(list(islice(self.messages, len(known), None)))])
        self._first = self.offset
        found = np.maximum.accumulate(turns(self._times, self._past))
        return found[:-LOOKAHEAD] if self.fetched < self.end else found

    def take(self, count: int) -> list[ConsumerRecord]:
        taken = [self.messages.popleft() for _ in range(count)]
        self._past = np.concatenate([self._past, self._times[:count]])[-LOOKAHEAD:]
        self._times, self._first = self._times[count:], self.offset
        return taken


def deferred(buffers: Sequence[PartitionBuffer], labels_topic: str | None) -> set[TopicPartition]:
    """The partitions of records that must wait for the backlog of the others, because only those have timestamps.

    Were they read first, the others' times would end their waits before their labels had been read.
    """
    of_records = [buffer for buffer in buffers if labels_topic and buffer.partition.topic != labels_topic]
    unstamped = {buffer.partition for buffer in of_records if buffer.is_unstamped_backlog}
    return unstamped if unstamped and any(buffer.has_timestamps for buffer in of_records) else set()


def take_in_turn(buffers: Sequence[PartitionBuffer], last: set[TopicPartition]) -> list[ConsumerRecord]:
    """The partitions in `last` go once the others have nearly caught up."""
    taken = take_oldest(first := [buffer for buffer in buffers if buffer.partition not in last])
    if last and all(buffer.lag <= LOOKAHEAD for buffer in first):
        taken += [each for buffer in buffers if buffer.partition in last for each in buffer.take(len(buffer.messages))]
    return taken


def take_oldest(buffers: Sequence[PartitionBuffer]) -> list[ConsumerRecord]:
    """Remove the messages whose turn is certain, oldest first. A tie goes to the earlier buffer."""
    if len(buffers) == 1:
        return buffers[0].take(len(buffers[0].messages))
    if any(buffer.awaited for buffer in buffers):
        return []
    found = [buffer.certain_turns() for buffer in buffers]
    sizes = [len(each) for each in found]
    order = np.concatenate(found).argsort(kind="stable")
    # Nothing is certain beyond the last certain message of a buffer that has more to come.
    lasts = [end - 1 for buffer, end in zip(buffers, np.cumsum(sizes), strict=True) if buffer.fetched < buffer.end]
    if lasts:
        order = order[: np.isin(order, lasts).argmax() + 1]
    counts = np.bincount(np.repeat(range(len(buffers)), sizes)[order], minlength=len(buffers))
    taken = [message for buffer, count in zip(buffers, counts, strict=True) for message in buffer.take(count)]
    return [taken[place] for place in order.argsort().argsort().tolist()]
