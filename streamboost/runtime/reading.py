"""From a batch of a file or topic to what the model's join takes, by the roles that the user gave its fields."""

import logging
import math
import time
import zlib

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from streamboost.aliases import Column
from streamboost.encoding.arrow import any_match
from streamboost.encoding.classes import class_key
from streamboost.encoding.columns import FieldValues, read_times, to_list
from streamboost.encoding.labels import OutcomeColumns
from streamboost.encoding.records import Records
from streamboost.encoding.values import from_digits, quoted
from streamboost.errors import InputError
from streamboost.explain.wording import counted
from streamboost.kernels.join.event_time import WINDOW
from streamboost.kernels.join.outage import MIN_SILENCE, STRETCH
from streamboost.kernels.join.tables import BY_COUNT, BY_MESSAGE, BY_PROMISE
from streamboost.model.events import Timing, first_leak, read_keys
from streamboost.model.join import JoinRules
from streamboost.model.late_labels import check_default, follow_rules
from streamboost.model.model import Model
from streamboost.runtime.checkpoint import RunState
from streamboost.runtime.roles import Roles
from streamboost.runtime.settings import StreamOptions, as_flag, suggest
from streamboost.runtime.task import TaskGuess
from streamboost.runtime.task import is_label as has_label
from streamboost.sources.batch import Batch

log = logging.getLogger("streamboost")

MIN_UNLABELLED = 20  # fewer records than this without a label are no sign of a mistake
NOT_ITS_OWN_NAME = r"(?i)^(|true|false)$|^ | $|[^ -~]"  # what `to_text` may change


def follow_settings(model: Model, settings: StreamOptions) -> None:
    """Tell the model's join how labels come."""
    if not settings.late_roles:
        model.join_by(JoinRules(BY_COUNT, settings.delay))
        return
    mode = BY_PROMISE if "label_time" in settings.late_roles else BY_MESSAGE
    outcomes = [name for name in OutcomeColumns._fields if getattr(settings, name)]
    follow_rules(model, mode, settings.label_wait, settings.default_label, outcomes, settings.max_waiting, as_flag)
    if not (math.isnan(model.join.rules.default) or model.n_learned):
        log.info("with --default-label, learning starts once the first records have waited for --label-wait")


def read_ids(ids: Column | None, size: int) -> np.ndarray:
    """`read_keys`, at a third of the cost where each id is a whole number, or text that is its own name."""
    if not (isinstance(ids, pa.Array) and ids.type in (pa.string(), pa.int64())) or ids.null_count:
        return read_keys(ids, size)
    if any_match(texts := ids.cast(pa.string()), NOT_ITS_OWN_NAME):
        return read_keys(ids, size)
    data = texts.view(pa.binary()).to_pylist()
    high, low = (np.fromiter(map(checksum, data), np.int64, size) for checksum in (zlib.crc32, crc32c))
    return np.maximum(high << 31 ^ low, 1)


