"""The per-record loop: predict a record, and route it to a buffer once its label is known."""

from typing import Any, NamedTuple

from streamboost.kernels.binning import bin_of
from streamboost.kernels.drift import monitor_loss
from streamboost.kernels.forest import CompiledPart, add_parts, sweep, walk
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import (
    BUCKET,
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
    BinEdges,
    Forest,
    HistoryRows,
    Outputs,
    Scratch,
    TrackerArrays,
    WaitingRecords,
)
from streamboost.kernels.loss import CompiledLoss, count_outputs, row_loss, target, to_means
from streamboost.kernels.outliers import NEGLIGIBLE, winsorise
from streamboost.kernels.simd import is_same, u, uniform
from streamboost.kernels.tracker.blend import tracked_score, update_blend, update_linear
from streamboost.kernels.tracker.focus import follow_columns
from streamboost.kernels.tracker.neighbours import quantise, store_quantised
from streamboost.kernels.tracker.signals import remember, write_signals
from streamboost.kernels.tracker.terms import find_id_terms, sum_terms, update_id_terms, update_terms

MIN_CHANGES = 64  # changes of value that activate a constant column
MAX_DUPLICATES = 15
MAX_WEIGHT_RATIO = 1000.0  # of a record to the mean, until there are many
FEW = 4  # so few records go down the trees faster one at a time


class StepState(NamedTuple):
    counters: Array  # (1,) COUNTERS
    bin_edges: BinEdges
    n_changes: Array  # as in ColumnStats
    forest: Forest
    parts: tuple[CompiledPart, ...]
    rows: HistoryRows
    losses: Array  # (N_BUCKETS, 2) float64: the alarm's ring of the sums of the trees' loss and its square
    tracker: TrackerArrays
    waiting: WaitingRecords
    scratch: Scratch


@helper
def bin_chunk(state: StepState, values: Array, steps: Array) -> None:
    for at in range(len(steps)):
        step, row = steps[at], steps[at].row
        if step.action == RELEASE:
            row = -1
            for earlier in range(at):  # a record held within this chunk is not in its slot yet
                if steps[earlier].action == HOLD and steps[earlier].slot == step.slot:
                    row = steps[earlier].row
        record = values[row] if row >= 0 else state.waiting.values[step.slot]
        for column in range(u(state.counters[0].history.n_columns)):
            state.scratch.bins[column, u(at)] = bin_of(state.bin_edges, column, record[column])


@helper
def score(outputs: Outputs, state: StepState, record: Array, at: int, swept: bool) -> None:
    """Fill in the trees' and the steady scores of the record at place `at` of the chunk."""
    counters, scratch = state.counters[0], state.scratch
    if swept:
        for tree in range(u(counters.ensemble.n_trees)):
            scratch.reached[0, tree] = tree * u(MAX_LEAVES) + scratch.found[tree, u(at)]
    else:
        walk(state.forest, counters.ensemble.n_trees, scratch.bins, at, scratch.reached)
    sum_terms(outputs, counters, state.forest, state.tracker, scratch, record)
    add_parts(state.parts, record, scratch.bins[:, at], scratch.terms[0, :, VALUE])
    find_id_terms(outputs, counters, state.tracker, scratch, record)
    for place in range(u(RELATIVE), u(counters.tracker.n_focus)):
        entry = state.tracker.focus[place]
        scratch.quantised[place] = quantise(entry, record[u(entry.column)], scratch.bins[u(entry.column), u(at)])
    for k in range(count_outputs(outputs, state.forest.intercept)):
        scratch.receipt[k, INFORMED] = counters.history.learned >= (1 if counters.labels.classifies else WARM_UP)
        scratch.receipt[k, TREES_SCORE] = counters.labels.level + state.forest.intercept[k] + scratch.terms[0, k, VALUE]
        scratch.receipt[k, STEADY_SCORE] = scratch.receipt[k, TREES_SCORE] + scratch.terms[0, k, SLOW]


