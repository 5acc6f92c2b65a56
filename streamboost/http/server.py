"""Runs a learner or a replica under uvicorn, until it is stopped."""

import asyncio
import gc
import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import uvicorn

from streamboost.aliases import Summary
from streamboost.http.access import Access
from streamboost.http.protocol import HttpProtocol
from streamboost.http.queue import RequestQueue, Service, Unavailable
from streamboost.http.routes import application
from streamboost.runtime.monitoring import Monitor
from streamboost.runtime.transform import Transform

log = logging.getLogger("streamboost")

TICK_SECONDS, SWITCH_SECONDS = 0.05, 0.0002
configure = partial(
    uvicorn.Config,
    lifespan="off",
    ws="none",
    log_config=None,
    log_level="error",
    access_log=False,
    proxy_headers=False,
    server_header=False,
    timeout_keep_alive=75,  # longer than that of the usual load balancers, or they would reuse a closing connection
    timeout_graceful_shutdown=10,
)


@contextmanager
def _short_pauses() -> Iterator[None]:
    """A full collection would walk all that numba has imported, for a tenth of a second. Requests leave few cycles.

    And by default another thread keeps the interpreter's lock for 5 ms, each time that the loop has let go of it.
    """
    threshold, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.freeze()
    gc.set_threshold(20_000)
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*threshold)
        gc.unfreeze()


def run_server(
    service: Service,
    listener: socket.socket,
    token: str | None,
    monitor: Monitor,
    transform: Transform | None,
    watch: Callable[[Service], None] | None,
    stop: threading.Event,
) -> None:
    """Requests that have begun are answered before it returns. Raises whatever stopped the service."""
    queue = RequestQueue(service, listener)

    def figures() -> Summary:
        return service.figures() | {"requests": queue.n_requests, "overloaded": queue.n_overloaded}

    def report_now() -> None:
        monitor.report(figures, service.trouble, at_once=True)

    def report() -> None:
        monitor.report(figures, service.trouble)
        if watch:
            watch(service)

    app = Access(application(queue, monitor, report_now, transform, token is not None), token)
    server = uvicorn.Server(config := configure(app, http=HttpProtocol, interface="asgi3"))

    async def serve() -> None:
        serving = asyncio.create_task(server.serve([listener]))
        while not serving.done():
            with suppress(Unavailable):
                queue.guarded(service.tick, report)
            server.should_exit |= stop.is_set() or queue.failure is not None
            await asyncio.wait([serving], timeout=TICK_SECONDS)
        serving.result()

    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    role = "a learner" if service.takes_labels else "a replica"
    log.info("%s is listening at http://%s:%d", role, f"[{host}]" if ":" in host else host, port)
    with _short_pauses(), asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(serve())
    if queue.failure:
        raise queue.failure
