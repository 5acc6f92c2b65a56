"""How fast `serve` answers, beside an empty handler on the same stack. Run it on a quiet machine with two cores.

One process sends the load over loopback. `share` is of the empty handler's rate, for single records. In all the later
columns a learner also gets the labels of each hundred records, 2,000 records late, and these do not count as requests.
At a fixed rate, a latency runs from when the request was due. `by stand-in` is the share of those answers that came
from a frozen copy, as the learner was busy. It all takes about three minutes.
"""

import asyncio
import gc
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import uvloop
from broker import Command, free_ports, wait_for
from common import blocks, parser_of, show
from payments import card_payments

LABELS_AT_ONCE, LATE, BATCH = 100, 2000, 1000
TAIL_SECONDS = 30  # of a learner at half load, so that at least one checkpoint falls in it
CLOCK_TICKS = 100  # a second, in /proc
EMPTY = """
import sys, uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from streamboost.http.server import configure

async def empty(request):
    await request.body()
    return Response(b"{}", media_type="application/json")

app = Starlette(routes=[Route("/predict", empty, methods=["POST"])])
uvicorn.Server(configure(app, port=int(sys.argv[1]))).run()
"""
STREAMS = {
    "20 fields": lambda: (next(blocks(1)).to_pylist(), "y", []),
    "payments, with history": lambda: (card_payments(10_000), "fraud", ["--time=paid_at", "--entities=card,terminal"]),
}


def post(path, body):
    head = "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return (head % (path, len(body)) + body).encode()


class Traffic:
    """Endless requests. Each record has a new id, and a later time."""

    def __init__(self, records, target):
        self.labels, self.ids = [each.pop(target) for each in records], count()
        self.is_timed, self.target, self.labelled = "paid_at" in records[0], target, 0
        self.tails = [json.dumps({k: v for k, v in r.items() if k not in ("id", "paid_at")})[1:] for r in records]

    def record(self):
        number = next(self.ids)
        stamp = f'"paid_at":{1_700_000_000 + number},' if self.is_timed else ""
        self.latest = number
        return f'{{"id":{number},{stamp}{self.tails[number % len(self.tails)]}'

    def requests(self, size, has_labels):
        """Each with its number of records, which is 0 for labels."""
        while True:
            body = self.record() if size == 1 else f"[{','.join(self.record() for _ in range(size))}]"
            yield post("/predict", body), size
            if has_labels and self.latest - LATE >= self.labelled + LABELS_AT_ONCE:
                ids, self.labelled = range(self.labelled, self.latest - LATE), self.latest - LATE
                labels = (f'{{"id":{n},"{self.target}":{self.labels[n % len(self.labels)]}}}' for n in ids)
                yield post("/labels", f"[{','.join(labels)}]"), 0


class Connection(asyncio.Protocol):
    def __init__(self, load):
        self.load, self.buffer, self.wanted = load, b"", None

    def connection_made(self, transport):
        self.transport = transport

    def send(self, due):
        (data, self.size), self.due = next(self.load.requests), due
        self.transport.write(data)

    def data_received(self, data):
        self.buffer += data
        if self.wanted is None and (end := self.buffer.find(b"\r\n\r\n")) >= 0:
            self.wanted = end + 4 + int(re.search(rb"content-length: (\d+)", self.buffer)[1])
        if self.wanted is not None and len(self.buffer) >= self.wanted:
            self.load.failure = self.load.failure if self.buffer[9:12] == b"200" else self.buffer
            self.buffer, self.wanted = b"", None
            self.load.answered(self)


class Load:
    """As fast as the connections allow, or at a `rate` of requests a second."""

    def __init__(self, requests, rate):
        self.requests, self.rate, self.idle = requests, rate, deque()
        self.latencies, self.records, self.sent, self.failure, self.is_over = [], 0, 0, b"", False

    def answered(self, connection):
        if connection.size and not self.is_over:
            self.latencies.append(time.perf_counter() - connection.due)
            self.records += connection.size
        self.idle.append(connection)
        self.send_what_is_due()

    def send_what_is_due(self):
        now = time.perf_counter()
        while self.idle and not self.is_over and (due := self.began + self.sent / self.rate) <= now:
            (connection := self.idle.popleft()).send(due if self.rate < math.inf else now)
            self.sent += bool(connection.size)

    async def run(self, port, n_connections, seconds):
        loop = asyncio.get_running_loop()
        for _ in range(n_connections):
            self.idle.append((await loop.create_connection(lambda: Connection(self), "127.0.0.1", port))[1])
        self.began = time.perf_counter()
        while time.perf_counter() < self.began + seconds:
            self.send_what_is_due()
            await asyncio.sleep(0.001)
        self.is_over = True
        while len(self.idle) < n_connections:
            await asyncio.sleep(0.01)
        for each in self.idle:
            each.transport.close()


