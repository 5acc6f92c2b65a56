"""The one join of labels to their records. It sees an event at a time, so its result cannot depend on batch edges.

It answers with steps for the engine. With a delay of one record, for instance:

    events  record 0    record 1                     record 2
    steps   HOLD slot 0 HOLD slot 1, RELEASE slot 0  HOLD slot 0, RELEASE slot 1

With a default label, every record is learned when its wait ends. Were labels learned as they came, the model would hear
of positives sooner than of negatives, and a new one would hear of nothing else. Its entities' history is told at once,
by a REPORT, which is safe: every record's features are made in that same way.

When many waits end together, as after a weekend, no more leave at once than fit in memory. The rest leave at twice the
pace of new events.
"""

import math
from typing import Any

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.join.event_time import observe_time
from streamboost.kernels.join.label_rate import is_milestone
from streamboost.kernels.join.only_positives import extend_streak, is_most_of, is_outnumbered
from streamboost.kernels.join.outage import accept_rate, count_label, count_record, estimate_rate
from streamboost.kernels.join.tables import (
    BY_COUNT,
    BY_MESSAGE,
    BY_PROMISE,
    DISK_PER_MEMORY,
    EARLY,
    EXPIRED,
    GONE,
    LABELLED,
    MAX_REMEMBERED,
    PROMISED,
    PROMISED_DELAYS,
    SELF_LABELLED,
    SPILLED,
    STRAGGLER,
    WAITING,
    WATCHED_CLASSES,
    Tables,
    cell_of,
    index_entry,
    pop_promise,
    push_promise,
    sort_into,
)
from streamboost.kernels.join.waits import (
    count_overdue,
    disbelieve_old_stamps,
    emit,
    end_waits,
    is_guarded,
    is_sampled,
    leave,
    remember,
    thin,
)
from streamboost.kernels.layout import HOLD, LEARN, PREDICT, RELEASE, REPORT, Array

DAY = 86_400.0
MIN_BURST, MAX_BURST = 64, 2**18


@helper
def look_up(tables: Tables, key: int) -> tuple[int, int]:
    """The place and status of a key's entry. One that holds no slot is forgotten after a wait, or when crowded."""
    totals, (cell, tag) = tables.totals[0], cell_of(tables.entries, tables.places, key)
    if tables.places[cell] < 0:
        return -1, GONE
    place = tables.places[cell] - tag
    entry, tables.changed[0, place] = tables.entries[place], True  # as the caller may change it
    if entry.status > GONE:
        later = (totals.early if entry.status == EARLY else totals.settled) - entry.number
        most = min(tables.rules[0].max_waiting, MAX_REMEMBERED)
        if later >= most or entry.since < tables.clock[0].now - totals.wait:
            return place, GONE
    return place, entry.status


@helper
def append(tables: Tables, key: int, status: int, since: float, weight: float) -> Any:
    totals = tables.totals[0]
    entry = tables.entries[totals.n_entries]
    entry.key, entry.status, entry.since, entry.weight = key, status, since, weight
    entry.label, entry.own, entry.number, entry.slot = math.nan, math.nan, 0, 0
    index_entry(tables.entries, tables.places, totals.n_entries)
    tables.changed[0, totals.n_entries] = True
    totals.n_entries += 1
    return entry


@helper
def hold(tables: Tables, row: int, key: int, status: int, since: float, weight: float) -> Any:
    totals, entry = tables.totals[0], append(tables, key, status, since, weight)
    totals.waiting += 1
    if totals.n_free:
        totals.n_free -= 1
        entry.slot = tables.free_slots[totals.n_free]
    elif totals.n_slots < totals.resident:
        entry.slot, totals.n_slots = totals.n_slots, totals.n_slots + 1
    else:
        entry.slot, totals.n_spilled = SPILLED + totals.n_spilled, totals.n_spilled + 1
    emit(tables, HOLD, row, entry.slot, math.nan, 1.0)
    return entry


@helper
def promise(tables: Tables, key: int, record: int, due: float, label: float) -> None:
    totals = tables.totals[0]
    made = tables.promises[totals.n_promises]
    made.key, made.record, made.due, made.label = key, record, due, label
    push_promise(tables.promises, tables.changed, totals.n_promises)
    totals.n_promises += 1


