"""Where to read each partition from: the checkpoint if the broker still agrees with it, and otherwise `start`."""

import logging
from contextlib import suppress
from datetime import UTC, datetime

from kafka import TopicPartition

from streamboost.errors import BrokerError, OptionError
from streamboost.kafka.cluster import EARLIEST, LATEST, Cluster, Topic, describe_place
from streamboost.sources.batch import TopicOffsets

log = logging.getLogger("streamboost")


def parse_time(text: str, option: str) -> int:
    """An ISO 8601 time, in UTC unless it names a zone, as Kafka's milliseconds. Those are accepted too."""
    if text.isdecimal() and len(text) == 13:
        return int(text)
    # Python lets any character follow the date, and so reads the nanoseconds 1704010100000000000 as a day in 1704.
    if not text.isdecimal() or len(text) == len("YYYYMMDD"):
        with suppress(ValueError):
            time = datetime.fromisoformat(text)
            return max(0, round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000))
    raise OptionError(f"{option} needs a time such as 2030-01-31T09:00 or 1896080400000, not {text!r}")


def parse_start(text: str) -> int:
    named = {"earliest": EARLIEST, "latest": LATEST}
    return named[text] if text in named else parse_time(text, "--start, unless it is earliest or latest,")


def parse_period(text: str) -> range:
    """FROM/UNTIL as a range of milliseconds."""
    first, _, last = text.partition("/")
    if period := range(parse_time(first, "--skip FROM/UNTIL"), parse_time(last, "--skip FROM/UNTIL")):
        return period
    raise OptionError(f"--skip FROM/UNTIL must end after it begins, unlike {text!r}")


def resume_offsets(
    cluster: Cluster, topic: Topic, saved: TopicOffsets | None, accept_loss: bool, start: int
) -> dict[TopicPartition, int]:
    """Check a topic's saved offsets against the broker. A new partition is read from its beginning.

    A new topic, or a partition whose place is lost, begins at `start`.
    """

    def report_loss(cause: str) -> None:
        where = "with the messages that are there now" if start == EARLIEST else "at --start"
        if not accept_loss:
            raise BrokerError(f"{cause}. Pass --accept-loss to go on {where}")
        log.warning("%s. Going on %s.", cause, where)

    if saved is None:
        return cluster.offsets(topic.partitions, start)
    if saved["id"] and topic.id and saved["id"] != topic.id:  # an old api_version shows no ids
        report_loss(f"the topic {topic.partitions[0].topic!r} was deleted and made again, or this is another cluster")
        return cluster.offsets(topic.partitions, start)
    offsets, ends = cluster.offsets(topic.partitions, EARLIEST), cluster.ends(topic.partitions)
    for partition, offset in zip(topic.partitions, saved["offsets"], strict=False):
        place, first, end = describe_place(partition, offset), offsets[partition], ends[partition]
        if offset < first:
            report_loss(f"{first - offset} messages from {place} on were deleted unread, by retention or by hand")
            offset = max(first, cluster.offsets([partition], start)[partition])
        elif offset > end:
            report_loss(f"the model has read up to {place}, but the broker has lost everything after offset {end}")
        offsets[partition] = min(offset, end)
    return offsets
