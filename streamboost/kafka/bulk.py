"""The only code that reaches into kafka-python, whose public calls make several objects for each message.

It reads and writes the records inside a batch. Connections, groups, fetch sessions, epochs, sequence numbers,
retries, checksums and codecs all stay the client's. `tests/kafka/test_bulk.py` fails if what is used here changes.
"""

from collections import deque
from collections.abc import Callable
from typing import Protocol

import numpy as np
from kafka import IsolationLevel, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.producer.future import FutureRecordMetadata
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatch
from kafka.record.memory_records import MemoryRecords

from streamboost.kafka.messages import NO_MESSAGES, Messages, join
from streamboost.kernels.wire.records import EPOCH, N_COLUMNS, OFFSET, index_records, write_records

Watch = Callable[[FutureRecordMetadata], None]


class AbortedTransaction(Protocol):
    producer_id: int
    first_offset: int


UNPACKED_BYTES = 2**22  # of a fetch at one time, since it may have been compressed a thousandfold


def fetch_in_bulk(consumer: KafkaConsumer) -> None:
    """From now on, it must be read with `poll` below."""
    consumer._fetcher.PartitionRecords = FetchedPartition


def poll(
    consumer: KafkaConsumer, milliseconds: float, max_messages: int | None = None
) -> dict[TopicPartition, Messages]:
    return {partition: join(parts) for partition, parts in consumer.poll(milliseconds, max_messages).items()}


class Taken(list[Messages]):
    """The client passes on its items, and counts its length against `max_poll_records`."""

    length = 0

    def __len__(self) -> int:
        return self.length


class FetchedPartition:
    """One partition's share of a fetch, in place of `Fetcher.PartitionRecords`.

    Unlike that, it passes over a transaction's marker that compaction has emptied.
    """

    def __init__(
        self,
        fetch_offset: int,
        partition: TopicPartition,
        batches: MemoryRecords,
        check_crcs: bool,
        isolation_level: int,
        aborted_transactions: list[AbortedTransaction] | None,
        on_drain: Callable[["FetchedPartition"], None],
        **_: object,
    ) -> None:
        # The client reads these four.
        self.topic_partition, self.next_fetch_offset = partition, fetch_offset
        self.leader_epoch, self.bytes_read = -1, 0
        self._check_crcs, self._on_drain, self._is_drained = check_crcs, on_drain, False
        aborted = aborted_transactions if isolation_level == IsolationLevel.READ_COMMITTED else None
        self._aborted = deque(sorted((each.first_offset, each.producer_id) for each in aborted or ()))
        self._aborting: set[int] = set()  # the producers whose batches are aborted until their marker
        self._batches, self._unread = batches, NO_MESSAGES
        self._error: Exception | None = None
        self._end: tuple[int, int] | None = None  # the offset after the batches that were unpacked, and their epoch

    def __bool__(self) -> bool:
        return not self._is_drained

    def drain(self) -> None:
        if self:
            self._is_drained = True
            self._on_drain(self)

    def take(self, max_messages: int) -> list[Messages]:
        if self._error:  # it must not go on with the batches after a damaged one
            raise self._error
        try:
            self._unread = self._unread or self._unpack()
        except Exception as error:
            self._error = error
            raise
        taken, self._unread = self._unread[:max_messages], self._unread[max_messages:]
        if self._unread:
            self.next_fetch_offset, self.leader_epoch = int(taken.offsets[-1]) + 1, int(taken.index[-1, EPOCH])
        elif self._end:  # markers and compaction leave offsets that no message has
            self.next_fetch_offset, self.leader_epoch = max(self._end[0], self.next_fetch_offset), self._end[1]
        if not (self._unread or self._batches.has_next()):
            self.drain()
        result = Taken([taken] if taken else [])
        result.length = max_messages if taken and self else len(taken)  # if more is left, that is for the next poll
        return result

    def _unpack(self) -> Messages:
        """The next batches. The first may begin before the offset that was asked for."""
        bodies, rows, size = [], [], 0
        for batch in self._batches:
            if self._check_crcs and not batch.validate_crc():
                raise self._damage("fails its checksum")
            if batch.magic < 2:
                batch = upgraded(batch)
            self._end = batch.next_offset, batch.leader_epoch
            if self._is_delivered(batch):
                iter(batch)  # which decompresses it
                bodies.append(body := memoryview(batch._buffer)[batch._pos :])
                time = (batch.max_timestamp, 0) if batch.timestamp_type else (batch.first_timestamp, 1)
                rows.append((len(body), batch.records_count, batch.base_offset, *time, batch.leader_epoch))
                if not 0 <= batch.records_count <= len(body):
                    raise self._damage("is malformed")
                if (size := size + len(body)) > UNPACKED_BYTES:
                    break
        data, batches = np.frombuffer(bytearray().join(bodies), np.uint8), np.array(rows, np.int64).reshape(-1, 6)
        index = np.zeros((batches[:, 1].sum(), N_COLUMNS), np.int64)
        if size and not index_records(data, batches, index):
            raise self._damage("is malformed")
        self.bytes_read += size
        return Messages(data, index[index[:, OFFSET].searchsorted(self.next_fetch_offset) :], [self.topic_partition])

    def _is_delivered(self, batch: DefaultRecordBatch) -> bool:
        while self._aborted and self._aborted[0][0] <= batch.last_offset:
            self._aborting.add(self._aborted.popleft()[1])
        if not batch.is_control_batch:
            return not (self._aborting and batch.is_transactional and batch.producer_id in self._aborting)
        if any(marker.abort for marker in batch):
            self._aborting.discard(batch.producer_id)
        return False

    def _damage(self, fault: str) -> Exception:
        topic, number = self.topic_partition
        return errors.CorruptRecordError(
            f"a batch of {topic} partition {number} from offset {self.next_fetch_offset} on {fault}"
        )


