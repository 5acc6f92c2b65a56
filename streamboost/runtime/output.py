"""Predictions as the columns that a sink writes."""

from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np

from streamboost.batch import Batch, Column, Rejected
from streamboost.encoding.values import to_text
from streamboost.errors import OptionError
from streamboost.explain.reasons import Reasons
from streamboost.predictions import BOUNDS, Predictions
from streamboost.runtime.columns import take


def prediction_columns(predictions: Predictions, reasons: Reasons | None) -> dict[str, Column]:
    return _answers(predictions) | (reasons.take() if reasons else {})


def _answers(predictions: Predictions) -> dict[str, Column]:
    import pyarrow as pa

    if predictions.classes is None or predictions.chosen is None:
        bounds = () if predictions.bounds is None else zip(BOUNDS, predictions.bounds.T, strict=True)
        return {"prediction": pa.array(predictions.values)} | {
            name: pa.array(each, from_pandas=True) for name, each in bounds
        }
    classes = predictions.classes
    names = pa.array(classes if len(set(map(type, classes))) < 2 else list(map(to_text, classes)))
    columns = {"prediction": take(names, predictions.chosen) if classes else pa.nulls(len(predictions))}
    for code, label in enumerate(classes):
        columns[f"proba_{label}"] = pa.array(predictions.values[:, code], from_pandas=True)
    return columns


def output_rows(
    batch: Batch, copied: dict[str, Column | None], predicted: dict[str, Column], kept: np.ndarray
) -> dict[str, Column]:
    """`predicted` belongs to the batch's rows `kept`, and `copied` to all of its rows.

    A record that was set aside gets a blank row, so that outputs line up with inputs, unless rows name their source.
    """
    refuse_clashes(copied, predicted)
    copied = {name: [None] * batch.size if column is None else column for name, column in copied.items()}
    if batch.carried:
        return _taken(copied, kept, batch.size) | predicted | _taken(batch.carried, kept, batch.size)
    if len(kept) == batch.size and not batch.rejected:
        return copied | predicted
    places = np.full(batch.size, -1)
    places[kept] = np.arange(len(kept))
    rows, places = (_with_gaps(each, batch.rejected) for each in (np.arange(batch.size), places))
    return {name: take(column, rows) for name, column in copied.items()} | {
        name: take(column, places) for name, column in predicted.items()
    }


def _taken(columns: dict[str, Column], rows: np.ndarray, size: int) -> dict[str, Column]:
    return columns if len(rows) == size else {name: take(column, rows) for name, column in columns.items()}


def _with_gaps(rows: np.ndarray, rejected: list[Rejected]) -> np.ndarray:
    return np.insert(rows, np.array([each.before_row for each in rejected], np.intp), -1)


def refuse_clashes(copied: Iterable[str], predicted: Container[str] = ("prediction",)) -> None:
    for name in copied:
        if name in predicted or name.startswith("proba_"):
            raise OptionError(f"cannot keep the field {name!r}, because the predictions use that name")


def refuse_overwriting(inputs: Iterable[Path], **outputs: str | Path | None) -> None:
    """No output may be an input, or another output."""
    taken = {path.resolve(): "an input" for path in inputs}
    for name, path in outputs.items():
        if path is not None and str(path) != "-":
            flag = f"--{name.replace('_', '-')}"
            if (other := taken.setdefault(Path(path).resolve(), flag)) != flag:
                raise OptionError(f"{flag} {path} is also {other}, which it would overwrite")
