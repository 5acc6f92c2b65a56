"""The model in River's conventions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from datetime import timedelta
from typing import ClassVar, NoReturn, Self, TypedDict, Unpack

from river import base

from streamboost.aliases import AnyRecord, Column, Frame, LoadedModel, Summary, Value
from streamboost.encoding import frames
from streamboost.encoding.classes import Label, sorted_codes
from streamboost.encoding.labels import NO_OUTCOMES, OutcomeColumns
from streamboost.encoding.nesting import RawRecords
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import Records
from streamboost.engine.timeline import Proposal
from streamboost.errors import OptionError
from streamboost.explain.methods import ExplainerMixin
from streamboost.inspection.overview import inspect
from streamboost.inspection.page import notebook_view
from streamboost.kernels.join.tables import BY_MESSAGE, BY_PROMISE
from streamboost.model import late_labels
from streamboost.model.model import Model
from streamboost.model.persistence import Extra, restore, save_model, snapshot
from streamboost.model.predictor import Predictor
from streamboost.options import CHANGEABLE, Options, Parameters, documented
from streamboost.storage.disk import PathLike

OPTIONS = frozenset(each.name for each in fields(Options))


class Waiting(TypedDict, total=False):
    """The model remembers these, so a later call may leave them out."""

    label_wait: float | str | timedelta
    """How long a record waits for its label, such as "7d". By default a day, or as long as a backtest's labels take."""
    default_label: Label
    """The label of a record that gets none. All are then learned when their wait ends."""


class Backtest(Waiting, total=False):
    label_time: Column | str
    """When each label arrived, or the name of the field that says so."""


class RegressionWaiting(Waiting, total=False):
    exposure: Column


class RegressionBacktest(Backtest, RegressionWaiting, total=False):
    event: Column


def _weighing(w: Column, outcomes: Mapping[str, Column]) -> tuple[Column | None, OutcomeColumns]:
    given = {name: frames.to_column(column) for name, column in outcomes.items() if column is not None}
    return None if w is None else frames.to_column(w), OutcomeColumns(**given) if given else NO_OUTCOMES


