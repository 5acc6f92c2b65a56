"""Makes changes of the schema visible: each is logged once and counted."""

import logging
from collections import Counter

import numpy as np

from streamboost.encoding.kinds import CATEGORY
from streamboost.encoding.schema import Schema
from streamboost.encoding.values import quoted

log = logging.getLogger("streamboost")

FIRST_RECORDS = 20  # a field that these bring was only missing until then
STRIDE = 31  # every 31st record is looked at; a prime, so that records of alternating shapes all get a turn
LOOKS = 16  # to a window
WINDOW = STRIDE * LOOKS
MOST_LINES = 20  # for each kind of change, since sparse records can bring thousands of fields
PATCHY, REGULAR, VANISHED = 0, 1, 2


class SchemaChanges:
    """A field has vanished when it was in nearly all the records of one window, and in none of a later one."""

    def __init__(self) -> None:
        self.counts = Counter({"appeared": 0, "vanished": 0, "changed_type": 0})
        self.present = np.zeros(0, np.int64)  # by column, in this window
        self.standing = np.zeros(0, np.int64)
        self.absent_at = np.zeros(0, np.int64)  # by column, the latest record that was looked at and lacked it
        self.widened_at = 0

    def note(self, change: str, name: str, words: str) -> None:
        self.counts[change] += 1
        if self.counts[change] <= MOST_LINES:
            more = " (more of these are only counted)" if self.counts[change] == MOST_LINES else ""
            log.warning("field %s %s%s", quoted(name), words, more)

    def is_growing(self, records: int) -> bool:
        """Whether new fields are an everyday thing."""
        return self.counts["appeared"] > 2 and records - self.widened_at < 2 * WINDOW

    def widen(self, width: int, record: int) -> None:
        extra, self.widened_at = np.zeros(width - len(self.present), np.int64), record
        self.absent_at = np.concatenate([self.absent_at, extra + record])
        self.present, self.standing = np.concatenate([self.present, extra]), np.concatenate([self.standing, extra])

    def look(self, X: np.ndarray, start: int, schema: Schema) -> None:
        """X holds the records from number `start` on."""
        stop = start + len(X)
        for window in range(start - start % WINDOW, stop, WINDOW):
            first = max(window, start + -start % STRIDE)
            looked_at = X[first - start : window + WINDOW - start : STRIDE, : schema.width]
            self.present += len(absent := np.isnan(looked_at)) - absent.sum(axis=0)
            if absent.any():
                records = first + STRIDE * np.arange(len(absent))
                np.maximum(self.absent_at, (absent * records[:, None]).max(axis=0), out=self.absent_at)
            if first <= window + WINDOW - STRIDE < stop:
                self._close_window(window, schema)

    def look_at_one(self, row: np.ndarray, record: int, schema: Schema) -> None:
        self.present += row == row
        self.absent_at[row != row] = record
        if record % WINDOW == WINDOW - STRIDE:
            self._close_window(record - record % WINDOW, schema)

    def _close_window(self, window: int, schema: Schema) -> None:
        gone = (self.standing == REGULAR) & (self.present == 0)
        if gone.any():
            self.standing[gone] = VANISHED
            for name, parts in schema.fields.items():
                turned_into_text = len(parts) > 1 and parts[-1].kind is CATEGORY
                if gone[parts[-1].column if turned_into_text else parts[0].column] and not any(
                    self.present[part.column] for part in parts
                ):
                    self.note("vanished", name, f"has vanished by record {window + 1}")
        self.standing[(self.standing == PATCHY) & (self.present >= LOOKS - 1)] = REGULAR
        self.present[:] = 0
