"""Kafka messages as a batch of records."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from streamboost.aliases import Column, Record
from streamboost.errors import OptionError
from streamboost.kafka.cluster import describe_place
from streamboost.kafka.messages import NO_MESSAGES, Message, Messages
from streamboost.kafka.registry import Deserializer, Registry, framed, schema_name
from streamboost.kernels.wire import records as layout
from streamboost.kernels.wire.octets import gather
from streamboost.sources.batch import Batch, Origin, Rejected
from streamboost.sources.envelopes import unwrapped
from streamboost.sources.file_options import too_long
from streamboost.sources.json_records import Parsed, by_column, parse_buffer, parse_record
from streamboost.sources.user_function import UserFunction

MAX_BATCH, MAX_BATCH_BYTES = 8_192, 2**24
KEY = "source_key"
# How a message names its schema: Apicurio's long id, Confluent's id, AWS Glue's version, or Avro's fingerprint.
SCHEMA_REFERENCE = re.compile(rb"\0{7}(?!\0\0)..|\0\0(?!\0{3})...|\x03[\0\x05].{16}|\xc3\x01.{8}", re.DOTALL)


class MessageDecoder:
    def __init__(
        self,
        deserializer: Deserializer | None,
        max_bytes: int,
        labels_topic: str | None = None,
        registry: Registry | None = None,
    ) -> None:
        if deserializer and registry:
            raise OptionError("give either a deserializer or a schema registry")
        self.max_bytes, self.labels_topic, self.registry = max_bytes, labels_topic, registry
        self.deserializer: UserFunction[bytes, Record] | None = None
        if deserializer:
            self.deserializer = UserFunction(lambda data: dict(deserializer(data)), "deserializer", schema_reference)

    def batches(self, messages: Messages) -> Iterator[tuple[Batch, int]]:
        """At least one batch, without a position, and how many messages it covers. Tombstones hold no record.

        While the registry is away, the batches are empty and cover none, so that their reader can report and stop.
        """
        if len(messages) > MAX_BATCH or (len(messages) > 1 and messages.sizes.sum() > MAX_BATCH_BYTES):
            yield from self._in_halves(messages)
            return
        present = messages[messages.sizes >= 0]
        if self.registry:
            frames = list(map(framed, present))
            while not self.registry.prepare(each[0] for each in frames if each):
                yield self._batch(NO_MESSAGES, {}, {}), 0
            parsed = self._by_schema(self.registry, present.values, frames)
        else:
            parsed = self._deserialize(self.deserializer, present.values) if self.deserializer else self._parse(present)
        if parsed:
            yield self._batch(present, *parsed), len(messages)
        else:  # they are too sparse
            yield from self._in_halves(messages)

    def _in_halves(self, messages: Messages) -> Iterator[tuple[Batch, int]]:
        yield from self.batches(messages[: len(messages) // 2])
        yield from self.batches(messages[len(messages) // 2 :])

    def _batch(self, present: Messages, columns: dict[str, Column], reasons: dict[int, str]) -> Batch:
        rows = present[np.delete(np.arange(len(present)), list(reasons))] if reasons else present
        rejected = [Rejected(origin(present, at), reasons[at], at - n) for n, at in enumerate(sorted(reasons))]
        batch = Batch(columns, len(rows), partial(origin, rows), {}, rejected, times=rows.seconds)
        topics = [each.topic for each in rows.sources]
        if self.labels_topic:
            batch.is_label = rows.by_source([each == self.labels_topic for each in topics]).astype(bool)
        batch.carried = {
            KEY: rows.parts(layout.KEY),
            "source_topic": rows.by_source(topics).tolist(),
            "source_partition": rows.by_source([each.partition for each in rows.sources]).tolist(),
            "source_offset": rows.offsets.tolist(),
        }
        return unwrapped(batch)

    def _parse(self, messages: Messages) -> Parsed | None:
        starts, sizes = messages.index[:, layout.VALUE].copy(), messages.sizes.copy()
        gather(messages.data, starts, sizes, data := np.empty(sizes.sum(), np.uint8))
        if (parsed := parse_buffer(data, sizes.cumsum() - sizes, sizes, self.max_bytes)) and parsed[1]:
            for at, message in zip(reasons := parsed[1], messages[np.array(list(reasons), int)], strict=True):
                reasons[at] = encoding_of(message) or reasons[at]
        return parsed

    def _deserialize(self, deserializer: UserFunction[bytes, Record], values: list[bytes]) -> Parsed | None:
        reasons = {index: too_long(self.max_bytes) for index, value in enumerate(values) if len(value) > self.max_bytes}
        short = [index for index in range(len(values)) if index not in reasons]
        records, errors = deserializer.map([values[index] for index in short])
        return by_column(records, reasons | {short[at]: f"cannot deserialize: {each!r}" for at, each in errors.items()})

    def _by_schema(
        self, registry: Registry, values: list[bytes], frames: list[tuple[bytes, bytes] | None]
    ) -> Parsed | None:
        """A message that names no schema is plain JSON, as on a topic of labels or from before a migration."""
        records, reasons = [], {}
        for index, (value, frame) in enumerate(zip(values, frames, strict=True)):
            try:
                if len(value) > self.max_bytes:
                    raise ValueError(too_long(self.max_bytes))
                records.append(registry.decode(*frame) if frame else parse_record(value))
            except ValueError as error:
                reasons[index] = str(error)
        return by_column(records, reasons)


def schema_reference(data: bytes) -> bytes | None:
    return found[0] if (found := SCHEMA_REFERENCE.match(data)) else None


def encoding_of(message: Message) -> str | None:
    """What a message that is not JSON is instead, if its first bytes tell."""
    if frame := framed(message):
        return f"it is in a schema registry's wire format (schema {schema_name(frame[0])}); give --schema-registry URL"
    if schema_reference(value := message.value or b"") or value.startswith(b"Obj\x01"):
        return "it is Avro, or is framed for AWS Glue's schema registry; read it from Python with a deserializer"
    return None


def origin(messages: Messages, row: int) -> Origin:
    partition = messages.sources[messages.index[row, layout.SOURCE]]
    return Origin(describe_place(partition, messages.offsets[row]), messages[row : row + 1].values[0])
