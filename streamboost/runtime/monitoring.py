"""Prometheus metrics at /metrics and a health check at /health. Both only read what the run last reported."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer

from streamboost.errors import OptionError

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
    "schema_changes": "Fields that appeared, vanished or changed type.",
    "models_refused": "Published models that were corrupt or incompatible.",
}
GAUGES = {
    "records_per_second": f"Records predicted, over about the last {RATE_SECONDS} seconds.",
    "lag": "Messages not yet read.",
    "trees": "Trees in the model.",
    "waiting": "Records waiting for a label.",
    "checkpoint_age_seconds": "Time since the last checkpoint.",
}


class Monitor:
    def __init__(self) -> None:
        self.figures: Mapping[str, Any] = {}
        self.trouble: str | None = "starting"
        self._history: deque[tuple[float, int]] = deque([(time.monotonic(), 0)], int(RATE_SECONDS / REPORT_SECONDS))
        self._reported = time.monotonic()

    def report(self, take_figures: Callable[[], Mapping[str, Any]], trouble: str | None) -> None:
        """The figures have keys of COUNTERS and GAUGES, and may have `recent` metrics and the time `saved_at`."""
        now = time.monotonic()
        if now - self._reported >= REPORT_SECONDS:
            figures = take_figures()
            self._history.append((now, figures["new_records"]))
            then, before = self._history[0]
            rate = (figures["new_records"] - before) / (now - then)
            self.figures, self.trouble, self._reported = {**figures, "records_per_second": rate}, trouble, now

    def health(self) -> str | None:
        """What is wrong, if anything."""
        silence = time.monotonic() - self._reported
        return self.trouble or (f"stalled for {silence:.0f} seconds" if silence > STALLED_SECONDS else None)

    def collect(self) -> Iterator[Metric]:
        figures = dict(self.figures)
        if figures.get("saved_at") is not None:
            figures["checkpoint_age_seconds"] = time.monotonic() - figures["saved_at"]
        if changes := [count for name, count in figures.items() if name.startswith("fields_")]:
            figures["schema_changes"] = sum(changes)
        for family, names in ((CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES)):
            yield from (family(f"streamboost_{name}", names[name], figures[name]) for name in names if name in figures)
        recent = GaugeMetricFamily("streamboost_recent", "Metrics of the last thousand labels.", labels=["metric"])
        for name, value in figures.get("recent", {}).items():
            if value is not None:
                recent.add_metric([name], value)
        yield recent


class QuietHandler(WSGIRequestHandler):
    timeout = 10  # a silent client must not hold a thread for ever

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would drown the run's own log."""


@contextmanager
def monitoring(address: str | None) -> Iterator[Monitor]:
    """Serve at PORT on loopback, or at HOST:PORT. With no address, nothing listens."""
    monitor = Monitor()
    if address is None:
        yield monitor
        return
    try:
        parts = urlsplit(f"//:{address}" if address.isdecimal() else f"//{address}")
        host, port = parts.hostname or "127.0.0.1", parts.port
        if port is None:
            raise ValueError("give PORT or HOST:PORT")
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


def application(monitor: Monitor) -> Callable[..., Iterable[bytes]]:
    registry = CollectorRegistry()
    registry.register(monitor)
    ProcessCollector(registry=registry)
    metrics = make_wsgi_app(registry)

    def respond(request: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if request["PATH_INFO"] != "/health":
            return metrics(request, start_response)
        trouble = monitor.health()
        start_response("503 Service Unavailable" if trouble else "200 OK", [("Content-Type", "text/plain")])
        return [f"{trouble or 'ok'}\n".encode()]

    return respond
