import json
import os
import struct
from itertools import islice

import pytest
import zstandard
from kafka.admin import ConfigResource

import streamboost
from scenarios.broker import wait_for
from scenarios.payments import payments
from streamboost.errors import BrokerError
from streamboost.kafka.publishing import from_message, to_message
from streamboost.kafka.topic_sinks import TopicWriter
from streamboost.storage.model_file import MAGIC
from tests.kafka.helpers import fetch, monitor_url, read_json, scrape, serving, trained


def test_the_published_predictor_is_the_learner_s_without_its_rows_or_category_names(broker, learn, tmp_path):
    topic, models, records = broker.topic(), f"models-{tmp_path.name[-8:]}", payments(5000)
    records[-1]["amount"] = 1234.56789
    broker.send(topic, records)
    summary = learn(topic, model_topic=models, publish=tmp_path / "frozen")
    message = broker.read(models)[-1].value
    assert zstandard.decompress(message) == (tmp_path / "frozen").read_bytes()
    for private in (b"groceries", struct.pack("<d", 1234.56789), struct.pack("<f", 1234.56789)):
        assert private not in zstandard.decompress(message)
    predictor, expected = from_message(message), streamboost.load(tmp_path / "model").frozen()
    assert predictor.version == summary["version"] and len(message) < 2**20
    assert [predictor.predict_proba_one(each) for each in records[:50]] == [
        expected.predict_proba_one(each) for each in records[:50]
    ]
    described = broker.admin.describe_configs([ConfigResource("topic", models)])
    assert described["topic"][models]["cleanup.policy"]["value"] == "compact"


def test_a_model_too_large_for_its_topic_says_what_to_raise(broker, learn):
    topic = broker.topic()
    broker.send(topic, payments(500))
    with pytest.raises(BrokerError, match=r"a model of [\d,]+ bytes.*raise its max\.message\.bytes"):
        learn(topic, model_topic=broker.topic(configs={"max.message.bytes": "200"}))


def test_a_worker_swaps_to_good_models_and_refuses_bad_ones(broker):
    topic, models, output, records = broker.topic(), broker.topic(), broker.topic(), payments(300, seed=1)
    first, second = trained(1500), trained(2500)
    data = zstandard.decompress(to_message(second))
    bad = [
        b"not a model",
        to_message(second)[:-20],
        zstandard.compress(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]),
        zstandard.compress(MAGIC + b"\x63" + data[len(MAGIC) + 1 :]),  # a later format
        to_message(trained(50, streamboost.StreamBoostRegressor)),
        to_message(trained(50, rename="other ")),
    ]
    broker.send(models, [to_message(trained(50)), to_message(first), bad[0]])
    broker.send(topic, records[:100])
    with serving(broker, topic, model_topic=models, predictions_topic=output, id="id") as until:
        until("records", 100)
        for count, message in enumerate(bad, 2):
            broker.send(models, [message])
            until("models_refused", count)
        broker.send(topic, [*records[100:200], b"bad"])
        until("records", 201)
        broker.send(models, [to_message(second)])
        until("model_version", second.version)
        broker.send(topic, records[200:])
        until("records", 301)
    for prediction, record, model in zip(
        read_json(broker, output), records, [first] * 200 + [second] * 100, strict=True
    ):
        assert (prediction["id"], prediction["model_version"]) == (record["id"], model.version)
        assert prediction["proba_1"] == model.predict_proba_one(record)[1]


def test_a_worker_follows_a_path_and_its_group_resumes(broker, tmp_path):
    topic, output, path, second = broker.topic(2), broker.topic(), tmp_path / "frozen", trained(200)
    trained(100).save(path)
    broker.send(topic, payments(50))
    with serving(broker, topic, model=path, predictions_topic=output) as until:
        until("records", 50)
        path.write_bytes(b"half a copy")
        until("models_refused", 1)
        second.save(path)
        until("model_version", second.version)
    broker.send(topic, payments(20))
    options = {"model": path, "predictions_topic": output, "until_end": True}
    assert streamboost.score(topic, bootstrap_servers=broker.address, **options)["records"] == 20


def test_a_worker_and_a_waiting_message_ride_out_a_broker_restart(broker, cluster):
    topic, models, output, second = broker.topic(), broker.topic(), broker.topic(), trained(200)
    broker.send(models, [to_message(trained(100))])
    writer = TopicWriter(cluster, topic)
    writer.send(b'{"id": "before"}')
    with serving(broker, topic, model_topic=models, predictions_topic=output, id="id") as until:
        until("records", 1)
        writer.flush()
        broker.stop()
        try:
            writer.send(b'{"id": "during"}')
        finally:
            broker.start()
        writer.flush()
        broker.send(models, [to_message(second)])
        until("model_version", second.version)
        wait_for(lambda: {each["id"] for each in read_json(broker, output)} == {"before", "during"})


def test_every_record_is_predicted_while_workers_join_and_are_killed(broker, launch):
    topic, models, output, records = broker.topic(6), broker.topic(), broker.topic(2), payments(12_000)
    broker.send(models, [to_message(trained(1000))])
    flags = ["--model-topic", models, "--predictions-topic", output, "--id", "id", "--metrics-address", 0]
    environment = os.environ | {"STREAMBOOST_KAFKA_SESSION_TIMEOUT_MS": "4000"}
    rest, workers = iter(records), []

    def trickle(condition):
        """Keep records coming until the condition holds."""

        def step():
            broker.send(topic, list(islice(rest, 20)) or payments(6))
            return condition()

        workers[-1].wait_for(step)

    def join():
        workers.append(launch("score", topic, *flags, env=environment))
        url = monitor_url(workers[-1])
        trickle(lambda: scrape(url).get("records_total"))
        return url

    join()
    join()
    workers[0].kill()
    url = join()
    broker.send(topic, list(rest))
    workers[1].kill()
    total = broker.count(topic)
    workers[2].wait_for(
        lambda: (
            sum(
                each.offset
                for each in broker.admin.list_group_offsets(f"streamboost-{output}")[f"streamboost-{output}"].values()
            )
            == total
        )
    )
    assert fetch(f"{url}/health") == (200, "ok\n")
    assert workers[2].result(stop=True)["lag"] == 0
    predicted = {(each["source_partition"], each["source_offset"]): each["id"] for each in read_json(broker, output)}
    assert predicted == {(each.partition, each.offset): json.loads(each.value)["id"] for each in broker.read(topic)}
