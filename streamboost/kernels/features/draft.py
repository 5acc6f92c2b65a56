"""Copies some records' entries to another table, where steps can count those records without changing the model."""

from streamboost.kernels.features.layout import FeatureState, Strings, Table
from streamboost.kernels.features.steps import key_of, write_trace
from streamboost.kernels.features.table import find, insert
from streamboost.kernels.jit import kernel
from streamboost.kernels.layout import Array


@kernel
def copy_entries(state: FeatureState, source: Table, raw: Array, strings: Strings) -> None:
    """Those that the state's table lacks. Stops early if that table should grow."""
    counters, traces = state.counters[0], state.in_hand
    for row in range(len(raw)):
        write_trace(state, raw[row], strings, row, traces, 0)
        if traces.times[0] != traces.times[0]:
            traces.times[0] = counters.now
        for number in range(len(state.groups)):
            key = key_of(state, traces, 0, number)
            place = find(source, key) if key and find(state.table, key) < 0 else -1
            if place >= 0:
                state.table.entries[insert(counters, state.table, key)] = source.entries[place]
            if counters.crowded:
                return
