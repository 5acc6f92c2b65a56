"""The tracker's signals: each is a guess, from recent records, at how far the steady score is off."""

import numpy as np

from streamboost.kernels.counters import Counters, LabelCounters
from streamboost.kernels.jit import helper
from streamboost.kernels.layout import (
    CONSTANT_SCORE,
    FAST,
    FAST_MEAN,
    FAST_MEAN_RESIDUAL,
    FAST_TERM,
    FASTER,
    FASTER_TERM,
    ID_TERMS,
    LAST,
    LAST_LABEL,
    LAST_LABEL_LINKED,
    LAST_RESIDUAL,
    LINEAR,
    MAX_WINDOW,
    NEAR_LABELS,
    NEAR_LABELS_LINKED,
    NEAR_RESIDUALS,
    NEAREST_LABELS,
    NEAREST_RESIDUALS,
    PLANE_SCORE,
    RECEIPT,
    RELATIVE,
    SECOND_OPINION,
    SIGNALS,
    SLOW,
    SLOW_MEAN,
    SLOW_MEAN_RESIDUAL,
    SLOW_TERM,
    STEADY_SCORE,
    Array,
    HistoryRows,
    Outputs,
    Scratch,
    TrackerArrays,
)
from streamboost.kernels.loss import CompiledLoss, pick, target, to_means
from streamboost.kernels.simd import full, lane, load, store, u
from streamboost.kernels.tracker.blend import COEFFICIENTS, HESSIAN, evaluate, noise_of
from streamboost.kernels.tracker.linear import has_plane, linear_inputs
from streamboost.kernels.tracker.neighbours import NEAREST, find_neighbours, weigh_neighbours
from streamboost.kernels.tracker.resting import NEIGHBOURS_PART

CLEAR = 25.0  # squared standard errors
# For how many more records each signal holds. That is about how far back it looks.
REACH = np.full(SIGNALS, 500.0)
REACH[[LAST_LABEL, LAST_LABEL_LINKED, LAST_RESIDUAL, FAST_MEAN_RESIDUAL]] = 3.0
REACH[[SLOW_MEAN_RESIDUAL, FASTER_TERM]], REACH[[FAST_TERM, LINEAR, SLOW_TERM, ID_TERMS]] = 50.0, 5000.0


@helper
def linked(loss: CompiledLoss, labels: LabelCounters, label: float, mean: float) -> float:
    """The step of the score that takes the prediction most of the way to a label."""
    if not labels.classifies:
        return 0.0
    floor = 0.01
    return 0.5 * (loss.link(floor + (1 - 2 * floor) * label) - loss.link(floor + (1 - 2 * floor) * mean))


@helper
def add_votes(
    loss: CompiledLoss,
    outputs: Outputs,
    counters: Counters,
    rows: HistoryRows,
    tracker: TrackerArrays,
    scratch: Scratch,
) -> None:
    receipt, width = scratch.receipt, u(len(scratch.receipt)) if pick(outputs, 0, 1) else u(1)
    distances, ages = find_neighbours(counters, tracker, scratch)
    broad, sharp = weigh_neighbours(distances)
    near_total = nearest_total = 0.0
    for bucket in range(NEAREST):
        age = np.int64(lane(ages, bucket))
        row, past = u(counters.history.end - age), u(counters.history.learned - age) % u(MAX_WINDOW)
        near, nearest = lane(broad, bucket) * rows.weights[row], lane(sharp, bucket) * rows.weights[row]
        near_total, nearest_total = near_total + near, nearest_total + nearest
        output, vote = (u(rows.labels[row]), 1.0) if pick(outputs, 0, 1) else (u(0), rows.labels[row])
        receipt[output, NEAR_LABELS] += near * vote
        receipt[output, NEAREST_LABELS] += nearest * vote
        for k in range(width):
            receipt[k, NEAR_RESIDUALS] += near * tracker.residuals[past, k]
            receipt[k, NEAREST_RESIDUALS] += nearest * tracker.residuals[past, k]
    for k in range(width):
        signals, mean = receipt[k], scratch.means[k]
        near, nearest = signals[NEAR_LABELS] / near_total, signals[NEAREST_LABELS] / nearest_total
        signals[NEAR_LABELS] = loss.residual(counters.labels.level + near, mean)
        signals[NEAREST_LABELS] = loss.residual(counters.labels.level + nearest, mean)
        signals[NEAR_LABELS_LINKED] = linked(loss, counters.labels, near, mean)
        signals[NEAR_RESIDUALS] /= near_total
        if counters.labels.classifies:
            signals[SECOND_OPINION] = linked(loss, counters.labels, nearest, mean)
        signals[NEAREST_RESIDUALS] /= nearest_total


