"""A model written out: one tree as nested rules, or a linear model's coefficients."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from streamboost.encoding.classes import Label, sorted_codes
from streamboost.encoding.values import CALENDAR_PARTS, EARLIEST, EPOCH, FIELD_TYPES, LATEST
from streamboost.engine.increments.curves import Curves
from streamboost.engine.slopes import Slopes
from streamboost.errors import InputError
from streamboost.explain.contributions import Explainable, TreeExplainer, class_code, outputs_of
from streamboost.explain.population import category_name
from streamboost.explain.wording import printable
from streamboost.kernels.layout import CATEGORY_SET, MAX_LEAVES, MISSING_BIN, MISSING_LEFT, OTHER_BIN


class TreeRules:
    def __init__(self, model: Explainable, tree: int) -> None:
        self.model, self.explainer, self.tree = model, TreeExplainer(model), tree
        if not -model.engine.n_trees <= tree < model.engine.n_trees:
            raise InputError(f"there is no tree {tree}: the model has {model.engine.n_trees}")

    def text(self) -> str:
        root = 0 if self.explainer.forest.n_leaves[self.tree] > 1 else MAX_LEAVES
        return "\n".join(map(printable, self._lines(root, "")))

    def _lines(self, node: int, indent: str) -> Iterator[str]:
        if node >= MAX_LEAVES:
            yield indent + self._leaf(node - MAX_LEAVES)
            return
        split = self.explainer.forest.splits[self.tree, node]
        condition, holds_on_right = self._categories(node) if split["kind"] == CATEGORY_SET else self._threshold(node)
        then, otherwise = ("right", "left") if holds_on_right else ("left", "right")
        yield f"{indent}if {condition}:"
        yield from self._lines(int(split[then]), indent + "    ")
        yield f"{indent}else:"
        yield from self._lines(int(split[otherwise]), indent + "    ")

    def _leaf(self, leaf: int) -> str:
        classes, cover = self.model.classes, self.explainer.game.cover[self.tree]
        if not classes:
            amounts = self._amount(leaf, 0)
        elif self.model.engine.n_outputs == 1:
            code = class_code(classes, None) or 0
            amounts = f"{self._amount(leaf, 0, 2 * code - 1)} for {classes[code]!r}"
        else:
            amounts = ", ".join(f"{self._amount(leaf, code)} for {classes[code]!r}" for code in sorted_codes(classes))
        return f"{amounts}  ({cover[leaf] / cover.sum():.1%} of records)"

    def _amount(self, leaf: int, output: int, sign: int = 1) -> str:
        terms = [f"{sign * self.explainer.game.values[self.tree, leaf, output]:+.4g}"]
        for part in self.explainer.parts:
            for column, slope, mean in part.in_leaf(self.tree, leaf, output) if isinstance(part, Slopes) else ():
                aspect = self.explainer.columns[column].aspect
                about = f"+ {-mean:.6g}" if mean < 0 else f"- {format_value(mean, aspect)}"
                terms.append(f"{sign * slope:+.4g} * ({self._name(column)} {about})")
        return " ".join(terms)

    def _name(self, column: int) -> str:
        field, aspect = self.explainer.columns[column]
        return f"{aspect} of {field}" if aspect in CALENDAR_PARTS else field

    def _threshold(self, node: int) -> tuple[str, bool]:
        split = self.explainer.forest.splits[self.tree, node]
        name, aspect = self._name(split["column"]), self.explainer.columns[split["column"]].aspect
        last_left = int(split["cut"]) + int(split["kind"])
        if last_left == MISSING_BIN:
            return f"{name} is missing", False
        edge = float(self.explainer.bin_edges.edges[split["column"], last_left - 1])
        if edge == np.inf and split["kind"] != MISSING_LEFT:
            return f"{name} is missing", True
        return f"{name} <= {format_value(edge, aspect)}{' or is missing' * int(split['kind'] == MISSING_LEFT)}", False

    def _categories(self, node: int) -> tuple[str, bool]:
        """Names the side that other categories do not take."""
        column = int(self.explainer.forest.splits[self.tree, node]["column"])
        right = np.unpackbits(self.explainer.forest.sets[self.tree, node], bitorder="little")
        named, hashes = right != right[OTHER_BIN], self.explainer.bin_edges.edges[column, : -OTHER_BIN - 1]
        names = self.model.features.category_names(column)
        members = sorted(category_name(names, each) for each in hashes[named[OTHER_BIN + 1 :] & (hashes < np.inf)])
        tests = [f"in {members}"] * bool(members or not named[MISSING_BIN]) + ["is missing"] * int(named[MISSING_BIN])
        return f"{self.explainer.columns[column].field} {' or '.join(tests)}", not right[OTHER_BIN]


def format_value(value: float, aspect: str) -> str:
    """A time as a date. Whole numbers keep all of their digits."""
    unit = FIELD_TYPES[aspect].per_second if aspect in FIELD_TYPES else 0
    if unit and EARLIEST <= value / unit <= LATEST:
        return f"{EPOCH + timedelta(seconds=value / unit):%Y-%m-%d %H:%M:%S}"
    return f"{value:.1f}" if 1e5 <= abs(value) < 1e17 else f"{value:.6g}"


def coefficients(model: Explainable, label: Label | None) -> dict[str, float]:
    explainer, code = TreeExplainer(model), class_code(model.classes, label)
    curves = explainer.parts[0] if explainer.parts else None
    if model.encoder.options.increment != "linear" or not isinstance(curves, Curves):
        raise InputError("only a model with increment='linear' has coefficients")
    if code is None and model.classes:
        raise InputError("each class has its own coefficients, so name one")
    (output,), (sign,) = outputs_of(np.array([1 if code is None else code]), len(explainer.intercept))
    terms, intercept = {}, sign * explainer.intercept[output]
    for place, column in enumerate(explainer.columns):
        points, heights = curves.points_of(place), sign * curves.heights[place, :, output]
        at_zero = heights[OTHER_BIN]  # for a category, the height of any that is not listed
        if curves.categorical[place]:
            names = model.features.category_names(place)
            for hashed, height in zip(points.tolist(), heights[OTHER_BIN + 1 :], strict=False):
                terms[f"{column.field} = {category_name(names, hashed)}"] = height - at_zero
        name = column.field if column.aspect in ("number", "category") else f"{column.field} ({column.aspect})"
        if not curves.categorical[place]:
            terms[name] = slope = (heights[len(points)] - at_zero) / np.ptp(points) if len(points) else 0.0
            at_zero -= slope * points[:1].sum()
        terms[f"{name} is missing"] = heights[MISSING_BIN] - at_zero
        intercept += at_zero
    return {name: float(value) for name, value in terms.items()} | {"(intercept)": float(intercept)}
