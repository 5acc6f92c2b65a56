"""A model that no longer learns, and the ways to ask any model for predictions."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from streamboost.encoding import frames
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.expectations import Expectations
from streamboost.encoding.fields import Format, folded
from streamboost.encoding.formats import checked_formats
from streamboost.encoding.kinds import BOTH_ORDERS
from streamboost.encoding.labels import Label, check_classes, read_numbers
from streamboost.encoding.matrix import Encoded, rows_at_once
from streamboost.encoding.nesting import Table
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.schema import Schema
from streamboost.encoding.values import quoted
from streamboost.engine import restore_frozen
from streamboost.engine.arrays import restore
from streamboost.errors import InputError, ModelFileError, OptionError
from streamboost.explain.methods import Explaining
from streamboost.explain.population import Population
from streamboost.explain.trees import Trees
from streamboost.model.intervals import around
from streamboost.options import Options
from streamboost.storage import files
from streamboost.storage.format import Contents, parse
from streamboost.storage.header import Header, saved_options

MIN_RECORDS, RECENT_RECORDS = 100, 1000  # that show which fields are usual


class Predicting(ABC):
    """Predicting changes nothing."""

    options: Options
    task: str
    encoder: Encoder
    engine: Any
    classes: list[Label] | None  # by code; None in a regression
    lock: AbstractContextManager[Any]
    _expected: Expectations
    _expected_until = -1  # a count of learned records

    @abstractmethod
    def predict_record(self, record: Mapping[Any, Any]) -> list[float]:
        """[value], or the probabilities by class code."""

    @abstractmethod
    def margins(self) -> np.ndarray | None:
        """The least and greatest residual within an interval, if the model has intervals."""

    def importances(self) -> dict[str, float]:
        with self.lock:
            return Population(self).importances() if self.engine.loss.traits.labelled else {}

    def counts(self) -> dict[str, int]:
        """The records answered without an important field since loading, and the fields that vanished in learning."""
        return {"fields_missing": self.encoder.missing.count + self.encoder.changes.counts["vanished"]}

    def presence(self) -> list[float]:
        """The share of the latest learned records that fill each column. Empty while there are too few."""
        if self.engine.loss.traits.labelled:
            history = self.engine.booster.history
            recent = history.rows.values[: self.engine.n_columns, history.kept][:, -RECENT_RECORDS:]
        else:
            recent = self.engine.gather(RECENT_RECORDS).T
            recent = recent[len(recent) - self.engine.n_columns :]  # its rows end with the values
        return (recent == recent).mean(axis=1).tolist() if recent.shape[1] >= MIN_RECORDS else []

    def expectations(self) -> Expectations:
        """Made only when a record calls for them, and again once the model has moved on."""
        if (learned := getattr(self.engine, "learned", 0)) > self._expected_until:
            presence, shares = self.presence(), {}
            if presence and self.engine.loss.traits.labelled:
                trees = Trees(self)
                gains = trees.shares(np.arange(len(presence)), trees.column_gains())
                shares = dict(zip(trees.fields, gains.tolist(), strict=True))
            encoder = self.encoder
            categorical, is_growing = encoder.writer.named_categorical, encoder.changes.is_growing(encoder.records)
            self._expected = Expectations(encoder.schema, presence, shares, categorical, is_growing)
            self._expected_until = learned + min(learned // 4, RECENT_RECORDS)
        return self._expected

    def formats(self) -> dict[str, Format]:
        """By folded name, for a file's reader. Of dates that are read both ways, more fit the true order."""
        with self.lock:
            formats, presence = dict(self.encoder.formats), self.presence()
            for name, (first, *others) in self.encoder.schema.fields.items() if presence else ():
                if first.kind is BOTH_ORDERS[0] and (lead := presence[first.column] - presence[others[0].column]):
                    formats[name] = Format("dates", "dmy" if lead > 0 else "mdy")
        return {folded(name): each for name, each in formats.items()}

    def accepts(self, record: Mapping[Any, Any], row: Any) -> bool:
        return self.expectations().accepts(record, row, self.encoder.writer.blank, self.encoder.missing)

    def encode_known(self, table: Table, size: int, lenient: bool = False, copied: Collection[str] = ()) -> Encoded:
        """Rows that do not fit the model are an error, or `rejected` if `lenient`. `copied` fields are expected."""
        with self.lock:
            return self.encoder.encode_known(table, size, lenient, self.expectations(), copied)

    def _predict_unusual(self, record: Mapping[Any, Any]) -> list[float]:
        X = self.encode_known([record], 1).matrix(0, 1)
        return self.engine.loss.predictions(self.engine.predict(X)).ravel().tolist()

    def predict(self, encoded: Encoded, probabilities: bool = True) -> Predictions:
        with self.lock:
            pieces = encoded.pieces(rows_at_once(len(self.classes or ())))
            return Predictions.join(map(self._predict_piece, pieces), encoded.size, self.classes, probabilities)

    def _predict_piece(self, encoded: Encoded) -> Predictions:
        with self.lock:
            known = len(self.classes or ())
            scores = (self.engine.predict(encoded.matrix(*span)) for span in encoded.spans() if encoded.size)
            made = Predictions.gather([(self.engine.loss.predictions(each), known) for each in scores], self.classes)
            if not self.options.interval:
                return made
            return replace(made, bounds=around(self.engine.loss, made.values, self.require_margins()))

    def predict_one(self, x: Mapping[Any, Any]) -> Any:
        """A number, or the likeliest class, which is None before any label."""
        values, classes = self.predict_record(x), self.classes
        if classes is None:
            return values[0]
        if len(classes) == 2:  # quicker than the general case
            return classes[values[1] > values[0]]
        if len(classes) > 2:
            return classes[values.index(max(values))]
        return classes[0] if classes else None

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Label, float]:
        values, classes = self.predict_record(x), self.require_classes()
        return dict(zip(classes, values)) if len(classes) > 1 else dict.fromkeys(classes, 1.0)  # noqa: B905

    def predict_many(self, X: Any) -> Any:
        return frames.series_like(X, self.predict_frame(X, probabilities=False))

    def predict_proba_many(self, X: Any) -> Any:
        """A column for each class, in sorted order."""
        self.require_classes()
        predictions = self.predict_frame(X)
        return frames.frame_like(X, predictions.values, predictions.classes or [])

    def predict_interval_one(self, x: Mapping[Any, Any]) -> tuple[float, float]:
        """The lower and upper bound, which are NaN until the model has seen enough labels."""
        with self.lock:
            lower, upper = around(self.engine.loss, np.array(self.predict_record(x)[:1]), self.require_margins())[0]
        return float(lower), float(upper)

    def predict_interval_many(self, X: Any) -> Any:
        """The columns prediction, lower and upper."""
        self.require_margins()
        return frames.intervals_like(X, self.predict_frame(X))

    def require_margins(self) -> np.ndarray:
        if (margins := self.margins()) is None:
            raise OptionError("this model has no intervals; make one with interval=0.9")
        return margins

    def predict_survival_many(self, X: Any, times: Any) -> Any:
        """A column for each of the times: the chance that the event has not happened by then."""
        if not self.engine.loss.traits.censored:
            raise OptionError("only a model with the loss survival has survival curves")
        cells, moments = read_numbers(frames.to_column(times), len(times), "times")
        if not (moments >= 0).all():
            raise InputError(f"a time must be 0 or more, not {quoted(cells.value(int((moments >= 0).argmin())))}")
        with self.lock:
            return frames.frame_like(X, self.engine.loss.curves(self.predict_frame(X).values, moments), list(times))

    def score_one(self, x: Mapping[Any, Any]) -> float:
        return self.score_many([x])[0]

    def score_many(self, X: Any) -> Any:
        """Minus the log density, or minus the sum of the fields' own if that is higher. An anomaly scores high."""
        if self.engine.loss.traits.labelled:
            raise OptionError("only a model with the loss density has anomaly scores")
        with self.lock:
            encoded = self.encode_frame(X)
            scores = [self.engine.surprise(encoded.matrix(*span)) for span in encoded.spans()]
        return frames.series_like(X, Predictions(np.concatenate(scores)))

    def predict_frame(self, X: Any, probabilities: bool = True) -> Predictions:
        with self.lock:
            return self.predict(self.encode_frame(X), probabilities)

    def encode_frame(self, X: Any) -> Encoded:
        table, size = frames.to_table(X)
        if isinstance(table, dict) and table and not table.keys() & self.encoder.schema.fields.keys():
            self.encoder.require_fields(table)  # such as a bare array, for a model that knows its fields by name
        return self.encode_known(table, size)

    def require_classes(self) -> list[Label]:
        if self.classes is None:
            raise InputError("a regression model has no probabilities")
        return self.classes


