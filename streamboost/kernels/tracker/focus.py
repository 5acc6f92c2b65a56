"""Choosing the few columns that the tracker reads."""

from streamboost.kernels.binning import CENTRE, SPREAD
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import (
    INPUTS,
    MAX_BINS,
    MAX_FOCUS,
    RELATIVE,
    TERMS,
    Array,
    BinEdges,
    ColumnStats,
    HistoryRows,
    TrackerArrays,
)
from streamboost.kernels.tracker.blend import COEFFICIENTS, HESSIAN, SLOPES
from streamboost.kernels.tracker.linear import FIRST_COLUMN
from streamboost.kernels.tracker.neighbours import quantise, store_quantised


@helper
def clear_place(tracker: TrackerArrays, place: int) -> None:
    at = FIRST_COLUMN + place
    for k in range(len(tracker.linear)):
        for term in range(TERMS):
            tracker.input_terms[at, k, term] = 0
        for model in (tracker.linear[k], tracker.plane[k]):
            model[COEFFICIENTS, at] = model[SLOPES, at] = 0
            for other in range(INPUTS):
                model[HESSIAN + at, other] = model[HESSIAN + other, at] = 0


@helper
def fill_places(tracker: TrackerArrays, first: int, last: int, merits: Array) -> int:
    """Give some places to the columns of most merit. A holder yields only to one far better. Returns the first free."""
    focus, free = tracker.focus, first
    while free < last and focus[free].taken:
        free += 1
    for _ in range(first, last):
        weakest, best = first, -1
        for place in range(first, free):
            weakest = place if merits[focus[place].column] < merits[focus[weakest].column] else weakest
        bar = 3 * max(merits[focus[weakest].column], 0.0) if free == last else -1.0
        for column in range(len(merits)):
            if merits[column] > bar:
                held = False
                for place in range(first, free):
                    held |= focus[place].column == column
                if not held:
                    best, bar = column, merits[column]
        if best < 0:
            break
        place, free = (weakest, free) if free == last else (free, free + 1)
        focus[place].column, focus[place].taken, focus[place].scale = best, True, 0.0
        clear_place(tracker, place)
    return free


@kernel
def refocus(
    shared: Array, bin_edges: BinEdges, stats: ColumnStats, rows: HistoryRows, tracker: TrackerArrays, merits: Array
) -> None:
    """Point the tracker at the columns that have gained most of late."""
    counters, moments, top = shared[0], stats.moments, 1e-9
    history = counters.history
    for column in range(len(merits)):
        merits[column] = stats.importance[column] if stats.usable[column] else -1.0
        top = max(top, merits[column])
    counters.tracker.n_focus = fill_places(tracker, RELATIVE, MAX_FOCUS, merits)
    for column in range(len(merits)):
        merits[column] = -1.0 if bin_edges.categorical[column] else merits[column]
    fill_places(tracker, 0, RELATIVE, merits)
    for place in range(counters.tracker.n_focus):
        entry = tracker.focus[place]
        if entry.taken and (place >= RELATIVE or entry.scale == 0):
            spread = moments[entry.column, SPREAD]
            entry.centre = moments[entry.column, CENTRE]
            entry.scale = 1 / spread if spread > 1e-150 and not bin_edges.categorical[entry.column] else 0.0
            entry.categorical, share = (
                bin_edges.categorical[entry.column],
                (stats.importance[entry.column] + 1e-9) / top,
            )
            n_bins = 0
            for found in range(MAX_BINS):
                n_bins += stats.occupied[entry.column, found]
            entry.varied = n_bins > 4 or entry.categorical
            entry.closeness = min(share, 1.0) ** 0.6 if share > 0.02 else 0.0
            for age in range(1, (place >= RELATIVE) * min(counters.tracker.window, history.kept) + 1):
                value, found = rows.values[entry.column, history.end - age], rows.bins[entry.column, history.end - age]
                store_quantised(tracker, place, history.learned - age, quantise(entry, value, found))


@helper
def follow_columns(focus: Array, inputs: Array) -> None:
    """The first places read how far a column is from its recent values, so their centres and scales move."""
    for place in range(RELATIVE):
        entry, standard = focus[place], inputs[FIRST_COLUMN + place]
        if entry.scale > 0 and standard != 0:
            entry.centre += 0.04 * standard / entry.scale
            entry.scale = min(entry.scale * (1 + 0.005 * (0.5 - abs(standard))), 1e150)
