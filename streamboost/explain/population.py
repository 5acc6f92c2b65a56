"""What a model does over many records: how much each field matters, and how the prediction depends on it."""

from typing import NamedTuple

import numpy as np

from streamboost.encoding.classes import Label, sorted_codes
from streamboost.encoding.records import SPAN_CELLS
from streamboost.encoding.values import CATEGORY, category_hash, quoted
from streamboost.errors import InputError
from streamboost.explain.contributions import Explainable, TreeExplainer, outputs_of, predicted_codes, tree_engine
from streamboost.kernels.layout import Array

MAX_ROWS, MAX_NUMBERS, MAX_CATEGORIES = 500, 40, 12


class Dependence(NamedTuple):
    field: str
    aspect: str  # what was varied: "number", "category", a time, or a calendar part such as "hour"
    values: list[float] | list[str]  # rising numbers, or the commonest categories
    predictions: Array  # the mean prediction at each value. For classes, (values, classes) of probabilities
    classes: list[Label] | None  # in sorted order


class Population:
    """Records to average over: those of X, or else the ones that the model still holds."""

    def __init__(self, model: Explainable, X: object = None) -> None:
        engine = tree_engine(model)
        self.explainer, self.engine = (TreeExplainer(model), engine.frozen())
        self.classes = model.classes and list(model.classes)
        features, columns = model.features, enumerate(self.explainer.columns)
        self.names = {place: features.category_names(place) for place, each in columns if each.aspect == CATEGORY.name}
        if X is not None:
            records = model.read_frame(X)
            rows = [features.encode(records, row, row + 1)[0] for row in self._sample(records.size)]
            self.rows = np.array(rows).reshape(len(rows), engine.n_columns)
            for column, texts in records.categories(0, records.size):
                self.names[features.place_of(column)] |= {category_hash(text): text for text in texts}
        elif (held := engine.held_values()) is not None:
            self.rows = held[:, self._sample(held.shape[1])].T
        else:
            raise InputError("a frozen predictor holds no records, so pass X to average over")

    def _sample(self, size: int) -> Array:
        most = min(MAX_ROWS, max(SPAN_CELLS // max(self.engine.n_columns, 1), 1))
        return np.random.default_rng(0).choice(size, min(size, most), replace=False)

    def importances(self) -> dict[str, float]:
        """Unlike the gain of splits, this does not favour a useless field for offering many places to split."""
        sizes = np.zeros(len(self.explainer.fields))
        if (self.engine.n_trees or self.explainer.parts) and len(self.rows):
            codes = predicted_codes(self.engine.predict(self.rows), self.classes)
            outputs, _ = outputs_of(codes, self.engine.n_outputs)
            sizes = np.abs(self.explainer.shapley_values(self.rows, outputs)).sum(axis=0)
        shares = zip(self.explainer.fields, (sizes / (sizes.sum() or 1)).tolist(), strict=True)
        return dict(sorted(shares, key=lambda pair: -pair[1]))

    def dependence(self, field: str) -> Dependence:
        """Of a field with several columns, such as a time, the one with the most gain is varied."""
        own = [place for place, column in enumerate(self.explainer.columns) if column.field == field]
        if not own:
            raise InputError(f"the model has no field {quoted(field)}. It has {quoted(self.explainer.fields)}")
        column = own[self.explainer.column_gains()[own].argmax()]
        aspect, seen = self.explainer.columns[column].aspect, self.rows[:, column][np.isfinite(self.rows[:, column])]
        grid, counts = np.unique(seen, return_counts=True)
        if aspect == CATEGORY.name:
            grid = grid[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]]
        elif len(grid) > MAX_NUMBERS:
            grid = np.unique(np.quantile(seen, np.linspace(0.01, 0.99, MAX_NUMBERS), method="nearest"))
        values = grid.tolist()
        if aspect == CATEGORY.name:
            values = [category_name(self.names.get(column, {}), each) for each in values]
        means, varied = np.zeros((len(grid), max(len(self.classes or ()), 2))), self.rows.copy()
        for place, value in enumerate(grid):
            varied[:, column] = value
            means[place] = self.engine.loss.predictions(self.engine.predict(varied)).mean(axis=0)
        if self.classes is None:
            return Dependence(field, aspect, values, means[:, 0], None)
        codes = sorted_codes(self.classes)
        probabilities = means[:, codes] if len(codes) > 1 else np.ones((len(grid), len(codes)))
        return Dependence(field, aspect, values, probabilities, [self.classes[code] for code in codes])


def category_name(names: dict[float, str], hashed: float) -> str:
    """A frozen predictor knows categories only by their hashes, and no model keeps every long or rare name."""
    return names.get(hashed, f"#{int(hashed):08x}")