def upgraded(old: LegacyRecordBatch) -> DefaultRecordBatch:
    """A batch in a format from before Kafka 0.11, which an old log may still hold."""
    records = list(old)
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**31)
    for each in records:
        timestamp = -1 if each.timestamp is None else each.timestamp
        builder.append(each.offset - records[0].offset, timestamp, each.key, each.value, [])
    data = builder.build()
    data[:8], data[12:16] = records[0].offset.to_bytes(8), b"\xff" * 4  # the base offset, and no leader's epoch
    return DefaultRecordBatch(data)


def open_partitions(producer: KafkaProducer, topic: str) -> list[int]:
    """Those among which the client chooses for a message without a key: the ones with a leader, if any have."""
    return list(producer._metadata.available_partitions_for_topic(topic) or producer.partitions_for(topic))


def follow_up(producer: KafkaProducer, sent: FutureRecordMetadata, messages: Messages, watch: Watch) -> int:
    """Put the first `messages` behind the one just `sent`, if its batch is still open. Returns how many fitted.

    They share its fate. If the broker makes the client split the batch, `watch` gets a future for each before that.
    """
    partition, accumulator = sent._produce_future.topic_partition, producer._accumulator
    with accumulator._tp_lock(partition):  # which the sender's thread takes to close a batch
        batch = queue[-1] if (queue := accumulator._batches.get(partition)) else None
        if not (batch and batch.produce_future is sent._produce_future):
            return 0
        if not isinstance(builder := batch.records._builder, DefaultRecordBatchBuilder):  # closed, or an old format
            return 0
        written = np.empty(max(0, builder._batch_size - builder.size()), np.uint8)
        first, timestamp = batch.record_count, builder._first_timestamp
        count, size = write_records(messages.data, messages.index, first, timestamp, written)
        if count:
            builder._buffer += written[:size].data
            builder._num_records = batch.records._next_offset = first + count
            builder._last_offset = first + count - 1
            builder._max_timestamp = max(builder._max_timestamp, int(messages.timestamps[:count].max()))
            batch._record_futures = LazyFutures([*batch._record_futures, *[None] * count], batch.produce_future, watch)
        return count


class LazyFutures(list[FutureRecordMetadata | None]):
    """A batch has a future for each message, but looks at them only when it is split."""

    def __init__(self, futures: list[FutureRecordMetadata | None], of_batch: object, watch: Watch) -> None:
        super().__init__(futures)
        self.of_batch, self.watch = of_batch, watch

    def __getitem__(self, row: int) -> FutureRecordMetadata:  # type: ignore[override]
        if (future := super().__getitem__(row)) is None:
            self.watch(future := FutureRecordMetadata(self.of_batch, row, None, None, -1, -1, -1))
        return future