def measure(server, requests, n_connections, seconds, rate=math.inf):
    """Records a second, the server's CPU microseconds for each, and the 99th percentile of latency in ms."""

    def cpu():
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / CLOCK_TICKS

    (pid, port), load = server, Load(requests, rate)
    before = cpu()
    gc.disable()  # a pause of the sender's would count as latency
    uvloop.run(load.run(port, n_connections, seconds))
    gc.enable()
    if load.failure:
        sys.exit(f"a request failed:\n{load.failure[:500].decode()}")
    return load.records / seconds, 1e6 * (cpu() - before) / load.records, 1000 * np.percentile(load.latencies, 99)


def counters(server, *names):
    with urlopen(f"http://127.0.0.1:{server[1]}/metrics") as page:
        found = dict(re.findall(r"^streamboost_(\w+)_total (\S+)", page.read().decode(), re.M))
    return np.array([float(found.get(name, 0)) for name in names])


@contextmanager
def empty_handler():
    [port] = free_ports(1)
    with subprocess.Popen([sys.executable, "-c", EMPTY, str(port)]) as process:
        try:
            wait_for(lambda: f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text())  # it listens
            yield process.pid, port
        finally:
            process.kill()


@contextmanager
def serving(folder, *flags):
    with Command(folder, "serve", "--address=0", "--id=id", "--json", *flags) as command:
        yield command.process.pid, int(command.wait_for(lambda: re.search(r"listening at .*:(\d+)", command.log))[1])
        command.result(stop=True)


def figures(name, empty, seconds, n_connections):
    records, target, flags = STREAMS[name]()
    traffic = Traffic(records, target)
    with tempfile.TemporaryDirectory() as folder:
        model, frozen = f"{folder}/model", f"{folder}/frozen"
        learner = [f"--model={model}", f"--target={target}", "--task=classification", f"--publish={frozen}", *flags]
        for role, arguments in (("learner", learner), ("replica", [f"--model={frozen}"])):
            with serving(folder, *arguments) as server:
                singles, batches = (traffic.requests(size, role == "learner") for size in (1, BATCH))
                measure(server, batches, 2, 2)  # so that its history is long
                most, most_cpu, _ = measure(empty, traffic.requests(1, False), n_connections, seconds)
                rate, cpu, _ = measure(server, traffic.requests(1, False), n_connections, seconds)
                traffic.labelled = traffic.latest
                learning_rate = measure(server, singles, n_connections, seconds / 2)[0]
                before = counters(server, "by_stand_in", "records")
                tail = measure(
                    server, singles, n_connections, TAIL_SECONDS if role == "learner" else seconds, rate / 2
                )[2]
                by_stand_in, n_records = counters(server, "by_stand_in", "records") - before
                _, lone_cpu, lone_tail = measure(server, singles, 1, seconds / 2)
                batch_rate, batch_cpu, _ = measure(server, batches, 2, seconds)
            yield {
                "records": name,
                "role": role,
                "empty/s": most,
                "singles/s": rate,
                "share": rate / most,
                "with labels/s": learning_rate,
                "99% at half, ms": tail,
                "by stand-in": by_stand_in / n_records,
                "99% alone, ms": lone_tail,
                "in batches/s": batch_rate,
                "CPU µs: empty": most_cpu,
                "single": cpu,
                "alone": lone_cpu,
                "in a batch": batch_cpu,
            }


if __name__ == "__main__":
    parser = parser_of(__doc__, STREAMS)
    parser.add_argument("--seconds", type=float, default=4, help="of each measurement")
    parser.add_argument("--connections", type=int, default=64)
    arguments = parser.parse_args()
    with empty_handler() as empty:
        runs = (figures(name, empty, arguments.seconds, arguments.connections) for name in arguments.only)
        rows = [row for run in runs for row in run]
    show(f"serve, with {arguments.connections} connections", rows)
