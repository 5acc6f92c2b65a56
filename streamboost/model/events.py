"""A batch of records and label messages as the join's events."""

import math
import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from streamboost.aliases import Column
from streamboost.encoding.columns import FieldValues, python_values
from streamboost.encoding.labels import MAX_WEIGHT, read_numbers, read_weights
from streamboost.encoding.records import Records
from streamboost.encoding.values import to_text
from streamboost.kernels.join.pairing import MAX_BURST
from streamboost.kernels.join.tables import EVENT

FEW_IDS = 64  # are read in less time than it takes to find the distinct ones
LOOKAHEAD = 200  # events that can show an earlier one to be out of turn


class Timing(NamedTuple):
    """What the join needs to know of each row, where labels come at their own time."""

    keys: np.ndarray  # from `read_keys`
    times: np.ndarray  # in seconds, or NaN
    is_label: np.ndarray  # a message with only an id, a label and perhaps a weight
    dues: np.ndarray | float = math.nan  # when the label in a record arrives. NaN is never
    turns: np.ndarray | float = -math.inf  # the time up to which promised labels have come when it is predicted


def key_of(text: str) -> int:
    """An id as a positive number. Two checksums of different polynomials make one of 63 bits."""
    data = text.encode(errors="surrogatepass")
    return (zlib.crc32(data) << 31 ^ crc32c(data)) or 1 if text else 0


def read_keys(ids: Column | None, size: int) -> np.ndarray:
    """0 where there is no id. They go by their text, so that 7 matches "7"."""
    if ids is None:
        return np.zeros(size, np.int64)
    if size <= FEW_IDS:
        return np.fromiter(map(key_of, map(to_text, python_values(ids))), np.int64, size)
    values, indexes = FieldValues(ids).distinct()
    return np.fromiter(map(key_of, map(to_text, values)), np.int64, len(values))[indexes]


def read_late_weights(
    weights: Column | None, exposures: Column | None, labels: np.ndarray, default: float, bad: dict[int, str]
) -> np.ndarray | float:
    """NaN where there is none, since it may come with the record or with its label.

    The join keeps one weight, so whichever message gives an exposure must give the whole of that weight.
    """
    size = len(labels)
    found: np.ndarray | float = math.nan
    if weights is not None:
        read_weights(weights, None, size, bad)
        found = read_numbers(weights, size, "weights")[1]
    if exposures is None:
        return found
    exposed = (1.0 if weights is None else found) * read_numbers(exposures, size, "exposures")[1]
    usable = (exposed >= 0) & (exposed <= MAX_WEIGHT)
    needed = ~np.isnan(labels) | (not math.isnan(default))
    for row in np.flatnonzero(needed & ~usable).tolist():
        bad.setdefault(row, "the message needs a usable exposure, and its weight if there is a --weight")
    return np.where(usable, exposed, found)


def make_events(labels: np.ndarray, weights: np.ndarray | float, timing: Timing | None = None) -> np.ndarray:
    events = np.zeros(len(labels), EVENT)
    events["label"], events["weight"], events["turn"] = labels, weights, -math.inf
    events["fitting"] = MAX_BURST
    if timing:
        events["key"], events["time"], events["is_label"], events["due"], events["turn"] = timing
    return events


def shapes_at(events: np.ndarray, records: Records, n_columns: int, n_classes: int) -> dict[int, tuple[int, int]]:
    """The model's columns and classes from the first event on, and from each one that adds any."""
    if not (records.changes or records.new_labels):
        return {0: (n_columns, n_classes)}
    columns, classes, places = Counter[int](), Counter[int](), np.flatnonzero(events["is_label"] == 0)
    for row, changes in records.changes.items():
        columns[int(places[row])] += sum(part.type.width for change in changes for part in change.parts)
    for number in range(n_classes, n_classes + len(records.new_labels)):
        classes[int((events["label"] == number).argmax()) if len(events) else 0] += 1
    shapes = {}
    for place in sorted({0, *columns, *classes}):
        n_columns, n_classes = shapes[place] = n_columns + columns[place], n_classes + classes[place]
    return shapes


def turns(times: np.ndarray, past: np.ndarray) -> np.ndarray:
    """When each event of a sequence that should be sorted takes its turn. `past` has the times just before these.

    An event's turn is the earliest of its own time and the next LOOKAHEAD, so a time far ahead holds nothing back.
    A time far behind, or a missing one, goes at once and hurries nothing:

        times  10  11  9000  12   0  13
        turns  10  11    12  12   0  13
    """
    if (times[1:] >= times[:-1]).all() and not np.isnan(times[:1]).any():
        return times
    from scipy.ndimage import median_filter, minimum_filter1d  # slow to import

    known = np.nan_to_num(np.concatenate([np.full(LOOKAHEAD, np.nan), past, times]), nan=-np.inf, neginf=-np.inf)
    usual = median_filter(known, LOOKAHEAD + 1, origin=LOOKAHEAD // 2)[-len(times) :]
    own = known[-len(times) :]
    witnesses = np.where((own < usual) | np.isnan(times), np.inf, own)
    return np.minimum(own, minimum_filter1d(witnesses, LOOKAHEAD + 1, mode="nearest", origin=-(LOOKAHEAD // 2)))


def first_leak(events: np.ndarray, latest_turn: float) -> tuple[int, str] | None:
    """The place of the first event whose label a backtest learns too soon, and what to say of it."""
    times, dues = events["time"], events["due"]
    latest = np.maximum.accumulate(np.concatenate([[latest_turn], events["turn"]]))[:-1]
    is_early = (dues < times) & (times == events["turn"])
    for place in np.flatnonzero(is_early | ((times < dues) & (dues <= latest)))[:1].tolist():
        fault, advice = "is earlier than records before it", "Sort the file by --time"
        if is_early[place]:
            fault, advice = "has its label's time before its own", "Check --time and --label-time"
        return place, f"{fault}, so labels are learned too soon and the scores may be flattered. {advice}."
    return None
