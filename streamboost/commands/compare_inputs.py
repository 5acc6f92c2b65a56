"""Reads a file of labels, and files of predictions from any model, into arrays with a row for each label."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamboost.aliases import Column
from streamboost.encoding.classes import Label, class_key
from streamboost.encoding.columns import FieldValues, read_times
from streamboost.encoding.fields import folded
from streamboost.encoding.values import NUMBER, quoted, to_seconds, to_text
from streamboost.errors import InputError, OptionError
from streamboost.explain.wording import counted
from streamboost.model.events import key_of
from streamboost.runtime.roles import Finder
from streamboost.runtime.settings import CompareOptions, as_flag, suggest
from streamboost.runtime.task import is_label
from streamboost.sources.batch import Batch
from streamboost.sources.file_options import FileOptions
from streamboost.sources.files import FileSource

log = logging.getLogger("streamboost")

OURS = "proba_"
# What other models call their output, from the most telling name to the least. The names are `folded`.
SCORES = (r".*prob(a|ability)?", r"y?score")
POINTS = (r"y?pred(ict|icted|iction)?|forecast|yhat", r"y?score", "p")
OF_A_CLASS = re.compile(r"(?:prob(?:a|ability)?[_ .]?|p[_ .]|p(?=\d))(.+)|(.+)[_ .]prob(?:a|ability)?", re.IGNORECASE)
# What saving did to a value: the apostrophe that keeps a formula text, and the .0 of pandas' ids beside a blank.
AS_SAVED = re.compile(r"^'(?=\s*[-=+@])|(?<=\d)\.0$")
MAX_SHARED = 4  # columns of both files, by which the order of their rows is checked


class CodedColumn:
    """A column as numbers that stand for its distinct values."""

    def __init__(self, are_labels: bool, default_label: object = None) -> None:
        self.are_labels, self.default_label = are_labels, default_label
        self.numbers, self.parts = dict[Label, int](), [np.empty(0, np.int32)]

    def add(self, column: Column) -> None:
        values, indexes = FieldValues(column).distinct()
        self.parts.append(np.array([self._number(each) for each in values], np.int32)[indexes])

    def _number(self, value: object) -> int:
        value = value if self.default_label is None or is_label(value) else self.default_label
        if self.are_labels and not is_label(value):
            return -1
        name = class_key(AS_SAVED.sub("", to_text(value))) if self.are_labels else to_text(value)
        return self.numbers.setdefault(name, len(self.numbers))

    @property
    def codes(self) -> np.ndarray:
        self.parts = [np.concatenate(self.parts)]
        return self.parts[0]


@dataclass
class GroundTruth:
    path: str
    fields: Collection[str]
    labels: CodedColumn
    weights: np.ndarray
    times: np.ndarray | None
    keys: np.ndarray | None
    segments: CodedColumn | None


def _batches(
    path: str, options: FileOptions, verbatim: Sequence[str | None], target: str | None = None
) -> Iterator[Batch]:
    """A row that cannot be parsed is an error, since all later rows would be paired with the wrong ones."""
    with closing(FileSource(path, options, verbatim=verbatim, target=target, remember=False).read({})) as batches:
        for batch in batches:
            for each in batch.rejected:
                raise InputError(f"{each.origin.place}: {each.reason}")
            if batch.size:
                yield batch


def _numbers(batch: Batch, name: str, column: Column) -> np.ndarray:
    numbers, wrong, _ = (cells := FieldValues(column)).read(NUMBER)
    for row in [*wrong[:1].tolist(), *np.flatnonzero(np.isinf(numbers))[:1].tolist()]:
        raise InputError(f"{batch.place(row)}: {name!r} must be a finite number, not {quoted(cells.value(row))}")
    return numbers


def _column(batch: Batch, role: str, name: str) -> Column:
    column = Finder().find(batch.columns, name)
    if column is None and batch.has_header:
        raise _lacks(batch.place(0), role, name, batch.columns)
    return [None] * batch.size if column is None else column


def _lacks(place: str, role: str, name: str, fields: Collection[str]) -> OptionError:
    hint = f" Give its name in this file too, as in --id {name},OTHER" * (role == "id")
    finding = f"{as_flag(role)} {name!r} matches no field of {quoted(list(fields))}"
    return OptionError(f"{place}: {finding}.{suggest(name, list(fields))}{hint}")


def _id_fields(given: str | None) -> list[str]:
    return [given, *re.split("[,+]", given)] if given else []


def _keys(batch: Batch, given: str) -> np.ndarray:
    """0 where there is no id. `given` is like store+date,shop+day: the first spelling that the file has counts."""
    for names in ([given], *(each.split("+") for each in given.split(","))):
        columns = [column for name in names if (column := Finder().find(batch.columns, name)) is not None]
        if len(columns) == len(names):
            parts = np.array([_hashed(each) for each in columns])
            return (parts * 1_000_003 ** np.arange(len(parts))[:, None]).sum(axis=0) * parts.all(axis=0)
    return _hashed(_column(batch, "id", given))


def _hashed(column: Column) -> np.ndarray:
    """Alike in every format that the values can be saved in."""
    values, indexes = FieldValues(column).distinct()
    texts = (AS_SAVED.sub("", to_text(each)) for each in values)
    texts = (str(to_seconds(each) or each) if each[4:8:3] == "--" else each for each in texts)
    return np.fromiter(map(key_of, texts), np.int64, len(values))[indexes]


def read_truth(path: str, settings: CompareOptions, options: FileOptions) -> GroundTruth:
    named = {role: name for role in ("target", "time", "weight", "segment") if (name := getattr(settings, role))}
    labels, segments = CodedColumn(True, settings.default_label), CodedColumn(False)
    seen, fields = set[str](), dict[str, None]()
    weights, times, keys = [np.empty(0)], [np.empty(0)], [np.empty(0, np.int64)]
    for batch in _batches(path, options, [*_id_fields(settings.id), settings.segment], settings.target):
        fields |= dict.fromkeys(batch.columns)
        seen |= {role for role, name in named.items() if Finder().find(batch.columns, name) is not None}
        found = {role: _column(batch, role, name) for role, name in named.items()}
        labels.add(found["target"])
        weights.append(_numbers(batch, settings.weight, found["weight"]) if settings.weight else np.ones(batch.size))
        if settings.time:
            times.append(read_times(found["time"], batch.size)[0])
        if settings.id:
            keys.append(_keys(batch, settings.id))
        if settings.segment:
            segments.add(found["segment"])
        for role, is_wrong in {"weight": ~(weights[-1] >= 0), "time": np.isnan(times[-1])}.items():
            for row in np.flatnonzero(is_wrong & (labels.parts[-1] >= 0)[: len(is_wrong)])[:1].tolist():
                raise InputError(f"{batch.place(row)}: {named[role]!r} is no usable {role}")
    if not fields:
        raise InputError(f"{path} has no records")
    for role in sorted(named.keys() - seen):
        raise _lacks(path, role, named[role], fields)
    return GroundTruth(
        path,
        fields,
        labels,
        np.concatenate(weights),
        np.concatenate(times) if settings.time else None,
        np.concatenate(keys) if settings.id else None,
        segments if settings.segment else None,
    )


@dataclass
class ModelOutput:
    """One model's predictions. NaN, or a code of -1, is none."""

    name: str
    columns: list[str]  # that were read
    probabilities: dict[Label, np.ndarray]  # by class, if the columns name their classes
    values: np.ndarray | None = None  # of a column that names no class, unless it holds the words in `classes`
    classes: tuple[list[Label], np.ndarray] | None = None

    @property
    def has_plain_column(self) -> bool:
        return self.values is not None or self.classes is not None


