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
