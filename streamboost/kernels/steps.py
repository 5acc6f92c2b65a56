"""The per-record loop: predict a record, and route it to a buffer once its label is known."""

from typing import Any, NamedTuple

from streamboost.kernels.alarm import watch
from streamboost.kernels.bins import bin_of
from streamboost.kernels.blend import tracked_score, update_blend, update_linear
from streamboost.kernels.curves import add_record
from streamboost.kernels.focus import follow_columns
from streamboost.kernels.identities import find_identities, update_identities
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import (
    CHUNK,
    HOLD,
    INFORMED,
    LABEL_SUM,
    LEARN,
    MAX_LEAVES,
    PROBATION,
    RECEIPT,
    RELATIVE,
    RELEASE,
    SLOW,
    STEADY_SCORE,
    TRACKED_SCORE,
    TREES_SCORE,
    VALUE,
    WARM_UP,
    Array,
    Desk,
    Forest,
    Grid,
    Outputs,
    Rows,
    Tracker,
    Waiting,
)
from streamboost.kernels.level import NEGLIGIBLE, tame
from streamboost.kernels.loss import count_outputs, row_loss, target, to_means
from streamboost.kernels.neighbours import mark_of, store_mark
from streamboost.kernels.numerics import is_same, u, uniform
from streamboost.kernels.route import sweep, walk
from streamboost.kernels.signals import remember, write_signals
from streamboost.kernels.terms import sum_terms, update_terms

STIRRED = 64  # changes of value that wake a constant column
MOST_TWINS = 15
FEW = 4  # so few records go down the trees faster one at a time


class State(NamedTuple):
    clock: Array  # (1,) CLOCK
    grid: Grid
    stirs: Array
    forest: Forest
    rows: Rows
    tracker: Tracker
    waiting: Waiting
    desk: Desk


@helper
def bin_chunk(state: State, values: Array, steps: Array) -> None:
    for at in range(len(steps)):
        step, row = steps[at], steps[at].row
        if step.action == RELEASE:
            row = -1
            for earlier in range(at):  # a record held within this chunk is not in its slot yet
                if steps[earlier].action == HOLD and steps[earlier].slot == step.slot:
                    row = steps[earlier].row
        record = values[row] if row >= 0 else state.waiting.values[step.slot]
        for column in range(u(state.clock[0].n_columns)):
            state.desk.bins[column, u(at)] = bin_of(state.grid, column, record[column])


@helper
def score(outputs: Outputs, state: State, record: Array, at: int, swept: bool) -> None:
    """Fill in the trees' and the steady scores of the record at place `at` of the chunk."""
    clock, desk = state.clock[0], state.desk
    if swept:
        for tree in range(u(clock.n_trees)):
            desk.reached[0, tree] = tree * u(MAX_LEAVES) + desk.found[tree, u(at)]
    else:
        walk(state.forest, clock.n_trees, desk.bins, at, desk.reached)
    sum_terms(outputs, clock, state.forest, state.tracker, desk, record)
    add_record(state, record, at)
    find_identities(outputs, clock, state.tracker, desk, record)
    for place in range(u(RELATIVE), u(clock.n_focus)):
        entry = state.tracker.focus[place]
        desk.marks[place] = mark_of(entry, record[u(entry.column)], desk.bins[u(entry.column), u(at)])
    for k in range(count_outputs(outputs, state.forest.intercept)):
        desk.receipt[k, INFORMED] = clock.learned >= (1 if clock.classifies else WARM_UP)
        desk.receipt[k, TREES_SCORE] = clock.level + state.forest.intercept[k] + desk.terms[0, k, VALUE]
        desk.receipt[k, STEADY_SCORE] = desk.receipt[k, TREES_SCORE] + desk.terms[0, k, SLOW]


