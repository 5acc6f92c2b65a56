"""Takes batches from pandas, polars, Arrow, NumPy or lists, and gives results back in the same kind of container."""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from streamboost.aliases import Column, Frame
from streamboost.encoding.nesting import Grid, RawRecords
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.values import quoted
from streamboost.errors import InputError

NOT_IN_ARROW = re.compile("Object|Int128")  # of the types of polars, at any depth


def _is(value: object, library: str, *types: str) -> bool:
    """A library that the caller has not imported cannot have made the value, and is not imported here."""
    return library in sys.modules and isinstance(value, _types(library, types))


@cache
def _types(library: str, names: tuple[str, ...]) -> tuple[type, ...]:
    return tuple(getattr(sys.modules[library], name) for name in names)


def is_frame(X: object) -> bool:
    return _is(X, "pandas", "DataFrame") or _is(X, "polars", "DataFrame") or _is(X, "pyarrow", "Table", "RecordBatch")


def to_table(X: Frame) -> tuple[RawRecords, int]:
    if type(X) is list and X and type(X[0]) is dict:
        return X, len(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf":
        return Grid(_place_names(X.shape[1]), partial(np.asarray, X), X.T.__getitem__), len(X)
    if _is(X, "pandas", "DataFrame"):
        labels = X.columns.tolist()
        return Grid(_distinct_names(labels), X.to_numpy, lambda place: to_column(_series_of(X, labels, place))), len(X)
    if is_frame(X):
        names, parts = (X.schema.names, X.columns) if hasattr(X, "column_names") else (X.columns, X.get_columns())
        return dict(zip(_distinct_names(names), map(to_column, parts), strict=True)), len(X)
    if isinstance(X, Mapping):
        columns = {name: to_column(column) for name, column in X.items()}
        return columns, len(next(iter(columns.values()), ()))
    if isinstance(X, Sequence) and (not X or isinstance(X[0], Mapping)):
        return list(X), len(X)
    array = np.array(X, object) if isinstance(X, Sequence) else np.asarray(_unmasked(X))
    if array.dtype.names and array.ndim == 1:
        return {name: to_column(array[name]) for name in array.dtype.names}, len(array)
    if array.ndim != 2:
        raise InputError(f"X must be a frame, a list of dicts or an array of (records, fields), not {quoted(X)}")
    return {str(place): to_column(column) for place, column in enumerate(array.T)}, len(array)


def _series_of(frame: Frame, labels: list[object], place: int) -> Column:
    """By name is quicker, but 1 and True would be one name."""
    return frame[labels[place]] if type(labels[place]) is str else frame.iloc[:, place]


@lru_cache(16)
def _place_names(width: int) -> list[str]:
    return list(map(str, range(width)))


def _distinct_names(given: list[object]) -> list[str]:
    if len(set(names := list(map(str, given)))) < len(names):
        raise InputError(f"two columns are called {quoted(next(name for name in names if names.count(name) > 1))}")
    return names


def unnamed_columns(X: Frame) -> list[str]:
    """The fields of a bare array, in the order of its columns. Other containers have none."""
    is_named = is_frame(X) or isinstance(X, Mapping) or (isinstance(X, Sequence) and X and isinstance(X[0], Mapping))
    return [] if is_named else list(map(str, to_table(X)[0]))


def _unmasked(array: Frame) -> Frame:
    return np.array(array.tolist(), object) if _is(array, "numpy.ma", "MaskedArray") else array


def to_column(values: Column) -> Column:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind != "c":
        return values
    if type(values) is list:
        return values.copy()
    if _is(values, "pandas", "Series", "Index"):
        values = _from_pandas(values)
    elif _is(values, "polars", "Series"):
        return values.to_list() if NOT_IN_ARROW.search(str(values.dtype)) else values.to_arrow()
    if _is(values, "pyarrow", "Array", "ChunkedArray"):
        return values
    if isinstance(values, list | tuple | range):
        return list(values)
    array = np.asarray(_unmasked(values))
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or array.dtype.kind == "c":
        raise InputError(f"expected one real value for each record, not {quoted(values)}")
    return array


def _from_pandas(series: Column) -> Column:
    if isinstance(series.dtype, np.dtype):
        return series.values
    import pyarrow as pa

    try:
        array = pa.array(series)
    except (pa.ArrowException, TypeError):  # sparse columns, and categories of mixed types
        return series.tolist()
    # Periods and intervals would show only how they are stored.
    return series.tolist() if isinstance(getattr(array.type, "value_type", array.type), pa.ExtensionType) else array


def series_like(X: Frame, predictions: Predictions) -> Frame:
    if type(X) is list:
        return predictions.to_list()
    values = predictions.to_numpy()
    if type(X) is np.ndarray:
        return values
    if _is(X, "pandas", "DataFrame"):
        dtype = object if values.dtype == object and None in values[:1] else None
        return sys.modules["pandas"].Series(values, X.index, dtype, "prediction", copy=False)
    if not is_frame(X):
        return values.tolist() if isinstance(X, Sequence | Mapping) else values
    if values.dtype == object:
        values = predictions.of_one_type()  # type: ignore[assignment]
    if _is(X, "polars", "DataFrame"):
        return sys.modules["polars"].Series("prediction", values, strict=False)
    return sys.modules["pyarrow"].chunked_array([values])


def intervals_like(X: Frame, predictions: Predictions) -> Frame:
    assert predictions.bounds is not None
    names = ["prediction", *predictions.bound_names]
    return frame_like(X, np.column_stack([predictions.values, predictions.bounds]), names)


def frame_like(X: Frame, values: np.ndarray, names: Sequence[object]) -> Frame:
    """`values` is (rows, names). Only pandas and dicts take names that are not text."""
    if _is(X, "pandas", "DataFrame"):
        return sys.modules["pandas"].DataFrame(values, X.index, list(names), copy=False)
    if is_frame(X):
        columns = {str(name): column for name, column in zip(names, values.T, strict=True)}
        return type(X)(columns) if _is(X, "polars", "DataFrame") else type(X).from_pydict(columns)
    if isinstance(X, Mapping):
        return dict(zip(names, values.T.tolist(), strict=True))
    if isinstance(X, Sequence) and X and isinstance(X[0], Mapping):
        return [dict(zip(names, row, strict=True)) for row in values.tolist()]
    return values
