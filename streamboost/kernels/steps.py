"""The per-record loop: predict a record, and route it to a buffer once its label is known."""

from typing import Any, NamedTuple

from llvmlite.binding import get_host_cpu_features

from streamboost.kernels.binning import bin_of
from streamboost.kernels.counters import Counters
from streamboost.kernels.drift import monitor_loss
from streamboost.kernels.forest import CompiledPart, add_parts, sweep, walk
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import (
    BLENDED_SCORE,
    BUCKET,
    CHUNK,
    CONSTANT_SCORE,
    HOLD,
    INFORMED,
    LABEL_SUM,
    LEARN,
    MAX_LEAVES,
    NOT_HOLDING,
    NUMBER,
    PREDICT,
    PROBATION,
    RECEIPT,
    RELATIVE,
    RELEASE,
    SINCE,
    SLOW,
    STEADY_SCORE,
    TRACKED_SCORE,
    TREES_SCORE,
    UNDECIDED,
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
from streamboost.kernels.tracker.blend import blended, calmness, update_blend
from streamboost.kernels.tracker.focus import follow_columns
from streamboost.kernels.tracker.linear import has_plane, update_linear
from streamboost.kernels.tracker.mix import gather_experts, mixed_score, update_mix
from streamboost.kernels.tracker.neighbours import quantise, store_quantised
from streamboost.kernels.tracker.resting import review_parts
from streamboost.kernels.tracker.signals import remember, write_signals
from streamboost.kernels.tracker.terms import find_id_terms, sum_terms, update_id_terms, update_terms

MIN_CHANGES = 64  # changes of value that activate a constant column
MAX_DUPLICATES = 15
MAX_WEIGHT_RATIO = 1000.0  # of a record to the mean, until there are many
OVERTAKEN = 64  # records
FEW = 6 if get_host_cpu_features().get("avx512bw") else 16  # so few records go down the trees faster one at a time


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
    unripe: WaitingRecords
    unripe_steps: Array  # STEP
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
    counters, scratch, learned = state.counters[0], state.scratch, state.counters[0].history.learned
    if swept:
        for tree in range(u(counters.ensemble.n_trees)):
            scratch.reached[0, tree] = tree * u(MAX_LEAVES) + scratch.found[tree, u(at)]
    else:
        walk(state.forest, counters.ensemble.n_trees, scratch.bins, at, scratch.reached)
    sum_terms(outputs, counters, state.forest, state.tracker, scratch, record)
    add_parts(state.parts, record, scratch.bins[:, at], scratch.reached[0], scratch.terms[0, :, VALUE])
    find_id_terms(outputs, counters, state.tracker, scratch, record)
    for place in range(u(RELATIVE), u(counters.tracker.n_focus)):
        entry = state.tracker.focus[place]
        scratch.quantised[place] = quantise(entry, record[u(entry.column)], scratch.bins[u(entry.column), u(at)])
    for k in range(count_outputs(outputs, state.forest.intercept)):
        scratch.receipt[k, INFORMED] = learned * (counters.labels.classifies or learned >= WARM_UP)
        scratch.receipt[k, TREES_SCORE] = counters.labels.level + state.forest.intercept[k] + scratch.terms[0, k, VALUE]
        scratch.receipt[k, STEADY_SCORE] = scratch.receipt[k, TREES_SCORE] + scratch.terms[0, k, SLOW]
        scratch.receipt[k, CONSTANT_SCORE] = counters.labels.level + state.tracker.constant[k]


@helper
def start_from_constant(loss: CompiledLoss, outputs: Outputs, state: StepState, label: float, weight: float) -> None:
    """Step 1: the best constant for the labels so far. It is the intercept until a proposal is accepted."""
    counters, memories = state.counters[0], state.tracker.memories
    is_empty = counters.ensemble.n_trees + counters.ensemble.n_others == 0
    seen = counters.history.learned + 1.0
    for k in range(count_outputs(outputs, state.forest.intercept)):
        memories[k, LABEL_SUM] += weight * target(outputs, label, k)
        if is_empty or counters.history.learned % BUCKET == 0:
            state.tracker.constant[k] = loss.start(memories[k, LABEL_SUM] * seen / counters.history.weight_sum, seen)
        if is_empty:
            state.forest.intercept[k] = state.tracker.constant[k]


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
def is_informed(counters: Counters, receipt: Array) -> bool:
    return receipt[0, INFORMED] >= max(counters.slots.informed_from, 1)


@helper
def track(
    loss: CompiledLoss,
    outputs: Outputs,
    state: StepState,
    record: Array,
    label: float,
    weight: float,
    receipt: Array,
    is_late: bool,
) -> None:
    counters, scratch, tracker = state.counters[0], state.scratch, state.tracker
    update_terms(loss, outputs, counters, state.forest, tracker, scratch, label, weight)
    remember(loss, outputs, counters, tracker, scratch.means, label)
    if is_informed(counters, receipt):
        relevant = weight * receipt[0, INFORMED] / counters.history.learned  # a far younger model erred in other ways
        relevant *= calmness(counters)
        update_blend(loss, outputs, counters, tracker.blend, receipt, scratch.means, label, relevant)
        update_mix(loss, outputs, counters, tracker, scratch, record, receipt, is_late, label, relevant)
    review_parts(counters, tracker)
    for alone in range(1 + has_plane(counters)):
        update_linear(loss, outputs, counters, tracker, alone, scratch, label, weight)
    update_id_terms(loss, outputs, tracker.id_terms, scratch, label, weight)
    follow_columns(tracker.focus, scratch.inputs)


@helper
def delay_of(step: Any, receipt: Array) -> float:
    is_timed = step.action == RELEASE and receipt[0, SINCE] > 0
    return min(max(step.time - receipt[0, SINCE], 0.0), 1e30) if is_timed else 0.0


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
        counters.slots.informed_from = history.learned + 1
    elif scratch.receipt[0, INFORMED]:
        if drift.alarming and is_informed(counters, receipt):
            for k in range(width):
                scratch.means[k] = receipt[k, TREES_SCORE]
            to_means(loss, outputs, scratch.means, 1, width)
            incurred = weight * row_loss(loss, outputs, label, scratch.means, 0)
            monitor_loss(drift, state.losses, incurred, stream.horizon, labels.classifies, counters.slots)
        if counters.tracker.tracking:
            track(loss, outputs, state, record, label, weight, receipt, step.action == RELEASE)
    for place in range(u(RELATIVE), u(counters.tracker.n_focus)):
        store_quantised(state.tracker, place, history.learned, scratch.quantised[place])
    if believed:
        start_from_constant(loss, outputs, state, label - labels.level, given)
    state.rows.delays[u(history.end)] = delay_of(step, receipt)
    route(outputs, state, record, at, label - labels.level, given)
    labels.level += labels.slope
    looks_back = history.learned <= PROBATION and history.learned % WARM_UP == 0 and not labels.classifies
    stream.due = stream.block_left <= 0 or drift.alarm > 0 or stream.activated > 0 or looks_back


@helper
def note_delay(counters: Counters, receipt: Array) -> None:
    slots, learned = counters.slots, counters.history.learned
    lag = slots.held - receipt[0, NUMBER] if receipt[0, NUMBER] else 0.0
    slots.lag += (lag - slots.lag) * max(1 / (learned + 1), 1 / (256 + 4 * slots.lag))
    if slots.unheard or not receipt[0, NUMBER]:
        slots.burst += (slots.unheard - slots.burst) * 0.25
    slots.unheard = 0


@helper
def put_in_slot(state: StepState, record: Array, receipt: Array, waiting: WaitingRecords, slot: int) -> None:
    for column in range(u(state.counters[0].history.n_columns)):
        waiting.values[slot, column] = record[column]
    for k in range(len(receipt)):
        for part in range(RECEIPT):
            waiting.receipts[slot, k, part] = receipt[k, part]


@helper
def is_held_back(state: StepState, record: Array, step: Any, receipt: Array) -> bool:
    """While only one class has been heard of, labels that overtake others may be a sign that it is the quick one."""
    counters, ripening = state.counters[0], state.counters[0].ripening
    if ripening.releasing or not (step.time > 0 and receipt[0, SINCE] > 0 and counters.labels.classifies):
        return False
    is_alike = step.label == 0 and state.tracker.memories[-1, LABEL_SUM] == 0 and len(receipt) == 1
    if ripening.next_review == 0 and is_alike and receipt[0, NUMBER] > counters.history.learned + OVERTAKEN:
        ripening.slowest = UNDECIDED
    if ripening.slowest == NOT_HOLDING:
        return False
    ripening.now, ripening.until_tick = step.time, max(ripening.until_tick - 1, 0)
    if step.label == ripening.slowest or ripening.size == len(state.unripe_steps):
        return False
    put_in_slot(state, record, receipt, state.unripe, ripening.size)
    held = state.unripe_steps[ripening.size]
    held.time, held.label, held.weight = step.time, step.label, step.weight
    ripening.size, ripening.n_unripe = ripening.size + 1, ripening.n_unripe + 1
    if ripening.slowest == UNDECIDED and step.label > 0:
        ripening.until_tick = min(ripening.until_tick, 8)
    return True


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
    slots, ripening = counters.slots, counters.ripening
    width, done = count_outputs(outputs, state.forest.intercept), 0
    # Learning a record straight after predicting it is the usual loop, and need not score it twice.
    alone = len(steps) == 1 and steps[0].action != RELEASE
    is_next = alone and not (steps[0].action == PREDICT and steps[0].slot)
    ready = is_next and is_scored(scratch, values[steps[0].row], counters.history.n_columns)
    scratch.previous[0] = is_next
    while done < len(steps) and not counters.stream.due:
        size = labelled = 0
        while size < min(CHUNK, len(steps) - done) and labelled < counters.stream.block_left:
            labelled += steps[done + size].action == LEARN or steps[done + size].action == RELEASE
            size += 1
        if not ready:
            bin_chunk(state, values, steps[done : done + size])
        for tree in range(u(counters.ensemble.n_trees * (size > FEW))):
            sweep(state.forest, tree, scratch.bins, 0, scratch.found, tree * u(scratch.found.shape[1]))
        for at in range(size):
            step = steps[done]
            late = step.action == RELEASE
            record = waiting.values[step.slot] if late else values[step.row]
            receipt = waiting.receipts[step.slot] if late else scratch.receipt
            if not ready:
                score(outputs, state, record, at, size > FEW)
            if not ready and not late:
                distance = counters.slots.unheard + step.slot * (step.action == PREDICT)
                write_signals(loss, outputs, counters, state.rows, state.tracker, scratch, distance)
                for k in range(width):
                    receipt[k, BLENDED_SCORE] = blended(state.tracker.blend, receipt, k)
                    gather_experts(loss, outputs, counters, state.tracker, k, record, receipt[k], scratch.gaps[k])
                    mixed = mixed_score(state.tracker.mix, scratch, receipt, k)
                    receipt[k, TRACKED_SCORE] = mixed + counters.labels.shift
            for k in range(width):
                scores[done, 0, k], scores[done, 1, k] = receipt[k, TRACKED_SCORE], receipt[k, STEADY_SCORE]
            done += 1
            if step.action == HOLD:
                slots.held, slots.unheard, scratch.previous[0] = slots.held + 1, slots.unheard + 1, 0
                receipt[0, NUMBER], receipt[0, SINCE] = slots.held, step.time
                put_in_slot(state, record, receipt, waiting, step.slot)
            elif late or step.action == LEARN:
                scratch.previous[0] = 0
                if not late:
                    receipt[0, NUMBER], receipt[0, SINCE] = 0, step.time
                if not is_held_back(state, record, step, receipt):
                    note_delay(counters, receipt)
                    learn(loss, outputs, state, record, at, step, receipt)
                if ripening.slowest != NOT_HOLDING and ripening.until_tick <= 0:
                    counters.stream.due = True
                if counters.stream.due:
                    break
            elif alone:
                for k in range(width):
                    scratch.means[k] = receipt[k, TRACKED_SCORE]
                to_means(loss, outputs, scratch.means, 1, width)
    return done
