"""The way to one Kafka cluster: its clients, its topics and their offsets."""

import gc
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from logging.handlers import BufferingHandler
from typing import NamedTuple, Self, TypeVar, cast

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource

from streamboost.aliases import Value
from streamboost.errors import BrokerError, OptionError
from streamboost.kafka.bulk import fetch_in_bulk
from streamboost.kafka.client_settings import REGISTRY_PREFIX, gather_settings
from streamboost.kafka.registry import Registry

log = logging.getLogger("streamboost")

EARLIEST, LATEST = -2, -1  # the protocol's stand-ins for a timestamp
# What a request raises while a broker is away.
OUTAGE = (errors.RetriableError, errors.UnknownBrokerIdError)
HUNG_UP = "socket disconnected"

Client = TypeVar("Client", KafkaAdminClient, KafkaConsumer, KafkaProducer)

# Azure Event Hubs has the narrowest published limits of the managed services, and these keep within them.
TUNING: dict[str, Value] = {
    "client_id": "streamboost",
    "bootstrap_timeout_ms": 5_000,
    "request_timeout_ms": 30_000,  # over 20 s
    "connections_max_idle_ms": 180_000,  # under 240 s
    "reconnect_backoff_max_ms": 1_000,
    "metadata_max_age_ms": 10_000,  # how soon a consumer group sees new partitions
    "metrics_enabled": False,
    "allow_auto_create_topics": False,
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
    "max_poll_records": 65_536,  # a whole fetch, so that the next is on its way while this one is learned
    "fetch_max_wait_ms": 50,  # a broker serves one fetch at a time, so a quiet partition delays a busy one this long
    "session_timeout_ms": 10_000,  # how soon a killed worker's partitions are handed on
    "heartbeat_interval_ms": 1_000,  # how soon the others hear of a rebalance
    "linger_ms": 5,
    "batch_size": 256 * 1024,
    "max_request_size": 1_000_000,  # under 1,046,528 bytes
    "delivery_timeout_ms": 2**31 - 1,  # outlast any outage
}

YOUNG_OBJECTS = 200_000  # more than the messages in flight amount to


class Topic(NamedTuple):
    id: str | None  # changes when the topic is deleted and made again
    partitions: list[TopicPartition]


def describe_place(partition: TopicPartition, offset: int) -> str:
    return f"{partition.topic} partition {partition.partition} offset {offset}"


