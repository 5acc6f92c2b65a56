"""Density estimation: trees learn the log-odds of real records against synthetic ones from a reference density."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, plain, require, resized, restore, under
from streamboost.engine.engine import BoostedEngine
from streamboost.engine.frozen import FrozenBoosted
from streamboost.engine.interrupts import uninterrupted
from streamboost.engine.mixture import Reference
from streamboost.engine.protocols import BaseEngine, Reserved, Scores, Task
from streamboost.engine.recipe import MEBIBYTE
from streamboost.engine.timeline import Timeline
from streamboost.kernels.layout import LEARN, STEP, Array
from streamboost.kernels.simd import fill_uniform
from streamboost.losses.base import Measure, Traits
from streamboost.options import Options

WINDOW, SCANNED_WINDOW = 16_384, 65_536  # the most rows that a reference is fitted on
REVIEW, GROWTH = 256, 4  # records between looks at the reference; and how many times more rows earn a new one
DRIFT = 1.0  # the fall in the median log density that retires a reference, beyond what chance explains
DRAWS = 16_384  # to normalise a frozen density
WEIGHT, PRIORITY, VALUES = 0, 1, 2  # the columns of the kept rows
STATE = np.dtype([("learned", "i8"), ("since", "i8"), ("fitted", "i8"), ("usual", "f8")])


class LogDensity:
    """Meets `losses.Objective`. The trees themselves are boosted with the log loss."""

    traits = Traits(l2=0.0, measures=(Measure("log_density", lambda _, predictions: predictions),))
    domain = "nothing"

    def allows(self, labels: Array) -> Array:
        return labels == 0

    def predictions(self, scores: Array) -> Array:
        return scores[:, 0].copy()


def contrast_options(options: Options) -> Options:
    """For the engine that tells real rows from synthetic ones. They alternate, which a tracker would notice."""
    return replace(
        options, loss=None, interval=None, tracker=False, increment="tree", memory_mb=max(options.memory_mb // 2, 8)
    )


class BaseDensity:
    """A log density is the reference's, plus the log-odds that the record is real."""

    task: Task = "density"
    loss = LogDensity()
    n_outputs = 1
    reference: Reference
    contrast: BaseEngine
    categorical: list[bool]  # of every column. The reference may not know the latest ones yet

    @property
    def n_columns(self) -> int:
        return len(self.categorical)

    @property
    def n_trees(self) -> int:
        return self.contrast.n_trees

    def predict(self, values: Array, ahead: int | None = None) -> Array:
        rows, log_densities = self.reference.describe(values)
        return log_densities[:, None] + self.contrast.predict(rows)

    def surprise(self, values: Array) -> Array:
        """A fault that recurs forms a component of its own, which is dense. So rare values count even if they agree."""
        return -np.minimum(self.predict(values)[:, 0], self.reference.apart.describe(values)[1])

    def to_arrays(self) -> Arrays:
        categorical = {"categorical": np.array(self.categorical, bool)}
        return self.reference.to_arrays() | self.contrast.to_arrays() | categorical

    def restore_reference(self, saved: Mapping[str, Array]) -> None:
        self.reference, contrast = Reference.from_arrays(saved), self.contrast
        require(length_of(saved, "categorical", 1) >= self.reference.n_columns, "the reference has too many columns")
        require(
            contrast.n_columns == len(self.reference.categorical) and contrast.n_outputs == 1, "the trees do not fit"
        )
        self.categorical = saved["categorical"].astype(bool).tolist()


class FrozenDensity(BaseDensity):
    """Meets `protocols.FrozenEngine`."""

    def predict_row(self, row: Array) -> list[float]:
        return self.predict(row[None])[0].tolist()

    @classmethod
    def from_arrays(cls, options: Options, saved: Mapping[str, Array]) -> Self:
        frozen = cls()
        frozen.contrast = FrozenBoosted.from_arrays(contrast_options(options), "classification", saved)
        frozen.restore_reference(saved)
        return frozen


