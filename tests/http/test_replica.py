import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import streamboost
from scenarios.broker import free_ports, wait_for
from scenarios.payments import card_payments
from streamboost.commands.serve import serve
from streamboost.errors import OptionError
from streamboost.storage.locations import RemotePath
from tests.http.client import Client, split, teach


def trained(records, kind=streamboost.StreamBoostClassifier, **options):
    model = kind(**options)
    model.learn_many([{k: v for k, v in x.items() if k != "y"} for x in records], [x["y"] for x in records])
    return model.frozen()


@pytest.mark.parametrize("stream", ["plain", "history", "amounts with extras"])
def test_it_answers_as_predict_does_alone_or_in_batches(serving, make_records, write, stream):
    records, options, flags = make_records(1700), {}, {"keep": ["shop"]}
    if stream == "history":
        records = [{"y": x.pop("fraud"), "shop": x.pop("id")[-1]} | x for x in card_payments(1700)]
        options = {"time": "paid_at", "entities": ["card"]}
    elif stream != "plain":
        records, flags = [x | {"y": x["a"]} for x in records], {"reasons": 2}
        options = {"kind": streamboost.StreamBoostRegressor, "interval": 0.9}
    (predictor := trained(records[:1500], **options)).save("frozen")
    asked = split(records[1500:])[0]
    streamboost.predict("frozen", write("a.jsonl", asked), id="id", output="p.jsonl", **flags)
    with serving(model="frozen", **flags) as client:
        answers = [*client.ok("/predict", asked[:150]), *client.ok("/predict", asked[150:160])]
        answers += [client.ok("/predict", each) for each in asked[160:]]
        assert client.call("/labels", [{"id": "r1", "y": 1}])[0] == 409
        name = "amount" if stream == "history" else "a"
        for size in (1, 100):
            status, body = client.call("/predict", [*asked[:size], asked[0] | {name: "much"}])
            assert (status, body["accepted"]) == (422, size) and f"'{name}' holds numbers, but has 'much'" in body[
                "error"
            ]
    assert {each.pop("model_version") for each in answers} == {predictor.version}
    expected = map(json.loads, Path("p.jsonl").read_text().splitlines())
    assert answers == list(expected)


def test_a_density_is_served_and_described(serving, make_records):
    (model := streamboost.StreamBoostDensity()).learn_many(records := make_records(300))
    (predictor := model.frozen()).save("frozen")
    with serving(model="frozen", id=None) as client:
        assert client.ok("/predict", records[0])["prediction"] == pytest.approx(predictor.predict_one(records[0]))
        assert "/labels" not in client.ok("/openapi.json")["paths"]


def test_replicas_on_one_port_follow_the_learner_and_drop_no_request(serving, make_records):
    stop, record = threading.Event(), split(make_records(1))[0][0]

    def ask(port):
        versions = []
        while not stop.wait(0.002):
            with Client(port) as client:
                versions.append(client.ok("/predict", record)["model_version"])
                seen.add(versions[-1])
        return versions

    with serving(publish="frozen", publish_seconds=0.05) as learner, ThreadPoolExecutor(3) as pool:
        teach(learner, make_records(500))
        wait_for(Path("frozen").exists)
        with (
            serving(model="frozen", share_port=True) as one,
            serving(model="frozen", share_port=True, address=str(one.port)) as other,
        ):
            seen, clients = set(), [pool.submit(ask, one.port) for _ in range(3)]
            try:
                for day in range(1, 4):
                    teach(learner, make_records(500, day), 500 * day)
                    wait_for(lambda day=day: any(each.endswith(f"-{500 * day + 500}") for each in set(seen)))
            finally:
                stop.set()
            n_answers = sum(len(each.result()) for each in clients)
    assert one.summary["records"] + other.summary["records"] == n_answers
    assert one.summary["records"] and other.summary["records"] and learner.summary["models_published"] >= 4


@pytest.mark.parametrize("size", [1, 250])
def test_a_dropped_field_shows_in_the_metrics(serving, make_records, size):
    trained(make_records(3000)).save("frozen")
    steady = split(make_records(500, seed=1))[0]
    with serving(model="frozen") as client:
        for records, is_raised in ((steady, False), ([x | {"a": None} for x in steady], True)):
            for start in range(0, 500, size):
                client.ok("/predict", records[start : start + size])
            shifts = {name for name, value in client.metrics().items() if "shift" in name and value > 0.1}
            assert shifts == ({"missing_shift a", "prediction_shift"} if is_raised else set())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--model"),
        ({"model": "mistyped"}, "mistyped does not exist. To learn, .* --target"),
        ({"model": "new", "target": "y"}, "--id"),
        ({"model": "new", "target": "y", "id": "id", "share_port": True}, "--share-port is for replicas"),
        ({"model": "new", "task": "density"}, "density"),
        ({"model": "frozen", "label_wait": "1d"}, "--label-wait is for a learner"),
        ({"model_topic": "models"}, "--bootstrap-servers"),
    ],
)
def test_a_command_that_fits_neither_role_says_why(make_records, options, message):
    trained(make_records(50)).save("frozen")
    with pytest.raises(OptionError, match=message):
        serve(address="0", **options)


def test_a_replica_follows_what_a_learner_publishes_to_a_store(serving, make_records, bucket, monkeypatch):
    uri, record = f"{bucket}/m.sb", split(make_records(1))[0][0]
    trained(make_records(100)).save(uri)
    with serving(model=uri) as replica:
        assert replica.ok("/predict", record)["model_version"].endswith("-100")
        read, failures = RemotePath.read_bytes, []

        def fail_once(path):
            if failures:
                raise failures.pop()
            return read(path)

        monkeypatch.setattr(RemotePath, "read_bytes", fail_once)
        with serving(publish=uri) as learner:
            teach(learner, make_records(500))
            failures.append(OSError("the store is away"))
        wait_for(lambda: replica.ok("/predict", record)["model_version"] == learner.summary["version"])
    assert not failures
    with pytest.raises(OptionError, match=f"{uri} is no local checkpoint"):
        serve(model=uri.replace("//", "//me:secret@"), label_wait="1d", address=str(free_ports(1)[0]))


def test_envelopes_are_unwrapped_on_both_routes(serving, make_records):
    def event(op, row):
        change = {"op": op, "before": {"old": 1, "y": 1}, "after": row, "source": {"connector": "mysql"}}
        return {"schema": {"type": "struct"}, "payload": change}

    asked, labels = split(make_records(200))
    with serving() as client:
        assert client.ok("/predict", [event("d", None), *(event("c", each) for each in asked)])[0] is None
        client.ok("/labels", [event("d", None), *(event("u", each) for each in labels)])
        assert client.ok("/predict", event("c", asked[0] | {"id": "new"}))["id"] == "new"
        assert client.call("/predict", event("u", None))[0] == 422
    assert client.summary["learned"] == 200
    assert set(streamboost.load("model").model.encoder.schema.types) == asked[0].keys() - {"id"}
