"""Whether labels still come as they used to. A record that lacks one is a negative only while they do.

This is a cumulative sum of the labels that are owed. Each record adds a third of the usual rate to it, at the age at
which labels usually come, and each label takes one off. While much is owed, no wait ends. Once labels are back and have
caught up, the records that waited meanwhile are judged a stretch at a time, since their labels may have been lost.

Labels that come in batches look like one outage after another. After two, a batch may pay ahead for the next lull.
Even the first lull is no news, since a burst of labels shows by its size how many records the next one will take.
"""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.join.label_rate import BUCKETS, MIN_RECORDS, add_labels, is_milestone, median_rate
from streamboost.kernels.join.tables import record_of, sort_into
from streamboost.kernels.layout import Array

COLLAPSE = 1 / 3  # of the usual rate
PAUSE, OUTAGE = 1.0, 6.0  # in clusters of labels. By chance a steady flow owes OUTAGE about once in 10⁷
STRETCH = 24  # clusters that are expected in a stretch of records that is judged as one
MIN_SILENCE = 300  # records without their labels, before it is news
BURST_SLACK, LONGEST_LULL = 3.0, 36 * 3600.0  # a lull may be so many times its burst's records, and seconds at most
HOUR, NEW_NORMAL = 3600.0, 30 * 86_400.0
GROUPS, DELAYS = 128, 15

FLOW = record_of(
    " records labels first last"  # the last two are the numbers of the first and last records with a label
    " bucket_bits gap n_delays"
    " oldest_group n_groups"  # a ring of the groups of records that are too young for their labels
    " starved"  # records since a wait could not end for want of any later label, while the rate is unknown
    " outage"  # the record at which it was clear, or 0
    " silence earlier_silence"  # the lengths of the last two long outages: a nightly batch is no news
    " burst burst_at"  # how many labels have followed another with no record in between, and the record before them
    " recovered lull"  # the record at which the last outage ended, and its length
    " announced n_announced n_new_normals"
    " oldest doubted"  # the last record whose wait was found to be over, and the last that waited through an outage
    " caught_up retry"  # the record at which labels last caught up on those; and when to look at them again
    " was_lost",  # the last stretch that was judged
    " usual cluster owed delay outage_time caught_up_time"
    " of_age"  # records that have reached the usual delay, and are yet to add to what is owed
    " credit batch_credit"  # how far labels may run ahead: since a group comes of age at once, or they come in batches
    " quiet",  # the time without an overdue label that ends the catching up
    buckets=BUCKETS,
    gaps=3,
    delays=DELAYS,
    group_times=GROUPS,
    group_sizes=GROUPS,
)


@helper
def count_record(flow: Any, now: float, wait: float, patience: float, scratch: Array) -> int:
    """Returns the record's number. An outage is no news for its first `patience` seconds."""
    flow.records += 1
    share, last = COLLAPSE * flow.usual / flow.cluster, (flow.oldest_group + flow.n_groups - 1) % GROUPS
    if flow.n_groups == GROUPS or (flow.n_groups and 0 <= now - flow.group_times[last] <= flow.delay / 64):
        flow.group_sizes[last] += 1
    else:
        flow.group_times[(last + 1) % GROUPS], flow.group_sizes[(last + 1) % GROUPS] = now, 1
        flow.n_groups += 1
    while flow.n_groups and not 0 <= now - flow.group_times[flow.oldest_group] < flow.delay:
        size = flow.group_sizes[flow.oldest_group]
        flow.of_age, flow.credit = min(flow.of_age, size + 16) + size, 2 * size * share * (size > 16)
        flow.oldest_group, flow.n_groups = (flow.oldest_group + 1) % GROUPS, flow.n_groups - 1
    if flow.of_age:  # they add at the pace of new records
        flow.of_age -= 1
        flow.owed += share
    if flow.owed > OUTAGE and not flow.outage:
        flow.outage, flow.outage_time = flow.records, now
    if flow.outage:
        flow.owed = min(flow.owed, OUTAGE)
        if not (flow.announced or 0 <= now - flow.outage_time < patience) and is_news(flow, now):
            flow.announced, flow.n_announced = True, flow.n_announced + 1
        if now - flow.outage_time > max(NEW_NORMAL, 10 * wait) and flow.records % MIN_SILENCE == 0:
            accept_rate(flow, scratch)
    return flow.records


