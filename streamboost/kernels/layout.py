"""The arrays that kernels share, with their shapes. Arrays may have spare columns, rows and trees at their ends."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

MAX_BINS = 256
MISSING_BIN, OTHER_BIN = 0, 1  # the second holds the categories that have no bin of their own
MAX_LEAVES = 128
CHUNK = 256  # rows that go down a tree together
GROUP = 8  # columns whose splits are searched together

MISSING_LEFT, MISSING_RIGHT, CATEGORY_SET = 0, 1, 2
# Split j divides `leaf`: what goes left stays there, and what goes right becomes leaf j + 1.
# `left` and `right` give the same tree as links: a split's number, or MAX_LEAVES plus a leaf's.
SPLIT = np.dtype(
    {"names": ["column", "cut", "kind", "leaf", "left", "right", "depth"], "formats": ["u2"] + 6 * ["u1"]},
)

# What a leaf holds for each output: the gated value, then the tracker's terms.
VALUE, SLOW, FAST, FASTER, TERMS = 0, 1, 2, 3, 4

PREDICT, LEARN, HOLD, RELEASE = 0, 1, 2, 3
REPORT = 0.0  # the weight of a RELEASE that only tells the features of a label. Its record goes on waiting
# `time` is the join's clock, or 0 if it has none. The `slot` of a PREDICT is how many rows of its call came before it.
STEP = np.dtype([("action", "i8"), ("row", "i8"), ("slot", "i8"), ("time", "f8"), ("label", "f8"), ("weight", "f8")])

# Labels of a class that comes too soon are held back. See `engine/ripening.py`.
NOT_HOLDING, UNDECIDED = -2, -1  # in place of the slowest class
TICK = 64  # labels between two looks for those that are ripe

# A receipt holds, for each output, the tracker's signals, the labels learned by then (0 in the warm-up), and six
# scores. The first output's also has the record's number among those that have waited, and its time.
SIGNALS = 16
(
    FAST_TERM,
    FASTER_TERM,
    SLOW_TERM,
    LINEAR,
    LAST_LABEL,
    LAST_LABEL_LINKED,
    SECOND_OPINION,  # the label before last, or for classes the nearest labels on the scale of scores
    LAST_RESIDUAL,
    ID_TERMS,
    SLOW_MEAN_RESIDUAL,
    FAST_MEAN_RESIDUAL,
    NEAR_LABELS,
    NEAREST_LABELS,
    NEAR_LABELS_LINKED,
    NEAR_RESIDUALS,
    NEAREST_RESIDUALS,
) = range(SIGNALS)
INFORMED, TREES_SCORE, STEADY_SCORE, TRACKED_SCORE, BLENDED_SCORE, CONSTANT_SCORE = range(SIGNALS, SIGNALS + 6)
PLANE_SCORE, NUMBER, SINCE, RECEIPT = range(CONSTANT_SCORE + 1, CONSTANT_SCORE + 5)

# The experts of the mix. A frozen predictor has those from STEADY on. Anchors are columns that forecast the label.
EXPERTS = 16
BLEND, REPEAT, PLANE, STEADY, TREES, CONSTANT, FIRST_ANCHOR = range(7)
OFFSET = EXPERTS - 1  # no expert, but a free term
N_ANCHORS = OFFSET - FIRST_ANCHOR


class OneOutput(NamedTuple):
    """Marks an argument that picks the narrow form of a kernel."""

    unused: int = 0


class ManyOutputs(NamedTuple):
    """Marks an argument that picks the wide form of a kernel."""

    unused: int = 0


Outputs: TypeAlias = OneOutput | ManyOutputs


class BinEdges(NamedTuple):
    """How values become bins.

    A number's bin is 1 plus the count of edges below it. A category's is 2 plus the place of its hash among the edges.
    """

    edges: Array  # (columns, MAX_BINS) float64, rising, padded with inf
    categorical: Array  # (columns,) bool


class ColumnStats(NamedTuple):
    """What the latest sample and trees have shown about each column."""

    occupied: Array  # (columns, MAX_BINS) bool: the bins in use
    moments: Array  # (columns, 2) float64: the centre and spread of the values
    usable: Array  # (columns,) bool: it has bins that a tree could split
    n_changes: Array  # (columns,) int64: changes of value since a sample in which it had none, or else -1
    importance: Array  # (columns,) float64: recent gain


class Forest(NamedTuple):
    splits: Array  # (trees, MAX_LEAVES) SPLIT
    sets: Array  # (trees, MAX_LEAVES, 32) uint8: for a CATEGORY_SET, a bit for each bin that goes right
    n_leaves: Array  # (trees,) int64
    leaves: Array  # (trees, MAX_LEAVES, outputs or a few more, TERMS or 1) float32
    cover: Array  # (trees, MAX_LEAVES) float32: the weight of the rows that each leaf was fitted on
    gains: Array  # (trees, MAX_LEAVES) float32: each split's gain, in units of the noise
    intercept: Array  # (outputs,) float64


class HistoryRows(NamedTuple):
    """Labelled records. A row's score F is the intercept plus its `sums`."""

    values: Array  # (columns, rows) float64
    bins: Array  # (columns, rows) uint8
    labels: Array  # (rows,) float64, less the level at the time
    weights: Array  # (rows,) float64
    sums: Array  # (rows, outputs) float32: the total of the row's leaves
    delays: Array  # (rows,) float32: how long the label took by the join's clock, or 0
    held_out: Array  # (rows,) bool: routed to the validation buffer


