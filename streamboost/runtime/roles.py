"""Tells a batch's features from its target, weight, id and times."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from streamboost.aliases import Column
from streamboost.encoding.columns import to_list
from streamboost.encoding.fields import folded
from streamboost.encoding.labels import NO_OUTCOMES, OutcomeColumns
from streamboost.encoding.nesting import pick
from streamboost.encoding.values import quoted, to_text
from streamboost.errors import OptionError
from streamboost.model.base_model import BaseModel
from streamboost.model.model import Model
from streamboost.options import Options
from streamboost.runtime.settings import OF_LABELS, as_flag, suggest
from streamboost.sources.batch import Batch

log = logging.getLogger("streamboost")


MAX_LISTED = 30


class Finder:
    """Matches a name exactly, or else ignoring case, spaces and underscores."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.alike: dict[str, list[str]] = {}
        # In a stream with both "y" and "Y", a batch that lacks the one must not fall back on the other.
        self.ambiguous: set[str] = set()

    def spellings(self, columns: Mapping[str, Column], name: str) -> list[str]:
        if (names := list(columns)) != self.names:
            self.names, self.alike = names, {}
            for each in names:
                self.alike.setdefault(folded(each), []).append(each)
        return self.alike.get(folded(name), [])

    def spelling(self, columns: Mapping[str, Column], name: str) -> str:
        if len(alike := self.spellings(columns, name)) > 1:
            self.ambiguous.add(name)
        return alike[0] if alike and name not in self.ambiguous else name

    def find(self, columns: Mapping[str, Column], name: str | None) -> Column | None:
        return None if name is None else pick(columns, self.spelling(columns, name))


def no_such_field(flag: str, name: str, fields: Iterable[str]) -> str:
    known = list(fields)
    listed = ", ".join(map(quoted, known[:MAX_LISTED]))
    more = f" and {len(known) - MAX_LISTED} more" if len(known) > MAX_LISTED else ""
    hint = " If the file has more, give --delimiter." if len(known) == 1 else ""
    if flag in ("weight", "id", "time", "label_time"):
        hint += f" If it comes from the checkpoint, {as_flag(flag)} '' takes it away."
    return f"{as_flag(flag)} {name!r} matches no field.{suggest(name, known)} The fields are {listed}{more}.{hint}"


class Roles:
    def __init__(self, named: dict[str, str | None], not_features: Iterable[str] = ()) -> None:
        """`named` maps options, such as "target", to the fields that they name."""
        self.named = {role: name for role, name in named.items() if name is not None}
        self.not_features = sorted({*self.named.values(), *not_features})
        self.finder = Finder()

    def unified(self, batch: Batch, others: Iterable[str | None]) -> Batch:
        """Join the spellings of each named field, so that a message means the same in a batch as it does alone."""
        finder = self.finder
        for name in () if batch.has_header else filter(None, (*self.not_features, *others)):
            if len(alike := finder.spellings(batch.columns, name)) < 2 or name in finder.ambiguous:
                continue
            parts = [to_list(batch.columns[each], batch.size) for each in alike]
            is_given = np.array([[value is not None for value in part] for part in parts])
            differ = any(
                len({to_text(each) for each in row if each is not None}) > 1 for row in zip(*parts, strict=True)
            )
            if differ or (name == self.named.get("target") and _has_lookalike(is_given, batch.is_label)):
                finder.ambiguous.add(name)
                continue
            column = [parts[part][row] for row, part in enumerate(is_given.argmax(axis=0).tolist())]
            columns = {key: each for key, each in batch.columns.items() if key not in alike}
            batch = replace(batch, columns=columns | {name: column})
        return batch

    def column(self, batch: Batch, role: str) -> Column:
        """None if there is no such role, or no record of the batch has the field."""
        return self.field(batch, role, self.named[role]) if role in self.named else None

    def required(self, batch: Batch, role: str) -> Column | None:
        """A batch in which no record has the role's field is as bad as one in which only some have."""
        column = self.column(batch, role)
        return [None] * batch.size if column is None and role in self.named else column

    def outcomes(self, batch: Batch) -> OutcomeColumns:
        if self.named.keys().isdisjoint(OutcomeColumns._fields):
            return NO_OUTCOMES
        return OutcomeColumns._make(self.required(batch, role) for role in OutcomeColumns._fields)

    def field(self, batch: Batch, flag: str, name: str) -> Column | None:
        column = self.finder.find(batch.columns, name)
        if column is None and batch.has_header:
            place = batch.place(0) if batch.size else "the header"
            raise OptionError(f"{place}: {no_such_field(flag, name, batch.columns)}")
        return column

    def excluded(self, batch: Batch, ignored: Collection[str] | None) -> set[str]:
        return {self.finder.spelling(batch.columns, name) for name in (*self.not_features, *(ignored or ()))}

    def features(self, batch: Batch, model: Model) -> tuple[Mapping[str, Column], set[str]]:
        """The columns, with the time, entities and text under the model's names for them, and those to leave out."""
        options, time, columns = model.options, model.features.plan.time, batch.columns
        excluded = self.excluded(batch, options.ignore)
        read = [("text" if name in options.text_fields else "entities", name, name) for name in options.worded_fields]
        of_labels = {folded(self.named[role]): role for role in ("label_time", *OF_LABELS[::-1]) if role in self.named}
        for flag, own, name in [*read, *([("time", time, self.named.get("time", time))] if time else ())]:
            if (role := of_labels.get(folded(name))) and flag != "time":
                raise OptionError(f"{name!r} is the {as_flag(role)}, so it cannot be in {as_flag(flag)}")
            self.field(batch, flag, name)
            if (spelled := self.finder.spelling(batch.columns, name)) != own and spelled in columns:
                columns = {own if key == spelled else key: column for key, column in columns.items() if key != own}
            if role in (None, "label_time"):
                excluded.discard(own)
        return with_timestamps(columns, batch, model), excluded


def _has_lookalike(is_given: np.ndarray, is_label: np.ndarray | None) -> bool:
    """Of the target's (spellings, rows). A feature is one that label messages lack, or that is beside only nulls."""
    if is_label is None or not is_label.any():
        return not is_given.any(axis=1).all()
    return bool((is_given.any(axis=1) & ~is_given[:, is_label].any(axis=1)).any())


def with_timestamps(columns: Mapping[str, Column], batch: Batch, model: BaseModel) -> Mapping[str, Column]:
    """A message that lacks the model's time field has its timestamp there, as when a backtested model goes live."""
    name = model.features.plan.time
    if name is None or "." in name or batch.times is None or not batch.carried:
        return columns
    unit = parts[0].type.per_second if (parts := model.encoder.schema.fields.get(name)) else 1
    given = to_list(columns.get(name), batch.size)
    if not unit or None not in given:  # plain numbers are on another clock
        return columns
    stamps = (batch.times * unit).tolist()
    return {**columns, name: [stamp if own is None else own for own, stamp in zip(given, stamps, strict=True)]}


def warn_of_unseen(options: Options, fields: Collection[str]) -> None:
    """A misspelt `--ignore` lets a leak through. It is no error, since a stream may bring the field later."""
    columns, finder = dict.fromkeys(fields), Finder()
    for name in options.ignore or ():
        if finder.spelling(columns, name) not in columns and name.partition(".")[0] not in columns:
            log.warning("so far, %s", no_such_field("ignore", name, fields))
    for name in options.categorical or ():
        if name not in columns and name.partition(".")[0] not in columns:
            log.warning("so far, %s", no_such_field("categorical", name, fields))
