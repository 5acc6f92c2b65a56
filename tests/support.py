"""Data and comparisons that several test files share."""

import numpy as np

from streamboost.model.persistence import snapshot
from streamboost.storage.model_file import to_chunks


def saved_bytes(model):
    return b"".join(to_chunks(snapshot(getattr(model, "model", model))))


def by_column(records):
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def changing_stream(size, seed=0):
    """Records with gaps, in which a field appears after a third, and a third class after a half. Also an amount."""
    rng = np.random.default_rng(seed)
    records, classes, amounts = [], [], []
    for number in range(size):
        record = {"a": rng.normal(), "b": int(rng.integers(10)), "city": str(rng.choice(["Oslo", "Rome", "Lima"]))}
        amount = 2 * record["a"] + (record["city"] == "Rome") + rng.normal(0, 0.2)
        if rng.random() < 0.1:
            record["b"] = None
        if number > size // 3:
            record["late"] = rng.random()
        records.append(record)
        amounts.append(amount)
        classes.append("top" if amount > 2 and number > size // 2 else "up" if amount > 0 else "down")
    return records, classes, amounts
