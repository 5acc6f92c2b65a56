"""Answers over HTTP: as a learner, which takes labels too, or as a replica of published predictors."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import cast

from streamboost.aliases import Summary
from streamboost.errors import OptionError, needs_extra
from streamboost.http.learner import Learner
from streamboost.http.queue import Service
from streamboost.http.replica import Replica
from streamboost.http.settings import NOT_FOR_SERVE, ReplicaOptions, ServeOptions
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.publishing import LOOK_SECONDS, ModelPath, ModelTopic, NewestModel
from streamboost.options import Options
from streamboost.runtime.checkpoint import is_frozen
from streamboost.runtime.loop import Run
from streamboost.runtime.monitoring import monitoring
from streamboost.runtime.settings import as_flag, divide, gather, refuse_overwriting
from streamboost.runtime.stopping import stop_on_signals
from streamboost.runtime.transform import Transform
from streamboost.storage.locations import locate

log = logging.getLogger("streamboost")


def serve(
    *,
    bootstrap_servers: str | None = None,
    kafka: Mapping[str, object] | None = None,
    transform: Transform | None = None,
    watch: Callable[[Service], None] | None = None,
    stop: threading.Event | None = None,
    **options: object,
) -> Summary:
    """Answer requests until a signal comes or `stop` is set, and return the summary. The arguments are as in `consume`.

    It is a replica if `model` is a frozen predictor or a URI, or if there is only a `model_topic`.
    """
    with needs_extra("serve", "starlette uvicorn uvloop httptools"):
        from streamboost.http.access import bind, read_token
        from streamboost.http.server import run_server

    settings, _ = divide(options, ServeOptions, Options)
    for name in filter(options.get, NOT_FOR_SERVE):
        raise OptionError(f"serve has no option {name!r}")
    if not (settings.model or settings.model_topic):
        raise OptionError("name a checkpoint or a frozen predictor with --model, or follow a --model-topic")
    if bool(settings.model_topic) != bool(bootstrap_servers):
        raise OptionError("--model-topic and --bootstrap-servers go together")
    refuse_overwriting((), model=settings.model, publish=settings.publish)
    with ExitStack() as held:
        listener = held.enter_context(bind(settings.address, token := read_token(), settings.share_port))
        monitor = held.enter_context(monitoring(settings.metrics_address))
        cluster = held.enter_context(Cluster(bootstrap_servers, kafka)) if bootstrap_servers else None
        stop = held.enter_context(stop_on_signals(stop))
        service: Service
        if not isinstance(place := settings.model and locate(settings.model), Path) or is_frozen(place):
            service = _replica(options, cluster, held, stop)
        else:
            run = held.enter_context(Run(settings, options | {"transform": transform, "labels_route": True}))
            run.rejects.max_share, monitor.is_resumed = 1.0, run.model is not None
            service = Learner(run, cluster, held)
        monitor.report(service.figures, service.trouble)
        run_server(service, listener, token, monitor, transform, watch, stop)
        return service.finish()


def _replica(options: dict[str, object], cluster: Cluster | None, held: ExitStack, stop: threading.Event) -> Replica:
    settings, own = gather(options, ReplicaOptions), [each.name for each in fields(ReplicaOptions)]
    place = locate(settings.model) if settings.model else None
    kind = "a frozen predictor" if isinstance(place, Path) else "no local checkpoint"
    cause = f"{place} is {kind}" if place else "there is no --model to learn in"
    for name, value in options.items():
        if value is not None and name not in (*own, *(("target", "task") if settings.model else ())):
            raise OptionError(f"{as_flag(name)} is for a learner, and this is a replica, since {cause}")
    if settings.model and cluster:
        raise OptionError(f"{cause}, so say where the models come from with either --model or --model-topic")
    feed = ModelPath(place) if place else ModelTopic(cast(Cluster, cluster), str(settings.model_topic))
    replica = Replica(settings, held.enter_context(NewestModel(feed)))
    while not (cluster or replica.models.current() or stop.wait(LOOK_SECONDS / 10)):
        if replica.models.refused:
            raise OptionError(f"cannot serve {place}")
    replica.tick()
    return replica
