"""Plays files into a topic, a JSON object for each record."""

import logging
import math
import threading
import time
from collections.abc import Mapping
from contextlib import closing

from streamboost.aliases import Summary
from streamboost.encoding.columns import read_times, to_list
from streamboost.encoding.values import to_text
from streamboost.errors import InputError, OptionError
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.topic_sinks import TopicWriter, to_messages
from streamboost.runtime.rejects import RejectHandler
from streamboost.runtime.roles import Roles, no_such_field
from streamboost.runtime.settings import divide
from streamboost.runtime.stopping import stop_on_signals
from streamboost.runtime.topic_settings import ProduceOptions
from streamboost.sources.batch import Batch
from streamboost.sources.file_options import FileOptions
from streamboost.sources.files import FileSource
from streamboost.sources.paths import Paths

log = logging.getLogger("streamboost")

MAX_SET_ASIDE = 0.5
GRACE_MS = 3_600_000  # a message with less than this to live is as good as lost


def produce(
    files: Paths,
    topic: str,
    *,
    bootstrap_servers: str,
    kafka: Mapping[str, object] | None = None,
    stop: threading.Event | None = None,
    **options: object,
) -> Summary:
    """Send each record of `files` to `topic`, which is made if it is missing. `options` are the command's flags."""
    settings, file_options = divide(options, ProduceOptions, FileOptions)
    source = FileSource(files, file_options, verbatim=[settings.key], remember=False, prefetch=True, rate=settings.rate)
    roles, rejects = Roles({"key": settings.key, "time": settings.time}), RejectHandler(MAX_SET_ASIDE)
    rejects.advice = ""  # this command has no such flag
    started, is_first = time.monotonic(), True
    with (
        Cluster(bootstrap_servers, kafka) as cluster,
        stop_on_signals(stop) as stop,
        closing(source.read({})) as batches,
    ):
        # Retention goes by a message's timestamp, so the usual seven days would delete older data at once.
        writer = TopicWriter(cluster, topic, {"retention.ms": "-1"} if settings.time else None)
        check_topic(writer, settings)
        for batch in batches:
            rejects.add(batch.size, batch.rejected)
            if batch.size:
                if is_first and settings.key and roles.column(batch, "key") is None:  # JSON has no header to check
                    log.warning("so far, %s", no_such_field("key", settings.key, batch.columns))
                is_first = False
                send(writer, batch, roles)
            if stop.is_set():
                break
        writer.flush()
    rejects.end()
    return {"records": rejects.records, "set_aside": rejects.count, "seconds": time.monotonic() - started}


def check_topic(writer: TopicWriter, settings: ProduceOptions) -> None:
    topic, configs = writer.topic, writer.configs
    if "compact" in configs.get("cleanup.policy", "") and settings.key is None:
        raise OptionError(f"the topic {topic!r} is compacted, so each message needs a key. Name its field with --key")
    if settings.time and configs.get("message.timestamp.type") == "LogAppendTime":
        raise OptionError(f"the topic {topic!r} stamps messages itself (LogAppendTime), so --time would be lost")
    if settings.time and not configs:
        log.warning("may not read the retention.ms of %r. Kafka will soon delete any message older than that", topic)


def oldest_kept(configs: Mapping[str, str]) -> float:
    """The earliest timestamp that a topic would keep for long enough to be read."""
    retention = int(configs.get("retention.ms", -1))
    if retention < 0 or "delete" not in configs.get("cleanup.policy", "delete"):
        return -math.inf
    return time.time() * 1000 - retention + min(GRACE_MS, retention / 10)


def send(writer: TopicWriter, batch: Batch, roles: Roles) -> None:
    keys = [None if key is None else to_text(key).encode() for key in to_list(roles.column(batch, "key"), batch.size)]
    values = to_messages(batch.columns) if batch.columns else [b"{}"] * batch.size
    writer.send_all(values, keys, timestamps(writer, batch, roles) if "time" in roles.named else None)


def timestamps(writer: TopicWriter, batch: Batch, roles: Roles) -> list[int]:
    stamps, oldest = list[int](), oldest_kept(writer.configs)
    for row, seconds in enumerate(read_times(roles.column(batch, "time"), batch.size)[0].tolist()):
        if not seconds >= 0:
            raise InputError(f"{batch.place(row)}: {roles.named['time']!r} is not a time since 1970")
        if seconds * 1000 < oldest:
            raise InputError(
                f"{batch.place(row)}: {roles.named['time']!r} is so old that the topic {writer.topic!r} would "
                "delete the message at once. Raise its retention.ms, name a new topic, or leave out --time"
            )
        stamps.append(round(seconds * 1000))
    return stamps