class BatchReader:
    def __init__(self, model: Model, roles: Roles, state: RunState, default_label: str | None = None) -> None:
        """`default_label` fills the blanks among labels that come with their records."""
        self.model, self.roles, self.state, self.guess = model, roles, state, TaskGuess(state.evidence, state.doubts)
        self.silence, self.is_silent = 0, False  # records since the last that brought a label, and if that is news
        self.latest_turn, self.has_leaked = -math.inf, False
        self.default_label = default_label if model.join.rules.mode == BY_COUNT else None
        if has_label(self.default_label):
            check_default(model.read_default(default_label), roles.named.keys() & OutcomeColumns._fields, as_flag)

    def read(self, batch: Batch) -> tuple[Records, np.ndarray | None]:
        """The records, and the events if labels come at their own time."""
        model, roles, events = self.model, self.roles, None
        labels, weights = roles.column(batch, "target"), roles.required(batch, "weight")
        outcomes, (columns, exclude) = roles.outcomes(batch), roles.features(batch, model)
        if model.join.rules.mode == BY_COUNT:
            labels = self._with_default(labels, batch.size) if has_label(self.default_label) else labels
            records = model.read(columns, batch.size, labels, weights, outcomes=outcomes, lenient=True, exclude=exclude)
        else:
            timing = self._timing(batch, bad := dict[int, str]())
            records, events = model.read_late(columns, labels, weights, timing, bad, outcomes=outcomes, exclude=exclude)
            self._warn_of_times(batch, events, records.kept)
        self.guess.check(records.new_labels, labels, (row for row, _ in records.rejected), batch.size)
        return records, events

    def _with_default(self, labels: Column | None, size: int) -> Column:
        if labels is None:  # a JSON record may leave the field out
            return [self.default_label] * size
        values, places = FieldValues(labels).distinct()
        filled = [each if has_label(each) else self.default_label for each in values]
        return list(map(filled.__getitem__, places.tolist()))

    def _timing(self, batch: Batch, bad: dict[int, str]) -> Timing:
        is_label = np.zeros(batch.size, bool) if batch.is_label is None else batch.is_label
        keys = read_ids(self.roles.column(batch, "id"), batch.size)
        for row in np.flatnonzero(keys == 0).tolist() if batch.is_label is not None else ():
            bad.setdefault(row, f"the message has no id in {self.roles.named['id']!r} (--id)")
        if "time" not in self.roles.named:
            return Timing(keys, self._timestamps(batch.times, is_label), is_label)
        dues, wrong = self._read_times(batch, "label_time")
        self._refuse_times(batch, "label_time", wrong, bad)
        if batch.is_known:
            return Timing(keys, self.record_times(batch), is_label, dues)
        times = self.record_times(batch) if batch.turns is None else batch.times
        self._refuse_times(batch, "time", np.flatnonzero(np.isnan(times) & ~is_label), bad)
        # A label message's timestamp is on another clock than the records' own field.
        return Timing(
            keys, np.where(is_label, np.nan, times), is_label, dues, -math.inf if batch.turns is None else batch.turns
        )

    def record_times(self, batch: Batch) -> np.ndarray:
        return self._read_times(batch, "time")[0]

    def _read_times(self, batch: Batch, role: str) -> tuple[np.ndarray, np.ndarray]:
        return read_times(self.roles.column(batch, role), batch.size)

    def _refuse_times(self, batch: Batch, role: str, rows: np.ndarray, bad: dict[int, str]) -> None:
        for row in rows.tolist():
            value = None if (column := self.roles.column(batch, role)) is None else to_list(column[row : row + 1], 1)[0]
            bad.setdefault(
                row, f"field {self.roles.named[role]!r} must be epoch time or an ISO date, not {quoted(value)}"
            )

    def _timestamps(self, times: np.ndarray, is_label: np.ndarray) -> np.ndarray:
        """Where records have long had no timestamps, or never had, time passes as it does here."""
        state, is_stamped, counts = self.state, ~is_label & ~np.isnan(times), np.cumsum(~is_label)
        unstamped = counts - np.maximum.accumulate(np.where(is_stamped, counts, -state.unstamped))
        if is_stamped.any():
            state.clock_offset = float(times[is_stamped][-1]) - time.time()
        state.unstamped = int(unstamped[-1]) if len(times) else state.unstamped
        return np.where((unstamped > WINDOW) & ~is_label, time.time() + state.clock_offset, times)

    def _warn_of_times(self, batch: Batch, events: np.ndarray, rows: np.ndarray) -> None:
        times = events["time"]
        if len(rows) and not self.model.encoder.records and from_digits(float(times[0])) is not None:
            log.warning("the time %d is read as epoch seconds. If it is a date, write it as YYYY-MM-DD.", times[0])
        if batch.turns is None or self.has_leaked:
            return
        if leak := first_leak(events, self.latest_turn):
            log.warning("%s %s", batch.place(int(rows[leak[0]])), leak[1])
        self.latest_turn, self.has_leaked = events["turn"].max(initial=self.latest_turn), bool(leak)

    def watch_labels(self, batch: Batch, records: Records) -> None:
        """Notice when records stop bringing their own labels, as they do once the target has been renamed."""
        labelled = np.flatnonzero(~np.isnan(records.labels))
        if len(labelled) and self.is_silent:
            log.info("labels are back, so learning goes on")
            self.is_silent = False
        self.silence = records.size - 1 - int(labelled[-1]) if len(labelled) else self.silence + records.size
        usual_gap = (records.start + records.size - self.silence) / max(self.model.n_learned + len(labelled), 1)
        if not self.is_silent and self.silence >= max(MIN_SILENCE, STRETCH * usual_gap):
            self.is_silent, target = True, self.roles.named.get("target", "")
            hint = suggest(target, [name for name in batch.columns if name != target])
            message = "the last %d records have no label in %r. If it was renamed, give the new name as --target.%s"
            log.warning(message, self.silence, target, hint)

    @property
    def trouble(self) -> str | None:
        return "records have stopped bringing labels" if self.is_silent else self.model.join.trouble

    def check_classes(self, n_blanks: int) -> None:
        """At the end of the input. One class is an error where blanks plainly stand for the other."""
        model, target = self.model, self.roles.named.get("target")
        if model.classes is None or len(model.classes) != 1:
            return
        (only,) = model.classes
        finding = f"every label in {target!r} is {quoted(only)}"
        is_unexplained = self.default_label is None and model.join.rules.mode == BY_COUNT
        if is_unexplained and class_key(only) and n_blanks >= MIN_UNLABELLED:
            raise InputError(
                f"{finding} and {n_blanks:,} records have none, so the model would always answer {quoted(only)}. If "
                "only positives are labelled, name the other class with --default-label, and begin a new model. If "
                "labels really are this sparse, pass --default-label ''."
            )
        log.warning("%s so far, so the model always answers that", finding)

    def why_nothing_was_learned(self) -> str:
        join, counts = self.model.join, self.model.join.counts()
        wait = f"--label-wait ({join.totals['wait']:,.0f} s)"
        if join.rules.mode != BY_COUNT:
            if overdue := counts["overdue_labels"]:
                return f"{counted(overdue, 'labels')} came after {wait}. Raise it"
            if unmatched := counts["unmatched_labels"] + join.store.n_early:
                return f"{counted(unmatched, 'labels match')} no record. Check --id"
            if not join.flow["labels"] or join.flow["outage"]:
                return "no label has come for its records"
            if not math.isnan(join.rules.default) and join.waiting:
                return f"with --default-label a record is learned after {wait}, and none is so old"
        return f"no record had both a label in {self.roles.named.get('target')!r} and a weight above 0"
