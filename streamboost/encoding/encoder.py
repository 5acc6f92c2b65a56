"""What is known of the fields. A batch is read to `Records`, and a lone record goes through the `RowWriter`."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial

import msgspec
import numpy as np

from streamboost.encoding.columns import FieldValues, plain_values
from streamboost.encoding.expectations import Expectations, MissingFields
from streamboost.encoding.fields import FieldFormat, add_formats, checked_formats, folded
from streamboost.encoding.nesting import RawRecords, flatten
from streamboost.encoding.records import FieldChanges, PartValues, Records, ValuesByField, is_within_span
from streamboost.encoding.row_writer import Names, RowWriter, ValuesByRow
from streamboost.encoding.schema import FIRST_RECORDS, FieldChange, Schema, SchemaMonitor
from streamboost.encoding.schema_inference import ErrorCount, RefusedCalls, SchemaInference, type_mismatch
from streamboost.encoding.values import BOTH_ORDERS, CATEGORY, category_hash, is_prose, is_rare_code, likeness, quoted
from streamboost.errors import InputError, ModelFileError
from streamboost.options import Options

log = logging.getLogger("streamboost")


MAX_NAMES, MAX_NAME_LENGTH = 1024, 100  # of the categories of one field
FEW_NAMES = 256  # among more, such as ids, it is no surprise if two look alike


class SavedEncoder(msgspec.Struct, rename={"error_counts": "strikes", "status": "standing"}):  # as files have them
    parts: list[tuple[str, str]]
    records: int
    coded: list[str]
    error_counts: dict[str, ErrorCount]
    names: list[list[str]]  # for each categorical part
    changes: dict[str, int]
    present: list[int]
    status: list[int]
    absent_at: list[int] | None = None
    widened_at: int = 0
    formats: dict[str, FieldFormat] = {}
    not_features: list[str] = []
    long_prose: list[tuple[int, list[float]]] = []
    categorical: list[str] = []


class Encoder:
    def __init__(self, options: Options, schema: Schema | None = None) -> None:
        self.options = options
        self.schema = schema or Schema()
        self.records = 0
        self.coded: set[str] = set()  # the fields of numbers that may be codes
        self.error_counts: dict[str, ErrorCount] = {}
        self.refused_calls = RefusedCalls()
        self.names: Names = {}
        self.long_prose: dict[int, set[float]] = {}  # by column, the least hashes of sentences too long to be names
        self.nameless: Collection[int] = ()  # columns of ids or text, whose values the trees never see
        self.changes = SchemaMonitor()
        self.missing = MissingFields()
        self.formats: dict[str, FieldFormat] = {}
        self.not_features: set[str] = set()  # the folded names of a run's target, id and so on, which are expected
        self._warned_of: set[int | str] = set()  # columns with names that look alike, and fields that were lacking

    @cached_property
    def writer(self) -> RowWriter:
        return RowWriter(self.schema, self.options, self.names, self.formats)

    def read(
        self, table: RawRecords, size: int, bad: dict[int, str], lenient: bool, exclude: Collection[str]
    ) -> Records:
        """Check a batch, and change nothing that is learned. `bad` holds the rows that are known to be unusable."""
        self.not_features.update(map(folded, exclude))
        if not (size or table):  # as with a batch of labels
            return self._assemble({}, 0, bad, lenient, {})
        is_usual = not bad and is_within_span(self.records, size)  # or known names might be pruned meanwhile
        if is_usual and (written := self.writer.write_batch(table, size, exclude, learns=True)):
            return self._all_of(written)
        fields = self._flatten(table, size, bad, exclude)
        inference = SchemaInference(
            self.schema, self.options, fields, lenient, self.refused_calls, self.changes, self.writer.named_categorical
        )
        inference.run(size, bad, self.records, self.coded, self.error_counts)
        records = self._assemble(fields, size, bad, lenient, inference.changes)
        records.error_counts = inference.error_counts
        return records

    def _all_of(self, written: ValuesByRow) -> Records:
        size, width = written.X.shape
        return Records(size, width, written, np.arange(size), [], self.records, {}, self.error_counts)

    def _flatten(
        self, table: RawRecords, size: int, bad: dict[int, str], exclude: Collection[str] = ()
    ) -> dict[str, FieldValues]:
        fields = flatten(table, size, {*map(str, self.options.ignore or ()), *exclude}, self.options, bad)
        plain = {name: plain_values(fields[name], each) for name, each in self.formats.items() if name in fields}
        return fields | plain

    def adopt(self, formats: Mapping[str, FieldFormat]) -> None:
        """Remember how a file spelled its columns. A field that reads dates in both orders goes on doing so."""
        if any(self.formats.get(name) != each for name, each in formats.items()):
            fields = self.schema.fields
            spelled = {folded(name): name for name in (*fields, *self.formats)}
            for name, each in formats.items():
                name = name if name in fields else spelled.get(folded(name), name)
                if name not in fields or fields[name][0].type not in BOTH_ORDERS:
                    add_formats(self.formats, {name: each})

    def write_known(self, table: RawRecords, size: int, expected: Expectations | None) -> ValuesByRow | None:
        """A few usual records that are only predicted. None leaves them to `read_known`."""
        written = self.writer.write_batch(table, size, (), learns=False)
        if not written or (expected and not expected.accepts_all(written.records, written.X, self.missing)):
            return None
        for column in written.named_columns:
            if len(self.names.get(column, ())) <= FEW_NAMES and column not in self.nameless:
                self._warn_of_lookalikes(column, written.texts(column, 0, size))
        return written

    def read_known(
        self,
        table: RawRecords,
        size: int,
        lenient: bool = False,
        expected: Expectations | None = None,
        copied: Collection[str] = (),
    ) -> Records:
        """For predicting alone. Other fields than the schema's are passed over, and text never comes to persist."""
        if written := self.write_known(table, size, expected):
            return self._all_of(written)
        known, bad, own = self.schema.fields, dict[int, str](), table
        if not isinstance(table, list):
            roots = self.schema.roots
            own = {key: column for key, column in table.items() if str(key).partition(".")[0] in roots}
        fields = self._flatten(own, size, bad)
        for name in sorted(fields.keys() & known.keys()):
            cells, field_type = fields[name], known[name][0].type
            if field_type is CATEGORY and (names := cells.read(field_type).names):
                self._warn_of_lookalikes(known[name][0].column, names[0][:FEW_NAMES])
            for cell in () if self.schema.takes_text(name) else cells.read(field_type).mismatches:
                if not is_rare_code(cells.value(cell)):
                    bad.setdefault(cells.row(cell), type_mismatch(name, field_type, cells.value(cell)))
                    if not lenient:
                        break
        unknown_fields = partial(self._unknown_fields, table, own, size, fields, copied)
        lacking = expected.check(table, fields, size, unknown_fields, bad) if expected else []
        records = self._assemble(fields, size, bad, lenient, {})
        for name, count in lacking:
            self.missing.note(name, count)
        return records

    def _unknown_fields(
        self, table: RawRecords, own: RawRecords, size: int, fields: dict[str, FieldValues], copied: Collection[str]
    ) -> dict[str, FieldValues]:
        if not isinstance(table, list):
            fields = fields | self._flatten({key: column for key, column in table.items() if key not in own}, size, {})
        roles = {*self.not_features, *map(folded, copied)}
        return {name: fields[name] for name in fields if not (name in self.schema.fields or folded(name) in roles)}

    def _assemble(
        self, fields: dict[str, FieldValues], size: int, bad: dict[int, str], lenient: bool, changes: FieldChanges
    ) -> Records:
        if bad and not lenient:
            row = min(bad)
            raise InputError(bad[row] if size == 1 else f"row {row}: {bad[row]}")
        kept, new_rows = np.arange(size), None
        if bad:
            kept, new_rows = np.delete(kept, list(bad)), np.full(size, -1)
            new_rows[kept] = np.arange(len(kept))
        known, width = self.schema.fields, self.schema.width
        parts = [PartValues.read(part, fields[name], new_rows) for name in fields for part in known.get(name, ())]
        for row, made in changes.items():
            for part in (part for change in made for part in change.parts):
                parts.append(PartValues.read(part, fields[part.name], new_rows).since(row))
                width += part.type.width
        values, rejected = ValuesByField(parts), sorted(bad.items())
        return Records(len(kept), width, values, kept, rejected, self.records, changes, self.error_counts)

    def require_fields(self, names: Iterable[object], usual: Collection[str] | None = None) -> None:
        """Refuse a table that lacks most of the fields, or of the `usual` ones, since it would only get the prior."""
        given, fields = set(map(str, names)), self.schema.fields if usual is None else usual
        lacking = [name for name in fields if name not in given and name.partition(".")[0] not in given]
        if 2 * len(lacking) > len(fields):
            raise InputError(f"the data lacks {len(lacking)} of the model's {len(fields)} fields: {quoted(lacking)}")
        if not self._warned_of.issuperset(lacking):
            self._warned_of.update(lacking)
            log.warning("the data lacks %d of the model's fields, taken as missing: %s", len(lacking), quoted(lacking))

    def apply(self, changes: list[FieldChange], record: int) -> list[bool]:
        """Change the schema as one record demands. Returns whether each new column is categorical."""
        new_columns = []
        for name, parts, may_be_code, is_categorical in changes:
            if is_categorical:
                self.writer.named_categorical.add(name)
            if may_be_code:
                self.coded.add(name)
            if name in self.schema.fields:
                gained = "categories" if parts[0].type is CATEGORY else "numbers or times"
                self.changes.note("changed_type", name, f"also holds {gained} from record {record + 1} on")
            elif record >= FIRST_RECORDS:
                self.changes.note("appeared", name, f"appeared in record {record + 1}")
            for part in parts:
                self.schema.add(part)
                new_columns += [part.type is CATEGORY] * part.type.width
                if part.type is CATEGORY:
                    self.names[part.column] = {}
        self.changes.widen(self.schema.width, record)
        self.writer.refresh(change.name for change in changes)
        return new_columns

    def observe(self, X: np.ndarray, categories: Iterable[tuple[int, list[str]]]) -> None:
        """Take note of the next records, once their changes have been applied."""
        for column, texts in categories:
            if column < self.schema.width:  # or a later record of the batch is the first to have it
                self.remember(column, texts)
        self.changes.observe(X, self.records, self.schema)
        self.records += len(X)

    def remember(self, column: int, texts: Iterable[str]) -> None:
        if column in self.nameless:
            return
        names = self.names[column]
        unknown = [text for text in texts if text not in names]
        new = {text: category_hash(text) for text in unknown if 0 < len(text) <= MAX_NAME_LENGTH}
        if long := {category_hash(text) for text in unknown if len(text) > MAX_NAME_LENGTH and is_prose(text)}:
            self.long_prose[column] = set(sorted(long.union(self.long_prose.get(column, ())))[:MAX_NAMES])
        self._warn_of_lookalikes(column, new)
        names |= new

    def count_names(self, column: int) -> int:
        """How many values it has had. Of a great many, only those since the names were last pruned count."""
        return len(self.names[column]) + len(self.long_prose.get(column, ()))

    def _warn_of_lookalikes(self, column: int, texts: Collection[str]) -> None:
        names = self.names.get(column, {})
        if max(len(names), len(texts)) > FEW_NAMES or column in self._warned_of or names.keys() >= {*texts} - {""}:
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
            if len(names) > MAX_NAMES or (names and column in self.nameless):
                hashes = set(in_use(column))
                kept = {text: hashed for text, hashed in names.items() if hashed in hashes}
                names.clear()  # in place, as the writer holds it
                names.update(kept)

    def category_names(self, column: int) -> dict[float, str]:
        """From hash to name, for display. A long name, or one of a great many, may be absent."""
        return {hashed: text for text, hashed in sorted(self.names.get(column, {}).items())}

    def to_json(self) -> SavedEncoder:
        return SavedEncoder(
            self.schema.to_json(),
            self.records,
            sorted(self.coded),
            dict(sorted(self.error_counts.items())),
            [sorted(names) for names in self.names.values()],
            *self.changes.to_json(),
            dict(sorted(self.formats.items())),
            sorted(self.not_features),
            [(column, sorted(hashes)) for column, hashes in sorted(self.long_prose.items())],
            sorted(self.writer.named_categorical),
        )

    @classmethod
    def from_json(cls, options: Options, saved: SavedEncoder, width: int) -> "Encoder":
        encoder = cls(options, Schema.from_json(saved.parts, width))
        columns = [part.column for part in encoder.schema.parts if part.type is CATEGORY]
        absent_at = [saved.records] * width if saved.absent_at is None else saved.absent_at
        if (
            len(saved.names) != len(columns)
            or not len(saved.present) == len(saved.status) == len(absent_at) == width
            or not all(0 <= count < 2**62 for count in (saved.records, *saved.present, *saved.status, *absent_at))
            or not encoder.schema.fields.keys() >= set(saved.coded)
        ):
            raise ModelFileError("what it knows of its fields is inconsistent")
        encoder.records, encoder.coded, encoder.error_counts = saved.records, set(saved.coded), saved.error_counts
        for column, texts in zip(columns, saved.names, strict=True):
            encoder.names[column] = {text: category_hash(text) for text in texts}
        encoder.changes.restore(saved.changes, [saved.present, saved.status, absent_at], saved.widened_at)
        encoder.formats, encoder.not_features = checked_formats(saved.formats), set(saved.not_features)
        encoder.long_prose = {column: set(hashes) for column, hashes in saved.long_prose}
        encoder.writer.named_categorical.update(saved.categorical)
        return encoder
