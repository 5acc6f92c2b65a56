"""A raw prediction as the sum of what each field, the tracker and the baseline contribute, and its main reasons."""

from collections.abc import Callable, Container, Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import Protocol, cast

import numpy as np

from streamboost.aliases import Column
from streamboost.encoding.classes import Label, class_key, sorted_codes
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import Records
from streamboost.encoding.values import quoted
from streamboost.engine.arrays import resized
from streamboost.engine.engine import BoostedEngine
from streamboost.engine.frozen import as_matrix
from streamboost.engine.protocols import BaseEngine, Scores, TreeEngine
from streamboost.errors import InputError, OptionError
from streamboost.features import Features
from streamboost.kernels.forest import bin_rows
from streamboost.kernels.layout import LEARN, MAX_LEAVES, RELEASE, VALUE, Array
from streamboost.kernels.shap import LANES, NODE, NODES, ShapleyGame, ShapleyScratch, add_shapley_values

MIN_COVER = 1e-20  # so that a leaf whose rows weighed nothing divides nothing by zero

TRACKER, BASELINE = "tracker", "baseline"

NEGLIGIBLE = 1e-12  # of a row's largest contribution: rounding, and no reason
ROUNDING = 1e-6  # of the trees' part: they are summed in single precision, and the difference is not the tracker's


class Explainable(Protocol):
    """A model or a frozen predictor."""

    encoder: Encoder
    features: Features
    classes: list[Label] | None
    lock: AbstractContextManager[object]

    @property
    def engine(self) -> BaseEngine: ...

    def read_frame(self, X: object) -> Records: ...

    def encoded(self, records: Records) -> Callable[[int, int], Array]: ...

    def importances(self) -> dict[str, float]: ...


def tree_engine(model: Explainable) -> TreeEngine:
    if model.engine.task == "density":
        raise OptionError("a density has no explanations, since most of it is its reference and not its trees")
    return cast(TreeEngine, model.engine)


