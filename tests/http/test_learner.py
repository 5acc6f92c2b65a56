import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import cycle
from pathlib import Path

import pytest

import streamboost
from scenarios.broker import Command, free_ports
from scenarios.payments import card_payments
from streamboost.errors import OptionError
from tests.http.client import Client, split, teach

LATE = 40


def send_in_order(client, records, labels, sizes):
    """Label n comes just before record n + LATE. Now and then a request is sent again. Returns the first answers."""
    answers, start = [], 0
    for number, size in enumerate(cycle(sizes)):
        if start >= len(records):
            return answers
        some = records[start : min(start + size, start - start % LATE + LATE)]
        if start and not start % LATE:
            for _ in range(1 + number % 2):
                client.ok("/labels", labels[start - LATE : start])
        answers += client.ok("/predict", some) if size > 1 else [client.ok("/predict", some[0])]
        if not number % 5:
            assert [each["id"] for each in client.ok("/predict", some)] == [each["id"] for each in some]
        start += len(some)
    return None


@pytest.mark.parametrize("stream", ["plain", "text", "history", "amounts with extras"])
def test_the_same_events_give_the_model_and_the_answers_of_a_backtest(
    serving, make_records, write, learned_state, stream
):
    records, options, timed = make_records(1400), {}, {"time": "at"}
    if stream == "text":
        records, options = [x | {"note": f"the {x['shop']} is {x['a'] > 0}"} for x in records], {"text": ["note"]}
    elif stream == "history":
        records = [{"card": x["card"], "amount": x["amount"], "y": x["fraud"]} for x in card_payments(1400)]
        options = timed | {"entities": ["card"]}
    elif stream != "plain":
        records = [x | {"y": x["a"] + x["b"]} for x in records]
        options = {"task": "regression", "interval": 0.9, "reasons": 2, "keep": ["shop"]}
    records, labels = split([x | {"at": 1.7e9 + n} if "time" in options else x for n, x in enumerate(records)])
    with serving(**options) as client:
        answers = send_in_order(client, records, labels, [1, 1, 3, 1, 37])
        client.ok("/labels", labels[-LATE:])
    assert (client.summary["records"], client.summary["learned"]) == (1400, 1400)

    rows = [
        x | y | {"at": 1.7e9 + n, "known": 1.7e9 + n - n % LATE + LATE - 0.5}
        for n, (x, y) in enumerate(zip(records, labels, strict=True))
    ]
    if "time" not in options:  # a model that began without a time keeps no history by it
        kind = streamboost.StreamBoostRegressor if "task" in options else streamboost.StreamBoostClassifier
        kind(**{name: options[name] for name in options.keys() & {"text", "interval"}}).save("replayed")
    options = {"task": "classification"} | options | timed
    streamboost.replay(
        write("a.jsonl", rows),
        target="y",
        id="id",
        label_time="known",
        model="replayed",
        predictions="p.jsonl",
        **options,
    )
    assert learned_state(streamboost.load("model")) == learned_state(streamboost.load("replayed"))
    versions = [int(each.pop("model_version").split("-")[1]) for each in answers]
    assert versions == [n - n % LATE for n in range(1400)]
    expected = list(map(json.loads, Path("p.jsonl").read_text().splitlines()))
    assert all(a.items() <= b.items() for a, b in zip(answers, expected, strict=True))  # a file adds later classes
    assert answers[-1] == expected[-1]


def test_what_was_acknowledged_survives_kills_and_retries_are_not_learned_twice(make_records, tmp_path):
    [port], (records, labels), acknowledged = free_ports(1), split(make_records(2400)), []
    flags = [
        "serve",
        "--model=model",
        "--target=y",
        "--id=id",
        f"--address={port}",
        "--checkpoint-seconds=0.3",
        "--json",
    ]
    gave_up = threading.Event()

    def work(first):
        """As a careful client does, it sends a request again until it is answered, and never after that."""
        with Client(port) as client:
            for at in range(first, len(records), 16):
                for path, body in (*(("/predict", x) for x in records[at : at + 4]), ("/labels", labels[at : at + 4])):
                    while not gave_up.is_set():
                        with suppress(OSError, HTTPException):
                            acknowledged.append(client.ok(path, body))
                            break
                        client.close()
                        gave_up.wait(0.05)

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, first) for first in range(0, 16, 4)]
        try:
            for enough in (40, 1700):  # the first kill comes before the task is known
                with Command(tmp_path, *flags) as server:
                    server.wait_for(lambda enough=enough: len(acknowledged) >= enough)
            with Command(tmp_path, *flags) as server:
                server.wait_for(lambda: all(each.done() for each in workers))
                summary = server.result(stop=True)
        finally:
            gave_up.set()
    assert [each.result() for each in workers] == [None] * 4
    assert [summary[name] for name in ("records", "learned", "waiting", "unmatched_labels")] == [2400, 2400, 0, 0]
    assert not Path("model.journal").exists()


