"""Runs the user's own function over each record."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from streamboost.aliases import Record
from streamboost.encoding.classes import class_key
from streamboost.encoding.columns import to_list
from streamboost.encoding.values import is_absent, quoted
from streamboost.runtime.rejects import merge_rejected
from streamboost.sources.batch import Batch
from streamboost.sources.json_records import to_columns
from streamboost.sources.user_function import UserFunction

Transform: TypeAlias = Callable[[Record], Mapping[str, object]]


def transformer(transform: Transform | None) -> Callable[[Batch], Batch]:
    """Keep one for a whole run. It remembers what has worked, and so sees an outage that covers a whole batch.

    Do not pass it to `map`, where a StopIteration from the user's function would pass for the end of the input.
    """
    if transform is None:
        return lambda batch: batch
    return partial(_transformed, UserFunction(lambda given: _apply(transform, *given), "transform"))


def _transformed(function: UserFunction, batch: Batch) -> Batch:
    """A record that makes the function fail is set aside. Label messages pass by it."""
    if not batch.size:
        return batch
    raw = {name: to_list(column, batch.size) for name, column in batch.columns.items()}
    # A CSV file has only text, where the function expects numbers.
    texts = {name for name, column in batch.columns.items() if batch.has_header and str(column.type).endswith("string")}
    # A field that is None is left out, since in JSON that depends on the other records of the batch.
    given = [{name: each[row] for name, each in raw.items() if each[row] is not None} for row in range(batch.size)]
    rows = [row for row in range(batch.size) if batch.is_label is None or not batch.is_label[row]]
    results, errors = function.map([(given[row], texts) for row in rows])
    reasons = {rows[at]: f"the transform failed: {error!r}" for at, error in errors.items()}
    for row, result in zip((row for row in rows if row not in reasons), results, strict=True):
        given[row] = result
    kept = [row for row in range(batch.size) if row not in reasons]
    return replace(
        replace(batch, columns={}).take(kept),
        columns=to_columns([given[row] for row in kept]),
        rejected=merge_rejected(batch, list(reasons.items())),
        has_header=False,  # the function may give each record other fields
    )


def _apply(transform: Transform, record: Record, texts: set[str]) -> Record:
    given = {name: _typed(value) if name in texts else value for name, value in record.items()}
    result = transform({name: value for name, value in given.items() if value is not None})
    if not isinstance(result, Mapping):
        raise TypeError(f"it must return a dict, not {quoted(result)}")
    # What it left alone goes on as it was spelled, so that adding a transform changes no other field.
    return {
        str(name): record[name] if name in given and value is given[name] else value for name, value in result.items()
    }


def _typed(text: str) -> object:
    if is_absent(text):
        return None
    value = class_key(text)
    return math.nan if isinstance(value, str) and value.lower() == "nan" else value
