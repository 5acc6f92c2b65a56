"""Kafka messages as a batch of records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from streamboost.kafka.cluster import describe_place
from streamboost.kafka.merge import timestamps
from streamboost.sources.batch import Batch, Origin, Rejected
from streamboost.sources.json_records import Parsed, parse_messages, to_columns, too_sparse
from streamboost.sources.options import too_long
from streamboost.sources.user_function import UserFunction

Deserializer = Callable[[bytes], dict[str, Any]]
KEY = "source_key"


class Decoder:
    def __init__(self, deserializer: Deserializer | None, max_bytes: int, labels_topic: str | None = None) -> None:
        self.max_bytes, self.labels_topic = max_bytes, labels_topic
        self.deserializer = deserializer and UserFunction(lambda data: dict(deserializer(data)), "deserializer")

    def batches(self, messages: Sequence[ConsumerRecord]) -> list[tuple[Batch, int]]:
        """Usually one batch, without a position, and how many messages it covers. Tombstones hold no record."""
        present = [message for message in messages if message.value is not None]
        records, kept, rejected = self._parse(present)
        if too_sparse(records):
            half = len(messages) // 2
            return self.batches(messages[:half]) + self.batches(messages[half:])
        rows = [present[index] for index in kept]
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

    def _parse(self, messages: Sequence[ConsumerRecord]) -> Parsed:
        if self.deserializer is None:
            values = [message.value for message in messages]
            return parse_messages(values, lambda index: origin(messages[index]).place, self.max_bytes)
        short = [index for index, message in enumerate(messages) if len(message.value) <= self.max_bytes]
        records, errors = self.deserializer.map([messages[index].value for index in short])
        reasons = {short[at]: f"cannot deserialize: {error!r}" for at, error in errors.items()}
        parsed = Parsed(records, [], [])
        for index, message in enumerate(messages):
            if reason := too_long(self.max_bytes) if len(message.value) > self.max_bytes else reasons.get(index):
                parsed.rejected.append(Rejected(origin(message), reason, len(parsed.kept)))
            else:
                parsed.kept.append(index)
        return parsed


def origin(message: ConsumerRecord) -> Origin:
    return Origin(describe_place(TopicPartition(message.topic, message.partition), message.offset), message.value)
