"""Topics as a source for the run loop."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kafka.consumer.fetcher import ConsumerRecord

from streamboost.kafka.cluster import EARLIEST, Cluster
from streamboost.kafka.messages import Decoder
from streamboost.kafka.reader import Reader
from streamboost.sources.batch import Batch, Position

log = logging.getLogger("streamboost")

PLACES, SKIPPED = "kafka", "kafka_skipped"  # its keys in a position. Those of files are left as they are.


@dataclass
class TopicSource:
    cluster: Cluster
    topics: Sequence[str]  # of two messages with one timestamp, that of the earlier topic comes first
    decoder: Decoder
    start: int = EARLIEST
    accept_loss: bool = False
    until_end: bool = False
    period_to_skip: range = range(0)
    max_lag: int | None = None
    topics_to_sample: Collection[str] = ()
    reader: Reader | None = None
    skipped: int = 0

    def read(self, position: Position) -> Iterator[Batch]:
        saved, self.skipped = position.get(PLACES, {}), position.get(SKIPPED, 0)
        self.reader = reader = Reader(self.cluster, self.topics, saved, self.start, self.accept_loss, self.until_end)
        log.info(
            "reading %s from %s: %d messages are waiting", ", ".join(self.topics), self.cluster.servers, reader.lag
        )
        messages: list[ConsumerRecord] = []  # the first batch is empty, and says where the run starts
        while True:
            done = 0
            for batch, covered in self.decoder.batches(messages):
                done += covered
                places = saved | rewound(reader.places, messages[done:])
                batch.position = position | {PLACES: places, SKIPPED: self.skipped}
                yield batch
            if self.until_end and not reader.lag:
                return
            if self.max_lag:
                self.skipped += reader.shed(self.max_lag, self.topics_to_sample)
            messages = self._outside_period(reader.poll())

    def _outside_period(self, messages: list[ConsumerRecord]) -> list[ConsumerRecord]:
        if not self.period_to_skip:
            return messages
        kept = [message for message in messages if message.timestamp not in self.period_to_skip]
        self.skipped += len(messages) - len(kept)
        return kept


def rewound(places: dict[str, Any], unread: Sequence[ConsumerRecord]) -> dict[str, Any]:
    for message in reversed(unread):
        places[message.topic]["offsets"][message.partition] = message.offset
    return places
