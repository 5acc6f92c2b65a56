"""Topics as a learner's source: every partition, from offsets that it keeps itself, in timestamp order."""

import logging
import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from kafka import TopicPartition, errors

from streamboost.errors import BrokerError
from streamboost.kafka import bulk
from streamboost.kafka.cluster import EARLIEST, LATEST, Cluster, describe_place
from streamboost.kafka.decoding import MessageDecoder
from streamboost.kafka.merge import PartitionBuffer, deferred, take_in_turn
from streamboost.kafka.messages import NO_MESSAGES, Messages
from streamboost.kafka.offsets import resume_offsets
from streamboost.sources.batch import Batch, Position, TopicOffsets

log = logging.getLogger("streamboost")

# Its keys in a position. Those of files are left as they are.
OFFSETS: Final = "kafka"
SKIPPED: Final = "kafka_skipped"
POLL_MS = 100
MAX_BUFFERED = 4_000  # how many may wait in a buffer before its partition is paused
REFRESH_SECONDS = 1.0  # between looks for new partitions, new ends and remade topics
MISSING_SECONDS = 10.0  # a broker that has just started may not know a topic yet


class TopicReader:
    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        saved: dict[str, TopicOffsets],
        start: int = EARLIEST,
        accept_loss: bool = False,
        until_end: bool = False,
    ) -> None:
        self.cluster, self.topics, self.accept_loss, self.until_end = cluster, topics, accept_loss, until_end
        self.start, self.deferred = start, set[TopicPartition]()
        self._consumer = cluster.consumer()
        self._buffers: dict[TopicPartition, PartitionBuffer] = {}
        self._refreshed = self._all_found = time.monotonic()
        self._seek(saved)

    @property
    def offsets(self) -> dict[str, TopicOffsets]:
        saved = {name: TopicOffsets(id=topic.id, offsets=[]) for name, topic in self._found.items()}
        for partition, buffer in self._buffers.items():
            saved[partition.topic]["offsets"].append(buffer.offset)
        return saved

    @property
    def lag(self) -> int:
        """Messages behind an open transaction count too."""
        return sum(max(0, self._ends[partition] - buffer.offset) for partition, buffer in self._buffers.items())

    def poll(self, labels_topic: str | None = None) -> Messages:
        """The next messages, or none after a short wait."""
        if time.monotonic() - self._refreshed > REFRESH_SECONDS:
            self._refresh()
        try:
            self._fetch()
        except errors.OffsetOutOfRangeError:
            self._refresh(lost=True)
        except errors.LogTruncationError as error:
            if not self.accept_loss:
                raise BrokerError(f"the broker lost messages that were read ({error}). Pass --accept-loss") from None
            for partition, diverged in error.divergent_offsets.items():
                buffer = self._buffers[partition]
                self._jump(buffer, min(buffer.offset, diverged.offset if diverged else buffer.end))
        self.deferred = deferred(buffers := list(self._buffers.values()), labels_topic)
        return take_in_turn(buffers, self.deferred)

    def shed(self, max_lag: int, topics: Collection[str]) -> int:
        """Jump over the oldest messages of `topics` if they lag by more than `max_lag`, and count them."""
        buffers = [buffer for buffer in self._buffers.values() if buffer.partition.topic in topics]
        lag = sum(buffer.lag for buffer in buffers)
        if lag <= max_lag:
            return 0
        for buffer in buffers:
            if buffer.lag:  # halfway, so that jumps are rare
                self._jump(buffer, buffer.end - buffer.lag * max_lag // (2 * lag))
        return lag - sum(buffer.lag for buffer in buffers)

    def _jump(self, buffer: PartitionBuffer, offset: int) -> None:
        buffer.jump(offset)
        self._consumer.seek(buffer.partition, offset)

    def _seek(self, saved: dict[str, TopicOffsets]) -> None:
        found = self.cluster.require(self.topics)
        offsets: dict[TopicPartition, int] = {}
        for name in self.topics:
            resumed = resume_offsets(self.cluster, found[name], saved.get(name), self.accept_loss, self.start)
            offsets |= sorted(resumed.items())
        readable, self._ends = self.cluster.offsets(offsets, LATEST), self.cluster.ends(offsets)
        if self.until_end:
            warn_of_open_transactions(readable, self._ends)
        # In a run without end, an open transaction must not hold back the other partitions.
        ends = self._ends if self.until_end else readable
        self._found = found
        self._buffers = {
            partition: PartitionBuffer(partition, offset, ends[partition]) for partition, offset in offsets.items()
        }
        self._consumer.assign(list(offsets))
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)

    def _fetch(self) -> None:
        for partition, buffer in self._buffers.items():
            is_full = buffer.size >= MAX_BUFFERED or (self.until_end and buffer.fetched >= buffer.end)
            (self._consumer.pause if is_full else self._consumer.resume)(partition)
        for partition, messages in bulk.poll(self._consumer, POLL_MS).items():
            self._buffers[partition].add(messages)
        for partition, buffer in self._buffers.items():
            if buffer.awaited:  # transactions and compaction leave offsets that no message has
                buffer.fetched = self._consumer.position(partition, timeout_ms=0)

    def _refresh(self, lost: bool = False) -> None:
        with self.cluster.riding_out_outage():
            self._follow_topics(lost)
        if self.cluster.is_away:
            self._all_found = time.monotonic()
        self._refreshed = time.monotonic()

    def _follow_topics(self, lost: bool) -> None:
        found = self.cluster.find(self.topics)
        if missing := [name for name in self.topics if name not in found]:
            if time.monotonic() - self._all_found > MISSING_SECONDS:
                raise BrokerError(f"the topic {missing[0]!r} was deleted from Kafka at {self.cluster.servers}")
            return
        self._all_found = time.monotonic()
        if lost or found != self._found:
            self._seek(self.offsets)
        elif not self.until_end:
            for partition, end in self.cluster.offsets(self._buffers, LATEST).items():
                self._buffers[partition].end = end
            self._ends = self.cluster.ends(self._buffers)


