"""Made-up card payments whose pattern of fraud changes half way. As a script, it writes them to a CSV file."""

import argparse
import csv
from pathlib import Path

import numpy as np

MERCHANTS = ["groceries", "fuel", "travel", "electronics", "gift cards", "restaurants"]


def payments(count, seed=0):
    """Records with an `id` and a `fraud` label. Thieves first buy dear things abroad, then gift cards at night."""
    random = np.random.default_rng(seed)
    fields = {
        "id": np.char.add("p", np.arange(count).astype(str)),
        "amount": random.lognormal(3.5, 1.1, count).round(2),
        "hour": random.integers(0, 24, count),
        "merchant": random.choice(MERCHANTS, count),
        "abroad": (random.random(count) < 0.2).astype(int),
        "card_age_days": random.integers(1, 2000, count),
    }
    early = (fields["abroad"] == 1) & (fields["amount"] > 70)
    late = (fields["merchant"] == "gift cards") & (fields["hour"] < 7)
    suspicious = np.where(np.arange(count) < count // 2, early, late)
    fields["fraud"] = (random.random(count) < np.where(suspicious, 0.85, 0.003)).astype(int)
    rows = zip(*[column.tolist() for column in fields.values()], strict=True)
    return [dict(zip(fields, row, strict=True)) for row in rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--records", type=int, default=300_000)
    arguments = parser.parse_args()
    records = payments(arguments.records)
    with arguments.path.open("w", newline="") as file:
        writer = csv.DictWriter(file, records[0])
        writer.writeheader()
        writer.writerows(records)
