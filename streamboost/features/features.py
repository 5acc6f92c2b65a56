"""Turns the encoder's matrix into the engine's, by following the join's steps ahead of the engine."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import msgspec
import numpy as np

from streamboost.aliases import AnyRecord
from streamboost.encoding.classes import Label
from streamboost.encoding.encoder import Encoder
from streamboost.encoding.records import Records
from streamboost.encoding.schema import ColumnName
from streamboost.encoding.values import CATEGORY, NUMBER, quoted
from streamboost.engine.arrays import Arrays, require, resized, restore
from streamboost.engine.steps import predicting_steps
from streamboost.errors import InputError
from streamboost.features import table
from streamboost.features.plan import Made, Plan
from streamboost.features.planner import MAX_SERIES, Planner
from streamboost.features.slots import TraceSlots, new_traces
from streamboost.features.strings import character_kinds, folded_text, pack
from streamboost.kernels.features import layout
from streamboost.kernels.features.layout import FeatureState, Strings
from streamboost.kernels.features.steps import NOTE, READ, follow_steps
from streamboost.kernels.layout import LEARN, PREDICT, STEP, Array
from streamboost.kernels.step_survey import survey_steps
from streamboost.losses import Objective

MARKS, MIN_REPORTS = 8192, 16
NO_STRINGS = pack([], 0)
pack_step = struct.Struct("3q3d").pack_into


class Features:
    """Until it has a plan it is not `active`, and the engine's matrix is the encoder's. Not safe across threads."""

    def __init__(self, encoder: Encoder, classes: Sequence[Label] | None, loss: Objective, plan: Plan) -> None:
        """`classes` is the model's own list, which grows. A censored label counts only as an event or none."""
        self.encoder, self.options, self.classes, self.plan = encoder, encoder.options, classes, plan
        self.counters = np.zeros(1, layout.FEATURE_COUNTERS)
        self.counters["censored"], self.counters["counts_from"] = loss.traits.censored, -math.inf
        self._is_crowded = self.counters["crowded"].data
        self.table, self.weights = table.empty_table(0), np.zeros((0, 2), np.float32)
        self.variety, self.repeats = np.zeros(0, np.uint64), np.zeros(0, np.int64)
        self.slots, self.active = TraceSlots(plan), False
        self._follow_steps: Callable[..., int] | None = None

    # Shape

    def require_fields(self, names: Iterable[object]) -> None:
        """Refuse a first frame that lacks a field named in the options, since the name is surely misspelt."""
        given = list(map(str, names))
        for name in filter(None, [self.plan.time, *self.options.worded_fields]):
            if name not in given and name.partition(".")[0] not in given:
                raise InputError(f"{quoted(name)} is in time, entities or text, but the fields are {quoted(given)}")

    def extend(self, categorical: list[bool]) -> list[bool]:
        """Follow the encoder's new columns, or a new class. Returns which of the engine's new ones are categorical."""
        n_columns = len(self.plan.columns) or self.encoder.schema.width - len(categorical)
        if not self.plan.closed:
            Planner(self.plan, self.encoder, self.classes).follow_shape()
        if not self.plan.columns:
            return categorical
        self.assemble()
        return self._categorical_from(n_columns)

    def review(self, recent_values: Callable[[list[int]], Array]) -> list[bool]:
        """The same after a look at what the fields have held. `recent_values` gives some of the encoder's columns."""
        if self.plan.closed:
            return []
        n_columns = len(self.plan.columns) or self.encoder.schema.width
        planner, before = Planner(self.plan, self.encoder, self.classes), msgspec.json.encode(self.plan)
        self.plan.reported = bool(self.counters["reports"][0] >= MIN_REPORTS)
        planner.review(self.variety, recent_values)
        if retired := planner.retire_serial_numbers(self.encoder.records * self.plan.ordered, self.repeats):
            self.table.keys[table.of_groups(self.table, retired)] = 0
            self.table = table.rehashed(self.table, len(self.table.keys))
        if not self.plan.columns or msgspec.json.encode(self.plan) == before:
            return []
        self.assemble()
        return self._categorical_from(n_columns)

    def may_find_ids(self) -> bool:
        return Planner(self.plan, self.encoder, self.classes).may_find_ids()

    def _categorical_from(self, first: int) -> list[bool]:
        return [column.aspect == CATEGORY.name for column in self.columns[first:]]

    @property
    def columns(self) -> list[ColumnName]:
        """The engine's. A made column counts as a field of its own."""
        raw = self.encoder.schema.columns
        made = (
            each if isinstance(each, int) else ColumnName(each.name, CATEGORY.name if each.categorical else NUMBER.name)
            for each in self.plan.columns
        )
        return [raw[each] if isinstance(each, int) else each for each in made] if self.active else raw

    def place_of(self, column: int) -> int:
        """The engine's column for one of the encoder's."""
        return int(self.state.places[column]) if self.active else column

    def category_names(self, place: int) -> dict[float, str]:
        """From a value in a column of the engine to its name, for display."""
        if isinstance(column := self.plan.columns[place] if self.active else place, Made):
            return {float(code): str(each) for code, each in enumerate(self.classes or ())}
        return {0.0: "any"} if column in self.plan.withheld else self.encoder.category_names(column)

    def sources(self) -> dict[str, str]:
        """For each made column, the field that it owes most to."""
        return {each.name: each.source for each in self.plan.columns if isinstance(each, Made)}

    def anchors(self) -> Array | None:
        """The columns that forecast the label by themselves. A censored label has none."""
        if not self.active or self.counters["censored"][0]:
            return None
        return self.plan.anchors(len(self.classes or ()) if self.classes is not None else None)

    def assemble(self) -> None:
        """Lay out the plan as the kernels read it."""
        plan, fields, counters, memory_mb = (
            self.plan,
            self.encoder.schema.fields,
            self.counters[0],
            self.options.memory_mb,
        )
        if not len(self.table.keys):
            self.table = table.first_table(memory_mb)
        if plan.scores and not len(self.weights):
            self.weights = table.empty_weights(memory_mb)
        self.slots.widen(plan)
        self.encoder.nameless = set(plan.withheld)
        width, strings, keyed = self.encoder.schema.width, plan.strings, plan.keyed
        self.variety, self.repeats = resized(self.variety, width), resized(self.repeats, len(plan.groups))
        counters["n_classes"] = 2 * counters["censored"] if self.classes is None else max(len(self.classes), 2)
        counters["timed"], counters["likeliest_column"], counters["spans"] = (
            bool(plan.time),
            plan.likeliest,
            [*plan.spans.values()],
        )
        counters["may_grow"] = 2 * len(self.table.keys) <= table.max_entries(memory_mb)
        counters["amounts"][: len(plan.amounts)] = [fields[name][0].column for name in plan.amounts]
        counters["score_columns"][: len(plan.scores)] = plan.scores
        groups = np.zeros(len(plan.groups), layout.GROUP)
        for row, group in zip(groups, plan.groups, strict=True):
            row["n_parts"], row["season"], row["parent"] = (
                len(group.fields) * (not group.season),
                group.season,
                group.parent,
            )
            row["on_trial"], row["retired"] = group.found, group.retired
            row["parts"][: len(group.fields)] = list(map(keyed.index, group.fields))
            row["columns"] = group.columns
        parts = [(plan.by_value[name], -1) if name in plan.by_value else (-1, strings.index(name)) for name in keyed]
        clocks = [(*self._clock(name), difference) for name, difference in plan.clocks.items()]
        n_tokens = 1 + len(groups) + len(plan.categories) + layout.MAX_TOKENS * len(plan.texts)
        self.state = FeatureState(
            counters=self.counters,
            places=np.array([at for at, each in enumerate(plan.columns) if isinstance(each, int)], np.int64),
            withheld=np.isin(np.arange(width), plan.withheld),
            variety=self.variety,
            groups=groups,
            parts=np.array(parts, layout.PART),
            repeats=self.repeats,
            clocks=np.array(clocks, layout.CLOCK),
            categories=np.array([fields[name][0].column for name in plan.categories], np.int64),
            texts=np.arange(len(strings) - len(plan.texts), len(strings), dtype=np.int64),
            character_kinds=character_kinds() if plan.texts else np.zeros(0, np.uint8),
            table=self.table,
            weights=self.weights,
            in_hand=new_traces(plan, 1),
            tokens=np.zeros(n_tokens, np.uint64),
            strengths=np.zeros(n_tokens),
            marks=np.zeros(MARKS, np.int64),
            scores=np.zeros(max(len(self.classes or ()), 2)),
        )
        # For each string: its field, that field's column of categories if it has one yet, and whether it is free text.
        self.strings = [
            (
                name,
                next((part.column for part in fields.get(name, ()) if part.type is CATEGORY), -1),
                at in self.state.texts,
            )
            for at, name in enumerate(strings)
        ]
        self.row, self._row_step, self.active = np.full((1, width), np.nan), np.zeros(1, STEP), True
        bounds, characters = np.zeros(2 * len(strings), np.int64), np.zeros(64, np.uint32)
        self._row_strings = Strings(characters, bounds.reshape(-1, 2))
        self._step_bytes = self._row_step.view(np.uint8).data
        self.row_buffer, self._row_bounds, self._row_bytes = self.row[0].data, bounds.data, characters.data.cast("B")

    def _clock(self, name: str) -> tuple[int, float]:
        """A field's column of times, and its unit. A plain number is seconds."""
        parts = [part for part in self.encoder.schema.fields.get(name, ()) if part.type is not CATEGORY]
        return (parts[0].column, parts[0].type.per_second or 1.0) if parts else (-1, 1.0)

    # Steps

    def follow(self, records: Records, X: Array, first_row: int, steps: Array, mode: int = NOTE) -> Array:
        """The engine's matrix for these steps, in which labels are the engine's. X is the batch's from `first_row` on.

        Rows that no step names are left undefined.
        """
        if not self.active:
            return X
        matrix, (start, stop, _, _) = np.empty((len(X), len(self.plan.columns))), survey_steps(steps)
        texts = [records.texts(column, first_row + start, first_row + stop) for _, column, _ in self.strings]
        for at in self.state.texts.tolist():
            texts[at] = list(map(folded_text, texts[at]))
        if start:
            steps = steps.copy()
            steps["row"] -= start
        self.run(X[start:stop], pack(texts, stop - start) if texts else NO_STRINGS, steps, mode, matrix[start:stop])
        return matrix

    def encode(self, records: Records, start: int, stop: int, mode: int = READ) -> Array:
        """The engine's matrix for some records that are only predicted."""
        X = records.encode(start, stop)
        if not self.active:
            return X
        return self.follow(records, X, start, predicting_steps(len(X)), mode)

    def run(self, X: Array, strings: Strings, steps: Array, mode: int, matrix: Array) -> None:
        if mode != READ and len(steps):
            self.slots.reserve(survey_steps(steps)[2] if mode == NOTE else int(steps["slot"].max()) + 1)
        done = 0
        while done < len(steps):
            done += follow_steps(self.state, self.slots.traces, X, strings, steps[done:], mode, matrix)
            self._grow_if_crowded()

    def _grow_if_crowded(self) -> None:
        if self._is_crowded[0]:
            self.table = table.rehashed(self.table, 2 * len(self.table.keys))
            self.counters["crowded"] = 0
            self.counters["may_grow"] = 2 * len(self.table.keys) <= table.max_entries(self.options.memory_mb)
            self.state = self.state._replace(table=self.table)

    def pass_over_the_past(self) -> None:
        """For a copy that only predicts. Records from before now are old ones, which have been counted already."""
        if self.plan.time and self.counters["records"][0]:
            self.counters["counts_from"] = self.counters["now"]

    def follow_row(
        self, record: AnyRecord, mode: int, row: Array, label: float | None = None, weight: float = 1.0
    ) -> None:
        """One step for a record that has been written to `row_buffer`. It writes the engine's (1, n) `row`."""
        text_of, characters, bounds, end = self.encoder.writer.text_of, "", self._row_bounds, 0
        for at, (name, column, folds) in enumerate(self.strings):
            if column >= 0 and not math.isnan(self.row_buffer[column]):
                characters += folded_text(text_of(record, name)) if folds else text_of(record, name)
            bounds[2 * at], bounds[2 * at + 1] = end, (end := len(characters))
        if end > len(self._row_strings.characters):
            self._row_strings = self._row_strings._replace(characters=np.zeros(2 * end, np.uint32))
            self._row_bytes = self._row_strings.characters.data.cast("B")
        self._row_bytes[: 4 * end] = characters.encode("utf-32-le", "surrogatepass")
        pack_step(self._step_bytes, 0, PREDICT if label is None else LEARN, 0, 0, 0.0, label or 0.0, weight)
        arguments = self.state, self.slots.traces, self.row, self._row_strings, self._row_step, mode, row
        (self._follow_steps or self._bind(arguments))(*arguments)
        self._grow_if_crowded()

    def _bind(self, arguments: tuple[object, ...]) -> Callable[..., int]:
        self._follow_steps = follow_steps.compiled_for(arguments)
        return self._follow_steps

    # Waiting records

    def keep_slots(self, slots: Array) -> None:
        """Renumber these slots from 0, and let go of all others."""
        if self.active:
            self.slots.keep(slots)

    @cached_property
    def slot_bytes(self) -> int:
        """About what a waiting record takes for its trace and its made columns.

        It goes by the options alone, since the number of records that may wait must not depend on batch edges.
        """
        options, time = self.options, self.plan.time
        if not (time or options.worded_fields):
            return 0
        n_entities = MAX_SERIES * bool(time) if options.entities is None else len(options.entity_fields)
        return 200 + 170 * n_entities + 5 * layout.DIGEST * len(options.text_fields)

    # Saving

    def _counted(self) -> Arrays:
        counters = {f"counters.{name}": self.counters[name] for name in layout.STATEFUL}
        return counters | {"variety": self.variety, "repeats": self.repeats}

    def _unproven(self) -> list[int]:
        """The groups of fields whose values have never come again. A frozen form leaves out their ids."""
        return [at for at, group in enumerate(self.plan.groups) if group.found and not self.repeats[at]]

    def frozen_stores(self) -> table.Stores:
        return table.copy_stores(self.table, self.weights, self._unproven())

    def to_arrays(self, frozen: bool = False, with_stores: bool = True) -> Arrays:
        """A `frozen` form has no waiting records."""
        if not self.active:
            return {}
        arrays = {name: view.copy() for name, view in self._counted().items()}
        if with_stores:
            arrays |= table.stores_to_arrays(self.table, self.weights, self._unproven() if frozen else [])
        return arrays | (TraceSlots(self.plan) if frozen else self.slots).to_arrays()

    def restore(self, saved: Mapping[str, Array], stores: table.Stores | None = None) -> None:
        if not self.plan.columns:
            return
        self.plan.check(self.encoder.schema, len(self.classes or ()))
        self.table, self.weights = stores or table.restore_stores(saved, self.options.memory_mb)
        require(bool(len(self.weights)) == bool(self.plan.scores), "the weights do not fit")
        self.slots.restore(saved, self.plan)
        self.assemble()
        restore(self._counted(), saved)
        require(0 <= self.counters["records"][0] < 2**48, "a count is out of range")
