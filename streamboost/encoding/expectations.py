"""What a model expects of the records that it only predicts, so that one of another shape gets no answer.

A missing value is ordinary, and so is a field that the model does not know. It is the two together that show a
record to be wrapped, renamed or misshapen: a usual field that matters is gone, and an unknown one stands in its place.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import repeat
from operator import itemgetter

import numpy as np

from streamboost.aliases import AnyRecord, Column, Value
from streamboost.encoding.columns import FieldValues
from streamboost.encoding.json_column import JsonColumn
from streamboost.encoding.nesting import NESTED, SCALARS, RawRecords, is_misshapen
from streamboost.encoding.schema import MAX_LOG_LINES, Schema
from streamboost.encoding.schema_inference import shape_mismatch
from streamboost.encoding.values import CATEGORY, infer_types, is_absent, quoted

log = logging.getLogger("streamboost")


RARE, USUAL, ALWAYS = 0.02, 0.9, 0.98  # shares of recent records that have a field
MAX_RARE_FIELDS = 10  # with more, as in a bag of words, unknown fields are no surprise
IMPORTANT = 0.05  # a share of the trees' gain
SAMPLE_ROWS = 1000


class MissingFields:
    """Counts the records that were answered without a usual field that matters. It is not saved."""

    def __init__(self) -> None:
        self.count = 0
        self._by_field: dict[str, int] = {}

    def note(self, name: str, records: int = 1) -> None:
        self.count += records
        before = self._by_field.get(name, 0)
        if before or len(self._by_field) < MAX_LOG_LINES:
            self._by_field[name] = total = before + records
            if len(str(total)) > len(str(before)) or not before:
                message = "field %s is usually present and matters to the model, but %d record(s) so far lacked it"
                log.warning(message, quoted(name), total)


class Expectations:
    def __init__(
        self,
        schema: Schema,
        presence: list[float],
        shares: Mapping[str, float],
        categorical: Collection[str],
        is_growing: bool,
    ) -> None:
        """`presence` has the share of recent records that fill each column, and is empty if too few are known."""
        self.schema, self.categorical = schema, categorical
        fields = schema.fields.items() if presence else ()
        columns = {name: max((part.column for part in parts), key=presence.__getitem__) for name, parts in fields}
        self.presence = {name: presence[column] for name, column in columns.items()}
        rare = {name for name, share in self.presence.items() if share <= RARE}
        self.is_sparse = is_growing or len(rare) > MAX_RARE_FIELDS
        self.unused = {name for name in rare if not shares.get(name)}
        usual = [name for name, share in self.presence.items() if share >= (1 if self.is_sparse else USUAL)]
        # With no trees to tell, all fields matter alike.
        is_told = any(shares.values())
        weights = {name: shares.get(name, 0.0) if is_told else 1 / len(columns) for name in usual}
        self.weights = dict(sorted(weights.items(), key=lambda pair: -pair[1]))
        self.columns = {name: columns[name] for name in self.weights}
        self._has_several_parts = len(schema.parts) > len(schema.fields)
        self._get_usual = itemgetter(*self.columns.values(), columns[usual[0]]) if usual else None

    def accepts_all(self, records: list[AnyRecord], X: np.ndarray, missing: MissingFields) -> bool:
        """`accepts` for each row. Nothing is counted as missing unless all are accepted."""
        if not np.count_nonzero(X != X):
            return True
        lacked, rows = list[str](), X.tolist()
        if not (records and all(map(self.accepts, records, rows, repeat(lacked.append)))):
            return False
        for name, count in Counter(lacked).items():
            missing.note(name, count)
        return True

    def accepts(self, record: AnyRecord, row: Sequence[float], note_missing: Callable[[str], None]) -> bool:
        """The quick verdict on one record, once written to `row`. False leaves it to `check`."""
        if self._get_usual is None:
            return not record or not all(map(math.isnan, row))
        if (total := sum(self._get_usual(row))) == total:
            return True
        lacking = [name for name, column in self.columns.items() if row[column] != row[column]]
        if self._has_several_parts:
            fields = self.schema.fields
            lacking = [name for name in lacking if all(math.isnan(row[part.column]) for part in fields[name])]
        matters = sum(map(self.weights.__getitem__, lacking)) >= IMPORTANT
        if not matters and len(lacking) < len(self.columns):
            return True
        for key, value in record.items():
            if (
                key not in self.presence
                or key in self.unused
                or (type(value) not in SCALARS and isinstance(value, NESTED))
            ):
                return False
        if matters:
            note_missing(lacking[0])
        return True

    def check(
        self,
        table: RawRecords,
        fields: dict[str, FieldValues],
        size: int,
        unknown_fields: Callable[[], dict[str, FieldValues]],
        bad: dict[int, str],
    ) -> list[tuple[str, int]]:
        """Add the rows that do not fit to `bad`. Returns how many others lack each important field.

        `fields` has the table's values for the model, and `unknown_fields` gives those that the model does not know.
        """
        lacks, in_doubt = {}, sum(self.weights.values())
        for name, weight in self.weights.items():
            if not (filled := self._filled(name, fields, size)).all():
                lacks[name] = ~filled
            elif (in_doubt := in_doubt - weight) < IMPORTANT:
                return []
        matters = sum((self.weights[name] * rows for name, rows in lacks.items()), np.zeros(size)) >= IMPORTANT
        blank = np.full(size, len(lacks) == len(self.weights))
        for name in fields.keys() & self.schema.fields.keys() if blank.any() else ():
            blank &= ~self._filled(name, fields, size)
        if (suspects := matters | blank).any():
            empty = {name for name, rows in lacks.items() if rows.all()}
            unused = {name: fields[name] for name in fields.keys() & self.unused}
            for row, found in _only_in(suspects, unknown_fields() | unused).items():
                lacking = [name for name, rows in lacks.items() if rows[row]]
                gaps = [name for name in lacking if name not in empty]
                record = table[row] if isinstance(table, list) else _record(table, row, gaps)
                if row not in bad and (pair := self._replacement(record, lacking, found, blank[row])):
                    bad[row] = shape_mismatch(*pair)
        matters[list(bad)], counts = False, []
        for name, rows in lacks.items():  # a record counts once, under the field that matters most
            if count := int(np.count_nonzero(rows & matters)):
                counts.append((name, count))
                matters &= ~rows
        return counts

    def _filled(self, name: str, fields: dict[str, FieldValues], size: int) -> np.ndarray:
        filled = np.zeros(size, bool)
        if (cells := fields.get(name)) is not None:
            for part in self.schema.fields[name]:
                numbers = cells.read(part.type).numbers
                filled[slice(None) if cells.rows is None else cells.rows] |= numbers == numbers
        return filled

    def _replacement(
        self, record: AnyRecord, lacking: list[str], found: dict[str, object], is_blank: bool
    ) -> tuple[str, str] | None:
        """A field that the record lacks, and the unknown one that seems to stand for it."""
        for name in lacking:
            for other in found:
                if is_misshapen(other, name):
                    return name, other
        unknown = {other: value for other, value in found.items() if other not in self.schema.fields}
        absent = [name for name in lacking if not _has_key(record, name)]  # one sent as null was not renamed
        if is_blank and absent and unknown:
            return absent[0], next(iter(unknown))
        for other in unknown if is_blank else ():  # where no field is usual, only a wrapper can be told
            inner = (other.partition(".")[2], other.rpartition(".")[0]) if other not in record else ()
            for name in filter(self.schema.fields.__contains__, inner):
                return name, other
        renamed = [name for name in absent if self.presence[name] >= ALWAYS and not self.is_sparse]
        if sum(map(self.weights.__getitem__, renamed)) >= IMPORTANT:
            for other, value in unknown.items():
                if self._could_hold(renamed[0], value):
                    return renamed[0], other
        return None

    def _could_hold(self, name: str, value: object) -> bool:
        if (field_type := self.schema.fields[name][0].type) is CATEGORY:
            return isinstance(value, str) or name in self.categorical
        return infer_types(value)[0].per_second > 0 if field_type.per_second else field_type.read(value) is not None


def _record(table: Mapping[Value, Column], row: int, gaps: list[str]) -> dict[str, object]:
    """A row's keys, with any nested objects. Where other rows have a field, a gap may stand for no key at all."""
    record = {
        str(key): column[row] if isinstance(column, list | JsonColumn) or getattr(column, "dtype", "") == "O" else None
        for key, column in table.items()
    }
    roots = {name.partition(".")[0] for name in gaps}.union(gaps)
    return {key: value for key, value in record.items() if key not in roots or not is_absent(value)}


def _has_key(record: AnyRecord, name: str) -> bool:
    """Whether the record names the field, or has null in place of an object around it."""
    for key, value in record.items():
        if name == str(key):
            return True
        if name.startswith(prefix := f"{key}."):
            return not isinstance(value, Mapping) or _has_key(value, name.removeprefix(prefix))
    return False


def _only_in(suspects: np.ndarray, fields: dict[str, FieldValues]) -> dict[int, dict[str, object]]:
    """Each suspect row's values of these fields. One that sound rows have too, such as an id, replaces nothing."""
    found: defaultdict[int, dict[str, object]] = defaultdict(dict)
    rows, others = np.flatnonzero(suspects), np.flatnonzero(~suspects)
    for name, cells in fields.items():
        own, sound = rows, others
        if cells.rows is not None:
            own, sound = np.flatnonzero(suspects[cells.rows]), np.flatnonzero(~suspects[cells.rows])
        if all(is_absent(cells.value(cell)) for cell in sound[:: len(sound) // SAMPLE_ROWS + 1].tolist()):
            for cell in own.tolist():
                if not is_absent(value := cells.value(cell)):
                    found[cells.row(cell)][name] = value
    return found
