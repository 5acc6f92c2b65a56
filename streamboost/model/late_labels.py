"""Late labels from Python, through the same join as those of files and topics. A bad row refuses its whole call."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from streamboost.aliases import Column
from streamboost.encoding.columns import read_times
from streamboost.encoding.labels import NO_OUTCOMES, OutcomeColumns
from streamboost.encoding.nesting import RawRecords, pick_field
from streamboost.encoding.predictions import Predictions
from streamboost.encoding.records import Records
from streamboost.engine import RELEASE
from streamboost.engine.interrupts import uninterrupted
from streamboost.errors import InputError, OptionError
from streamboost.kernels.join.status import find_statuses
from streamboost.kernels.join.tables import BY_COUNT, BY_MESSAGE, GONE
from streamboost.model.events import Timing, first_leak, read_keys, turns
from streamboost.model.join import JoinRules
from streamboost.model.model import Model
from streamboost.options import MAX_WAIT_DAYS, Options, duration, to_seconds

log = logging.getLogger("streamboost")

WARM_UP = 600  # records, which are enough for some trees


def follow_rules(
    model: Model,
    mode: int,
    label_wait: object,
    default_label: object,
    outcomes: Collection[str] = (),
    max_waiting: int | None = None,
    as_flag: Callable[[str], str] | None = None,
) -> None:
    """What a call from Python leaves out stays as it was. A command gives all its settings, and spells them `as_flag`.

    `outcomes` names those of exposure and event that the labels have.
    """
    spelled = as_flag or str
    if model.task == "density":
        raise OptionError("a density has no labels to wait for")
    if model.join.rules.mode == mode and as_flag is label_wait is default_label is max_waiting is None and not outcomes:
        return
    if as_flag or model.join.rules.mode == BY_COUNT:
        rules = JoinRules(mode, checks_positives=model.classes is not None)
    else:
        rules = replace(model.join.rules, mode=mode)
    if max_waiting is not None:
        rules = replace(rules, max_waiting=max_waiting)
    if label_wait is not None:
        if not (check := duration(MAX_WAIT_DAYS)).is_valid(label_wait):
            raise OptionError(f"{spelled('label_wait')} must be {check.expected}, not {label_wait!r}")
        rules = replace(rules, wait=to_seconds(label_wait))
    if default_label is not None:
        try:
            rules = replace(rules, checks_positives=False, default=model.read_default(default_label))
        except OptionError as error:
            raise (error if as_flag else _for_python(error)) from None
    check_default(rules.default, ["event"] if model.engine.loss.traits.censored else outcomes, spelled)
    model.join_by(rules)


def check_default(label: float, outcomes: Collection[str], spelled: Callable[[str], str]) -> None:
    if math.isnan(label):
        return
    default = spelled("default_label")
    if "event" in outcomes:
        raise OptionError(f"{default} does not go with {spelled('event')}: send a censored time as a label of its own")
    if label and "exposure" in outcomes:
        raise OptionError(f"with {spelled('exposure')}, {default} can only be 0")


def _check_outcomes(model: Model, outcomes: OutcomeColumns) -> None:
    """From Python they come with each call."""
    if outcomes is not NO_OUTCOMES:
        given = [name for name, column in outcomes._asdict().items() if column is not None]
        check_default(model.join.rules.default, given, str)


def read_backtest(
    model: Model,
    table: RawRecords,
    size: int,
    labels: Column | None,
    weights: Column | None,
    outcomes: OutcomeColumns,
    label_time: Column | str,
) -> tuple[Records, np.ndarray]:
    """`label_time` says when each label arrives, or names the field that does."""
    if model.options.time is None:
        raise OptionError("label_time needs a model with time=, the field that says when each record came")
    _check_outcomes(model, outcomes)
    exclude = [label_time] if isinstance(label_time, str) else []
    if isinstance(label_time, str) and (label_time := pick_field(table, label_time)) is None:
        raise InputError(f"label_time names the field {exclude[0]!r}, which X lacks")
    _require_size("label times", label_time, size)
    times, (dues, wrong) = _record_times(model, table, size), read_times(label_time, size)
    bad = dict.fromkeys(wrong.tolist(), "label_time must be epoch time or an ISO date")
    timing = Timing(np.zeros(size, np.int64), times, np.zeros(size, bool), dues, turns(times, np.empty(0)))
    records, events = model.read_late(
        table, labels, weights, timing, bad, outcomes=outcomes, exclude=exclude, lenient=False
    )
    if leak := first_leak(events, -math.inf):
        log.warning("row %d %s", *leak)
    return records, events


def read_waiting(
    model: Model, table: RawRecords, size: int, ids: Column, weights: Column | None, outcomes: OutcomeColumns
) -> tuple[Records, np.ndarray]:
    """Without a time field, a record's time is that of the call."""
    _check_outcomes(model, outcomes)
    times = np.full(size, time.time()) if model.options.time is None else _record_times(model, table, size)
    timing = Timing(_keys(ids, size), times, np.zeros(size, bool))
    return model.read_late(table, None, weights, timing, {}, outcomes=outcomes, lenient=False)