@helper
def deliver(tables: Tables, time: float, budget: int) -> int:
    """Let the labels arrive that were promised by this time. Each takes one from the budget, which is returned."""
    totals, first = tables.totals[0], tables.promises[0]
    while totals.n_promises and first.due <= time and budget and totals.released < totals.burst:
        (place, status), label = look_up(tables, first.key), first.label
        totals.n_promises -= 1
        totals.event_time = first.due if tables.rules[0].mode == BY_PROMISE else 0.0
        pop_promise(tables.promises, tables.changed, totals.n_promises)
        if status < GONE:
            give_label(tables, tables.entries[place], label)
            totals.released += tables.entries[place].status >= GONE
        budget -= 1
    return budget


@helper
def hear(tables: Tables, number: int, label: float, age: float) -> None:
    """Note that a record has got its label."""
    rules, totals, streak = tables.rules[0], tables.totals[0], tables.streak[0]
    count_label(tables.flow[0], number, age, tables.clock[0].now, totals.wait, tables.scratch)
    if rules.mode == BY_MESSAGE and rules.checks_positives:
        extend_streak(streak, label, age)
        if (
            not streak.holds
            and is_outnumbered(streak, tables.reportable, totals.waiting)
            and is_milestone(streak.length)
        ):
            streak.holds = count_overdue(tables) > streak.length


@helper
def give_label(tables: Tables, entry: Any, label: float) -> None:
    rules, now = tables.rules[0], tables.clock[0].now
    entry.label = label
    if rules.mode != BY_COUNT and (is_guarded(rules) or entry.status == WAITING):
        hear(tables, entry.number, label, now - entry.since if now > entry.since else 0.0)
    if entry.status == STRAGGLER or (math.isnan(rules.default) and not tables.streak[0].holds):
        tables.totals[0].joined += rules.mode != BY_COUNT
        leave(tables, entry, label, LABELLED)
    elif label != rules.default and not math.isnan(rules.default) and len(tables.reportable):
        emit(tables, RELEASE, 0, entry.slot, label, 1.0)
        tables.steps[tables.totals[0].n_steps - 1].weight = REPORT


@helper
def take_label(tables: Tables, event: Any) -> None:
    """A label never moves the clock. It waits for its record at least a day, since producers' clocks differ."""
    totals, (place, status) = tables.totals[0], look_up(tables, event.key)
    if status < GONE and math.isnan(tables.entries[place].label):
        entry = tables.entries[place]
        entry.weight = entry.weight if math.isnan(event.weight) else event.weight
        if 0 <= event.label < WATCHED_CLASSES:
            totals.overruled[int(event.label)] = -math.inf
        if 0 <= entry.own < WATCHED_CLASSES:
            totals.overruled[int(entry.own)] += 1
        give_label(tables, entry, event.label)
    elif status == EXPIRED:
        totals.overdue_labels += 1
    elif status != GONE:
        totals.repeated_labels += 1
        totals.own_overruled |= status == SELF_LABELLED
    elif is_sampled(totals, event.key):
        since = math.inf if math.isnan(event.time) else max(event.time, tables.clock[0].now)
        since += max(DAY - totals.wait, 0.0)
        totals.early += 1
        early = append(tables, event.key, EARLY, since, event.weight)
        early.label, early.number = event.label, totals.early
    else:
        totals.unwanted += 1


@helper
def fill_in(tables: Tables, event: Any) -> None:
    """A row has come again, perhaps with the label that it lacked. That is as good as promised from the start."""
    rules, (place, status), delay = tables.rules[0], look_up(tables, event.key), event.due - event.time
    entry = tables.entries[max(place, 0)]
    is_waiting = status == WAITING and math.isnan(entry.label) and event.time <= entry.since
    if math.isnan(event.label) or not (is_waiting or status in (EXPIRED, GONE)):
        return
    tables.streak[0].unlabelled = max(tables.streak[0].unlabelled - 1, 0)
    foresee(tables, event.label, delay)
    if not is_waiting or 0 < rules.wait < delay:
        totals = tables.totals[0]
        totals.overdue_labels += 1
        if not rules.wait:  # the earlier export could not show how long labels take. One time may be wrong, though
            age = min(delay, tables.clock[0].now - event.time, 2 * totals.wait)
            totals.wait = totals.automatic_wait = max(totals.wait, 2 * age)
        return
    entry.status, entry.weight = PROMISED, entry.weight if math.isnan(event.weight) else event.weight
    if not is_guarded(rules):
        hear(tables, entry.number, event.label, 0.0)
    promise(tables, event.key, entry.number, event.due, event.label)


