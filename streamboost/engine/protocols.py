"""The contracts of an engine, its frozen form, an increment and a policy."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self

from streamboost.engine.arrays import Arrays
from streamboost.engine.timeline import Timeline
from streamboost.kernels.forest import CompiledPart
from streamboost.kernels.layout import Array, BinEdges
from streamboost.kernels.sample import Sampling
from streamboost.kernels.splitting import Growth
from streamboost.losses import Objective

if TYPE_CHECKING:
    from streamboost.engine.booster import Booster
    from streamboost.engine.frozen import FrozenBoosted

Task = Literal["classification", "regression", "density"]


class Scores(NamedTuple):
    tracked: Array  # (steps, outputs)
    steady: Array  # without the fast tracker


class Reserved(NamedTuple):
    """Rows of a scan that neither the trees nor the gate have seen."""

    scores: Array
    labels: Array
    weights: Array
    values: Array  # (rows, columns)


class BaseEngine(Protocol):
    """What every engine offers, whether it learns or not."""

    @property
    def task(self) -> Task: ...

    @property
    def loss(self) -> Objective: ...

    @property
    def n_columns(self) -> int: ...

    @property
    def n_outputs(self) -> int: ...

    @property
    def n_trees(self) -> int: ...

    def predict(self, values: Array, ahead: int | None = None) -> Array:
        """From a (rows, columns) matrix to (rows, outputs) raw scores.

        Each row is taken for the very next record, or else they follow one another, after `ahead` others.
        """

    def to_arrays(self) -> Arrays:
        """Views of the state, which hold until the engine next changes."""


class FrozenEngine(BaseEngine, Protocol):
    """Immutable, safe across threads, and free of training rows."""

    def predict_row(self, row: Array) -> list[float]:
        """[value], or the probabilities by class code."""


class TreeEngine(BaseEngine, Protocol):
    """What explanations need. An engine of any task but density has it, whether it learns or not."""

    @property
    def tracking(self) -> bool: ...

    def frozen(self) -> "FrozenBoosted": ...

    def without_tracker(self) -> "FrozenBoosted": ...

    def held_values(self) -> Array | None:
        """The (columns, rows) of the history. A frozen engine has none."""


class Engine(BaseEngine, Protocol):
    """Not safe across threads or against interruption: its owner guards both.

    A lone record is written to `row_buffer`, which is quicker to fill than `row`, the array of the same memory. Both
    are replaced as the engine grows, so callers read them from the engine each time and never keep them.
    """

    row: Array
    row_buffer: memoryview
    row_scores: Array  # (1, 2, outputs): the tracked and steady scores that the last `learn_row` began with
    timeline: Timeline

    @property
    def learned(self) -> int: ...

    def add_columns(self, categorical: Sequence[bool], anchors: Array | None = None) -> None:
        """`anchors` is (outputs or fewer, N_ANCHORS): the columns that are forecasts in themselves, or -1."""

    def add_class(self) -> None: ...

    def categories(self, column: int) -> Array:
        """The hashes that have bins of their own."""

    def recent_values(self, most: int) -> Array:
        """(rows, columns): the last of the records that it keeps, which must not be changed."""

    def run(self, values: Array, steps: Array) -> Scores:
        """Take steps of the dtype STEP in order, on the rows of a matrix."""

    def predict_row(self) -> list[float]: ...

    def learn_row(self, label: float, weight: float) -> bool:
        """One step that cannot be interrupted. Returns whether `on_block_end` is now due."""

    @property
    def due(self) -> bool: ...

    def on_block_end(self) -> None: ...

    @property
    def n_unripe(self) -> int:
        """Labels that have come, but would mislead if they were learned yet."""

    def flush(self) -> None:
        """Learn those, since no other label is to come."""

    def slot_bytes(self, n_columns: int, n_classes: int) -> int:
        """The memory of one waiting record, in a model of that shape."""

    def take_slots(self, slots: Array) -> Arrays:
        """Copies of these waiting records and their receipts."""

    def put_slots(self, slots: Array, taken: Mapping[str, Array]) -> None:
        """They may have been taken when the model had fewer columns or classes."""

    def drop_slots(self, first: int) -> None:
        """Let go of the slots from `first` on."""

    @property
    def sample_capacity(self) -> int: ...

    @property
    def sample_thresholds(self) -> Array:
        """The priority from which a scan refuses rows, for each of `strata.Strata`."""

    def absorb(self, values: Array, labels: Array, weights: Array, priorities: Array | None = None) -> None:
        """Offer rows to a scan, which keeps those of lowest priority."""

    def finish_scan(self, progress: Callable[[int], None] | None = None) -> Reserved:
        """Boost until ΔJ has been consistently negative. From then on the engine follows a stream."""

    def frozen(self) -> FrozenEngine: ...

    def restore(self, saved: Mapping[str, Array]) -> None:
        """Only for a new engine. Every shape and index is checked before a kernel sees it."""


class ProposalPlan(NamedTuple):
    """A policy's orders for one proposal."""

    kind: int  # which of the booster's increments makes it
    sampling: Sampling  # where the fit buffer is, and how it is sampled
    growth: Growth
    n_columns: int  # how many are searched
    handover: float = 0.0  # the share of the trees that a smooth increment is to take over


