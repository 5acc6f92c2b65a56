"""The tracker's terms: small corrections that every label moves.

There are some in each leaf and for each column in focus. There is also an id term for each exact category or whole
number, which serves ids with far more values than a tree has bins. Those share one hashed table of fixed size, where
an entry yields to another value only once its count has worn away.
"""

import numpy as np

from streamboost.kernels.counters import Counters, TrackerCounters
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import (
    FAST,
    FASTER,
    INPUTS,
    RELATIVE,
    SLOW,
    STEADY_SCORE,
    TERMS,
    Array,
    Forest,
    Outputs,
    Scratch,
    TrackerArrays,
)
from streamboost.kernels.loss import CompiledLoss, count_outputs, pick, target, to_means
from streamboost.kernels.simd import clip, count, f32, full, group_sums, lane, load, mix, store, u
from streamboost.kernels.tracker.linear import FIRST_COLUMN, ONE, TREES_INPUT

SLOW_RATE, FAST_RATE, FASTER_RATE = 0.025, 0.04, 0.8
FORGETTING = 0.001  # per record, as a share of the rate
LONG_BURST = 100.0  # labels that come together. The slow terms must outlast the moment that they tell of
EMPHASIS = 3.0  # of a column, beside one leaf
IS_FAST = (np.arange(16) % TERMS >= FAST).astype(np.float32)


@helper
def sum_terms(
    outputs: Outputs, counters: Counters, forest: Forest, tracker: TrackerArrays, scratch: Scratch, values: Array
) -> None:
    """Total each term over the record's leaves and columns."""
    scratch.inputs[ONE], scratch.inputs[TREES_INPUT] = 1.0, 0.0
    for place in range(u(counters.tracker.n_focus * (counters.history.n_columns > 0))):
        column = tracker.focus[place]
        standard = (values[u(column.column)] - column.centre) * column.scale
        scratch.inputs[u(FIRST_COLUMN) + place] = 0.0 if np.isnan(standard) else clip(standard, 3.0)
    zeros, per_leaf = full(f32(0), pick(outputs, 4, 16)), u(scratch.terms.shape[1] * TERMS)
    for first in range(u(0), per_leaf, count(zeros)):
        total = zeros
        for tree in range(u(counters.ensemble.n_trees)):
            total = total + load(forest.leaves, scratch.reached[0, tree] * per_leaf + first, zeros)
        for place in range(u(FIRST_COLUMN + counters.tracker.n_focus)):
            total = total + load(tracker.input_terms, place * per_leaf + first, zeros) * scratch.inputs[place]
        store(scratch.terms, first, total)


@helper
def rescale(array: Array, term: int, scale: float) -> None:
    for at in range(term, array.size, TERMS):
        store(array, at, load(array, at, 1) * scale)


@helper
def forget(counters: TrackerCounters, leaves: Array, input_terms: Array) -> None:
    counters.fast_scale *= 1 - FAST_RATE * FORGETTING
    counters.faster_scale *= 1 - FASTER_RATE * FORGETTING
    if counters.faster_scale < 1e-6:
        for term in (FAST, FASTER):
            scale = counters.fast_scale if term == FAST else counters.faster_scale
            rescale(leaves, term, scale)
            rescale(input_terms, term, scale)
        counters.fast_scale = counters.faster_scale = 1.0


