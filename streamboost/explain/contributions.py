"""A raw prediction as the sum of what each field, the tracker and the baseline contribute."""

from collections.abc import Iterable

import numpy as np

from streamboost.encoding.labels import Label, class_key, sorted_codes
from streamboost.encoding.matrix import Encoded
from streamboost.encoding.values import quoted
from streamboost.engine.engine import BoostedEngine
from streamboost.errors import InputError
from streamboost.explain.trees import Explained, Trees
from streamboost.kernels.layout import Array

TRACKER, BASELINE = "tracker", "baseline"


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
    model: Explained, encoded: Encoded, label: Label | None, leading: Iterable[str] = ()
) -> tuple[Array, list[str]]:
    """A row for each record, and the names of the columns. The `leading` fields come first, known or not."""
    trees, code, engine = Trees(model), class_code(model.classes, label), model.engine
    fields = {name: place for place, name in enumerate(dict.fromkeys([*leading, *trees.fields]))}
    tracks = isinstance(engine, BoostedEngine) and engine.tracker.counters.tracking
    others = [TRACKER, BASELINE] if tracks else [BASELINE]
    result, baseline = np.zeros((encoded.size, len(fields) + len(others))), trees.baseline()
    for start, stop in encoded.spans() if encoded.size else ():
        X, rows = encoded.matrix(start, stop), result[start:stop]
        scores = engine.predict(X)
        codes = predicted_codes(scores, model.classes) if code is None else np.full(len(X), code)
        outputs, signs = outputs_of(codes, engine.n_outputs)
        rows[:, [fields[name] for name in trees.fields]] = trees.shapley_values(X, outputs)
        rows[:, -1] = baseline[outputs]
        if tracks:
            rows[:, -2] = scores[np.arange(len(X)), outputs] - rows.sum(axis=1)
        rows[:] = rows * signs[:, None] + 0.0  # adding turns -0.0 into 0.0
    return result, [*(_apart(name, fields) for name in fields), *others]


def _apart(name: str, fields: dict[str, int]) -> str:
    """A field gives way to the two reserved names."""
    shown = name
    while shown in (TRACKER, BASELINE) or (shown != name and shown in fields):
        shown += " (field)"
    return shown
