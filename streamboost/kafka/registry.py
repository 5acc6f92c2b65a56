"""Reads messages in Confluent's wire format, each by the schema that wrote it, which a registry supplies.

Schemas are fetched before a batch is decoded. So what goes wrong with the registry is never taken for a bad message.
"""

import logging
import math
import re
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast
from urllib.parse import urlsplit

from streamboost.aliases import Record
from streamboost.errors import BrokerError, OptionError, needs_extra
from streamboost.kafka.client_settings import REGISTRY_PREFIX
from streamboost.kafka.messages import Message

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import Schema as StoredSchema

log = logging.getLogger("streamboost")

ID_HEADER = "__value_schema_id"
# An id is a positive int32, and only a header holds a GUID. A registry answers for others as if it were away.
FRAME = re.compile(rb"\0[\0-\x7f]...", re.DOTALL)
HEADER_FRAME = re.compile(FRAME.pattern + rb"|\x01.{16}", re.DOTALL)
NO_SUCH_SCHEMA = (40401, 40402, 40403)  # the API's own codes. A 404 without one comes from something else
TIMEOUT_SECONDS, PAUSE_SECONDS = 5, 0.5
FIRST_CONTACT_SECONDS = 60.0  # a registry that has never answered may be a mistyped address
UNKNOWN_SECONDS = 15.0  # a replica may lag, so it must deny a schema for this long
MEMORY_SECONDS = 60.0  # for which it is then believed
MAX_SCHEMAS = 10_000

Deserializer = Callable[[bytes], Record]


class Reference(Protocol):
    """The client types these as optional, but a registry gives them all."""

    name: str
    subject: str
    version: int


class Schema(NamedTuple):
    kind: str
    text: str
    imports: dict[str, str]  # the texts that it refers to, at any depth, by name. Each follows those that it needs


def framed(message: Message) -> tuple[bytes, bytes] | None:
    """The bytes that name a message's schema, and the rest. They come first in its value, or are in a header."""
    header = next((value for name, value in message.headers if name == ID_HEADER), None) if message.headers else None
    data = (header or b"") + (message.value or b"")
    found = (HEADER_FRAME if header else FRAME).match(data)
    return (found[0], data[found.end() :]) if found else None


def schema_name(frame: bytes) -> int | str:
    return str(uuid.UUID(bytes=frame[1:])) if frame[0] else int.from_bytes(frame[1:])


