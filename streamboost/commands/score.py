"""A worker that predicts with the newest published model. Kafka's consumer group shares out the partitions."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from streamboost.aliases import Summary
from streamboost.errors import InputError
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.decoding import MessageDecoder
from streamboost.kafka.group import GroupMember
from streamboost.kafka.publishing import LOOK_SECONDS, ModelPath, ModelTopic, NewestModel
from streamboost.kafka.registry import Deserializer
from streamboost.kafka.topic_sinks import DeadLetterTopic, PredictionTopic
from streamboost.model.predictor import Predictor
from streamboost.model.shift import ShiftMonitor
from streamboost.runtime.monitoring import monitoring
from streamboost.runtime.rejects import RejectCounts, RejectHandler
from streamboost.runtime.scoring import Scorer, require_fields
from streamboost.runtime.settings import divide
from streamboost.runtime.stopping import stop_on_signals
from streamboost.runtime.topic_settings import ScoreOptions, distinct_topics
from streamboost.runtime.transform import Transform, transformer
from streamboost.sources.batch import Batch
from streamboost.storage.locations import locate

log = logging.getLogger("streamboost")

COMMIT_SECONDS = 1.0  # about how much work a killed worker's successor repeats
DEAD_LETTERS, MAX_TOPIC_NAME = ".dead-letters", 249


def score(
    topics: str | list[str],
    *,
    bootstrap_servers: str,
    kafka: Mapping[str, object] | None = None,
    deserializer: Deserializer | None = None,
    transform: Transform | None = None,
    watch: Callable[["Worker"], None] | None = None,
    stop: threading.Event | None = None,
    **options: object,
) -> Summary:
    """Publish a prediction for each message of this worker's share of `topics`. The arguments are as in `consume`."""
    (settings,) = divide(options, ScoreOptions)
    if settings.dead_letter_topic is None:  # a worker has no disk of its own, and commits past what it sets aside
        stem = str(settings.predictions_topic)[: MAX_TOPIC_NAME - len(DEAD_LETTERS)]
        settings = replace(settings, dead_letter_topic=stem + DEAD_LETTERS)
    topics = distinct_topics(topics, settings)
    transformed = transformer(transform)
    with monitoring(settings.metrics_address) as monitor, Cluster(bootstrap_servers, kafka) as cluster:
        registry = cluster.registry(settings.schema_registry)
        decoder = MessageDecoder(deserializer, settings.max_record_bytes, registry=registry)
        group = settings.group or f"streamboost-{settings.predictions_topic}"
        member = GroupMember(cluster, topics, group, settings.start, settings.until_end)
        feed = (
            ModelTopic(cluster, settings.model_topic)
            if settings.model_topic
            else ModelPath(locate(settings.model or ""))
        )
        with stop_on_signals(stop) as stop, NewestModel(feed) as models:
            worker = Worker(cluster, member, models, settings)
            while not stop.is_set():
                if predictor := models.current():
                    for batch, covered in decoder.batches(messages := member.poll()):
                        worker.take(transformed(batch), predictor)
                        if messages and not covered:  # they wait for the registry, so they must not be committed
                            monitor.report(worker.figures, cluster.trouble)
                            if stop.is_set():
                                return worker.figures()
                    if member.has_caught_up or time.monotonic() > worker.committed_at + COMMIT_SECONDS:
                        worker.commit()
                        if settings.until_end and member.has_ended():
                            break
                else:
                    stop.wait(LOOK_SECONDS)  # only polling joins the group, so it holds no partition yet
                monitor.report(worker.figures, cluster.trouble if predictor else "waiting for a model")
                if watch:
                    watch(worker)
            if worker.rejects.records:
                worker.commit()
            return worker.figures()


class Worker(Scorer):
    def __init__(self, cluster: Cluster, member: GroupMember, models: NewestModel, settings: ScoreOptions) -> None:
        self.member, self.models = member, models
        self.dead_letters = DeadLetterTopic(cluster, str(settings.dead_letter_topic))
        # The group's past counts as good, or a restart just before a burst of bad messages could never get past it.
        rejects = RejectHandler(settings.max_set_aside, self.dead_letters, tally=RejectCounts(member.done_by_group()))
        super().__init__(settings, PredictionTopic(cluster, str(settings.predictions_topic)), rejects)
        self.committed_at, self.shift = self.started, ShiftMonitor()

    def take(self, batch: Batch, predictor: Predictor) -> None:
        if batch.size and not self.rejects.records:
            try:
                require_fields(predictor, batch)
            except InputError as error:  # a few sparse records are no reason to stop serving
                log.warning("%s", error)
        self.score(batch, predictor)

    def commit(self) -> None:
        """Outputs first: a kill between the steps repeats predictions and loses none."""
        self.sink.flush()
        self.dead_letters.flush()
        self.member.commit()
        self.committed_at = time.monotonic()

    def figures(self) -> Summary:
        predictor = self.models.predictor
        return self.counts() | {
            "lag": self.member.lag,
            "commits_failed": self.member.commits_failed,
            "model_version": predictor and predictor.version,
            "models_refused": self.models.refused,
        }
