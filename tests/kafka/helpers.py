import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from kafka import TopicPartition
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder
from prometheus_client.parser import text_string_to_metric_families

import streamboost
from scenarios.broker import PASSWORD, USER, wait_for
from scenarios.payments import payments
from streamboost.kafka.bulk import FetchedPartition
from streamboost.kafka.messages import join
from streamboost.model.persistence import load_model
from tests.runs import timeless_arrays

NOON = 1_700_049_600_000  # 2023-11-15T12:00Z


def sasl(broker, mechanism="PLAIN", password=PASSWORD):
    return {
        "security_protocol": "SASL_SSL",
        "ssl_cafile": str(broker.certificate),
        "sasl_mechanism": mechanism,
        "sasl_plain_username": USER,
        "sasl_plain_password": password,
    }


def fetched(data, kind=FetchedPartition, check_crcs=True):
    options = {"check_crcs": check_crcs, "isolation_level": 1, "aborted_transactions": None, "on_drain": id}
    return kind(0, TopicPartition("t", 0), MemoryRecords(bytes(data)), **options)


def as_messages(values, first=0, timestamps=None, headers=()):
    builder = MemoryRecordsBuilder(2, 0, 2**30, first)
    for at, value in enumerate(values):
        builder.append(timestamps[at] if timestamps else 0, None, value, headers)
    builder.close()
    return join(fetched(builder.buffer()).take(len(values)))


def trained(count, kind=streamboost.StreamBoostClassifier, rename="", seed=0):
    model = kind(ignore=[f"{rename}id"], seed=seed)
    for record in payments(count):
        label = record.pop("fraud")
        model.learn_one({rename + name: value for name, value in record.items()}, label)
    return model.frozen()


@contextmanager
def serving(broker, topic, **options):
    """A worker on a thread. Yields a function that waits for one of its figures to have a value."""
    stop, figures = threading.Event(), {"records": 0, "models_refused": 0, "model_version": None}
    options |= {"bootstrap_servers": broker.address, "stop": stop, "watch": lambda w: figures.update(w.figures())}
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(streamboost.score, topic, **options)
        try:
            yield lambda name, value: wait_for(lambda: (worker.done() and worker.result()) or figures[name] == value)
        finally:
            stop.set()
        worker.result()


def essence(path):
    """Every bit that a saved model has learned, and its metrics."""
    model, _ = load_model(path)
    arrays = timeless_arrays(model.engine) | {
        f"metrics {name}": each for name, each in model.metrics.to_arrays().items()
    }
    return {name: hash(array.tobytes()) for name, array in arrays.items()} | {"fields": model.encoder.schema.to_json()}


def learned(path):
    return load_model(path)[0].engine.learned if path.exists() else 0


def read_json(broker, topic):
    return [json.loads(message.value) for message in broker.read(topic)]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def fetch(url):
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def monitor_url(command):
    return "http://" + command.wait_for(lambda: re.search(r"/health at (\S+)", command.log))[1]


def scrape(url):
    samples = [each for family in text_string_to_metric_families(fetch(f"{url}/metrics")[1]) for each in family.samples]
    return {each.name.removeprefix("streamboost_"): each.value for each in samples}
