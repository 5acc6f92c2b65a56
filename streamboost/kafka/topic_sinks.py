"""Sending to topics, with proof of delivery. A topic cannot be cut back, so a resumed run may repeat messages."""

import hashlib
import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np
from kafka import TopicPartition, errors
from kafka.partitioner import DefaultPartitioner
from kafka.producer.future import FutureRecordMetadata

from streamboost.aliases import Column
from streamboost.errors import BrokerError
from streamboost.kafka import bulk
from streamboost.kafka.cluster import Cluster, describe_place
from streamboost.kafka.decoding import KEY
from streamboost.kafka.messages import pack
from streamboost.kernels.wire.records import TIMESTAMP, partition_keys
from streamboost.sinks.arrow import to_json
from streamboost.sinks.journal import SinkPosition
from streamboost.sinks.text_formats import JsonLinesFormat
from streamboost.sources.batch import Rejected

log = logging.getLogger("streamboost")

MAX_UNCONFIRMED = 20_000  # kafka-python's own buffer has no bound
PATIENCE_SECONDS = 30
USUAL_MAX_BYTES = 2**20  # for a topic that does not show its limit
FRAMING_BYTES = 128  # round a key, a value and headers
MIN_BULK = 16  # messages. Fewer are quicker one by one
MAX_REASON_BYTES = 2_000
SMALL_BYTES = 200  # a part of a prediction that is never left out
NOT_JSON = (TypeError, ValueError, OverflowError, RecursionError)


class TopicWriter:
    """All of a sink but `write`. Makes its topic if it is missing, with the broker's defaults and `configs`."""

    def __init__(self, cluster: Cluster, topic: str, configs: Mapping[str, str] | None = None) -> None:
        cluster.create_if_missing(topic, configs)
        self.topic = topic
        self.configs = cluster.configs(topic)
        limit = min(int(self.configs.get("max.message.bytes", USUAL_MAX_BYTES)), cluster.max_request_bytes)
        # For the key, value and headers of one message. Compression can make random bytes a little longer.
        self.max_bytes = limit - limit // 100 - FRAMING_BYTES
        self._producer = cluster.producer(limit)
        self._producer.partitions_for(topic)  # or the first send would ask, perhaps during an outage
        self._n_sent = 0
        self._unconfirmed: deque[tuple[FutureRecordMetadata, int]] = deque()  # with how many were sent before

    def send(self, value: bytes, key: bytes | None = None, **details: object) -> FutureRecordMetadata:
        waiting = self._unconfirmed
        while waiting and (waiting[0][0].is_done or self._n_sent - waiting[0][1] >= MAX_UNCONFIRMED):
            self._confirm_oldest()
        try:
            self._watch(sent := self._producer.send(self.topic, value, key, **details))
        except errors.MessageSizeTooLargeError:
            raise self._too_large() from None
        self._n_sent += 1
        return sent

    def _watch(self, delivery: FutureRecordMetadata) -> None:
        self._unconfirmed.append((delivery, self._n_sent))

    def send_all(self, values: list[bytes], keys: list[bytes | None], timestamps: list[int] | None = None) -> None:
        """Each of the producer's batches begins with a `send`, and is filled in bulk."""
        timestamps = timestamps or [int(time.time() * 1000)] * len(values)
        if len(values) < MIN_BULK or type(self._producer.config["partitioner"]) is not DefaultPartitioner:
            for value, key, timestamp in zip(values, keys, timestamps, strict=True):
                self.send(value, key, timestamp_ms=timestamp)
            return
        messages, partitions = pack(keys, values), np.empty(len(values), np.int64)
        messages.index[:, TIMESTAMP] = timestamps
        partition_keys(messages.data, messages.index, len(self._producer.partitions_for(self.topic)), partitions)
        choices = bulk.open_partitions(self._producer, self.topic)
        partitions[partitions < 0] = np.random.default_rng().choice(choices, np.count_nonzero(partitions < 0))
        order = partitions.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1):
            own, partition, done = messages[rows], int(partitions[rows[0]]), 0
            while done < len(rows):
                row = rows[done]
                sent = self.send(values[row], keys[row], timestamp_ms=timestamps[row], partition=partition)
                count = bulk.follow_up(self._producer, sent, rest, self._watch) if (rest := own[done + 1 :]) else 0
                self._n_sent, done = self._n_sent + count, done + 1 + count

    def open(self, position: SinkPosition) -> None:
        """There is nothing to restore."""

    def close(self) -> None:
        """The cluster closes its clients."""

    def flush(self) -> SinkPosition:
        """Return once the broker holds everything sent. The producer's flush() would hide a failure."""
        while self._unconfirmed:
            self._confirm_oldest()
        return {}

    def _too_large(self) -> BrokerError:
        return BrokerError(
            f"a message is too large for the topic {self.topic!r}: raise its max.message.bytes, "
            "and above 1 MB the Kafka setting max_request_size"
        )

    def _confirm_oldest(self) -> None:
        delivery, _ = self._unconfirmed[0]  # a failure stays in the queue, so that no later call can succeed
        while not delivery.is_done:
            try:
                delivery.get(PATIENCE_SECONDS)
            except errors.KafkaError:
                if not delivery.is_done:
                    log.warning("Still waiting for Kafka to take a message for the topic %r.", self.topic)
        if isinstance(delivery.exception, errors.MessageSizeTooLargeError):
            raise self._too_large()
        if delivery.failed():
            raise BrokerError(f"Kafka refused a message for the topic {self.topic!r}: {delivery.exception}")
        self._unconfirmed.popleft()


