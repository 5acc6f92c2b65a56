"""Merging partitions in timestamp order, so that a backlog is met in the order of a live run."""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord


@dataclass
class Lane:
    """One partition's messages, fetched and not yet handed on."""

    partition: TopicPartition
    fetched: int  # the offset after the last one fetched
    end: int  # the partition's end when the broker was last asked
    messages: deque[ConsumerRecord] = field(default_factory=deque)

    @property
    def offset(self) -> int:
        """Where a restart would go on."""
        return self.messages[0].offset if self.messages else self.fetched

    @property
    def lag(self) -> int:
        return max(0, self.end - self.offset)

    @property
    def awaited(self) -> bool:
        """Whether its next message exists but is not here yet. That one could be the oldest of all."""
        return not self.messages and self.fetched < self.end


def take_oldest(lanes: Sequence[Lane]) -> list[ConsumerRecord]:
    """Remove the messages whose turn is certain, oldest first. A tie goes to the earlier lane."""
    if any(lane.awaited for lane in lanes):
        return []
    heads = [(lane.messages[0].timestamp, rank) for rank, lane in enumerate(lanes) if lane.messages]
    heapq.heapify(heads)
    taken: list[ConsumerRecord] = []
    while heads:
        rank = heads[0][1]
        lane = lanes[rank]
        if len(heads) == 1:
            taken += lane.messages
            lane.messages.clear()
            break
        taken.append(lane.messages.popleft())
        if lane.messages:
            heapq.heapreplace(heads, (lane.messages[0].timestamp, rank))
        elif lane.awaited:
            break
        else:
            heapq.heappop(heads)
    return taken