class FieldNames(list[str]):
    """The value of an option such as `ignore`. A change in place would go unnoticed, so it is refused."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise OptionError("an option cannot be changed in place; assign a new list, as in model.ignore = ['id']")

    append = extend = insert = remove = pop = clear = __setitem__ = __delitem__ = __imul__ = _refuse

    def __iadd__(self, names: Iterable[str]) -> list[str]:  # type: ignore[misc, override]
        return [*self, *names]

    def __reduce__(self) -> tuple[object, ...]:
        return FieldNames, (list(self),)


def options_of(estimator: Parameters) -> Options:
    """With lists of its own, which the caller cannot change later."""
    return Options(**{name: _own(getattr(estimator, name)) for name in OPTIONS})


def _own(value: Value) -> Value:
    return list(value) if isinstance(value, list) else value


def _essence(name: str, value: Value) -> object:
    """Entities and text are found if they are None, and not if they are empty. Their order matters too."""
    if name in ("entities", "text"):
        return None if value is None else list(value)
    return set(value or ()) if isinstance(value, list | tuple | None) else value


class StreamBoost(Parameters, ExplainerMixin, base.Estimator):
    task: ClassVar[str]
    model: Model
    # A run's positions stay with its model, so that saving from Python does not make `replay` learn a file twice.
    extra: Extra | None = None
    scan_summary: Summary | None = None  # of a model that `scan` returned
    refusal: str | None = None  # why no option may be set

    def __post_init__(self) -> None:
        self._hold(Model(options_of(self), self.task))

    def _hold(self, model: Model) -> None:
        options = vars(model.options).items()
        self.__dict__.update({name: FieldNames(each) if isinstance(each, list) else each for name, each in options})
        self.model = model

    def __setattr__(self, name: str, value: object) -> None:
        if name in OPTIONS and "model" in vars(self):
            self._change_options(replace(self.model.options, **{name: _own(value)}), "make a new model with clone()")
        else:
            super().__setattr__(name, value)

    @property
    def _mutable_attributes(self) -> set[str]:
        """So that River's `mutate` gets the same answer as an assignment."""
        return set(OPTIONS)

    def _change_options(self, options: Options, advice: str) -> None:
        with (model := self.model).lock:
            before = vars(model.options)
            if not (changes := {k: v for k, v in vars(options).items() if _essence(k, v) != _essence(k, before[k])}):
                return
            if self.refusal:
                raise OptionError(self.refusal)
            if not model.encoder.records:
                changed = Model(options, self.task)
            elif fixed := [name for name in changes if not name.startswith(CHANGEABLE)]:
                raise OptionError(
                    f"{fixed[0]} cannot change from {before[fixed[0]]!r} to {changes[fixed[0]]!r} "
                    f"once a model has learned; {advice}"
                )
            else:
                changed = restore(snapshot(model), model.join.store.folder, **{"threads": options.threads} | changes)[0]
            vars(model).update(vars(changed), lock=model.lock)  # in place, for other threads that hold the model
            self._hold(model)

    @classmethod
    def wrap(cls, model: Model) -> Self:
        estimator = cls.__new__(cls)
        estimator._hold(model)
        return estimator

    def learn_one(self, x: AnyRecord, y: Value, w: float = 1.0) -> None:
        self.model.learn_one(x, y, w)

    def predict_one(self, x: AnyRecord, **_: object) -> Value:
        return self.model.predict_one(x)

    def learn_many(self, X: Frame, y: Column, w: Column = None, **outcomes: Column) -> None:
        """Equal to a loop of `learn_one`, except that one bad row refuses them all."""
        with (model := self.model).lock:
            table, size, labels = self._batch(X, y)
            if labels is None or w is not None or outcomes or model.learn_few(table, size, labels, False) is None:
                for piece in model.pieces(self._read(table, size, labels, w, outcomes)):
                    model.learn(piece)

    def predict_many(self, X: Frame) -> Frame:
        return self.model.predict_many(X)

    def predict_then_learn(
        self, X: Frame, y: Column, delay: int = 0, *, w: Column = None, **late: Unpack[Backtest]
    ) -> Frame:
        """Each row's prediction, made before its label was learned. Labels that are not yet due wait in the model."""
        return frames.series_like(X, self._predict_then_learn(X, y, w, delay, **late))

    def _predict_then_learn(
        self, X: Frame, y: Column, w: Column, delay: int, proba: bool = False, /, **more: Column
    ) -> Predictions:
        with (model := self.model).lock:
            table, size, labels = self._batch(X, y)
            is_plain = labels is not None and w is None and type(delay) is int and not (delay or more)
            if is_plain and (made := model.learn_few(table, size, labels, True)) is not None:
                return made
            return self._gather(*self._test_then_train(table, size, labels, w, delay, **more), proba)

    def _test_then_train(
        self,
        table: RawRecords,
        size: int,
        labels: Column | None,
        w: Column,
        delay: int,
        /,
        label_time: Column | str | None = None,
        label_wait: float | str | timedelta | None = None,
        default_label: Label | None = None,
        **outcomes: Column,
    ) -> tuple[Records, Iterator[Predictions]]:
        """The records, and their predictions a piece at a time. The caller holds the lock."""
        model = self.model
        if label_time is None:
            if label_wait is not None or default_label is not None:
                raise OptionError("label_wait and default_label are for late labels, so they need label_time")
            records = self._read(table, size, labels, w, outcomes)
            model.check_delay(delay, records)
            return records, (model.predict_then_learn(each, delay) for each in model.pieces(records))
        if delay:
            raise OptionError("delay counts records, so it does not go with label_time")
        late_labels.follow_rules(model, BY_PROMISE, label_wait, default_label)
        known = label_time if isinstance(label_time, str) else frames.to_column(label_time)
        records, events = late_labels.read_backtest(model, table, size, labels, *_weighing(w, outcomes), known)
        return records, late_labels.predict_and_hold(model, records, events)

    def _gather(self, records: Records, pieces: Iterator[Predictions], proba: bool) -> Predictions:
        possible = None if self.model.classes is None else self.model.labels.seen + records.new_labels
        return Predictions.join(pieces, records.size, possible, proba)

    def predict_then_wait(self, X: Frame, ids: Column, *, w: Column = None, **rules: Unpack[Waiting]) -> Frame:
        """Each row's prediction. The row then waits in the model for `learn_labels` to bring the label of its id."""
        return frames.series_like(X, self._predict_then_wait(X, ids, w, **rules))

    def _predict_then_wait(
        self,
        X: Frame,
        ids: Column,
        w: Column,
        proba: bool = False,
        /,
        label_wait: float | str | timedelta | None = None,
        default_label: Label | None = None,
        **outcomes: Column,
    ) -> Predictions:
        with (model := self.model).lock:
            late_labels.follow_rules(model, BY_MESSAGE, label_wait, default_label)
            records, events = late_labels.read_waiting(
                model, *frames.to_table(X), frames.to_column(ids), *_weighing(w, outcomes)
            )
            return self._gather(records, late_labels.predict_and_hold(model, records, events), proba)

    def learn_labels(self, ids: Column, y: Column, w: Column = None, **outcomes: Column) -> None:
        """Learn the waiting records of these ids. A label may also come before its record, and the first one wins."""
        with (model := self.model).lock:
            late_labels.follow_rules(model, BY_MESSAGE, None, None)
            late_labels.learn_labels(model, frames.to_column(ids), frames.to_column(y), *_weighing(w, outcomes))

    @property
    def join_counts(self) -> dict[str, int]:
        """How many records wait for labels, and what has become of the others."""
        with self.model.lock:
            return self.model.join.counts()

    def read(self, X: Frame, y: Column, w: Column = None, **outcomes: Column) -> Records:
        return self._read(*self._batch(X, y), w, outcomes)

    def _batch(self, X: Frame, y: Column) -> tuple[RawRecords, int, Column | None]:
        return *frames.to_table(X), None if self.model.task == "density" else frames.to_column(y)

    def _read(
        self, table: RawRecords, size: int, labels: Column | None, w: Column, outcomes: Mapping[str, Column]
    ) -> Records:
        weights, given = _weighing(w, outcomes)
        return self.model.read(table, size, labels, weights, outcomes=given)

    def flush(self) -> None:
        """Learn the labels that a delay or a `label_time` has left waiting."""
        if self.model.join.rules.mode == BY_PROMISE:
            self.model.end_input()
        self.model.flush()

    @property
    def n_trees(self) -> int:
        return self.model.engine.n_trees

    @property
    def proposals(self) -> list[Proposal]:
        """The recent ones: position, ΔJ, its standard error, and whether the gate accepted it."""
        with self.model.lock:
            return list(self.model.engine.timeline.proposals)

    @property
    def version(self) -> str:
        return self.model.version

    @property
    def _explained(self) -> Model:
        return self.model

    def _repr_html_(self) -> str:
        return notebook_view(type(self).__name__, inspect(self))

    def _unit_test_skips(self) -> set[str]:
        """River's checks that cannot hold, since later rows of a call are further from the last label."""
        return {"check_predict_many_matches_predict_one", "check_predict_proba_many_matches_predict_proba_one"}

    def frozen(self) -> Predictor:
        return self.model.frozen()

    def save(self, path: PathLike) -> None:
        """All state, in a file that only its owner can read."""
        save_model(self.model, path, self.extra)


