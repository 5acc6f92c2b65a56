import numpy as np
import pytest
from kafka import KafkaProducer, TopicPartition

from scenarios.broker import wait_for
from streamboost.errors import BrokerError, OptionError
from streamboost.kafka.offsets import parse_period, parse_start
from streamboost.kafka.topic_source import TopicReader
from tests.kafka.helpers import NOON


def numbered(*limits):
    return [b"%d" % number for number in range(*limits)]


def take(reader, count):
    values = []

    def enough():
        values.extend(message.value for message in reader.poll())
        return len(values) >= count and not reader.lag

    wait_for(enough)
    return values


def remake(broker, topic):
    broker.admin.delete_topics([topic])
    wait_for(lambda: topic not in broker.admin.list_topics())
    broker.topic(name=topic)


def test_a_backlog_over_topics_and_partitions_comes_in_timestamp_order_across_a_restart(broker, cluster):
    topics, count = [broker.topic(3), broker.topic()], 24_000
    lanes = np.random.default_rng(0).choice(4, count, p=[0.7, 0.2, 0.05, 0.05])
    for topic, chosen in zip(topics, [np.flatnonzero(lanes < 3), np.flatnonzero(lanes == 3)], strict=True):
        values = [b"%100d" % number for number in chosen]
        broker.send(topic, values, times=(NOON + chosen).tolist(), partitions=(lanes[chosen] % 3).tolist())
    reader = TopicReader(cluster, topics, {})
    first = [message.value for message in wait_for(reader.poll)]
    rest = take(TopicReader(cluster, topics, reader.offsets), count - len(first))
    assert rest and [int(value) for value in first + rest] == list(range(count))


def test_every_codec_is_read(broker, cluster):
    topic, codecs = broker.topic(), ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        broker.send(topic, [codec.encode() * 100] * 5, compression_type=codec)
    assert take(TopicReader(cluster, [topic], {}), 20) == [codec.encode() * 100 for codec in codecs for _ in range(5)]


def test_aborted_transactions_are_not_read_and_their_gaps_do_not_hide_the_end(broker, cluster):
    topic = broker.topic()
    with KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic) as producer:
        producer.init_transactions()
        for value, finish in [(b"kept", producer.commit_transaction), (b"undone", producer.abort_transaction)]:
            producer.begin_transaction()
            producer.send(topic, value).get(60)
            finish()
    wait_for(lambda: broker.count(topic) == 4)
    assert take(TopicReader(cluster, [topic], {}), 1) == [b"kept"]


@pytest.mark.parametrize(
    ("start", "first"),
    [("earliest", 0), ("latest", 10), ("2023-11-15T13:00:04+01:00", 4), (str(NOON + 7000), 7), ("2024-01-01", 10)],
)
def test_start_places_a_topic_that_has_no_saved_offsets(broker, cluster, start, first):
    topic = broker.topic()
    broker.send(topic, numbered(10), times=[NOON + 1000 * second for second in range(10)])
    assert TopicReader(cluster, [topic], {}, parse_start(start)).offsets[topic]["offsets"] == [first]


def test_times_that_make_no_sense_are_refused():
    with pytest.raises(OptionError, match="'yesterday'"):
        parse_start("yesterday")
    with pytest.raises(OptionError, match="must end after it begins"):
        parse_period("2024-01-02/2024-01-01")


def test_a_partition_added_later_is_read_from_its_beginning(broker, cluster):
    topic = broker.topic()
    reader = TopicReader(cluster, [topic], {}, parse_start("latest"))
    saved = reader.offsets
    broker.admin.create_partitions({topic: 2})
    broker.admin.wait_for_topics([topic])
    wait_for(lambda: len(broker.partitions(topic)) == 2)
    broker.send(topic, numbered(3), partitions=[1, 1, 1])
    assert take(reader, 3) == numbered(3)
    assert take(TopicReader(cluster, [topic], saved, parse_start("latest")), 3) == numbered(3)


def test_offsets_lost_to_retention_stop_the_reader_unless_it_is_told_to_go_on(broker, cluster):
    topic = broker.topic()
    broker.send(topic, numbered(10))
    running = TopicReader(cluster, [topic], {})
    saved = running.offsets
    broker.admin.delete_records({TopicPartition(topic, 0): 6})
    for read in (lambda: take(running, 1), lambda: TopicReader(cluster, [topic], saved)):
        with pytest.raises(BrokerError, match=f"6 messages from {topic} partition 0 offset 0 .* --accept-loss"):
            read()
    assert take(TopicReader(cluster, [topic], saved, accept_loss=True), 4) == numbered(6, 10)


def test_a_remade_topic_stops_the_reader_even_if_its_offsets_fit(broker, cluster, monkeypatch):
    monkeypatch.setattr("streamboost.kafka.topic_source.REFRESH_SECONDS", 0)
    topic = broker.topic()
    broker.send(topic, numbered(3))
    running = TopicReader(cluster, [topic], {})
    take(running, 3)
    saved = running.offsets
    remake(broker, topic)
    broker.send(topic, numbered(10, 20))
    for read in (lambda: take(running, 1), lambda: TopicReader(cluster, [topic], saved)):
        with pytest.raises(BrokerError, match=r"deleted and made again.* --accept-loss"):
            read()
    assert take(TopicReader(cluster, [topic], saved, accept_loss=True), 10) == numbered(10, 20)


def test_shedding_bounds_the_lag_and_counts_what_it_jumps_over(broker, cluster):
    topic = broker.topic(2)
    broker.send(topic, numbered(1000), partitions=[0, 0, 0, 1] * 250)
    reader = TopicReader(cluster, [topic], {})
    assert reader.shed(1000, [topic]) == 0
    skipped = reader.shed(200, [topic])
    assert 0 < reader.lag <= 200
    assert sorted(map(int, take(reader, 1000 - skipped))) == list(range(skipped, 1000))
