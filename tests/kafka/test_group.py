"""Transactions, slow members and restarts, as a worker's group and a learner's monitors see them."""

import json
import time
from contextlib import contextmanager
from itertools import pairwise

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from scenarios.broker import wait_for
from scenarios.payments import payments
from streamboost.kafka.cluster import LATEST
from streamboost.kafka.publishing import to_message
from streamboost.kafka.topic_source import TopicReader
from tests.kafka.helpers import monitor_url, read_json, scrape, trained


@contextmanager
def transaction(broker, topic, records):
    """Open until the block ends."""
    with KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for sent in [producer.send(topic, json.dumps(each).encode(), partition=0) for each in records]:
            sent.get(60)
        yield producer
        producer.commit_transaction()


def test_a_marker_that_compaction_has_emptied_is_passed_over(broker, learn, work):
    cleaning = {"segment.ms": "100", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    topic = broker.topic(configs={"cleanup.policy": "compact"} | cleaning)
    for _ in range(2):  # the second start aborts what the first left open
        with KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic) as producer:
            producer.init_transactions()
            if not broker.count(topic):
                producer.begin_transaction()
                producer.send(topic, b"undone", b"key").get(60)

    def stops_kafka_python():
        broker.send(topic, payments(1), keys=[b"key"])
        settings = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
        with KafkaConsumer(topic, bootstrap_servers=broker.address, **settings) as consumer:
            try:
                consumer.poll(1000)
            except RuntimeError as error:
                return "StopIteration" in str(error)

    wait_for(stops_kafka_python, 60)
    broker.send(topic, payments(50), keys=[b"%d" % number for number in range(50)])
    assert learn(topic)["learned"] > 50 and work(topic, broker.topic())["records"] > 50


@pytest.mark.parametrize("role", ["learner", "worker"])
def test_until_end_waits_for_an_open_transaction_and_counts_it_as_lag(broker, learn, work, role, caplog):
    topic, records, stuck = broker.topic(), payments(300), []
    broker.send(topic, records[:100])
    with transaction(broker, topic, records[100:110]) as producer:
        broker.send(topic, records[110:])

        def watch(run):
            if not stuck and run.figures()["lag"] == 200:
                stuck.append(True)
                producer.commit_transaction()
                producer.begin_transaction()

        summary = learn(topic, watch=watch) if role == "learner" else work(topic, broker.topic(), watch=watch)
    assert stuck and summary["records"] == 300
    assert f"a transaction is open at {topic} partition 0 offset 100" in caplog.text


def test_an_open_transaction_does_not_hold_back_the_other_partitions_of_a_live_run(broker, cluster):
    topic = broker.topic(2)
    with transaction(broker, topic, payments(7)):
        broker.send(topic, [b"free"], partitions=[1])
        reader = TopicReader(cluster, [topic], {})
        assert [message.value for message in wait_for(reader.poll)] == [b"free"] and reader.lag == 7


@pytest.mark.parametrize("instance", [None, "worker-1"])
def test_a_member_that_was_expelled_for_slowness_says_so_and_repeats_nothing(broker, work, caplog, instance):
    topic, output = broker.topic(), broker.topic()
    broker.send(topic, payments(700))

    def slow(record):
        time.sleep(0.006)
        return record

    kafka = {"max_poll_interval_ms": 1500, "session_timeout_ms": 1200, "heartbeat_interval_ms": 100}
    summary = work(topic, output, transform=slow, kafka=kafka | {"group_instance_id": instance})
    assert summary["commits_failed"] and "max_poll_interval_ms" in caplog.text
    assert [each["source_offset"] for each in read_json(broker, output)] == list(range(700))


def test_max_poll_records_bounds_a_worker_s_batches(broker, work):
    topic, counts = broker.topic(), [0]
    broker.send(topic, payments(100))
    work(topic, broker.topic(), kafka={"max_poll_records": 7}, watch=lambda run: counts.append(run.rejects.records))
    assert max(after - before for before, after in pairwise(counts)) == 7


def test_static_membership_and_an_api_version_from_toml_work_with_a_model_topic(broker, launch, learn, tmp_path):
    topic, models, config = broker.topic(), broker.topic(), tmp_path / "worker.toml"
    broker.send(topic, payments(30))
    broker.send(models, [to_message(trained(100))])
    learn(topic, model_topic=models, group=topic, kafka={"group_instance_id": "one"})
    assert [each.offset for each in broker.admin.list_group_offsets(topic)[topic].values()] == [30]
    assert learn(topic, kafka={"api_version": "2.6"})["learned"] == 30  # which shows no topic ids
    config.write_text('[kafka]\ngroup_instance_id = "one"\napi_version = [3, 9]\n')
    flags = ["--config", config, "--model-topic", models, "--predictions-topic", output := broker.topic()]
    assert launch("score", topic, *flags, "--until-end").result()["records"] == 30
    [group] = broker.admin.describe_groups([f"streamboost-{output}"]).values()
    assert [member["group_instance_id"] for member in group["members"]] == ["one"]


def test_a_lost_place_begins_again_at_start_and_the_others_go_on(broker, cluster):
    topic = broker.topic(2)
    saved = TopicReader(cluster, [topic], {}).offsets
    broker.send(topic, [b"x"] * 20, partitions=[0, 1] * 10)
    broker.admin.delete_records({TopicPartition(topic, 0): 6})
    assert TopicReader(cluster, [topic], saved, LATEST, accept_loss=True).offsets[topic]["offsets"] == [10, 0]
    remade = {topic: saved[topic] | {"id": "another"}}
    assert TopicReader(cluster, [topic], remade, LATEST, accept_loss=True).offsets[topic]["offsets"] == [10, 10]


def test_counters_start_at_zero_after_a_restart(broker, launch, learn, tmp_path):
    topic, records, model = broker.topic(), payments(1500), tmp_path / "model"
    broker.send(topic, [*records[:1000], b"bad"])
    learn(topic)
    broker.send(topic, records[1000:])
    learner = launch("consume", topic, "--id", "id", "--model", model, "--metrics-address", 0)
    url = monitor_url(learner)
    learner.wait_for(lambda: scrape(url).get("lag") == 0)
    assert [scrape(url)[f"{name}_total"] for name in ("records", "learned", "set_aside")] == [500, 500, 0]
