"""The fields' types, their columns in the matrix, and a monitor that makes changes to them visible."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamboost.encoding.values import CALENDAR_PARTS, CATEGORY, FIELD_TYPES, FieldType, quoted
from streamboost.errors import ModelFileError

log = logging.getLogger("streamboost")


FIRST_RECORDS = 20  # a field that these bring was only missing until then
SAMPLE_STRIDE = 31  # every 31st record is sampled; a prime, so that records of alternating shapes all get a turn
WINDOW_SAMPLES = 16
WINDOW = SAMPLE_STRIDE * WINDOW_SAMPLES
MAX_LOG_LINES = 20  # for each kind of change, since sparse records can bring thousands of fields
PATCHY, REGULAR, VANISHED = 0, 1, 2


class FieldPart(NamedTuple):
    """A field read as one type. Text among numbers, or the reverse, adds a second, so no column changes type."""

    name: str
    type: FieldType
    column: int  # its first


class ColumnName(NamedTuple):
    field: str
    aspect: str  # the type's name, or a calendar part such as "weekday"


@dataclass
class Schema:
    parts: list[FieldPart] = field(default_factory=list)  # in column order
    fields: dict[str, list[FieldPart]] = field(default_factory=dict)
    width: int = 0

    def add(self, part: FieldPart) -> None:
        self.parts.append(part)
        self.fields.setdefault(part.name, []).append(part)
        self.width += part.type.width

    def takes_text(self, name: str) -> bool:
        return any(part.type is CATEGORY for part in self.fields[name])

    def only_takes_text(self, name: str) -> bool:
        return all(part.type is CATEGORY for part in self.fields[name])

    @property
    def roots(self) -> set[str]:
        """The keys of a record that hold some field."""
        return {name.partition(".")[0] for name in self.fields}

    @property
    def columns(self) -> list[ColumnName]:
        return [
            ColumnName(part.name, aspect)
            for part in self.parts
            for aspect in (part.type.name, *CALENDAR_PARTS)[: part.type.width]
        ]

    @property
    def types(self) -> dict[str, str]:
        """Each field's type in words."""
        return {name: " and ".join(part.type.name for part in parts) for name, parts in self.fields.items()}

    def to_json(self) -> list[tuple[str, str]]:
        return [(part.name, part.type.name) for part in self.parts]

    @classmethod
    def from_json(cls, parts: list[tuple[str, str]], width: int) -> "Schema":
        schema = cls()
        for name, field_type in parts:
            if field_type not in FIELD_TYPES:
                raise ModelFileError(f"a field has the unknown type {field_type!r}")
            schema.add(FieldPart(name, FIELD_TYPES[field_type], schema.width))
        if schema.width != width:
            raise ModelFileError("its fields do not match its trees")
        return schema


class FieldChange(NamedTuple):
    """What happens to one field at one record."""

    name: str
    parts: list[FieldPart]  # those that it gains
    may_be_code: bool
    is_categorical: bool  # by an option or its dtype, so that numbers in it are categories too


class SchemaMonitor:
    """A field has vanished when it was in nearly all the records of one window, and in none of a later one."""

    def __init__(self) -> None:
        self.counts = Counter({"appeared": 0, "vanished": 0, "changed_type": 0})
        self.present = np.zeros(0, np.int64)  # by column, in this window
        self.status = np.zeros(0, np.int64)
        self.absent_at = np.zeros(0, np.int64)  # by column, the latest record that was sampled and lacked it
        self.widened_at = 0

    def to_json(self) -> tuple[dict[str, int], list[int], list[int], list[int], int]:
        return dict(self.counts), self.present.tolist(), self.status.tolist(), self.absent_at.tolist(), self.widened_at

    def restore(self, counts: dict[str, int], by_column: list[list[int]], widened_at: int) -> None:
        self.counts.update(counts)
        (self.present, self.status, self.absent_at), self.widened_at = np.array(by_column, np.int64), widened_at

    def note(self, change: str, name: str, words: str) -> None:
        self.counts[change] += 1
        if self.counts[change] <= MAX_LOG_LINES:
            more = " (more of these are only counted)" if self.counts[change] == MAX_LOG_LINES else ""
            log.warning("field %s %s%s", quoted(name), words, more)

    def is_growing(self, records: int) -> bool:
        """Whether new fields are an everyday thing."""
        return self.counts["appeared"] > 2 and records - self.widened_at < 2 * WINDOW

    def widen(self, width: int, record: int) -> None:
        extra, self.widened_at = np.zeros(width - len(self.present), np.int64), record
        self.absent_at = np.concatenate([self.absent_at, extra + record])
        self.present, self.status = np.concatenate([self.present, extra]), np.concatenate([self.status, extra])

    def observe(self, X: np.ndarray, start: int, schema: Schema) -> None:
        """X holds the records from number `start` on."""
        if (stop := start + len(X)) <= (first := start + -start % SAMPLE_STRIDE) + SAMPLE_STRIDE:
            if first < stop:
                self.observe_one(X[first - start, : schema.width], first, schema)
            return
        for window in range(start - start % WINDOW, stop, WINDOW):
            first = max(window, start + -start % SAMPLE_STRIDE)
            sampled = X[first - start : window + WINDOW - start : SAMPLE_STRIDE, : schema.width]
            self.present += len(absent := np.isnan(sampled)) - absent.sum(axis=0)
            if absent.any():
                records = first + SAMPLE_STRIDE * np.arange(len(absent))
                np.maximum(self.absent_at, (absent * records[:, None]).max(axis=0), out=self.absent_at)
            if first <= window + WINDOW - SAMPLE_STRIDE < stop:
                self._close_window(window, schema)

    def observe_one(self, row: np.ndarray, record: int, schema: Schema) -> None:
        self.present += (is_present := row == row)
        if np.count_nonzero(is_present) < len(row):
            np.maximum(self.absent_at, record * ~is_present, out=self.absent_at)
        if record % WINDOW == WINDOW - SAMPLE_STRIDE:
            self._close_window(record - record % WINDOW, schema)

    def _close_window(self, window: int, schema: Schema) -> None:
        gone = (self.status == REGULAR) & (self.present == 0)
        if gone.any():
            self.status[gone] = VANISHED
            for name, parts in schema.fields.items():
                turned_into_text = len(parts) > 1 and parts[-1].type is CATEGORY
                if gone[parts[-1].column if turned_into_text else parts[0].column] and not any(
                    self.present[part.column] for part in parts
                ):
                    self.note("vanished", name, f"has vanished by record {window + 1}")
        self.status[(self.status == PATCHY) & (self.present >= WINDOW_SAMPLES - 1)] = REGULAR
        self.present[:] = 0
