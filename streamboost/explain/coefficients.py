"""A linear model's coefficients, by the names of its fields."""

import numpy as np

from streamboost.encoding.labels import Label
from streamboost.engine.increments.curves import Curves
from streamboost.errors import InputError
from streamboost.explain.contributions import class_code, outputs_of
from streamboost.explain.population import category_name
from streamboost.explain.trees import Explained, Trees
from streamboost.kernels.layout import MISSING_BIN, OTHER_BIN


def coefficients(model: Explained, label: Label | None) -> dict[str, float]:
    trees, code = Trees(model), class_code(model.classes, label)
    curves = trees.parts[0] if trees.parts else None
    if model.encoder.options.increment != "linear" or not isinstance(curves, Curves):
        raise InputError("only a model with increment='linear' has coefficients")
    if code is None and model.classes:
        raise InputError("each class has its own coefficients, so name one")
    (output,), (sign,) = outputs_of(np.array([1 if code is None else code]), len(trees.intercept))
    terms, intercept = {}, sign * trees.intercept[output]
    for place, column in enumerate(trees.columns):
        points, heights = curves.points_of(place), sign * curves.heights[place, :, output]
        at_zero = heights[OTHER_BIN]  # for a category, the height of any that is not listed
        if curves.categorical[place]:
            names = model.encoder.category_names(place) if place in model.encoder.names else {}
            for hashed, height in zip(points.tolist(), heights[OTHER_BIN + 1 :], strict=False):
                terms[f"{column.field} = {category_name(names, hashed)}"] = height - at_zero
        name = column.field if column.aspect in ("number", "category") else f"{column.field} ({column.aspect})"
        if not curves.categorical[place]:
            terms[name] = slope = (heights[len(points)] - at_zero) / np.ptp(points) if len(points) else 0.0
            at_zero -= slope * points[:1].sum()
        terms[f"{name} is missing"] = heights[MISSING_BIN] - at_zero
        intercept += at_zero
    return {name: float(value) for name, value in terms.items()} | {"(intercept)": float(intercept)}
