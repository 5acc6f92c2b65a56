"""Which fields moved during a run, and when: by the measure that a live run gives to Prometheus."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamboost.encoding.values import CATEGORY, NUMBER
from streamboost.model.model import Model
from streamboost.model.shift import MIN_HISTORY, MOVED, WINDOW, Band

USUAL_SHARE = 0.25  # of the run: its beginning, which the rest is compared with
N_WINDOWS, N_POINTS = 40, 20  # that are tested, and may overlap; that are drawn


class Move(NamedTuple):
    field: str
    shift: float  # the greatest share of a window's records that lay outside the usual band
    onset: np.ndarray  # the first and last record of the first window that had moved
    records: np.ndarray  # (points, 2): where each begins and ends
    measure: str  # what the lines show
    lines: np.ndarray  # (1, points) shares, or (3, points) quantiles


def moved_fields(model: Model) -> list[Move] | None:
    """The greatest move first. None if the model keeps too few records to tell."""
    numbers, values = model.scorecard.sample.records()
    if len(numbers) < MIN_HISTORY + WINDOW:
        return None
    return sorted(_moves(model, numbers, values), key=lambda move: -move.shift)


def _moves(model: Model, numbers: np.ndarray, values: np.ndarray) -> Iterator[Move]:
    size, plan = len(numbers), model.features.plan
    n_usual = max(int(USUAL_SHARE * size), MIN_HISTORY)
    ends = np.linspace(n_usual + WINDOW // 4, size, N_WINDOWS).astype(int)
    points = np.linspace(0, size - 1, size // N_POINTS * N_POINTS).astype(int).reshape(N_POINTS, -1)
    for name, ((_, field_type, column), *_) in model.encoder.schema.fields.items():
        if column >= values.shape[1] or name == plan.time:
            continue
        series, is_category = values[:, column], field_type is CATEGORY
        # Times always move, and so do ids.
        has_values = (is_category or field_type is NUMBER) and column not in plan.withheld
        band = Band.of(series[:n_usual], is_category, has_values=has_values)
        shifts = [band.shift(series[end - WINDOW : end]) for end in ends]
        kind = max(("values", "missing"), key=lambda kind: max(each[kind] for each in shifts))
        if (sizes := np.array([each[kind] for each in shifts])).max() > MOVED:
            drawn = "share missing", np.isnan(series[points]).mean(axis=1)[None]
            drawn = _lines(model, column, series[points], is_category) if kind == "values" else drawn
            onset = numbers[ends[(sizes > MOVED).argmax()] - np.array([WINDOW, 1])]
            yield Move(name, float(sizes.max()), onset, numbers[points[:, [0, -1]]], *drawn)


def _lines(model: Model, column: int, windows: np.ndarray, is_category: bool) -> tuple[str, np.ndarray]:
    """Quantiles of numbers. Of categories, or a few numbers, the share of the one that changed most."""
    found, known = np.unique(windows[np.isfinite(windows)]), [each[np.isfinite(each)] for each in windows]
    if not is_category and len(found) > 4:
        quantiles = [np.quantile(each, [0.5, 0.1, 0.9]) if len(each) else [np.nan] * 3 for each in known]
        return "median", np.array(quantiles).T
    shares = (
        np.array([np.bincount(found.searchsorted(each), minlength=len(found)) for each in known]) / windows.shape[1]
    )
    at = np.abs(shares - shares[: int(USUAL_SHARE * N_POINTS)].mean(axis=0)).max(axis=0).argmax()
    names = model.encoder.category_names(column) if is_category else {}
    names = {float(np.float32(value)): name for value, name in names.items()}  # as the sample holds them
    name = names.get(float(found[at]), "one value" if is_category else f"{found[at]:g}")
    return f"share of {name}", shares[None, :, at]