@helper
def is_news(flow: Any, now: float) -> bool:
    """Whether an outage has outlasted the lulls between batches of labels."""
    silence = flow.records - flow.outage
    if silence * flow.usual < BURST_SLACK * flow.burst * (flow.usual > 0) and now - flow.outage_time < LONGEST_LULL:
        return False
    return silence >= max(MIN_SILENCE, 1.5 * min(flow.silence, flow.earlier_silence))


@helper
def accept_rate(flow: Any, scratch: Array) -> None:
    """Take the rate of labels since the outage began as the usual one, if there are enough to tell."""
    first = ((flow.outage >> flow.bucket_bits) + 1) << flow.bucket_bits
    lower = median_rate(flow, first, scratch) if flow.outage else 0.0
    if lower:
        flow.usual, flow.first, flow.owed, flow.outage, flow.announced = lower, first, 0.0, 0, False
        flow.n_new_normals += 1


@helper
def count_label(flow: Any, number: int, age: float, now: float, wait: float, scratch: Array) -> None:
    """Count the label of the record with this number, which is 0 for one that was never counted."""
    if number:
        add_labels(flow, number, 1.0)
        flow.labels, flow.last, flow.first = flow.labels + 1, max(flow.last, number), min(flow.first or number, number)
    flow.burst, flow.burst_at = flow.burst + 1 if flow.burst_at == flow.records else 0, flow.records
    credit = max(flow.credit, flow.batch_credit)
    flow.owed, flow.starved = max(flow.owed - 1 / flow.cluster, -credit) if flow.usual else 0.0, 0
    if flow.outage:
        if flow.owed <= 0:
            end_outage(flow, now, wait)
    elif number <= flow.doubted and age > wait and is_catching_up(flow, now, wait):
        flow.caught_up, flow.caught_up_time = flow.records, now
    elif is_milestone(flow.labels):
        flow.delays[flow.n_delays % DELAYS] = min(age, wait)
        flow.n_delays += 1
        size = min(flow.n_delays, DELAYS)
        sort_into(flow.delays, size, 0, scratch)
        flow.delay = scratch[(size - 1) // 2]
        estimate_rate(flow, scratch)


@helper
def end_outage(flow: Any, now: float, wait: float) -> None:
    lull, share = flow.records - flow.outage, COLLAPSE * flow.usual / flow.cluster
    if lull >= MIN_SILENCE:
        flow.silence, flow.earlier_silence = lull, flow.silence
    if flow.recovered and (flow.outage - flow.recovered - lull) * share < 2 * OUTAGE:
        flow.batch_credit = max(flow.batch_credit, 1.5 * (min(lull, flow.lull) * share + OUTAGE))
    flow.recovered, flow.lull, flow.outage, flow.announced = flow.records, lull, 0, False
    # Or with a long wait, catching up on one weekend would last into the next.
    doubt_all(flow, now, min(wait / 10, max(now - flow.outage_time, HOUR) / 2))


@helper
def estimate_rate(flow: Any, scratch: Array) -> None:
    """An outage must not lower the rate by which its own records are yet to be judged."""
    flow.usual = max(median_rate(flow, flow.first, scratch), flow.usual * (flow.oldest < flow.doubted))


@helper
def doubt_all(flow: Any, now: float, quiet: float) -> None:
    flow.doubted, flow.caught_up, flow.caught_up_time, flow.quiet = flow.records, flow.records, now, quiet


@helper
def is_catching_up(flow: Any, now: float, wait: float) -> bool:
    return 0 <= now - flow.caught_up_time < (wait if flow.records - flow.caught_up < MIN_RECORDS else flow.quiet)


@helper
def is_paused(flow: Any, oldest: int, now: float, wait: float) -> bool:
    """Whether the oldest record, whose wait is over, must go on waiting."""
    flow.oldest = max(flow.oldest, oldest)
    if not flow.usual and oldest > flow.last:
        flow.starved += 1
        if flow.starved > MIN_RECORDS + STRETCH * flow.last // max(flow.labels, 1):
            flow.owed = OUTAGE + 1
        return True
    unheard = COLLAPSE * flow.usual * (oldest - flow.last) / flow.cluster
    if max(flow.owed, unheard) > PAUSE or flow.outage or flow.records < flow.retry:
        return True
    return oldest <= flow.doubted and is_catching_up(flow, now, wait)
