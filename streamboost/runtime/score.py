"""A worker that predicts with the newest published model. Kafka's consumer group shares out the partitions."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from streamboost.batch import Batch
from streamboost.errors import InputError, OptionError
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.group import Member
from streamboost.kafka.messages import Decoder, Deserializer
from streamboost.kafka.models import LOOK_SECONDS, ModelPath, ModelTopic, NewestModel
from streamboost.kafka.sinks import DeadLetterTopic, PredictionTopic
from streamboost.predictor import Predictor
from streamboost.runtime.aside import SetAside, merge_rejected
from streamboost.runtime.monitoring import monitoring
from streamboost.runtime.output import output_rows, refuse_clashes
from streamboost.runtime.predict import score_batch
from streamboost.runtime.roles import Roles
from streamboost.runtime.settings import take_out
from streamboost.runtime.stopping import stop_on_signals
from streamboost.runtime.topic_settings import Scoring, distinct_topics
from streamboost.runtime.transform import Transform, transformed

log = logging.getLogger("streamboost")

COMMIT_SECONDS = 1.0  # about how much work a killed worker's successor repeats


def score(
    topics: str | list[str],
    *,
    bootstrap_servers: str,
    kafka: Mapping[str, Any] | None = None,
    deserializer: Deserializer | None = None,
    transform: Transform | None = None,
    watch: Callable[["Worker"], None] | None = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Publish a prediction for each message of this worker's share of `topics`. The arguments are as in `consume`."""
    settings = take_out(options, Scoring)
    for name in options:
        raise OptionError(f"score has no option {name!r}")
    others = ("predictions_topic", "dead_letter_topic", "model_topic")
    topics = distinct_topics(topics, **{name: getattr(settings, name) for name in others})
    decoder = Decoder(deserializer, settings.max_record_bytes)
    with monitoring(settings.metrics_address) as monitor, Cluster(bootstrap_servers, kafka) as cluster:
        member = Member(cluster, topics, settings.group or f"streamboost-{settings.predictions_topic}", settings.start)
        feed = ModelTopic(cluster, settings.model_topic) if settings.model_topic else ModelPath(Path(settings.model))
        with stop_on_signals(stop) as stop, NewestModel(feed) as models:
            worker = Worker(cluster, member, models, settings)
            while not stop.is_set():
                if predictor := models.current():
                    for batch, _ in decoder.batches(member.poll()):
                        worker.predict(transformed(batch, transform), predictor)
                    if time.monotonic() > worker.committed_at + COMMIT_SECONDS:
                        worker.commit()
                        if settings.until_end and member.has_ended():
                            break
                else:
                    stop.wait(LOOK_SECONDS)  # only polling joins the group, so it holds no partition yet
                monitor.report(worker.figures, cluster.trouble if predictor else "waiting for a model")
                if watch:
                    watch(worker)
            if worker.aside.records:
                worker.commit()
            return worker.figures()


class Worker:
    def __init__(self, cluster: Cluster, member: Member, models: NewestModel, settings: Scoring) -> None:
        self.member, self.models = member, models
        self.copied = [name for name in (settings.id, *(settings.keep or ())) if name]
        self.reasons = settings.reasons
        refuse_clashes(self.copied)
        self.predictions = PredictionTopic(cluster, str(settings.predictions_topic))
        dead_letters = DeadLetterTopic(cluster, settings.dead_letter_topic) if settings.dead_letter_topic else None
        self.aside = SetAside(settings.max_set_aside, dead_letters)
        self.roles = Roles({})
        self.started = self.committed_at = time.monotonic()

    def predict(self, batch: Batch, predictor: Predictor) -> None:
        if not batch.size:
            self.aside.add(0, batch.rejected)
            return
        if not self.aside.records:
            try:
                predictor.encoder.require_fields(batch.columns)
            except InputError as error:  # a few sparse records are no reason to stop serving
                log.warning("%s: %s", batch.origin(0).place, error)
        predicted, kept, bad_rows = score_batch(predictor, batch, self.reasons)
        self.aside.add(len(kept), merge_rejected(batch, bad_rows))
        if len(kept):
            copied = {name: self.roles.field(batch, "keep", name) for name in self.copied}
            version = {"model_version": [predictor.version] * len(kept)}
            self.predictions.write(output_rows(batch, copied, predicted, kept) | version)

    def commit(self) -> None:
        """Outputs first: a kill between the steps repeats predictions and loses none."""
        self.predictions.flush()
        if self.aside.dead_letters:
            self.aside.dead_letters.flush()
        self.member.commit()
        self.committed_at = time.monotonic()

    def figures(self) -> dict[str, Any]:
        predictor, records = self.models.predictor, self.aside.records
        return {
            "records": records,
            "new_records": records,
            "set_aside": self.aside.count,
            "lag": self.member.lag,
            "model_version": predictor and predictor.version,
            "models_refused": self.models.refused,
            "seconds": time.monotonic() - self.started,
        }
