"""Choosing the few columns that the tracker reads."""

from streamboost.kernels.bins import BIN_SPREAD, CENTRE, SPREAD
from streamboost.kernels.blend import FIRST_COLUMN
from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import INPUTS, TERMS, Array, Tracker
from streamboost.kernels.newton import COEFFICIENTS, HESSIAN, SLOPES


@helper
def clear_place(tracker: Tracker, place: int) -> None:
    at = FIRST_COLUMN + place
    for k in range(len(tracker.linear)):
        for term in range(TERMS):
            tracker.input_terms[at, k, term] = 0
        tracker.linear[k, COEFFICIENTS, at] = tracker.linear[k, SLOPES, at] = 0
        for other in range(INPUTS):
            tracker.linear[k, HESSIAN + at, other] = tracker.linear[k, HESSIAN + other, at] = 0


@kernel
def refocus(clocks: Array, categorical: Array, moments: Array, importance: Array, tracker: Tracker) -> None:
    """Fill the places with the columns that have gained most of late. A holder yields only to one far better."""
    clock, focus = clocks[0], tracker.focus
    for _ in range(len(focus)):
        weakest, best = 0, -1
        for place in range(clock.n_focus):
            weakest = place if importance[focus[place].column] < importance[focus[weakest].column] else weakest
        full = clock.n_focus == len(focus)
        bar = 3 * importance[focus[weakest].column] if full else -1.0
        for column in range(clock.n_columns):
            if importance[column] > bar and moments[column, BIN_SPREAD] > 0:
                held = False
                for place in range(clock.n_focus):
                    held |= focus[place].column == column
                if not held:
                    best, bar = column, importance[column]
        if best < 0:
            break
        place = weakest if full else clock.n_focus
        focus[place].column, clock.n_focus = best, clock.n_focus + (not full)
        clear_place(tracker, place)

    top = 1e-9
    for place in range(clock.n_focus):
        top = max(top, importance[focus[place].column])
    for place in range(clock.n_focus):
        entry = focus[place]
        centre, spread, bin_spread = (
            moments[entry.column, CENTRE],
            moments[entry.column, SPREAD],
            moments[entry.column, BIN_SPREAD],
        )
        entry.centre, entry.scale = centre, 1 / spread if spread > 1e-300 and not categorical[entry.column] else 0.0
        share = (importance[entry.column] + 1e-9) / top
        entry.closeness = share ** clock.k[14] / bin_spread if share > clock.k[19] and bin_spread > 0 else 0.0