def warn_of_open_transactions(readable: dict[TopicPartition, int], ends: dict[TopicPartition, int]) -> None:
    for partition, offset in readable.items():
        if offset < ends[partition]:
            log.warning("a transaction is open at %s; --until-end will wait for it", describe_place(partition, offset))


@dataclass
class TopicSource:
    cluster: Cluster
    topics: Sequence[str]  # of two messages with one timestamp, that of the earlier topic comes first
    decoder: MessageDecoder
    start: int = EARLIEST
    accept_loss: bool = False
    until_end: bool = False
    period_to_skip: range = range(0)
    max_lag: int | None = None
    topics_to_sample: Collection[str] = ()
    reader: TopicReader | None = None
    skipped: int = 0
    share_done = None

    def read(self, position: Position) -> Iterator[Batch]:
        saved, self.skipped = position.get(OFFSETS, {}), position.get(SKIPPED, 0)
        self.reader = reader = TopicReader(
            self.cluster, self.topics, saved, self.start, self.accept_loss, self.until_end
        )
        log.info(
            "reading %s from %s: %d messages are waiting", ", ".join(self.topics), self.cluster.servers, reader.lag
        )
        messages = NO_MESSAGES  # the first batch is empty, and says where the run starts
        while True:
            done = 0
            for batch, covered in self.decoder.batches(messages):
                done += covered
                if reader.deferred and batch.is_label is not None and batch.times is not None:
                    batch.times[batch.is_label] = math.nan  # so that they wait for their records however long it takes
                offsets = saved | reader.offsets
                for (topic, number), unread in messages[done:].first_offsets().items():
                    offsets[topic]["offsets"][number] = unread
                batch.position = position | {OFFSETS: offsets, SKIPPED: self.skipped}
                yield batch
            if self.until_end and not reader.lag:
                return
            if self.max_lag:
                self.skipped += reader.shed(self.max_lag, self.topics_to_sample)
            messages = polled = reader.poll(self.decoder.labels_topic)
            if period := self.period_to_skip:
                messages = polled[(polled.timestamps < period.start) | (polled.timestamps >= period.stop)]
                self.skipped += len(polled) - len(messages)
