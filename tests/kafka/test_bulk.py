"""Reading and writing in bulk, against kafka-python's own `poll` and `send`."""

import inspect
import random
import re
from collections import Counter

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.consumer.fetcher import Fetcher
from kafka.record.memory_records import MemoryRecordsBuilder

from scenarios.broker import wait_for
from streamboost.errors import BrokerError
from streamboost.kafka import bulk
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.topic_sinks import TopicWriter
from tests.kafka.helpers import NOON, fetched

CODECS = [None, "gzip", "snappy", "lz4", "zstd"]


def plain(message):
    return message.offset, message.timestamp, message.key, message.value, list(message.headers)


def read(broker, topic, in_bulk, start=0, most=10_000, isolation="read_committed"):
    """The messages of partition 0. After each poll, the position must be past them and before the rest."""
    partition, found, places = TopicPartition(topic, 0), [], []
    with KafkaConsumer(bootstrap_servers=broker.address, isolation_level=isolation, fetch_max_wait_ms=10) as consumer:
        if in_bulk:
            bulk.fetch_in_bulk(consumer)
        consumer.assign([partition])
        consumer.seek(partition, start)
        end = consumer.end_offsets([partition])[partition]
        while consumer.position(partition) < end:
            polled = (bulk.poll(consumer, 50, most) if in_bulk else consumer.poll(50, most)).get(partition, [])
            assert len(polled) <= most
            found += map(plain, polled)
            places.append((consumer.position(partition), len(found)))
    assert all(sum(each[0] < place for each in found) == count for place, count in places)
    return found


def assert_as_polled(broker, topic, **how):
    found = read(broker, topic, True, **how)
    assert found == read(broker, topic, False, **how)
    return found


def varied(count, seed=0):
    draw = random.Random(seed)
    keys = [draw.choice([None, b"", b"k" * 200, draw.randbytes(draw.randrange(9))]) for _ in range(count)]
    values = [b"value " * draw.choice([0, 1, 11, 3000]) for _ in range(count)]
    return values, keys, [NOON + draw.randint(-(10**10), 10**10) for _ in range(count)]


@pytest.mark.parametrize("stamped_by", ["CreateTime", "LogAppendTime"])
def test_every_codec_is_read_as_poll_reads_it(broker, stamped_by, monkeypatch):
    monkeypatch.setattr(bulk, "UNPACKED_BYTES", 100_000)
    topic, (values, keys, times) = broker.topic(configs={"message.timestamp.type": stamped_by}), varied(60)
    values[7], keys[7] = None, b"deleted"
    headers = [[("é", b""), ("trace", b"t" * 300)][: number % 3] for number in range(60)]
    for codec in CODECS:
        broker.send(topic, values, keys, times, headers=headers, compression_type=codec, batch_size=2**17)
    assert len(assert_as_polled(broker, topic)) == 300
    assert len(assert_as_polled(broker, topic, start=65, most=7)) == 235


def test_transactions_and_compaction_are_read_as_poll_reads_them(broker):
    topic, draw, kept = broker.topic(configs={"cleanup.policy": "compact"}), random.Random(0), []
    settings = {"bootstrap_servers": broker.address, "linger_ms": 5, "retry_backoff_ms": 5}
    with (
        KafkaProducer(transactional_id=f"{topic}-1", **settings) as one,
        KafkaProducer(transactional_id=f"{topic}-2", compression_type="lz4", **settings) as other,
    ):
        for producer in one, other:
            producer.init_transactions()
        for fates in (True, False), (False, True), (False, False), (True, True), (True, False):
            for producer in one, other:
                producer.begin_transaction()
            for producer, commits in [*zip((one, other), fates, strict=True)] * 2:
                for _ in range(10):
                    sent = producer.send(topic, value := draw.randbytes(4) * 20, b"%d" % draw.randrange(60))
                    kept += [value] * commits
                sent.get(60)
            for producer, commits in zip((one, other), fates, strict=True):
                (producer.commit_transaction if commits else producer.abort_transaction)()
    wait_for(lambda: broker.count(topic) == 210)
    assert [each[3] for each in assert_as_polled(broker, topic)] == kept
    assert len(assert_as_polled(broker, topic, isolation="read_uncommitted")) == 200
    assert_as_polled(broker, topic, start=55, most=7)

    cleaning = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    broker.admin.alter_configs([ConfigResource("topic", topic, cleaning)])
    wait_for(lambda: broker.send(topic, [b"last"], [b"last"]) or len(read(broker, topic, False, 0)) < len(kept))
    wait_for(lambda: read(broker, topic, True) == read(broker, topic, False), 60)  # the cleaner may not have finished
    wait_for(lambda: read(broker, topic, True, 55, 7) == read(broker, topic, False, 55, 7), 60)


