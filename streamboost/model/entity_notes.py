"""Reads for the metrics what the features know of a record: its time, its entities' own labels, and whose it is."""

import math
import struct
from collections.abc import Callable, Mapping

import numpy as np

from streamboost.aliases import AnyRecord
from streamboost.encoding.records import Records
from streamboost.encoding.values import to_text
from streamboost.engine.arrays import Arrays, length_of, require, resized, restore
from streamboost.features import Features
from streamboost.features.plan import Group
from streamboost.kernels.features import layout
from streamboost.kernels.scoring import HISTORY, NOTE_WIDTH, NUMBER, TIME, WATCHED
from streamboost.metrics.series import CLASS_HISTORY, NUMBER_HISTORY

MAX_WATCHED, FORECASTS = 12, 160
pack_note = struct.Struct(f"{NOTE_WIDTH}d").pack
SEASONS = (layout.HOUR_OF_DAY, layout.HOUR_OF_WEEK, layout.WEEK_OF_YEAR)


class EntityNotes:
    """For one plan of features. Without an entity, the seasons are those of the whole stream."""

    def __init__(self, features: Features) -> None:
        self.writer = features.encoder.writer
        plan, self.groups = features.plan, features.state.groups
        entities = [group for group in plan.entities if not group.retired][: 1 if features.classes is None else 2]
        last = layout.LAST if len(features.classes or ()) <= 2 else layout.LAST_CLASS
        columns = [
            column
            for group in entities
            for column in (group.columns[last], group.columns[layout.MEAN] if last == layout.LAST else -1)
        ]
        names = NUMBER_HISTORY if features.classes is None else CLASS_HISTORY
        if features.classes is None:
            fields = entities[0].fields if entities else []
            seasons = {group.season: group.columns[layout.LAST] for group in plan.groups if group.fields == fields}
            columns = [*(columns or [-1, -1]), *(seasons.get(season, -1) for season in SEASONS)]
        used = [] if features.counters["censored"][0] else [at for at, column in enumerate(columns) if column >= 0]
        self.history, self.entities = [names[at] for at in used], [group.name for group in entities]
        self.sources = [(HISTORY + at, columns[at]) for at in used]  # a place in a note, and the engine's column
        self.clock = features.state.clocks[0].item()[:2] if plan.time and len(features.state.clocks) else (-1, 1.0)
        self.key = self._key(features, entities[0]) if entities and used and features.classes is None else []

    @staticmethod
    def _key(features: Features, group: Group) -> list[int]:
        """The encoder's column for each of an entity's fields."""
        columns = {name: column for name, column, _ in features.strings} | features.plan.by_value
        key = [columns[name] for name in group.fields]
        return key if min(key, default=0) >= 0 else []

    def times(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        return None if self.clock[0] < 0 else X[:, self.clock[0]][rows] / self.clock[1]

    def write(self, notes: np.ndarray, X: np.ndarray, matrix: np.ndarray, rows: np.ndarray) -> None:
        """`X` is the encoder's matrix, and `matrix` the engine's."""
        if (times := self.times(X, rows)) is not None:
            notes[:, TIME] = times
        for place, column in self.sources:
            notes[:, place] = matrix[:, column][rows]

    def note_of(self, values: np.ndarray, row: np.ndarray, record: AnyRecord, watchlist: "Watchlist") -> bytes:
        """The same for a lone record, without NumPy's overhead."""
        note = [math.nan] * NOTE_WIDTH
        if self.clock[0] >= 0:
            note[TIME] = values.item(self.clock[0]) / self.clock[1]
        for place, column in self.sources:
            note[place] = row.item(column)
        if self.key:
            key = 0.0
            for at, column in enumerate(self.key):
                key += values.item(column) * math.sqrt(at + 0.5)
            if len(watchlist.names) < MAX_WATCHED and key not in watchlist.keys:
                watchlist.number(np.array([key]), lambda _: self.name_in_record(record, values))
            note[WATCHED] = watchlist.keys.get(key, math.nan)
        return pack_note(*note)

    def keys(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A number for each row's entity, or NaN."""
        parts = (X[rows, column] * math.sqrt(at + 0.5) for at, column in enumerate(self.key))
        return sum(parts, np.zeros(len(rows)))

    def name_in_batch(self, records: Records, row: int, values: np.ndarray) -> str:
        return "+".join(records.texts(at, row, row + 1)[0] or to_text(float(values[at])) for at in self.key)

    def name_in_record(self, record: AnyRecord, values: np.ndarray) -> str:
        fields, text_of = self.writer.category_fields, self.writer.text_of
        return "+".join(text_of(record, fields[at]) if at in fields else to_text(float(values[at])) for at in self.key)


class Watchlist:
    """The latest forecasts and labels of the first few entities of a regression."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.keys, self.counts = dict[float, int](), np.zeros(0, np.int64)
        self.rings = np.zeros((0, FORECASTS, 4))  # the record's number, its time, its label and its prediction

    def number(self, keys: np.ndarray, name_at: Callable[[int], str]) -> np.ndarray:
        """Each key's number, or NaN. New keys are admitted while there is room."""
        while len(self.names) < MAX_WATCHED and (is_new := ~np.isin(keys, [*self.keys]) & np.isfinite(keys)).any():
            self.names.append(name_at(at := int(is_new.argmax())).encode(errors="replace").decode()[:100])
            self.keys[float(keys[at])], size = len(self.keys), len(self.names)
            self.counts, self.rings = resized(self.counts, size), resized(self.rings, size)
        is_watched = keys == np.array([np.nan, *self.keys])[:, None]
        return np.array([np.nan, *self.keys.values()])[is_watched.argmax(axis=0)]

    def add(self, notes: np.ndarray, labels: np.ndarray, predictions: np.ndarray) -> None:
        rows = np.flatnonzero((notes[:, WATCHED] >= 0) & (notes[:, WATCHED] < len(self.names)))
        if not len(rows):
            return
        rows = rows[notes[rows, WATCHED].argsort(kind="stable")]
        numbers = notes[rows, WATCHED].astype(int)
        places = self.counts[numbers] + np.arange(len(rows)) - numbers.searchsorted(numbers)
        self.counts += np.bincount(numbers, minlength=len(self.counts))
        latest = places >= self.counts[numbers] - FORECASTS
        values = np.column_stack([notes[rows, NUMBER], notes[rows, TIME], labels[rows], predictions[rows]])
        self.rings[numbers[latest], places[latest] % FORECASTS] = values[latest]

    def forecasts(self) -> dict[str, np.ndarray]:
        """In the order of the records."""
        filled = {name: ring[:count] for name, ring, count in zip(self.names, self.rings, self.counts, strict=True)}
        return {name: rows[rows[:, 0].argsort()] for name, rows in filled.items()}

    def to_arrays(self) -> Arrays:
        return {
            "watched.keys": np.array([*self.keys], float),
            "watched.counts": self.counts,
            "watched.rings": self.rings,
        }

    def restore(self, names: list[str], saved: Mapping[str, np.ndarray]) -> None:
        require(length_of(saved, "watched.keys", 1) == len(names) <= MAX_WATCHED, "its watched entities")
        self.names = names
        keys, self.counts, self.rings = (resized(each, len(names)) for each in self.to_arrays().values())
        restore(self.to_arrays() | {"watched.keys": keys}, saved, unbounded=("watched.rings",))
        self.keys = {key: number for number, key in enumerate(keys.tolist())}
        require((self.counts >= 0) & (self.counts < 2**52), "its watched entities")
