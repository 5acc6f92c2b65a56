"""A model that no longer learns."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import msgspec
import numpy as np

from streamboost.aliases import AnyRecord
from streamboost.encoding.classes import check_classes
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.fields import FieldFormat, checked_formats
from streamboost.encoding.schema import Schema
from streamboost.engine import FrozenEngine, restore_frozen
from streamboost.engine.arrays import Arrays
from streamboost.errors import ModelFileError, OptionError
from streamboost.explain.methods import ExplainerMixin
from streamboost.features import Features, Plan
from streamboost.features.table import Stores
from streamboost.model.base_model import BaseModel
from streamboost.model.decision import Decision
from streamboost.model.forking import fork_safe_lock
from streamboost.model.quantiles import Margins, Quantiles
from streamboost.model.shift import Profile
from streamboost.options import Options
from streamboost.storage import disk
from streamboost.storage.header import Header, saved_options
from streamboost.storage.model_file import Contents, parse


def labels_learned(version: str) -> int:
    count = version.rpartition("-")[2]
    return int(count) if count.isdecimal() else 0


class FrozenHeader(Header):
    parts: list[tuple[str, str]]
    importances: list[tuple[str, float]]  # which take records to work out
    presence: list[float] = []  # noqa: RUF012
    formats: dict[str, FieldFormat] = {}  # noqa: RUF012
    not_features: list[str] = []  # noqa: RUF012
    features: Plan = msgspec.field(default_factory=lambda: Plan(closed=True))
    profile: Profile = msgspec.field(default_factory=Profile)


class OwnParts(NamedTuple):
    options: Options
    engine: FrozenEngine
    stores: Stores


class Predictor(BaseModel, ExplainerMixin):
    """Safe to share between threads, and free of training rows and category names. Only entities' activity changes."""

    engine: FrozenEngine
    lock: AbstractContextManager[object] = nullcontext()
    keeps_activity = True
    network: Quantiles | None = None

    def __init__(self, contents: Contents, checked: OwnParts | None = None) -> None:
        """A learner's own copy is made often, so it brings some parts ready made. Its `contents` lack the stores."""
        header = parse(contents.header, FrozenHeader)
        self.contents, self.profile = contents, header.profile
        self.options, self._version = checked.options if checked else header.restore_options(), header.version
        self.classes = header.classes if header.task == "classification" else None
        self.engine = (
            checked.engine if checked else restore_frozen(self.options, header.task, contents.section("engine"))
        )
        self.task = self.engine.task
        width = self.engine.n_columns - header.features.n_made
        self.encoder = Encoder(self.options, Schema.from_json(header.parts, width))
        self.features = Features(self.encoder, self.classes, self.engine.loss, header.features)
        self.features.restore(contents.section("features"), checked.stores if checked else None)
        if self.features.active:
            self.lock = fork_safe_lock()
            self.features.pass_over_the_past()
        self.encoder.formats, self.encoder.not_features = checked_formats(header.formats), set(header.not_features)
        self._presence = header.presence
        if len(self._presence) not in (0, width):
            raise ModelFileError("what it knows of its fields is inconsistent")
        if "margins" in (saved := contents.section("intervals")):
            self._bounder: Margins | Quantiles = Margins(saved, self.engine.loss)
        elif self.options.bounds:
            self._bounder = self.network = Quantiles(self.options).restore(saved, self.features)
        if self.options.threshold:
            self.decision = Decision(self.options.threshold, self.classes)
            self.decision.restore(contents.section("decision"))
        self._importances = dict(header.importances)
        if self._importances.keys() - {column.field for column in self.features.columns}:
            raise ModelFileError("its importances do not match its fields")
        if not checked:
            check_classes(self.classes, self.engine.loss.predictions(self.engine.predict(self._blank_row())))

    def __setattr__(self, name: str, value: object) -> None:
        if name in Options.__dataclass_fields__ or (name in ("options", "task", "classes") and name in vars(self)):
            raise OptionError(f"a frozen predictor cannot change; train a model with that {name}, and freeze it")
        super().__setattr__(name, value)

    @classmethod
    def of(
        cls, model: BaseModel, engine: FrozenEngine, quantiles: Quantiles | None, decision: Arrays, explains: bool
    ) -> "Predictor":
        options, parts = saved_options(model.options), model.encoder.schema.to_json()
        shares = list(model.importances().items()) if explains else []
        header = FrozenHeader(True, model.task, options, model.version, list(model.classes or ()), parts, shares)
        header.presence, header.not_features = model.presence(), sorted(model.encoder.not_features)
        header.formats = dict(sorted(model.encoder.formats.items()))
        is_own = not explains and model.task != "density"  # whose engine shares the learner's reference
        header.features, features = model.features.plan, model.features.to_arrays(frozen=True, with_stores=not is_own)
        header.profile = Profile.of(model, engine, dict(shares)) if explains else Profile()
        intervals = quantiles.to_arrays() if quantiles else {}
        sections = {"engine": engine.to_arrays(), "features": features, "intervals": intervals, "decision": decision}
        return cls(
            Contents.of(header, **sections),
            OwnParts(model.options, engine, model.features.frozen_stores()) if is_own else None,
        )

    def as_it_stands(self) -> Contents:
        """With the stores, and any activity that it has counted."""
        features = {f"features/{name}": array for name, array in self.features.to_arrays().items()}
        return self.contents._replace(arrays=self.contents.arrays | features)

    @property
    def version(self) -> str:
        return self._version

    @property
    def n_learned(self) -> int:
        return labels_learned(self._version)

    def bounds(self, raw: np.ndarray, matrix: np.ndarray, predictions: np.ndarray, asked: bool) -> np.ndarray:
        return self._bounder.bounds(raw, matrix, predictions)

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

    def predict_record(self, record: AnyRecord) -> list[float]:
        row = np.empty(self.engine.n_columns)
        if self.features.active:
            with self.lock:
                if not self._encode_record(record, row[None]):
                    return self._predict_unusual(record)
            return self.engine.predict_row(row)
        if self.encoder.writer.write(record, row.data, None, self):
            return self.engine.predict_row(row)
        return self._predict_unusual(record)

    def save(self, path: disk.PathLike) -> None:
        disk.write(path, self.contents, disk.PUBLIC)

    def __reduce__(self) -> tuple[object, ...]:
        return Predictor, (self.contents,)

    def __repr__(self) -> str:
        return (
            f"<Predictor {self.version}: {self.task}, {len(self.encoder.schema.fields)} fields, {self.n_trees} trees>"
        )
