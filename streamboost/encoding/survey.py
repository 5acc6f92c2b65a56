"""What a batch would do to the schema, and which of its records do not fit.

The answer is that of taking the records one at a time. Only the cells that can matter are visited: a new field's
first value, the values that do not fit their field, and the first number in a field of text.
"""

import heapq
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from streamboost.encoding.cells import NOWHERE, Cells
from streamboost.encoding.kinds import CATEGORY, NUMBER, Kind, first_kinds, is_code, is_quantity, kinds_for, may_be_code
from streamboost.encoding.nesting import too_many_fields
from streamboost.encoding.schema import Part, Schema
from streamboost.encoding.values import quoted, to_text
from streamboost.options import Options

# Text persists in a field once it has come RUN times, at most GAP records apart, or TOTAL times in all.
RUN, GAP, TOTAL = 8, 20, 1000
FIRST = np.zeros(1, np.intp)


class Strikes(NamedTuple):
    """The records that were set aside for having text in one field."""

    total: int = 0
    run: int = 0
    latest: int = 0

    def add(self, record: int) -> "Strikes":
        return Strikes(self.total + 1, self.run + 1 if record - self.latest <= GAP else 1, record)

    @property
    def persistent(self) -> bool:
        return self.run >= RUN or self.total >= TOTAL


class Refusals:
    """The calls from Python that were refused for text in a field. They are no part of the model, and are not saved."""

    def __init__(self) -> None:
        self._fields: dict[str, tuple[Strikes, int | None]] = {}

    def persist(self, name: str, record: int, call: int) -> bool:
        """Count one more. `call` tells calls apart, because trying one again does not lengthen a run."""
        strikes, previous = self._fields.get(name, (Strikes(), None))
        strikes = strikes._replace(total=strikes.total + 1) if call == previous else strikes.add(record)
        self._fields[name] = strikes, call
        return strikes.persistent


class Change(NamedTuple):
    """What happens to one field at one record."""

    name: str
    parts: list[Part]  # those that it gains
    may_be_code: bool


