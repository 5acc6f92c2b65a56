"""Runs the user's own function over each record."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from streamboost.batch import Batch, Rejected
from streamboost.encoding.labels import class_key
from streamboost.encoding.values import is_absent, quoted
from streamboost.runtime.aside import merge_rejected
from streamboost.runtime.columns import take, to_list
from streamboost.sources.json_records import to_columns

Transform: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any]]


def transformed(batch: Batch, transform: Transform | None) -> Batch:
    """A record on which `transform` fails is set aside. Label messages pass by it."""
    if transform is None or not batch.size:
        return batch
    raw = {name: to_list(column, batch.size) for name, column in batch.columns.items()}
    # A CSV file has only text, where the function expects numbers.
    texts = {name for name, column in batch.columns.items() if str(getattr(column, "type", "")).endswith("string")}
    records, kept, failed = [], [], []
    for row in range(batch.size):
        # A field that is None is left out, since in JSON that depends on the other records of the batch.
        record = {name: values[row] for name, values in raw.items() if values[row] is not None}
        try:
            is_label = batch.is_label is not None and batch.is_label[row]
            records.append(record if is_label else _apply(transform, record, texts))
            kept.append(row)
        except OSError:  # a feature store that is down says nothing against this record
            raise
        except Exception as error:
            failed.append((row, f"the transform failed: {error!r}"))
    rejected: list[Rejected] = merge_rejected(batch, failed)
    result = Batch(to_columns(records), len(kept), lambda row: batch.origin(kept[row]), batch.position, rejected)
    result.times = None if batch.times is None else batch.times[kept]
    result.is_label = None if batch.is_label is None else batch.is_label[kept]
    result.carried = {name: take(column, kept) for name, column in batch.carried.items()}
    return result


def _apply(transform: Transform, record: dict[str, Any], texts: set[str]) -> dict[str, Any]:
    given = {name: _typed(value) if name in texts else value for name, value in record.items()}
    result = transform({name: value for name, value in given.items() if value is not None})
    if not isinstance(result, Mapping):
        raise TypeError(f"it must return a dict, not {quoted(result)}")
    # What it left alone goes on as it was spelled, so that adding a transform changes no other field.
    return {
        str(name): record[name] if name in given and value is given[name] else value for name, value in result.items()
    }


def _typed(text: str) -> Any:
    if is_absent(text):
        return None
    value = class_key(text)
    return math.nan if isinstance(value, str) and value.lower() == "nan" else value
