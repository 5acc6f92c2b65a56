"""What an engine of format 1 lacks, so that it is read by the same code as a new one."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, resized
from streamboost.engine.tracker import empty_tracker
from streamboost.kernels.layout import (
    BLEND,
    BLENDED_SCORE,
    CONSTANT_SCORE,
    PLANE_SCORE,
    RECEIPT,
    REPEAT,
    STEADY_SCORE,
    TRACKED_SCORE,
    Array,
)
from streamboost.kernels.tracker.blend import COEFFICIENTS


def is_format_1(saved: Mapping[str, Array]) -> bool:
    return "clock.lead" in saved


def upgraded(saved: Mapping[str, Array], blank_counters: Arrays) -> Arrays:
    """It had no mix, but repeated the last label while that had the `lead` over its blend."""
    tracker = empty_tracker(max(length_of(saved, "waiting.receipts", 3, 1), 1))
    require(saved["clock.lead"].shape == (1,) and saved["waiting.receipts"].dtype == float, "it is not of format 1")
    if saved["clock.lead"][0] < 0:
        tracker.mix[COEFFICIENTS, [BLEND, REPEAT]] = 0, 1
    receipts = resized(saved["waiting.receipts"], RECEIPT, 2)
    receipts[..., [BLENDED_SCORE, CONSTANT_SCORE, PLANE_SCORE]] = receipts[
        ..., [TRACKED_SCORE, STEADY_SCORE, STEADY_SCORE]
    ]
    new = {f"tracker.{name}": getattr(tracker, name) for name in ("plane", "mix", "anchors", "constant")}
    new["history.delays"] = np.zeros(length_of(saved, "history.labels", 1), np.float32)
    return {**blank_counters, **saved, **new, "waiting.receipts": receipts}
