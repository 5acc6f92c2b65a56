"""The ways to ask any model for predictions, whether it learns or is frozen."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager

import numpy as np

from streamboost.aliases import AnyRecord, Column, Frame, Value
from streamboost.encoding import frames
from streamboost.encoding.classes import Label
from streamboost.encoding.columns import to_list
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.expectations import Expectations
from streamboost.encoding.fields import FieldFormat, RowBuffer, folded
from streamboost.encoding.labels import read_numbers
from streamboost.encoding.nesting import RawRecords
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import Records, rows_at_once
from streamboost.encoding.row_writer import MAX_ROWS
from streamboost.encoding.values import BOTH_ORDERS, quoted, to_text
from streamboost.engine import Task
from streamboost.engine.density import BaseDensity
from streamboost.engine.protocols import BaseEngine
from streamboost.errors import InputError, OptionError
from streamboost.explain.contributions import TreeExplainer
from streamboost.explain.population import Population
from streamboost.features import Features
from streamboost.kernels.features.steps import NOTE, READ
from streamboost.losses.survival import Survival
from streamboost.model.decision import Decision
from streamboost.options import Options

EXPECTATIONS_LAST = 1000  # learned records, at most


class BaseModel(ABC):
    """Predicting changes nothing, except that a model that `keeps_activity` counts the records that it answers.

    A model that learns also remembers the bounds that it was asked for, until their records are taught.
    """

    options: Options
    task: Task
    encoder: Encoder
    features: Features
    engine: BaseEngine
    classes: list[Label] | None  # by code; None in a regression
    lock: AbstractContextManager[object]
    decision: Decision | None = None
    keeps_activity = False
    may_ask_again = (
        True  # the same records twice running are one question, such as for a class and then its probability
    )
    _answered: tuple[object, np.ndarray] = (None, np.empty(0))  # the latest question, and its rows for the engine
    _expected: Expectations
    _expected_until = -1  # a count of learned records

    @abstractmethod
    def predict_record(self, record: AnyRecord) -> list[float]:
        """[value], or the probabilities by class code."""

    @abstractmethod
    def bounds(self, raw: np.ndarray, matrix: np.ndarray, predictions: np.ndarray, asked: bool) -> np.ndarray:
        """A column for each of `options.bounds`. `asked` means that the caller wants them, and may teach the rows."""

    def importances(self) -> dict[str, float]:
        with self.lock:
            return {} if self.task == "density" else Population(self).importances()

    def counts(self) -> dict[str, int]:
        """The records answered without an important field since loading, and the fields that vanished in learning."""
        return {"fields_missing": self.encoder.missing.count + self.encoder.changes.counts["vanished"]}

    @abstractmethod
    def presence(self) -> list[float]:
        """The share of the latest learned records that fill each column. Empty while there are too few."""

    @property
    @abstractmethod
    def version(self) -> str: ...

    @property
    @abstractmethod
    def n_learned(self) -> int: ...

    def expectations(self) -> Expectations:
        """Made only when a record calls for them, and again once the model has moved on."""
        if (learned := self.n_learned) > self._expected_until:
            presence, shares = self.presence(), {}
            if presence and self.task != "density":
                trees = TreeExplainer(self)
                gains = trees.shares(np.arange(len(trees.columns)), trees.column_gains())
                shares = dict(zip(trees.fields, gains.tolist(), strict=True))
                for made, source in self.features.sources().items():
                    shares[source] = shares.get(source, 0.0) + shares[made]
            encoder = self.encoder
            categorical, is_growing = encoder.writer.named_categorical, encoder.changes.is_growing(encoder.records)
            self._expected = Expectations(encoder.schema, presence, shares, categorical, is_growing)
            self._expected_until = learned + min(learned // 4, EXPECTATIONS_LAST)
        return self._expected

    def formats(self) -> dict[str, FieldFormat]:
        """By folded name, for a file's reader. Of dates that are read both ways, more fit the true order."""
        with self.lock:
            formats, presence = dict(self.encoder.formats), self.presence()
            for name, (first, *others) in self.encoder.schema.fields.items() if presence else ():
                if first.type is BOTH_ORDERS[0] and (lead := presence[first.column] - presence[others[0].column]):
                    formats[name] = FieldFormat("dates", "dmy" if lead > 0 else "mdy")
        return {folded(name): each for name, each in formats.items()}

    def accepts(self, record: AnyRecord, row: RowBuffer) -> bool:
        return self.expectations().accepts(record, row, self.encoder.missing.note)

    def read_known(self, table: RawRecords, size: int, lenient: bool = False, copied: Collection[str] = ()) -> Records:
        """Rows that do not fit the model are an error, or `rejected` if `lenient`. `copied` fields are expected."""
        with self.lock:
            return self.encoder.read_known(table, size, lenient, self.expectations(), copied)

    def serve(self) -> None:
        """From now on it answers a stream, in which each record counts once as its entities' activity."""
        if self.decision:
            self.decision.adapts = True
        if self.features.plan.follows_activity:
            if not self.keeps_activity:
                self.features.pass_over_the_past()
            self.keeps_activity, self.may_ask_again = True, False

    def encoded(self, records: Records) -> Callable[[int, int], np.ndarray]:
        """From a span of records that are only predicted to the engine's matrix. The caller holds the lock."""
        if not (self.keeps_activity and self.features.plan.follows_activity and records.size):
            return lambda start, stop: self.features.encode(records, start, stop)
        question: object = records.kept  # which is this batch's alone
        if self.may_ask_again:
            digest = hashlib.blake2b()
            for span in records.spans():
                digest.update(records.encode(*span).data)
            question = digest.digest()
        if not (question is self._answered[0] or (self.may_ask_again and question == self._answered[0])):
            spans = [self.features.encode(records, *span, NOTE) for span in records.spans()]
            self._answered = question, np.concatenate(spans)
        matrix = self._answered[1]
        return lambda start, stop: matrix[start:stop]

    def _encode_record(self, record: AnyRecord, row: np.ndarray) -> bool:
        """The same for one record, where features are active. Returns False if it must go the way of a batch."""
        features = self.features
        if not self.encoder.writer.write(record, features.row_buffer, None, self):
            return False
        if not (self.keeps_activity and features.plan.follows_activity):
            features.follow_row(record, READ, row)
        elif not self.may_ask_again:
            features.follow_row(record, NOTE, row)
        elif (question := hashlib.blake2b(features.row.data).digest()) == self._answered[0]:
            row[:] = self._answered[1][0]
        else:
            features.follow_row(record, NOTE, row)
            self._answered = question, row.copy()
        return True

    def _predict_unusual(self, record: AnyRecord) -> list[float]:
        X = self.encoded(self.read_known([record], 1))(0, 1)
        return self.engine.loss.predictions(self.engine.predict(X)).ravel().tolist()

    def predict(self, encoded: Records, probabilities: bool = True, asked: bool = False) -> Predictions:
        with self.lock:
            encode, most = self.encoded(encoded), rows_at_once(len(self.classes or ()))
            if encoded.size <= most:
                return self._predict_piece(encoded, encode, 0, asked)
            pieces = encoded.pieces(most)
            made = (self._predict_piece(piece, encode, piece.offset - encoded.offset, asked) for piece in pieces)
            return Predictions.join(made, encoded.size, self.classes, probabilities)

    def _predict_piece(
        self, encoded: Records, encode: Callable[[int, int], np.ndarray], offset: int, asked: bool
    ) -> Predictions:
        parts, names = [], list(self.options.bounds) if self.options.interval or self.options.quantiles else ()
        for start, stop in encoded.spans() if encoded.size else ():
            matrix = encode(offset + start, offset + stop)
            made = self.engine.loss.predictions(self.engine.predict(matrix, encoded.ahead_of(start)))
            if names:
                raw = encoded.encode(start, stop) if self.features.active else matrix
                made = np.column_stack([made, self.bounds(raw, matrix, made, asked)])
            parts.append((made, len(self.classes or ())))
        return self.decide(Predictions.gather(parts, self.classes, names))

    def flush_scores(self) -> None:  # noqa: B027
        """A learner scores lone records in bulk."""

    def decide(self, made: Predictions) -> Predictions:
        if self.decision:
            self.flush_scores()
        return self.decision.decide(made) if self.decision else made

    def predict_one(self, x: AnyRecord) -> Value:
        """A number, or the likeliest class, which is None before any label."""
        values, classes = self.predict_record(x), self.classes
        if classes is None:
            return values[0]
        if len(classes) == 2:  # quicker than the general case
            if self.decision and self.decision.is_moving:
                self.flush_scores()
            return self.decision.choose(values) if self.decision else classes[values[1] > values[0]]
        if len(classes) > 2:
            return classes[values.index(max(values))]
        return classes[0] if classes else None

    def predict_proba_one(self, x: AnyRecord) -> dict[Label, float]:
        values, classes = self.predict_record(x), self.require_classes()
        return dict(zip(classes, values)) if len(classes) > 1 else dict.fromkeys(classes, 1.0)  # noqa: B905

    def predict_many(self, X: Frame) -> Frame:
        return frames.series_like(X, self.predict_frame(X, probabilities=False))

    def predict_proba_many(self, X: Frame) -> Frame:
        """A column for each class, in sorted order."""
        self.require_classes()
        predictions = self.predict_frame(X)
        return frames.frame_like(X, predictions.values, predictions.classes or [])

    def predict_interval_one(self, x: AnyRecord) -> tuple[float, float]:
        """The lower and upper bound, which are NaN until the model has seen enough labels."""
        if not self.options.interval:
            raise OptionError("this model has no intervals; make one with interval=0.9")
        lower, upper, *_ = self._bounds_of(x)
        return lower, upper

    def predict_quantiles_one(self, x: AnyRecord) -> dict[float, float]:
        """By level."""
        if not (levels := sorted(set(map(float, self.options.quantiles or ())))):
            raise OptionError("this model has no quantiles; make one with quantiles=[0.1, 0.5, 0.9]")
        return dict(zip(levels, self._bounds_of(x)[-len(levels) :], strict=True))

    def _bounds_of(self, record: AnyRecord) -> list[float]:
        with self.lock:
            raw = matrix = np.empty((1, self.engine.n_columns))
            if self.features.active:
                raw, is_usual = self.features.row, self._encode_record(record, matrix)
            else:
                is_usual = self.encoder.writer.write(record, matrix[0].data, None, self)
            if not is_usual:
                records = self.read_known([record], 1)
                raw, matrix = records.encode(0, 1), self.encoded(records)(0, 1)
            return self.bounds(raw, matrix, self.engine.loss.predictions(self.engine.predict(matrix)), True)[0].tolist()

    def predict_interval_many(self, X: Frame) -> Frame:
        """The columns prediction, lower and upper, and one such as quantile_0.9 for each of the `quantiles`."""
        self.require_bounds()
        with self.lock:
            return frames.intervals_like(X, self.predict(self.read_frame(X), asked=True))

    def require_bounds(self) -> None:
        if not self.options.bounds:
            raise OptionError("this model has no intervals; make one with interval=0.9 or quantiles=[0.1, 0.5, 0.9]")

    def predict_survival_many(self, X: Frame, times: Column) -> Frame:
        """A column for each of the times: the chance that the event has not happened by then."""
        if not isinstance(self.engine.loss, Survival):
            raise OptionError("only a model with the loss survival has survival curves")
        cells, moments = read_numbers(frames.to_column(times), len(times), "times")
        if not (moments >= 0).all():
            raise InputError(f"a time must be 0 or more, not {quoted(cells.value(int((moments >= 0).argmin())))}")
        with self.lock:
            return frames.frame_like(X, self.engine.loss.curves(self.predict_frame(X).values, moments), list(times))

    def score_one(self, x: AnyRecord) -> float:
        return self.score_many([x])[0]

    def score_many(self, X: Frame) -> Frame:
        """Minus the log density, or minus the sum of the fields' own if that is higher. An anomaly scores high."""
        if not isinstance(self.engine, BaseDensity):
            raise OptionError("only a density has anomaly scores")
        with self.lock:
            encoded = self.read_frame(X)
            scores = [self.engine.surprise(encoded.encode(*span)) for span in encoded.spans()]
        return frames.series_like(X, Predictions(np.concatenate(scores)))

    def predict_frame(self, X: Frame, probabilities: bool = True) -> Predictions:
        with self.lock:
            table, size = self._to_table(X)
            needs_more = self.features.active or self.options.interval or self.options.quantiles or size > MAX_ROWS
            if not needs_more and (written := self.encoder.write_known(table, size, self.expectations())):
                made = self.engine.loss.predictions(self.engine.predict(written.X, 0))
                return self.decide(Predictions.gather([(made, len(self.classes or ()))], self.classes))
            records = self.read_known(table, size)
            records.ahead = 0
            return self.predict(records, probabilities)

    def read_frame(self, X: Frame, is_stream: bool = True) -> Records:
        """The rows of a stream are each further from the last label. Otherwise their order does not matter."""
        records = self.read_known(*self._to_table(X))
        records.ahead = 0 if is_stream else None
        return records

    def _to_table(self, X: Frame) -> tuple[RawRecords, int]:
        table, size = frames.to_table(X)
        if not isinstance(table, list) and table and (fields := self.encoder.schema.fields).keys() != set(table):
            if fields.keys().isdisjoint(table):
                self.encoder.require_fields(table)  # such as a bare array, for a model that knows its fields by name
            if "0" in table and fields and frames.unnamed_columns(X):
                self._require_width(table)
        return table, size

    def _require_width(self, table: Mapping[str, Column]) -> None:
        """A bare array is matched by place, so one column too many or too few may have moved all the others."""
        width = max((int(name) + 1 for name in self.encoder.schema.fields if name.isdecimal()), default=0)
        extra = (table[name] for name in list(table)[width:] if name not in (self.options.ignore or ()))
        if len(table) < width or any(to_text(cell) for each in extra for cell in to_list(each, len(each))):
            raise InputError(f"the array has {len(table)} columns, and the model has learned from {width}")

    def require_classes(self) -> list[Label]:
        if self.classes is None:
            raise InputError("a regression model has no probabilities")
        return self.classes
