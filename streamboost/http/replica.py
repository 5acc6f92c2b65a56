"""Answers with the newest published predictor, and keeps nothing."""

import logging
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from streamboost.aliases import Summary
from streamboost.explain.contributions import TreeExplainer
from streamboost.http.answers import (
    MAX_ONE_BY_ONE,
    Answer,
    Record,
    has_plain_answers,
    predict_one_by_one,
    predict_only,
    without,
)
from streamboost.http.queue import Unavailable
from streamboost.http.settings import ReplicaOptions
from streamboost.kafka.publishing import NewestModel
from streamboost.model.predictor import Predictor
from streamboost.model.shift import WINDOW, ShiftMonitor
from streamboost.runtime.scoring import BatchPredictor

log = logging.getLogger("streamboost")


class Replica:
    """Meets `queue.Service`."""

    takes_labels, note = False, None

    def __init__(self, settings: ReplicaOptions, models: NewestModel) -> None:
        self.settings, self.models, self.shift = settings, models, ShiftMonitor()
        self.scorer = BatchPredictor(settings, self.shift)
        self.scorer.layout.as_lists = True
        self.model: Predictor | None = None
        self.is_plain = False
        self.unwatched: deque[Record] = deque(maxlen=WINDOW)  # answered one by one, and not yet shown to `shift`
        self.n_records = self.n_refused = 0

    @property
    def trouble(self) -> str | None:
        return None if self.model else "waiting for a model"

    def tick(self, report: Callable[[], None] = lambda: None) -> None:
        """A swap falls between two bundles, so it drops nothing, and a request has one version throughout."""
        if (newest := self.models.current()) and newest is not self.model:
            self._warm_up(newest)
            newest.serve()
            self.shift.follow_predictor(newest)
            self.model, self.is_plain = newest, has_plain_answers(newest.options, self.settings)
        report()

    def _warm_up(self, model: Predictor) -> None:
        """Load or compile the kernels now, and not in a request."""
        X = model.features.encode(model.encoder.read_known([{}], 1, lenient=True), 0, 1)
        model.engine.predict_row(X[0])
        if self.settings.reasons:
            TreeExplainer(model).shapley_values(X, np.zeros(1, int))

    def answer_at_once(self, records: list[Record], is_label: list[bool], is_crowd: bool) -> None:
        """It is never busy."""

    def catch_up(self) -> bool:
        return True

    def answer(self, records: list[Record], is_label: list[bool]) -> list[Answer]:
        if self.model is None:
            raise Unavailable(self.trouble)
        try:
            answers = self._predict(records, self.model)
        except Exception as error:  # there is no state to spoil, so other clients need not suffer
            log.exception("cannot answer: %r", error)
            raise Unavailable(f"cannot answer: {error}") from None
        self.n_records += len(records)
        self.n_refused += list(map(type, answers)).count(str)
        return answers

    def _predict(self, records: list[Record], model: Predictor) -> list[Answer]:
        time_field = model.features.plan.time
        lacks_times = time_field is not None and any(each.get(time_field) is None for each in records)
        if lacks_times or not self.is_plain or len(records) > MAX_ONE_BY_ONE:
            return predict_only(self.scorer, model, records, time.time())
        features = without(self.settings.copied.keys() - model.encoder.schema.roots, records)
        missing_before = model.encoder.missing.count
        answers, predictions = predict_one_by_one(self.scorer, model, records, features)
        self.scorer.fields_missing += model.encoder.missing.count - missing_before
        self.unwatched.extend(features)
        self.shift.add_predictions(predictions)
        return answers

    def figures(self) -> Summary:
        if self.model and self.unwatched:
            self.shift.add_records(self.model.encoder.read_known(list(self.unwatched), len(self.unwatched), True))
            self.unwatched.clear()
        return self.scorer.counts() | {
            "records": self.n_records,
            "new_records": self.n_records,
            "set_aside": self.n_refused,
            "model_version": self.model and self.model.version,
            "models_refused": self.models.refused,
        }

    def finish(self) -> Summary:
        return self.figures()
