import json
import re
import shlex
import socket
import subprocess
import threading

import pytest
from jsonschema import validate
from openapi_spec_validator import validate as validate_description

from scenarios.broker import Command, free_ports
from streamboost.commands.serve import serve
from streamboost.errors import OptionError
from streamboost.http import queue
from streamboost.http.access import bind
from tests.http.client import Client, split, teach
from tests.test_docs import ROOT

LABEL = [{"id": "r0", "y": 1}]


def test_no_page_in_a_browser_can_feed_it(serving):
    with serving() as client:
        client.ok("/predict", {"id": "r0", "a": 1})
        for status, headers in [
            (403, {"Origin": "https://shop.example"}),
            (403, {"Origin": "null"}),
            (403, {"Host": f"shop.example:{client.port}"}),  # a name that has been pointed at loopback
            (403, {"Host": "127.0.0.1.shop.example"}),
            (415, {"Content_Type": "text/plain"}),
            (415, {"Content_Type": "text/plain; application/json"}),
            (415, {"Content_Type": "application/x-www-form-urlencoded"}),
        ]:
            assert client.call("/labels", LABEL, **headers)[0] == status
        assert client.call("/metrics", Host="shop.example")[0] == 403 and client.metrics()["learned_total"] == 0
        for host in ("localhost", "LOCALHOST:80", "[::1]:8000", "127.0.0.2"):
            assert client.call("/labels", LABEL, Host=host, Content_Type="Application/JSON; charset=utf-8")[0] == 200


@pytest.mark.parametrize("token", [None, "", " "])
@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_it_will_not_listen_beyond_loopback_without_a_token(address, token, monkeypatch):
    if token is not None:
        monkeypatch.setenv("STREAMBOOST_TOKEN", token)
    with pytest.raises(OptionError, match="STREAMBOOST_TOKEN"):
        serve(model="model", target="y", id="id", address=address)


def test_a_token_allows_any_address():
    with bind("0.0.0.0:0", "secret", is_shared=False) as unopened:
        assert unopened.getsockname()[0] == "0.0.0.0"


def test_with_a_token_all_but_health_need_it(serving, monkeypatch, caplog):
    monkeypatch.setenv("STREAMBOOST_TOKEN", "open sesame")
    with serving() as client:
        for path, body in (("/labels", LABEL), ("/predict", LABEL), ("/metrics", None), ("/openapi.json", None)):
            for wrong in ({}, {"Authorization": "Bearer open"}, {"Authorization": "Basic open sesame"}):
                assert client.call(path, body, **wrong)[0] == 401
            assert client.call(path, body, Authorization="Bearer open sesame", Host="models.example")[0] == 200
        assert client.ok("/health") == "ok\n"
    assert "sesame" not in caplog.text


def test_a_port_that_is_taken_is_an_error(serving):
    with serving() as client, pytest.raises(OptionError, match="in use"):
        serve(model="other", target="y", id="id", address=str(client.port))


def test_an_oversized_body_is_refused_before_it_is_sent_and_a_broken_one_is_not_taken(serving):
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    with serving() as client:
        with socket.create_connection(("127.0.0.1", client.port)) as raw:
            raw.sendall(head % 10**10)
            assert raw.recv(100).startswith(b"HTTP/1.1 413")
        for size in (100, 100_000):
            with socket.create_connection(("127.0.0.1", client.port)) as raw:
                raw.sendall(head % size + b'{"id": 1}')
        assert client.call("/predict", (b" " * 2**20 for _ in range(9)))[0] == 413
        assert client.call("/predict", [{}] * 50_001)[0] == 413
        assert client.ok("/predict", iter([b'{"id":', b"2}"]))["id"] == 2
    assert client.summary["records"] == 1


def test_overload_gets_503_and_takes_nothing_of_those_requests(serving, make_records, monkeypatch):
    monkeypatch.setattr(queue, "MAX_WAITING_REQUESTS", 4)
    records, (is_wanted, is_held, go) = split(make_records(40))[0], (threading.Event() for _ in range(3))

    def hold_up(_):
        if is_wanted.is_set():
            is_held.set()
            go.wait()

    with serving(watch=hold_up) as client:
        clients = [Client(client.port) for _ in records]
        for each in clients:
            each.ok("/health")
        is_wanted.set()
        is_held.wait()
        for each, record in zip(clients, records, strict=True):
            each.request("POST", "/predict", json.dumps(record).encode(), {"Content-Type": "application/json"})
        go.set()
        responses = [each.getresponse() for each in clients]
        refused = [each for each in responses if each.status == 503 and each.headers["Retry-After"]]
        assert 0 < len(refused) == 40 - sum(each.status == 200 for each in responses) < 40
        assert (client.metrics()["overloaded_total"], client.metrics()["waiting"]) == (len(refused), 40 - len(refused))
        client.ok("/predict", records)
        for each in clients:
            each.close()
    assert client.summary["waiting"] == 40


def test_it_describes_itself_truly(serving, make_records):
    with serving(reasons=1) as client:
        teach(client, make_records(300))
        validate_description(description := client.ok("/openapi.json"))
        records, labels = split(make_records(2), first=300)
        for path, body in [
            ("/predict", records),
            ("/predict", records[0]),
            ("/labels", labels),
            ("/predict", [{}, records[1]]),
        ]:
            operation, (status, answer) = description["paths"][path]["post"], client.call(path, body)
            for value, part in [
                (answer, operation["responses"][str(status)]),
                *[(body, operation["requestBody"])] * (status == 200),
            ]:
                validate(
                    value, part["content"]["application/json"]["schema"] | {"components": description["components"]}
                )
        schemas = description["components"]["schemas"]
        assert list(schemas["Answer"]["properties"]) == list(client.ok("/predict", records[0]))
        assert schemas["Record"]["properties"].keys() == records[0].keys()


def test_the_readme_s_example_runs(tmp_path):
    [block] = re.findall(r"```sh\n(streamboost serve .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    [port], (first, *calls) = free_ports(1), block.splitlines()
    with Command(tmp_path, *shlex.split(first, comments=True)[1:-1], f"--address={port}", "--json") as server:
        server.wait_for(lambda: "listening" in server.log)
        for call in calls:
            words = shlex.split(call.replace(":8000", f":{port}"), comments=True)
            subprocess.run([*words, "--fail", "--silent", "--noproxy", "*"], check=True)
        assert server.result(stop=True)["learned"] == 1


def test_a_client_that_offers_http_2_or_closes_at_once_gets_its_answer(serving):
    with serving() as client:
        offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2_Settings": "AAMAAABk"}
        for number, headers in enumerate((offer, {"Connection": "close"})):
            status, answer = client.call("/predict", {"id": number, "a": 1}, **headers)
            assert (status, answer["id"]) == (200, number)


def test_a_client_that_asks_before_it_sends_its_body_is_told_to_go_on(serving):
    with serving() as client:
        client.ask("/predict", b"", Expect="100-continue", Content_Length="8")
        assert client.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.send(b'{"id":1}')
        assert client.hear()[1]["id"] == 1
