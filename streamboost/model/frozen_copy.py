"""A predictor that a learner freezes and keeps, to see how a worker would fare on the records that come next."""

from collections.abc import Mapping
from typing import Protocol

import msgspec
import numpy as np

from streamboost.engine.arrays import Arrays, restore
from streamboost.errors import ModelFileError
from streamboost.features import Features
from streamboost.model.predictor import Predictor
from streamboost.storage.model_file import Contents, section


class Learner(Protocol):
    features: Features

    @property
    def n_learned(self) -> int: ...

    @property
    def version(self) -> str: ...

    def flush_scores(self) -> None: ...

    def frozen(self, explains: bool = True) -> Predictor: ...


def copy_of(model: Learner) -> Predictor:
    copy = model.frozen(explains=False)
    copy.serve()
    return copy


def copy_to_arrays(copy: Predictor | None) -> Arrays:
    """As it stands, with the activity that it has counted, so that a restart changes none of its answers."""
    if copy is None:
        return {}
    header, arrays, _ = copy.as_it_stands()
    described = {"header": np.frombuffer(msgspec.json.encode(header), np.uint8)}
    return {f"copy/{name}": array for name, array in (arrays | described | _counting_since(copy)).items()}


def _counting_since(copy: Predictor) -> Arrays:
    """Opening a predictor moves it to the time of its latest record."""
    return {"counts_from": copy.features.counters["counts_from"]}


def restore_copy(saved: Mapping[str, np.ndarray]) -> Predictor | None:
    if "header" not in (arrays := section(saved, "copy")):
        return None
    try:
        header = msgspec.json.decode(arrays.pop("header").tobytes(), type=dict)
    except (msgspec.DecodeError, UnicodeError):
        raise ModelFileError("its frozen copy is damaged") from None
    copy = Predictor(Contents(header, arrays))
    copy.serve()
    restore(_counting_since(copy), arrays, unbounded=("counts_from",))
    return copy
