"""The model in scikit-learn's conventions. `fit` scans, and `partial_fit` streams."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import ClassVar, Self

import numpy as np

from streamboost.aliases import Column, Frame
from streamboost.encoding import frames
from streamboost.encoding.classes import class_key
from streamboost.encoding.predictions import Predictions
from streamboost.errors import InputError, OptionError, needs_extra
from streamboost.estimators import StreamBoost, as_estimator, options_of
from streamboost.estimators import StreamBoostClassifier as Classifier
from streamboost.model.model import Model
from streamboost.options import Options, Parameters, documented

with needs_extra("sklearn", "scikit-learn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
    from sklearn.utils import Tags, assert_all_finite
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data


@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(Parameters, BaseEstimator):
    task: ClassVar[str]
    random_state: int | np.random.RandomState | None = None

    def _options(self, seed_so_far: int | None = None) -> Options:
        """`random_state` is added to `seed`, so an ensemble that sets the one on each member leaves the other a say."""
        options, state = options_of(self), self.random_state
        if isinstance(state, np.random.RandomState):  # drawn from once, when learning begins
            drawn = options.seed + int(state.randint(2**31 - 1)) if seed_so_far is None else seed_so_far
            return replace(options, seed=drawn)
        if state is not None and not (isinstance(state, Integral) and state >= 0):
            raise OptionError(f"random_state must be None, a whole number from 0 or a RandomState, not {state!r}")
        return replace(options, seed=options.seed + int(state or 0))

    def fit(self, X: Frame, y: Column, sample_weight: Column = None) -> Self:
        """Learn afresh. The order of the rows does not matter."""
        learner = as_estimator(Model(self._options(), self.task))
        y, X = self._check_labels(y), _as_table(X)
        self._declare(learner, y)
        # Checking records the features, so it is done on a clone, in case this fit fails.
        encoded = learner.read(clone(self)._check_features(X, reset=True), y, _check_weights(sample_weight))
        if np.isnan(encoded.labels).all():
            raise InputError("there is nothing to learn: there are no samples, or every weight is zero")
        for piece in learner.model.pieces(encoded):
            learner.model.absorb(piece)
        learner.model.finish_scan()
        validate_data(self, X, skip_check_array=True)
        self.learner_ = learner
        self._note_classes(y)
        return self

    def _partial_fit(self, X: Frame, y: Column, sample_weight: Column, classes: Column = None) -> np.ndarray:
        first = not self.__sklearn_is_fitted__()
        learner = as_estimator(Model(self._options(), self.task)) if first else self.learner_
        learner._change_options(self._options(learner.seed), "call fit, or use sklearn.base.clone, to start afresh")
        y = self._check_labels(y)
        self._declare(learner, classes)
        learner.learn_many(self._check_features(X, reset=first), y, _check_weights(sample_weight))
        self.learner_ = learner
        return y

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        shares = self.learner_.feature_importances
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return np.array([shares.get(str(name), 0.0) for name in names])

    def _predictions(self, X: Frame) -> Predictions:
        check_is_fitted(self)
        model = self.learner_.model
        return model.predict(model.read_frame(self._check_features(X, reset=False), is_stream=False))

    def _check_features(self, X: Frame, reset: bool) -> Frame:
        """A frame keeps its types. As scikit-learn matches columns by place, they go by the names that `fit` saw."""
        X = _as_table(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        table: Frame = frames.to_table(X)[0]
        return dict(zip(getattr(self, "feature_names_in_", range(len(table))), table.values(), strict=True))

    def _check_labels(self, y: Column) -> np.ndarray:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        return y

    def _declare(self, learner: StreamBoost, classes: Column) -> None:
        """By scikit-learn's convention, every label given to `fit`, or in `classes`, is a class."""
        if classes is not None and isinstance(learner, Classifier):
            learner.declare_classes(np.unique(classes).tolist())

    def _note_classes(self, *labels: np.ndarray) -> None:
        """A regressor has none."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "learner_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _as_table(X: Frame) -> Frame:
    if frames.is_frame(X):
        return X
    return check_array(np.array(X, object) if isinstance(X, list) else X, dtype=None, ensure_all_finite=False)


def _check_weights(weights: Column) -> np.ndarray | None:
    return None if weights is None else np.asarray(weights, float)


@documented
class StreamBoostClassifier(ClassifierMixin, _Estimator):
    """Gradient-boosted trees for scikit-learn. `learner_` is the fitted River estimator.

    `random_state`, a number or a RandomState, is added to `seed`. None is 0, so every fit can be repeated.
    """

    task = "classification"

    def partial_fit(self, X: Frame, y: Column, classes: Column = None, sample_weight: Column = None) -> Self:
        """Learn these rows next, in order. Classes need not be declared."""
        known = [each for each in (getattr(self, "classes_", None), classes) if each is not None]
        given = np.unique(self._partial_fit(X, y, sample_weight, classes))
        labels = self.learner_.model.labels
        self._note_classes(given[[not labels.is_stray(each) for each in given.tolist()]], *known)
        return self

    def predict_proba(self, X: Frame) -> np.ndarray:
        predictions = self._predictions(X)
        if not predictions.classes:
            return np.full((len(predictions), len(self.classes_)), 1 / len(self.classes_))
        probabilities = np.zeros((len(predictions), len(self.classes_)))
        probabilities[:, self._places(predictions)] = predictions.values
        return probabilities

    def _places(self, predictions: Predictions) -> list[int]:
        places = {class_key(label): place for place, label in enumerate(self.classes_.tolist())}
        return [places[class_key(label)] for label in predictions.classes or ()]

    def predict(self, X: Frame) -> np.ndarray:
        if self.threshold and len(self.classes_) == len((made := self._predictions(X)).classes or ()):
            return self.classes_[np.array(self._places(made))[made.chosen]]
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _check_labels(self, y: Column) -> np.ndarray:
        check_classification_targets(y := super()._check_labels(y))
        return y

    def _note_classes(self, *labels: np.ndarray) -> None:
        self.classes_ = unique_labels(*filter(len, labels))


@documented
class StreamBoostRegressor(RegressorMixin, _Estimator):
    """Gradient-boosted trees for scikit-learn. `learner_` is the fitted River estimator.

    `random_state`, a number or a RandomState, is added to `seed`. None is 0, so every fit can be repeated.
    """

    task = "regression"

    def partial_fit(self, X: Frame, y: Column, sample_weight: Column = None) -> Self:
        """Learn these rows next, in order."""
        self._partial_fit(X, y, sample_weight)
        return self

    def predict(self, X: Frame) -> np.ndarray:
        return self._predictions(X).values