def learn_labels(model: Model, ids: Column, labels: Column, weights: Column | None, outcomes: OutcomeColumns) -> None:
    size = len(ids)
    _check_outcomes(model, outcomes)
    timing = Timing(_keys(ids, size), np.full(size, np.nan), np.ones(size, bool))
    records, events = model.read_late({}, labels, weights, timing, {}, outcomes=outcomes, lenient=False)
    uninterrupted(_run, model, records, events, False)


def predict_and_hold(model: Model, records: Records, events: np.ndarray) -> Iterator[Predictions]:
    for piece in model.pieces(records):
        first = piece.start - records.start
        yield uninterrupted(_run, model, piece, events[first : first + piece.size])


def statuses_of(model: Model, keys: list[int]) -> list[int]:
    """What the join knows of these keys: GONE is nothing, and EARLY a label that waits for its record."""
    statuses, tables = np.full(len(keys), GONE), model.join.store.tables
    if len(tables.places):
        find_statuses(tables, np.array(keys, np.int64), statuses)
    return statuses.tolist()


def warm_up(options: Options, task: str, n_classes: int) -> None:
    """Load or compile the kernels that a model like this needs, so that no request has to wait for them."""
    model = Model(replace(options, ignore=None, threshold=None), task)  # those may name real fields and classes
    ids, x = list(range(WARM_UP)), np.random.default_rng(0).random(WARM_UP)
    table: dict[str, Column] = {name: [f"key {n % 100}" for n in ids] for name in options.worded_fields}
    table |= {"\0x": x} | ({options.time: 1.7e9 + np.arange(WARM_UP)} if options.time else {})
    labels = (x * max(n_classes, 2)).astype(int) + (model.classes is None)
    follow_rules(model, BY_MESSAGE, None, None)
    list(predict_and_hold(model, *read_waiting(model, table, WARM_UP, ids, None, NO_OUTCOMES)))
    learn_labels(model, ids, labels, None, NO_OUTCOMES)
    statuses_of(model, [1])
    model.frozen()


def _run(model: Model, records: Records, events: np.ndarray, answers: bool = True) -> Predictions:
    """The join stops where it finds only positives. All before that is run, so that the model can go on."""
    steps = model.join_events(records, events)
    if model.join.streak["refused"] and (n_joined := int(np.count_nonzero(steps["action"] != RELEASE))) < records.size:
        records = next(records.pieces(n_joined)) if n_joined else model.read({}, 0)
    predictions = model.run(records, steps, answers)
    try:
        model.refuse_only_positives()
    except InputError as error:
        raise _for_python(error) from None
    return predictions


def _for_python(error: Exception) -> Exception:
    """The model names the flag, as most of its callers are commands."""
    return type(error)(str(error).replace("--default-label ''", "default_label=''").replace("--default-", "default_"))


def _record_times(model: Model, table: RawRecords, size: int) -> np.ndarray:
    times = read_times(pick_field(table, name := str(model.options.time)), size)[0]
    if np.isnan(times).any():
        raise InputError(f"row {np.isnan(times).argmax()}: field {name!r} must be epoch time or an ISO date")
    return times


def _keys(ids: Column, size: int) -> np.ndarray:
    _require_size("ids", ids, size)
    if np.count_nonzero(keys := read_keys(ids, size)) < size:
        raise InputError(f"row {keys.argmin()} has no id")
    return keys


def _require_size(what: str, column: Column, size: int) -> None:
    if len(column) != size:
        raise InputError(f"there are {size} records and {len(column)} {what}")