@helper
def start_from_constant(loss: CompiledLoss, outputs: Outputs, state: StepState, label: float, weight: float) -> None:
    """Step 1: until a proposal is accepted, the intercept is the best constant for the labels so far."""
    counters, memories = state.counters[0], state.tracker.memories
    for k in range(count_outputs(outputs, state.forest.intercept)):
        memories[k, LABEL_SUM] += weight * target(outputs, label, k)
        seen = counters.history.learned + 1.0
        state.forest.intercept[k] = loss.start(memories[k, LABEL_SUM] * seen / counters.history.weight_sum, seen)


@helper
def route(outputs: Outputs, state: StepState, record: Array, at: int, label: float, weight: float) -> None:
    """Step 2: add the record to the history, in the fit or the validation buffer."""
    history, stream = state.counters[0].history, state.counters[0].stream
    rows, row = state.rows, u(history.end)
    previous, repeats = row - u(history.kept > 0), history.kept > 0
    for column in range(u(history.n_columns)):
        value = rows.values[column, row] = record[column]
        rows.bins[column, row] = state.scratch.bins[column, u(at)]
        same = is_same(value, rows.values[column, previous])
        repeats &= same
        if state.n_changes[column] >= 0 and not same:
            state.n_changes[column] += 1
            stream.activated |= state.n_changes[column] >= MIN_CHANGES
    for k in range(count_outputs(outputs, state.forest.intercept)):
        rows.sums[row, k] = state.scratch.terms[0, k, VALUE]
    rows.labels[row], rows.weights[row] = label, weight
    # A record's duplicate in the other buffer would vouch for any tree that had learned it by heart.
    repeats = repeats and rows.labels[previous] == label and history.n_duplicates < MAX_DUPLICATES
    history.n_duplicates = history.n_duplicates + 1 if repeats else 0
    drawn = uniform(stream.seed, history.learned) < stream.validation_fraction
    rows.held_out[row] = rows.held_out[previous] if history.n_duplicates else drawn
    history.end += 1
    history.kept += 1
    stream.horizon += 1
    stream.fresh += 1
    history.learned += 1
    stream.block_left -= 1


@helper
def track(loss: CompiledLoss, outputs: Outputs, state: StepState, label: float, weight: float, receipt: Array) -> None:
    counters, scratch, tracker = state.counters[0], state.scratch, state.tracker
    update_terms(loss, outputs, counters, state.forest, tracker, scratch, label, weight)
    remember(loss, outputs, counters, tracker, scratch.means, label)
    if receipt[0, INFORMED]:
        update_blend(loss, outputs, counters, tracker.blend, receipt, scratch.means, label, weight)
    update_linear(loss, outputs, counters, tracker, scratch, label, weight)
    update_id_terms(loss, outputs, tracker.id_terms, scratch, label, weight)
    follow_columns(tracker.focus, scratch.inputs)


@helper
def learn(
    loss: CompiledLoss, outputs: Outputs, state: StepState, record: Array, at: int, step: Any, receipt: Array
) -> None:
    """`receipt` is the prediction that was really made, which is older than the scratch's if the label is late."""
    counters, scratch = state.counters[0], state.scratch
    history, labels, stream, drift = counters.history, counters.labels, counters.stream, counters.drift
    level, steady, width = labels.level, scratch.receipt[0, STEADY_SCORE], count_outputs(outputs, scratch.receipt)
    label = step.label if labels.classifies else winsorise(labels, history.learned, step.label, steady)
    believed = label == label
    given = step.weight if believed else NEGLIGIBLE * history.weight_sum / history.learned
    if history.learned >= WARM_UP:  # or one sentinel would make all later weights nothing beside their mean
        given = min(given, max(MAX_WEIGHT_RATIO, history.learned / 10) * history.weight_sum / history.learned)
    history.weight_sum += given if believed else given / NEGLIGIBLE
    weight = given * (history.learned + 1) / history.weight_sum
    if not believed:  # the record keeps its place in the history, with a harmless label
        label = steady if labels.translates else state.rows.labels[max(history.end - 1, 0)]
    elif labels.level != level:  # the errors of all predictions so far are on another scale
        counters.tracker.last_label = counters.tracker.earlier_label = label
        drift.alarm = BUCKET * drift.alarming * (history.learned > 0)
        counters.slots.receipt_epoch += 1
        for slot in range(len(state.waiting.receipts)):
            state.waiting.receipts[slot, 0, INFORMED] = 0
    elif scratch.receipt[0, INFORMED]:
        if drift.alarming and receipt[0, INFORMED]:
            for k in range(width):
                scratch.means[k] = receipt[k, TREES_SCORE]
            to_means(loss, outputs, scratch.means, 1, width)
            incurred = weight * row_loss(loss, outputs, label, scratch.means, 0)
            monitor_loss(drift, state.losses, incurred, stream.horizon, labels.classifies)
        if counters.tracker.tracking:
            track(loss, outputs, state, label, weight, receipt)
    for place in range(u(RELATIVE), u(counters.tracker.n_focus)):
        store_quantised(state.tracker, place, history.learned, scratch.quantised[place])
    if counters.ensemble.n_trees + counters.ensemble.n_others == 0 and believed:
        start_from_constant(loss, outputs, state, label - labels.level, step.weight)
    route(outputs, state, record, at, label - labels.level, given)
    labels.level += labels.slope
    looks_back = history.learned <= PROBATION and history.learned % WARM_UP == 0 and not labels.classifies
    stream.due = stream.block_left <= 0 or drift.alarm > 0 or stream.activated > 0 or looks_back


