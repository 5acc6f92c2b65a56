"""The two ways in which labels reach the model: a fixed number of records late, or joined to their records."""

import dataclasses
import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamboost.encoding.cells import Cells
from streamboost.encoding.columns import read_times, take, to_list
from streamboost.encoding.dates import from_digits
from streamboost.encoding.kinds import NUMBER
from streamboost.encoding.labels import MOST_WEIGHT, read_numbers, read_weights
from streamboost.encoding.matrix import Encoded
from streamboost.encoding.outcomes import NO_OUTCOMES, Outcomes
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.values import quoted, to_text
from streamboost.engine import LEARN, PREDICT, RELEASE
from streamboost.errors import OptionError
from streamboost.model.model import Model
from streamboost.runtime.join import ENTRY_BYTES, Join, JoinRules, short_key
from streamboost.runtime.label_flow import MIN_SILENCE, STRETCH
from streamboost.runtime.roles import Roles
from streamboost.runtime.settings import Streaming, suggest
from streamboost.runtime.task import Guess
from streamboost.sources.batch import Batch
from streamboost.sources.ordering import LOOKAHEAD, turns

log = logging.getLogger("streamboost")


class Outcome(NamedTuple):
    predictions: Predictions
    kept: np.ndarray  # the batch's rows that were predicted
    bad_rows: list[tuple[int, str]]
    learned: np.ndarray  # how many labels this call had learned before each prediction, if the batch carries its source


def encode(model: Model, batch: Batch, roles: Roles, guess: Guess) -> Encoded:
    """A batch whose records bring their own labels."""
    labels, weights = roles.column(batch, "target"), roles.required(batch, "weight")
    excluded, outcomes = roles.excluded(batch, model.options.ignore), roles.outcomes(batch)
    encoded = model.encode(
        batch.columns, batch.size, labels, weights, outcomes=outcomes, lenient=True, exclude=excluded
    )
    guess.check(encoded.new_labels, labels, (row for row, _ in encoded.rejected), batch.size)
    return encoded


class CountDelay:
    def __init__(self, model: Model, roles: Roles, delay: int, guess: Guess) -> None:
        self.model, self.roles, self.delay, self.guess = model, roles, delay, guess
        self.silence = 0  # records since the last that had a label
        self.trouble: str | None = None

    def in_turn(self, batches: Iterator[Batch], is_live: bool) -> Iterator[Batch]:
        return batches

    def learn(self, batch: Batch) -> Outcome:
        encoded, waiting = encode(self.model, batch, self.roles, self.guess), self.model.waiting.labels
        self._watch_labels(batch, encoded)
        learned = np.empty(0, int)
        if batch.carried:
            # Once the queue is `delay` long, its label i is learned between predictions i and i + 1.
            padding = np.full(min(self.delay - len(waiting), encoded.size) + 1, np.nan)
            queue = np.concatenate([padding, waiting[: encoded.size], encoded.labels])
            learned = np.cumsum(~np.isnan(queue[: encoded.size]))
        return Outcome(self.model.predict_then_learn(encoded, self.delay), encoded.kept, encoded.rejected, learned)

    def _watch_labels(self, batch: Batch, encoded: Encoded) -> None:
        """Notice when records stop bringing their labels, as they do once the target has been renamed."""
        labelled = np.flatnonzero(~np.isnan(encoded.labels))
        if len(labelled) and self.trouble:
            log.info("labels are back, so learning goes on")
            self.trouble = None
        self.silence = encoded.size - 1 - int(labelled[-1]) if len(labelled) else self.silence + encoded.size
        labels = self.model.engine.learned + len(labelled)
        usual_gap = (self.model.encoder.records + encoded.size - self.silence) / max(labels, 1)
        if not self.trouble and self.silence >= max(MIN_SILENCE, STRETCH * usual_gap):
            self.trouble = "records have stopped bringing labels"
            target = self.roles.named.get("target", "")
            hint = suggest(target, [name for name in batch.columns if name != target])
            message = "the last %d records have no label in %r. If it was renamed, give the new name as --target.%s"
            log.warning(message, self.silence, target, hint)

    def end(self) -> bool:
        """The input has ended. Returns whether that changed anything."""
        had_waiting = bool(self.model.waiting.delay)
        self.model.flush()
        return had_waiting

    def counts(self) -> dict[str, Any]:
        waiting = int(np.count_nonzero(~np.isnan(self.model.waiting.labels)))
        unlabelled = self.model.encoder.records - self.model.engine.learned - waiting
        return {"delay": self.delay, "waiting": waiting, "unlabelled": unlabelled}

    def why_nothing_was_learned(self) -> str:
        return f"no record had both a label in {self.roles.named.get('target')!r} and a weight above 0"


