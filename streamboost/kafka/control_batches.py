"""Mends kafka-python's reading of a transaction marker that compaction has emptied."""

from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import Fetcher


class PartitionRecords(Fetcher.PartitionRecords):
    def _contains_abort_marker(self, batch: Any) -> bool:
        """The log cleaner keeps a producer's last batch with no record in it. kafka-python would ask for the first."""
        return batch.records_count > 0 and super()._contains_abort_marker(batch)


def skip_empty_control_batches(consumer: KafkaConsumer) -> None:
    consumer._fetcher.PartitionRecords = PartitionRecords