def stored(magic, codec=0):
    builder = MemoryRecordsBuilder(magic, codec, 2**20)
    for number in range(9):
        builder.append(NOON + number, b"key" if number % 2 else None, b"value %d " % number * 9)
    builder.close()
    return bytearray(builder.buffer())


@pytest.mark.parametrize(("magic", "codec"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_the_formats_before_kafka_0_11_are_read(magic, codec):
    expected = fetched(data := stored(magic, codec), Fetcher.PartitionRecords).take()
    (messages,) = fetched(data).take(100)
    assert list(map(plain, messages)) == [plain(each._replace(timestamp=each.timestamp or -1)) for each in expected]


def test_a_damaged_batch_is_never_passed_over():
    (data := stored(2))[-3] ^= 1
    part = fetched(data + stored(2))
    for _ in range(2):
        with pytest.raises(errors.CorruptRecordError, match="t partition 0"):
            part.take(100)


def test_without_checksums_no_damage_leads_outside_the_batch():
    refused = 0
    for at in range(57, len(stored(2))):
        for wrong in 0, 0x7E, 0xFF:
            (data := stored(2))[at] = wrong
            try:
                (messages,) = fetched(data, check_crcs=False).take(100)
                assert (messages.index[:, 0:6:2] + messages.index[:, 1:6:2]).max() <= len(messages.data)
            except errors.CorruptRecordError:
                refused += 1
    assert refused > 50


def test_the_client_still_asks_only_what_a_fetched_partition_answers():
    source = inspect.getsource(Fetcher).partition("class PartitionRecords")[0]
    asked = set(re.findall(r"\b(?:part|_?(?:next_)?partition_records|parsed_records)\.(\w+)", source))
    assert asked == {"topic_partition", "next_fetch_offset", "leader_epoch", "bytes_read", "take", "drain"}
    assert source.count("self.PartitionRecords(") == 1


def by_partition(broker, topic):
    return sorted((each.partition, each.offset, each.timestamp, each.key, each.value) for each in broker.read(topic))


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_what_is_written_in_bulk_is_what_send_writes(broker, codec, monkeypatch):
    ours, theirs, (values, keys, times) = broker.topic(3), broker.topic(3), varied(400)
    keys, sends = [b"" if key is None else key for key in keys], []
    broker.send(theirs, values, keys, times)
    with Cluster(broker.address, {"compression_type": codec, "linger_ms": 50}) as cluster:
        writer = TopicWriter(cluster, ours)
        monkeypatch.setattr(writer, "send", lambda *a, send=writer.send, **k: sends.append(a) or send(*a, **k))
        for part in slice(0, 200), slice(200, 203), slice(203, 400):
            writer.send_all(values[part], keys[part], times[part])
        writer.flush()
    assert by_partition(broker, ours) == by_partition(broker, theirs) and len(sends) < 100


def test_messages_without_keys_are_spread_over_the_partitions(broker, cluster):
    writer = TopicWriter(cluster, broker.topic(3))
    writer.send_all([b"x"] * 900, [None] * 900)
    writer.flush()
    counts = Counter((each.partition, each.key) for each in broker.read(writer.topic))
    assert counts.total() == 900 and min(counts[partition, None] for partition in range(3)) > 200


def test_a_batch_whose_answer_is_lost_is_sent_again_and_kept_once(broker, cluster, monkeypatch):
    writer, values, lost = TopicWriter(cluster, broker.topic()), [b"%d" % each for each in range(3000)], []
    sender = writer._producer._sender

    def lose_some(node, sent_at, batches, response, handle=sender._handle_produce_response):
        if any(batch.attempts for batch in batches):
            return handle(node, sent_at, batches, response)
        lost.extend(batch.record_count for batch in batches)
        return sender._failed_produce(batches, node, errors.KafkaConnectionError())

    monkeypatch.setattr(sender, "_handle_produce_response", lose_some)
    for start in range(0, 3000, 1000):
        writer.send_all(values[start : start + 1000], [None] * 1000)
        writer.flush()
    assert sum(lost) == 3000 and [each.value for each in broker.read(writer.topic)] == values


@pytest.mark.parametrize("last", [b"fits", b"x" * 3000])
def test_each_part_of_a_batch_that_the_client_splits_is_confirmed(broker, cluster, monkeypatch, last):
    monkeypatch.setattr(cluster, "configs", lambda topic: {})  # as for a user who may not see the limit
    writer = TopicWriter(cluster, broker.topic(configs={"max.message.bytes": "2000"}))
    writer.send_all(values := [*(b"%100d" % each for each in range(99)), last], [None] * 100)
    if len(last) > 2000:
        with pytest.raises(BrokerError, match="too large"):
            writer.flush()
    else:
        writer.flush()
        assert broker.count(writer.topic) == 100 and [each.value for each in broker.read(writer.topic)] == values
