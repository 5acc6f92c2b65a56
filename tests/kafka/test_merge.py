import numpy as np
import pytest
from kafka import TopicPartition

from streamboost.kafka.merge import PartitionBuffer, take_oldest
from tests.kafka.helpers import as_messages


def merged(stamps, fetch):
    """The true times of all messages, in the order of the merge. Lane k has the times k, k + 2, k + 4, ..."""
    lanes, order = [PartitionBuffer(TopicPartition("topic", k), 0, len(each)) for k, each in enumerate(stamps)], []
    while any(lane.lag for lane in lanes):
        for k, lane in enumerate(lanes):
            if offsets := range(lane.fetched, min(lane.fetched + fetch, lane.end)):
                lane.add(as_messages([b"%d" % (2 * n + k) for n in offsets], lane.fetched, stamps[k][offsets].tolist()))
        order += map(int, take_oldest(lanes).values)
    return np.array(order)


@pytest.mark.parametrize("wrong", [slice(0, 1), slice(700, 701), slice(700, 780), slice(300, 1500, 9)])
@pytest.mark.parametrize("stamp", [lambda true: true + 10**9, lambda true: true + 900, lambda true: 0, lambda true: -1])
def test_wrong_timestamps_neither_hold_back_nor_hurry_a_partition(wrong, stamp):
    stamps = 10**6 + np.arange(4000).reshape(-1, 2).T
    stamps[0, wrong] = stamp(stamps[0, wrong])
    order = merged(stamps, 2000)
    assert np.abs(order - np.arange(4000)).max() <= 82
    assert (merged(stamps, 37) == order).all()