@helper
def fading(counters: Counters, blend: Array, distance: int) -> float:
    """The blend's weights balance one another, so all signals fade together: soon, if it leans on the last label.

    Only signals that clearly help count, so that where the order of records means nothing, no prediction changes.
    """
    power = pace = 0.0
    for signal in range(SIGNALS):
        own = max(blend[COEFFICIENTS, signal] ** 2 * blend[HESSIAN + signal, signal] - CLEAR * noise_of(counters), 0.0)
        power, pace = power + own, pace + own / REACH[signal]
    reach = power / pace + counters.slots.lag if pace else np.inf
    return min(reach / distance, 1.0)


@helper
def write_signals(
    loss: CompiledLoss,
    outputs: Outputs,
    counters: Counters,
    rows: HistoryRows,
    tracker: TrackerArrays,
    scratch: Scratch,
    distance: int,
) -> None:
    """`distance` is how many records lie between the last label and this one. Signals fade with it."""
    receipt, width = scratch.receipt, u(len(scratch.receipt)) if pick(outputs, 0, 1) else u(1)
    for k in range(width):
        store(receipt, k * u(RECEIPT), full(0.0, SIGNALS))
        scratch.means[k] = receipt[k, PLANE_SCORE] = receipt[k, STEADY_SCORE]
    if not counters.tracker.tracking or counters.tracker.tracked < 2:
        return
    to_means(loss, outputs, scratch.means, 1, width)
    for k in range(width):
        signals, terms, mean = receipt[k], scratch.terms[0, k], scratch.means[k]
        signals[FAST_TERM] = counters.tracker.fast_scale * terms[FAST]
        signals[FASTER_TERM] = counters.tracker.faster_scale * terms[FASTER]
        signals[SLOW_TERM] = terms[SLOW]
        signals[LINEAR] = evaluate(tracker.linear[k], linear_inputs(counters, scratch, k, 0))
        if has_plane(counters):
            plane = evaluate(tracker.plane[k], linear_inputs(counters, scratch, k, 1))
            signals[PLANE_SCORE] = signals[CONSTANT_SCORE] + plane
        last = target(outputs, counters.tracker.last_label, k)
        signals[LAST_LABEL] = loss.residual(last, mean)
        signals[LAST_LABEL_LINKED] = linked(loss, counters.labels, last, mean)
        signals[SECOND_OPINION] = loss.residual(target(outputs, counters.tracker.earlier_label, k), mean)
        signals[LAST_RESIDUAL], signals[ID_TERMS] = tracker.memories[k, LAST], scratch.id_total[k]
        signals[SLOW_MEAN_RESIDUAL] = tracker.memories[k, SLOW_MEAN]
        signals[FAST_MEAN_RESIDUAL] = tracker.memories[k, FAST_MEAN]
    if counters.tracker.resting & NEIGHBOURS_PART:
        for k in range(width * u(counters.labels.classifies)):
            receipt[k, SECOND_OPINION] = 0.0
    elif counters.history.kept >= NEAREST and counters.tracker.n_focus > RELATIVE:
        add_votes(loss, outputs, counters, rows, tracker, scratch)
    if distance:
        share = fading(counters, tracker.blend, distance)
        for k in range(width):
            store(receipt, k * u(RECEIPT), load(receipt, k * u(RECEIPT), SIGNALS) * share)


@helper
def remember(
    loss: CompiledLoss, outputs: Outputs, counters: Counters, tracker: TrackerArrays, means: Array, label: float
) -> None:
    """Note a label, and how far the steady score's predictions were from it."""
    for k in range(u(len(tracker.memories)) if pick(outputs, 0, 1) else u(1)):
        wanted, memories = target(outputs, label, k), tracker.memories[k]
        residual = tracker.residuals[u(counters.history.learned) % u(MAX_WINDOW), k] = loss.residual(wanted, means[k])
        memories[LAST] = residual
        memories[SLOW_MEAN] += 0.03 * (residual - memories[SLOW_MEAN])
        memories[FAST_MEAN] += 0.2 * (residual - memories[FAST_MEAN])
    counters.tracker.tracked += 1
    counters.tracker.earlier_label, counters.tracker.last_label = counters.tracker.last_label, label