@helper
def start_from_constant(loss: Any, outputs: Outputs, state: State, label: float, weight: float) -> None:
    """Step 1: until a tree is accepted, the intercept is the best constant for the labels so far."""
    clock, memories = state.clock[0], state.tracker.memories
    for k in range(count_outputs(outputs, state.forest.intercept)):
        memories[k, LABEL_SUM] += weight * target(outputs, label, k)
        seen = clock.learned + 1.0
        state.forest.intercept[k] = loss.start(memories[k, LABEL_SUM] * seen / clock.weight_sum, seen)


@helper
def route(outputs: Outputs, state: State, record: Array, at: int, label: float, weight: float) -> None:
    """Step 2: add the record to the history, in the fit or the validation buffer."""
    clock, rows, row = state.clock[0], state.rows, u(state.clock[0].end)
    previous, repeats = row - u(clock.kept > 0), clock.kept > 0
    for column in range(u(clock.n_columns)):
        value = rows.values[column, row] = record[column]
        rows.bins[column, row] = state.desk.bins[column, u(at)]
        same = is_same(value, rows.values[column, previous])
        repeats &= same
        if state.stirs[column] >= 0 and not same:
            state.stirs[column] += 1
            clock.stirred |= state.stirs[column] >= STIRRED
    for k in range(count_outputs(outputs, state.forest.intercept)):
        rows.sums[row, k] = state.desk.terms[0, k, VALUE]
    rows.labels[row], rows.weights[row] = label, weight
    # A record's twin in the other buffer would vouch for any tree that had learned it by heart.
    clock.n_twins = (
        clock.n_twins + 1 if repeats and rows.labels[previous] == label and clock.n_twins < MOST_TWINS else 0
    )
    drawn = uniform(clock.seed, clock.learned) < clock.validation_fraction
    rows.held_out[row] = rows.held_out[previous] if clock.n_twins else drawn
    clock.end += 1
    clock.kept += 1
    clock.horizon += 1
    clock.fresh += 1
    clock.learned += 1
    clock.block_left -= 1


@helper
def track(loss: Any, outputs: Outputs, state: State, label: float, weight: float, receipt: Array) -> None:
    clock, desk, tracker = state.clock[0], state.desk, state.tracker
    update_terms(loss, outputs, clock, state.forest, tracker, desk, label, weight)
    remember(loss, outputs, clock, tracker, desk.means, label)
    if receipt[0, INFORMED]:
        update_blend(loss, outputs, clock, tracker.blend, receipt, desk.means, label, weight)
    update_linear(loss, outputs, clock, tracker, desk, label, weight)
    update_identities(loss, outputs, tracker.identities, desk, label, weight)
    follow_columns(tracker.focus, desk.inputs)


@helper
def learn(loss: Any, outputs: Outputs, state: State, record: Array, at: int, step: Any, receipt: Array) -> None:
    """`receipt` is the prediction that was really made, which is older than the desk's if the label is late."""
    clock, desk, level = state.clock[0], state.desk, state.clock[0].level
    label = step.label if clock.classifies else tame(clock, step.label, desk.receipt[0, STEADY_SCORE])
    believed = label == label
    given = step.weight if believed else NEGLIGIBLE * clock.weight_sum / clock.learned
    clock.weight_sum += given if believed else given / NEGLIGIBLE
    weight, width = given * (clock.learned + 1) / clock.weight_sum, count_outputs(outputs, desk.receipt)
    if not believed:  # the record keeps its place in the history, with a harmless label
        label = desk.receipt[0, STEADY_SCORE] if clock.translates else state.rows.labels[max(clock.end - 1, 0)]
    elif clock.level != level:  # the errors of all predictions so far are on another scale
        clock.last_label = clock.earlier_label = label
        for slot in range(len(state.waiting.receipts)):
            state.waiting.receipts[slot, 0, INFORMED] = 0
    elif desk.receipt[0, INFORMED]:
        if clock.alarming and receipt[0, INFORMED]:
            for k in range(width):
                desk.means[k] = receipt[k, TREES_SCORE]
            to_means(loss, outputs, desk.means, 1, width)
            watch(clock, state.tracker.losses, weight * row_loss(loss, outputs, label, desk.means, 0))
        if clock.tracking:
            track(loss, outputs, state, label, weight, receipt)
    for place in range(u(RELATIVE), u(clock.n_focus)):
        store_mark(state.tracker, place, clock.learned, desk.marks[place])
    if clock.n_trees + clock.n_refits == 0 and believed:
        start_from_constant(loss, outputs, state, label - clock.level, step.weight)
    route(outputs, state, record, at, label - clock.level, given)
    clock.level += clock.slope
    looks_back = clock.learned <= PROBATION and clock.learned % WARM_UP == 0 and not clock.classifies
    clock.due = clock.block_left <= 0 or clock.alarm > 0 or clock.stirred > 0 or looks_back


