"""A model that no longer learns."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from streamboost.encoding.classes import check_classes
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.fields import FieldFormat, checked_formats
from streamboost.encoding.schema import Schema
from streamboost.engine import FrozenEngine, restore_frozen
from streamboost.engine.arrays import restore
from streamboost.errors import ModelFileError, OptionError
from streamboost.explain.methods import ExplainerMixin
from streamboost.model.base_model import BaseModel
from streamboost.options import Options
from streamboost.storage import disk
from streamboost.storage.header import Header, saved_options
from streamboost.storage.model_file import Contents, parse


class FrozenHeader(Header):
    parts: list[tuple[str, str]]
    importances: list[tuple[str, float]]  # which take records to work out
    presence: list[float] = []  # noqa: RUF012
    formats: dict[str, FieldFormat] = {}  # noqa: RUF012
    not_features: list[str] = []  # noqa: RUF012


class Predictor(BaseModel, ExplainerMixin):
    """Immutable, safe to share between threads, and free of training rows and category names."""

    engine: FrozenEngine
    lock = nullcontext()

    def __init__(self, contents: Contents) -> None:
        header = parse(contents.header, FrozenHeader)
        self.contents = contents
        self.options, self._version = header.restore_options(), header.version
        self.classes = header.classes if header.task == "classification" else None
        self.engine = restore_frozen(self.options, header.task, contents.section("engine"))
        self.task = self.engine.task
        self.encoder = Encoder(self.options, Schema.from_json(header.parts, self.engine.n_columns))
        self.encoder.formats, self.encoder.not_features = checked_formats(header.formats), set(header.not_features)
        self._presence = header.presence
        if len(self._presence) not in (0, self.engine.n_columns):
            raise ModelFileError("what it knows of its fields is inconsistent")
        self._margins = np.empty(2) if self.options.interval else None
        if self._margins is not None:
            restore({"margins": self._margins}, contents.section("intervals"), unbounded=("margins",))
        self._importances = dict(header.importances)
        if self._importances.keys() - self.encoder.schema.fields.keys():
            raise ModelFileError("its importances do not match its fields")
        check_classes(self.classes, self.engine.loss.predictions(self.engine.predict(self._blank_row())))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Options.__dataclass_fields__ or (name in ("options", "task", "classes") and name in vars(self)):
            raise OptionError(f"a frozen predictor cannot change; train a model with that {name}, and freeze it")
        super().__setattr__(name, value)

    @classmethod
    def of(cls, model: BaseModel, engine: FrozenEngine, margins: np.ndarray | None) -> "Predictor":
        options, parts = saved_options(model.options), model.encoder.schema.to_json()
        shares = list(model.importances().items())
        header = FrozenHeader(True, model.task, options, model.version, list(model.classes or ()), parts, shares)
        header.presence, header.not_features = model.presence(), sorted(model.encoder.not_features)
        header.formats = dict(sorted(model.encoder.formats.items()))
        intervals = {} if margins is None else {"margins": margins}
        return cls(Contents.of(header, engine=engine.to_arrays(), intervals=intervals))

    @property
    def version(self) -> str:
        return self._version

    def margins(self) -> np.ndarray | None:
        return self._margins

    def presence(self) -> list[float]:
        return self._presence

    def _blank_row(self) -> np.ndarray:
        return np.full((1, self.engine.n_columns), np.nan)

    def importances(self) -> dict[str, float]:
        return dict(self._importances)

    @property
    def _explained(self) -> BaseModel:
        return self

    @property
    def n_trees(self) -> int:
        return self.engine.n_trees

    def predict_record(self, record: Mapping[Any, Any]) -> list[float]:
        row = np.empty(self.encoder.schema.width)
        if self.encoder.writer.write(record, row.data, None, self):
            return self.engine.predict_row(row)
        return self._predict_unusual(record)

    def save(self, path: disk.PathLike) -> None:
        disk.write(path, self.contents, disk.PUBLIC)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.contents,)

    def __repr__(self) -> str:
        return (
            f"<Predictor {self.version}: {self.task}, {len(self.encoder.schema.fields)} fields, {self.n_trees} trees>"
        )
