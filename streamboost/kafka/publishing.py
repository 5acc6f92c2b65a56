"""How a frozen predictor gets from the learner to workers and replicas: through a compacted topic or a path.

A learner that lost its checkpoint starts again from nothing, so not every model may take the place of another.
"""

import io
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self, cast

import zstandard

from streamboost.errors import BrokerError, ModelFileError
from streamboost.explain.wording import counted
from streamboost.kafka import bulk
from streamboost.kafka.cluster import EARLIEST, LATEST, Cluster, describe_place
from streamboost.kafka.messages import NO_MESSAGES, Message
from streamboost.kafka.topic_sinks import TopicWriter
from streamboost.model.model import Model
from streamboost.model.persistence import open_model
from streamboost.model.predictor import Predictor, labels_learned
from streamboost.storage.locations import Location
from streamboost.storage.model_file import from_file, to_chunks

log = logging.getLogger("streamboost")

MODEL_KEY = b"model"  # compaction keeps the last message of a key
PART_KEY, HEADER_BYTES, MIN_PART_BYTES = b"part-", 200, 2**14
MAX_PARTS = 200  # a model that is too large for one message comes in parts, of which the last has MODEL_KEY
# Of a model topic that we make. Compaction spares the newest segment, so small ones keep the topic small.
TOPIC_CONFIGS = {"cleanup.policy": "compact", "segment.bytes": str(2**26), "max.message.bytes": "8000000"}
MODELS_PER_POLL = 5
MAX_HISTORY = 500  # how far back to look, in case the newest models are damaged or untrained
MAX_MODEL_BYTES = 2**30
LOOK_SECONDS, STORE_LOOK_SECONDS = 0.2, 1.5  # an object store charges for each look

Loader = Callable[[], Predictor]

MIN_LABEL_SHARE = 0.2  # of the labels behind the model in service, which a successor must have learned
ENOUGH_LABELS = 10_000  # however many that model has
ENOUGH_FOR_ROLLBACK = 1_000


def to_message(predictor: Predictor) -> bytes:
    """A model file, compressed with zstd."""
    return zstandard.compress(b"".join(to_chunks(predictor.contents)))


def from_message(message: bytes) -> Predictor:
    try:
        if not 0 <= zstandard.frame_content_size(message) <= MAX_MODEL_BYTES:
            raise ModelFileError("it is not a streamboost model")
        data = zstandard.decompress(message)
    except zstandard.ZstdError as error:
        raise ModelFileError(f"it is corrupt or not a streamboost model ({error})") from None
    return Predictor(from_file(io.BytesIO(data), len(data)))


def is_part(message: Message) -> bool:
    return (message.key or b"").startswith(PART_KEY)


