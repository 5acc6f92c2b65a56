"""The tracker's state. The tracker corrects the trees after every label, and never changes them."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine import recipe
from streamboost.engine.arrays import Arrays, aligned, padded_outputs, require, resized, restore, under, with_new_class
from streamboost.engine.binning import Binning
from streamboost.kernels.counters import Counters, as_array
from streamboost.kernels.layout import (
    BLEND,
    EXPERTS,
    FOCUS,
    INPUTS,
    LABEL_SUM,
    MAX_FOCUS,
    MAX_WINDOW,
    MEMORIES,
    N_ANCHORS,
    SIGNALS,
    SLOW,
    TERMS,
    Array,
    Forest,
    HistoryRows,
    TrackerArrays,
)
from streamboost.kernels.tracker.blend import COEFFICIENTS, HESSIAN
from streamboost.kernels.tracker.focus import refocus
from streamboost.kernels.tracker.mix import settle_stale_mix
from streamboost.options import Options


def empty_id_terms(n_outputs: int) -> Array:
    """About 400 KB, whatever the number of outputs."""
    return np.zeros((2**17 >> (2 + n_outputs).bit_length(), 2 + n_outputs), np.float32)


def first_mix() -> Array:
    mix = aligned((2 + EXPERTS, EXPERTS))
    mix[COEFFICIENTS, BLEND] = 1
    return mix


def empty_tracker(n_outputs: int) -> TrackerArrays:
    return TrackerArrays(
        focus=np.zeros(MAX_FOCUS, FOCUS),
        input_terms=aligned((INPUTS, padded_outputs(n_outputs), TERMS), np.float32),
        linear=aligned((n_outputs, 2 + INPUTS, INPUTS), np.float32),
        plane=aligned((n_outputs, 2 + INPUTS, INPUTS), np.float32),
        blend=aligned((2 + SIGNALS, SIGNALS)),
        quantised=aligned((MAX_FOCUS, 2 * MAX_WINDOW + 32), np.uint16),
        id_terms=empty_id_terms(n_outputs),
        residuals=np.zeros((MAX_WINDOW, n_outputs), np.float32),
        memories=np.zeros((n_outputs, MEMORIES)),
        mix=first_mix(),
        anchors=np.full((n_outputs, N_ANCHORS), -1),
        constant=np.zeros(n_outputs),
    )


class Tracker:
    def __init__(self, options: Options, counters: Counters) -> None:
        self.options, self.counters, self.shared = options, counters.tracker, as_array(counters)
        self.arrays = empty_tracker(1)
        self.counters.fast_scale = self.counters.faster_scale = 1.0
        self.apply_options()

    def apply_options(self) -> None:
        self.counters.tracking = bool(self.options.tracker) and self.options.recipe != "paper"
        self.counters.window = recipe.neighbour_window(self.options, len(self.arrays.memories))

    def refocus(self, binning: Binning, rows: HistoryRows) -> None:
        refocus(self.shared, binning.bin_edges, binning.stats, rows, self.arrays, np.empty(binning.capacity))

    def stale_weights(self) -> Array:
        settle_stale_mix(self.shared, mix := self.arrays.mix.copy())
        return mix[COEFFICIENTS]

    def set_label_sums(self, sums: Array, constant: Array) -> None:
        self.arrays.memories[:, LABEL_SUM], self.arrays.constant[:] = sums, constant

    def add_class(self, n_outputs: int, weight_sum: float) -> None:
        old, was_binary = self.arrays, len(self.arrays.memories) == 1
        memories = with_new_class(old.memories, 0, n_outputs)
        if was_binary:
            second = old.memories[0, LABEL_SUM]
            memories[:2, LABEL_SUM] = max(weight_sum - second, 0.0), second
        new = empty_tracker(n_outputs)
        if not was_binary:
            new.linear[:-1], new.plane[:-1] = old.linear, old.plane
        new.input_terms[:] = with_new_class(old.input_terms, 1, padded_outputs(n_outputs))
        self.arrays = old._replace(
            input_terms=new.input_terms,
            linear=new.linear,
            plane=new.plane,
            id_terms=new.id_terms,
            residuals=with_new_class(old.residuals, 1, n_outputs),
            memories=memories,
            mix=new.mix if was_binary else old.mix,
            anchors=resized(old.anchors[:0] if was_binary else old.anchors, n_outputs, fill=-1),
            constant=with_new_class(old.constant, 0, n_outputs, -np.log(2 + weight_sum)),
        )
        self.apply_options()

    def hold_back(self, noise: float) -> None:
        """Start the blend as if many records had shown it to be useless: on trained trees its first guesses harm."""
        np.fill_diagonal(self.arrays.blend[HESSIAN:], 200 * noise)

    def forget_weights(self, forest: Forest) -> None:
        """What was learned under another scale of the loss would outweigh the present for a long time."""
        arrays = self.arrays
        for array in (arrays.input_terms, arrays.linear, arrays.plane, arrays.blend, arrays.id_terms):
            array[:] = 0
        forest.leaves[..., SLOW:] = 0
        self.restart_mix()
        self.counters.squares = self.counters.curvature = self.counters.tracked = 0

    def restart_mix(self) -> None:
        self.arrays.mix[:], self.counters.usual_squares = first_mix(), 0

    def forget_labels(self) -> None:
        self.arrays.residuals[:] = self.arrays.memories[:] = 0

    def to_arrays(self) -> Arrays:
        return under("tracker", self.arrays._asdict())

    def restore(self, saved: Mapping[str, Array], n_columns: int, n_outputs: int) -> None:
        self.arrays = empty_tracker(n_outputs)
        restore(self.to_arrays(), saved)
        self.apply_options()
        require(self.arrays.anchors < n_columns, "an anchor reads no column")
        focus = self.arrays.focus
        require(self.counters.n_focus <= MAX_FOCUS, "the tracker reads too many columns")
        require((focus["column"] >= 0) & (focus["column"] < max(n_columns, 1)), "the tracker reads no column")
        require((focus["closeness"] >= 0) & (focus["closeness"] <= 1), "a distance is out of range")