@documented
class StreamBoostClassifier(StreamBoost, base.Classifier):
    """Gradient-boosted trees for a stream of two or more classes, which may appear at any time.

    >>> model = StreamBoostClassifier(seed=1)
    >>> for amount in range(500):
    ...     model.learn_one({"amount": amount % 100}, "high" if amount % 100 > 60 else "low")
    >>> model.predict_one({"amount": 90})
    'high'
    """

    task = "classification"
    _multiclass = True

    @property
    def classes(self) -> list[Label]:
        """In the order of the columns of probabilities."""
        classes = self.model.labels.classes
        return [classes[code] for code in sorted_codes(classes)]

    @property
    def n_set_aside(self) -> int:
        """The stray labels, which were not learned."""
        return self.model.labels.probation.set_aside

    def declare_classes(self, labels: Iterable[Label]) -> None:
        """These become classes when they are first learned, and need not persist to show that they are no strays."""
        with self.model.lock:
            self.model.labels.declare(labels)

    def predict_proba_one(self, x: AnyRecord, **_: object) -> dict[Value, float]:
        return self.model.predict_proba_one(x)

    def predict_proba_many(self, X: Frame) -> Frame:
        return self.model.predict_proba_many(X)

    def predict_then_learn(
        self, X: Frame, y: Column, delay: int = 0, *, w: Column = None, proba: bool = False, **late: Unpack[Backtest]
    ) -> Frame:
        """Each row's class, or its probabilities, from before its label was learned."""
        return self._answer(X, self._predict_then_learn(X, y, w, delay, proba, **late), proba)

    def predict_then_wait(
        self, X: Frame, ids: Column, *, w: Column = None, proba: bool = False, **rules: Unpack[Waiting]
    ) -> Frame:
        """Each row's class, or its probabilities. The row then waits for `learn_labels`."""
        return self._answer(X, self._predict_then_wait(X, ids, w, proba, **rules), proba)

    @staticmethod
    def _answer(X: Frame, made: Predictions, proba: bool) -> Frame:
        return frames.frame_like(X, made.values, made.classes or []) if proba else frames.series_like(X, made)


