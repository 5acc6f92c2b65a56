"""The engine for classification and regression: the booster, its two policies, and the per-record loop."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from streamboost.engine.arrays import (
    CACHE_LINE,
    Arrays,
    aligned,
    loss_arrays,
    padded_outputs,
    plain,
    require,
    restore,
    restore_loss,
)
from streamboost.engine.background import has_second_thread
from streamboost.engine.booster import Booster
from streamboost.engine.ensemble import read_parts
from streamboost.engine.frozen import FrozenBoosted, as_list, as_matrix
from streamboost.engine.history import Slots
from streamboost.engine.increments import new_increments
from streamboost.engine.migration import is_format_1, upgraded
from streamboost.engine.protocols import Reserved, Scores, Task
from streamboost.engine.recipe import max_unripe
from streamboost.engine.ripening import Ripening
from streamboost.engine.scanner import ScanPolicy
from streamboost.engine.steps import predicting_steps
from streamboost.engine.stream import StreamPolicy
from streamboost.engine.tracker import Tracker
from streamboost.errors import StreamBoostError
from streamboost.kernels.counters import Counters, as_array
from streamboost.kernels.layout import (
    CHUNK,
    EXPERTS,
    FIRST_ANCHOR,
    INPUTS,
    LEARN,
    OFFSET,
    RECEIPT,
    STEADY,
    STEP,
    TERMS,
    Array,
    Forest,
    Scratch,
)
from streamboost.kernels.step_survey import survey_steps
from streamboost.kernels.steps import StepState, run_steps
from streamboost.kernels.tracker.mix import SCALE, Anchors
from streamboost.losses import Loss, choose_loss
from streamboost.options import Options

UNBOUNDED = (
    "clock.seed",
    "clock.until_redraw",
    "clock.until_offer",
    "clock.slowest",
)  # all other whole numbers are counts
NEXT_FEW = predicting_steps(CHUNK, 0)


def new_scratch(n_columns: int, n_outputs: int, n_trees: int) -> Scratch:
    return Scratch(
        bins=aligned((n_columns, CHUNK), np.uint8),
        found=aligned((n_trees + 1, CHUNK + CACHE_LINE), np.uint8),  # lines a power of two apart would evict each other
        reached=np.zeros((2, n_trees + 1), np.uint32),
        terms=np.zeros((2, padded_outputs(n_outputs), TERMS), np.float32),
        inputs=aligned((INPUTS,), np.float32),
        quantised=np.zeros(INPUTS, np.uint16),
        buckets=aligned((256,), np.uint16),
        entries=np.zeros((INPUTS, 2), np.uint32),
        id_total=np.zeros(n_outputs),
        means=np.zeros(4 * n_outputs),
        receipt=np.zeros((n_outputs, RECEIPT)),
        gaps=aligned((n_outputs, EXPERTS)),
        previous=np.zeros(1 + n_columns),
    )


def counter_views(counters: Array) -> Arrays:
    """A file holds the counters of all owners side by side."""
    owners = counters.dtype.names or ()
    return {name: view for owner in owners for name, view in plain({"clock": counters[owner]}).items()}


class BoostedEngine:
    """Meets `protocols.Engine`."""

    def __init__(self, options: Options, task: Task) -> None:
        self.options, self.task, self.classify = options, task, task == "classification"
        counters, loss = Counters(), choose_loss(options, self.classify)
        self.counters = as_array(counters)
        self.booster = Booster(counters, loss, functools.partial(new_increments, options), has_second_thread(options))
        self.timeline, self.tracker, self.slots = (
            self.booster.timeline,
            Tracker(options, counters),
            Slots(counters.slots),
        )
        self.stream = StreamPolicy(options, counters, self.booster, self.tracker, self.slots)
        self.ripening = Ripening(counters, self.booster.history)
        self.scan: ScanPolicy | None = None
        self.history_counters, self.stream_counters = counters.history, counters.stream  # read for every record
        self.reshape()

    @property
    def loss(self) -> Loss:
        return self.booster.loss

    @property
    def learned(self) -> int:
        return self.history_counters.learned

    @property
    def due(self) -> bool:
        return self.stream_counters.due > 0

    @property
    def n_trees(self) -> int:
        return self.booster.ensemble.n_trees

    @property
    def tracking(self) -> bool:
        return bool(self.tracker.counters.tracking)

    def held_values(self) -> Array:
        return self.booster.history.rows.values[: self.n_columns, self.booster.history.unsquashed]

    def slot_bytes(self, n_columns: int, n_classes: int) -> int:
        return 10 * (n_columns + RECEIPT * (n_classes if n_classes > 2 else 1))

    def take_slots(self, slots: Array) -> Arrays:
        return self.slots.take(slots, self.n_columns)

    def put_slots(self, slots: Array, taken: Mapping[str, Array]) -> None:
        self.slots.put(slots, taken)
        if self.state.waiting is not self.slots.waiting:
            self.assemble()

    def drop_slots(self, first: int) -> None:
        self.slots.drop(first)
        if self.state.waiting is not self.slots.waiting:
            self.assemble()

    def categories(self, column: int) -> Array:
        edges = self.booster.binning.bin_edges.edges[column]
        return edges[edges < np.inf]

    def recent_values(self, most: int) -> Array:
        return self.held_values().T[-most:]

    def add_columns(self, categorical: Sequence[bool], anchors: Array | None = None) -> None:
        booster, added, n_columns = self.booster, np.array(categorical, bool), self.n_columns + len(categorical)
        booster.drop_prefetched()
        limit = (self.scan or self.stream).trim(n_columns, self.n_outputs)
        booster.binning.add_columns(added)
        booster.ensemble.add_columns(added)
        booster.history.add_columns(n_columns, booster.binning.capacity, limit, self.stream.counters.block_left)
        self.slots.add_columns(booster.binning.capacity)
        self.ripening.slots.add_columns(booster.binning.capacity)
        if anchors is not None:
            self.tracker.arrays.anchors[: len(anchors)] = anchors
        self.reshape()

    def add_class(self) -> None:
        booster, n_outputs = self.booster, max(self.n_outputs + 1, 3)
        booster.drop_prefetched()
        (self.scan or self.stream).trim(self.n_columns, n_outputs)
        intercept = booster.ensemble.intercept
        top = abs(intercept[0]) / 2 if self.n_outputs == 1 else intercept.max()
        self.stream.snapshots.clear()
        booster.ensemble.add_class(top - math.log(2 + self.learned / n_outputs))
        booster.history.add_class(n_outputs)
        self.tracker.add_class(n_outputs, booster.history.counters.weight_sum)
        self.slots.add_class(n_outputs)
        self.ripening.slots.add_class(n_outputs)
        booster.loss = choose_loss(self.options, self.classify, n_outputs)
        self.reshape()

    def reshape(self) -> None:
        """Make the buffers of the one-record path, after the number of columns or outputs has changed."""
        self.n_columns, self.n_outputs = self.booster.binning.n_columns, self.booster.ensemble.n_outputs
        self.row = np.full(self.n_columns, np.nan)
        self.row_buffer = self.row.data
        self.row_steps, self.row_scores = np.zeros(2, STEP), np.zeros((1, 2, self.n_outputs))
        self.row_steps["action"][1] = LEARN
        self.row_target = self.row_steps[1:].view(np.float64)[-2:].data
        self.allocate_scratch()

    def allocate_scratch(self) -> None:
        self.scratch = new_scratch(self.n_columns, self.n_outputs, len(self.booster.ensemble.forest.n_leaves))
        self.row_means = self.scratch.means[: self.n_outputs].data
        self.assemble()

    def assemble(self) -> None:
        """Gather the arrays that the per-record loop works on, after any of them has been replaced."""
        booster, ensemble = self.booster, self.booster.ensemble
        self.state = StepState(
            counters=self.counters,
            bin_edges=booster.binning.bin_edges,
            n_changes=booster.binning.stats.n_changes,
            forest=ensemble.forest,
            parts=ensemble.parts,
            rows=booster.history.rows,
            losses=self.stream.alarm.losses,
            tracker=self.tracker.arrays,
            waiting=self.slots.waiting,
            unripe=self.ripening.slots.waiting,
            unripe_steps=self.ripening.steps,
            scratch=self.scratch,
        )
        self.calls: list[Callable[..., int]] = []

    def bind(self) -> list[Callable[..., int]]:
        """The per-record loop with its arguments: to predict the row, to learn it, and for any steps."""
        self.require_stream()
        shared = self.loss, self.loss.traits.outputs, self.state
        predicting, learning = ((self.row[None], self.row_steps[at : at + 1], self.row_scores) for at in range(2))
        code = run_steps.compiled_for((*shared, *predicting), *map(type, self.state.parts))
        self.calls = [functools.partial(code, *shared, *rest) for rest in (predicting, learning, ())]
        return self.calls

    def on_block_end(self) -> None:
        self.follow_policy()
        if self.classify and self.ripening.is_due:
            self.learn_ripe(ends=False)

    @property
    def n_unripe(self) -> int:
        return self.ripening.counters.n_unripe

    def flush(self) -> None:
        if self.n_unripe:
            self.learn_ripe(ends=True)

    def learn_ripe(self, ends: bool) -> None:
        ripening = self.ripening
        most = max_unripe(self.options.memory_mb, self.slot_bytes(self.n_columns, self.n_outputs))
        has_never_held = not ripening.counters.has_held
        steps = ripening.take_ripe(self.booster.binning.bin_edges.categorical[: self.n_columns], most, ends)
        if has_never_held and ripening.counters.has_held:
            self.stream.forget_predictions()
        scores, ripening.counters.releasing = np.empty((len(steps), 2, self.n_outputs)), True
        while len(steps):
            state = self.state._replace(waiting=ripening.slots.waiting)
            arguments = self.loss, self.loss.traits.outputs, state, self.row[None], steps, scores
            steps = steps[run_steps.compiled_for(arguments, *map(type, state.parts))(*arguments) :]
            if self.due:
                self.follow_policy()
        ripening.counters.releasing = False
        ripening.make_room()
        if self.state.unripe_steps is not ripening.steps:
            self.assemble()

    def follow_policy(self) -> None:
        booster, state, loss = self.booster, self.state, self.booster.loss
        self.stream.on_block_end()
        if state.forest is not booster.ensemble.forest:
            self.allocate_scratch()
        elif not (
            state.parts is booster.ensemble.parts and state.rows is booster.history.rows and loss is booster.loss
        ):
            self.assemble()

    def run(self, values: Array, steps: Array) -> Scores:
        scores = np.empty((len(steps), 2, self.n_outputs))
        deque(self.run_in_stretches(values, steps, scores), maxlen=0)
        return Scores(scores[:, 0], scores[:, 1])

    def run_in_stretches(self, values: Array, steps: Array, scores: Array) -> Iterator[slice]:
        """Fill in `scores`, and yield each stretch of steps while the trees are still those that predicted it."""
        values, steps, done = as_matrix(values, self.n_columns), np.asarray(steps, STEP), 0
        steps = steps if steps.flags.carray else steps.copy()
        self.require_stream()
        self.check(steps, len(values))
        while done < len(steps):
            size = (self.calls or self.bind())[2](values, steps[done:], scores[done:])
            yield slice(done, done := done + size)
            if self.stream_counters.due:
                self.on_block_end()

    def require_stream(self) -> None:
        if self.scan:
            raise StreamBoostError("this model's scan did not finish, so it cannot be used")

    def check(self, steps: Array, n_rows: int) -> None:
        first_row, rows_needed, n_slots, n_classes = survey_steps(steps)
        if first_row < 0 or rows_needed > n_rows or n_slots < 0:
            raise ValueError("a step names no row or slot")
        if self.classify and not 0 < n_classes <= max(self.n_outputs, 2):
            raise ValueError("a label is not the code of a class")
        if n_slots:
            self.slots.reserve(n_slots)
            if self.state.waiting is not self.slots.waiting:
                self.assemble()

    def check_labels(self, labels: Array) -> None:
        if self.classify and len(labels) and not 0 <= labels.min() <= labels.max() < max(self.n_outputs, 2):
            raise ValueError("a label is not the code of a class")

    def predict(self, values: Array, ahead: int | None = None) -> Array:
        """Predicting ends no block and needs no slot, so it is one call of the loop."""
        if self.stream_counters.due:  # an error cut the last block's end short
            self.on_block_end()
        scores = np.empty((size := len(values), 2, self.n_outputs))
        steps = NEXT_FEW[:size] if ahead == 0 and size <= len(NEXT_FEW) else predicting_steps(size, ahead)
        (self.calls or self.bind())[2](as_matrix(values, self.n_columns), steps, scores)
        return scores[:, 0]

    def predict_row(self) -> list[float]:
        (self.calls or self.bind())[0]()
        return as_list(self.classify, self.row_means.tolist())  # type: ignore[arg-type]

    def learn_row(self, label: float, weight: float) -> bool:
        self.row_target[0], self.row_target[1] = float(label), float(weight)  # type: ignore[call-overload]
        (self.calls or self.bind())[1]()
        return self.stream_counters.due > 0

    @property
    def sample_thresholds(self) -> Array:
        return self.scan.reservoir.strata.thresholds if self.scan else np.ones(2)

    @property
    def sample_capacity(self) -> int:
        return (self.scan or ScanPolicy(self.options, self.booster)).limit

    def begin_scan(self) -> ScanPolicy:
        if self.scan is None:
            if self.learned:
                raise ValueError("a scan needs a new engine")
            self.scan = ScanPolicy(self.options, self.booster)
            self.assemble()
        return self.scan

    def absorb(self, values: Array, labels: Array, weights: Array, priorities: Array | None = None) -> None:
        self.check_labels(labels)
        self.begin_scan().absorb(values, labels, weights, priorities)

    def finish_scan(self, progress: Callable[[int], None] | None = None) -> Reserved:
        reserved = self.begin_scan().finish(progress)
        self.scan = None
        self.stream.take_over()
        self.allocate_scratch()
        return reserved

    def frozen(self) -> FrozenBoosted:
        """The mix of those experts that can do without new labels. All but the anchors are folded into the trees."""
        ensemble, level, tracker = self.booster.ensemble, self.booster.level, self.tracker
        weights, constant = tracker.stale_weights(), level.value + tracker.arrays.constant
        own = weights[STEADY:FIRST_ANCHOR] + np.array([1e-12, 0, 0])
        slow, _, flat = own / own.sum()
        trees = ensemble.steady(level.value, 1 - flat, slow)
        trees.intercept[:] += flat * (constant - trees.intercept) + weights[OFFSET]
        scale = np.array(
            [(level.counters.translates, level.counters.classifies, level.counters.peak, weights[OFFSET])], SCALE
        )
        return self.freeze(
            trees, 1 - flat, Anchors(tracker.arrays.anchors.copy(), weights[FIRST_ANCHOR:OFFSET], constant, scale)
        )

    def without_tracker(self) -> FrozenBoosted:
        """Only what has passed the gate."""
        return self.freeze(self.booster.ensemble.gated(self.booster.level.value))

    def freeze(self, trees: Forest, share: float = 1.0, anchors: Anchors | None = None) -> FrozenBoosted:
        parts = self.booster.ensemble.steady_parts(trees, share)
        return FrozenBoosted(self.task, self.loss, self.booster.binning.copy_edges(), trees, parts, anchors)

    def to_arrays(self) -> Arrays:
        self.require_stream()
        booster, stream, counters = self.booster, self.stream, self.counters.copy()
        counters["history"]["end"] = counters["history"]["kept"]
        counters["ripening"]["size"], counters["ripening"]["n_dated"] = self.ripening.count()
        arrays = counter_views(counters) | loss_arrays(self.loss) | self.slots.to_arrays(self.n_columns)
        arrays |= self.ripening.to_arrays(self.n_columns)
        for owner in (
            booster.binning,
            booster.ensemble,
            booster.history,
            booster.timeline,
            booster.chooser,
            self.tracker,
        ):
            arrays |= owner.to_arrays()
        return plain(arrays | stream.alarm.to_arrays() | stream.snapshots.to_arrays())

    def restore(self, saved: Mapping[str, Array]) -> None:
        booster, binning, views = self.booster, self.booster.binning, counter_views(self.counters)
        if is_old := is_format_1(saved):
            saved = upgraded(saved, views)
        restore(views, saved)
        counts = [view for name, view in views.items() if view.dtype.kind == "i" and name not in UNBOUNDED]
        require([0 <= count[0] < 2**48 for count in counts], "a count is out of range")
        booster.level.check(self.loss.traits)
        binning.restore(saved)
        require(binning.n_columns == booster.history.counters.n_columns, "the columns are miscounted")
        booster.ensemble.restore(saved, binning.n_columns)
        n_outputs = booster.ensemble.n_outputs
        require(self.classify or n_outputs == 1, "a regression has several outputs")
        categorical = binning.bin_edges.categorical
        booster.ensemble.parts = read_parts(booster.increments, saved, categorical, booster.ensemble.forest)
        booster.loss = restore_loss(choose_loss(self.options, self.classify, n_outputs), saved)
        booster.history.restore(saved, n_outputs, self.classify)
        booster.timeline.restore(saved)
        booster.chooser.restore(saved)
        self.stream.restore(saved)
        self.slots.restore(saved, binning.n_columns, n_outputs)
        self.tracker.restore(saved, binning.n_columns, n_outputs)
        self.ripening.restore(saved, binning.n_columns, n_outputs)
        if is_old and booster.history.counters.kept:
            self.stream.recompute_constant()
        self.reshape()