@helper
def update_terms(
    loss: CompiledLoss,
    outputs: Outputs,
    counters: Counters,
    forest: Forest,
    tracker: TrackerArrays,
    scratch: Scratch,
    label: float,
    weight: float,
) -> None:
    """Move each term towards the label. Afterwards the first of `scratch.means` hold the steady score's predictions."""
    own, n_trees = counters.tracker, counters.ensemble.n_trees
    width, steps, means = count_outputs(outputs, forest.intercept), scratch.terms[1], scratch.means
    for k in range(width):
        steady = means[k] = scratch.receipt[k, STEADY_SCORE]
        means[width + k] = steady + own.fast_scale * scratch.terms[0, k, FAST]
        means[u(2) * width + k] = steady + own.faster_scale * scratch.terms[0, k, FASTER]
    to_means(loss, outputs, means, 3, width)
    scratch.inputs[TREES_INPUT] = 0.0
    inputs = load(scratch.inputs, 0, INPUTS)
    length = lane(group_sums(inputs * inputs, 1), 0)
    share = 1 / (n_trees + EMPHASIS * length)
    slow_rate = SLOW_RATE / (1 + max(counters.slots.burst - 1, 0.0) / LONG_BURST)
    for k in range(width):
        wanted = target(outputs, label, k)
        steps[k, SLOW] = slow_rate * min(weight, 8.0) * loss.tracker_step(wanted, means[k]) / max(n_trees, 8)
        steps[k, FAST] = (
            FAST_RATE * min(weight, 8.0) * share * loss.tracker_step(wanted, means[width + k]) / own.fast_scale
        )
        faster = FASTER_RATE * min(weight, 2.0) * share * loss.tracker_step(wanted, means[u(2) * width + k])
        steps[k, FASTER] = faster / own.faster_scale

    zeros, per_leaf = full(f32(0), pick(outputs, 4, 16)), u(scratch.terms.shape[1] * TERMS)
    for first in range(u(0), per_leaf, count(zeros)):
        step = load(scratch.terms, per_leaf + first, zeros)
        for tree in range(u(n_trees)):
            at = scratch.reached[0, tree] * per_leaf + first
            store(forest.leaves, at, load(forest.leaves, at, zeros) + step)
        fast = step * load(IS_FAST, 0, zeros) * EMPHASIS
        for place in range(u(FIRST_COLUMN + own.n_focus)):
            at = place * per_leaf + first
            store(tracker.input_terms, at, load(tracker.input_terms, at, zeros) + fast * scratch.inputs[place])
    forget(own, forest.leaves[:n_trees], tracker.input_terms)


TAG, COUNT, FIRST_TERM = 0, 1, 2
PRIOR_COUNT, MAX_COUNT = 15.0, 300.0


@helper
def find_id_terms(
    outputs: Outputs, counters: Counters, tracker: TrackerArrays, scratch: Scratch, record: Array
) -> None:
    """Note the record's entries in the scratch, after their number, and total their terms."""
    table, width, found = tracker.id_terms, count_outputs(outputs, scratch.receipt), u(0)
    for k in range(width):
        scratch.id_total[k] = 0.0
    for place in range(u(RELATIVE), u(counters.tracker.n_focus)):
        value = record[u(tracker.focus[place].column)]
        if value == np.floor(value) and abs(value) < 2.0**62 and tracker.focus[place].varied:
            hashed = mix(tracker.focus[place].column, np.int64(value))
            entry, tag = hashed & u(len(table) - 1), hashed >> u(40)
            found += u(1)
            scratch.entries[found, 0], scratch.entries[found, 1] = entry, tag
            own = 1.0 * (table[entry, TAG] == f32(tag))
            for k in range(width):
                scratch.id_total[k] += own * table[entry, u(FIRST_TERM) + k]
    scratch.entries[0, 0] = found


@helper
def update_id_terms(
    loss: CompiledLoss, outputs: Outputs, table: Array, scratch: Scratch, label: float, weight: float
) -> None:
    width, means, found = count_outputs(outputs, scratch.receipt), scratch.means, u(scratch.entries[0, 0])
    if found == 0:
        return
    for k in range(width):
        means[k] = scratch.receipt[k, STEADY_SCORE] + scratch.id_total[k]
    to_means(loss, outputs, means, 1, width)
    for k in range(width):
        means[k] = min(weight, 2.0) * loss.tracker_step(target(outputs, label, k), means[k])
    for place in range(u(1), found + u(1)):
        entry, tag = table[scratch.entries[place, 0]], f32(scratch.entries[place, 1])
        if entry[TAG] != tag:
            entry[COUNT] -= 1
            if entry[COUNT] >= 0:
                continue
            entry[TAG], entry[COUNT] = tag, 0
            for k in range(width):
                entry[u(FIRST_TERM) + k] = 0
        entry[COUNT] = min(entry[COUNT] + 1, MAX_COUNT)
        rate = 1 / (entry[COUNT] + PRIOR_COUNT)
        for k in range(width):
            entry[u(FIRST_TERM) + k] += rate * means[k]
