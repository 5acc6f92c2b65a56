"""Sending to one topic, with proof of delivery."""

import logging
from collections import deque
from collections.abc import Mapping
from typing import Any

from kafka import errors

from streamboost.errors import BrokerError
from streamboost.kafka.cluster import Cluster

log = logging.getLogger("streamboost")

MOST_UNCONFIRMED = 20_000  # kafka-python's own buffer has no bound
PATIENCE_SECONDS = 30
USUAL_MAX_BYTES = 2**20  # for a topic that does not show its limit
FRAMING_BYTES = 128  # round a key, a value and headers


class Writer:
    """Makes its topic if it is missing, with the broker's defaults and `configs`."""

    def __init__(self, cluster: Cluster, topic: str, configs: Mapping[str, str] | None = None) -> None:
        cluster.create_if_missing(topic, configs)
        self.topic = topic
        self.configs = cluster.configs(topic)
        limit = min(int(self.configs.get("max.message.bytes", USUAL_MAX_BYTES)), cluster.max_request_bytes)
        # For the key, value and headers of one message. Compression can make random bytes a little longer.
        self.max_bytes = limit - limit // 100 - FRAMING_BYTES
        self._producer = cluster.producer(limit)
        self._producer.partitions_for(topic)  # or the first send would ask, perhaps during an outage
        self._unconfirmed: deque[Any] = deque()

    def send(self, value: bytes, key: bytes | None = None, **details: Any) -> None:
        self._unconfirmed.append(self._producer.send(self.topic, value, key, **details))
        while self._unconfirmed and (self._unconfirmed[0].is_done or len(self._unconfirmed) > MOST_UNCONFIRMED):
            self._confirm_oldest()

    def confirm(self) -> None:
        """Return once the broker holds everything sent. The producer's flush() would hide a failure."""
        while self._unconfirmed:
            self._confirm_oldest()

    def _confirm_oldest(self) -> None:
        delivery = self._unconfirmed[0]  # a failure stays in the queue, so that no later call can succeed
        while not delivery.is_done:
            try:
                delivery.get(PATIENCE_SECONDS)
            except errors.KafkaError:
                if not delivery.is_done:
                    log.warning("Still waiting for Kafka to take a message for the topic %r.", self.topic)
        if isinstance(delivery.exception, errors.MessageSizeTooLargeError):
            raise BrokerError(f"a message is too large for the topic {self.topic!r}: raise its max.message.bytes")
        if delivery.failed():
            raise BrokerError(f"Kafka refused a message for the topic {self.topic!r}: {delivery.exception}")
        self._unconfirmed.popleft()
