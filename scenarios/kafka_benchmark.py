"""The rates of a learner and of score workers on a real broker, and the learner's latency.

python scenarios/kafka_benchmark.py [rate] [late] [workers] [latency] [--records N] [--against FOLDER]
"""

import argparse
import json
import os
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from broker import Broker, Command
from kafka import KafkaConsumer, KafkaProducer
from payments import card_payments, payments

import streamboost
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.topic_sinks import TopicWriter

FIELDS, PARTITIONS = 20, 4
LIVE_RATE = 1000
LABEL_DELAY = 86_400
LEARNING = ["--target", "y", "--task", "classification"]


def messages(count, seed):
    """Twenty numbers and a noisy label that depends on five of them, in about 300 bytes."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, FIELDS)).round(3)
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] > 0) * X[:, 4] + random.normal(0, 0.3, count) > 0
    names = [*(f"x{n}" for n in range(FIELDS)), "y"]
    rows = ([*row.tolist(), int(label)] for row, label in zip(X, y, strict=True))
    return [json.dumps(dict(zip(names, row, strict=True))).encode() for row in rows]


def payment_messages(count, seed):
    """Five numbers and three categories, in about 170 bytes."""
    random, records = np.random.default_rng(seed), payments(count, seed)
    countries, devices = random.zipf(1.5, count) % 40, random.choice(["card", "phone", "web"], count)
    for record, country, device in zip(records, countries, devices, strict=True):
        del record["id"]
        record |= {"country": f"c{country}", "device": device, "items": 1 + int(country) % 5, "y": record.pop("fraud")}
    return [json.dumps(record).encode() for record in records]


def filled(broker, values, keys=None, times=None):
    """A new topic that holds these messages, spread evenly over its partitions."""
    with Cluster(broker.address) as cluster:
        writer = TopicWriter(cluster, broker.topic(PARTITIONS))
        for start in range(0, len(values), 10_000):
            part = slice(start, start + 10_000)
            writer.send_all(values[part], keys[part] if keys else [None] * len(values[part]), times and times[part])
        writer.flush()
    return writer.topic


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def plain_loop(broker, topics, count):
    """The wall and CPU seconds of the loop that people write: it only polls and parses."""
    with KafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest") as consumer:
        consumer.assign([each for topic in topics for each in broker.partitions(topic)])
        next(consumer)  # connecting is not timed
        started = clocks()
        for message in islice(consumer, count - 1):
            json.loads(message.value)
        return clocks() - started


def compare(title, count, plain, learn, goal):
    started, summary = clocks(), learn()
    ours = np.array([summary["seconds"], (clocks() - started)[1]])
    assert summary["records"] == count and not summary["set_aside"]
    print(f"{title}:")
    print(f"  poll and parse only:  {count / plain[0]:9,.0f} records/s")
    print(f"  streamboost consume:  {count / ours[0]:9,.0f} records/s, with connecting and checkpoints")
    print("  {:.2f} times by the clock, {:.2f} by CPU time".format(*plain / ours), f"(goal {goal})")


def rate(broker, folder, topic, arguments):
    count = arguments.records
    with_text = filled(broker, payment_messages(count, seed=1))
    for title, name, each in ("20 numbers", "model", topic), ("payments with text fields", "payments", with_text):
        compare(title, count, plain_loop(broker, [each], count), partial(train, broker, folder, each, name), 3)


def late(broker, folder, topic, arguments):
    """Every payment gets a label a day later. The plain loop reads both topics too."""
    for count in (20_000, arguments.records):  # the first loads the kernels
        records = card_payments(count)
        times = [1000 * each["paid_at"] for each in records]
        labels = [json.dumps({"id": each["id"], "fraud": each.pop("fraud")}).encode() for each in records]
        cards, ids = ([each[name].encode() for each in records] for name in ("card", "id"))
        inputs = filled(broker, [json.dumps(each).encode() for each in records], cards, times)
        reports = filled(broker, labels, ids, [each + 1000 * LABEL_DELAY for each in times])
        options = {"target": "fraud", "id": "id", "time": "paid_at", "entities": ["card", "terminal"]}
        options |= {"labels_topic": reports, "label_wait": "7d", "predictions_topic": broker.topic(PARTITIONS)}
        learn = partial(train, broker, folder, inputs, f"late-{count}", **options)
        if count == arguments.records:
            plain = plain_loop(broker, [inputs, reports], 2 * count)
            compare("payments with a labels topic, entities and published predictions", count, plain, learn, 1)
        else:
            learn()


def train(broker, folder, topic, name="model", **others):
    options = {"target": "y", "task": "classification", "model": folder / name, "until_end": True} | others
    return streamboost.consume(topic, bootstrap_servers=broker.address, **options)


def latency(broker, folder, topic, arguments):
    """From the producer's call to the broker's append of the prediction, with the history that `topic` taught."""
    learned = train(broker, folder, topic)["learned"]
    live, output = broker.topic(), broker.topic(configs={"message.timestamp.type": "LogAppendTime"})
    values = messages(LIVE_RATE * arguments.seconds + 1, seed=2)
    flags = [
        "--model",
        folder / "model",
        "--predictions-topic",
        output,
        "--bootstrap-servers",
        broker.address,
        "--json",
    ]
    with Command(folder, "consume", live, *LEARNING, *flags) as learner:
        broker.send(live, values[:1])
        learner.wait_for(lambda: broker.count(output))
        checkpoints = set()
        with KafkaProducer(bootstrap_servers=broker.address) as producer:
            producer.partitions_for(live)
            started = time.perf_counter()
            for number, value in enumerate(values[1:]):
                time.sleep(max(0, started + number / LIVE_RATE - time.perf_counter()))
                producer.send(live, value)
                checkpoints.add((folder / "model").stat().st_mtime_ns)
        learner.wait_for(lambda: broker.count(output) == len(values))
    sent = [message.timestamp for message in broker.read(live)]
    delays = [each.timestamp - sent[json.loads(each.value)["source_offset"]] for each in broker.read(output)[1:]]
    median, tail, worst = np.percentile(delays, [50, 99, 100])
    print(f"latency at {LIVE_RATE:,} messages/s, after {learned:,} records, over {len(checkpoints) - 1} checkpoints:")
    print(f"  median {median:.0f} ms, 99% within {tail:.0f} ms (goal 100), worst {worst:.0f} ms")


def workers(broker, folder, topic, arguments):
    one, two = (scoring_rate(broker, folder, topic, count) for count in (1, 2))
    print(f"score, one worker:    {one:9,.0f} predictions/s")
    print(f"score, two workers:   {two:9,.0f} predictions/s, {two / one:.2f} times one")
    if arguments.against:
        (theirs := folder / "against").mkdir()
        other = scoring_rate(broker, theirs, topic, 1, cwd=theirs, env=os.environ | {"PYTHONPATH": arguments.against})
        print(f"one of {arguments.against}: {other:9,.0f} predictions/s; ours is {one / other:.2f} times that (goal 3)")


def scoring_rate(broker, folder, topic, count, **popen):
    """Timed by the broker's clock, from 30% to 90% of the backlog, which leaves out joining and the ragged end."""
    common = ["--bootstrap-servers", broker.address, "--until-end", "--json"]
    if not (folder / "frozen").exists():
        learning = [*LEARNING, "--model", folder / "model", "--publish", folder / "frozen"]
        with Command(folder, "consume", topic, *learning, *common, **popen) as learner:
            learner.result()
    output = broker.topic(PARTITIONS, configs={"message.timestamp.type": "LogAppendTime"})
    with ExitStack() as running:
        command = ["score", topic, "--model", folder / "frozen", "--predictions-topic", output, *common]
        for worker in [running.enter_context(Command(folder, *command, **popen)) for _ in range(count)]:
            worker.result()
    published = {}
    for message in broker.read(output):  # a rebalance repeats some predictions, and those do not count
        prediction = json.loads(message.value)
        published.setdefault((prediction["source_partition"], prediction["source_offset"]), message.timestamp)
    first, last = np.percentile(list(published.values()), [30, 90])
    return 0.6 * len(published) / (last - first) * 1000


def main():
    parts = {part.__name__: part for part in (rate, late, workers, latency)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=" or ".join(parts))
    parser.add_argument("--records", type=int, default=600_000)
    parser.add_argument("--seconds", type=int, default=65, help="of the latency run")
    parser.add_argument("--against", type=os.path.abspath, help="a folder with another version, for its worker's rate")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Broker(name) as broker:
        folder, topic = Path(name), filled(broker, messages(arguments.records, seed=1))
        train(broker, folder, filled(broker, messages(5000, seed=0)), "warm-up")  # loads the kernels
        for part in sorted(arguments.parts, key=list(parts).index):
            parts[part](broker, folder, topic, arguments)


if __name__ == "__main__":
    main()
