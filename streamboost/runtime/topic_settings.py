"""The options of the commands that use Kafka. Importing this is cheap, so that `--help` can read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamboost.errors import OptionError
from streamboost.options import check_options, choice, number, option, whole
from streamboost.runtime.settings import OF_LABELS, Answering, Streaming, as_flag, column, duration, path
from streamboost.sources.file_options import MAX_RECORD_BYTES


def text(about: str) -> Any:
    return option(None, about, "text", lambda v: isinstance(v, str) and bool(v))


@dataclass(frozen=True)
class Serving:
    """What consume and score share."""

    predictions_topic: str | None = text("Publish each prediction to this topic.")
    dead_letter_topic: str | None = text("Send the messages that cannot be used to this topic.")
    metrics_address: str | None = text("Serve /metrics and /health at PORT on loopback, or at HOST:PORT.")
    until_end: bool = choice(False, "Stop at the end of what the topics hold now.", True, False)
    max_record_bytes: int = whole(MAX_RECORD_BYTES, "Set aside messages longer than this.", 1, 2**26)


@dataclass(frozen=True)
class Consuming(Serving, Streaming):
    labels_topic: str | None = text("The topic of labels that come late, matched to records by --id.")
    group: str | None = text("A group of its own in which to show progress to lag monitors. Named for the model.")
    start: str | None = text("earliest, latest or a time: where to begin a topic that has no saved offsets.")
    accept_loss: bool = choice(False, "Go on if saved offsets are gone, or a topic was made again.", True, False)
    skip: str | None = text("FROM/UNTIL: pass over the messages whose timestamps are in this period.")
    max_lag: int | None = whole(None, "Learn from a sample whenever more messages than this are waiting.", 1)
    model_topic: str | None = text("Publish the frozen predictor to this compacted topic, for `score`.")
    publish: Path | None = path("Publish the frozen predictor to this path, for `score`.")
    publish_seconds: float = duration(60.0, "The time between published predictors.", 1)

    @property
    def late_roles(self) -> tuple[str, ...]:
        return OF_LABELS if self.labels_topic else ()

    def check_fields(self, loss: str | None) -> None:
        super().check_fields(loss)
        if self.labels_topic and self.id is None:
            raise OptionError("name the field that matches labels to records with --id")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is None:
            raise OptionError("name the checkpoint with --model. It keeps the offsets, so that a restart can resume")
        if self.max_lag and self.predictions_topic:
            raise OptionError(
                "--max-lag skips records, so leave predicting to `streamboost score`, which sees them all"
            )


@dataclass(frozen=True)
class Scoring(Serving, Answering):
    model: Path | None = path("The path to which `consume --publish` writes predictors.")
    model_topic: str | None = text("The topic to which `consume --model-topic` sends predictors.")
    group: str | None = text("The consumer group that the workers share. By default it is named for their output.")
    dead_letter_topic: str | None = text("The topic for unusable messages. By default PREDICTIONS.dead-letters.")
    start: str = choice("earliest", "earliest or latest: where a new group begins.", "earliest", "latest")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.model is None) == (self.model_topic is None):
            raise OptionError("say where the models come from, with either --model-topic or --model")
        if self.predictions_topic is None:
            raise OptionError("name the topic for the predictions with --predictions-topic")


@dataclass(frozen=True)
class Producing:
    rate: float | None = number(None, "Send no more than this many records a second.", 0, 1e9)
    key: str | None = column("The field to use as each message's key.")
    time: str | None = column("The field to use as each message's timestamp. By default it is the time of sending.")

    def __post_init__(self) -> None:
        check_options(self)


def distinct_topics(topics: str | list[str], settings: Serving) -> list[str]:
    """The input topics. A topic with two roles would feed a run its own output."""
    inputs = list(dict.fromkeys([topics] if isinstance(topics, str) else topics))
    if not inputs:
        raise OptionError("name at least one topic")
    roles = dict.fromkeys(inputs, "an input")
    for name, topic in vars(settings).items():
        flag = as_flag(name)
        if name.endswith("_topic") and topic and (other := roles.setdefault(topic, flag)) != flag:
            raise OptionError(f"{flag} {topic} is also {other}; each needs a topic of its own")
    return inputs
