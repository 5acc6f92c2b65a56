"""A learner goes on answering while its model is busy. Here `watch` keeps it busy, for as long as a test likes."""

import select
import shutil
import threading
from contextlib import ExitStack, contextmanager

import pytest

import streamboost
from scenarios.payments import card_payments
from streamboost.http import backlog, plain
from streamboost.http.journal import Bundle, Journal
from tests.http.client import Client, split, teach

HISTORY = {"time": "paid_at", "entities": ["card", "terminal"]}


class Pause:
    def __init__(self):
        self.is_wanted, self.has_begun, self.is_over = (threading.Event() for _ in range(3))

    def watch(self, _):
        if self.is_wanted.is_set():
            self.has_begun.set()
            self.is_over.wait()

    @contextmanager
    def during(self, port):
        """Three more clients."""
        self.is_wanted.set()
        self.has_begun.wait()
        with ExitStack() as held:
            held.callback(self.is_over.set)
            yield [held.enter_context(Client(port)) for _ in range(3)]


def together(clients, records):
    for client, record in zip(clients, records, strict=True):
        client.ask("/predict", record)
    return [client.hear()[1] for client in clients]


def is_answered(client):
    return bool(select.select([client.sock], [], [], 0.1)[0])


@pytest.fixture
def payments():
    return [{k: v for k, v in x.items() if k != "fraud"} | {"y": int(x["amount"] > 50)} for x in card_payments(1700)]


def test_a_crowd_is_answered_meanwhile_and_all_is_learned_once_even_after_a_kill(
    serving, payments, learned_state, monkeypatch
):
    monkeypatch.setattr("streamboost.runtime.checkpoint.Saver.is_due", lambda _: False)
    monkeypatch.setattr(plain, "FREEZE_SECONDS", 0)
    (records, labels), pause, answers = split(payments), Pause(), []
    with serving(watch=pause.watch, **HISTORY) as client:
        teach(client, payments[:1500])
        client.ok("/predict", records[1500])
        with pause.during(client.port) as (first, second, odd):
            odd.ask("/predict", records[0] | {"id": "bad", "amount": "much"})
            for n in range(1502, 1700, 2):
                answers += together([first, second], records[n : n + 2])
                client.ok("/labels", labels[n : n + 2])
            retried = together([first, second], records[:2])
            assert not is_answered(odd)
            pause.is_over.set()
            assert odd.hear()[0] == 422
        assert [each["id"] for each in retried] == ["r0", "r1"]
        shutil.copytree("model.journal", "killed.journal")
    assert sum(a["prediction"] == y["y"] for a, y in zip(answers, labels[1502:], strict=True)) > 0.95 * 198
    assert len(versions := {each["model_version"] for each in answers}) == 1
    assert 1000 <= int(versions.pop().split("-")[1]) <= 1500
    with serving(model="killed", target="y", task="classification", **HISTORY) as again:
        pass
    for summary in (client.summary, again.summary):
        assert [summary[name] for name in ("records", "learned", "waiting", "retried")] == [1700, 1698, 1, 2]
    assert client.summary["by_stand_in"] == 200
    assert learned_state(streamboost.load("killed")) == learned_state(streamboost.load("model"))


def test_a_lone_request_waits_for_the_labels_before_it(serving, make_records):
    (records, labels), pause = split(make_records(600)), Pause()
    with serving(watch=pause.watch) as client:
        teach(client, make_records(500))
        client.ok("/predict", records[500:599])
        with pause.during(client.port):
            client.ok("/labels", labels[500:599])
            client.ask("/predict", records[599])
            assert not is_answered(client)
        assert client.hear()[1]["model_version"].endswith("-599")


def test_a_full_backlog_acknowledges_no_more(serving, make_records, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_MESSAGES", 30)
    (records, labels), pause = split(make_records(600)), Pause()
    with serving(watch=pause.watch) as client:
        teach(client, make_records(500))
        client.ok("/predict", records[500:])
        client.metrics()
        with pause.during(client.port):
            client.ok("/labels", labels[500:550])
            client.ask("/labels", labels[550:])
            assert not is_answered(client)
        assert client.hear() == (200, {"accepted": 50})
    assert client.summary["learned"] == 600


def test_a_checkpoint_keeps_the_journal_s_file_that_goes_past_it(tmp_path):
    with Journal(tmp_path / "model", 0) as journal:
        for time in range(5):
            journal.append(Bundle(time, [], []))
            if time in (1, 3):
                journal.end_file()
        journal.forget(3)
    assert [each.name[-7:] for each in sorted(journal.folder.iterdir())] == ["2.jsonl", "4.jsonl"]
    assert [each.time for each in Journal(tmp_path / "model", 3).unsaved()] == [3, 4]
