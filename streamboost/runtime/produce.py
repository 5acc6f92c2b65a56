"""Plays files into a topic, a JSON object for each record."""

import threading
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from streamboost.batch import Batch
from streamboost.encoding.values import to_text
from streamboost.errors import InputError
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.sinks import to_messages
from streamboost.kafka.writer import Writer
from streamboost.runtime.aside import SetAside
from streamboost.runtime.columns import read_times, to_list
from streamboost.runtime.files import Files, Paths
from streamboost.runtime.roles import Roles
from streamboost.runtime.settings import divide
from streamboost.runtime.stopping import stop_on_signals
from streamboost.runtime.topic_settings import Producing
from streamboost.sources.options import FileOptions

MOST_SET_ASIDE = 0.5


def produce(
    files: Paths,
    topic: str,
    *,
    bootstrap_servers: str,
    kafka: Mapping[str, Any] | None = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Send each record of `files` to `topic`, which is made if it is missing. `options` are the command's flags."""
    settings, file_options = divide(options, Producing, FileOptions)
    source = Files(files, file_options, [settings.key], remember=False, rate=settings.rate)
    roles, aside = Roles({"key": settings.key, "time": settings.time}), SetAside(MOST_SET_ASIDE)
    aside.advice = ""  # this command has no such flag
    started = time.monotonic()
    with (
        Cluster(bootstrap_servers, kafka) as cluster,
        stop_on_signals(stop) as stop,
        closing(source.read({})) as batches,
    ):
        writer = Writer(cluster, topic)
        for batch in batches:
            aside.add(batch.size, batch.rejected)
            if batch.size:
                send(writer, batch, roles)
            if stop.is_set():
                break
        writer.confirm()
    aside.end()
    return {"records": aside.records, "set_aside": aside.count, "seconds": time.monotonic() - started}


def send(writer: Writer, batch: Batch, roles: Roles) -> None:
    keys = [None if key is None else to_text(key).encode() for key in to_list(roles.column(batch, "key"), batch.size)]
    times = read_times(roles.column(batch, "time"), batch.size)
    values = to_messages(batch.columns) if batch.columns else [b"{}"] * batch.size
    for row, (value, key, seconds) in enumerate(zip(values, keys, times, strict=True)):
        milliseconds = round(seconds * 1000) if seconds is not None and seconds >= 0 else None
        if milliseconds is None and "time" in roles.named:
            raise InputError(f"{batch.origin(row).place}: {roles.named['time']!r} is not a time since 1970")
        writer.send(value, key, timestamp_ms=milliseconds)
