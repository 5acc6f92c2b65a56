"""Arrow arrays to NumPy. It reads their buffers, because pyarrow's own `to_numpy` imports pandas, which is slow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamboost.aliases import Column
from streamboost.encoding.values import seconds_of


def is_categorical(array: pa.Array | pa.ChunkedArray) -> bool:
    return pa.types.is_dictionary(array.type)


def simplify(array: pa.Array | pa.ChunkedArray) -> Column:
    """A NumPy array for numbers and times, an Arrow array for text, and a list for the rest."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks() if len(array) else pa.nulls(0)
    dtype = array.type
    if pa.types.is_string(dtype) or pa.types.is_large_string(dtype):
        return array
    if pa.types.is_floating(dtype):
        return _floats(array)
    if pa.types.is_integer(dtype):
        if not array.null_count:
            return _data(array, dtype.to_pandas_dtype())
        floats = _floats(array)
        return array.to_pylist() if (np.abs(floats) >= 2**53).any() else floats  # ids must stay exact
    if pa.types.is_boolean(dtype) and not array.null_count:
        return _data(array.cast(pa.uint8()), np.bool_)
    if pa.types.is_string_view(dtype):
        return array.cast(pa.large_string())
    if pa.types.is_dictionary(dtype):
        inner = pa.large_string() if pa.types.is_string_view(dtype.value_type) else dtype.value_type
        return simplify(array.cast(pa.dictionary(pa.int64(), inner)).dictionary_decode())
    if pa.types.is_date(dtype):
        return simplify(array.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(dtype) or pa.types.is_duration(dtype):
        times = _data(array, f"{'M' if pa.types.is_timestamp(dtype) else 'm'}8[{dtype.unit}]")
        return _blank_nulls(array, times, np.array("NaT", times.dtype))
    return array.to_pylist(maps_as_pydicts="lossy")


def _data(array: pa.Array, dtype: type | str) -> np.ndarray:
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def _blank_nulls(array: pa.Array, data: np.ndarray, blank: np.ndarray | float) -> np.ndarray:
    return np.where(simplify(array.is_null()), blank, data) if array.null_count else data


def _floats(array: pa.Array) -> np.ndarray:
    if array.type != pa.float64():
        array = array.cast(pa.float64(), safe=False)
    return _blank_nulls(array, _data(array, np.float64), np.nan)


def distinct_text(text: pa.Array) -> tuple[list[str | None], np.ndarray]:
    encoded = text.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), _data(encoded.indices, np.int32)


def parse_numbers(text: pa.Array) -> np.ndarray | None:
    """None unless Arrow reads every cell as a number. Whatever it reads, `values.to_number` reads alike."""
    try:
        _floats(text[:16])  # failing on every cell is slow
        return _floats(text)
    except pa.ArrowInvalid:
        return None


def parse_times(text: pa.Array) -> np.ndarray | None:
    """Epoch seconds. None unless every cell is an ISO time, and either all or none have a zone."""
    for zone in (None, "UTC"):
        try:
            text[:1].cast(pa.timestamp("us", zone))  # failing on every cell is slow
            return seconds_of(simplify(text.cast(pa.timestamp("us", zone))))
        except pa.ArrowInvalid:
            continue
    return None


def any_match(text: pa.Array, pattern: str) -> bool:
    return pc.match_substring_regex(text, pattern).true_count > 0


def split_by_last_character(text: pa.Array) -> tuple[np.ndarray, pa.Array, pa.Array]:
    """Part likely numbers and times from blanks and markers."""
    last = pc.utf8_slice_codeunits(text, -1)
    return split(text, pc.or_(pc.ascii_is_decimal(last), pc.ends_with(last, "Z")))


def split(text: pa.Array, mask: pa.Array) -> tuple[np.ndarray, pa.Array, pa.Array]:
    """The mask, the cells that it chooses, and the others, among which are the nulls."""
    chosen = pc.and_kleene(mask, text.is_valid())
    return simplify(chosen), text.filter(chosen), text.filter(pc.invert(chosen))
