"""Bagging of whole learners, with the bootstrap variance of a prediction.

River's ensembles give every member one seed, and repeat a record instead of weighting it. Its copies would land in both
the fit and the validation buffer, and the gate would judge trees on rows that they had seen.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Self

import msgspec
import numpy as np
from river import base

from streamboost.aliases import AnyRecord, Column, Frame, Value
from streamboost.encoding import frames
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import Records
from streamboost.errors import ModelFileError, OptionError
from streamboost.estimators import OPTIONS, StreamBoost, as_estimator
from streamboost.kernels.simd import fill_uniform
from streamboost.model.persistence import restore, snapshot
from streamboost.storage import disk
from streamboost.storage.model_file import Contents, parse

FIXED = "a bag's options are fixed when it is made; make a new Bag of a model that has the options you want"


class _BagHeader(msgspec.Struct):
    members: list[dict[str, object]]


class Bag(base.Estimator):
    """Clones of `model`, each with its own seed and its own random weight for every record: Rubin's bootstrap.

    No weight is zero, so all members know the same fields and classes.
    """

    def __init__(self, model: StreamBoost, n_models: int = 10) -> None:
        if not isinstance(model, StreamBoost) or not isinstance(n_models, int) or n_models < 2:
            raise OptionError(
                "a bag takes a StreamBoostClassifier or a StreamBoostRegressor, and n_models of 2 or more"
            )
        self.__class__ = KINDS.get(model.task, Bag)  # River's metrics and evaluators go by a model's class
        self.model, self.n_models = model.clone(), n_models
        self.model.refusal = FIXED
        self.members = [model.clone({"seed": (model.seed * n_models + each) % 2**62}) for each in range(n_models)]

    def __setattr__(self, name: str, value: object) -> None:
        is_option = name in OPTIONS | self._mutable_attributes
        if is_option and "members" in vars(self) and value != vars(self).get(name, ...):
            raise OptionError(FIXED)
        super().__setattr__(name, value)

    @property
    def _mutable_attributes(self) -> set[str]:
        """So that River's `mutate` gets the same answer as an assignment."""
        return {"model", "n_models"}

    @property
    def _lock(self) -> AbstractContextManager[object]:
        """Held while members are out of step, so that no other thread, saved file or forked child sees that."""
        return self.members[0].model.lock

    def learn_one(self, x: AnyRecord, y: object, w: float = 1.0, **outcomes: object) -> None:
        self.learn_many([x], [y], [w], **{name: [value] for name, value in outcomes.items()})

    def learn_many(self, X: Frame, y: Column, w: Column = None, **outcomes: Column) -> None:
        with self._lock:
            for member in self.members:
                encoded = member.read(X, y, w, **outcomes)  # bad rows fail here, before the first member has changed
                draws = np.empty(encoded.size)
                fill_uniform(member.seed + 2**61, encoded.start, draws)
                encoded.weights *= np.maximum(-np.log1p(-draws), 1e-6)
                for piece in member.model.pieces(encoded):
                    member.model.learn(piece)

    def predict_one(self, x: AnyRecord, **_: object) -> Value:
        return self.predict_many([x])[0]

    def predict_proba_one(self, x: AnyRecord, **_: object) -> dict[Value, float]:
        return self.predict_proba_many([x])[0]

    def predict_variance_one(self, x: AnyRecord) -> Value:
        return self.predict_variance_many([x])[0]

    def predict_many(self, X: Frame) -> Frame:
        """The members' mean, or the class with the highest mean probability."""
        return frames.series_like(X, self._combine(X, np.mean, probabilities=False))

    def predict_proba_many(self, X: Frame) -> Frame:
        self.members[0].model.require_classes()
        predictions = self._combine(X, np.mean)
        return frames.frame_like(X, predictions.values, predictions.classes or [])

    def predict_variance_many(self, X: Frame) -> Frame:
        """The variance between the members: of the prediction, or of each class's probability."""
        spread = self._combine(X, partial(np.var, ddof=1))
        if spread.classes is None:
            return frames.series_like(X, spread)
        return frames.frame_like(X, spread.values, spread.classes)

    def _combine(
        self, X: Frame, statistic: Callable[..., np.ndarray | np.floating], probabilities: bool = True
    ) -> Predictions:
        def combined(piece: Records) -> Predictions:
            each = [member.model.predict(piece) for member in self.members]
            values = np.asarray(statistic([predictions.values for predictions in each], axis=0))
            chosen = values.argmax(axis=1) if each[0].classes else each[0].chosen
            return first.decide(replace(each[0], values=values, chosen=chosen))

        with self._lock:
            first = self.members[0].model
            encoded = first.read_frame(X)
            pieces = first.pieces(encoded) if first.classes else [encoded]
            return Predictions.join(map(combined, pieces), encoded.size, first.classes, probabilities)

    def save(self, path: disk.PathLike) -> None:
        with self._lock:
            parts = [snapshot(each.model) for each in (self.model.clone(), *self.members)]
        sections = {str(place): part.arrays for place, part in enumerate(parts)}
        disk.write(path, Contents.of(_BagHeader([part.header for part in parts]), **sections))

    @classmethod
    def restore(cls, contents: Contents) -> Self:
        headers = parse(contents.header, _BagHeader).members
        models = [
            as_estimator(restore(Contents(each, contents.section(str(at))))[0]) for at, each in enumerate(headers)
        ]
        if len(models) < 3 or any(each.model.classes != models[1].model.classes for each in models[2:]):
            raise ModelFileError("its members do not make a bag")
        bag = cls(models[0], len(models) - 1)
        bag.members = models[1:]
        return bag


class ClassifierBag(Bag, base.Classifier):
    _multiclass = True


class RegressorBag(Bag, base.Regressor):
    pass


KINDS: dict[str, type[Bag]] = {"classification": ClassifierBag, "regression": RegressorBag}
