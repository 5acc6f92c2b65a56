"""Kafka messages as a batch of records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from streamboost.kafka.cluster import describe_place
from streamboost.kafka.merge import timestamps
from streamboost.sources.batch import Batch, Origin, Rejected
from streamboost.sources.file_options import too_long
from streamboost.sources.json_records import parse_messages, to_columns, too_sparse
from streamboost.sources.user_function import UserFunction

Deserializer = Callable[[bytes], dict[str, Any]]
KEY = "source_key"


class MessageDecoder:
    def __init__(self, deserializer: Deserializer | None, max_bytes: int, labels_topic: str | None = None) -> None:
        self.max_bytes, self.labels_topic = max_bytes, labels_topic
        self.deserializer: UserFunction[bytes, dict[str, Any]] | None = None
        if deserializer:
            self.deserializer = UserFunction(lambda data: dict(deserializer(data)), "deserializer")

    def batches(self, messages: Sequence[ConsumerRecord]) -> list[tuple[Batch, int]]:
        """Usually one batch, without a position, and how many messages it covers. Tombstones hold no record."""
        present = [message for message in messages if message.value is not None]
        records, reasons = self._parse([message.value for message in present])
        if too_sparse(records):
            half = len(messages) // 2
            return self.batches(messages[:half]) + self.batches(messages[half:])
        rows = [message for index, message in enumerate(present) if index not in reasons]
        rejected = [Rejected(origin(present[at]), reasons[at], at - n) for n, at in enumerate(sorted(reasons))]
        batch = Batch(to_columns(records), len(rows), lambda row: origin(rows[row]), {}, rejected)
        batch.times = timestamps(rows)
        if self.labels_topic:
            batch.is_label = np.array([message.topic == self.labels_topic for message in rows], np.bool_)
        batch.carried = {
            KEY: [message.key for message in rows],
            "source_topic": [message.topic for message in rows],
            "source_partition": [message.partition for message in rows],
            "source_offset": [message.offset for message in rows],
        }
        return [(batch, len(messages))]

    def _parse(self, values: list[bytes]) -> tuple[list[dict[str, Any]], dict[int, str]]:
        if self.deserializer is None:
            return parse_messages(values, self.max_bytes)
        reasons = {index: too_long(self.max_bytes) for index, value in enumerate(values) if len(value) > self.max_bytes}
        short = [index for index in range(len(values)) if index not in reasons]
        records, errors = self.deserializer.map([values[index] for index in short])
        return records, reasons | {short[at]: f"cannot deserialize: {error!r}" for at, error in errors.items()}


def origin(message: ConsumerRecord) -> Origin:
    return Origin(describe_place(TopicPartition(message.topic, message.partition), message.offset), message.value)
