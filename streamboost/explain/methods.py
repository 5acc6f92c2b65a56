"""The questions that estimators and frozen predictors both answer."""

from streamboost.aliases import AnyRecord, Frame
from streamboost.encoding import frames
from streamboost.encoding.classes import Label
from streamboost.explain.contributions import Explainable, contributions
from streamboost.explain.population import Dependence, Population
from streamboost.explain.rules import TreeRules, coefficients


class ExplainerMixin:
    """None of these changes the model."""

    @property
    def _explained(self) -> Explainable:
        raise NotImplementedError

    @property
    def feature_importances(self) -> dict[str, float]:
        """Each field's share of the mean absolute contribution, greatest first."""
        return self._explained.importances()

    def explain_one(self, x: AnyRecord, label: Label | None = None) -> dict[str, float]:
        """One row of `explain_many`."""
        return self.explain_many([x], label)[0]

    def explain_many(self, X: object, label: Label | None = None) -> Frame:
        """A column for each field, then "tracker" if the model has one, then "baseline".

        Each row sums to the raw prediction. For classes, that is the score of `label`: by default the log-odds of the
        later of two classes, or among more classes the softmax score of the row's predicted one.
        """
        model = self._explained
        with model.lock:
            values, names = contributions(model, model.read_frame(X), label, frames.unnamed_columns(X))
        return frames.frame_like(X, values, names)

    def partial_dependence(self, field: object, X: object = None) -> Dependence:
        """The mean prediction as `field` is varied, over a sample of X or of the records that the model holds."""
        with self._explained.lock:
            population = Population(self._explained, X)
        return population.dependence(str(field))

    def coefficients(self, label: Label | None = None) -> dict[str, float]:
        """The terms of the raw prediction of a model with `increment="linear"`. `label` is as in `explain_many`."""
        with self._explained.lock:
            return coefficients(self._explained, label)

    def rules(self, tree: int = 0) -> str:
        """One of the `n_trees` trees as text. Its leaves are amounts of the raw prediction."""
        with self._explained.lock:
            return TreeRules(self._explained, tree).text()
