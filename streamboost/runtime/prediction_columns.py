"""Predictions as the columns that a sink writes."""

from collections.abc import Collection, Container, Iterator
from dataclasses import replace

import numpy as np

from streamboost.aliases import Column
from streamboost.encoding.classes import is_uniform
from streamboost.encoding.columns import take, to_list
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import rows_at_once
from streamboost.errors import OptionError
from streamboost.explain.contributions import Reasons
from streamboost.model.base_model import BaseModel
from streamboost.model.model import Model
from streamboost.runtime.roles import Roles
from streamboost.sources.batch import Batch

MIN_PIECE_ROWS = 512  # writing a column has a fixed cost, and each class has one
VERSION = "model_version"


def pieces(batch: Batch, model: BaseModel) -> Iterator[Batch]:
    """Parts whose predictions are small, each to be done before the next is taken. All have the batch's position."""
    start = 0
    while True:
        n_classes = len(model.classes or ())
        if isinstance(model, Model) and model.classes is not None:
            n_classes = len(model.labels.seen) if model.labels.is_settled(model.encoder.records) else model.labels.limit
        stop = min(batch.size, start + max(MIN_PIECE_ROWS, rows_at_once(n_classes)))
        yield batch.slice(start, stop)
        if (start := stop) == batch.size:
            return


def without_warm_up(predictions: Predictions, model: BaseModel, learned: np.ndarray | int) -> Predictions:
    """A regression answers 0 until it has `learned` a label, which in an output could be taken for a forecast."""
    if model.task != "regression" or np.all(learned):
        return predictions
    return replace(predictions, values=np.where(learned, predictions.values, np.nan))


class PredictionColumns:
    """The `copied` fields, the predictions with any reasons, and whatever the source carries along."""

    def __init__(self, copied: dict[str, str]) -> None:
        self.copied, self.roles = copied, Roles({})
        self.as_lists = False  # for answers in JSON, where Arrow would only add to a batch's fixed cost
        self._refuse_clashes(("prediction",), ())

    def columns(
        self, batch: Batch, kept: np.ndarray, predictions: Predictions, reasons: Reasons | None
    ) -> dict[str, Column]:
        """`predictions` belong to the batch's rows `kept`.

        A record that was set aside gets a blank row, so that outputs match inputs, unless rows name their source.
        """
        predicted = (_lists if self.as_lists else _arrays)(predictions) | (reasons.take(predictions) if reasons else {})
        self._refuse_clashes(predicted, batch.carried)
        found = {name: self.roles.field(batch, flag, name) for name, flag in self.copied.items()}
        # The type of a column of JSON depends on the batch, and an output's must not.
        copied = {name: each if batch.has_header else to_list(each, batch.size) for name, each in found.items()}
        if len(kept) == batch.size and not batch.rejected:
            return copied | predicted | batch.carried
        if batch.carried:
            return _taken(copied, kept) | predicted | _taken(batch.carried, kept)
        places = np.full(batch.size, -1)
        places[kept] = np.arange(len(kept))
        gaps = np.array([each.before_row for each in batch.rejected], np.intp)
        rows = np.insert(np.arange(batch.size), gaps, -1)
        return _taken(copied, rows) | _taken(predicted, np.insert(places, gaps, -1))

    def _refuse_clashes(self, predicted: Container[str], carried: Collection[str]) -> None:
        """Rows that name their source name their model too."""
        for name in self.copied:
            if name in predicted or name in carried or name.startswith("proba_") or (carried and name == VERSION):
                raise OptionError(f"cannot keep the field {name!r}, because the predictions use that name")


def _taken(columns: dict[str, Column], rows: np.ndarray) -> dict[str, Column]:
    return {name: take(column, rows) for name, column in columns.items()}


def _lists(predictions: Predictions) -> dict[str, Column]:
    """A value that is not known is NaN, which JSON writes as null."""
    if predictions.classes is None:
        names, table = predictions.bound_names, predictions.bounds
    else:
        names, table = [f"proba_{label}" for label in predictions.classes], predictions.values
    others = () if table is None else zip(names, table.T.tolist(), strict=False)
    return {"prediction": predictions.to_list(), **dict(others)}


def _arrays(predictions: Predictions) -> dict[str, Column]:
    import pyarrow as pa

    if predictions.classes is None or predictions.chosen is None:
        bounds = () if predictions.bounds is None else zip(predictions.bound_names, predictions.bounds.T, strict=True)
        return {"prediction": pa.array(predictions.values, from_pandas=True)} | {
            name: pa.array(each, from_pandas=True) for name, each in bounds
        }
    classes = predictions.classes
    if not classes:
        return {"prediction": pa.nulls(len(predictions))}
    # Arrow has no type for mixed classes or huge ones. As a list, each format keeps what it can of them.
    columns = {"prediction": take(pa.array(classes) if is_uniform(classes) else classes, predictions.chosen)}
    for code, label in enumerate(classes):
        columns[f"proba_{label}"] = pa.array(predictions.values[:, code], from_pandas=True)
    return columns