class FitSample(NamedTuple):
    """The rows that a proposal is fitted on."""

    rows: Array  # (size,) uint32
    weights: Array  # (size,) float32
    gradients: Array  # (candidate rows * outputs,) float32; the drawn rows' end up first, weighted
    hessians: Array  # the same
    magnitudes: Array  # (candidate rows,) float32
    means: Array  # (CHUNK * outputs,) float64


class SplitSearch(NamedTuple):
    """The sample as the split search sees it: a few columns, in a few coarse bins."""

    columns: Array  # (chosen,) int64
    keys: Array  # (all columns,) float64: scratch
    coarse: Array  # (chosen, MAX_BINS) uint8: each bin's coarse bin
    penalties: Array  # (chosen, padded to GROUP) float32: gain that a column shows at the root by chance
    leading: Array  # (chosen,) int64: the channel that ranks a column's categories, or -1 for numbers
    has_missing: Array  # (chosen, padded to GROUP) bool
    binned: Array  # (size, chosen padded to GROUP) uint8
    channels: Array  # (size, 2 or 8) float32: the gradient or a sketch of it, then the Hessian
    tallies: Array  # (4, MAX_BINS) float32: scratch


GROWING = np.dtype(
    [(name, "i8") for name in ("begin", "end", "depth", "parent", "column", "cut", "kind")] + [("gain", "f8")]
)


class Grower(NamedTuple):
    leaves: Array  # (MAX_LEAVES,) GROWING: a leaf's range in `order`, and its best split
    sides: Array  # (MAX_LEAVES, MAX_BINS) uint8: 1 for each coarse bin that a leaf's best set sends right
    order: Array  # (2, size) uint32: the sample's rows by leaf, and scratch
    histograms: Array  # (leaves, groups, coarse bins, GROUP, channels) float32
    totals: Array  # (2 * MAX_LEAVES, 4, outputs) float64: see `grower.shrink_values`


BUCKET, N_BUCKETS = 32, 8192  # the alarm keeps its losses by the bucket
MAX_WINDOW = 2048  # records searched for neighbours
INPUTS = 32  # of the tracker's linear model: a constant, the trees, and the columns in focus
MAX_FOCUS, RELATIVE = INPUTS - 2, 4

WARM_UP = 8  # labels that a regression waits for, to know their scale
PROBATION = 96  # until so many, it looks back after each WARM_UP more, in case some of the first were wild

FOCUS = np.dtype(
    [
        ("column", "i8"),
        ("centre", "f8"),
        ("scale", "f8"),
        ("closeness", "f8"),
        ("taken", "?"),
        ("categorical", "?"),
        ("varied", "?"),
    ]
)
LABEL_SUM, LAST, SLOW_MEAN, FAST_MEAN, MEMORIES = 0, 1, 2, 3, 4


class TrackerArrays(NamedTuple):
    focus: Array  # (MAX_FOCUS,) FOCUS: the most useful columns
    input_terms: Array  # (INPUTS, outputs as in the leaves, TERMS) float32
    linear: Array  # (outputs, 2 + INPUTS, INPUTS) float32: see `linear`
    plane: Array  # the same
    blend: Array  # (2 + SIGNALS, SIGNALS) float64: see `blend`
    quantised: Array  # (MAX_FOCUS, 2 * MAX_WINDOW and a little more) uint16: see `neighbours`
    id_terms: Array  # (a power of two, 2 + outputs) float32: see `terms`
    residuals: Array  # (MAX_WINDOW, outputs) float32: a ring of the steady score's residuals
    memories: Array  # (outputs, MEMORIES) float64
    mix: Array  # (2 + EXPERTS, EXPERTS) float64: see `mix`
    anchors: Array  # (outputs, N_ANCHORS) int64: columns, or -1
    constant: Array  # (outputs,) float64: the best constant for all labels so far, above the level


class WaitingRecords(NamedTuple):
    """Records that have been predicted and have no label yet."""

    values: Array  # (slots, columns) float64
    receipts: Array  # (slots, outputs, RECEIPT) float64


class Scratch(NamedTuple):
    """For the record in hand. Nothing here is state."""

    bins: Array  # (columns, CHUNK) uint8
    found: Array  # (trees, CHUNK and a little more) uint8: the chunk's leaves
    reached: Array  # (2, trees) uint32: the record's leaves
    terms: Array  # (2, outputs as in the leaves, TERMS) float32: the record's totals, and its steps
    inputs: Array  # (INPUTS,) float32
    entries: Array  # (INPUTS, 2) uint32: its places and tags among the id terms
    id_total: Array  # (outputs,) float64: their total
    quantised: Array  # (MAX_FOCUS,) uint16: see `neighbours`
    buckets: Array  # (256,) uint16
    means: Array  # (4 * outputs,) float64
    receipt: Array  # (outputs, RECEIPT) float64
    gaps: Array  # (outputs, EXPERTS) float64
    previous: Array  # (1 + columns,) float64: 1 if all this still describes a record, then that record