class DensityEngine(BaseDensity):
    """Meets `protocols.Engine`. The trees are relative to one reference, so a new reference starts them afresh."""

    contrast: BoostedEngine
    due = False

    def __init__(self, options: Options) -> None:
        self.options, self.categorical, self.timeline = options, [], Timeline()
        self.seed = options.seed + 2**61  # of the synthetic rows, apart from that of the routing
        # Records learned; those before the last drift; the reference's rows; and its first median log density.
        self.states = np.zeros(1, STATE)
        self.state = self.states[0]
        self.kept: list[Array] = [np.empty((0, VALUES))]  # a stream's recent rows or a scan's sample, in pieces
        self.row_scores = np.zeros((1, 2, 1))
        self.add_columns([])
        self.sample_threshold = 1.0
        self.refit(self.kept[0])

    @property
    def learned(self) -> int:
        return int(self.state["learned"])

    @property
    def sample_capacity(self) -> int:
        return max(self.options.memory_mb * MEBIBYTE // (100 * (self.n_columns + VALUES)), REVIEW)

    def categories(self, column: int) -> Array:
        return self.reference.bin_edges.edges[column : column + 1].ravel()

    def add_columns(self, categorical: Sequence[bool], anchors: Array | None = None) -> None:
        self.categorical += categorical
        self.row = np.full(self.n_columns, np.nan)
        self.row_buffer = self.row.data

    def add_class(self) -> None:
        raise ValueError("a density has no classes")

    def slot_bytes(self, n_columns: int, n_classes: int) -> int:
        return 0  # no record waits for a label

    def take_slots(self, slots: Array) -> Arrays:
        raise ValueError("a density has no waiting records")

    def put_slots(self, slots: Array, taken: Mapping[str, Array]) -> None:
        raise ValueError("a density has no waiting records")

    def drop_slots(self, first: int) -> None:
        """It has none."""

    n_unripe = 0

    def flush(self) -> None:
        """It holds nothing back."""

    def on_block_end(self) -> None:
        """Never due: `learn_row` finishes its own work."""

    def gather(self, most: int) -> Array:
        """The last of the kept rows, with every column."""
        needed = np.cumsum([len(piece) for piece in self.kept[: -most - 1 : -1]]).searchsorted(most) + 1
        pieces = [resized(piece[-most:], VALUES + self.n_columns, 1, np.nan) for piece in self.kept[-needed:]]
        return np.concatenate(pieces)[-most:]

    def recent_values(self, most: int) -> Array:
        return self.gather(most)[:, VALUES:]

    def recent(self) -> Array:
        self.kept = [self.gather(min(WINDOW, self.sample_capacity))]
        return self.kept[0]

    def refit(self, rows: Array) -> None:
        self.reference = Reference.fit(rows[:, VALUES:], rows[:, WEIGHT], self.categorical, self.options.seed)
        self.contrast = BoostedEngine(contrast_options(self.options), "classification")
        self.contrast.add_columns(self.reference.categorical)
        self.state["fitted"], self.state["usual"] = len(rows), np.nan

    def run(self, values: Array, steps: Array) -> Scores:
        scores, values = np.empty((len(steps), 1)), values[steps["row"], : self.n_columns]
        learns = steps["action"] == LEARN
        # Nothing changes between two reviews but the trees, so the steps are done a stretch at a time.
        numbers = self.learned + np.cumsum(learns)
        reviews = np.flatnonzero(learns & ((numbers % REVIEW == 0) | np.isin(numbers, (4, 16, 64)))) + 1
        for begin, end in zip([0, *reviews], [*reviews, len(steps)], strict=True):
            if begin < end:
                scores[begin:end] = self.follow(values[begin:end], steps[begin:end])
                if end in reviews:
                    self.review()
        return Scores(scores, scores)

    def follow(self, values: Array, steps: Array) -> Array:
        """Each row that is learned is followed by a synthetic one."""
        rows, log_densities = self.reference.describe(values)
        learns = steps["action"] == LEARN
        both, places = steps.repeat(1 + learns), np.arange(len(steps)) + np.cumsum(learns) - learns
        # For steps that learn, predict and learn, the rows are 0 3 1 2 4: the synthetic ones lie after the real ones.
        both["row"], both["label"] = len(steps) - 1 + np.cumsum(learns).repeat(1 + learns), 0
        both["row"][places], both["label"][places] = np.arange(len(steps)), 1
        synthetic = self.reference.draw(self.seed, self.learned, int(learns.sum()))
        before = self.contrast.timeline.n_proposals
        odds = self.contrast.run(np.concatenate([rows, synthetic]), both).tracked[places]
        self.state["learned"] += len(synthetic)
        self.relay(before, self.learned - self.contrast.learned // 2)
        if len(synthetic):
            self.kept.append(np.column_stack([steps["weight"], np.zeros(len(steps)), values])[learns])
        return log_densities[:, None] + odds

    def relay(self, before: int, offset: int) -> None:
        """Copy the newest proposals to the timeline that outlasts references, at the positions of real records."""
        timeline = self.contrast.timeline
        for back in range(min(timeline.n_proposals - before, len(timeline.proposals)), 0, -1):
            proposal = timeline.proposals[-back]
            self.timeline.add_proposal(proposal._replace(position=offset + (proposal.position + 1) // 2), np.zeros(0))

    def review(self) -> None:
        """Replace the reference if the stream has left it, has new columns, or can support a much better one."""
        state, most = self.state, min(WINDOW, self.sample_capacity)
        low, median, high = np.quantile(self.reference.describe(self.recent_values(REVIEW))[1], [0.25, 0.5, 0.75])
        drifted = median < state["usual"] - DRIFT - (high - low) / 2
        if drifted:
            self.timeline.add_alarm(self.learned)
            state["since"] = self.learned - REVIEW
        elif np.isnan(state["usual"]):
            state["usual"] = median
        size = min(self.learned - int(state["since"]), most)
        outgrown = size >= min(GROWTH * state["fitted"], most) > state["fitted"] or not state["fitted"]
        if drifted or outgrown or self.reference.n_columns < self.n_columns:
            self.refit(self.gather(size))
        if self.learned % (16 * REVIEW) == 0:
            self.recent()

    def predict_row(self) -> list[float]:
        return self.predict(self.row[None])[0].tolist()

    def learn_row(self, label: float, weight: float) -> bool:
        steps = np.array([(LEARN, 0, 0, 0, label, weight)], STEP)
        uninterrupted(lambda: np.copyto(self.row_scores, self.run(self.row[None], steps).tracked))
        return False

    def absorb(self, values: Array, labels: Array, weights: Array, priorities: Array | None = None) -> None:
        if priorities is None:
            priorities = np.empty(len(labels))
            fill_uniform(self.options.seed, self.learned, priorities)
        self.state["learned"] += len(labels)
        rows = np.column_stack([weights, priorities, values[:, : self.n_columns]])
        self.kept.append(rows[priorities < self.sample_threshold])
        if sum(map(len, self.kept)) > 1.5 * self.sample_capacity:
            self.sample_threshold = float(self.sample()[-1, PRIORITY])

    @property
    def sample_thresholds(self) -> Array:
        return np.full(2, self.sample_threshold)

    def sample(self) -> Array:
        """The rows of lowest priority, which is a random order."""
        rows = self.gather(sum(map(len, self.kept)) + 1)
        self.kept = [rows[rows[:, PRIORITY].argsort(kind="stable")[: self.sample_capacity]]]
        return self.kept[0]

    def finish_scan(self, progress: Callable[[int], None] | None = None) -> Reserved:
        reserved, sample = np.split(rows := self.sample(), [min(len(rows) // 20, 20_000)])
        self.refit(sample[:SCANNED_WINDOW])
        self.contrast.absorb(self.reference.describe(sample[:, VALUES:])[0], np.ones(len(sample)), sample[:, WEIGHT])
        self.contrast.absorb(self.reference.draw(self.seed, 0, len(sample)), np.zeros(len(sample)), sample[:, WEIGHT])
        self.contrast.finish_scan(progress)
        self.relay(0, self.learned - len(sample))
        self.sample_threshold = 1.0
        values = reserved[:, VALUES:]
        return Reserved(self.frozen().predict(values), np.zeros(len(values)), reserved[:, WEIGHT].copy(), values)

    def frozen(self) -> FrozenDensity:
        """It integrates to 1, because the odds are scaled to a mean of 1 over the reference."""
        frozen, trees = FrozenDensity(), self.contrast.frozen()
        odds = np.exp(trees.predict(self.reference.draw(self.seed + 1, 0, min(DRAWS, self.sample_capacity))))
        trees.forest.intercept[:] -= np.log(odds.mean())
        frozen.reference, frozen.categorical, frozen.contrast = self.reference, [*self.categorical], trees
        return frozen

    def to_arrays(self) -> Arrays:
        timeline = under("own", self.timeline.to_arrays())
        return super().to_arrays() | timeline | plain({"state": self.states, "kept": self.recent()})

    def restore(self, saved: Mapping[str, Array]) -> None:
        self.contrast = BoostedEngine(contrast_options(self.options), "classification")
        self.contrast.restore(saved)
        self.restore_reference(saved)
        self.add_columns([])
        self.timeline.restore({**saved, **{name.removeprefix("own."): saved[name] for name in saved if "own." in name}})
        require(length_of(saved, "kept", 2, 1) == VALUES + self.n_columns, "the kept rows do not fit")
        self.kept = [np.zeros(saved["kept"].shape)]
        restore({"state": self.states, "kept": self.kept[0]}, saved, unbounded=("state.usual", "kept"))
        require(0 <= self.state["since"] <= self.learned < 2**48, "a count is out of range")
        require(self.kept[0][:, WEIGHT] > 0, "a weight is not positive")