@helper
def advance(tables: Tables, time: float) -> float:
    """Move the clock, and return the time from which this record's wait counts."""
    totals, clock = tables.totals[0], tables.clock[0]
    if not math.isnan(time):
        observe_time(clock, time, totals.wait, tables.scratch)
        for place in range(totals.n_entries * (clock.events == 1)):  # those that came before any time was known
            if tables.entries[place].since == -math.inf:
                tables.entries[place].since, tables.changed[0, place] = time, True
    if clock.events > 3:  # fewer have no majority
        disbelieve_old_stamps(tables)
        end_waits(tables, clock.now)
    return time if time > clock.now else clock.now


@helper
def foresee(tables: Tables, label: float, delay: float) -> None:
    """A record that promises its label says at once whether it gets one, and when."""
    rules, totals, streak = tables.rules[0], tables.totals[0], tables.streak[0]
    if math.isnan(label):
        streak.unlabelled += is_most_of(streak, tables.flow[0].labels)
        streak.refused |= rules.checks_positives and is_outnumbered(streak, tables.reportable, streak.unlabelled)
        return
    if rules.checks_positives:
        extend_streak(streak, label, 0.0)
    if not rules.wait:
        totals.delays[totals.n_delays % PROMISED_DELAYS] = delay
        totals.n_delays += 1
        if is_milestone(totals.n_delays):
            size = min(totals.n_delays, PROMISED_DELAYS)
            sort_into(totals.delays, size, 0, tables.scratch)
            # A few dates that stand for "never" must not set the wait.
            longest = min(tables.scratch[size - 1], 2 * tables.scratch[9 * (size - 1) // 10])
            totals.wait = totals.automatic_wait = max(longest, totals.wait if totals.overdue_labels else DAY)


@helper
def believes_own(tables: Tables, label: float) -> bool:
    """Of a label that a record brings although labels come as messages. One that never varies is a placeholder."""
    totals = tables.totals[0]
    totals.first_own = totals.first_own if totals.own_labels else label
    totals.own_labels, totals.own_others = totals.own_labels + 1, totals.own_others + (label != totals.first_own)
    if not totals.own_varied and totals.own_others >= 2 + totals.own_labels // 1000:
        totals.own_varied = True
        for place in range(totals.n_entries * math.isnan(tables.rules[0].default)):
            entry = tables.entries[place]
            if entry.status == WAITING and math.isnan(entry.label) and not math.isnan(entry.own):
                promise(tables, entry.key, totals.records, -math.inf, entry.own)
    return totals.own_varied and not totals.own_overruled


@helper
def make_room(tables: Tables, key: int) -> bool:
    """Whether a record may wait."""
    totals = tables.totals[0]
    if 4 * totals.waiting < totals.capacity:
        totals.halvings = totals.thinning = 0
    while totals.waiting >= totals.capacity and is_sampled(totals, key):
        thin(tables)
    return is_sampled(totals, key)


@helper
def take_record(tables: Tables, row: int, key: int, event: Any) -> None:
    rules, totals, flow = tables.rules[0], tables.totals[0], tables.flow[0]
    since, (place, status) = advance(tables, event.time), look_up(tables, key)
    label, own, weight = event.label, math.nan, 1.0 if math.isnan(event.weight) else event.weight
    if status == EARLY:
        early = tables.entries[place]
        label, weight = early.label, weight if math.isnan(early.weight) else early.weight
        early.status, totals.matched = GONE, totals.matched + 1
    elif status != GONE:
        totals.repeated_records += 1
        if rules.mode == BY_PROMISE:
            fill_in(tables, event)
        return emit(tables, PREDICT, row, 0, math.nan, 1.0)
    elif rules.mode == BY_PROMISE:
        foresee(tables, label, event.due - event.time)
    elif not math.isnan(label):
        own, label = label, label if believes_own(tables, label) else math.nan
    has_label = not math.isnan(label)
    is_known = has_label and (rules.mode == BY_MESSAGE or event.due == event.time or event.due <= event.turn)
    at_once = is_known and math.isnan(rules.default) and not tables.streak[0].holds
    if not (at_once or make_room(tables, key)):
        totals.crowded_out += 1
        return emit(tables, PREDICT, row, 0, math.nan, 1.0)
    # A file's last rows lack labels that have yet to come. Unless that is taken for a negative, it is no news.
    patience = 0.0 if is_guarded(rules) else totals.wait
    number = count_record(flow, tables.clock[0].now, totals.wait, patience, tables.scratch)
    is_promised = has_label and not is_known and not 0 < rules.wait < event.due - event.time
    if is_known or (is_promised and not is_guarded(rules)):
        hear(tables, number, label, 0.0)
    if at_once:
        totals.joined += 1
        remember(tables, append(tables, key, GONE, since, weight), LABELLED if math.isnan(own) else SELF_LABELLED)
        return emit(tables, LEARN, row, 0, label, weight)
    entry = hold(tables, row, key, PROMISED if is_promised else WAITING, since, weight)
    entry.number, entry.own = number, own
    if is_promised:
        promise(tables, key, number, event.due, label)
    elif is_known:
        entry.label = label if math.isnan(own) else math.nan  # as it waits anyway, a message may still overrule it
    else:
        totals.overdue_labels += has_label
    return None


@kernel
def join_events(tables: Tables, events: Array, first_record: int, budget: int, accepts_rate: bool, ends: bool) -> int:
    """Add the steps, whose rows count the records from `first_record`. If the input `ends`, all promises fall due.

    After `budget` events and promises it returns how many events are done, to be called with the rest. Otherwise -1.
    """
    rules, totals, flow = tables.rules[0], tables.totals[0], tables.flow[0]
    totals.burst = max(totals.burst, MIN_BURST)
    if accepts_rate:
        accept_rate(flow, tables.scratch)
    for place in range(len(events) + 1):
        # One place delivers for all, since the compiler copies a helper to wherever it is called.
        turn = math.inf if ends else -math.inf
        if place < len(events):
            turn = events[place].turn
        budget = deliver(tables, max(turn, totals.records) if rules.mode == BY_COUNT else turn, budget) - 1
        if budget < 0:
            return place
        if place == len(events) or tables.streak[0].refused:
            break
        event, row = events[place], totals.records - first_record
        totals.capacity = min(DISK_PER_MEMORY * event.fitting, rules.max_waiting)
        totals.burst, totals.released = min(max(event.fitting, MIN_BURST), MAX_BURST), max(totals.released - 2, 0)
        while totals.waiting > totals.capacity and rules.mode != BY_COUNT:
            thin(tables)
        totals.event_time = event.time if event.time > 0 else 0.0
        if event.is_label:
            if rules.mode == BY_PROMISE:
                fill_in(tables, event)
            else:
                take_label(tables, event)
            continue
        totals.records += 1
        if rules.mode != BY_COUNT:
            take_record(tables, row, event.key or -totals.records, event)
        elif math.isnan(event.label):
            emit(tables, PREDICT, row, 0, math.nan, 1.0)
        else:
            hold(tables, row, -totals.records, STRAGGLER, 0.0, event.weight)
            promise(tables, -totals.records, totals.records, totals.records + rules.delay, event.label)
    return -1


@kernel
def end_input(tables: Tables, last_heard: float) -> None:
    """Whatever was going to catch up has, and the waits that had ended by the last label are over."""
    rules, totals, flow, streak = tables.rules[0], tables.totals[0], tables.flow[0], tables.streak[0]
    flow.caught_up_time, flow.retry = -math.inf, 0
    if not (is_guarded(rules) or flow.announced):
        flow.outage, flow.owed = 0, 0.0
    if flow.oldest < flow.doubted and not flow.outage:
        estimate_rate(flow, tables.scratch)
    end_waits(tables, min(last_heard, tables.clock[0].now + totals.wait))
    unlabelled = streak.unlabelled + (count_overdue(tables) if rules.mode == BY_MESSAGE else 0)
    streak.refused |= rules.checks_positives and is_outnumbered(streak, tables.reportable, unlabelled)
