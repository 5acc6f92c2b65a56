"""From the records of some requests to batches, and from prediction columns to an answer for each record."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields
from typing import TypeAlias

import numpy as np

from streamboost.aliases import Column, Record
from streamboost.encoding.classes import Label
from streamboost.encoding.columns import to_list
from streamboost.encoding.predictions import Predictions
from streamboost.errors import InputError
from streamboost.model.base_model import BaseModel
from streamboost.model.predictor import labels_learned
from streamboost.options import Options
from streamboost.runtime.prediction_columns import PredictionColumns, pieces
from streamboost.runtime.scoring import BatchPredictor
from streamboost.runtime.settings import OutputOptions
from streamboost.sinks.arrow import to_json
from streamboost.sources.batch import Batch, Origin
from streamboost.sources.json_records import to_columns, too_sparse

Answer: TypeAlias = Record | str | None  # a prediction, why the record is refused, or None for a label that was taken

PLACE = "\0place"  # a carried column: which of the records a prediction is for
MAX_ONE_BY_ONE = 32  # records. More are quicker as a batch, whose cost is mostly fixed
OF_LEARNING = (
    *("time", "entities", "text", "categorical", "ignore", "loss", "increment", "tracker", "seed", "threads"),
    *("memory_mb", "effort", "recipe", "block_size", "validation_fraction", "shrinkage", "pasting"),
)


def to_batches(
    records: list[Record], times: np.ndarray, is_label: np.ndarray | None = None, first: int = 0
) -> Iterator[Batch]:
    """Usually one."""
    if len(records) > MAX_ONE_BY_ONE and too_sparse(records):
        for half in (slice(0, len(records) // 2), slice(len(records) // 2, None)):
            labels = None if is_label is None else is_label[half]
            yield from to_batches(records[half], times[half], labels, first + half.start)
        return

    def origin(row: int) -> Origin:
        route = "/labels" if is_label is not None and is_label[row] else "/predict"
        return Origin(f"{route} at {np.datetime64(int(times[row]), 's')}", to_json(records[row]))

    batch = Batch(to_columns(records), len(records), origin, {}, times=times, is_label=is_label)
    batch.carried[PLACE] = list(range(first, first + len(records)))
    yield batch


def fill(answers: list[Answer], columns: dict[str, Column]) -> None:
    places, names = columns.pop(PLACE), list(columns)
    for place, row in zip(places, zip(*[to_list(each, 0) for each in columns.values()], strict=True), strict=True):
        answers[place] = dict(zip(names, row))  # noqa: B905


def predict_only(scorer: BatchPredictor, model: BaseModel, records: list[Record], now: float) -> list[Answer]:
    answers: list[Answer] = [None] * len(records)
    for whole in to_batches(records, np.full(len(records), now)):
        for batch in pieces(whole, model):
            columns, rejected = scorer.predict(batch, model)
            fill(answers, columns)
            for row, reason in rejected:
                answers[batch.carried[PLACE][row]] = reason
    return answers


def has_plain_answers(options: Options, settings: OutputOptions) -> bool:
    """Whether `to_answers` can give all of an answer. An option that it does not know of may add to that."""
    others = (each for each in fields(options) if each.name not in OF_LEARNING and not each.name.startswith("max_"))
    return not settings.reasons and all(getattr(options, each.name) == each.default for each in others)


def answer_columns(scorer: BatchPredictor, model: BaseModel) -> dict[str, Column]:
    """With no rows."""
    columns, _ = scorer.predict(next(to_batches([], np.empty(0))), model)
    return {name: column for name, column in columns.items() if name != PLACE}


def without(names: Collection[str], records: list[Record]) -> list[Record]:
    """A record is encoded fastest if it has just the model's fields."""
    copies = list(map(dict.copy, records))
    for name in names:
        for each in copies:
            each.pop(name, None)
    return copies


def predict_one_by_one(
    scorer: BatchPredictor, model: BaseModel, records: list[Record], features: list[Record]
) -> tuple[list[Answer], Predictions]:
    """The same answers as `predict_only`. `features` are the records with only what the model is to read."""
    made, kept, reasons = [], [], {}
    for place, record in enumerate(features):
        try:
            made.append(model.predict_record(record))
            kept.append(place)
        except InputError as error:
            reasons[place] = str(error)
    values = np.array(made).ravel() if model.classes is None else np.array(made)
    answers, predictions = to_answers(scorer.layout, records, kept, values, model.classes, model.version)
    for place, reason in reasons.items():
        answers[place] = reason
    return answers, predictions


def to_answers(
    layout: PredictionColumns,
    records: list[Record],
    kept: Sequence[int],
    made: np.ndarray,
    classes: list[Label] | None,
    version: str,
) -> tuple[list[Answer], Predictions]:
    """`made` has the loss's predictions for the records at the places `kept`."""
    answers: list[Answer] = [None] * len(records)
    predictions = shown = Predictions.gather([(made, len(classes or ()))] if kept else [], classes)
    if classes is None and not labels_learned(version):  # its 0 could be taken for a forecast
        shown = Predictions(np.full(len(kept), np.nan))
    roots = {name.partition(".")[0] for name in layout.copied}
    is_plain = records[0].keys() >= roots and len(roots) == len(layout.copied)
    copied = {name: [each.get(name) for each in records] for name in roots} if is_plain else to_columns(records)
    batch = Batch(copied, len(records), list[Origin]().__getitem__, {}, carried={PLACE: list(range(len(records)))})
    columns = layout.columns(batch, np.array(kept, np.intp), shown, None)
    fill(answers, columns | {"model_version": [version] * len(kept)})
    return answers, predictions
