"""Features for a scan, whose rows have no order and may even be sorted by their label."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from streamboost.encoding.records import SPAN_ROWS, Records
from streamboost.engine import Engine
from streamboost.engine.arrays import resized
from streamboost.engine.engine import BoostedEngine
from streamboost.engine.strata import Strata
from streamboost.features.features import NO_STRINGS, Features
from streamboost.kernels.features.steps import RETRACE, TRACE
from streamboost.kernels.layout import LEARN, STEP, Array
from streamboost.kernels.simd import fill_uniform

MEMORY_SHARE, KEPT_SHARE = 0.4, 0.8
MAX_UNDECIDED = 2**18  # rows, in which a sorted file must show its ids
MIN_MAJORITY = 0.98  # with a lesser one, the rows that teach the features on their way out are worth more
HELD = np.dtype([("label", "f8"), ("weight", "f8"), ("priority", "f8")])


class ScannedRows:
    """Passes a scan's rows to the engine: at once, unless there are features or ids may yet be found.

    With features it holds a sample until the file has ended, and then makes them in random order. Each row so
    sees the labels of a random part of the others, and never its own. The rows that the sample has no room for teach
    the features on their way out, and never reach the trees.

    Where nearly all labels are alike, the sample keeps the rare ones. Then the rows that leave teach nothing, or the
    features would have all the common labels and only part of the rare ones while the trees learn what they mean.
    """

    def __init__(self, features: Features, engine: Engine) -> None:
        if features.encoder.records:
            raise ValueError("a scan needs a new model")
        self.features, self.engine, self.size, self.n_seen = features, engine, 0, 0
        self.X, self.held = np.zeros((0, 0)), np.zeros(0, HELD)
        self.may_find_ids, self.strata = False, Strata(engine.task == "classification", MIN_MAJORITY)
        features.plan.ordered = False

    def capacity(self) -> int:
        features = self.features
        trace_bytes = sum(array.nbytes for array in features.state.in_hand) if features.active else 0
        row_bytes = 8 * self.X.shape[1] + HELD.itemsize + 2 * trace_bytes
        fitting = max(int(MEMORY_SHARE * (features.options.memory_mb << 20)) // row_bytes, 32)
        return fitting if features.active else min(fitting // 2, MAX_UNDECIDED)

    def widen(self) -> None:
        if (width := self.features.encoder.schema.width) > self.X.shape[1]:
            self.X, self.may_find_ids = resized(self.X, width, 1, np.nan), self.features.may_find_ids()

    def recent_values(self, columns: list[int]) -> Array:
        self.widen()
        return self.X[max(self.size - SPAN_ROWS, 0) : self.size, columns]

    def add(self, records: Records, X: Array, first_row: int, steps: Array, priorities: Array | None) -> None:
        if priorities is None:
            priorities = np.empty(len(steps))
            fill_uniform(self.features.options.seed, self.n_seen, priorities)
        self.n_seen += len(steps)
        self.widen()
        while len(steps) and (self.features.active or self.may_find_ids):
            if (room := self.capacity() - self.size) > 0:
                self.hold(records, X, first_row, steps[:room].copy(), priorities[:room])
                steps, priorities = steps[room:], priorities[room:]
            elif self.features.active:
                self.drop_all_but(int(KEPT_SHARE * self.capacity()))
            else:
                self.features.plan.closed, self.may_find_ids = True, False
                self.finish()
        if len(steps):
            rows = X if len(steps) == len(X) else X[steps["row"]]
            self.engine.absorb(rows, steps["label"].copy(), steps["weight"].copy(), priorities)

    def hold(self, records: Records, X: Array, first_row: int, steps: Array, priorities: Array) -> None:
        slots, self.size = slice(self.size, self.size + len(steps)), self.size + len(steps)
        if self.size > len(self.held):
            room = min(2 * self.size, self.capacity())
            self.X, self.held = resized(self.X, room), resized(self.held, room)
        steps["slot"], held = np.arange(slots.start, slots.stop), self.held[slots]
        self.features.follow(records, X, first_row, steps, TRACE)
        self.X[slots] = X[steps["row"], : self.X.shape[1]]
        held["label"], held["weight"], held["priority"] = steps["label"], steps["weight"], priorities

    def learn(self, order: Array) -> Iterator[tuple[Array, Array]]:
        """Teach the features these rows, a few at a time, and yield each one's row for the engine and its HELD."""
        for slots in np.split(order, range(SPAN_ROWS, len(order), SPAN_ROWS)):
            matrix, held = self.X[slots], self.held[slots]
            if self.features.active:
                X, matrix, steps = matrix, np.empty((len(slots), self.engine.n_columns)), np.zeros(len(slots), STEP)
                steps["action"], steps["row"], steps["slot"] = LEARN, np.arange(len(slots)), slots
                steps["label"], steps["weight"] = held["label"], held["weight"]
                self.features.run(X, NO_STRINGS, steps, RETRACE, matrix)
            yield matrix, held

    def by_priority(self, rows: Array) -> Array:
        """A random order, whatever their chances."""
        held = self.held[rows]
        return rows[np.argsort(held["priority"] / self.strata.chances(held["label"]), kind="stable")]

    def drop_all_but(self, size: int) -> None:
        is_dropped = self.strata.select(size, *(self.held[name][: self.size] for name in ("label", "priority")))
        kept, dropped = (self.by_priority(np.flatnonzero(mask)) for mask in (~is_dropped, is_dropped))
        if self.strata.is_uniform:
            deque(self.learn(dropped), maxlen=0)
        size, held = len(kept), self.held[dropped]  # the engine counts them, and refuses them for their priority
        self.engine.absorb(np.empty((len(held), 0)), held["label"].copy(), held["weight"], np.full(len(held), 1.0))
        self.features.keep_slots(kept)
        for column in (*self.X.T, self.held):
            column[:size] = column[kept]
        self.size = size

    def finish(self) -> None:
        """Give the engine the rows that are held, or as many of them as it has room for."""
        self.widen()
        if self.features.active and (self.size >= self.engine.sample_capacity or not self.strata.is_uniform):
            self.drop_all_but(self.engine.sample_capacity - 1)
        rows, is_weighted = np.arange(self.size), not self.strata.is_uniform
        if self.features.active:
            rows = self.by_priority(rows)
            if isinstance(self.engine, BoostedEngine) and self.engine.begin_scan().reservoir.adopt(self.strata):
                is_weighted = False  # the engine undoes the chances itself
        for matrix, held in self.learn(rows):
            weights = held["weight"] * (self.strata.factors(held["label"]) if is_weighted else 1)
            self.engine.absorb(matrix, held["label"].copy(), weights, held["priority"].copy())
        self.features.keep_slots(np.zeros(0, np.intp))
        self.X, self.held, self.size = self.X[:0].copy(), self.held[:0].copy(), 0
