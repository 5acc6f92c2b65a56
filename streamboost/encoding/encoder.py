"""What is known of the fields, and the two ways from records to the matrix."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np

from streamboost.encoding.cells import Cells
from streamboost.encoding.changes import FIRST_RECORDS, SchemaChanges
from streamboost.encoding.expectations import Expectations, MissingFields
from streamboost.encoding.fields import Format, folded
from streamboost.encoding.formats import add_formats, checked_formats, plain_cells
from streamboost.encoding.kinds import BOTH_ORDERS, CATEGORY, is_rare_code
from streamboost.encoding.matrix import Encoded, Strip
from streamboost.encoding.nesting import Table, flatten
from streamboost.encoding.record import Names, RecordWriter
from streamboost.encoding.schema import Schema
from streamboost.encoding.survey import Change, Refusals, Strikes, Survey, misfit
from streamboost.encoding.values import category_hash, likeness, quoted
from streamboost.errors import InputError, ModelFileError
from streamboost.options import Options

log = logging.getLogger("streamboost")

MOST_NAMES, LONGEST_NAME = 1024, 100  # of the categories of one field
FEW_NAMES = 256  # among more, such as ids, it is no surprise if two look alike


class SavedEncoder(msgspec.Struct):
    parts: list[tuple[str, str]]
    records: int
    coded: list[str]
    strikes: dict[str, Strikes]
    names: list[list[str]]  # for each categorical part
    changes: dict[str, int]
    present: list[int]
    standing: list[int]
    absent_at: list[int] | None = None
    widened_at: int = 0
    formats: dict[str, Format] = {}
    not_features: list[str] = []


class Encoder:
    def __init__(self, options: Options, schema: Schema | None = None) -> None:
        self.options = options
        self.schema = schema or Schema()
        self.records = 0
        self.coded: set[str] = set()  # the fields of numbers that may be codes
        self.strikes: dict[str, Strikes] = {}
        self.refusals = Refusals()
        self.names: Names = {}
        self.changes = SchemaChanges()
        self.missing = MissingFields()
        self.formats: dict[str, Format] = {}
        self.not_features: set[str] = set()  # the folded names of a run's target, id and so on, which are no strangers
        self._warned_of: set[int | str] = set()  # columns with names that look alike, and fields that were lacking

    @cached_property
    def writer(self) -> RecordWriter:
        return RecordWriter(self.schema, self.options, self.names, self.formats)

    def encode(self, table: Table, size: int, bad: dict[int, str], lenient: bool, exclude: Collection[str]) -> Encoded:
        """Check a batch, and change nothing that is learned. `bad` holds the rows that are known to be unusable."""
        self.not_features.update(map(folded, exclude))
        fields = self._read(table, size, bad, exclude)
        survey = Survey(self.schema, self.options, fields, lenient, self.refusals, self.changes)
        survey.run(size, bad, self.records, self.coded, self.strikes)
        return self._assemble(fields, size, bad, lenient, survey.changes, survey.strikes)

    def _read(self, table: Table, size: int, bad: dict[int, str], exclude: Collection[str] = ()) -> dict[str, Cells]:
        fields = flatten(table, size, {*map(str, self.options.ignore or ()), *exclude}, self.options, bad)
        return fields | {name: plain_cells(fields[name], each) for name, each in self.formats.items() if name in fields}

    def adopt(self, formats: Mapping[str, Format]) -> None:
        """Remember how a file spelled its columns. A field that reads dates in both orders goes on doing so."""
        if any(self.formats.get(name) != each for name, each in formats.items()):
            fields = self.schema.fields
            spelled = {folded(name): name for name in (*fields, *self.formats)}
            for name, each in formats.items():
                name = name if name in fields else spelled.get(folded(name), name)
                if name not in fields or fields[name][0].kind not in BOTH_ORDERS:
                    add_formats(self.formats, {name: each})

    def encode_known(
        self,
        table: Table,
        size: int,
        lenient: bool = False,
        expected: Expectations | None = None,
        copied: Collection[str] = (),
    ) -> Encoded:
        """For predicting alone. Other fields than the schema's are passed over, and text never comes to persist."""
        known, bad, own = self.schema.fields, dict[int, str](), table
        if not isinstance(table, list):
            roots = self.schema.roots
            own = {key: column for key, column in table.items() if str(key).partition(".")[0] in roots}
        fields = self._read(own, size, bad)
        for name in sorted(fields.keys() & known.keys()):
            cells, kind = fields[name], known[name][0].kind
            if kind is CATEGORY and (names := cells.read(kind).names):
                self._warn_of_lookalikes(known[name][0].column, names[0][:FEW_NAMES])
            for cell in () if self.schema.takes_text(name) else cells.read(kind).misfits:
                if not is_rare_code(cells.value(cell)):
                    bad.setdefault(cells.row(cell), misfit(name, kind, cells.value(cell)))
                    if not lenient:
                        break
        strangers = partial(self._strangers, table, own, size, fields, copied)
        lacking = expected.check(table, fields, size, strangers, bad) if expected else []
        encoded = self._assemble(fields, size, bad, lenient, {}, self.strikes)
        for name, records in lacking:
            self.missing.note(name, records)
        return encoded

    def _strangers(
        self, table: Table, own: Table, size: int, fields: dict[str, Cells], copied: Collection[str]
    ) -> dict[str, Cells]:
        if not isinstance(table, list):
            fields = fields | self._read({key: column for key, column in table.items() if key not in own}, size, {})
        roles = {*self.not_features, *map(folded, copied)}
        return {
            name: cells for name, cells in fields.items() if not (name in self.schema.fields or folded(name) in roles)
        }

    def _assemble(
        self,
        fields: dict[str, Cells],
        size: int,
        bad: dict[int, str],
        lenient: bool,
        changes: dict[int, list[Change]],
        strikes: dict[str, Strikes],
    ) -> Encoded:
        if bad and not lenient:
            row = min(bad)
            raise InputError(bad[row] if size == 1 else f"row {row}: {bad[row]}")
        kept, new_rows = np.arange(size), None
        if bad:
            kept, new_rows = np.delete(kept, list(bad)), np.full(size, -1)
            new_rows[kept] = np.arange(len(kept))
        known, width = self.schema.fields, self.schema.width
        strips = [Strip.read(part, cells, new_rows) for name, cells in fields.items() for part in known.get(name, ())]
        for row, made in changes.items():
            for part in (part for change in made for part in change.parts):
                strips.append(Strip.read(part, fields[part.name], new_rows).since(row))
                width += part.kind.width
        return Encoded(len(kept), width, strips, kept, sorted(bad.items()), self.records, changes, strikes)

    def require_fields(self, names: Iterable[Any], usual: Collection[str] | None = None) -> None:
        """Refuse a table that lacks most of the fields, or of the `usual` ones, since it would only get the prior."""
        given, fields = set(map(str, names)), self.schema.fields if usual is None else usual
        lacking = [name for name in fields if name not in given and name.partition(".")[0] not in given]
        if 2 * len(lacking) > len(fields):
            raise InputError(f"the data lacks {len(lacking)} of the model's {len(fields)} fields: {quoted(lacking)}")
        if not self._warned_of.issuperset(lacking):
            self._warned_of.update(lacking)
            log.warning("the data lacks %d of the model's fields, taken as missing: %s", len(lacking), quoted(lacking))

    def apply(self, changes: list[Change], record: int) -> list[bool]:
        """Change the schema as one record demands. Returns whether each new column is categorical."""
        new_columns = []
        for name, parts, may_be_code in changes:
            if may_be_code:
                self.coded.add(name)
            if name in self.schema.fields:
                gained = "categories" if parts[0].kind is CATEGORY else "numbers or times"
                self.changes.note("changed_type", name, f"also holds {gained} from record {record + 1} on")
            elif record >= FIRST_RECORDS:
                self.changes.note("appeared", name, f"appeared in record {record + 1}")
            for part in parts:
                self.schema.add(part)
                new_columns += [part.kind is CATEGORY] * part.kind.width
                if part.kind is CATEGORY:
                    self.names[part.column] = {}
        self.changes.widen(self.schema.width, record)
        self.writer.refresh(change.name for change in changes)
        return new_columns

    def observe(self, X: np.ndarray, categories: Iterable[tuple[int, list[str]]]) -> None:
        """Take note of the next records, once their changes have been applied."""
        for column, texts in categories:
            if column < self.schema.width:  # or a later record of the batch is the first to have it
                self.remember(column, texts)
        self.changes.look(X, self.records, self.schema)
        self.records += len(X)

    def remember(self, column: int, texts: Iterable[str]) -> None:
        names = self.names[column]
        new = {text: category_hash(text) for text in texts if text not in names and 0 < len(text) <= LONGEST_NAME}
        self._warn_of_lookalikes(column, new)
        names |= new

    def _warn_of_lookalikes(self, column: int, texts: Collection[str]) -> None:
        names = self.names.get(column, {})
        if max(len(names), len(texts)) > FEW_NAMES or column in self._warned_of or names.keys() >= set(texts):
            return
        usual = {likeness(name): name for name in names}
        for text in texts:
            if text and text not in names and (other := usual.setdefault(likeness(text), text)) != text:
                self._warned_of.add(column)
                message = "field %s has %s and %s, which look alike but are two categories"
                log.warning(message, *map(quoted, (self.schema.columns[column].field, other, text)))
                return

    def prune_names(self, in_use: Callable[[int], Iterable[float]]) -> None:
        for column, names in self.names.items():
            if len(names) > MOST_NAMES:
                hashes = set(in_use(column))
                kept = {text: hashed for text, hashed in names.items() if hashed in hashes}
                names.clear()  # in place, as the writer holds it
                names.update(kept)

    def category_names(self, column: int) -> dict[float, str]:
        """From hash to name, for display. A long name, or one of a great many, may be absent."""
        return {hashed: text for text, hashed in sorted(self.names[column].items())}

    def to_json(self) -> SavedEncoder:
        return SavedEncoder(
            self.schema.to_json(),
            self.records,
            sorted(self.coded),
            dict(sorted(self.strikes.items())),
            [sorted(names) for names in self.names.values()],
            dict(self.changes.counts),
            self.changes.present.tolist(),
            self.changes.standing.tolist(),
            self.changes.absent_at.tolist(),
            self.changes.widened_at,
            dict(sorted(self.formats.items())),
            sorted(self.not_features),
        )

    @classmethod
    def from_json(cls, options: Options, saved: SavedEncoder, width: int) -> "Encoder":
        encoder = cls(options, Schema.from_json(saved.parts, width))
        columns = [part.column for part in encoder.schema.parts if part.kind is CATEGORY]
        absent_at = [saved.records] * width if saved.absent_at is None else saved.absent_at
        if (
            len(saved.names) != len(columns)
            or not len(saved.present) == len(saved.standing) == len(absent_at) == width
            or not all(0 <= count < 2**62 for count in (saved.records, *saved.present, *saved.standing, *absent_at))
            or not encoder.schema.fields.keys() >= set(saved.coded)
        ):
            raise ModelFileError("what it knows of its fields is inconsistent")
        encoder.records, encoder.coded, encoder.strikes = saved.records, set(saved.coded), saved.strikes
        for column, texts in zip(columns, saved.names, strict=True):
            encoder.names[column] = {text: category_hash(text) for text in texts}
        encoder.changes.counts.update(saved.changes)
        encoder.changes.present = np.array(saved.present, np.int64)
        encoder.changes.standing = np.array(saved.standing, np.int64)
        encoder.changes.absent_at, encoder.changes.widened_at = np.array(absent_at, np.int64), saved.widened_at
        encoder.formats, encoder.not_features = checked_formats(saved.formats), set(saved.not_features)
        return encoder
