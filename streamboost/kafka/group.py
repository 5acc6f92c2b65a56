"""Consumer groups: one that score workers share, and one in which a learner only shows how far it has come."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.consumer.fetcher import ConsumerRecord

from streamboost.batch import Position
from streamboost.kafka.cluster import LATEST, Cluster
from streamboost.kafka.offsets import parse_start
from streamboost.kafka.reader import POLL_MESSAGES, POLL_MS
from streamboost.kafka.source import PLACES

log = logging.getLogger("streamboost")

COMMIT_MS = 5_000
REBALANCE = (
    errors.CommitFailedError,
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
)


class Bookmark:
    """A learner's offsets, for lag monitors. Nothing reads them back, so a failure to commit is no reason to stop."""

    def __init__(self, cluster: Cluster, topics: Sequence[str], group: str) -> None:
        self.topics, self.group, self.is_failing = topics, group, False
        self._consumer = cluster.consumer(group)

    def move(self, position: Position) -> None:
        offsets = {
            TopicPartition(topic, number): OffsetAndMetadata(offset, "", -1)
            for topic in self.topics
            for number, offset in enumerate(position[PLACES][topic]["offsets"])
        }
        try:
            self._consumer.commit(offsets, timeout_ms=COMMIT_MS)
            self.is_failing = False
        except errors.KafkaError as error:
            if not self.is_failing:
                log.warning("cannot commit to the group %r, so lag monitors will be behind: %s", self.group, error)
            self.is_failing = True


class Member:
    """Kafka shares out the partitions and keeps the offsets."""

    def __init__(self, cluster: Cluster, topics: Sequence[str], group: str, start: str) -> None:
        self.cluster = cluster
        partitions = [each for topic in cluster.require(topics).values() for each in topic.partitions]
        self.first_ends = cluster.offsets(partitions, LATEST)
        self.first_offsets = cluster.offsets(partitions, parse_start(start))
        self.lag = 0  # of its own partitions
        self._consumer = cluster.consumer(group, reset=start)
        self._consumer.subscribe(topics)

    def poll(self) -> list[ConsumerRecord]:
        return [message for polled in self._consumer.poll(POLL_MS, POLL_MESSAGES).values() for message in polled]

    def commit(self) -> None:
        """Say that all that was polled is done. If that fails, a partition's next owner only repeats some work."""
        with self.cluster.riding_out_outage():
            with suppress(*REBALANCE):
                self._consumer.commit(timeout_ms=COMMIT_MS)
            ends = self.cluster.offsets(self._consumer.assignment(), LATEST)
            self.lag = sum(max(0, end - self._done(partition)) for partition, end in ends.items())

    def has_ended(self) -> bool:
        """Whether the whole group has done all that the topics held when this member started."""
        with self.cluster.riding_out_outage():
            return all(self._done(partition) >= end for partition, end in self.first_ends.items())
        return False

    def _done(self, partition: TopicPartition) -> int:
        # Unlike the admin client, a consumer follows the group's coordinator when that moves to another broker.
        committed = self._consumer.committed(partition, timeout_ms=COMMIT_MS)
        return self.first_offsets.get(partition, 0) if committed is None else committed
