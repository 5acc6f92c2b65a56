"""One member of a consumer group. Kafka shares out the partitions and keeps the offsets."""

from collections.abc import Sequence
from contextlib import suppress

from kafka import errors
from kafka.consumer.fetcher import ConsumerRecord

from streamboost.kafka.cluster import LATEST, Cluster
from streamboost.kafka.offsets import parse_start
from streamboost.kafka.reader import POLL_MESSAGES, POLL_MS

COMMIT_MS = 5_000
REBALANCE = (
    errors.CommitFailedError,
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
)


class Member:
    def __init__(self, cluster: Cluster, topics: Sequence[str], group: str, start: str) -> None:
        self.cluster, self.topics, self.group = cluster, topics, group
        partitions = [each for topic in cluster.require(topics).values() for each in topic.partitions]
        self.first_ends = cluster.offsets(partitions, LATEST)
        self.first_offsets = cluster.offsets(partitions, parse_start(start))
        self.lag = 0  # of the whole group
        self.has_ended = False  # whether the group has done all that the topics held when this member started
        self._consumer = cluster.consumer(group, reset=start)
        self._consumer.subscribe(topics)

    def poll(self) -> list[ConsumerRecord]:
        return [message for polled in self._consumer.poll(POLL_MS, POLL_MESSAGES).values() for message in polled]

    def commit(self) -> None:
        """Say that all that was polled is done. If that fails, a partition's next owner only repeats some work."""
        with self.cluster.riding_out_outage():
            with suppress(*REBALANCE):
                self._consumer.commit(timeout_ms=COMMIT_MS)
            done = self.first_offsets | self.cluster.committed(self.group)
            partitions = [each for topic in self.cluster.find(self.topics).values() for each in topic.partitions]
            ends = self.cluster.offsets(partitions, LATEST)
            self.lag = sum(max(0, end - done.get(partition, 0)) for partition, end in ends.items())
            self.has_ended = all(done[partition] >= end for partition, end in self.first_ends.items())
