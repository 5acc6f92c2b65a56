"""Predictions and dead letters as messages. A topic cannot be cut back, so a resumed run may repeat some."""

from collections.abc import Iterable

from streamboost.batch import Column, Position, Rejected
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.messages import KEY
from streamboost.kafka.writer import Writer
from streamboost.sinks.text import JsonLines

# A message that only just fitted its own topic must fit here too, with headers, or it would stop every run.
MOST_DATA_BYTES = 900_000
MOST_REASON_CHARACTERS = 2_000


def to_messages(columns: dict[str, Column]) -> list[bytes]:
    """Each row as a JSON object."""
    return JsonLines().lines(columns, list(columns)).splitlines()


class TopicOutput:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.writer = Writer(cluster, topic)

    def open(self, position: Position) -> None:
        """There is nothing to restore."""

    def flush(self) -> Position:
        self.writer.confirm()
        return {}

    def close(self) -> None:
        """The cluster closes its clients."""


class PredictionTopic(TopicOutput):
    """Each prediction has its record's key, and so stays in order with the others of that key."""

    def write(self, columns: dict[str, Column]) -> None:
        keys = list(columns[KEY])
        texts = [None if key is None else key.decode(errors="backslashreplace") for key in keys]
        for value, key in zip(to_messages(columns | {KEY: texts}), keys, strict=True):
            self.writer.send(value, key)


class DeadLetterTopic(TopicOutput):
    """The value is the bad message, unchanged. The headers say where it was and what is wrong."""

    def write(self, rejected: Iterable[Rejected]) -> None:
        for (place, data), reason, _ in rejected:
            headers = {"place": place, "reason": reason[:MOST_REASON_CHARACTERS], "bytes": str(len(data))}
            encoded = [(name, text.encode(errors="backslashreplace")) for name, text in headers.items()]
            self.writer.send(data[:MOST_DATA_BYTES], headers=encoded)
