"""How far the latest records, and their predictions, have moved from those that a model learned on. No label is needed.

A window slides over the model's history. At each of a few cuts in a field's values, it finds the least and the
greatest share of values below it. A shift is the share by which the latest window lies outside that band:

    cut                  12    30    95
    band               .2-.3 .5-.6 .9-1
    latest window        0     0    .1     the shift is .8, since the amounts are now in cents

So a field that has always swung, such as the hour, may go on swinging. The cuts come from the older half of the
history, so the band of a field that keeps rising, such as a serial number, covers what lies beyond them.
"""

import logging
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypedDict, cast

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import Records
from streamboost.encoding.values import CATEGORY, quoted
from streamboost.engine.protocols import BaseEngine, Engine
from streamboost.model.base_model import BaseModel

if TYPE_CHECKING:
    from streamboost.model.model import Model
    from streamboost.model.predictor import Predictor

log = logging.getLogger("streamboost")

WINDOW, STRIDE, MIN_HISTORY = 500, 25, 1000  # in records
RUN, MAX_RUNS = 2000, 12  # a longer history is sampled in runs of consecutive records
MIN_VALUES = 100  # in a window, to say anything of them
N_CUTS, MAX_SERIES = 16, 16
IMPORTANT = 0.02  # a field's share of the importances
MOVED = 0.1  # the shift that is logged, and at which the alert rules fire
SLACK = 0.25  # of the predictions' spread. Their values come in clumps, which a little more learning moves past a cut
NAMES_A_CALENDAR_PART = re.compile(r"minute|hour|hr\b|day|dow|week|month|mnth|quarter|season|year|period", re.I)
MAX_CALENDAR_VALUES = 60
MIN_PROBABILITY_SLACK = 0.02
RENEWAL_LABELS, RENEWAL_SECONDS, MAX_OVERDUE = 10_000, 300.0, 10


