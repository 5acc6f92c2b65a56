"""The learner's rate and latency on a real broker, and how scoring scales from one worker to two.

python scenarios/kafka_benchmark.py [rate] [latency] [workers] [--records N] [--seconds N]
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
from broker import Broker, Command
from kafka import KafkaConsumer, KafkaProducer
from payments import payments
from river.forest import ARFClassifier

import streamboost

FIELDS, PARTITIONS = 20, 4
LIVE_RATE = 1000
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


def plain_loop(broker, topic, count, handle):
    """Records a second of the loop that people write: poll, parse and hand on."""
    with KafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest") as consumer:
        consumer.assign(broker.partitions(topic))
        next(consumer)  # connecting is not timed
        started = time.perf_counter()
        for message in islice(consumer, count - 1):
            handle(json.loads(message.value))
        return (count - 1) / (time.perf_counter() - started)


def rate(broker, folder, topic, arguments):
    print("messages of 20 numbers:")
    compare_rates(broker, folder, topic, arguments.records, "model")
    print("payments, with text fields:")
    broker.send(other := broker.topic(PARTITIONS), payment_messages(arguments.records, seed=1), batch_size=2**18)
    compare_rates(broker, folder, other, arguments.records, "payments", ["merchant", "country", "device"])


def compare_rates(broker, folder, topic, count, name, texts=None):
    forest = ARFClassifier(seed=1, nominal_attributes=texts)

    def predict_then_learn(record):
        label = record.pop("y")
        forest.predict_proba_one(record)
        forest.learn_one(record, label)

    parsing = plain_loop(broker, topic, count, lambda record: None)
    river = plain_loop(broker, topic, forest_records := min(count // 20, 10_000), predict_then_learn)
    ours = count / train(broker, folder, topic, name)["seconds"]
    print(f"poll and parse only:  {parsing:9,.0f} records/s")
    print(f"loop around ARF:      {river:9,.0f} records/s, on the first {forest_records:,}, while its trees are small")
    print(f"streamboost consume:  {ours:9,.0f} records/s, with connecting and checkpoints")
    print(f"  {ours / river:.1f} times the ARF loop (goal 8), {ours / parsing:.2f} of poll and parse (goal 0.5)")


def train(broker, folder, topic, name="model"):
    options = {"target": "y", "task": "classification", "model": folder / name, "until_end": True}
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
    train(broker, folder, topic)
    streamboost.load(folder / "model").frozen().save(folder / "frozen")
    one, two = (scoring_rate(broker, folder, topic, count) for count in (1, 2))
    print(f"score, one worker:    {one:9,.0f} predictions/s")
    print(f"score, two workers:   {two:9,.0f} predictions/s, {two / one:.2f} times one (goal 1.6, given a free core)")


def scoring_rate(broker, folder, topic, count):
    """Timed by the broker's clock, from 30% to 90% of the backlog, which leaves out joining and the ragged end."""
    output = broker.topic(PARTITIONS, configs={"message.timestamp.type": "LogAppendTime"})
    flags = ["--model", folder / "frozen", "--predictions-topic", output, "--bootstrap-servers", broker.address]
    with ExitStack() as running:
        command = ["score", topic, *flags, "--until-end", "--json"]
        for worker in [running.enter_context(Command(folder, *command)) for _ in range(count)]:
            worker.result()
    published = {}
    for message in broker.read(output):  # a rebalance repeats some predictions, and those do not count
        prediction = json.loads(message.value)
        published.setdefault((prediction["source_partition"], prediction["source_offset"]), message.timestamp)
    first, last = np.percentile(list(published.values()), [30, 90])
    return 0.6 * len(published) / (last - first) * 1000


def main():
    parts = {part.__name__: part for part in (rate, latency, workers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=" or ".join(parts))
    parser.add_argument("--records", type=int, default=600_000)
    parser.add_argument("--seconds", type=int, default=65, help="of the latency run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Broker(name) as broker:
        folder, topic, warm_up = Path(name), broker.topic(PARTITIONS), broker.topic()
        broker.send(warm_up, messages(5000, seed=0))
        train(broker, folder, warm_up, "warm-up")  # loads the kernels
        broker.send(topic, messages(arguments.records, seed=1), batch_size=2**18)
        for part in sorted(arguments.parts, key=list(parts).index):
            parts[part](broker, folder, topic, arguments)


if __name__ == "__main__":
    main()
