"""What is kept of each waiting record, so that its label can be taken in when it comes."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, resized, restore, under
from streamboost.features.plan import Plan
from streamboost.kernels.features.layout import DIGEST, Traces
from streamboost.kernels.layout import Array


def new_traces(plan: Plan, size: int) -> Traces:
    return Traces(
        times=np.zeros(size),
        keys=np.zeros((size, len(plan.groups)), np.uint64),
        categories=np.zeros((size, len(plan.categories)), np.uint32),
        digests=np.zeros((size, len(plan.texts) * DIGEST), np.uint32),
    )


class TraceSlots:
    """Numbered as the engine's slots are."""

    def __init__(self, plan: Plan) -> None:
        self.traces, self.used = new_traces(plan, 0), 0

    def reserve(self, used: int) -> None:
        self.used = max(self.used, used)
        if used > len(self.traces.times):
            self.traces = Traces._make(resized(array, used + used // 4) for array in self.traces)

    def keep(self, slots: Array) -> None:
        self.reserve(int(slots.max(initial=-1)) + 1)
        self.traces, self.used = Traces._make(array[slots] for array in self.traces), len(slots)

    def take_slots(self, slots: Array) -> Arrays:
        self.reserve(int(slots.max()) + 1)
        return {name: array[slots] for name, array in self.traces._asdict().items() if array.size}

    def put_slots(self, slots: Array, taken: Mapping[str, Array]) -> None:
        """What the plan has gained since they were taken is zero."""
        self.reserve(int(slots.max()) + 1)
        for name, array in self.traces._asdict().items():
            array[slots] = 0
            if name in taken:
                array[slots] = taken[name] if array.ndim == 1 else resized(taken[name], array.shape[1], 1)

    def drop_slots(self, first: int) -> None:
        self.used = min(self.used, first)
        if len(self.traces.times) > 2 * first:
            self.traces = Traces._make(array[:first].copy() for array in self.traces)
        for array in self.traces:
            array[first:] = 0

    def widen(self, plan: Plan) -> None:
        pairs = zip(self.traces[1:], new_traces(plan, 0)[1:], strict=True)
        wide = (old if old.shape[1] == new.shape[1] else resized(old, new.shape[1], 1) for old, new in pairs)
        self.traces = Traces(self.traces.times, *wide)

    def to_arrays(self) -> Arrays:
        return under("waiting", {name: array[: self.used] for name, array in self.traces._asdict().items()})

    def restore(self, saved: Mapping[str, Array], plan: Plan) -> None:
        self.used = length_of(saved, "waiting.times", 1)
        require(length_of(saved, "waiting.digests", 2, 1) == len(plan.texts) * DIGEST, "the waiting texts do not fit")
        require(length_of(saved, "waiting.digests", 2) == self.used, "the waiting texts do not fit")
        self.traces = new_traces(plan, self.used)
        restore(self.to_arrays(), saved)
