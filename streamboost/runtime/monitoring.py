"""Prometheus metrics at /metrics and a health check at /health. Both only read what the run last reported."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer

from streamboost.aliases import Summary
from streamboost.errors import OptionError
from streamboost.model.shift import Shifts

log = logging.getLogger("streamboost")

STALLED_SECONDS = 60
REPORT_SECONDS, RATE_SECONDS = 0.25, 10
COUNTERS = {
    "records": "Records predicted.",
    "learned": "Labels learned.",
    "set_aside": "Messages that could not be used.",
    "skipped": "Messages passed over by --max-lag or --skip.",
    "proposals": "Trees proposed.",
    "accepted": "Proposals that passed the gate.",
    "alarms": "Drift alarms.",
    "expired": "Records whose wait ended without a label.",
    "overdue_labels": "Labels that came after their record's wait had ended.",
    "crowded_out": "Records not learned because too many were waiting.",
    "untrusted": "Records not learned because their labels were lost in an outage.",
    "stray_times": "Records whose time was not believed.",
    "schema_changes": "Fields that appeared, vanished or changed type.",
    "fields_missing": "Records that lacked a usually present, important field.",
    "models_refused": "Models that were corrupt, incompatible or untrained.",
    "models_published": "Models that a learner has published.",
    "models_held_back": "Models that the release gate kept back.",
    "requests": "Requests to /predict and /labels.",
    "retried": "Records whose id a learner knew already, which it only predicted.",
    "by_stand_in": "Records that a busy learner answered with a recent frozen copy of its model.",
    "overloaded": "Requests that got 503, because too many were waiting.",
    "commits_failed": "Commits of a worker's offsets that its group refused.",
}
SCHEMA_CHANGES = ("fields_appeared", "fields_vanished", "fields_changed_type")
GAUGES = {
    "records_per_second": f"Records predicted, over about the last {RATE_SECONDS} seconds.",
    "lag": "Messages not yet read.",
    "trees": "Trees in the model.",
    "waiting": "Records waiting for a label.",
    "labels_missing": "1 while labels have stopped or their rate has collapsed.",
    "checkpoint_age_seconds": "Time since the last checkpoint.",
}


class Monitor:
    def __init__(self) -> None:
        self.figures: Summary = {}
        self.trouble: str | None = "starting"
        self.is_resumed = False  # if so, the first counts are those of earlier runs
        self._last_counts: dict[str, int] = {}
        self._history: deque[tuple[float, int]] = deque([(time.monotonic(), 0)], int(RATE_SECONDS / REPORT_SECONDS))
        self._reported = time.monotonic()

    def report(self, take_figures: Callable[[], Summary], trouble: str | None, at_once: bool = False) -> None:
        """The figures have keys of COUNTERS and GAUGES, and may have `recent`, `shift`, `trouble` and `saved_at`."""
        now = time.monotonic()
        if at_once or now - self._reported >= REPORT_SECONDS or not self.figures:
            figures = take_figures()
            self._history.append((now, figures["new_records"]))
            then, before = self._history[0]
            rate = (figures["new_records"] - before) / max(now - then, REPORT_SECONDS)
            self.figures = {**figures, **self._count_from_zero(figures), "records_per_second": rate}
            self.trouble, self._reported = trouble, now

    def _count_from_zero(self, figures: Summary) -> dict[str, int]:
        """Prometheus takes any fall for a reset to 0, and so would count a checkpoint's totals as new."""
        counters = {}
        for name in figures.keys() & {*COUNTERS, *SCHEMA_CHANGES}:
            last = self._last_counts.get(name, figures[name] if self.is_resumed else 0)
            counters[name] = self.figures.get(name, 0) + max(0, figures[name] - last)
            self._last_counts[name] = figures[name]
        return counters

    def health(self) -> str | None:
        """What is wrong, if anything."""
        silence = time.monotonic() - self._reported
        stalled = f"stalled for {silence:.0f} seconds" if silence > STALLED_SECONDS else None
        return self.trouble or stalled or self.figures.get("trouble")

    def collect(self) -> Iterator[Metric]:
        figures = dict(self.figures)
        if figures.get("saved_at") is not None:
            figures["checkpoint_age_seconds"] = time.monotonic() - figures["saved_at"]
        if changes := [figures[name] for name in SCHEMA_CHANGES if name in figures]:
            figures["schema_changes"] = sum(changes)
        for family, names in ((CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES)):
            yield from (family(f"streamboost_{name}", names[name], figures[name]) for name in names if name in figures)
        for name, value in figures.get("recent", {}).items():
            if value is not None:  # each has a name of its own, since their units differ
                legal = re.sub("[^A-Za-z0-9]", "_", name)
                yield GaugeMetricFamily(f"streamboost_recent_{legal}", f"{name} of the last thousand labels.", value)
        if shift := figures.get("shift"):
            yield from _shifts(shift)


def _shifts(shift: Shifts) -> Iterator[Metric]:
    about = "The share of recent records by which {} moved from what the model learned on."
    for kind, name, what in (("values", "field_shift", "values"), ("missing", "missing_shift", "missing rate")):
        family = GaugeMetricFamily(f"streamboost_{name}", about.format(f"a field's {what}"), labels=["field"])
        for field, shifts in shift["fields"].items():
            family.add_metric([field], shifts[kind])
        yield family
    if shift["predictions"] is not None:
        yield GaugeMetricFamily("streamboost_prediction_shift", about.format("the predictions"), shift["predictions"])


class QuietHandler(WSGIRequestHandler):
    timeout = 10  # a silent client must not hold a thread for ever

    def log_message(self, format: str, *args: object) -> None:
        """A line for each scrape would drown the run's own log."""


@contextmanager
def monitoring(address: str | None) -> Iterator[Monitor]:
    """Serve at PORT on loopback, or at HOST:PORT. With no address, nothing listens."""
    monitor = Monitor()
    if address is None:
        yield monitor
        return
    try:
        host, port = parse_address(address)
        server = make_server(host, port, application(monitor), ThreadingWSGIServer, QuietHandler)
    except (OSError, ValueError) as error:
        raise OptionError(f"cannot serve metrics at {address!r}: {error}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        log.info("serving /metrics and /health at %s:%d", host, server.server_port)
        try:
            yield monitor
        finally:
            server.shutdown()


def parse_address(address: str) -> tuple[str, int]:
    """PORT is on loopback. Raises ValueError."""
    parts = urlsplit(f"//:{address}" if address.isdecimal() else f"//{address}")
    if parts.port is None:
        raise ValueError("give PORT or HOST:PORT")
    return parts.hostname or "127.0.0.1", parts.port


def registry_of(monitor: Monitor) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(monitor)
    ProcessCollector(registry=registry)
    return registry


def application(monitor: Monitor) -> WSGIApplication:
    metrics = make_wsgi_app(registry_of(monitor))

    def respond(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] != "/health":
            return metrics(request, start_response)
        trouble = monitor.health()
        start_response("503 Service Unavailable" if trouble else "200 OK", [("Content-Type", "text/plain")])
        return [f"{trouble or 'ok'}\n".encode()]

    return respond