def read_predictions(given: str, truth: GroundTruth, settings: CompareOptions, options: FileOptions) -> ModelOutput:
    """`given` is FILE or FILE:COLUMN."""
    path, _, named = given.rpartition(":")
    if Path(given).exists() or not Path(path).is_file():
        path, named = given, ""
    known, keys, size = truth.labels.numbers, [np.empty(0, np.int64)], 0
    numbers, classes, column = dict[str, list[np.ndarray]](), CodedColumn(True), None
    of_class, fields = dict[str, Label](), dict[str, None]()
    for batch in _batches(path, options, _id_fields(settings.id)):
        fields |= dict.fromkeys(batch.columns)
        if settings.id:
            keys.append(_keys(batch, settings.id))
        names = [Finder().spelling(batch.columns, named)] if named else list(batch.columns)
        if names[0] not in batch.columns and batch.has_header:
            raise OptionError(f"{path} has no column {named!r}. Its columns are {quoted(list(batch.columns))}")
        if not (of_class := of_class | _class_columns(names, known)) and not column:
            of_class = _class_columns([column := _find_column(path, names, known, settings)], known)
        if of_class:  # ours also says which class its threshold chose
            column = "prediction" if "prediction" in fields and not named and OURS in "".join(of_class) else None
        for name in dict.fromkeys([*numbers, *of_class, *filter(None, [column])]):
            cells = batch.columns.get(name, [None] * batch.size)
            if name == column and (classes.numbers or _holds_words(cells, known)):
                classes.parts += [np.full(size - sum(map(len, classes.parts)), -1, np.int32)]
                classes.add(cells)
            else:
                numbers.setdefault(name, [np.full(size, np.nan)]).append(_numbers(batch, name, cells))
        size += batch.size
    if not size:
        raise InputError(f"{path} has no records")
    columns = {name: np.append(np.concatenate(parts), np.nan) for name, parts in numbers.items()}
    if truth.keys is None:
        rows = _rows_by_order(path, len(truth.weights), size, options)
        _check_order(path, truth, [name for name in fields if name not in (column, *of_class)], options)
    else:
        rows = _rows_by_id(path, truth.keys, np.concatenate(keys))
    probabilities = {each: columns[name][rows] for name, each in of_class.items()}
    output = ModelOutput(given, list(of_class) or [str(column)], probabilities)
    if classes.numbers:
        output.classes = list(classes.numbers), np.append(classes.codes, -1)[rows]
    elif column:
        output.values = columns[column][rows]
    if not (classes.numbers or any(np.isfinite(each[rows]).any() for each in columns.values())):
        raise InputError(f"{given} has only blanks in {quoted(output.columns)}")
    return output


