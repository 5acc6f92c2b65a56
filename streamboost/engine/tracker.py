"""The tracker's state. The tracker corrects the trees after every label, and never changes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamboost.engine.arrays import Arrays, padded_outputs, require, resized, restore, with_new_class
from streamboost.kernels.layout import (
    BUCKET,
    FOCUS,
    INPUTS,
    LABEL_SUM,
    MAX_FOCUS,
    MAX_WINDOW,
    MEMORIES,
    N_BUCKETS,
    SIGNALS,
    SLOW,
    TERMS,
    Array,
    Forest,
    Tracker,
)
from streamboost.kernels.newton import HESSIAN


def empty_identities(n_outputs: int) -> Array:
    """About 400 KB, whatever the number of outputs."""
    return np.zeros((2**17 >> (2 + n_outputs).bit_length(), 2 + n_outputs), np.float32)


class Tracking:
    def __init__(self, clock: Any, n_outputs: int = 1) -> None:
        self.clock = clock
        self.tracker = Tracker(
            focus=np.zeros(MAX_FOCUS, FOCUS),
            input_terms=np.zeros((INPUTS, padded_outputs(n_outputs), TERMS), np.float32),
            linear=np.zeros((n_outputs, 2 + INPUTS, INPUTS), np.float32),
            blend=np.zeros((2 + SIGNALS, SIGNALS)),
            marks=np.zeros((MAX_FOCUS, 2 * MAX_WINDOW + 32), np.uint16),
            identities=empty_identities(n_outputs),
            residuals=np.zeros((MAX_WINDOW, n_outputs), np.float32),
            memories=np.zeros((n_outputs, MEMORIES)),
            losses=np.zeros((N_BUCKETS, 2)),
        )

    def add_class(self, n_outputs: int) -> None:
        old, was_binary = self.tracker, len(self.tracker.memories) == 1
        memories = with_new_class(old.memories, 0, n_outputs)
        if was_binary:
            second = old.memories[0, LABEL_SUM]
            memories[:2, LABEL_SUM] = max(self.clock.weight_sum - second, 0.0), second
        self.tracker = old._replace(
            input_terms=with_new_class(old.input_terms, 1, padded_outputs(n_outputs)),
            linear=resized(old.linear[:0] if was_binary else old.linear, n_outputs),
            identities=empty_identities(n_outputs),
            residuals=with_new_class(old.residuals, 1, n_outputs),
            memories=memories,
        )

    def hold_back(self, noise: float) -> None:
        """Start the blend as if many records had shown it to be useless: on trained trees its first guesses harm."""
        np.fill_diagonal(self.tracker.blend[HESSIAN:], 200 * noise)

    def forget(self, forest: Forest) -> None:
        """What was learned under another scale of the loss would outweigh the present for a long time."""
        tracker = self.tracker
        for array in (
            tracker.input_terms,
            tracker.linear,
            tracker.blend,
            tracker.identities,
            forest.leaves[..., SLOW:],
        ):
            array[:] = 0
        self.clock.squares = self.clock.curvature = self.clock.tracked = 0

    def to_arrays(self) -> Arrays:
        views = self.tracker._replace(losses=self.tracker.losses[: self.clock.watched // BUCKET + 1])
        return {f"tracker.{name}": array for name, array in views._asdict().items()}

    def restore(self, saved: Mapping[str, Array]) -> None:
        restore(self.to_arrays(), saved)
        require(self.clock.n_focus <= MAX_FOCUS, "the tracker reads too many columns")
        focus = self.tracker.focus
        require(
            (focus["column"] >= 0) & (focus["column"] < max(self.clock.n_columns, 1)), "the tracker reads no column"
        )
        require((focus["closeness"] >= 0) & (focus["closeness"] <= 1), "a distance is out of range")