def test_requests_that_spell_the_id_and_the_label_in_two_ways_survive_a_kill(serving, make_records, monkeypatch):
    monkeypatch.setattr("streamboost.runtime.checkpoint.Saver.is_due", lambda _: False)
    records, labels = split(make_records(60))
    with serving() as client:
        for n, (record, label) in enumerate(zip(records, labels, strict=True)):
            spelled = {"id": "ID", "y": "Y"} if n % 2 else {}
            client.ok("/predict", {spelled.get(key, key): value for key, value in record.items()})
            client.ok("/labels", [{spelled.get(key, key): value for key, value in label.items()}])
        shutil.copytree("model.journal", "killed.journal")
    with serving(model="killed", target="y", task="classification") as client:
        client.ok("/predict", {"ID": "new", "a": 0.0, "b": 0.0, "shop": "s1"})
    assert [client.summary[name] for name in ("records", "learned", "set_aside")] == [61, 60, 0]


@pytest.mark.parametrize("torn", [b"", b'[1.0,[{"id":"r', b"\0\0\0\n"])
def test_the_journal_gives_back_the_very_model(serving, make_records, learned_state, monkeypatch, torn):
    monkeypatch.setattr("streamboost.runtime.checkpoint.SHORTEST_INTERVAL", 1000)
    monkeypatch.setattr("streamboost.runtime.checkpoint.Saver.is_due", lambda _: False)
    records, labels = split([x | {"b": float("inf")} if n == 650 else x for n, x in enumerate(make_records(900))])
    with serving() as client:
        send_in_order(client, records[:400], labels, [30])
    with serving() as client:
        send_in_order(client, records[400:], labels[400:], [1, 9])
        assert client.call("/predict", records[0] | {"id": "bad", "a": "much"})[0] == 422
        shutil.copy("model", "killed")
        shutil.copytree("model.journal", "killed.journal")
    with next(Path("killed.journal").iterdir()).open("ab") as file:
        file.write(torn)
    with serving(model="killed") as again:
        pass
    assert learned_state(streamboost.load("killed")) == learned_state(streamboost.load("model"))
    assert all(again.summary[name] == client.summary[name] for name in ("records", "waiting", "set_aside"))


def test_after_a_rollback_a_later_journal_is_not_learned(serving, make_records, monkeypatch, caplog):
    monkeypatch.setattr("streamboost.runtime.checkpoint.Saver.is_due", lambda _: False)
    for day in range(3):
        with serving() as client:
            teach(client, make_records(100, day), 100 * day)
            shutil.copytree("model.journal", f"journal {day}")
        shutil.copy("model", f"model {day}")
    shutil.copy("model 0", "model")
    shutil.copytree("journal 2", "model.journal")
    with serving() as client:
        teach(client, make_records(50, 9), 900)
    assert client.summary["learned"] == 150 and "does not follow this checkpoint" in caplog.text


def test_a_bad_record_is_named_and_the_others_are_taken(serving, make_records):
    records, labels = split(make_records(4, seed=1), first=1000)
    with serving() as client:
        teach(client, make_records(500))
        bad = records[1] | {"a": "much"}
        status, body = client.call("/predict", [records[0], bad, {"a": 1}, 7, records[2]])
        assert status == 422 and [each and each["id"] for each in body["answers"]] == [
            "r1000",
            None,
            None,
            None,
            "r1002",
        ]
        assert [each["index"] for each in body["refused"]] == [1, 2, 3] and body["accepted"] == 2
        assert all(
            word in each["error"]
            for word, each in zip(["'a' holds numbers, but has 'much'", "'id'", "7"], body["refused"], strict=True)
        )
        for _ in range(20):  # retries must not make text usual, nor a typo a class
            assert client.call("/predict", bad)[0] == client.call("/labels", labels[0] | {"y": "yess"})[0] == 422
        status, body = client.call("/predict", [records[3] | {"b": "x"}, records[3], records[1]])
        assert [each["index"] for each in body["refused"]] == [0]
        status, body = client.call("/labels", [*labels, {"id": "r1"}])
        assert (status, body["accepted"], body["refused"][0]["index"]) == (422, 4, 4)
    assert client.summary["learned"] == 504 and streamboost.load("model").model.classes in ([0, 1], [1, 0])


@pytest.mark.parametrize("names", [[0, 1, 2, 7], ["no", "yes", "maybe", "yess"]])
def test_a_class_that_comes_late_loses_no_label(serving, make_records, learned_state, monkeypatch, names):
    monkeypatch.setattr("streamboost.runtime.checkpoint.Saver.is_due", lambda _: False)
    records, labels = split([x | {"y": names[2]} for x in make_records(7, seed=1)], first=1000)
    with serving() as client:
        teach(client, [x | {"y": names[x["y"]]} for x in make_records(500)])
        client.ok("/predict", records)
        for _ in range(9):  # retries make no class
            client.ok("/labels", [*labels[:2], labels[5] | {"y": names[3]}, labels[6] | {"y": names[3]}])
        client.ok("/labels", labels[6] | {"y": names[0]})
    assert client.summary["learned"] == 501
    with serving() as client:
        client.ok("/labels", labels[2])
        client.ok("/labels", labels[3:5])
        shutil.copy("model", "killed")
        shutil.copytree("model.journal", "killed.journal")
    with serving(model="killed") as again:
        pass
    for summary in (client.summary, again.summary):
        assert [summary[name] for name in ("learned", "waiting", "set_aside", "repeated_labels")] == [506, 1, 2, 0]
    assert learned_state(streamboost.load("killed")) == learned_state(streamboost.load("model"))
    assert set(streamboost.load("model").model.classes) == set(names[:3])


