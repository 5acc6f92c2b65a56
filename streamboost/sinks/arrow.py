"""What all formats share: columns as Arrow arrays, and columns that arrive part-way."""

from collections.abc import Iterable

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from streamboost.aliases import Column


def to_table(columns: dict[str, Column]) -> pa.Table:
    return pa.table({name: _to_array(column) for name, column in columns.items()})


def _to_array(column: Column) -> pa.Array:
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # JSON can mix types in one field
            return _spelled(column)
        if pa.types.is_nested(column.type):  # and its objects have no fixed shape
            return _spelled(column.to_pylist())
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def as_strings(array: pa.Array) -> pa.Array:
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        return _spelled(array.to_pylist())


def to_json(value: object) -> bytes:
    return _encoder.encode(value)


_encoder = msgspec.json.Encoder(enc_hook=lambda value: value.item() if hasattr(value, "item") else str(value))


def _spelled(values: Iterable[object]) -> pa.Array:
    return pa.array([v if v is None or isinstance(v, str) else to_json(v).decode() for v in values], pa.string())


def merged(known: list[str], given: Iterable[str]) -> list[str]:
    """The columns of a file that has `known` and is handed `given`. The order changes only when there are new ones."""
    names = list(dict.fromkeys([*given, *known]))
    return names if len(names) > len(known) else known


def is_probability(name: str) -> bool:
    return name.startswith("proba_")


def with_columns(table: pa.Table, names: list[str]) -> pa.Table:
    """Exactly these columns. A class not yet seen had probability 0, in the rows that had a prediction."""
    present = set(table.column_names)
    if present.issuperset(names):
        return table.select(names)
    blank = pa.nulls(len(table))
    zeros = pc.if_else(table["prediction"].is_valid(), 0.0, None) if "prediction" in present else blank
    return pa.table({n: table[n] if n in present else zeros if is_probability(n) else blank for n in names})
