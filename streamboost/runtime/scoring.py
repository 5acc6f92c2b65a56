"""Predicting without learning: the loop of `predict` and of `score` workers."""

import time
from typing import Any

from streamboost.errors import InputError
from streamboost.explain.contributions import Reasons
from streamboost.model.base_model import BaseModel
from streamboost.runtime.prediction_columns import PredictionColumns, pieces
from streamboost.runtime.rejects import RejectHandler
from streamboost.runtime.roles import with_timestamps
from streamboost.runtime.settings import OutputOptions
from streamboost.sinks import PredictionSink
from streamboost.sources.batch import Batch


class Scorer:
    def __init__(self, settings: OutputOptions, sink: PredictionSink, rejects: RejectHandler) -> None:
        self.layout, self.n_reasons, self.sink, self.rejects = (
            PredictionColumns(settings.copied),
            settings.reasons,
            sink,
            rejects,
        )
        self.started, self.fields_missing = time.monotonic(), 0

    def score(self, whole: Batch, model: BaseModel) -> None:
        model.serve()
        for batch in pieces(whole, model) if whole.size or whole.rejected else ():
            with model.lock:
                missing_before = model.counts()["fields_missing"]
                timed = with_timestamps(batch.columns, batch, model)
                records = model.read_known(timed, batch.size, lenient=True, copied=self.layout.copied)
                self.fields_missing += model.counts()["fields_missing"] - missing_before
                reasons = Reasons.of(model, records, self.n_reasons) if self.n_reasons else None
                columns = self.layout.columns(batch, records.kept, model.predict(records), reasons)
            self.rejects.add_batch(batch, records.rejected)
            if not batch.carried:
                self.sink.write(columns)
            elif records.size:
                self.sink.write(columns | {"model_version": [model.version] * records.size})

    def counts(self) -> dict[str, Any]:
        return self.rejects.figures() | {
            "fields_missing": self.fields_missing,
            "seconds": time.monotonic() - self.started,
        }


def require_fields(model: BaseModel, batch: Batch) -> None:
    """Records without a header are sparse by right, so they need only the usual fields."""
    with model.lock:
        expected = model.expectations()
    try:
        model.encoder.require_fields(
            batch.columns, expected.weights if expected.presence and not batch.has_header else None
        )
    except InputError as error:
        raise InputError(f"{batch.origin(0).place}: {error}") from None
