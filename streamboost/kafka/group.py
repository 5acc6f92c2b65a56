"""Consumer groups: one that score workers share, and one in which a learner only shows how far it has come."""

import logging
import time
from collections.abc import Sequence

from kafka import OffsetAndMetadata, TopicPartition, errors

from streamboost.kafka import bulk
from streamboost.kafka.cluster import LATEST, Cluster
from streamboost.kafka.messages import Messages, join
from streamboost.kafka.offsets import parse_start
from streamboost.kafka.topic_source import OFFSETS, POLL_MS, warn_of_open_transactions
from streamboost.sources.batch import Position

log = logging.getLogger("streamboost")

COMMIT_MS = 5_000
FIRST_POLL_MESSAGES = 500
BATCH_SECONDS = 1.0  # the most work that a member takes on with one poll
REBALANCE = (
    errors.CommitFailedError,
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
)


class OffsetCommitter:
    """A learner's offsets, for lag monitors. Nothing reads them back, so a failure to commit is no reason to stop."""

    def __init__(self, cluster: Cluster, topics: Sequence[str], group: str) -> None:
        self.topics, self.group, self.is_failing = topics, group, False
        self._consumer = cluster.consumer(group)

    def commit(self, position: Position) -> None:
        """A topic has no offsets in the position until the run has taken its first batch."""
        offsets = {
            TopicPartition(topic, number): OffsetAndMetadata(offset, "", -1)
            for topic, saved in position.get(OFFSETS, {}).items()
            if topic in self.topics
            for number, offset in enumerate(saved["offsets"])
        }
        try:
            self._consumer.commit(offsets, timeout_ms=COMMIT_MS)
            self.is_failing = False
        except errors.KafkaError as error:
            if not self.is_failing:
                log.warning("cannot commit to the group %r, so lag monitors will be behind: %s", self.group, error)
            self.is_failing = True


class GroupMember:
    """Kafka shares out the partitions and keeps the offsets."""

    def __init__(self, cluster: Cluster, topics: Sequence[str], group: str, start: str, until_end: bool) -> None:
        self.cluster = cluster
        partitions = [each for topic in cluster.require(topics).values() for each in topic.partitions]
        self.first_offsets = cluster.offsets(partitions, parse_start(start))
        readable, self.first_ends = cluster.offsets(partitions, LATEST), cluster.ends(partitions)
        if until_end:
            warn_of_open_transactions(readable, self.first_ends)
        self.lag = 0  # of its own partitions
        self.commits_failed = 0
        self.has_caught_up = False  # whether the last poll passed over work whose commit had failed
        self._consumer = cluster.consumer(group, reset=start, is_member=True)
        self._consumer.subscribe(topics)
        self._max_messages = self._consumer.config["max_poll_records"]
        self._max_seconds = min(BATCH_SECONDS, self._consumer.config["max_poll_interval_ms"] / 4000)
        self._poll_size = min(FIRST_POLL_MESSAGES, self._max_messages)
        self._last_size, self._polled_at = 0, time.monotonic()
        self._since_commit: dict[TopicPartition, int] = {}  # the offset after the last message polled
        self._uncommitted: dict[TopicPartition, int] = {}  # the same, for work that is done and whose commit failed

    def poll(self) -> Messages:
        self._pace()
        parts, self.has_caught_up = [], False
        for partition, polled in bulk.poll(self._consumer, POLL_MS, self._poll_size).items():
            if polled.offsets[0] < (done := self._uncommitted.pop(partition, 0)):  # rejoining went back to the commit
                self._consumer.seek(partition, done)
                self._since_commit[partition], self.has_caught_up = done, True
            else:
                self._since_commit[partition] = int(polled.offsets[-1]) + 1
                parts.append(polled)
        messages = join(parts)
        self._last_size, self._polled_at = len(messages), time.monotonic()
        return messages

    def _pace(self) -> None:
        """Take no more than can be done in time, since the group expels a member that is slow to poll again."""
        load = (time.monotonic() - self._polled_at) / self._max_seconds
        if self._last_size and load > 1:
            self._poll_size = max(1, int(self._last_size / load))
        elif self._last_size == self._poll_size and load < 0.5:
            self._poll_size = min(2 * self._poll_size, self._max_messages)

    def commit(self) -> None:
        """Say that all that was polled is done. If that fails, a partition's next owner only repeats some work."""
        with self.cluster.riding_out_outage():
            try:
                self._consumer.commit(timeout_ms=COMMIT_MS)
                assigned = self._consumer.assignment()
                self._uncommitted = {each: done for each, done in self._uncommitted.items() if each in assigned}
            except REBALANCE as error:
                self._note_failure(error)
            self._since_commit.clear()
            ends = self.cluster.ends(self._consumer.assignment())
            self.lag = sum(max(0, end - self._done(partition)) for partition, end in ends.items())

    def _note_failure(self, error: Exception) -> None:
        if self._since_commit:
            self._uncommitted |= self._since_commit
            self.commits_failed += 1
            log.warning(
                "cannot commit offsets (%s), so another worker may repeat some predictions. The group is rebalancing, "
                "or a batch took longer than max_poll_interval_ms",
                type(error).__name__,
            )

    def done_by_group(self) -> int:
        """About how many messages the group has been through."""
        with self.cluster.riding_out_outage():
            return sum(self._consumer.committed(each, timeout_ms=COMMIT_MS) or 0 for each in self.first_ends)
        return 0

    def has_ended(self) -> bool:
        """Whether the whole group has done all that the topics held when this member started."""
        with self.cluster.riding_out_outage():
            return all(self._done(partition) >= end for partition, end in self.first_ends.items())
        return False

    def _done(self, partition: TopicPartition) -> int:
        # Unlike the admin client, a consumer follows the group's coordinator when that moves to another broker.
        committed = self._consumer.committed(partition, timeout_ms=COMMIT_MS)
        return self.first_offsets.get(partition, 0) if committed is None else committed