class Registry:
    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        with needs_extra("registry", "'confluent-kafka[protobuf]' fastavro grpcio-tools"):
            from confluent_kafka.schema_registry import SchemaRegistryClient

            from streamboost.kafka.schemas import decoder_for
        if any(urlsplit(each).scheme not in ("http", "https") for each in url.split(",")):
            raise OptionError("--schema-registry must begin with http:// or https://")
        given = {name.removeprefix(REGISTRY_PREFIX).replace("_", "."): value for name, value in settings.items()}
        try:
            self._client = SchemaRegistryClient({"url": url, "timeout": TIMEOUT_SECONDS, "max.retries": 0} | given)
        except (ValueError, TypeError, OSError) as error:
            raise OptionError(f"the settings of the schema registry are wrong: {error}") from None
        self.url, self.is_away, self._decoder_for = url, False, decoder_for
        self._decoders: dict[bytes, Deserializer] = {}
        self._refusals: dict[bytes, tuple[str, float]] = {}  # why there is no decoder, and until when that holds
        self._failing_since: float | None = None
        self._denying_since: float | None = None
        self._denied_at = -math.inf
        self._has_answered = False

    def close(self) -> None:
        self._client.close()

    def decode(self, frame: bytes, payload: bytes) -> Record:
        """After `prepare`. A ValueError says what is wrong with the message."""
        if (decoder := self._decoders.get(frame)) is None:
            raise ValueError(self._refusals[frame][0])
        try:
            record = decoder(payload)
        except Exception as error:  # the bytes are all that the decoder has to go on
            raise ValueError(f"it does not fit its schema {schema_name(frame)}: {error!r:.200}") from None
        if not isinstance(record, dict):
            raise ValueError(f"its schema {schema_name(frame)} is not that of a record with named fields")
        return record

    def prepare(self, frames: Iterable[bytes]) -> bool:
        """Fetch the schemas that are new. False, after a pause, if the caller is to try again."""
        now = time.monotonic()
        self._refusals = {frame: each for frame, each in self._refusals.items() if each[1] > now}
        if len(self._decoders) > MAX_SCHEMAS:
            self._decoders.clear()
        if not (new := set(frames) - self._decoders.keys() - self._refusals.keys()):
            return True
        try:
            unknown = [frame for frame in sorted(new) if not self._learn(frame)]
            if unknown and self._decoders:  # an empty or restoring registry denies every schema
                self._client.clear_caches()
                self._fetch(next(iter(self._decoders)))
        except Exception as error:  # of a connection, a proxy's page, or an answer that is cut short
            self._note_outage(error)
            time.sleep(PAUSE_SECONDS)
            return False
        if self.is_away:
            log.info("the schema registry at %s is back", self.url)
        self.is_away, self._has_answered, self._failing_since = False, True, None
        return self._give_up_on(unknown)

    def _learn(self, frame: bytes) -> bool:
        """False if the registry says that it has no such schema."""
        try:
            schema = self._fetch(frame)
        except Exception as error:
            if getattr(error, "error_code", None) in NO_SUCH_SCHEMA:
                return False
            raise
        try:
            self._decoders[frame] = self._decoder_for(schema)
        except Exception as error:  # its messages may well be good, so they are not set aside
            raise BrokerError(f"cannot use the schema {schema_name(frame)} of {self.url}: {error!s:.500}") from error
        return True

    def _fetch(self, frame: bytes) -> Schema:
        get = self._client.get_schema_by_guid if frame[0] else self._client.get_schema
        found, imports = get(schema_name(frame)), dict[str, str]()  # type: ignore[arg-type]

        def gather(schema: "StoredSchema") -> str:
            for each in cast(list[Reference], schema.references or []):
                if each.name not in imports:
                    imports[each.name] = gather(self._client.get_version(each.subject, each.version, True).schema)
            if not isinstance(schema.schema_str, str):
                self._client.clear_caches()
                raise ValueError("its answer holds no schema")
            return schema.schema_str

        return Schema(found.schema_type or "AVRO", gather(found), imports)

    def _note_outage(self, error: Exception) -> None:
        if isinstance(error, BrokerError):
            raise error
        status, now = getattr(error, "http_status_code", None), time.monotonic()
        cause = f"HTTP status {status}" if status else f"{type(error).__name__}: {error!s:.200}"
        self._failing_since, self._denying_since = self._failing_since or now, None
        is_mistake = status in (401, 403, 404) or "CERTIFICATE_VERIFY_FAILED" in cause
        if not self._has_answered and (is_mistake or now > self._failing_since + FIRST_CONTACT_SECONDS):
            advice = f"the setting {REGISTRY_PREFIX}basic_auth_user_info" if status in (401, 403) else "its URL"
            raise BrokerError(f"cannot use the schema registry at {self.url} ({cause}). Check {advice}") from None
        if not self.is_away:
            log.warning("the schema registry at %s is away (%s); waiting for it", self.url, cause)
        self.is_away = True

    def _give_up_on(self, unknown: list[bytes]) -> bool:
        """A stream of junk names ever new schemas, so one wait serves all that come soon after it."""
        now = time.monotonic()
        if unknown and now > self._denied_at + MEMORY_SECONDS:
            if self._denying_since is None:
                log.warning("the registry has no schema %s; asking again for a while", schema_name(unknown[0]))
                self._denying_since = now
            if now < self._denying_since + UNKNOWN_SECONDS:
                time.sleep(PAUSE_SECONDS)
                return False
        self._denying_since = None
        for frame in unknown:
            self._refusals[frame] = (
                f"the registry at {self.url} has no schema {schema_name(frame)}",
                now + MEMORY_SECONDS,
            )
            self._denied_at = now
        return True