class Band(msgspec.Struct, array_like=True):
    """What windows of one series have been like."""

    missing: tuple[float, float]  # the least and the greatest share
    cuts: list[tuple[float, float, float]] = []  # each with the least and the greatest share up to it
    ranked: bool = False  # the cuts are categories, commonest first, and a share includes those before

    @classmethod
    def of(cls, series: np.ndarray, ranked: bool = False, slack: float = 0.0, has_values: bool = True) -> "Band":
        n_values = _in_windows(series[:, None] == series[:, None])
        band = cls((1 - int(n_values.max()) / WINDOW, 1 - int(n_values.min()) / WINDOW), [], ranked)
        if not (has_values and (filled := n_values[:, 0] >= MIN_VALUES).sum() > WINDOW // STRIDE):
            return band
        older = np.nan_to_num(np.array_split(series[series == series], 2)[0])
        if ranked:
            values, counts = np.unique(older, return_counts=True)
            cuts = values[np.argsort(-counts, kind="stable")[:N_CUTS]]
        else:
            cuts = np.unique(np.quantile(older, np.linspace(0, 1, N_CUTS), method="nearest"))
            cuts = np.nan_to_num([np.nextafter(cuts[0] - slack, -np.inf), *cuts, *[cuts[-1] + slack] * bool(slack)])
        shares = [band._counts(series, cuts + each)[filled] / n_values[filled] for each in sorted({-slack, slack})]
        band.cuts = list(zip(cuts.tolist(), shares[0].min(0).tolist(), shares[-1].max(0).tolist(), strict=True))
        return band

    def _counts(self, series: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """(windows, cuts)"""
        return (
            _in_windows(series[:, None] == cuts).cumsum(axis=1) if self.ranked else _in_windows(series[:, None] <= cuts)
        )

    def shift(self, window: np.ndarray) -> dict[str, float]:
        """Of the values and of the missing rate, each from 0 to 1, and less what sampling could explain."""
        n_values, of_values = int(np.count_nonzero(window == window)), 0.0
        if self.cuts and n_values >= MIN_VALUES:
            cuts, low, high = np.array(self.cuts).T
            of_values = _beyond(self._counts(window, cuts) / n_values, low, high, n_values)
        return {"values": of_values, "missing": _beyond(1 - n_values / WINDOW, *self.missing, WINDOW)}


def _in_windows(flags: np.ndarray) -> np.ndarray:
    """From (records, tests) to the (windows, tests) counts of those that are true."""
    by_stride = flags[len(flags) % STRIDE :].reshape(-1, STRIDE, flags.shape[1]).sum(axis=1, dtype=np.uint8)
    return sliding_window_view(by_stride, WINDOW // STRIDE, axis=0).sum(axis=-1, dtype=np.int64)


def _beyond(shares: np.ndarray | float, low: np.ndarray | float, high: np.ndarray | float, count: int) -> float:
    """A share of `count` values has a standard error of at most half of 1/√count."""
    return max(0.0, float(np.max(np.maximum(low - shares, shares - high))) - count**-0.5)


class Shifts(TypedDict):
    fields: dict[str, dict[str, float]]
    predictions: float | None


class Profile(msgspec.Struct):
    """It is empty for a model that keeps too few records."""

    fields: dict[str, Band] = {}
    predictions: dict[str, Band] = {}

    @classmethod
    def of(
        cls, model: BaseModel, engine: BaseEngine, importances: Mapping[str, float], X: np.ndarray | None = None
    ) -> "Profile":
        """As `engine` predicts `X`, which is by default from the history of a learning `model`."""
        if not len(X := sample_of_history(cast(Engine, model.engine)) if X is None else X):
            return cls()
        profile = cls()
        for name in _important(model, importances):
            _, field_type, column = model.encoder.schema.fields[name][0]
            has_values = not (field_type.per_second or column in model.features.plan.withheld)
            series = X[:, model.features.place_of(column)].copy()
            values = np.unique(series[series == series]) if NAMES_A_CALENDAR_PART.search(name) else series[:0]
            is_calendar = 0 < len(values) <= MAX_CALENDAR_VALUES
            profile.fields[name] = band = Band.of(
                series, field_type is CATEGORY, has_values=has_values and not is_calendar
            )
            # A history that is short, scanned or in the order of late labels does not show how an hour swings.
            if is_calendar and has_values and field_type is not CATEGORY:
                band.cuts = [(min(float(values[0]), 0) - 1, 0, 0), (float(values[-1]) + MAX_CALENDAR_VALUES, 1, 1)]
        made = engine.loss.predictions(engine.predict(X))
        for name, series in _series(Predictions.gather([(made, len(model.classes or ()))], model.classes)).items():
            if np.isfinite(spread := series.std()):
                slack = max(SLACK * spread, MIN_PROBABILITY_SLACK if model.classes else 1e-6 * abs(series[0]))
                profile.predictions[name] = Band.of(series, slack=float(slack))
        return profile


def sample_of_history(engine: Engine, leave_out: int = 0) -> np.ndarray:
    """A copy, without the latest `leave_out` records."""
    if len(rows := engine.recent_values(engine.learned)) < MIN_HISTORY:
        return rows[:0]
    if len(rows := rows[: max(len(rows) - leave_out, MIN_HISTORY)]) <= RUN * MAX_RUNS:
        return rows.copy(order="K")
    return np.concatenate([rows[start : start + RUN] for start in np.linspace(0, len(rows) - RUN, MAX_RUNS, dtype=int)])


def _important(model: BaseModel, importances: Mapping[str, float]) -> list[str]:
    """A made column counts for its entity, and any amount in it. With no trees to tell, all fields matter alike."""
    fields, sources, shares = model.encoder.schema.fields, model.features.sources(), Counter[str]()
    for name, share in importances.items():
        amounts = (each for each in model.features.plan.amounts if name in sources and each in name)
        shares.update(dict.fromkeys({sources.get(name, name), *amounts}, share))
    ranked = [name for name, share in shares.most_common() if share >= IMPORTANT] if shares.total() else fields
    return [name for name in ranked if name in fields][:MAX_SERIES]


def _series(predictions: Predictions) -> dict[str, np.ndarray]:
    """Of two classes, one says it all."""
    if (classes := predictions.classes) is None:
        return {"prediction": predictions.values}
    places = range(len(classes) == 2, min(len(classes), MAX_SERIES))
    return {f"proba_{classes[place]}": predictions.values[:, place] for place in places}


class ShiftMonitor:
    """Keeps the latest window of a stream. It is no part of any model, and is not saved."""

    def __init__(self) -> None:
        self.profile = Profile()
        self.fields = defaultdict[str, deque[float]](lambda: deque(maxlen=WINDOW))
        self.predictions = defaultdict[str, deque[float]](lambda: deque(maxlen=WINDOW))
        self.moved: set[str] = set()  # what has been logged
        self._predictor: Predictor | None = None
        self._learned, self._renewed, self._next_look = 0, 0.0, MIN_HISTORY

    def follow_predictor(self, predictor: "Predictor") -> None:
        if predictor is not self._predictor:
            self._predictor = predictor
            self._use(predictor.profile)

    def follow_learner(self, model: "Model") -> None:
        """A learner soon takes a change for usual, so a profile that shows one is kept for a good while longer."""
        if (learned := model.n_learned) < self._next_look:
            return
        self._next_look = learned + WINDOW
        news, is_old = learned - self._learned, time.monotonic() > self._renewed + RENEWAL_SECONDS
        if not (news >= self._learned or (news >= RENEWAL_LABELS and is_old)):
            return
        self.measure()
        if self.moved and news < MAX_OVERDUE * min(self._learned, RENEWAL_LABELS):
            return
        X = sample_of_history(model.engine, 2 * WINDOW)
        if (profile := Profile.of(model, model.engine, model.importances(), X)) != Profile():
            self._use(profile)
            self._learned, self._renewed = learned, time.monotonic()

    def _use(self, profile: Profile) -> None:
        self.profile = profile
        for name in self.fields.keys() - profile.fields.keys():
            del self.fields[name]

    def add_records(self, records: Records) -> None:
        size, stop = min(records.size, WINDOW), records.offset + records.size
        lacking = dict.fromkeys(self.profile.fields if size else ())
        for values in records.parts if lacking else ():
            if (name := values.part.name) in lacking:  # its first part comes first
                del lacking[name]
                numbers = values.numbers[cells := values.between(stop - size, stop)]
                if values.rows is not None:
                    numbers, present = np.full(size, np.nan), numbers
                    numbers[values.rows[cells] - stop] = present
                self.fields[name].extend(numbers.tolist())
        for name in lacking:
            self.fields[name].extend([np.nan] * size)

    def add_predictions(self, predictions: Predictions) -> None:
        for name, series in _series(predictions).items():
            self.predictions[name].extend(series[-WINDOW:].tolist())

    def measure(self) -> Shifts:
        """{"fields": {"amount": {"values": 0.8, "missing": 0.0}}, "predictions": 0.3}, of the full windows."""
        fields = _shifts(self.profile.fields, self.fields)
        predictions = [each["values"] for each in _shifts(self.profile.predictions, self.predictions).values()]
        named = {
            f"the {'values' if kind == 'values' else 'missing rate'} of field {quoted(name)}": shift
            for name, shifts in fields.items()
            for kind, shift in shifts.items()
        } | {"the predictions": max(predictions, default=0.0)}
        # One that has been logged must fall well back, or a shift near the limit would be logged again and again.
        moved = {what for what, shift in named.items() if shift > MOVED / (1 + (what in self.moved))}
        for what in sorted(moved - self.moved):
            log.warning("%s moved from what the model learned on, in %.0f%% of records", what, 100 * named[what])
        self.moved = moved
        return {"fields": fields, "predictions": max(predictions, default=None)}


def _shifts(bands: Mapping[str, Band], windows: Mapping[str, deque[float]]) -> dict[str, dict[str, float]]:
    full = (name for name in bands if len(windows.get(name, ())) == WINDOW)
    return {name: bands[name].shift(np.array(windows[name])) for name in full}