def to_messages(columns: dict[str, Column]) -> list[bytes]:
    """Each row as a JSON object."""
    return JsonLinesFormat().lines(columns, list(columns)).splitlines()


class PredictionTopic(TopicWriter):
    """Each prediction has its record's key, and so stays in order with the others of that key."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        super().__init__(cluster, topic)
        # A compacted topic refuses a message without a key, and one that does not show its policy may be compacted.
        self.needs_keys = "compact" in self.configs.get("cleanup.policy", "compact")
        self.shortened = 0

    def write(self, columns: dict[str, Column]) -> None:
        keys = list(columns[KEY])
        columns = columns | {KEY: [None if key is None else key.decode(errors="backslashreplace") for key in keys]}
        if self.needs_keys:
            places = zip(*(columns[f"source_{each}"] for each in ("topic", "partition", "offset")), strict=True)
            keys = [
                describe_place(TopicPartition(topic, number), offset).encode() if key is None else key
                for key, (topic, number, offset) in zip(keys, places, strict=True)
            ]
        try:
            values = to_messages(columns)
        except NOT_JSON:
            values = [b""] * len(keys)
        room, longest_key = self.max_bytes, max(map(len, filter(None, keys)), default=0)
        if values and not (values[0] and max(map(len, values)) + longest_key <= room):
            for row, (value, key) in enumerate(zip(values, keys, strict=True)):
                if not value or len(value) + len(key or b"") > room:
                    cells = {name: column[row : row + 1] for name, column in columns.items()}
                    values[row], keys[row] = self._shorten(cells, key)
        self.send_all(values, keys)

    def _shorten(self, row: dict[str, Column], key: bytes | None) -> tuple[bytes, bytes | None]:
        """Leave out what is no JSON, and then the largest fields until the rest fit. `omitted` names them."""
        room, sizes = self.max_bytes, {name: json_size(name, cell) for name, cell in row.items()}
        if key and len(key) > max(SMALL_BYTES, room - SMALL_BYTES * len(row)):
            key = hashlib.sha256(key).hexdigest().encode()
        room -= len(key or b"")
        omitted: list[str] = []
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sizes[name] <= SMALL_BYTES or sum(sizes.values()) + len(to_json({"omitted": omitted})) <= room:
                break
            omitted.append(name[:40])
            del sizes[name]
        shorter = {name: row[name] for name in sizes}
        if omitted:
            shorter["omitted"] = [omitted]
            self.shortened += 1
            if self.shortened.bit_count() == 1:
                log.warning("left %s out of a prediction that would not fit (%d so far)", omitted, self.shortened)
        return to_messages(shorter)[0], key


def json_size(name: str, cell: Column) -> float:
    try:
        return len(to_messages({name: cell})[0])
    except NOT_JSON:
        return math.inf


class DeadLetterTopic(TopicWriter):
    """The value is the bad message, or as much as fits. The headers say where it was and what is wrong."""

    def write(self, rejected: Iterable[Rejected]) -> None:
        room = self.max_bytes
        for (place, data), reason, _ in rejected:
            key = place.encode()  # which no other letter has, so compaction drops only repeats
            cause = reason.encode(errors="backslashreplace")[: min(MAX_REASON_BYTES, room // 4)]
            headers = {"place": key, "reason": cause.decode(errors="ignore").encode(), "bytes": b"%d" % len(data)}
            used = len(key) + sum(len(name) + len(value) for name, value in headers.items())
            self.send(data[: max(0, room - used)], key, headers=list(headers.items()))
