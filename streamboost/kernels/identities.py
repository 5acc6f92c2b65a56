"""A small term for each exact category or whole number. It serves ids with far more values than a tree has bins.

The terms share one hashed table of fixed size. An entry yields to another value only once its count has worn away.
"""

from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.layout import RELATIVE, STEADY_SCORE, Array, Desk, Outputs, Tracker
from streamboost.kernels.loss import count_outputs, target, to_means
from streamboost.kernels.numerics import f32, mix, u

TAG, COUNT, FIRST_TERM = 0, 1, 2
PRIOR_COUNT, MOST_COUNT = 15.0, 300.0


@helper
def find_identities(outputs: Outputs, clock: Any, tracker: Tracker, desk: Desk, record: Array) -> None:
    """Note the record's entries on the desk, after their number, and total their terms."""
    table, width, found = tracker.identities, count_outputs(outputs, desk.receipt), u(0)
    for k in range(width):
        desk.identity[k] = 0.0
    for place in range(u(RELATIVE), u(clock.n_focus)):
        value = record[u(tracker.focus[place].column)]
        if value == np.floor(value) and abs(value) < 2.0**62 and tracker.focus[place].varied:
            hashed = mix(tracker.focus[place].column, np.int64(value))
            entry, tag = hashed & u(len(table) - 1), hashed >> u(40)
            found += u(1)
            desk.entries[found, 0], desk.entries[found, 1] = entry, tag
            own = 1.0 * (table[entry, TAG] == f32(tag))
            for k in range(width):
                desk.identity[k] += own * table[entry, u(FIRST_TERM) + k]
    desk.entries[0, 0] = found


@helper
def update_identities(loss: Any, outputs: Outputs, table: Array, desk: Desk, label: float, weight: float) -> None:
    width, means, found = count_outputs(outputs, desk.receipt), desk.means, u(desk.entries[0, 0])
    if found == 0:
        return
    for k in range(width):
        means[k] = desk.receipt[k, STEADY_SCORE] + desk.identity[k]
    to_means(loss, outputs, means, 1, width)
    for k in range(width):
        means[k] = min(weight, 2.0) * loss.nudge(target(outputs, label, k), means[k])
    for place in range(u(1), found + u(1)):
        entry, tag = table[desk.entries[place, 0]], f32(desk.entries[place, 1])
        if entry[TAG] != tag:
            entry[COUNT] -= 1
            if entry[COUNT] >= 0:
                continue
            entry[TAG], entry[COUNT] = tag, 0
            for k in range(width):
                entry[u(FIRST_TERM) + k] = 0
        entry[COUNT] = min(entry[COUNT] + 1, MOST_COUNT)
        rate = 1 / (entry[COUNT] + PRIOR_COUNT)
        for k in range(width):
            entry[u(FIRST_TERM) + k] += rate * means[k]
