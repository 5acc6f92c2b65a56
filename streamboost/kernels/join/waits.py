"""The life of a waiting record: it takes a slot, and leaves by being learned, expiring or being crowded out."""

import math
from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.join.event_time import WINDOW
from streamboost.kernels.join.label_rate import add_labels, follow_gaps
from streamboost.kernels.join.only_positives import is_most_of, is_outnumbered
from streamboost.kernels.join.outage import COLLAPSE, STRETCH, doubt_all, is_paused
from streamboost.kernels.join.tables import (
    BY_COUNT,
    BY_MESSAGE,
    EXPIRED,
    GONE,
    LABELLED,
    PROMISED,
    SPILLED,
    STRAGGLER,
    WATCHED_CLASSES,
    Tables,
    mixed,
)
from streamboost.kernels.layout import LEARN, PREDICT, RELEASE

OVERDUE = 3  # times the longest delay seen
MIN_OVERRULED = 3
THINNED_AT_ONCE = 2**18


@helper
def emit(tables: Tables, action: int, row: int, slot: int, label: float, weight: float) -> None:
    """A weight of zero means that there is nothing to learn."""
    totals = tables.totals[0]
    if weight or action != RELEASE:
        step, totals.n_steps = tables.steps[totals.n_steps], totals.n_steps + 1
        step.action = PREDICT if action == LEARN and not weight else action
        step.row, step.slot, step.label, step.weight = row, slot, label, weight or 1.0
        now = tables.clock[0].now
        step.time = max(now, min(totals.event_time, now + totals.wait), 0.0) * (tables.rules[0].mode != BY_COUNT)


@helper
def is_guarded(rules: Any) -> bool:
    """A record that promises no label gets none, so only a default makes the end of its wait a matter of trust."""
    return rules.mode == BY_MESSAGE or not math.isnan(rules.default)


@helper
def remember(tables: Tables, entry: Any, status: int) -> None:
    totals = tables.totals[0]
    totals.settled += 1
    entry.status, entry.since, entry.number = status if entry.key > 0 else GONE, tables.clock[0].now, totals.settled


@helper
def leave(tables: Tables, entry: Any, label: float, status: int) -> None:
    """Stop waiting, and learn the label unless it is NaN."""
    totals = tables.totals[0]
    totals.waiting -= 1
    if entry.slot < SPILLED:
        tables.free_slots[totals.n_free] = entry.slot
        totals.n_free += 1
    if not math.isnan(label):
        emit(tables, RELEASE, 0, entry.slot, label, entry.weight)
    remember(tables, entry, status)


@helper
def is_sampled(totals: Any, key: int) -> bool:
    return mixed(key) >> (63 - totals.halvings) == 0


@helper
def thin(tables: Tables) -> None:
    """Halve a full table by a hash of the id, to a sample that is even over time.

    Dropping the oldest would let no record last until its label came. Refusing the newest would teach only the first
    minutes of each wait. A very large table is halved a part at a time, whenever it is full again.
    """
    totals, visited = tables.totals[0], 0
    if not totals.thinning:
        totals.halvings, totals.thinned = totals.halvings + 1, 0
    while totals.thinned < totals.n_entries and visited < THINNED_AT_ONCE:
        entry = tables.entries[totals.thinned]
        visited += entry.status < GONE
        if entry.status < GONE and not is_sampled(totals, entry.key):
            leave(tables, entry, math.nan, GONE)
            totals.crowded_out, tables.changed[0, totals.thinned] = totals.crowded_out + 1, True
        totals.thinned += 1
    totals.thinning = visited == THINNED_AT_ONCE


@helper
def label_of(tables: Tables, entry: Any) -> float:
    """A class that messages keep overruling, and never bring, is a placeholder where there is a default."""
    totals, default = tables.totals[0], tables.rules[0].default
    if not (math.isnan(entry.label) and totals.own_varied):
        return entry.label
    is_watched = 0 <= entry.own < min(len(tables.reportable), WATCHED_CLASSES) and not math.isnan(default)
    return math.nan if is_watched and totals.overruled[int(entry.own)] >= MIN_OVERRULED else entry.own


@helper
def disbelieve_old_stamps(tables: Tables) -> None:
    """A record waits from its own time at first. If the clock has not got there WINDOW records later, it was wrong."""
    totals, clock = tables.totals[0], tables.clock[0]
    while totals.ahead < totals.n_entries:
        entry = tables.entries[totals.ahead]
        if entry.status <= PROMISED:
            if entry.number + WINDOW > tables.flow[0].records:
                break
            totals.stray_times += entry.since > clock.now + clock.reach
            entry.since, tables.changed[0, totals.ahead] = min(entry.since, clock.now), True
        totals.ahead += 1


