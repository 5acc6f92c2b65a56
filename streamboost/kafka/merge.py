"""Merging partitions in timestamp order, so that a backlog is met in the order of a live run."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from kafka import TopicPartition

from streamboost.kafka.messages import NO_MESSAGES, Messages, join
from streamboost.model.events import LOOKAHEAD, turns


@dataclass
class PartitionBuffer:
    """One partition's messages, fetched and not yet handed on."""

    partition: TopicPartition
    fetched: int  # the offset after the last one fetched
    end: int  # the partition's end when the broker was last asked
    _parts: deque[Messages] = field(default_factory=deque)
    _times: np.ndarray = field(default_factory=lambda: np.empty(0))  # of the messages in those
    _past: np.ndarray = field(default_factory=lambda: np.empty(0))  # the times of the last that were handed on

    @property
    def size(self) -> int:
        return len(self._times)

    @property
    def offset(self) -> int:
        """Where a restart would go on."""
        return int(self._parts[0].offsets[0]) if self._parts else self.fetched

    @property
    def lag(self) -> int:
        return max(0, self.end - self.offset)

    @property
    def awaited(self) -> bool:
        """Whether messages exist that are not here yet, and could decide whose turn it is."""
        return self.size <= LOOKAHEAD and self.fetched < self.end

    @property
    def is_unstamped_backlog(self) -> bool:
        return self.size > LOOKAHEAD and not (self._times[:LOOKAHEAD] > 0).any()

    @property
    def has_timestamps(self) -> bool:
        return bool((self._past > 0).any() or (self._times[:1] > 0).any())

    def certain_turns(self) -> np.ndarray:
        """A partition keeps its own order, so no message goes before an earlier one."""
        found = np.maximum.accumulate(turns(self._times, self._past))
        return found[:-LOOKAHEAD] if self.fetched < self.end else found

    def add(self, messages: Messages) -> None:
        self._parts.append(messages)
        self._times, self.fetched = np.concatenate([self._times, messages.seconds]), int(messages.offsets[-1]) + 1

    def jump(self, offset: int) -> None:
        self._parts, self._times, self.fetched = deque(), self._times[:0], offset

    def take(self, count: int) -> list[Messages]:
        self._past, self._times = np.concatenate([self._past, self._times[:count]])[-LOOKAHEAD:], self._times[count:]
        taken = []
        while count:
            taken.append((part := self._parts.popleft())[:count])
            if count < len(part):
                self._parts.appendleft(part[count:])
            count -= len(taken[-1])
        return taken


def deferred(buffers: Sequence[PartitionBuffer], labels_topic: str | None) -> set[TopicPartition]:
    """The partitions of records that must wait for the backlog of the others, because only those have timestamps.

    Were they read first, the others' times would end their waits before their labels had been read.
    """
    of_records = [buffer for buffer in buffers if labels_topic and buffer.partition.topic != labels_topic]
    unstamped = {buffer.partition for buffer in of_records if buffer.is_unstamped_backlog}
    return unstamped if unstamped and any(buffer.has_timestamps for buffer in of_records) else set()


def take_in_turn(buffers: Sequence[PartitionBuffer], last: set[TopicPartition]) -> Messages:
    """The partitions in `last` go once the others have nearly caught up."""
    taken = take_oldest(first := [buffer for buffer in buffers if buffer.partition not in last])
    if last and all(buffer.lag <= LOOKAHEAD for buffer in first):
        return join([taken, *(part for each in buffers if each.partition in last for part in each.take(each.size))])
    return taken


def take_oldest(buffers: Sequence[PartitionBuffer]) -> Messages:
    """Remove the messages whose turn is certain, oldest first. A tie goes to the earlier buffer."""
    if len(buffers) == 1:
        return join(buffers[0].take(buffers[0].size))
    if any(buffer.awaited for buffer in buffers) or not any(buffer.size for buffer in buffers):
        return NO_MESSAGES
    buffers = [buffer for buffer in buffers if buffer.size]
    found = [buffer.certain_turns() for buffer in buffers]
    sizes = np.array([len(each) for each in found])
    order = np.concatenate(found).argsort(kind="stable")
    # Nothing is certain beyond the last certain message of a buffer that has more to come.
    lasts = [end - 1 for buffer, end in zip(buffers, np.cumsum(sizes), strict=True) if buffer.fetched < buffer.end]
    if lasts:
        order = order[: np.isin(order, lasts).argmax() + 1]
    owners = np.repeat(range(len(buffers)), sizes)[order]
    counts = np.bincount(owners, minlength=len(buffers))
    taken = join([part for buffer, count in zip(buffers, counts.tolist(), strict=True) for part in buffer.take(count)])
    # Each buffer gives its first messages, so those that it keeps only shift the places of the later buffers'.
    kept = np.cumsum(sizes - counts) - (sizes - counts)
    return taken[order - kept[owners]]