class Round(NamedTuple):
    plan: ProposalPlan
    validation: slice  # the held-out rows among these are the validation buffer
    decay: float  # of all earlier increments, if a tree is accepted
    evicted: Array  # the trees that it would replace


class Policy(Protocol):
    def start(self) -> None:
        """Set the best constant, if it is not set yet."""

    def route(self) -> Round:
        """Say which rows are now the fit buffer and which the validation buffer."""


class ModelPart(CompiledPart, Protocol):
    """The sum of the accepted increments of one kind. Trees need none, since the tracker's terms live in the forest."""

    @property
    def strengths(self) -> Array:
        """How much each column matters to it."""

    def add_rows(self, values: Array, bins: Array, begin: int, sums: Array) -> None:
        """Add to `sums`, whose first row is row `begin` of the (columns, rows) `values` and `bins`."""

    def by_field(self, values: Array, bins: Array, fields: Array, n_fields: int) -> Array:
        """Its (fields, rows, outputs) contributions, given each column's field."""

    def decay(self, keep: float) -> None:
        """Keep a share of itself, in place."""

    def scaled(self, factor: float) -> Self:
        """A copy that shares no changing array."""

    def with_columns(self, categorical: Array) -> Self: ...

    def with_class(self, n_outputs: int) -> Self: ...

    def rebinned(self, bin_edges: BinEdges, moments: Array) -> Self: ...

    def to_arrays(self) -> Arrays: ...

    def restored(self, saved: Mapping[str, Array]) -> Self:
        """The saved part, given a new one for as many columns and outputs."""


class Increment(Protocol):
    """Makes proposals of one kind, and holds the latest. Nothing in it is state: that is in the ensemble."""

    work: float  # of a proposal, in units of a tree's

    def new_parts(self, categorical: Array, n_outputs: int) -> tuple[ModelPart, ...]:
        """Where the ensemble is to keep those that are accepted."""

    def fit(self, booster: "Booster", plan: ProposalPlan) -> bool:
        """Step 3. Returns whether there was anything to fit. It may run on a second thread, and changes no model."""

    def shrink(self, booster: "Booster", turn: Round) -> Array:
        """Step 4. Returns the change of the intercept."""

    def apply(self, booster: "Booster", begin: int, sums: Array) -> None:
        """Change `sums`, of the history's rows from `begin` on, as accepting would. Two threads may call it at once."""

    def accept(self, booster: "Booster") -> None:
        """Step 6. The booster changes the intercept and the history's sums."""
