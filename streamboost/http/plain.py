"""Messages that a learner is sure to accept, so that it can answer them first and take them later."""

import math
import time
from typing import NamedTuple

import numpy as np

from streamboost.aliases import Record, Value
from streamboost.encoding.columns import read_times
from streamboost.encoding.labels import read_targets
from streamboost.encoding.records import span_end
from streamboost.encoding.values import to_text
from streamboost.engine import FrozenEngine
from streamboost.errors import InputError
from streamboost.features.draft import Draft
from streamboost.http.answers import Answer, has_plain_answers, to_answers, without
from streamboost.http.settings import ServeOptions
from streamboost.kernels.features.layout import Strings
from streamboost.model.model import Model
from streamboost.options import Options
from streamboost.runtime.loop import Run
from streamboost.runtime.prediction_columns import PredictionColumns

FREEZE_SECONDS = 0.25
SCALARS = {str, int, float, bool}


class Rows(NamedTuple):
    """Plain records, encoded."""

    records: list[Record]
    X: np.ndarray
    strings: Strings | None  # if the model has features


class StandIn(NamedTuple):
    """What a replica would predict with."""

    engine: FrozenEngine
    shape: tuple[int, int]
    learned: int
    made_at: float


class PlainWay:
    """The event loop may call all but `restart` and `freeze` while a job has the model.

    Plain messages bring no field and no class, so the encoder's schema stays as it is meanwhile.
    """

    def __init__(self, run: Run[ServeOptions], model: Model) -> None:
        settings = run.settings
        self.model, self.id, self.target = model, str(settings.id), str(settings.target)
        is_weighted = bool(settings.weight or settings.exposure)
        self.takes_labels = not (is_weighted or settings.event)
        self.takes_records = not is_weighted and has_plain_answers(run.options, settings)
        self.times = set(filter(None, (model.features.plan.time, run.time)))
        self.unread = {self.id, *self.times}.difference(run.options.worded_fields, [model.features.plan.time])
        self.layout = PredictionColumns(settings.copied)
        self.layout.as_lists = True
        self.draft: Draft | None = None
        self.latest = self._frozen()
        self.restart()

    def restart(self) -> None:
        """The model has taken everything."""
        model = self.model
        if self.takes_records:
            self.draft = Draft(model.features, self.draft) if model.features.active else None
            if self.latest.shape != self._shape():
                self.latest = self._frozen()
        self.stand_in, self.classes = self.latest, None if model.classes is None else list(model.classes)

    def freeze(self) -> None:
        """The next stand-in, if one is due."""
        is_old = time.monotonic() > self.latest.made_at + FREEZE_SECONDS
        if self.takes_records and is_old and self.latest.learned != self.model.n_learned:
            self.latest = self._frozen()

    def _shape(self) -> tuple[int, int]:
        return self.model.engine.n_columns, len(self.model.classes or ())

    def _frozen(self) -> StandIn:
        return StandIn(self.model.engine.frozen(), self._shape(), self.model.n_learned, time.monotonic())

    def ids(self, messages: list[Record]) -> list[str] | None:
        """None unless each has one under its very name."""
        ids = [each.get(self.id) for each in messages]
        return texts if SCALARS.issuperset(map(type, ids)) and all(texts := list(map(to_text, ids))) else None

    def are_plain_labels(self, messages: list[Record]) -> bool:
        model, labels = self.model, [each.get(self.target) for each in messages]
        if not (self.takes_labels and SCALARS.issuperset(map(type, labels)) and self.ids(messages)):
            return False
        if model.classes is not None:
            return min(map(model.labels.code_of, set(labels))) >= 0
        numbers = read_targets(labels, len(labels), model.engine.loss.allows, "", bad := dict[int, str]())
        return not (bad or np.isnan(numbers).any())

    def read(self, records: list[Record]) -> Rows | None:
        """None if one is bad, or brings a new field or a label."""
        encoder, new_names = self.model.encoder, list[tuple[int, str]]()
        X, write = np.empty((len(records), encoder.schema.width)), encoder.writer.write
        try:
            for record, row in zip(without(self.unread, records), X, strict=True):
                if not write(record, row.data, new_names):
                    return None
        except InputError:
            return None
        if not all(_are_times([each.get(name) for each in records]) for name in self.times):
            return None
        strings = self.draft.strings_of(records, X) if self.draft else None
        return None if not X.size or (self.draft and not strings) else Rows(records, X, strings)

    def foresees(self, n_records: int) -> bool:
        """Whether the model, at rest, knows what it will predict for its next records, since they teach it nothing."""
        join, taken = self.model.join, self.model.encoder.records
        return (
            taken + n_records <= span_end(max(taken - 1, 0))  # there it may gain columns
            and math.isnan(join.rules.default)
            and not (join.totals["own_labels"] or join.streak["holds"])
            and (not self.draft or self.draft.is_exact)
        )

    def predict(self, rows: Rows, ahead: int | None) -> list[Answer]:
        """By the model, which has yet to take `ahead` earlier records, or with None by its stand-in."""
        model = self.model
        engine, learned = (
            (self.stand_in.engine, self.stand_in.learned) if ahead is None else (model.engine, model.n_learned)
        )
        matrix = self.draft.follow(rows.X, rows.strings) if self.draft and rows.strings else rows.X
        made = engine.loss.predictions(engine.predict(matrix, ahead))
        version = f"{model.lineage}-{learned}"
        return to_answers(self.layout, rows.records, range(len(made)), made, self.classes, version)[0]


def _are_times(values: list[Value]) -> bool:
    """Any finite number is one."""
    if {int, float}.issuperset(map(type, values)) and all(abs(each) < 2**63 for each in values):
        return True
    return not np.isnan(read_times(values, len(values))[0]).any()


def warm_up_drafts(options: Options) -> None:
    """Load or compile their kernel, so that no request has to wait for it."""
    if options.time or options.worded_fields:
        model, record = Model(Options(entities=["key"]), "classification"), {"key": "a"}
        model.learn_one(record, 0)
        draft, X = Draft(model.features), np.zeros((1, 1))
        draft.follow(X, draft.strings_of([record], X))  # type: ignore[arg-type]
