"""Streams Kafka topics through the loop."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from streamboost.aliases import Summary
from streamboost.errors import OptionError
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.decoding import MessageDecoder
from streamboost.kafka.group import OffsetCommitter
from streamboost.kafka.offsets import parse_period, parse_start
from streamboost.kafka.registry import Deserializer
from streamboost.kafka.topic_sinks import DeadLetterTopic, PredictionTopic
from streamboost.kafka.topic_source import OFFSETS, TopicSource
from streamboost.model.shift import ShiftMonitor
from streamboost.options import Options
from streamboost.runtime.loop import Run
from streamboost.runtime.monitoring import monitoring
from streamboost.runtime.releasing import Releases
from streamboost.runtime.settings import divide, refuse_overwriting
from streamboost.runtime.topic_settings import ConsumeOptions, distinct_topics
from streamboost.runtime.transform import Transform


def consume(
    topics: str | list[str],
    *,
    bootstrap_servers: str,
    kafka: Mapping[str, object] | None = None,
    deserializer: Deserializer | None = None,
    transform: Transform | None = None,
    watch: Callable[["TopicRun"], None] | None = None,
    stop: threading.Event | None = None,
    **options: object,
) -> Summary:
    """Predict each message of `topics` and learn its label. Returns the summary that `consume --json` prints.

    `options` are the command's flags, and `kafka` holds settings of kafka-python. `deserializer` turns a message's
    bytes into a dict, in place of JSON. `transform`, `watch` and `stop` are as in `replay`.
    """
    settings, _ = divide(options, ConsumeOptions, Options)
    topics = distinct_topics(topics, settings)
    refuse_overwriting((), model=settings.model, publish=settings.publish)
    with (
        monitoring(settings.metrics_address) as monitor,
        Run(settings, options | {"transform": transform, "deserializer": deserializer}) as run,
        Cluster(bootstrap_servers, kafka) as cluster,
    ):
        settings = run.settings
        distinct_topics(topics, settings)
        if run.model and run.model.n_learned and OFFSETS not in run.position and settings.start is None:
            raise OptionError(
                f"{run.path} was not trained on a topic, so it may have learned these messages already. "
                "Say where to begin with --start earliest, --start latest or --start TIME"
            )
        learner = TopicRun(run, topic_source(cluster, topics, settings, deserializer), settings)
        monitor.is_resumed, run.shift = run.model is not None, ShiftMonitor()

        def after_batch(_: Run) -> None:
            learner.commit_if_due()
            monitor.report(learner.figures, cluster.trouble)
            if watch:
                watch(learner)

        group = settings.group or f"streamboost-learner-{Path(str(settings.model)).name}"
        summary = run.follow(
            learner.source,
            predictions=PredictionTopic(cluster, topic) if (topic := settings.predictions_topic) else None,
            dead_letters=DeadLetterTopic(cluster, topic) if (topic := settings.dead_letter_topic) else None,
            transform=transform,
            committed=OffsetCommitter(cluster, learner.source.topics, group).commit,
            watch=after_batch,
            stop=stop,
        )
        learner.releases.publish_last()
        run.saver.wait()
        return summary | learner.counts()


def topic_source(
    cluster: Cluster, topics: list[str], settings: ConsumeOptions, deserializer: Deserializer | None
) -> TopicSource:
    everything = [*topics, settings.labels_topic] if settings.labels_topic else topics
    cluster.require(everything)  # before any output topic is made
    return TopicSource(
        cluster,
        everything,
        MessageDecoder(
            deserializer, settings.max_record_bytes, settings.labels_topic, cluster.registry(settings.schema_registry)
        ),
        start=parse_start(settings.start or "earliest"),
        accept_loss=settings.accept_loss,
        until_end=settings.until_end,
        period_to_skip=parse_period(settings.skip) if settings.skip else range(0),
        max_lag=settings.max_lag,
        # A record whose label was skipped would get the default, which is the wrong one.
        topics_to_sample=everything if settings.default_label in (None, "") else topics,
    )


class TopicRun:
    """A run over topics: its figures, and the predictors that it publishes."""

    def __init__(self, run: Run, source: TopicSource, settings: ConsumeOptions) -> None:
        self.run, self.source, self.releases = run, source, Releases(run, settings, source.cluster)
        self.has_start_to_save = settings.start is not None

    def counts(self) -> dict[str, int]:
        return {"skipped": self.source.skipped} | self.releases.counts()

    def figures(self) -> Summary:
        lag = self.source.reader.lag if self.source.reader else 0
        return self.run.figures() | {"lag": lag} | self.counts()

    def commit_if_due(self) -> None:
        has_offsets = self.run.position.get(OFFSETS, {}).keys() >= set(self.source.topics)
        if self.run.reader is None or not has_offsets:  # the first records are still held back
            return
        if self.has_start_to_save:  # after a crash, "latest" would be later, and the messages between would be lost
            self.has_start_to_save = False
            self.run.commit()
        self.releases.publish_if_due()