class Cluster:
    """A context that closes the clients that it made, and turns their exceptions into `BrokerError`."""

    def __init__(self, servers: str, settings: Mapping[str, object] | None = None) -> None:
        self.servers, self.is_away = servers, False
        self._settings = TUNING | gather_settings(settings)
        self._settings["bootstrap_servers"] = servers.replace(" ", "").split(",")
        self._clients = ExitStack()
        self._registry: Registry | None = None
        self._admin = self._clients.enter_context(self._connect(KafkaAdminClient))

    def __enter__(self) -> Self:
        self._clients.enter_context(seldom_collecting())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._clients.close()
        if isinstance(error, errors.KafkaError):
            raise BrokerError(f"Kafka at {self.servers} failed: {error}") from error

    @property
    def trouble(self) -> str | None:
        if self.is_away:
            return "Kafka is away"
        return "the schema registry is away" if self._registry and self._registry.is_away else None

    def registry(self, url: str | None) -> Registry | None:
        if url:
            settings = {name: value for name, value in self._settings.items() if name.startswith(REGISTRY_PREFIX)}
            self._registry = self._clients.enter_context(closing(Registry(url, settings)))
        return self._registry

    def consumer(self, group: str | None = None, reset: str = "none", is_member: bool = False) -> KafkaConsumer:
        instance = self._settings.get("group_instance_id") if is_member else None  # it names one member of one group
        consumer = self._connect(KafkaConsumer, group_id=group, group_instance_id=instance, auto_offset_reset=reset)
        fetch_in_bulk(consumer)
        self._clients.callback(consumer.close, timeout_ms=2_000)
        return consumer

    def producer(self, max_bytes: int) -> KafkaProducer:
        """A topic's limit on size holds for a whole batch of messages."""
        producer = self._connect(KafkaProducer, batch_size=min(self._settings["batch_size"], max_bytes))
        self._clients.callback(abandon, producer)
        return producer

    def _connect(self, client: type[Client], **fixed: object) -> Client:
        settings = {name: value for name, value in self._settings.items() if name in client.DEFAULT_CONFIG}
        with connection_failures() as failures:
            try:
                return client(**settings | fixed)
            except (errors.KafkaConfigurationError, ValueError) as error:
                raise OptionError(f"the Kafka settings or the address {self.servers} are wrong: {error}") from None
            except errors.KafkaError as error:
                cause = explain([cast(tuple[object, Exception], record.args)[1] for record in failures] or [error])
                raise BrokerError(f"cannot connect to Kafka at {self.servers}: {cause}") from None

    @contextmanager
    def riding_out_outage(self) -> Iterator[None]:
        """Give up the block if the broker is away, and keep `is_away` true to it."""
        was_away = self.is_away
        try:
            yield
            self.is_away = False
            if was_away:
                log.info("Kafka at %s is back", self.servers)
        except OUTAGE as error:
            self.is_away = True
            if not was_away:
                log.warning("Kafka at %s is away (%s); waiting for it", self.servers, type(error).__name__)

    def find(self, names: Iterable[str]) -> dict[str, Topic]:
        """Describe those of the topics that exist."""
        found = {}
        for topic in self._admin.describe_topics(list(names)):
            name, error = topic["name"], errors.for_code(topic["error_code"])
            if error is errors.NoError:
                numbers = sorted(each["partition_index"] for each in topic["partitions"])
                found[name] = Topic(topic.get("topic_id"), [TopicPartition(name, number) for number in numbers])
            elif issubclass(error, OUTAGE) and error is not errors.UnknownTopicOrPartitionError:
                raise error(name)
            elif error is not errors.UnknownTopicOrPartitionError:
                raise BrokerError(f"Kafka at {self.servers} refuses the topic {name!r}: {error.message}")
        return found

    def require(self, names: Iterable[str]) -> dict[str, Topic]:
        found = self.find(names := list(names))
        if missing := [name for name in names if name not in found]:
            raise BrokerError(f"Kafka at {self.servers} has no topic {missing[0]!r}")
        return found

    def create_if_missing(self, name: str, configs: Mapping[str, str] | None = None) -> None:
        if not self.find([name]):
            with suppress(errors.TopicAlreadyExistsError):  # another worker was quicker
                self._admin.create_topics({name: {"configs": configs or {}}})
            self._admin.wait_for_topics([name])

    def configs(self, topic: str) -> dict[str, str]:
        """A topic's settings. There are none for a user who may not describe them."""
        described = self._admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        return {name: each["value"] for name, each in described["topic"][topic].items()}

    @property
    def max_request_bytes(self) -> int:
        return self._settings["max_request_size"]

    def ends(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """Where each partition ends. LATEST stops short of that, at the first message of an open transaction."""
        found = self._admin.list_partition_offsets(dict.fromkeys(partitions, LATEST), "read_uncommitted")
        return {partition: each.offset for partition, each in found.items()}

    def offsets(self, partitions: Iterable[TopicPartition], when: int) -> dict[TopicPartition, int]:
        """Each partition's first offset at EARLIEST, LATEST or a time in milliseconds; its end if none is so late."""
        # A consumer would ask on the connection where its own fetch is waiting.
        found = self._admin.list_partition_offsets(dict.fromkeys(partitions, when), self._settings["isolation_level"])
        offsets = {partition: each.offset for partition, each in found.items()}
        too_old = [partition for partition, offset in offsets.items() if offset < 0]
        return offsets | (self.offsets(too_old, LATEST) if too_old and when >= 0 else {})


def abandon(producer: KafkaProducer) -> None:
    """Close a producer without waiting for a broker that is away. What mattered has been confirmed already."""
    with suppress(errors.KafkaError):
        producer.close(timeout=1)


@contextmanager
def connection_failures() -> Iterator[list[logging.LogRecord]]:
    """kafka-python raises one timeout for a closed port, a bad certificate or a wrong password. Its log says which."""
    handler, logger = BufferingHandler(capacity=10_000), logging.getLogger("kafka.net.manager")
    handler.addFilter(lambda record: str(record.msg).startswith("Bootstrap connection to"))
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def explain(failures: list[Exception]) -> str:
    """The most telling one. The last attempt just runs out of time, and a broker that hangs up may go unheard."""
    timeouts = (errors.KafkaTimeoutError, errors.RequestTimedOutError)
    reason = str(min(failures, key=lambda each: (isinstance(each, timeouts), HUNG_UP in str(each))))
    return "it hung up. Check security_protocol, and the password or token" if HUNG_UP in reason else reason


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Messages die by reference count. At the usual threshold they first grow old and set off full collections."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], YOUNG_OBJECTS), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
