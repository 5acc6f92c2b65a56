"""The usual share of records that get a label, and how labels cluster.

A label counts where its record was, so labels that come in a nightly batch look like any others. The rate is the median
over stretches of the run, so a wave of fraud does not make the calm after it look like an outage.
"""

from typing import Any

from streamboost.kernels.jit import helper
from streamboost.kernels.join.tables import sort_into
from streamboost.kernels.layout import Array

BUCKETS, MAX_CLUSTER = 64, 30.0
MIN_LABELS, MIN_RECORDS = 10, 200  # to know a rate


@helper
def is_milestone(count: int) -> bool:
    """Every count at first, then eight in each doubling, and in the end every 256th."""
    stride = 1
    while 16 * stride <= count and stride < 256:
        stride *= 2
    return count % stride == 0


@helper
def add_labels(flow: Any, number: int, labels: float) -> None:
    """Count labels at the record with this number. Once the buckets are used up, neighbours merge."""
    while number >= BUCKETS << flow.bucket_bits:
        for bucket in range(BUCKETS):
            flow.buckets[bucket] = (
                flow.buckets[2 * bucket] + flow.buckets[2 * bucket + 1] if 2 * bucket < BUCKETS else 0
            )
        flow.bucket_bits += 1
    flow.buckets[number >> flow.bucket_bits] += labels


@helper
def median_rate(flow: Any, first: int, scratch: Array) -> float:
    """Among the records from `first` to the last that has a label. It is 0 while they are too few to tell."""
    begin, end, labels = first >> flow.bucket_bits, (flow.last >> flow.bucket_bits) + 1, 0.0
    for bucket in range(begin, end):
        labels += flow.buckets[bucket]
    if labels < MIN_LABELS or flow.last - first < MIN_RECORDS:
        return 0.0
    n_stretches = min(max(int(labels) // MIN_LABELS, 3), 15, end - begin)
    for stretch in range(n_stretches):
        low, high = (
            (begin + (end - begin) * stretch // n_stretches),
            (begin + (end - begin) * (stretch + 1) // n_stretches),
        )
        scratch[stretch] = 0
        for bucket in range(low, high):
            scratch[stretch] += flow.buckets[bucket] / ((high - low) << flow.bucket_bits)
    sort_into(scratch, n_stretches, 0, scratch)
    return scratch[(n_stretches - 1) // 2]


@helper
def follow_gaps(flow: Any, has_label: bool) -> None:
    """Take the next record whose wait has ended.

    Labels that come together, such as those of an order's lines, are evidence only once. By renewal theory, the size
    of such a cluster is the variance of the gaps between labels over their squared mean.
    """
    flow.gap += 1
    if has_label:
        count, total, squares = 0.999 * flow.gaps[0] + 1, 0.999 * flow.gaps[1] + flow.gap, 0.999 * flow.gaps[2]
        squares += float(flow.gap) ** 2
        flow.gaps[0], flow.gaps[1], flow.gaps[2], flow.gap = count, total, squares, 0
        flow.cluster = min(max(count * squares / total**2 - 1, 1.0), MAX_CLUSTER)