@helper
def copy_receipt(source: Array, destination: Array) -> None:
    for k in range(len(source)):
        for part in range(RECEIPT):
            destination[k, part] = source[k, part]


@helper
def is_scored(scratch: Scratch, record: Array, n_columns: int) -> bool:
    """Whether the scratch still describes this very record. From now on it is taken to."""
    same, scratch.previous[0] = scratch.previous[0] == 1, 1
    for column in range(u(n_columns)):
        same &= is_same(scratch.previous[column + u(1)], record[column])
        scratch.previous[column + u(1)] = record[column]
    return same


@kernel
def run_steps(
    loss: CompiledLoss, outputs: Outputs, state: StepState, values: Array, steps: Array, scores: Array
) -> int:
    """Do the steps in order, until the policy is due to act. Returns how many were done.

    `scores` is (steps, 2, outputs): each step's tracked and steady scores. A lone step that only predicts also leaves
    its prediction in `scratch.means`.
    """
    counters, scratch, waiting = state.counters[0], state.scratch, state.waiting
    width, done = count_outputs(outputs, state.forest.intercept), 0
    # Learning a record straight after predicting it is the usual loop, and need not score it twice.
    alone = len(steps) == 1 and steps[0].action != RELEASE
    ready = alone and is_scored(scratch, values[steps[0].row], counters.history.n_columns)
    scratch.previous[0] = alone
    while done < len(steps) and not counters.stream.due:
        size = labelled = 0
        while size < min(CHUNK, len(steps) - done) and labelled < counters.stream.block_left:
            labelled += steps[done + size].action == LEARN or steps[done + size].action == RELEASE
            size += 1
        if not ready:
            bin_chunk(state, values, steps[done : done + size])
        for tree in range(u(counters.ensemble.n_trees * (size > FEW))):
            sweep(state.forest, tree, scratch.bins, 0, scratch.found, tree * u(CHUNK))
        for at in range(size):
            step = steps[done]
            late = step.action == RELEASE
            record = waiting.values[step.slot] if late else values[step.row]
            receipt = waiting.receipts[step.slot] if late else scratch.receipt
            if not ready:
                score(outputs, state, record, at, size > FEW)
            if not ready and not late:
                write_signals(loss, outputs, counters, state.rows, state.tracker, scratch)
                for k in range(width):
                    receipt[k, TRACKED_SCORE] = tracked_score(counters, state.tracker.blend, receipt, k)
            for k in range(width):
                scores[done, 0, k], scores[done, 1, k] = receipt[k, TRACKED_SCORE], receipt[k, STEADY_SCORE]
            done += 1
            if step.action == HOLD:
                copy_receipt(receipt, waiting.receipts[step.slot])
                for column in range(u(counters.history.n_columns)):
                    waiting.values[step.slot, column] = record[column]
            elif late or step.action == LEARN:
                scratch.previous[0] = 0
                learn(loss, outputs, state, record, at, step, receipt)
                if counters.stream.due:
                    break
            elif alone:
                for k in range(width):
                    scratch.means[k] = receipt[k, TRACKED_SCORE]
                to_means(loss, outputs, scratch.means, 1, width)
    return done
