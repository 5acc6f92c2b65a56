"""How a frozen predictor gets from the learner to the score workers: through a compacted topic or a path."""

import io
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

import zstandard
from kafka.consumer.fetcher import ConsumerRecord

from streamboost.errors import BrokerError, ModelFileError
from streamboost.kafka.cluster import EARLIEST, LATEST, Cluster, describe_place
from streamboost.kafka.writer import Writer
from streamboost.loading import load
from streamboost.predictor import Predictor
from streamboost.storage.format import from_file, to_chunks

log = logging.getLogger("streamboost")

KEY = b"model"  # compaction keeps the last message of a key
# Of a model topic that we make. Compaction spares the newest segment, so small ones keep the topic small.
TOPIC_CONFIGS = {"cleanup.policy": "compact", "segment.bytes": str(2**26), "max.message.bytes": "8000000"}
FALLBACKS = 5  # how far back a new worker looks, in case the newest models are damaged
MOST_MODEL_BYTES = 2**30
LOOK_SECONDS = 0.2

Loader = Callable[[], Predictor]


def to_message(predictor: Predictor) -> bytes:
    """A model file, compressed with zstd."""
    return zstandard.compress(b"".join(to_chunks(predictor.contents)))


def from_message(message: bytes) -> Predictor:
    try:
        if not 0 <= zstandard.frame_content_size(message) <= MOST_MODEL_BYTES:
            raise ModelFileError("it is not a streamboost model")
        data = zstandard.decompress(message)
    except zstandard.ZstdError as error:
        raise ModelFileError(f"it is corrupt or not a streamboost model ({error})") from None
    return Predictor(from_file(io.BytesIO(data), len(data)))


class ModelPublisher:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.writer = Writer(cluster, topic, TOPIC_CONFIGS)

    def publish(self, predictor: Predictor) -> None:
        message = to_message(predictor)
        self.writer.send(message, KEY, partition=0, headers=[("version", predictor.version.encode())])
        try:
            self.writer.confirm()
        except BrokerError as error:
            raise BrokerError(f"cannot publish a model of {len(message):,} bytes: {error}") from None


class ModelTopic:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.partition = cluster.require([topic])[topic].partitions[0]
        first, end = (cluster.offsets([self.partition], when)[self.partition] for when in (EARLIEST, LATEST))
        self.consumer = cluster.consumer(reset="earliest")
        self.consumer.assign([self.partition])
        self.consumer.seek(self.partition, max(first, end - FALLBACKS))
        self.backlog_end = end

    def news(self) -> list[Loader]:
        """What has been published since the last call, oldest first."""
        messages: deque[ConsumerRecord] = deque(maxlen=FALLBACKS)
        while True:
            messages += self.consumer.poll(LOOK_SECONDS * 1000).get(self.partition, [])
            if (self.consumer.position(self.partition, timeout_ms=0) or 0) >= self.backlog_end:
                self.backlog_end = 0
                return [partial(self._load, message) for message in messages if message.value is not None]

    def _load(self, message: ConsumerRecord) -> Predictor:
        try:
            return from_message(message.value)
        except ModelFileError as error:
            place = describe_place(self.partition, message.offset)
            raise ModelFileError(f"cannot read the model at {place}: {error}") from None


class ModelPath:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.seen: tuple[int, ...] = ()
        path.stat()  # a mistyped path is an error now, and not a wait without end

    def news(self) -> list[Loader]:
        time.sleep(LOOK_SECONDS if self.seen else 0)
        with suppress(OSError):  # a copy may be replacing it
            status = self.path.stat()
            if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self.seen:
                self.seen = stamp
                return [self._load]
        return []

    def _load(self) -> Predictor:
        model = load(self.path)
        return model if isinstance(model, Predictor) else model.frozen()


class NewestModel:
    """A context in which a second thread keeps `predictor` current, so that a swap is one assignment."""

    def __init__(self, feed: ModelTopic | ModelPath) -> None:
        self.feed = feed
        self.predictor: Predictor | None = None
        self.refused = 0
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(1, "models")

    def __enter__(self) -> Self:
        self._following = self._pool.submit(self._follow)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._pool.shutdown(wait=False)
        wait([self._following], timeout=10 * LOOK_SECONDS)

    def current(self) -> Predictor | None:
        if self._following.done():
            self._following.result()  # raises what ended the thread
        return self.predictor

    def _follow(self) -> None:
        log.info("looking for a model")
        while not self._stop.is_set():
            for loader in reversed(self.feed.news()):
                try:
                    self._serve(loader())
                    break
                except ModelFileError as error:
                    self.refused += 1
                    serving = f"Still serving {self.predictor.version}." if self.predictor else ""
                    log.warning("refused a model: %s. %s", error, serving)

    def _serve(self, new: Predictor) -> None:
        old = self.predictor
        if old and new.task != old.task:
            raise ModelFileError(f"{new.version} is a {new.task}, and this worker's readers expect a {old.task}")
        if (
            old
            and old.encoder.schema.fields
            and not old.encoder.schema.fields.keys() & new.encoder.schema.fields.keys()
        ):
            raise ModelFileError(f"{new.version} has none of the fields that this worker's records have")
        self.predictor = new
        log.info("serving the model %s", new.version)