def test_no_flood_of_bad_records_stops_it(serving, make_records):
    with serving() as client:
        teach(client, make_records(100))
        assert client.call("/predict", [{"a": 1}] * 6000)[0] == 422
        for depth in range(850, 1050, 7):
            assert client.call("/predict", f'{{"id":{depth},"a":{"[" * depth}1{"]" * depth}}}')[0] in (400, 422)
        for body in ("", "{", b"\xff", '{"id": "\\ud800"}', "null", '"text"', "[[]]"):
            assert client.call("/predict", body)[0] in (400, 422)
        assert client.ok("/predict", []) == []
        assert client.ok("/predict", {"ID": 10**30, "a": float("nan")})["prediction"] in (0, 1)


def test_without_a_task_it_answers_and_keeps_everything_until_labels_show_one(serving, make_records):
    records, labels = split([x | {"y": round(3 * x["a"])} for x in make_records(300)])
    with serving(task=None) as client:
        for _ in range(2):
            assert client.ok("/predict", records)[0] == {"id": "r0", "prediction": None, "model_version": None}
        client.ok("/labels", labels)
        assert re.match("ok, but .*whole numbers.*--task", client.ok("/health"))
    with serving(task="regression") as client:
        assert client.ok("/predict", records[0] | {"id": "new"})["model_version"].endswith("-300")
    assert client.summary["records"] == 301


def test_labels_that_contradict_a_guessed_task_are_refused_and_it_goes_on(serving, make_records):
    records, labels = split(make_records(30), first=200)
    with serving(task=None) as client:
        teach(client, make_records(200))
        client.ok("/predict", records)
        status, body = client.call("/labels", [each | {"y": 2.5} for each in labels])
        assert (status, body["accepted"]) == (422, 0) and re.search("'y'.*2.5.*--task", body["error"])
        client.ok("/labels", labels)
    assert client.summary["learned"] == 230


def test_only_positives_and_a_default_label(serving, make_records):
    records, labels = split([x | {"at": 1.7e9 + n} for n, x in enumerate(make_records(1500))])
    with serving(time="at", default_label=0, label_wait=100) as client:
        send_in_order(client, records, [y if y["y"] else {"id": "other", "y": 1} for y in labels], [LATE])
    assert 1300 < client.summary["learned"] <= 1400 and client.summary["accuracy"] > 0.75
    with pytest.raises(OptionError, match="say where they come from now"):
        streamboost.replay("none.csv", model="model")


def test_each_command_gets_its_own_settings_back(serving, make_records, write, follow, caplog):
    streamboost.replay(write("a.csv", make_records(300)), target="y", model="model", delay=7, delimiter=",")
    follow([{"id": 1, "a": 1}, {"id": 1, "y": 1, "label message": True}], model="model", id="id", time="")
    with serving(target=None, label_wait="3d") as client:
        teach(client, make_records(100))
    assert streamboost.replay(write("b.csv", make_records(300, 1)), model="model", id="")["delay"] == 7
    with serving(target=None):
        pass
    assert streamboost.load("model").model.join.rules.wait == 3 * 86_400


def test_a_transform_is_applied_once_and_its_failure_is_the_record_s(serving, make_records):
    with serving(transform=lambda x: x | {"ratio": x["a"] / x["b"]}) as client:
        teach(client, [x for x in make_records(100) if x["b"]])
        status, body = client.call("/predict", {"id": "z", "a": 1, "b": 0})
    assert status == 422 and "ZeroDivisionError" in body["error"]
    assert "ratio" in streamboost.load("model").model.encoder.schema.fields


def test_a_change_of_unit_shows_although_each_label_is_learned_at_once(serving, make_records):
    with serving() as client:
        teach(client, make_records(7500))
        assert max(value for name, value in client.metrics().items() if "shift" in name) < 0.1
        teach(client, [x | {"a": 100 * x["a"]} for x in make_records(1000, 1)], 7500)
        assert client.metrics()["field_shift a"] > 0.3 and client.metrics()["field_shift b"] < 0.1


def test_a_journal_that_cannot_be_written_stops_it_unacknowledged(serving, make_records):
    Path("model.journal").write_text("in the way")
    with pytest.raises(streamboost.StreamBoostError, match=r"cannot write .*model\.journal"), serving() as client:
        assert client.call("/predict", split(make_records(1))[0])[0] == 503
    assert not Path("model").exists()


def test_a_label_that_lacks_the_target_is_told_its_name(serving):
    with serving() as client:
        assert client.call("/labels", {"id": 1, "why": 1}) == (422, {"error": "the label message has no label in 'y'"})
