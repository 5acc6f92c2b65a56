"""An engine for records without labels. It offers what `Engine` does, and wraps one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np

from streamboost.density.frozen import Contrasted, FrozenDensity, contrast_options
from streamboost.density.reference import Reference
from streamboost.engine import LEARN, STEP, Engine, Reserved, Scores
from streamboost.engine.arrays import Arrays, length_of, plain, require, resized, restore
from streamboost.engine.budget import MEBIBYTE
from streamboost.engine.timeline import Timeline
from streamboost.interrupts import uninterrupted
from streamboost.kernels.layout import Array
from streamboost.kernels.numerics import fill_uniform
from streamboost.options import Options

WINDOW, SCANNED_WINDOW = 16_384, 65_536  # the most rows that a reference is fitted on
REVIEW, GROWTH = 256, 4  # records between looks at the reference; and how many times more rows earn a new one
DRIFT = 1.0  # the fall in the median log density that retires a reference, beyond what chance explains
DRAWS = 16_384  # to normalise a frozen density
WEIGHT, PRIORITY, VALUES = 0, 1, 2  # the columns of the kept rows
STATE = np.dtype([("learned", "i8"), ("since", "i8"), ("fitted", "i8"), ("usual", "f8")])


class DensityEngine(Contrasted):
    """The trees are relative to one reference, so a new reference starts them afresh."""

    due = False

    def __init__(self, options: Options, classify: bool = False) -> None:
        self.options, self.categorical, self.timeline = options, [], Timeline()
        self.seed = options.seed + 2**61  # of the synthetic rows, apart from that of the routing
        # Records learned; those before the last drift; the reference's rows; and its first median log density.
        self.states = np.zeros(1, STATE)
        self.state = self.states[0]
        self.kept: list[Array] = [np.empty((0, VALUES))]  # a stream's recent rows or a scan's sample, in pieces
        self.row, self.row_scores = np.empty(0), np.zeros((1, 2, 1))
        self.sample_threshold = 1.0
        self.refit(self.kept[0])

    @property
    def learned(self) -> int:
        return int(self.state["learned"])

    @property
    def sample_capacity(self) -> int:
        return max(self.options.memory_mb * MEBIBYTE // (100 * (self.n_columns + VALUES)), REVIEW)

    def categories(self, column: int) -> Array:
        return self.reference.grid.edges[column : column + 1].ravel()

    def add_columns(self, categorical: Sequence[bool]) -> None:
        self.categorical += categorical
        self.row = np.full(self.n_columns, np.nan)

    def gather(self, most: int) -> Array:
        """The last of the kept rows, with every column."""
        needed = np.cumsum([len(piece) for piece in self.kept[: -most - 1 : -1]]).searchsorted(most) + 1
        pieces = [resized(piece[-most:], VALUES + self.n_columns, 1, np.nan) for piece in self.kept[-needed:]]
        return np.concatenate(pieces)[-most:]

    def recent(self) -> Array:
        self.kept = [self.gather(min(WINDOW, self.sample_capacity))]
        return self.kept[0]

    def refit(self, rows: Array) -> None:
        self.reference = Reference.fit(rows[:, VALUES:], rows[:, WEIGHT], self.categorical, self.options.seed)
        self.contrast = Engine(contrast_options(self.options), classify=True)
        self.contrast.add_columns(self.reference.categorical)
        self.state["fitted"], self.state["usual"] = len(rows), np.nan

    def run(self, values: Array, steps: Array) -> Scores:
        scores, values, learns = (
            np.empty((len(steps), 1)),
            values[steps["row"], : self.n_columns],
            steps["action"] == LEARN,
        )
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
        both["row"], both["label"] = (
            len(steps) + np.arange(len(both)) - np.arange(1, len(steps) + 1).repeat(1 + learns),
            0,
        )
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
        low, median, high = np.quantile(self.reference.describe(self.gather(REVIEW)[:, VALUES:])[1], [0.25, 0.5, 0.75])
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
        steps = np.array([(LEARN, 0, 0, label, weight)], STEP)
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
        return Reserved(
            self.frozen().predict(reserved[:, VALUES:]), np.zeros(len(reserved)), reserved[:, WEIGHT].copy()
        )

    def frozen(self) -> FrozenDensity:
        """It integrates to 1, because the odds are scaled to a mean of 1 over the reference."""
        frozen, size = FrozenDensity(), min(DRAWS, self.sample_capacity)
        frozen.reference, frozen.categorical, frozen.contrast = (
            self.reference,
            [*self.categorical],
            self.contrast.frozen(),
        )
        odds = np.exp(frozen.contrast.predict(self.reference.draw(self.seed + 1, 0, size)))
        frozen.contrast.forest.intercept[:] -= np.log(odds.mean())
        return frozen

    def to_arrays(self) -> Arrays:
        timeline = {f"own.{name}": array for name, array in self.timeline.to_arrays().items()}
        return super().to_arrays() | timeline | plain({"state": self.states, "kept": self.recent()})

    @classmethod
    def from_arrays(cls, options: Options, classify: bool, saved: Mapping[str, Array]) -> Self:
        engine = cls(options)
        engine.restore(Engine.from_arrays(contrast_options(options), True, saved), saved)
        engine.add_columns([])
        engine.timeline.restore(
            {**saved, **{name.removeprefix("own."): saved[name] for name in saved if "own." in name}}
        )
        require(length_of(saved, "kept", 2, 1) == VALUES + engine.n_columns, "the kept rows do not fit")
        engine.kept = [np.zeros(saved["kept"].shape)]
        restore({"state": engine.states, "kept": engine.kept[0]}, saved, unbounded=("state.usual", "kept"))
        require(0 <= engine.state["since"] <= engine.learned < 2**48, "a count is out of range")
        require(engine.kept[0][:, WEIGHT] > 0, "a weight is not positive")
        return engine
