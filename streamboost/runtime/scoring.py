"""Predicting without learning: the loop of `predict` and of `score` workers."""

import time

from streamboost.aliases import Column, Summary
from streamboost.errors import InputError
from streamboost.explain.contributions import Reasons
from streamboost.model.base_model import BaseModel
from streamboost.model.predictor import Predictor
from streamboost.model.shift import ShiftMonitor
from streamboost.runtime.prediction_columns import VERSION, PredictionColumns, pieces, without_warm_up
from streamboost.runtime.rejects import RejectHandler
from streamboost.runtime.roles import with_timestamps
from streamboost.runtime.settings import OutputOptions
from streamboost.sinks import PredictionSink
from streamboost.sources.batch import Batch


class BatchPredictor:
    """Turns a batch into the columns of its predictions."""

    n_answered: int | None = None  # if the records are a stream's next, which a learner's last labels say ever less of

    def __init__(self, settings: OutputOptions, shift: ShiftMonitor | None = None) -> None:
        self.layout, self.n_reasons, self.shift = PredictionColumns(settings.copied), settings.reasons, shift
        self.started, self.fields_missing = time.monotonic(), 0

    def predict(self, batch: Batch, model: BaseModel) -> tuple[dict[str, Column], list[tuple[int, str]]]:
        """The columns to write, and the rows to set aside."""
        batch = self.layout.roles.unified(batch, self.layout.copied)
        with model.lock:
            missing_before = model.counts()["fields_missing"]
            timed = with_timestamps(batch.columns, batch, model)
            records = model.read_known(timed, batch.size, lenient=True, copied=self.layout.copied)
            self.fields_missing += model.counts()["fields_missing"] - missing_before
            if self.n_answered is not None:
                records.ahead, self.n_answered = self.n_answered, self.n_answered + records.size
            reasons = Reasons.of(model, records, self.n_reasons) if self.n_reasons else None
            predictions = model.predict(records)
            shown = without_warm_up(predictions, model, model.n_learned)
            columns = self.layout.columns(batch, records.kept, shown, reasons)
        if self.shift and isinstance(model, Predictor):
            self.shift.follow_predictor(model)
            self.shift.add_records(records)
            self.shift.add_predictions(predictions)
        if batch.carried:
            columns[VERSION] = [model.version] * records.size
        return columns, records.rejected

    def counts(self) -> Summary:
        return {
            "fields_missing": self.fields_missing,
            "seconds": time.monotonic() - self.started,
        } | ({"shift": self.shift.measure()} if self.shift else {})


class Scorer(BatchPredictor):
    def __init__(self, settings: OutputOptions, sink: PredictionSink, rejects: RejectHandler) -> None:
        super().__init__(settings)
        self.sink, self.rejects, self.n_answered = sink, rejects, 0

    def score(self, whole: Batch, model: BaseModel) -> None:
        model.serve()
        for batch in pieces(whole, model) if whole.size or whole.rejected else ():
            columns, rejected = self.predict(batch, model)
            self.rejects.add_batch(batch, rejected)
            if batch.size > len(rejected) or not batch.carried:
                self.sink.write(columns)

    def counts(self) -> Summary:
        return self.rejects.figures() | super().counts()


def require_fields(model: BaseModel, batch: Batch) -> None:
    """Records without a header are sparse by right, so they need only the usual fields."""
    with model.lock:
        expected = model.expectations()
    try:
        model.encoder.require_fields(
            batch.columns, expected.weights if expected.presence and not batch.has_header else None
        )
    except InputError as error:
        raise InputError(f"{batch.place(0)}: {error}") from None
