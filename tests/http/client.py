import json
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families


class Client(HTTPConnection):
    def __init__(self, port):
        super().__init__("127.0.0.1", port, timeout=300)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def call(self, path, body=None, **headers):
        """The status, and the body. With a body it is a POST."""
        self.ask(path, body, **headers)
        return self.hear()

    def ask(self, path, body=None, **headers):
        data = json.dumps(body) if isinstance(body, dict | list) else body
        headers = {"Content-Type": "application/json"} | {k.replace("_", "-"): v for k, v in headers.items()}
        self.request("GET" if body is None else "POST", path, data, headers)

    def hear(self):
        text = (response := self.getresponse()).read().decode()
        return response.status, json.loads(text) if "json" in response.headers["Content-Type"] else text

    def ok(self, path, body=None):
        status, content = self.call(path, body)
        assert status == 200, content
        return content

    def metrics(self):
        samples = (each for family in text_string_to_metric_families(self.ok("/metrics")) for each in family.samples)
        return {
            " ".join([each.name.removeprefix("streamboost_"), *each.labels.values()]): each.value for each in samples
        }


def split(records, target="y", first=0):
    """Records with ids, and their labels."""
    return (
        [
            {"id": f"r{n}"} | {k: v for k, v in each.items() if k not in ("id", target)}
            for n, each in enumerate(records, first)
        ],
        [{"id": f"r{n}", target: each[target]} for n, each in enumerate(records, first)],
    )


def teach(client, records, first=0):
    for start in range(0, len(records), 500):
        asked, labels = split(records[start : start + 500], first=first + start)
        client.ok("/predict", asked)
        client.ok("/labels", labels)