class LateLabels:
    def __init__(self, model: Model, roles: Roles, settings: Streaming, guess: Guess, saved: bytes) -> None:
        self.model, self.roles, self.guess = model, roles, guess
        is_checked = settings.default_label is None and model.classes is not None
        rules = JoinRules(
            wait=settings.label_wait,
            max_waiting=settings.max_waiting,
            default=self._admit_default(settings),
            by_message="label_time" not in roles.named,
            is_positive=self._is_positive if is_checked else None,
        )
        self.join = Join(rules, saved)
        if settings.accept_label_rate:
            self.join.flow.accept_rate()
        model.flush()  # labels that waited under --delay have the slots that the join will use
        self.latest_turn, self.has_leaked = -np.inf, False

    @property
    def trouble(self) -> str | None:
        if self.join.state.holds_labels:
            return "the latest labels are all alike, and most records have none"
        return self.join.flow.news if self.join.flow.announced else None

    def in_turn(self, batches: Iterator[Batch], is_live: bool) -> Iterator[Batch]:
        """Hold each batch of a file back until the times that follow it are known, or a live source is quiet."""
        if self.join.rules.by_message:
            yield from batches
            return
        held, state = deque[Batch](), self.join.state
        for batch in chain(batches, [None]):
            if batch is not None:
                batch.times = np.array(read_times(self.roles.column(batch, "time"), batch.size), float)
                held.append(batch)
            is_all = batch is None or (is_live and not batch.size)
            while held and (is_all or sum(each.size for each in held) - held[0].size >= LOOKAHEAD):
                first = held.popleft()
                times = np.concatenate([first.times, *(each.times[:LOOKAHEAD] for each in held)])
                first.turns = turns(times, np.array(state.file_times))[: first.size]
                state.file_times = [*state.file_times, *first.times[-LOOKAHEAD:].tolist()][-LOOKAHEAD:]
                yield first

    def learn(self, batch: Batch) -> Outcome:
        size, join = batch.size, self.join
        is_label = np.zeros(size, bool) if batch.is_label is None else batch.is_label
        n_seen = len(self.model.labels.seen)
        labels, bad = self._admit(self.roles.column(batch, "target"), size, self.roles.outcomes(batch))
        weights = self._exposed(batch, labels, self._weights(batch, bad), bad)
        keys = self._keys(batch, bad)
        times, dues = self._times(batch, is_label, bad)
        for row in np.flatnonzero(is_label).tolist():
            if labels[row] is None:
                bad.setdefault(row, f"the label message has no label in {self.roles.named['target']!r} (--target)")
        encoded, kept = self._encode_records(batch, np.flatnonzero(~is_label), bad)
        if not join.state.records and len(kept) and from_digits(first := times[kept[0]]) is not None:
            log.warning("the time %d is read as epoch seconds. If it is a date, write it as YYYY-MM-DD.", first)
        file_turns = None if join.rules.by_message else self._turns(batch, kept, times, dues)
        capacities = self._capacities(encoded, kept, labels, n_seen)

        record = 0
        for row, is_message in enumerate(is_label.tolist()):
            if row in capacities:
                join.fit(capacities[row])
            if row in bad:
                continue
            if is_message:
                join.label(keys[row], labels[row], weights[row], times[row])
                continue
            if file_turns:
                join.deliver(file_turns[row])
            # A label whose time is missing never arrives.
            label = labels[row] if dues[row] == dues[row] else None
            join.record(record, keys[row], times[row], label, weights[row], dues[row])
            record += 1
        if join.n_slots > join.capacity:
            self.model.keep_slots(np.array(join.compact(), np.intp))
        steps = self._take_steps()
        actions = np.array([step[0] for step in steps], int)
        learns = (actions == LEARN) | (actions == RELEASE)
        learned = (np.cumsum(learns) - learns)[actions != RELEASE]
        return Outcome(self.model.run(encoded, steps), kept, sorted(bad.items()), learned)

    def end(self) -> bool:
        self.join.end()
        steps = self._take_steps()
        self.model.run(self.model.encode({}, 0), steps)
        return bool(steps)

    def counts(self) -> dict[str, Any]:
        return {"delay": None, "waiting": len(self.join.waiting)} | dataclasses.asdict(self.join.counts)

    def why_nothing_was_learned(self) -> str:
        join, counts = self.join, self.join.counts
        if counts.overdue_labels:
            return f"{counts.overdue_labels:,} labels came after --label-wait ({join.wait:,.0f} s). Raise it"
        if unmatched := counts.unmatched_labels + len(join.early):
            return f"{unmatched:,} labels match no record. Check --id"
        if not join.flow.rate.labels or join.flow.outage:
            return "no label has come for its records"
        if join.default is not None and join.waiting:
            return (
                f"with --default-label a record is learned after --label-wait ({join.wait:,.0f} s), and none is so old"
            )
        return "no record had both a label and a weight above 0"

    def _is_positive(self, label: Any) -> bool:
        """Whether a label could be that of a report. One that most of the model's labels have had is not."""
        tally, code = self.model.metrics.naive.tally, self.model.labels.code_of(label)
        others = tally.sum() - tally[code]
        return not (code >= 0 and 20 <= others <= tally[code] / 9)

    def _capacities(self, encoded: Encoded, kept: np.ndarray, labels: list[Any], n_seen: int) -> dict[int, int]:
        """How many records fit in memory_mb: from the first row, and from each that adds columns or a class."""
        model, growth = self.model, defaultdict[int, list[int]](lambda: [0, 0])
        for record, changes in encoded.changes.items():
            growth[int(kept[record])][0] += sum(part.kind.width for change in changes for part in change.parts)
        for label in model.labels.seen[n_seen:]:
            growth[labels.index(label) if label in labels else 0][1] += 1
        capacities, n_columns = {}, model.engine.n_columns
        for row in sorted({0, *growth}):
            n_columns, n_seen = n_columns + growth[row][0], n_seen + growth[row][1]
            capacities[row] = (model.options.memory_mb << 20) // (
                model.engine.slot_bytes(n_columns, n_seen) + ENTRY_BYTES
            )
        return capacities

    def _admit_default(self, settings: Streaming) -> Any:
        classes = list(self.model.labels.seen)
        default, bad = self.model.admit_default(settings.default_label)
        if bad:
            raise OptionError(f"--default-label cannot be used: {bad}")
        if 2 <= len(classes) < len(self.model.labels.seen):  # most records would be learned as the misspelt class
            known = ", ".join(map(quoted, classes))
            raise OptionError(f"--default-label {quoted(default)} is none of the model's classes, which are {known}")
        if default is not None and settings.event:
            raise OptionError("--default-label does not go with --event: send a censored time as a label of its own")
        if default and settings.exposure:
            raise OptionError("with --exposure, --default-label can only be 0")
        if default is not None and not self.model.engine.learned:
            log.info("with --default-label, learning starts once the first records have waited for --label-wait")
        return default

    def _turns(self, batch: Batch, kept: np.ndarray, times: list[Any], dues: list[Any]) -> list[float]:
        """For each row of a file, the time up to which labels have come when it is predicted."""
        found = batch.turns.tolist()
        for row in () if self.has_leaked else kept.tolist():
            if dues[row] < times[row] == found[row]:
                fault, advice = "has its label's time before its own", "Check --time and --label-time"
            elif times[row] < dues[row] <= self.latest_turn:
                fault, advice = "is earlier than records before it", "Sort the file by --time"
            else:
                self.latest_turn = max(self.latest_turn, found[row])
                continue
            harm = "so labels are learned too soon and the scores may be flattered"
            log.warning("%s %s, %s. %s.", batch.origin(row).place, fault, harm, advice)
            self.has_leaked = True
            break
        return found

    def _take_steps(self) -> list[Any]:
        """A weight of zero means that there is nothing to learn."""
        steps = self.join.take_steps()
        return [
            each if each.weight else (PREDICT, each.row, 0, None, 1.0)
            for each in steps
            if each.weight or each.action == LEARN
        ]

    def _admit(self, column: Any, size: int, outcomes: Outcomes = NO_OUTCOMES) -> tuple[list[Any], dict[int, str]]:
        known = len(self.model.labels.seen)
        labels, _, bad = self.model.admit_labels(column, None, size, outcomes)
        self.guess.check(self.model.labels.seen[known:], column, bad, size)
        return labels, bad

    def _weights(self, batch: Batch, bad: dict[int, str]) -> list[float | None]:
        """None where there is none: it may come with the record or with its label."""
        if (column := self.roles.column(batch, "weight")) is None:
            return [None] * batch.size
        read_weights(column, None, batch.size, bad)
        return [each if each == each else None for each in Cells(column).read(NUMBER).numbers.astype(float).tolist()]

    def _exposed(
        self, batch: Batch, labels: list[Any], weights: list[float | None], bad: dict[int, str]
    ) -> list[float | None]:
        """The join keeps one weight, so whichever message gives an exposure must give the whole of that weight."""
        if (column := self.roles.required(batch, "exposure")) is None:
            return weights
        for row, exposure in enumerate(read_numbers(column, batch.size, "exposures")[1].tolist()):
            weight = weights[row] if "weight" in self.roles.named else 1.0
            if weight is not None and 0 <= weight * exposure <= MOST_WEIGHT:
                weights[row] = weight * exposure
            elif labels[row] is not None or (self.join.default is not None and row not in bad):
                bad.setdefault(row, "the message needs a usable exposure, and its weight if there is a --weight")
        return weights

    def _keys(self, batch: Batch, bad: dict[int, str]) -> list[Any]:
        """Ids as text, so that 7 matches "7". A file's rows need none, since each holds its own label."""
        keys = [short_key(to_text(each)) or None for each in to_list(self.roles.column(batch, "id"), batch.size)]
        if batch.is_label is not None and None in keys:
            for row in (row for row, key in enumerate(keys) if key is None):
                bad.setdefault(row, f"the message has no id in {self.roles.named['id']!r} (--id)")
        return keys

    def _times(self, batch: Batch, is_label: np.ndarray, bad: dict[int, str]) -> tuple[list[Any], list[Any]]:
        """When each row happened, and when the label in it falls due."""
        if "time" not in self.roles.named:
            return self._timestamps(batch, is_label).tolist(), [None] * batch.size
        times = (
            read_times(self.roles.column(batch, "time"), batch.size)
            if self.join.rules.by_message
            else batch.times.tolist()
        )
        dues = read_times(self.roles.column(batch, "label_time"), batch.size)
        for row, is_message in enumerate(is_label.tolist()):
            if is_message:
                times[row] = np.nan  # its timestamp is on another clock than the records' own field
            elif times[row] is None or times[row] != times[row] or dues[row] is None:
                role = "label_time" if dues[row] is None else "time"
                column = self.roles.column(batch, role)
                value = None if column is None else to_list(column[row : row + 1], 1)[0]
                reason = f"field {self.roles.named[role]!r} must be epoch time or an ISO date, not {quoted(value)}"
                bad.setdefault(row, reason)
        return times, dues if "label_time" in self.roles.named else [None] * batch.size

    def _timestamps(self, batch: Batch, is_label: np.ndarray) -> np.ndarray:
        """Until some record has had a timestamp, a record's time is when it was read."""
        state, times = self.join.state, batch.times
        if state.has_times:
            return times
        has_times = np.logical_or.accumulate(~is_label & ~np.isnan(times))
        state.has_times = bool(has_times.any())
        return np.where(has_times | is_label, times, time.time())

    def _encode_records(self, batch: Batch, rows: np.ndarray, bad: dict[int, str]) -> tuple[Encoded, np.ndarray]:
        """Nothing else in a label message is read. Rows that cannot be encoded join `bad`."""
        excluded = self.roles.excluded(batch, self.model.options.ignore)
        columns = {name: column for name, column in batch.columns.items() if name not in excluded}
        if len(rows) < batch.size:
            columns = {name: take(column, rows) for name, column in columns.items()}
        unusable = {place: bad[row] for place, row in enumerate(rows.tolist()) if row in bad} if bad else {}
        encoded = self.model.encode(columns, len(rows), lenient=True, exclude=excluded, unusable=unusable)
        bad |= {int(rows[place]): reason for place, reason in encoded.rejected}
        return encoded, rows[encoded.kept]
