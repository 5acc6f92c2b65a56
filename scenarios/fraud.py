"""Payments on one topic, late fraud reports on another, and fraud that only a card's or terminal's history shows.

    python scenarios/fraud.py [--payments N]

It starts its own Kafka broker, which needs Java and Maven but no Docker.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from broker import Broker, Command
from payments import card_payments

import streamboost

HOUR, STRETCHES, THRESHOLD = 3600, 10, 0.3
LONGEST_DELAY = 12 * HOUR


def send(broker, records, first, last):
    """What happens from payment `first` up to payment `last`. Only frauds are reported, 1 to 12 hours later."""
    paid = 1000 * np.array([*(each["paid_at"] for each in records), records[-1]["paid_at"] + 1])
    reported = paid[:-1] + 1000 * np.random.default_rng(1).integers(HOUR, LONGEST_DELAY, len(records))
    features = [{name: value for name, value in each.items() if name != "fraud"} for each in records[first:last]]
    broker.send("payments", features, times=paid[first:last].tolist())
    due = [n for n in np.argsort(reported) if records[n]["fraud"] and paid[first] <= reported[n] < paid[last]]
    broker.send("reports", [{"id": records[n]["id"], "fraud": 1} for n in due], times=reported[due].tolist())


def learner_flags(broker, folder):
    flags = f"--labels-topic reports --target fraud --id id --default-label 0 --label-wait {LONGEST_DELAY}"
    flags += " --time paid_at --entities card,terminal"
    more = f"--predictions-topic predictions --bootstrap-servers {broker.address} --json"
    return flags.split() + more.split() + ["--model", folder / "fraud.model"]


def tell(broker, records):
    """Judge the published predictions, each made before its report could have come."""
    published = [json.loads(message.value) for message in broker.read("predictions")]
    flagged = {each["id"]: (each.get("proba_1") or 0) > THRESHOLD for each in published}
    print(f"{len(flagged):,} of {len(records):,} payments have a prediction.\n")
    print(f"{'payments':>19}  frauds  caught  false alarms")
    for number, stretch in enumerate(np.array_split(np.arange(len(records)), STRETCHES)):
        if number == STRETCHES // 2:
            print("      -- so far only stolen cards; from here on hacked terminals too --")
        fraud, alarm = np.array([(records[n]["fraud"], flagged[records[n]["id"]]) for n in stretch], bool).T
        span = f"{stretch[0]:,} to {stretch[-1]:,}"
        print(f"{span:>19}  {fraud.sum():6}  {alarm[fraud].mean():6.0%}  {(alarm & ~fraud).sum():12}")


def main(count):
    records, part = card_payments(count), count // 3
    with tempfile.TemporaryDirectory() as name, Broker(name) as broker:
        folder = Path(name)
        for topic, partitions in [("payments", 3), ("reports", 1), ("predictions", 3)]:
            broker.topic(partitions, topic)
        flags = learner_flags(broker, folder)
        send(broker, records, 0, part)
        with Command(folder, "consume", "payments", *flags) as learner:
            learner.wait_for((folder / "fraud.model").exists)
        print(f"The learner is killed with signal 9 after {broker.count('predictions'):,} predictions.")
        send(broker, records, part, count)
        print("Payments pile up. It starts again from its checkpoint, and works through them in time order.")
        with Command(folder, "consume", "payments", *flags, "--until-end") as learner:
            summary = learner.result()
        print(
            f"It has learned {summary['learned']:,} payments once each, and {summary['waiting']:,} may yet be reported."
        )
        tell(broker, records)
        print("\nWhat it goes by:")
        for name, share in list(streamboost.load(folder / "fraud.model").feature_importances.items())[:5]:
            print(f"{share:6.0%}  {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--payments", type=int, default=100_000)
    main(parser.parse_args().payments)