@helper
def find_oldest(tables: Tables) -> bool:
    """Move `oldest` on to a waiting record. Those whose time the clock has gone back on wait like the next one."""
    totals, entries, now = tables.totals[0], tables.entries, tables.clock[0].now
    while totals.oldest < totals.n_entries and entries[totals.oldest].status > PROMISED:
        totals.oldest += 1
    end = totals.oldest
    while end < totals.ahead and (entries[end].since > now or entries[end].status > PROMISED):
        end += 1
    for place in range(totals.oldest, end):
        if entries[place].status <= PROMISED:
            entries[place].since = min(entries[end].since, now) if end < totals.ahead else now
            tables.changed[0, place] = True
    return totals.oldest < totals.n_entries


@helper
def judge_stretch(tables: Tables, now: float) -> tuple[int, bool]:
    """How many of the oldest records can leave now, and whether their labels, or their lack of one, are true."""
    totals, flow = tables.totals[0], tables.flow[0]
    usual, size, labels, through_last_label, number = flow.usual / flow.cluster, 0, 0, 0, 0
    if not usual:  # all that is known is that nothing was heard before the first label
        return 1, not 0 < tables.entries[totals.oldest].number < min(flow.first, flow.doubted)
    for place in range(totals.oldest, totals.n_entries):
        entry = tables.entries[place]
        if entry.status > PROMISED:
            continue
        if size * usual >= STRETCH or 0 < number <= flow.doubted < entry.number:
            break
        if entry.since >= now - totals.wait:
            if 0 < entry.number <= flow.doubted:
                flow.retry = flow.records + int(STRETCH / usual) // 16
                return 0, True
            break
        size, number = size + 1, entry.number
        if not math.isnan(label_of(tables, entry)):
            labels, through_last_label = labels + 1, size
    is_lost, was_lost = labels / flow.cluster < COLLAPSE * size * usual - 2, flow.was_lost
    flow.was_lost = is_lost and 0 < number <= flow.doubted
    if is_lost and number > flow.doubted:  # as after a weekend: what is owed has had no time to show
        doubt_all(flow, now, totals.wait / 10)
        return 0, True
    if not 0 < number <= flow.doubted:
        return size, True
    # An outage ends within the stretch after a lost one, and may begin after a stretch's last label.
    if is_lost or was_lost:
        add_labels(flow, number, size * flow.usual - labels)
        return size, False
    return through_last_label or size, True


@helper
def end_waits(tables: Tables, now: float) -> None:
    """Let go of the records whose wait is over, as far as the flow of labels can be trusted."""
    rules, totals, flow, size, is_true = tables.rules[0], tables.totals[0], tables.flow[0], 0, True
    while find_oldest(tables):
        entry = tables.entries[totals.oldest]
        if not size:
            if totals.released >= totals.burst:
                return
            if entry.since >= now - totals.wait or (
                is_guarded(rules) and is_paused(flow, entry.number, now, totals.wait)
            ):
                return
            size, is_true = (1, True) if math.isnan(rules.default) else judge_stretch(tables, now)
            if not size:
                return
        size, totals.released, tables.changed[0, totals.oldest] = size - 1, totals.released + 1, True
        end_wait(tables, entry, is_true)


@helper
def end_wait(tables: Tables, entry: Any, is_true: bool) -> None:
    rules, totals, streak = tables.rules[0], tables.totals[0], tables.streak[0]
    label = label_of(tables, entry)
    has_label = not math.isnan(label)
    if entry.status == PROMISED and not has_label:  # it takes longer than most, and is learned when it comes
        entry.status = STRAGGLER
        return
    if is_true and not math.isnan(rules.default):
        follow_gaps(tables.flow[0], has_label)
    totals.untrusted += not is_true
    totals.joined += is_true and has_label
    totals.expired += is_true and not has_label
    leave(
        tables,
        entry,
        (label if has_label else rules.default) if is_true else math.nan,
        LABELLED if has_label else EXPIRED,
    )
    is_counted = rules.mode != BY_MESSAGE and is_most_of(streak, tables.flow[0].labels)  # when its record came
    if rules.checks_positives and not (has_label or is_counted):
        streak.unlabelled += 1
        streak.refused |= is_outnumbered(streak, tables.reportable, streak.unlabelled)


@helper
def count_overdue(tables: Tables) -> int:
    """The records that have waited far longer than any label took, up to as many as outnumber the streak."""
    totals, streak, count = tables.totals[0], tables.streak[0], 0
    for place in range(totals.oldest, totals.n_entries):
        entry = tables.entries[place]
        if entry.status <= PROMISED and math.isnan(entry.label):
            if count > streak.length or entry.since >= tables.clock[0].now - OVERDUE * streak.longest_delay:
                break
            count += 1
    return count