@helper
def copy_receipt(source: Array, destination: Array) -> None:
    for k in range(len(source)):
        for part in range(RECEIPT):
            destination[k, part] = source[k, part]


@helper
def is_on_desk(desk: Desk, record: Array, n_columns: int) -> bool:
    """Whether the desk still describes this very record. From now on it is taken to."""
    same, desk.previous[0] = desk.previous[0] == 1, 1
    for column in range(u(n_columns)):
        same &= is_same(desk.previous[column + u(1)], record[column])
        desk.previous[column + u(1)] = record[column]
    return same


@kernel
def run_steps(loss: Any, outputs: Outputs, state: State, values: Array, steps: Array, scores: Array) -> int:
    """Do the steps in order, until the policy is due to act. Returns how many were done.

    `scores` is (steps, 2, outputs): each step's tracked and steady scores. A lone step that only predicts also leaves
    its prediction in the desk's means.
    """
    clock, desk, waiting = state.clock[0], state.desk, state.waiting
    width, done = count_outputs(outputs, state.forest.intercept), 0
    # Learning a record straight after predicting it is the usual loop, and need not score it twice.
    alone = len(steps) == 1 and steps[0].action != RELEASE
    ready = alone and is_on_desk(desk, values[steps[0].row], clock.n_columns)
    desk.previous[0] = alone
    while done < len(steps) and not clock.due:
        size = labelled = 0
        while size < min(CHUNK, len(steps) - done) and labelled < clock.block_left:
            labelled += steps[done + size].action == LEARN or steps[done + size].action == RELEASE
            size += 1
        if not ready:
            bin_chunk(state, values, steps[done : done + size])
        for tree in range(u(clock.n_trees * (size > FEW))):
            sweep(state.forest, tree, desk.bins, 0, desk.found, tree * u(CHUNK))
        for at in range(size):
            step = steps[done]
            late = step.action == RELEASE
            record = waiting.values[step.slot] if late else values[step.row]
            receipt = waiting.receipts[step.slot] if late else desk.receipt
            if not ready:
                score(outputs, state, record, at, size > FEW)
            if not ready and not late:
                write_signals(loss, outputs, clock, state.rows, state.tracker, desk)
                for k in range(width):
                    receipt[k, TRACKED_SCORE] = tracked_score(clock, state.tracker.blend, receipt, k) + clock.shift
            for k in range(width):
                scores[done, 0, k], scores[done, 1, k] = receipt[k, TRACKED_SCORE], receipt[k, STEADY_SCORE]
            done += 1
            if step.action == HOLD:
                copy_receipt(receipt, waiting.receipts[step.slot])
                for column in range(u(clock.n_columns)):
                    waiting.values[step.slot, column] = record[column]
            elif late or step.action == LEARN:
                desk.previous[0] = 0
                learn(loss, outputs, state, record, at, step, receipt)
                if clock.due:
                    break
            elif alone:
                for k in range(width):
                    desk.means[k] = receipt[k, TRACKED_SCORE]
                to_means(loss, outputs, desk.means, 1, width)
    return done
