"""Compares two frozen predictors on the labels that a model has learned last."""

from typing import NamedTuple

import msgspec
import numpy as np

from streamboost.encoding.classes import class_key
from streamboost.explain.population import Population
from streamboost.losses.survival import Survival, time_in_pieces
from streamboost.metrics.paired import forecast_losses
from streamboost.model.model import Model
from streamboost.model.predictor import Predictor
from streamboost.model.shift import Profile, sample_of_history

CLEARLY = 3.0  # standard errors
MIN_PROBABILITY = 1e-6


class Challenger:
    """A model frozen in two steps, so that the slow one is not taken between requests, nor for one that stays back."""

    def __init__(self, model: Model) -> None:
        with model.lock:
            self.predictor, self.rows = model.frozen(explains=False), sample_of_history(model.engine)
            self.population = None if model.task == "density" else Population(model)

    def completed(self) -> Predictor:
        """What `model.frozen()` would have given. Any thread may call this, while the model goes on."""
        bare, shares = self.predictor, self.population.importances() if self.population else {}
        added = {"importances": list(shares.items()), "profile": Profile.of(bare, bare.engine, shares, self.rows)}
        contents = bare.as_it_stands()
        return Predictor(contents._replace(header=contents.header | msgspec.to_builtins(added)))


class Trial(NamedTuple):
    """Records as the model's engine had them when they were predicted, with their labels."""

    model: Model
    values: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # with a mean of 1

    @classmethod
    def of_latest(cls, model: Model, most: int) -> "Trial":
        values = model.engine.recent_values(most)
        if model.task == "density":
            return cls(model, values, np.zeros(len(values)), np.ones(len(values)))
        booster = model.engine.booster  # type: ignore[attr-defined]
        rows, latest = booster.history.rows, slice(booster.history.end - len(values), booster.history.end)
        weights = rows.weights[latest]
        return cls(model, values, rows.labels[latest] + booster.level.value, weights / weights.mean())

    def mismatched(self) -> "Trial":
        """Each record with another's label."""
        order = np.random.default_rng(0).permutation(len(self.labels))
        return self._replace(values=self.values[order])

    def unswapped(self, predictor: Predictor) -> "Trial | None":
        """If the classes seem to have traded names, as 0 and 1 might, the labels under the names that it knows."""
        if self.model.classes is None:
            return None
        made, codes = self.predictions(predictor), self.labels.astype(np.intp)
        present, names = np.unique(codes), np.arange(len(self.model.classes))
        # By ratio to its usual probability, or a rare class would be taken for the common one.
        ratios = made[:, present] / np.maximum(made[:, present].mean(axis=0), MIN_PROBABILITY)
        fits = np.array([ratios[codes == each].mean(axis=0) for each in present])
        for _ in present:  # the best fit first
            now, before = np.unravel_index(fits.argmax(), fits.shape)
            names[present[now]], fits[now], fits[:, before] = present[before], -1, -1
        return self._replace(labels=names[codes]) if (names[present] != present).any() else None

    def class_counts(self) -> np.ndarray:
        """By code, and empty for amounts."""
        classes = self.model.classes
        return np.bincount(self.labels.astype(np.intp), minlength=len(classes)) if classes else np.zeros(0)

    def losses(self, predictor: Predictor) -> np.ndarray:
        made = self.predictions(predictor)
        if self.model.classes is None:
            return self._of_numbers(made)
        return self.of_probabilities(made[np.arange(len(made)), self.labels.astype(np.intp)])

    def predictions(self, predictor: Predictor) -> np.ndarray:
        """Columns and classes go by name, so the predictor may be older than some, or of another lineage."""
        places = {column: place for place, column in enumerate(self.model.features.columns)}
        X = np.full((len(self.values), predictor.engine.n_columns), np.nan)
        for place, column in enumerate(predictor.features.columns):
            if column in places:
                X[:, place] = self.values[:, places[column]]
        made = predictor.engine.loss.predictions(predictor.engine.predict(X))
        if self.model.classes is None:
            return made
        codes = {class_key(label): code for code, label in enumerate(predictor.classes or ())}
        own = np.array([codes.get(class_key(label), -1) for label in self.model.classes])
        return made[:, own] * (own >= 0)

    def constant_losses(self) -> np.ndarray:
        """Of the best constant in hindsight. A density has none."""
        if self.model.classes is not None:
            codes = self.labels.astype(np.intp)
            return self.of_probabilities((np.bincount(codes, self.weights) / len(codes))[codes])
        if self.model.engine.loss.traits.censored:
            return self._of_numbers(np.ones(len(self.labels)))
        candidates = [np.average(self.labels, weights=self.weights), *np.quantile(self.labels, np.linspace(0, 1, 21))]
        each = (self._of_numbers(np.full(len(self.labels), value)) for value in candidates)
        return min(each, key=lambda losses: np.nan_to_num(losses.mean(), nan=np.inf))

    def of_probabilities(self, given: np.ndarray) -> np.ndarray:
        return -self.weights * np.log(np.maximum(given, MIN_PROBABILITY))

    def _of_numbers(self, predictions: np.ndarray) -> np.ndarray:
        loss = self.model.engine.loss
        if self.model.task == "density":
            return -predictions
        with np.errstate(all="ignore"):
            if not loss.traits.censored:
                return self.weights * forecast_losses(loss.traits, self.labels, predictions)
            # Only the ratios of risks mean anything, so they are scaled to expect as many events as there were.
            assert isinstance(loss, Survival)
            happened, hazards = self.labels > 0, time_in_pieces(loss.ends, np.abs(self.labels)) @ loss.rates
            risks = predictions * happened.sum() / (predictions * hazards).sum()
            return self.weights * (risks * hazards - np.where(happened, np.log(risks), 0))


def is_clearly_worse(losses: np.ndarray, than: np.ndarray, clearly: float = CLEARLY) -> bool:
    """The test that a tree must pass, turned round: the paired difference beside its standard error."""
    if not (np.isfinite(losses) & np.isfinite(than)).all():
        return bool(np.isfinite(than).all())
    rise = losses - than
    return bool(rise.mean() > clearly * rise.std() / len(rise) ** 0.5)


def skill(losses: np.ndarray, constant: np.ndarray) -> float:
    """The share of a constant's loss that is saved."""
    return float(np.nan_to_num(1 - losses.sum() / constant.sum())) if constant.sum() > 0 else 0.0
