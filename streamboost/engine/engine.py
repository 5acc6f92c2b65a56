"""The engine as its callers see it."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamboost.engine import recipe
from streamboost.engine.ahead import has_second_thread
from streamboost.engine.arrays import Arrays, padded_outputs, plain, require, restore
from streamboost.engine.booster import Booster
from streamboost.engine.clock import Clock
from streamboost.engine.frozen import FrozenEngine, as_list, as_matrix
from streamboost.engine.refit import loss_arrays, restore_loss
from streamboost.engine.scan import Reserved, Scan
from streamboost.engine.stream import Stream
from streamboost.engine.timeline import Timeline
from streamboost.engine.tracker import Tracking
from streamboost.engine.waiting import Slots
from streamboost.errors import StreamBoostError
from streamboost.kernels.clock import CLOCK, COUNTS, SINCE_FORMAT_2
from streamboost.kernels.layout import (
    CHUNK,
    HOLD,
    INPUTS,
    LEARN,
    RECEIPT,
    RELEASE,
    STEP,
    TERMS,
    Array,
    Desk,
    Grid,
)
from streamboost.kernels.steps import State, run_steps
from streamboost.losses import Loss, choose_loss
from streamboost.options import Options


class Scores(NamedTuple):
    tracked: Array  # (steps, outputs)
    steady: Array  # without the fast tracker


class Engine:
    """Not safe across threads or against interruption: its owner guards both."""

    booster_type = Booster

    def __init__(self, options: Options, classify: bool) -> None:
        self.options, self.classify = options, classify
        self.clocks = np.zeros(1, CLOCK)
        self.clock: Any = Clock.from_buffer(self.clocks.view(np.uint8).data)
        self.booster = self.booster_type(self.clock, choose_loss(options, classify), has_second_thread(options))
        self.booster.ensemble.forest.intercept[:] = self.loss.start(0.0, 1.0)
        self.tracking, self.slots = Tracking(self.clock), Slots()
        self.stream = Stream(options, self.clocks, self.booster, self.tracking, self.slots)
        self.scan: Scan | None = None
        self.clock.fast_scale = self.clock.faster_scale = 1.0
        self.apply_options()
        self.stream.open_block()
        self.reshape()

    def apply_options(self) -> None:
        clock, options = self.clock, self.options
        clock.seed, clock.validation_fraction = options.seed, options.validation_fraction or 0.5
        clock.tracking = bool(options.tracker) and options.recipe != "paper"
        clock.alarming = options.recipe != "paper"
        clock.translates, clock.classifies = self.loss.traits.translates, self.classify

    @property
    def loss(self) -> Loss:
        return self.booster.loss

    @property
    def timeline(self) -> Timeline:
        return self.booster.timeline

    @property
    def learned(self) -> int:
        return self.clock.learned

    @property
    def due(self) -> bool:
        return self.clock.due

    @property
    def n_trees(self) -> int:
        return self.booster.ensemble.n_trees

    def slot_bytes(self, n_columns: int, n_classes: int) -> int:
        """The memory of one waiting record, in a model of that shape."""
        return 10 * (n_columns + RECEIPT * (n_classes if n_classes > 2 else 1))

    def keep_slots(self, slots: Array) -> None:
        """Renumber these slots from 0, and let go of all others."""
        self.slots.keep(slots)
        self.assemble()

    def categories(self, column: int) -> Array:
        edges = self.booster.binning.grid.edges[column]
        return edges[edges < np.inf]

    def add_columns(self, categorical: Sequence[bool]) -> None:
        booster, n_columns = self.booster, self.n_columns + len(categorical)
        booster.drop_ahead()
        capacity = len(booster.binning.importance)
        if n_columns > capacity:
            capacity = max(n_columns, capacity + capacity // 4)
        booster.history.add_columns(n_columns, capacity, (self.scan or self.stream).trim(n_columns, self.n_outputs))
        booster.binning.add_columns(self.n_columns, list(categorical), capacity)
        self.slots.add_columns(capacity)
        self.clock.n_columns = n_columns
        self.reshape()

    def add_class(self) -> None:
        booster, n_outputs = self.booster, max(self.n_outputs + 1, 3)
        booster.drop_ahead()
        (self.scan or self.stream).trim(self.n_columns, n_outputs)
        intercept = booster.ensemble.forest.intercept
        top = abs(intercept[0]) / 2 if self.n_outputs == 1 else intercept.max()
        self.stream.snapshots.clear()
        booster.ensemble.add_class(top - math.log(2 + self.learned / n_outputs))
        for part in (booster.history, self.tracking, self.slots):
            part.add_class(n_outputs)
        booster.loss = choose_loss(self.options, self.classify, n_outputs)
        self.reshape()

    def reshape(self) -> None:
        """Make the buffers of the one-record path, after the number of columns or outputs has changed."""
        self.n_columns, self.n_outputs = self.clock.n_columns, self.booster.ensemble.n_outputs
        self.clock.window = recipe.neighbour_window(self.options, self.n_outputs)
        self.row = np.full(self.n_columns, np.nan)
        self.row_steps, self.row_scores = np.zeros(2, STEP), np.zeros((1, 2, self.n_outputs))
        self.row_steps["action"][1] = LEARN
        self.row_target = self.row_steps[1:].view(np.float64)[-2:].data
        self.lay_desk()

    def lay_desk(self) -> None:
        n_slots = len(self.booster.ensemble.forest.n_leaves) + 1
        self.desk = Desk(
            bins=np.zeros((self.n_columns, CHUNK), np.uint8),
            found=np.zeros((n_slots, CHUNK), np.uint8),
            reached=np.zeros((2, n_slots), np.uint32),
            terms=np.zeros((2, padded_outputs(self.n_outputs), TERMS), np.float32),
            inputs=np.zeros(INPUTS, np.float32),
            marks=np.zeros(INPUTS, np.uint16),
            hands=np.zeros(256, np.uint16),
            entries=np.zeros((INPUTS, 2), np.uint32),
            identity=np.zeros(self.n_outputs),
            means=np.zeros(4 * self.n_outputs),
            receipt=np.zeros((self.n_outputs, RECEIPT)),
            previous=np.zeros(1 + self.n_columns),
        )
        self.row_means: Any = self.desk.means[: self.n_outputs].data
        self.assemble()

    def assemble(self) -> None:
        booster = self.booster
        parts = (
            booster.binning.grid,
            booster.binning.columns.stirs,
            booster.ensemble.forest,
            booster.history.rows,
            self.tracking.tracker,
        )
        self.state = State(self.clocks, *parts, self.slots.waiting, self.desk)
        self.row_calls: list[functools.partial[int]] = []

    def bind_row_calls(self) -> list[functools.partial[int]]:
        self.require_stream()
        shared = self.loss, self.loss.traits.outputs, self.state, self.row[None]
        calls = [(*shared, self.row_steps[at : at + 1], self.row_scores) for at in range(2)]
        self.row_calls = [functools.partial(run_steps.entry(arguments), *arguments) for arguments in calls]
        return self.row_calls

    def attend(self) -> None:
        loss = self.loss
        self.stream.attend()
        if self.state.forest is not self.booster.ensemble.forest:
            self.lay_desk()
        elif self.state.rows is not self.booster.history.rows or loss is not self.loss:
            self.assemble()

    def run(self, values: Array, steps: Array) -> Scores:
        scores = np.empty((len(steps), 2, self.n_outputs))
        deque(self.run_in_stretches(values, steps, scores), maxlen=0)
        return Scores(scores[:, 0], scores[:, 1])

    def run_in_stretches(self, values: Array, steps: Array, scores: Array) -> Iterator[slice]:
        """Fill in `scores`, and yield each stretch of steps while the trees are still those that predicted it."""
        values, steps, done = as_matrix(values, self.n_columns), np.require(steps, STEP, ["C", "W", "A"]), 0
        self.require_stream()
        self.check(steps, len(values))
        while done < len(steps):
            size = run_steps(self.loss, self.loss.traits.outputs, self.state, values, steps[done:], scores[done:])
            yield slice(done, done := done + size)
            if self.clock.due:
                self.attend()

    def require_stream(self) -> None:
        if self.scan:
            raise StreamBoostError("this model's scan did not finish, so it cannot be used")

    def check(self, steps: Array, n_rows: int) -> None:
        actions = steps["action"]
        rows, slots = steps["row"][actions != RELEASE], steps["slot"][actions >= HOLD]
        if (len(rows) and not 0 <= rows.min() <= rows.max() < n_rows) or (len(slots) and slots.min() < 0):
            raise ValueError("a step names no row or slot")
        self.check_labels(steps["label"][(actions == LEARN) | (actions == RELEASE)])
        if len(slots):
            self.slots.reserve(int(slots.max()) + 1)
            if self.state.waiting is not self.slots.waiting:
                self.assemble()

    def check_labels(self, labels: Array) -> None:
        if self.classify and len(labels) and not 0 <= labels.min() <= labels.max() < max(self.n_outputs, 2):
            raise ValueError("a label is not the code of a class")

    def predict(self, values: Array) -> Array:
        steps = np.zeros(len(values), STEP)
        steps["row"] = np.arange(len(values))
        return self.run(values, steps).tracked

    def predict_row(self) -> list[float]:
        (self.row_calls or self.bind_row_calls())[0]()
        return as_list(self.classify, self.row_means.tolist())

    def learn_row(self, label: float, weight: float) -> bool:
        """One step that cannot be interrupted. Returns whether the caller must now `attend`."""
        self.row_target[0], self.row_target[1] = float(label), float(weight)  # type: ignore[call-overload]
        (self.row_calls or self.bind_row_calls())[1]()
        return self.clock.due

    @property
    def sample_threshold(self) -> float:
        return self.scan.reservoir.threshold if self.scan else 1.0

    @property
    def sample_capacity(self) -> int:
        return (self.scan or Scan(self.options, self.booster)).limit

    def begin_scan(self) -> Scan:
        if self.scan is None:
            if self.learned:
                raise ValueError("a scan needs a new engine")
            self.scan = Scan(self.options, self.booster)
            self.assemble()
        return self.scan

    def absorb(self, values: Array, labels: Array, weights: Array, priorities: Array | None = None) -> None:
        """Offer rows to a scan, which keeps those of lowest priority."""
        self.check_labels(labels)
        self.begin_scan().absorb(values, labels, weights, priorities)

    def finish_scan(self, progress: Callable[[int], None] | None = None) -> Reserved:
        """Boost until ΔJ has been consistently negative. From then on the engine follows a stream."""
        reserved = self.begin_scan().finish(progress)
        self.scan = None
        self.stream.take_over()
        self.reshape()
        return reserved

    def frozen(self) -> FrozenEngine:
        """Of the tracker, only the level and the slow terms stay: the rest is about the last few records."""
        trees, grid = self.booster.ensemble.steady(self.clock.level), self.booster.binning.grid
        return FrozenEngine(self.loss, Grid._make(array[: self.n_columns].copy() for array in grid), trees)

    def to_arrays(self) -> Arrays:
        """Views of the state, which hold until the engine next changes."""
        self.require_stream()
        booster, clocks = self.booster, self.clocks.copy()
        clocks["end"] = clocks["kept"]
        arrays = {"clock": clocks} | loss_arrays(self.loss) | self.slots.to_arrays(self.n_columns)
        for part in (
            booster.binning,
            booster.ensemble,
            booster.history,
            booster.timeline,
            self.tracking,
            self.stream.snapshots,
        ):
            arrays |= part.to_arrays()
        return plain(arrays)

    @classmethod
    def from_arrays(cls, options: Options, classify: bool, saved: Mapping[str, Array]) -> Self:
        engine = cls(options, classify)
        booster, clock = engine.booster, engine.clock
        defaults = {f"clock.{name}": np.zeros(1, CLOCK[name]) for name in SINCE_FORMAT_2}
        restore({"clock": engine.clocks}, {**defaults, **saved})
        engine.apply_options()
        require([0 <= getattr(clock, name) < 2**48 for name in COUNTS], "a count is out of range")
        require(clock.fresh <= clock.horizon <= clock.kept <= clock.learned, "the buffers do not fit")
        require(not (clock.alarm or clock.due or clock.stirred), "it was saved part of the way through a record")
        require(0 < clock.block_left <= clock.block_size <= 2 * engine.stream.max_rows(0, 1), "the block is empty")
        require(
            not clock.lagging or clock.block_size - clock.block_left < clock.horizon,
            "the block does not fit",
        )
        require(clock.translates or clock.level == clock.slope == 0, "this loss has no level")
        booster.binning.restore(saved)
        booster.ensemble.restore(saved)
        n_columns, n_outputs = clock.n_columns, booster.ensemble.n_outputs
        require(classify or n_outputs == 1, "a regression has several outputs")
        booster.loss = restore_loss(choose_loss(options, classify, n_outputs), saved)
        booster.history.restore(saved, n_outputs, classify)
        booster.history.make_room(clock.block_left, 0)
        booster.timeline.restore(saved)
        engine.stream.snapshots.restore(saved)
        engine.slots.restore(saved, n_columns, n_outputs)
        engine.tracking.tracker = Tracking(clock, n_outputs).tracker
        engine.tracking.restore(saved)
        engine.reshape()
        return engine
