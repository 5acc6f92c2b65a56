"""The tracker's signals: each is a guess, from recent records, at how far the steady score is off."""

from typing import Any

import numpy as np

from streamboost.kernels.blend import linear_inputs
from streamboost.kernels.jit import helper
from streamboost.kernels.lanes import full, lane, store
from streamboost.kernels.layout import (
    FAST,
    FAST_TERM,
    FASTER,
    FASTER_TERM,
    IDENTITIES,
    LAST,
    LAST_LABEL,
    LAST_LABEL_LINKED,
    LAST_PULL,
    LINEAR,
    MAX_WINDOW,
    NEAR_LABELS,
    NEAR_LABELS_LINKED,
    NEAR_PULLS,
    NEAREST_LABELS,
    NEAREST_PULLS,
    RECEIPT,
    RECENT,
    RECENT_PULL,
    RECENTER,
    RECENTER_PULL,
    RELATIVE,
    SECOND_OPINION,
    SIGNALS,
    SLOW,
    SLOW_TERM,
    STEADY_SCORE,
    Array,
    Desk,
    Outputs,
    Rows,
    Tracker,
)
from streamboost.kernels.loss import pick, target, to_means
from streamboost.kernels.neighbours import NEAREST, find_neighbours, weigh_neighbours
from streamboost.kernels.newton import evaluate
from streamboost.kernels.numerics import u


@helper
def linked(loss: Any, clock: Any, label: float, mean: float) -> float:
    """The step of the score that takes the prediction most of the way to a label."""
    if not clock.classifies:
        return 0.0
    floor = 0.01
    return 0.5 * (loss.link(floor + (1 - 2 * floor) * label) - loss.link(floor + (1 - 2 * floor) * mean))


@helper
def add_votes(loss: Any, outputs: Outputs, clock: Any, rows: Rows, tracker: Tracker, desk: Desk) -> None:
    receipt, width = desk.receipt, u(len(desk.receipt)) if pick(outputs, 0, 1) else u(1)
    distances, backs = find_neighbours(clock, tracker, desk)
    broad, sharp = weigh_neighbours(distances)
    near_total = nearest_total = 0.0
    for hand in range(NEAREST):
        back = np.int64(lane(backs, hand))
        row, past = u(clock.end - back), u(clock.learned - back) % u(MAX_WINDOW)
        near, nearest = lane(broad, hand) * rows.weights[row], lane(sharp, hand) * rows.weights[row]
        near_total, nearest_total = near_total + near, nearest_total + nearest
        output, vote = (u(rows.labels[row]), 1.0) if pick(outputs, 0, 1) else (u(0), rows.labels[row])
        receipt[output, NEAR_LABELS] += near * vote
        receipt[output, NEAREST_LABELS] += nearest * vote
        for k in range(width):
            receipt[k, NEAR_PULLS] += near * tracker.residuals[past, k]
            receipt[k, NEAREST_PULLS] += nearest * tracker.residuals[past, k]
    for k in range(width):
        signals, mean = receipt[k], desk.means[k]
        near, nearest = signals[NEAR_LABELS] / near_total, signals[NEAREST_LABELS] / nearest_total
        signals[NEAR_LABELS] = loss.pull(clock.level + near, mean)
        signals[NEAREST_LABELS] = loss.pull(clock.level + nearest, mean)
        signals[NEAR_LABELS_LINKED] = linked(loss, clock, near, mean)
        signals[NEAR_PULLS] /= near_total
        if clock.classifies:
            signals[SECOND_OPINION] = linked(loss, clock, nearest, mean)
        signals[NEAREST_PULLS] /= nearest_total


@helper
def write_signals(loss: Any, outputs: Outputs, clock: Any, rows: Rows, tracker: Tracker, desk: Desk) -> None:
    receipt, width = desk.receipt, u(len(desk.receipt)) if pick(outputs, 0, 1) else u(1)
    for k in range(width):
        store(receipt, k * u(RECEIPT), full(0.0, SIGNALS))
        desk.means[k] = receipt[k, STEADY_SCORE]
    if not clock.tracking or clock.tracked < 2:
        return
    to_means(loss, outputs, desk.means, 1, width)
    for k in range(width):
        signals, terms, mean = receipt[k], desk.terms[0, k], desk.means[k]
        signals[FAST_TERM], signals[FASTER_TERM] = clock.fast_scale * terms[FAST], clock.faster_scale * terms[FASTER]
        signals[SLOW_TERM], signals[LINEAR] = terms[SLOW], evaluate(tracker.linear[k], linear_inputs(clock, desk, k))
        last = target(outputs, clock.last_label, k)
        signals[LAST_LABEL], signals[LAST_LABEL_LINKED] = loss.pull(last, mean), linked(loss, clock, last, mean)
        signals[SECOND_OPINION] = loss.pull(target(outputs, clock.earlier_label, k), mean)
        signals[LAST_PULL], signals[IDENTITIES] = tracker.memories[k, LAST], desk.identity[k]
        signals[RECENT_PULL], signals[RECENTER_PULL] = tracker.memories[k, RECENT], tracker.memories[k, RECENTER]
    if clock.kept >= NEAREST and clock.n_focus > RELATIVE:
        add_votes(loss, outputs, clock, rows, tracker, desk)


@helper
def remember(loss: Any, outputs: Outputs, clock: Any, tracker: Tracker, means: Array, label: float) -> None:
    """Note a label, and how far the steady score's predictions were from it."""
    for k in range(u(len(tracker.memories)) if pick(outputs, 0, 1) else u(1)):
        wanted, memories = target(outputs, label, k), tracker.memories[k]
        pull = tracker.residuals[u(clock.learned) % u(MAX_WINDOW), k] = loss.pull(wanted, means[k])
        memories[LAST] = pull
        memories[RECENT] += 0.03 * (pull - memories[RECENT])
        memories[RECENTER] += 0.2 * (pull - memories[RECENTER])
    clock.tracked += 1
    clock.earlier_label, clock.last_label = clock.last_label, label
