"""The scalars that kernels and Python share, as a record for each part of the engine.

Kernels only advance them, record by record. In Python, each is changed by the class that its docstring names.
"""

import ctypes
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from streamboost.kernels.layout import Array

if TYPE_CHECKING:
    Scalars = object  # a structure would let any attribute pass
else:
    Scalars = ctypes.Structure  # many times quicker to reach than a NumPy record

Shared = TypeVar("Shared")


def shared(kind: type[Shared]) -> type[Shared]:
    """Give each annotation eight bytes, or a record of its own."""
    scalars = {int: ctypes.c_int64, float: ctypes.c_double}
    kind._fields_ = [(name, scalars.get(each, each)) for name, each in kind.__annotations__.items()]  # type: ignore[attr-defined]
    return kind


@shared
class HistoryCounters(Scalars):
    """Owned by `History`."""

    learned: int
    weight_sum: float
    n_columns: int
    end: int  # rows in use
    kept: int  # the last of them, whose bins and sums are up to date
    n_squashed: int  # the first of those, which each stand for many
    n_duplicates: int  # copies of one record in a row


@shared
class EnsembleCounters(Scalars):
    """Owned by `Ensemble`."""

    n_trees: int
    n_others: int  # accepted increments that are not trees
    rank: int  # of the next tree


@shared
class StreamCounters(Scalars):
    """Owned by `StreamPolicy`."""

    seed: int
    validation_fraction: float
    horizon: int  # the last rows of the history, since the last alarm
    fresh: int  # the last of those, which may be in the validation buffer
    inherited: int  # further rows that the trees rest on, since they came from a snapshot
    block_size: int
    block_left: int
    block_lag: float  # the labels' delay when the block opened
    lagging: int  # this block's tree is fitted on the rows before the block
    due: int  # the per-record loop must stop, for `on_block_end`
    activated: int  # a column has begun to vary
    until_rebin: int
    until_offer: int  # of a snapshot
    recent_gain: float  # a running mean of ΔJ in standard errors


@shared
class DriftCounters(Scalars):
    """Owned by `DriftAlarm`."""

    alarming: int
    alarm: int  # the window of records that has raised an alarm, or 0
    monitored: int  # records whose loss it has seen
    autocorrelation: float  # how much it adds to the variance of a mean loss, as a share
    spells: float  # the same over windows as long as the labels' delay


@shared
class LabelCounters(Scalars):
    """Owned by `Level`."""

    classifies: int
    translates: int
    level: float  # beneath the trees, in a regression
    slope: float
    centre: float  # the labels' running mean above the level
    spread: float  # their variance
    peak: float  # their largest recent distance from the centre
    wild_label: float  # the last one
    n_wild: int  # wild labels in a row
    n_agreeing: int  # the last of them that are close together
    wild_runs: float  # recent runs of wild labels
    wild_size: float  # a running mean of the logarithm of their distance
    shift: float  # of the live forecast, while a new level is in doubt


@shared
class TrackerCounters(Scalars):
    """Owned by `Tracker`."""

    tracking: int
    window: int  # records searched for neighbours
    tracked: int  # records that it has seen
    n_focus: int
    resting: int  # a bit for each part: see `tracker.resting`
    last_label: float
    earlier_label: float
    squares: float  # running means of the blend's squared gradient and Hessian
    curvature: float
    usual_squares: float  # a far slower mean of the first
    fast_scale: float  # the fast terms are stored divided by these, so that forgetting costs nothing
    faster_scale: float


@shared
class SlotCounters(Scalars):
    """Owned by `Slots`."""

    informed_from: int  # receipts from when fewer labels had been learned are discarded
    held: int  # records that have waited
    unheard: int  # the last of them, which have come since the last label
    burst: float  # a running mean of those, when a label ends them
    lag: float  # a running mean of how many records come between one and its label


@shared
class RipeningCounters(Scalars):
    """Owned by `Ripening`."""

    slowest: int  # the class whose labels are not held, or NOT_HOLDING or UNDECIDED
    has_held: int  # a slowest class has been found, now or before
    n_unripe: int
    size: int  # slots in use, some by labels that have since been learned
    n_dated: int  # the first of them, whose time of ripening is known
    until_tick: int
    next_review: int  # a count of learned records
    releasing: int  # the steps in hand are the ripe labels themselves
    now: float


@shared
class Counters(Scalars):
    """All in one block of memory, because each further array would slow every call of the per-record loop."""

    history: HistoryCounters
    ensemble: EnsembleCounters
    stream: StreamCounters
    drift: DriftCounters
    labels: LabelCounters
    tracker: TrackerCounters
    slots: SlotCounters
    ripening: RipeningCounters


COUNTERS = np.dtype(Counters)


def as_array(counters: Counters) -> Array:
    """The same memory, as kernels take it."""
    return np.frombuffer(counters, COUNTERS)  # type: ignore[call-overload]
