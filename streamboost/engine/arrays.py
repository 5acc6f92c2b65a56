"""Growing, saving and restoring the arrays that the engine's parts are made of."""

import ctypes
import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from streamboost.errors import ModelFileError
from streamboost.kernels.layout import TERMS, Array
from streamboost.losses.base import Adaptive, Loss

Arrays = dict[str, Array]
CACHE_LINE = 64  # bytes

# The fields whose names in a model file differ from those in the code.
SAVED_NAMES = {
    "activated": "stirred",
    "autocorrelation": "echo",
    "id_terms": "identities",
    "inherited": "credit",
    "log_probabilities": "log_chances",
    "monitored": "watched",
    "n_changes": "stirs",
    "n_duplicates": "n_twins",
    "n_others": "n_refits",
    "quantised": "marks",
    "recent_gain": "pace",
    "until_rebin": "until_redraw",
}


def aligned(shape: tuple[int, ...], dtype: DTypeLike = float, new: Callable[[int, type], Array] = np.zeros) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = new(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % CACHE_LINE)


def resized(array: Array, size: int, axis: int = 0, fill: float = 0) -> Array:
    """A copy with `size` entries along an axis, of which the new ones hold `fill`."""
    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    result = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    shared = (slice(None),) * axis + (slice(min(size, array.shape[axis])),)
    result[shared] = array[shared]
    return result


def padded_outputs(n_outputs: int) -> int:
    """Leaves are read TERMS outputs at a time, unless there is only one."""
    return 1 if n_outputs == 1 else -(-n_outputs // TERMS) * TERMS


def with_new_class(scores: Array, axis: int, size: int, fill: float = 0.0) -> Array:
    """Widen an axis of scores to `size`. The log-odds of two classes become a score for each, as far apart."""
    if scores.shape[axis] == 1:
        scores = np.concatenate([0 - scores / 2, scores / 2], axis)  # spare zeros must not become -0.0
    return resized(scores, size, axis, fill)


def under(section: str, named: Mapping[str, Array]) -> Arrays:
    return {f"{section}.{SAVED_NAMES.get(name, name)}": array for name, array in named.items()}


def plain(named: Mapping[str, Array]) -> Arrays:
    """Records as one array for each field, so that a file holds only simple dtypes. The results are views."""
    result: Arrays = {}
    for name, array in named.items():
        result |= under(name, {part: array[part] for part in array.dtype.names}) if array.dtype.names else {name: array}
    return result


def require(condition: ArrayLike, what: str) -> None:
    if not np.all(condition):
        raise ModelFileError(f"the model is corrupt: {what}")


def restore(views: Mapping[str, Array], saved: Mapping[str, Array], unbounded: tuple[str, ...] = ()) -> None:
    """Copy saved arrays into views of the same names, shapes and dtypes. Only the `unbounded` may hold NaN or inf."""
    for name, view in plain(views).items():
        array = saved.get(name)
        require(array is not None and (array.shape, array.dtype) == (view.shape, view.dtype), f"{name} does not fit")
        assert array is not None
        if array.dtype.kind == "f" and name not in unbounded:
            require(np.isfinite(array), f"{name} is not finite")
        view[...] = array.view(np.uint8) != 0 if array.dtype == bool else array


def length_of(saved: Mapping[str, Array], name: str, ndim: int, axis: int = 0) -> int:
    require(name in saved and saved[name].ndim == ndim, f"{name} is missing")
    return saved[name].shape[axis]


def loss_arrays(loss: Loss) -> Arrays:
    parameters = loss._asdict() if isinstance(loss, Adaptive) else {}
    return under("loss", {name: np.array([value], float) for name, value in parameters.items()})


def restore_loss(loss: Loss, saved: Mapping[str, Array]) -> Loss:
    if not isinstance(loss, Adaptive):
        return loss
    restore(arrays := loss_arrays(loss), saved)
    values = (array.item() if array.ndim == 1 else tuple(array[0].tolist()) for array in arrays.values())
    return loss._replace(**dict(zip(loss._asdict(), values, strict=True)))