class Survey:
    """Fills `changes`, by row among the accepted ones, and `strikes`. It adds the records that do not fit to `bad`."""

    def __init__(
        self, schema: Schema, options: Options, fields: dict[str, Cells], lenient: bool, refusals: Refusals
    ) -> None:
        self.schema, self.options, self.fields, self.lenient = schema, options, fields, lenient
        self.refusals = refusals
        self.categorical = set(map(str, options.categorical or ()))
        self.changes: dict[int, list[Change]] = {}
        self.strikes: dict[str, Strikes] = {}
        self._kinds: dict[str, Kind] = {}  # the first kind of each field in the batch that has one
        self._coded: set[str] = set()
        self._watched: dict[str, np.ndarray] = {}  # for each field, the cells that need a decision
        self._queue: list[tuple[int, str, int]] = []  # the next of them: row, field, and place in `_watched`
        self._width, self._n_fields = schema.width, len(schema.fields)

    def run(self, size: int, bad: dict[int, str], start: int, coded: set[str], strikes: dict[str, Strikes]) -> None:
        self.strikes, self._coded = dict(strikes), set(coded)
        if len(self.fields) > self.options.max_fields and self._all_too_wide(size, bad):
            return
        for name, cells in self.fields.items():
            if name not in self.schema.fields:
                self._watch_first_values(name, cells)
            elif not self.schema.takes_text(name):
                self._kinds[name] = self.schema.fields[name][0].kind
                self._watch_misfits(name, after=-1)
            elif self.schema.only_takes_text(name):
                self._kinds[name] = CATEGORY
                self._watch_quantities(name)
        bad_before, set_aside = sorted(bad), 0
        while self._queue and (self.lenient or not set_aside):
            row, places = self._next_row()
            accepted = row - set_aside - bisect_left(bad_before, row)
            cells_due = {name: int(self._watched[name][place]) for name, place in places.items()}
            if row not in bad and (reason := self._objection(cells_due, start + accepted)):
                bad[row] = reason
                set_aside += 1
            if row in bad:
                for name, place in places.items():
                    if self._watched[name] is FIRST:
                        self._watch_first_values(name, self.fields[name])
                    else:
                        self._enqueue(name, place + 1)
            else:
                self.changes[accepted] = [self._change(name, cell) for name, cell in cells_due.items()]

    def _all_too_wide(self, size: int, bad: dict[int, str]) -> bool:
        """So that a table with too many columns is refused without a visit to each cell."""
        filled = np.zeros(size, np.intp)
        for cells in self.fields.values():
            filled[cells.present() if cells.rows is None else cells.rows[cells.present()]] += 1
        for row in np.flatnonzero(filled > self.options.max_fields).tolist():
            bad.setdefault(row, too_many_fields(self.options))
        return len(bad) == size

    def _watch_first_values(self, name: str, cells: Cells) -> None:
        """Nearly always the first cell settles it, and then a column of words is never tried as numbers."""
        kind = CATEGORY if name in self.categorical else NUMBER
        if len(cells.values) and (first := kind.read(cells.value(0))) == first and name not in self._watched:
            self._watch(name, FIRST)
        else:
            self._watch(name, cells.present(kind), place=int(name in self._watched))

    def _watch_misfits(self, name: str, after: int) -> None:
        if len(watched := self.fields[name].read(self._kinds[name]).misfits):
            self._watch(name, watched[watched > after])

    def _watch_quantities(self, name: str, after: int = -1) -> None:
        texts, indexes = self.fields[name].read(CATEGORY).names or ([], NOWHERE)
        if name not in self.categorical and any(found := list(map(is_quantity, texts))):
            watched = np.flatnonzero(np.array(found)[indexes])
            self._watch(name, watched[watched > after])

    def _watch(self, name: str, cells: np.ndarray, place: int = 0) -> None:
        self._watched[name] = cells
        self._enqueue(name, place)

    def _enqueue(self, name: str, place: int) -> None:
        if place < len(self._watched[name]):
            heapq.heappush(self._queue, (self.fields[name].row(self._watched[name][place]), name, place))

    def _next_row(self) -> tuple[int, dict[str, int]]:
        row, places = self._queue[0][0], {}
        while self._queue and self._queue[0][0] == row:
            _, name, places[name] = heapq.heappop(self._queue)
        return row, places

    def _objection(self, cells: dict[str, int], record: int) -> str | None:
        new = sum(name not in self._kinds for name in cells)
        if new and self._n_fields + new > self.options.max_fields:
            return too_many_fields(self.options)
        reason = None
        for name, cell in cells.items():
            value = self.fields[name].value(cell)
            if self._kinds.get(name, CATEGORY) is CATEGORY or (name in self._coded and is_code(value)):
                continue
            if not self._persists(name, record):
                reason = reason or misfit(name, self._kinds[name], value)
        return reason

    def _persists(self, name: str, record: int) -> bool:
        """A file's records count as they are set aside. A frame is refused whole, so it is judged whole."""
        if self.lenient:
            self.strikes[name] = self.strikes.get(name, Strikes()).add(record)
            return self.strikes[name].persistent
        rows = map(self.fields[name].row, self._watched[name])
        if any(each.persistent for each in accumulate(rows, Strikes.add, initial=Strikes())):
            return True
        call = hash(tuple(to_text(cells.value(0)) for cells in self.fields.values()))
        return name in self.schema.fields and self.refusals.persist(name, record, call)

    def _change(self, name: str, cell: int) -> Change:
        value = self.fields[name].value(cell)
        if name not in self._kinds:
            kinds = (CATEGORY,) if name in self.categorical else first_kinds(name, value)
            self._kinds[name] = kinds[0]
            self._n_fields += 1
            if kinds[0] is not CATEGORY and may_be_code(value):
                self._coded.add(name)
            if kinds[0] is CATEGORY:
                self._watch_quantities(name, after=cell)
        elif self._kinds[name] is CATEGORY:
            kinds = kinds_for(to_text(value))
        else:
            kinds = (CATEGORY,)
        if CATEGORY not in (*kinds, self._kinds[name]):
            self._watch_misfits(name, after=cell)
        parts = []
        for kind in kinds:
            parts.append(Part(name, kind, self._width))
            self._width += kind.width
        return Change(name, parts, name in self._coded)


def misfit(name: str, kind: Kind, value: object) -> str:
    holds = "numbers" if kind is NUMBER else "times"
    return (
        f"field {quoted(name)} holds {holds}, but has {quoted(value)}; if it is a category, name it in categorical "
        f"(--categorical), or give this model {RUN} such records to learn"
    )
