import numpy as np
import pytest

from streamboost import load, replay
from streamboost.runtime.roles import Roles
from streamboost.sources.batch import Batch
from streamboost.sources.json_records import to_columns


def test_named_fields_may_be_spelled_in_two_ways_in_one_stream(make_records, write, learned_state):
    records = [
        each | {"row_id": n, "leak": each["y"], "at": 1.7e9 + n, "known": 1.7e9 + n + 50}
        for n, each in enumerate(make_records(600))
    ]
    other = {"row_id": "Row ID", "leak": "Leak", "at": "At", "y": "Y", "shop": "SHOP", "known": "Known"}
    mixed = [{other.get(key, key): value for key, value in x.items()} if x["row_id"] % 3 else x for x in records]
    options = {"target": "y", "id": "row_id", "time": "at", "label_time": "known", "entities": ["shop"]}
    for name, rows in (("clean", records), ("mixed", mixed)):
        assert replay(write(f"{name}.jsonl", rows), model=name, ignore=["leak"], **options)["learned"] == 600
    assert learned_state(load("mixed")) == learned_state(load("clean"))


@pytest.mark.parametrize(
    ("messages", "is_label", "labels"),
    [
        ([{"y": 1}, {"Y": 0}], [True, True], [1, 0]),
        ([{"y": 1, "Y": "1"}, {"Y": 0}], None, [1, 0]),
        ([{"y": 1, "Y": 7}, {"Y": 8}], None, [1, None]),
        ([{"y": None, "Y": 7}, {"Y": 8}], None, [None, None]),
        ([{"y": None}, {"Y": 0}], [False, True], [None, 0]),
        ([{"y": 1}, {"Y": 8}], [True, False], [1, None]),
    ],
)
def test_a_feature_that_is_spelled_like_the_target_is_no_label(messages, is_label, labels):
    roles = Roles({"target": "y"})
    batch = Batch(to_columns(messages), 2, [].__getitem__, {}, is_label=is_label and np.array(is_label))
    assert list(roles.required(roles.unified(batch, ()), "target")) == labels