class FrozenHeader(Header):
    parts: list[tuple[str, str]]
    importances: list[tuple[str, float]]  # which take records to work out
    presence: list[float] = []  # noqa: RUF012
    formats: dict[str, Format] = {}  # noqa: RUF012
    not_features: list[str] = []  # noqa: RUF012


class Predictor(Predicting, Explaining):
    """Immutable, safe to share between threads, and free of training rows and category names."""

    lock = nullcontext()

    def __init__(self, contents: Contents) -> None:
        header = parse(contents.header, FrozenHeader)
        self.contents = contents
        self.options, self.task, self.version = header.restore_options(), header.task, header.version
        self.classes = header.classes if header.task == "classification" else None
        self.engine = restore_frozen(self.options, self.task, contents.section("engine"))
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
    def of(cls, model: Predicting, version: str, margins: np.ndarray | None) -> "Predictor":
        options, parts = saved_options(model.options), model.encoder.schema.to_json()
        shares = list(model.importances().items())
        header = FrozenHeader(True, model.task, options, version, list(model.classes or ()), parts, shares)  # type: ignore[arg-type]
        header.presence, header.not_features = model.presence(), sorted(model.encoder.not_features)
        header.formats = dict(sorted(model.encoder.formats.items()))
        intervals = {} if margins is None else {"margins": margins}
        return cls(Contents.of(header, engine=model.engine.frozen().to_arrays(), intervals=intervals))

    def margins(self) -> np.ndarray | None:
        return self._margins

    def presence(self) -> list[float]:
        return self._presence

    def _blank_row(self) -> np.ndarray:
        return np.full((1, self.engine.n_columns), np.nan)

    def importances(self) -> dict[str, float]:
        return dict(self._importances)

    @property
    def _explained(self) -> Predicting:
        return self

    @property
    def n_trees(self) -> int:
        return self.engine.n_trees

    def predict_record(self, record: Mapping[Any, Any]) -> list[float]:
        row = np.empty(self.encoder.schema.width)
        if self.encoder.writer.write(record, row.data, None, self):
            return self.engine.predict_row(row)
        return self._predict_unusual(record)

    def save(self, path: files.PathLike) -> None:
        files.write(path, self.contents, files.PUBLIC)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.contents,)

    def __repr__(self) -> str:
        return (
            f"<Predictor {self.version}: {self.task}, {len(self.encoder.schema.fields)} fields, {self.n_trees} trees>"
        )