@documented
class StreamBoostRegressor(StreamBoost, base.Regressor):
    """Gradient-boosted trees for a stream of numbers.

    >>> model = StreamBoostRegressor(seed=1)
    >>> for step in range(3000):
    ...     model.learn_one({"shift": "day" if step % 3 else "night"}, 10.0 if step % 3 else 4.0)
    >>> round(model.predict_one({"shift": "night"}))
    4
    """

    task = "regression"

    def learn_one(self, x: AnyRecord, y: Value, w: float = 1.0, *, exposure: Value = None, event: Value = None) -> None:
        """With an `exposure`, the model learns the rate y / exposure. `event` is false if the time y is censored."""
        if exposure is None and event is None:
            self.model.learn_one(x, y, w)
        else:
            given = {"exposure": exposure, "event": event}
            self.learn_many([x], [y], [w], **{name: [each] for name, each in given.items() if each is not None})

    def predict_then_learn(
        self,
        X: Frame,
        y: Column,
        delay: int = 0,
        *,
        w: Column = None,
        interval: bool = False,
        **more: Unpack[RegressionBacktest],
    ) -> Frame:
        """Each row's prediction, or also its bounds, from before its label was learned.

        It also takes `exposure` and `event`, and `label_time`, `label_wait` and `default_label`.
        """
        return self._answer_like(interval)(X, self._predict_then_learn(X, y, w, delay, **more))

    def predict_then_wait(
        self, X: Frame, ids: Column, *, w: Column = None, interval: bool = False, **more: Unpack[RegressionWaiting]
    ) -> Frame:
        """Each row's prediction, or also its bounds. The row then waits for `learn_labels`.

        It also takes `exposure`, `label_wait` and `default_label`.
        """
        return self._answer_like(interval)(X, self._predict_then_wait(X, ids, w, **more))

    def _answer_like(self, interval: bool) -> Callable[[Frame, Predictions], Frame]:
        """A model that has no bounds refuses here, before it has learned anything of the call."""
        if interval:
            self.model.require_bounds()
        return frames.intervals_like if interval else frames.series_like

    def predict_interval_one(self, x: AnyRecord) -> tuple[float, float]:
        return self.model.predict_interval_one(x)

    def predict_quantiles_one(self, x: AnyRecord) -> dict[float, float]:
        return self.model.predict_quantiles_one(x)

    def predict_interval_many(self, X: Frame) -> Frame:
        return self.model.predict_interval_many(X)

    def predict_survival_many(self, X: Frame, times: Column) -> Frame:
        return self.model.predict_survival_many(X, times)


@documented
class StreamBoostDensity(StreamBoost, base.AnomalyDetector):
    """The density of a stream of records, which have no label. A prediction is a log density.

    >>> model = StreamBoostDensity(seed=1)
    >>> for step in range(500):
    ...     model.learn_one({"volts": 230 + step % 7, "phase": "ABC"[step % 3]})
    >>> model.score_one({"volts": 250, "phase": "A"}) > model.score_one({"volts": 232, "phase": "A"})
    True
    """

    task = "density"

    def learn_one(self, x: AnyRecord, *, w: float = 1.0) -> None:  # type: ignore[override]
        self.model.learn_one(x, 0.0, w)

    def learn_many(self, X: Frame, *, w: Column = None) -> None:  # type: ignore[override]
        super().learn_many(X, None, w)

    def predict_then_learn(self, X: Frame, *, w: Column = None) -> Frame:  # type: ignore[override]
        return super().predict_then_learn(X, None, w=w)

    def score_one(self, x: AnyRecord) -> float:
        return self.model.score_one(x)

    def score_many(self, X: Frame) -> Frame:
        return self.model.score_many(X)


def as_estimator(model: Model, extra: Extra | None = None) -> LoadedModel:
    kinds = (StreamBoostClassifier, StreamBoostRegressor, StreamBoostDensity)
    estimator = next(kind for kind in kinds if kind.task == model.task).wrap(model)
    estimator.extra = extra
    return estimator