class TreeExplainer:
    """The accepted trees in terms of fields. Make this copy under the model's lock: it stays as the model learns."""

    def __init__(self, model: Explainable) -> None:
        self.engine = engine = tree_engine(model).without_tracker()
        self.bin_edges, self.intercept, self.parts = engine.bin_edges, engine.forest.intercept, engine.parts
        self.forest = forest = engine.forest._replace(
            leaves=engine.forest.leaves[:, :, : engine.n_outputs, VALUE].copy()
        )
        self.is_split = np.arange(MAX_LEAVES) < forest.n_leaves[:, None] - 1
        self.columns = model.features.columns
        self.fields = list(dict.fromkeys([*model.encoder.schema.fields, *(column.field for column in self.columns)]))
        places = {name: place for place, name in enumerate(self.fields)}
        players = np.array([places[column.field] for column in self.columns], np.int64)
        is_leaf = np.arange(MAX_LEAVES) < forest.n_leaves[:, None]
        cover = np.maximum(forest.cover.astype(float), MIN_COVER) * is_leaf
        longest = min(int(forest.splits["depth"][self.is_split].max(initial=0)) + 1, max(len(self.fields), 1))
        rule = quadrature((longest + 1) // 2)
        self.game = ShapleyGame(forest.splits, forest.sets, forest.n_leaves, cover, forest.leaves, players, rule)

    def baseline(self) -> Array:
        """Each output's score when no field is known."""
        return self.intercept + self.mean_of_trees()

    def mean_of_trees(self) -> Array:
        cover = self.game.cover
        return np.einsum("tl,tlk->k", cover / cover.sum(axis=1, keepdims=True), self.game.values)

    def shapley_values(self, X: Array, outputs: Array) -> Array:
        """(rows, fields), of one output for each row."""
        X, padded, n_fields = as_matrix(X, len(self.columns)), -(-len(X) // LANES) * LANES, len(self.fields)
        bins = np.zeros((len(self.columns), padded), np.uint8)
        bin_rows(self.bin_edges, X, bins)
        by_part = (part.by_field(X.T.copy(), bins, self.game.players, n_fields) for part in self.parts)
        shares = [each[:, range(len(X)), outputs] for each in by_part]
        if len(self.forest.n_leaves) or not shares:
            lanes = np.zeros((NODES, LANES), np.uint8), np.zeros((MAX_LEAVES, LANES)), np.zeros((NODES, LANES))
            scratch, values = ShapleyScratch(np.zeros(NODES, NODE), *lanes), np.zeros((n_fields, padded))
            add_shapley_values(self.game, bins, resized(outputs.astype(np.uint32), padded), scratch, values)
            shares.append(values[:, : len(X)])
        total = sum(shares[1:], shares[0]).T
        if self.engine.anchors.weights.any():  # an anchor's pull is all its own field's
            pulls, rows = self.engine.pulls(X, self.engine.sum_increments(X)), np.arange(len(X))
            for pull, columns in zip(pulls, self.engine.anchors.columns.T, strict=True):
                total[rows, self.game.players[columns[outputs]]] += pull[rows, outputs]
        return total

    def column_gains(self) -> Array:
        splits, gains = self.forest.splits[self.is_split], self.forest.gains[self.is_split]
        of_trees = np.bincount(splits["column"], np.maximum(gains, 0), len(self.columns))
        return sum((part.strengths for part in self.parts), of_trees)

    def shares(self, columns: Array, gains: Array) -> Array:
        """Some columns' gains, as a share for every field."""
        return np.bincount(self.game.players[columns], gains, len(self.fields)) / (gains.sum() or 1)


@cache
def quadrature(n_points: int) -> Array:
    """Gauss-Legendre on [0, 1], which is exact below degree 2 * n_points."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.column_stack([(points + 1) / 2, weights / 2])


def class_code(classes: list[Label] | None, label: Label | None) -> int | None:
    """The class to explain: the one asked for, or else the later of two. With more, each row has its own."""
    if label is None:
        return sorted_codes(classes)[-1] if classes and len(classes) <= 2 else None
    if classes is None:
        raise InputError("a regression model has no classes, so it takes no label")
    codes = {class_key(each): code for code, each in enumerate(classes)}
    if class_key(label) not in codes:
        raise InputError(f"the model has no class {quoted(label)}. It has {quoted(classes)}")
    return codes[class_key(label)]


def outputs_of(codes: Array, n_outputs: int) -> tuple[Array, Array]:
    """Each class's output, and its sign. Two classes share one output: the log-odds of code 1."""
    return (np.zeros_like(codes), 2.0 * codes - 1) if n_outputs == 1 else (codes, np.ones(len(codes)))


def predicted_codes(scores: Array, classes: list[Label] | None) -> Array:
    """A regression counts as code 1, whose sign is positive."""
    if classes is None:
        return np.ones(len(scores), int)
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)


def contributions(
    model: Explainable, records: Records, label: Label | None, first: Iterable[str] = ()
) -> tuple[Array, list[str]]:
    """A row for each record, and the names of the columns. The `first` fields come first, known or not."""
    explainer, code, engine = TreeExplainer(model), class_code(model.classes, label), tree_engine(model)
    fields = {name: place for place, name in enumerate(dict.fromkeys([*first, *explainer.fields]))}
    others = [TRACKER, BASELINE] if engine.tracking else [BASELINE]
    result, baseline = np.zeros((records.size, len(fields) + len(others))), explainer.baseline()
    encode = model.encoded(records)
    for start, stop in records.spans() if records.size else ():
        X, rows = encode(start, stop), result[start:stop]
        scores = engine.predict(X, records.ahead_of(start))
        codes = predicted_codes(scores, model.classes) if code is None else np.full(len(X), code)
        outputs, signs = outputs_of(codes, engine.n_outputs)
        rows[:, [fields[name] for name in explainer.fields]] = explainer.shapley_values(X, outputs)
        rows[:, -1] = baseline[outputs]
        if engine.tracking:
            rows[:, -2] = scores[np.arange(len(X)), outputs] - rows.sum(axis=1)
        rows[:] = rows * signs[:, None] + 0.0  # adding turns -0.0 into 0.0
    return result, [*(_apart(name, fields) for name in fields), *others]


def _apart(name: str, fields: Container[str]) -> str:
    """A field gives way to the two reserved names."""
    shown = name
    while shown in (TRACKER, BASELINE) or (shown != name and shown in fields):
        shown += " (field)"
    return shown


class Reasons:
    """Collects `count` reasons for each prediction, until they are taken."""

    def __init__(self, model: Explainable, count: int) -> None:
        self.model, self.count = model, count
        self.names: list[Array] = []
        self.amounts: list[Array] = []

    @classmethod
    def of(cls, model: Explainable, records: Records, count: int) -> "Reasons":
        """For a batch that is only predicted."""
        reasons, explainer, encode = cls(model, count), TreeExplainer(model), model.encoded(records)
        for start, stop in records.spans() if records.size else ():
            X = encode(start, stop)
            reasons._add(explainer, X, model.engine.predict(X, records.ahead_of(start)), explainer.intercept)
        return reasons

    def run(self, X: Array, steps: Array) -> Scores:
        """Equal to the engine's `run`. Each prediction is explained by the trees that made it, not by later ones."""
        engine = cast(BoostedEngine, tree_engine(self.model))  # only a model that learns takes steps
        scores, done = np.empty((len(steps), 2, engine.n_outputs)), 0
        while done < len(steps):
            explainer, ensemble, level = TreeExplainer(self.model), engine.booster.ensemble, engine.booster.level
            first_level, slope = level.value, level.counters.slope
            stop = done + next(engine.run_in_stretches(X, steps[done:], scores[done:])).stop
            actions, (tracked, steady) = steps["action"][done:stop], scores[done:stop].swapaxes(0, 1)
            # Within a stretch each label moves the level along its trend, and until there are trees the constant too.
            levels = np.cumsum([first_level, *slope * np.isin(actions[:-1], (LEARN, RELEASE))])
            intercepts, asked = levels[:, None] + ensemble.intercept if ensemble.size else steady, actions != RELEASE
            self._add(explainer, X[steps["row"][done:stop][asked]], tracked[asked], intercepts[asked])
            if engine.due:
                engine.on_block_end()
            done = stop
        return Scores(scores[:, 0], scores[:, 1])

    def _add(self, explainer: TreeExplainer, X: Array, scores: Array, intercepts: Array) -> None:
        outputs, signs = outputs_of(predicted_codes(scores, self.model.classes), scores.shape[1])
        values = explainer.shapley_values(X, outputs)
        rest = (scores - intercepts - explainer.mean_of_trees())[np.arange(len(X)), outputs] - values.sum(axis=1)
        is_tracked = tree_engine(self.model).tracking & (np.abs(rest) > ROUNDING * np.abs(values).sum(axis=1))
        values = np.pad(np.column_stack([values, rest * is_tracked]) * signs[:, None], ((0, 0), (0, self.count)))
        places = np.argsort(-np.abs(values), axis=1, kind="stable")[:, : self.count]
        amounts = np.take_along_axis(values, places, axis=1)
        is_reason = np.abs(amounts) > NEGLIGIBLE * np.abs(amounts[:, :1])
        names = np.array([*(_apart(name, explainer.fields) for name in explainer.fields), TRACKER, None], object)
        self.names.append(names[np.where(is_reason, places, -1)])
        self.amounts.append(np.where(is_reason, amounts, np.nan))

    def take(self, made: Predictions) -> dict[str, Column]:
        import pyarrow as pa

        names, amounts = (np.concatenate([np.empty((0, self.count)), *parts]) for parts in (self.names, self.amounts))
        if made.classes:  # a threshold may have chosen the less likely of two
            amounts[made.values[np.arange(len(made)), made.chosen] < made.values.max(axis=1)] *= -1
        self.names, self.amounts, columns = [], [], dict[str, Column]()
        for place in range(self.count):
            columns[f"reason_{place + 1}"] = pa.array(names[:, place].tolist(), pa.string())
            columns[f"contribution_{place + 1}"] = pa.array(amounts[:, place], from_pandas=True)
        return columns