class ModelPublisher(TopicWriter):
    def __init__(self, cluster: Cluster, topic: str) -> None:
        super().__init__(cluster, topic, TOPIC_CONFIGS)

    def publish(self, predictor: Predictor) -> None:
        message = to_message(predictor)
        room = max(self.max_bytes - HEADER_BYTES, -(-len(message) // MAX_PARTS), MIN_PART_BYTES)
        *parts, last = (message[start : start + room] for start in range(0, len(message), room))
        for number, part in enumerate(parts):
            self.send(part, PART_KEY + b"%d" % number, partition=0)
        headers = [("version", predictor.version.encode()), *[("parts", b"%d" % len(parts))] * bool(parts)]
        self.send(last, MODEL_KEY, partition=0, headers=headers)
        try:
            self.flush()
        except BrokerError as error:
            raise BrokerError(f"cannot publish a model of {len(message):,} bytes: {error}") from None


class ModelTopic:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.partition = cluster.require([topic])[topic].partitions[0]
        self.first, self.end = (cluster.offsets([self.partition], when)[self.partition] for when in (EARLIEST, LATEST))
        self.consumer = cluster.consumer(reset="earliest")
        self.consumer.assign([self.partition])
        self.consumer.seek(self.partition, self.end)

    def history(self) -> Iterator[Loader]:
        """What had been published at the start, newest first."""
        for end in range(self.end, max(self.first, self.end - MAX_HISTORY), -MODELS_PER_POLL):
            self.consumer.seek(self.partition, max(self.first, end - MODELS_PER_POLL))
            page: list[Message] = []
            while (self.consumer.position(self.partition, timeout_ms=0) or 0) < end:
                page += [message for message in self._poll() if message.offset < end]
            self.consumer.seek(self.partition, self.end)
            yield from (partial(self._load, message) for message in reversed(page) if not is_part(message))

    def news(self) -> list[Loader]:
        """What has been published since, oldest first."""
        return [partial(self._load, message) for message in self._poll() if not is_part(message)]

    def _poll(self) -> list[Message]:
        polled = bulk.poll(self.consumer, LOOK_SECONDS * 1000, MODELS_PER_POLL).get(self.partition, NO_MESSAGES)
        return [message for message in polled if message.value is not None]

    def _parts_before(self, last: Message) -> list[bytes]:
        """If compaction has taken some, a newer model is on its way, and this one fails its checks."""
        count = dict(last.headers).get("parts") or b""
        if not count.isdigit():
            return []
        place, parts = self.consumer.position(self.partition, timeout_ms=0), list[bytes]()
        self.consumer.seek(self.partition, max(last.offset - min(int(count), MAX_PARTS), self.first))
        while (self.consumer.position(self.partition, timeout_ms=0) or 0) < last.offset:
            parts += [each.value or b"" for each in self._poll() if each.offset < last.offset]
        self.consumer.seek(self.partition, place or last.offset + 1)
        return parts

    def _load(self, message: Message) -> Predictor:
        try:
            return from_message(b"".join([*self._parts_before(message), message.value or b""]))
        except ModelFileError as error:
            place = describe_place(self.partition, message.offset)
            raise ModelFileError(f"cannot read the model at {place}: {error}") from None


class ModelPath:
    def __init__(self, path: Location) -> None:
        self.path = path
        self.seen: tuple[int | str, ...] = ()
        path.stat()  # a mistyped path is an error now, and not a wait without end

    def history(self) -> list[Loader]:
        return self.news()

    def news(self) -> list[Loader]:
        time.sleep(0 if not self.seen else LOOK_SECONDS if isinstance(self.path, Path) else STORE_LOOK_SECONDS)
        with suppress(OSError):  # a copy may be replacing it
            status = self.path.stat()
            if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self.seen:
                self.seen = stamp
                return [self._load]
        return []

    def _load(self) -> Predictor:
        try:
            model, _ = open_model(self.path)
        except ModelFileError as error:
            if isinstance(error.__cause__, OSError) and not isinstance(self.path, Path):
                self.seen = (0,)  # the store failed and not the model, so the next look fetches it again
            raise
        return model.frozen() if isinstance(model, Model) else cast(Predictor, model)


def in_service(history: Iterable[Loader]) -> tuple[Predictor | None, list[Loader]]:
    """The model that a worker which had seen the whole history would serve, and those after it, oldest first."""
    loaders, versions = list[Loader](), dict[int, str]()
    for index, loader in enumerate(history):
        loaders.append(loader)
        with suppress(ModelFileError):
            versions[index] = (predictor := loader()).version
            loaders[index] = partial(lambda each: each, predictor)  # a path may hold another by the next reading
            if predictor.n_learned >= ENOUGH_LABELS:  # nothing older can stand against it
                break
    if not versions:
        return None, loaders[::-1]
    chosen, serving = 0, ""
    for index, version in reversed(versions.items()):
        if not objection(version, serving):
            chosen, serving = index, version
    return loaders[chosen](), loaders[:chosen][::-1]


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
        first, later = in_service(self.feed.history())
        if first:
            self._serve(first)
        while not self._stop.is_set():
            for loader in later:
                try:
                    self._serve(loader())
                except ModelFileError as error:
                    self.refused += 1
                    serving = f"Still serving {self.predictor.version}." if self.predictor else ""
                    log.warning("refused a model: %s. %s", error, serving)
            later = self.feed.news()

    def _serve(self, new: Predictor) -> None:
        old = self.predictor
        if old and new.task != old.task:
            raise ModelFileError(f"{new.version} is a {new.task}, and this worker's readers expect a {old.task}")
        if old and (fields := old.encoder.schema.fields) and fields.keys().isdisjoint(new.encoder.schema.fields):
            raise ModelFileError(f"{new.version} has none of the fields that this worker's records have")
        if old and (reason := objection(new.version, old.version)):
            raise ModelFileError(reason)
        self.predictor = new
        log.info("serving the model %s", new.version)


def objection(new: str, old: str, may_be_rollback: bool = True) -> str | None:
    """Why the version `new` is too untrained to replace `old`, if it is.

    A lineage is named for the options and the first record, so a learner that reads its topic again keeps the name.
    Only that learner knows that it is no rollback.
    """
    is_rollback = may_be_rollback and new.rpartition("-")[0] == old.rpartition("-")[0]
    needed = min(int(MIN_LABEL_SHARE * labels_learned(old)), ENOUGH_FOR_ROLLBACK if is_rollback else ENOUGH_LABELS)
    if labels_learned(new) >= needed:
        return None
    learned = counted(labels_learned(new), "labels")
    return f"{new} is untrained: it has learned {learned}, and needs {needed:,} to replace {old}"
