"""A learner's view of its topics: every partition, from offsets that it keeps itself, in timestamp order."""

import logging
import time
from collections.abc import Collection, Sequence
from typing import Any

from kafka import TopicPartition, errors
from kafka.consumer.fetcher import ConsumerRecord

from streamboost.errors import BrokerError
from streamboost.kafka.cluster import EARLIEST, LATEST, Cluster, describe_place
from streamboost.kafka.merge import Lane, take_oldest
from streamboost.kafka.offsets import resume_offsets

log = logging.getLogger("streamboost")

POLL_MS = 100
LANE_MESSAGES = 4_000  # how many may wait in a lane before its partition is paused
SURVEY_SECONDS = 1.0  # between looks for new partitions, new ends and remade topics
MISSING_SECONDS = 10.0  # a broker that has just started may not know a topic yet


class Reader:
    """`places` maps each topic to {"id": its id, "offsets": the next offset of each partition}."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        places: dict[str, Any],
        start: int = EARLIEST,
        accept_loss: bool = False,
        until_end: bool = False,
    ) -> None:
        self.cluster, self.topics, self.accept_loss, self.until_end = cluster, topics, accept_loss, until_end
        self.start = start
        self._consumer = cluster.consumer()
        self._lanes: dict[TopicPartition, Lane] = {}
        self._surveyed = self._all_found = time.monotonic()
        begun = {
            name: {
                "id": topic.id,
                "offsets": [at for _, at in sorted(cluster.offsets(topic.partitions, start).items())],
            }
            for name, topic in cluster.require(topics).items()
            if name not in places
        }
        self._seek(places | begun)

    @property
    def places(self) -> dict[str, Any]:
        places: dict[str, Any] = {name: {"id": topic.id, "offsets": []} for name, topic in self._found.items()}
        for partition, lane in self._lanes.items():
            places[partition.topic]["offsets"].append(lane.offset)
        return places

    @property
    def lag(self) -> int:
        """Messages behind an open transaction count too."""
        return sum(max(0, self._ends[partition] - lane.offset) for partition, lane in self._lanes.items())

    def poll(self) -> list[ConsumerRecord]:
        """The next messages, or none after a short wait."""
        if time.monotonic() - self._surveyed > SURVEY_SECONDS:
            self._survey()
        try:
            self._fetch()
        except errors.OffsetOutOfRangeError:
            self._survey(lost=True)
        except errors.LogTruncationError as error:
            if not self.accept_loss:
                raise BrokerError(f"the broker lost messages that were read ({error}). Pass --accept-loss") from None
            for partition, diverged in error.divergent_offsets.items():
                lane = self._lanes[partition]
                self._jump(lane, min(lane.offset, diverged.offset if diverged else lane.end))
        return take_oldest(list(self._lanes.values()))

    def shed(self, max_lag: int, topics: Collection[str]) -> int:
        """Jump over the oldest messages of `topics` if they lag by more than `max_lag`, and count them."""
        lanes = [lane for lane in self._lanes.values() if lane.partition.topic in topics]
        lag = sum(lane.lag for lane in lanes)
        if lag <= max_lag:
            return 0
        for lane in lanes:
            if lane.lag:  # halfway, so that jumps are rare
                self._jump(lane, lane.end - lane.lag * max_lag // (2 * lag))
        return lag - sum(lane.lag for lane in lanes)

    def _jump(self, lane: Lane, offset: int) -> None:
        lane.messages.clear()
        lane.fetched = offset
        self._consumer.seek(lane.partition, offset)

    def _seek(self, places: dict[str, Any]) -> None:
        found = self.cluster.require(self.topics)
        offsets: dict[TopicPartition, int] = {}
        for name in self.topics:
            resumed = resume_offsets(self.cluster, found[name], places[name], self.accept_loss, self.start)
            offsets |= sorted(resumed.items())
        readable, self._ends = self.cluster.offsets(offsets, LATEST), self.cluster.ends(offsets)
        if self.until_end:
            warn_of_open_transactions(readable, self._ends)
        # In a run without end, an open transaction must not hold back the other partitions.
        ends = self._ends if self.until_end else readable
        self._found = found
        self._lanes = {partition: Lane(partition, offset, ends[partition]) for partition, offset in offsets.items()}
        self._consumer.assign(list(offsets))
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)

    def _fetch(self) -> None:
        for partition, lane in self._lanes.items():
            is_full = len(lane.messages) >= LANE_MESSAGES or (self.until_end and lane.fetched >= lane.end)
            (self._consumer.pause if is_full else self._consumer.resume)(partition)
        for partition, messages in self._consumer.poll(POLL_MS).items():
            self._lanes[partition].messages += messages
            self._lanes[partition].fetched = messages[-1].offset + 1
        for partition, lane in self._lanes.items():
            if lane.awaited:  # transactions and compaction leave offsets that no message has
                lane.fetched = self._consumer.position(partition, timeout_ms=0)

    def _survey(self, lost: bool = False) -> None:
        with self.cluster.riding_out_outage():
            self._follow_topics(lost)
        if self.cluster.is_away:
            self._all_found = time.monotonic()
        self._surveyed = time.monotonic()

    def _follow_topics(self, lost: bool) -> None:
        found = self.cluster.find(self.topics)
        if missing := [name for name in self.topics if name not in found]:
            if time.monotonic() - self._all_found > MISSING_SECONDS:
                raise BrokerError(f"the topic {missing[0]!r} was deleted from Kafka at {self.cluster.servers}")
            return
        self._all_found = time.monotonic()
        if lost or found != self._found:
            self._seek(self.places)
        elif not self.until_end:
            for partition, end in self.cluster.offsets(self._lanes, LATEST).items():
                self._lanes[partition].end = end
            self._ends = self.cluster.ends(self._lanes)


def warn_of_open_transactions(readable: dict[TopicPartition, int], ends: dict[TopicPartition, int]) -> None:
    for partition, offset in readable.items():
        if offset < ends[partition]:
            log.warning("a transaction is open at %s; --until-end will wait for it", describe_place(partition, offset))
