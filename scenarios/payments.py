"""Made-up card payments. As a script, it writes those of `card_payments` to a CSV file."""

import argparse
import csv
from pathlib import Path

import numpy as np

MERCHANTS = ["groceries", "fuel", "travel", "electronics", "gift cards", "restaurants"]
START = 1_700_000_000  # epoch seconds


def payments(count, seed=0):
    """Here each record shows its own risk. Thieves first buy dear things abroad, then gift cards at night."""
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
    return as_records(fields)


def card_payments(count, seed=0):
    """Records with an `id`, a time, a card, a terminal, an amount and a `fraud` label, a minute apart on average.

    No single record shows fraud. A stolen card makes a burst of payments of about five times its owner's usual amount,
    which is an ordinary amount for a richer one. From half way, some terminals are also hacked, each for a week.
    """
    random, n_cards, n_terminals = np.random.default_rng(seed), max(count // 100, 10), max(count // 250, 10)
    card, terminal = random.integers(n_cards, size=count), random.integers(n_terminals, size=count)
    stolen, hacked = np.zeros(count, bool), np.zeros(count, bool)
    for start in random.integers(count, size=count // 400):
        burst = np.minimum(start + random.integers(300, size=6), count - 1)
        card[burst], stolen[burst] = card[start], True
    for start in random.integers(count // 2, count, size=count // 2500):
        week = slice(start, start + 7 * 24 * 60)
        hacked[week] |= terminal[week] == terminal[start]
    usual = random.lognormal(3, 1, n_cards)[card]
    fields = {
        "id": np.char.add("p", np.arange(count).astype(str)),
        "paid_at": START + np.cumsum(random.integers(1, 120, count)),
        "card": np.char.add("card-", card.astype(str)),
        "terminal": np.char.add("terminal-", terminal.astype(str)),
        "amount": (usual * random.lognormal(0, 0.5, count) * np.where(stolen, 5, 1)).round(2),
        "fraud": (stolen | hacked).astype(int),
    }
    return as_records(fields)


def as_records(fields):
    rows = zip(*[column.tolist() for column in fields.values()], strict=True)
    return [dict(zip(fields, row, strict=True)) for row in rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--records", type=int, default=300_000)
    arguments = parser.parse_args()
    records = card_payments(arguments.records)
    with arguments.path.open("w", newline="") as file:
        writer = csv.DictWriter(file, records[0])
        writer.writeheader()
        writer.writerows(records)