def _holds_words(column: Column, classes: Collection[Label]) -> bool:
    """Not for a stray word among scores, which is an error."""
    numbers, wrong, _ = (cells := FieldValues(column)).read(NUMBER)
    if not (len(wrong) and any(isinstance(each, str) for each in classes)):
        return False
    return bool(np.isnan(numbers).all()) or any(to_text(cells.value(row)) in classes for row in wrong.tolist())


def _class_columns(names: list[str], classes: Collection[Label]) -> dict[str, Label]:
    """Those that name the class whose probability they hold, as do proba_fraud, p1, ok_probability and fraud."""
    ours = {name: class_key(name.removeprefix(OURS)) for name in names if name.startswith(OURS)}
    if any(each in classes for each in ours.values()):
        return ours
    alike = {key: each for each in classes for key in (folded(str(each)), each)}
    worded = {name: found[1] or found[2] for name in names if (found := OF_A_CLASS.fullmatch(name))}
    for words in (worded, {name: name for name in names}):
        keys = {name: key if (key := class_key(word)) in alike else folded(word) for name, word in words.items()}
        of_class = {name: alike[key] for name, key in keys.items() if key in alike}
        # Alone, p90 is a quantile of some numbers, and 0 is what pandas calls a column that has no name.
        is_word = len(names) == 1 and any(isinstance(each, str) for each in classes)
        is_telling = len(classes) == 2 and (words is worded or is_word)
        if of_class and (is_telling or len(of_class) == len(classes) > 1):
            return of_class
    return {}


def _find_column(path: str, names: list[str], classes: Collection[Label], settings: CompareOptions) -> str:
    roles = (*_id_fields(settings.id), settings.time, settings.weight, settings.segment)
    free = [name for name in names if folded(name) not in map(folded, filter(None, roles))] or names
    free = [name for name in free if folded(name) != folded(str(settings.target))] or free
    for pattern in (*SCORES * (len(classes) == 2), *POINTS, ".*"):
        if found := [name for name in free if re.fullmatch(pattern, folded(name))]:
            break
    if len(found) > 1:
        raise OptionError(f"say which column of {path} holds the predictions, as {path}:COLUMN. It has {quoted(free)}")
    return found[0]


def _check_order(path: str, truth: GroundTruth, fields: list[str], options: FileOptions) -> None:
    """Rows that match by their order must not have the labels' own ids or times in another order."""
    names = [name for name in fields if folded(name) in map(folded, truth.fields)][:MAX_SHARED]
    if not names or path == truth.path:
        return
    own, theirs = (
        np.hstack([[_hashed(_column(batch, "id", name)) for name in names] for batch in _batches(each, options, names)])
        for each in (path, truth.path)
    )
    for name, one, other in zip(names, own, theirs, strict=True):
        if not np.array_equal(one, other) and np.array_equal(np.sort(one), np.sort(other)):
            raise InputError(f"{path} has its {name!r} in another order than the labels. Match the rows with --id")


def _rows_by_order(path: str, n_labels: int, size: int, options: FileOptions) -> np.ndarray:
    """For each label, its row among the predictions, or -1. Readers skip blank rows, but count lines."""
    if size == n_labels:
        return np.arange(size)
    places = (batch.place(row) for batch in _batches(path, options, []) for row in range(batch.size))
    lines = np.array([int(found[1]) for place in places if (found := re.search(r" line (\d+)$", place))])
    if len(lines) < size or lines[0] < 2 or lines[-1] != n_labels + 1:
        raise InputError(f"{path} has {size:,} rows and the labels have {n_labels:,}. Match them with --id")
    rows = np.full(n_labels, -1)
    rows[lines - 2] = np.arange(size)
    return rows


def _rows_by_id(path: str, wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    known, firsts = np.unique(keys, return_index=True)
    places = np.minimum(known.searchsorted(wanted), len(known) - 1)
    rows = np.where((known[places] == wanted) & (wanted != 0), firsts[places], -1)
    if n_repeats := np.count_nonzero(keys) - np.count_nonzero(known):
        log.warning("%s: %s an --id. The first prediction of each counts", path, counted(int(n_repeats), "rows repeat"))
    if (rows < 0).all():
        raise InputError(f"no --id in {path} is among those of the labels. Check that both files write them alike")
    return rows
