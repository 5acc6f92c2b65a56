"""The tracker's terms: small corrections held in each leaf and for each useful column, moved by every label."""

from typing import Any

import numpy as np

from streamboost.kernels.blend import CONSTANT, FIRST_COLUMN, TREES_INPUT
from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import count, full, group_sums, lane, load, store
from streamboost.kernels.layout import (
    FAST,
    FASTER,
    INPUTS,
    SLOW,
    STEADY_SCORE,
    TERMS,
    Array,
    Desk,
    Forest,
    Outputs,
    Tracker,
)
from streamboost.kernels.loss import count_outputs, pick, target, to_means
from streamboost.kernels.numerics import clip, f32, u

SLOW_RATE, FAST_RATE, FASTER_RATE = 0.025, 0.04, 0.8
FORGETTING = 0.001  # per record, as a share of the rate
EMPHASIS = 3.0  # of a column, beside one leaf
IS_FAST = (np.arange(16) % TERMS >= FAST).astype(np.float32)


@helper
def sum_terms(outputs: Outputs, clock: Any, forest: Forest, tracker: Tracker, desk: Desk, values: Array) -> None:
    """Total each term over the record's leaves and columns."""
    desk.inputs[CONSTANT], desk.inputs[TREES_INPUT] = 1.0, 0.0
    for place in range(u(clock.n_focus * (clock.n_columns > 0))):
        column = tracker.focus[place]
        standard = (values[u(column.column)] - column.centre) * column.scale
        desk.inputs[u(FIRST_COLUMN) + place] = 0.0 if np.isnan(standard) else clip(standard, 3.0)
    blank, per_leaf = full(f32(0), pick(outputs, 4, 16)), u(desk.terms.shape[1] * TERMS)
    for first in range(u(0), per_leaf, count(blank)):
        total = blank
        for tree in range(u(clock.n_trees)):
            total = total + load(forest.leaves, desk.reached[0, tree] * per_leaf + first, blank)
        for place in range(u(FIRST_COLUMN + clock.n_focus)):
            total = total + load(tracker.input_terms, place * per_leaf + first, blank) * desk.inputs[place]
        store(desk.terms, first, total)


@helper
def rescale(array: Array, term: int, scale: float) -> None:
    for at in range(term, array.size, TERMS):
        store(array, at, load(array, at, 1) * scale)


@helper
def forget(clock: Any, forest: Forest, tracker: Tracker) -> None:
    clock.fast_scale *= 1 - FAST_RATE * FORGETTING
    clock.faster_scale *= 1 - FASTER_RATE * FORGETTING
    if clock.faster_scale < 1e-6:
        for term in (FAST, FASTER):
            scale = clock.fast_scale if term == FAST else clock.faster_scale
            rescale(forest.leaves[: clock.n_trees], term, scale)
            rescale(tracker.input_terms, term, scale)
        clock.fast_scale = clock.faster_scale = 1.0


@helper
def update_terms(
    loss: Any, outputs: Outputs, clock: Any, forest: Forest, tracker: Tracker, desk: Desk, label: float, weight: float
) -> None:
    """Move each term towards the label. Afterwards the first of `desk.means` hold the steady score's predictions."""
    width, steps, means = count_outputs(outputs, forest.intercept), desk.terms[1], desk.means
    for k in range(width):
        steady = means[k] = desk.receipt[k, STEADY_SCORE]
        means[width + k] = steady + clock.fast_scale * desk.terms[0, k, FAST]
        means[u(2) * width + k] = steady + clock.faster_scale * desk.terms[0, k, FASTER]
    to_means(loss, outputs, means, 3, width)
    desk.inputs[TREES_INPUT] = 0.0
    inputs = load(desk.inputs, 0, INPUTS)
    length = lane(group_sums(inputs * inputs, 1), 0)
    share = 1 / (clock.n_trees + EMPHASIS * length)
    for k in range(width):
        wanted = target(outputs, label, k)
        steps[k, SLOW] = SLOW_RATE * min(weight, 8.0) * loss.nudge(wanted, means[k]) / max(clock.n_trees, 8)
        steps[k, FAST] = FAST_RATE * min(weight, 8.0) * share * loss.nudge(wanted, means[width + k]) / clock.fast_scale
        faster = FASTER_RATE * min(weight, 2.0) * share * loss.nudge(wanted, means[u(2) * width + k])
        steps[k, FASTER] = faster / clock.faster_scale

    blank, per_leaf = full(f32(0), pick(outputs, 4, 16)), u(desk.terms.shape[1] * TERMS)
    for first in range(u(0), per_leaf, count(blank)):
        step = load(desk.terms, per_leaf + first, blank)
        for tree in range(u(clock.n_trees)):
            at = desk.reached[0, tree] * per_leaf + first
            store(forest.leaves, at, load(forest.leaves, at, blank) + step)
        fast = step * load(IS_FAST, 0, blank) * EMPHASIS
        for place in range(u(FIRST_COLUMN + clock.n_focus)):
            at = place * per_leaf + first
            store(tracker.input_terms, at, load(tracker.input_terms, at, blank) + fast * desk.inputs[place])
    forget(clock, forest, tracker)
