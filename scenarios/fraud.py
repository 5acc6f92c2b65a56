"""Payments on one topic, late fraud reports on another, and thieves who change their ways half way.

    python scenarios/fraud.py [--payments N]

It starts its own Kafka broker, which needs Java and Maven but no Docker.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from broker import Broker, Command
from payments import payments

START_MS = 1_700_000_000_000
SECONDS_APART, LONGEST_DELAY, STRETCHES = 2, 1800, 10


def send(broker, records, first, last):
    """What happens from payment `first` up to payment `last`. Only frauds are reported, 5 to 30 minutes later."""
    paid = START_MS + 1000 * SECONDS_APART * np.arange(len(records) + 1)
    reported = paid[:-1] + 1000 * np.random.default_rng(1).integers(300, LONGEST_DELAY, len(records))
    features = [{name: value for name, value in each.items() if name != "fraud"} for each in records[first:last]]
    broker.send("payments", features, times=paid[first:last].tolist())
    due = [n for n in np.argsort(reported) if records[n]["fraud"] and paid[first] <= reported[n] < paid[last]]
    broker.send("reports", [{"id": records[n]["id"], "fraud": 1} for n in due], times=reported[due].tolist())


def learner_flags(broker, folder):
    flags = f"--labels-topic reports --target fraud --id id --default-label 0 --label-wait {LONGEST_DELAY}"
    more = f"--predictions-topic predictions --bootstrap-servers {broker.address} --json"
    return flags.split() + more.split() + ["--model", folder / "fraud.model"]


def tell(broker, records):
    """Judge the published predictions, each made before its report could have come."""
    flagged = {
        each["id"]: each["prediction"] == 1 for each in (json.loads(m.value) for m in broker.read("predictions"))
    }
    print(f"{len(flagged):,} of {len(records):,} payments have a prediction.\n")
    print(f"{'payments':>19}  frauds  caught  false alarms")
    for number, stretch in enumerate(np.array_split(np.arange(len(records)), STRETCHES)):
        if number == STRETCHES // 2:
            print("      -- from dear goods abroad to gift cards at night --")
        fraud, alarm = np.array([(records[n]["fraud"], flagged[records[n]["id"]]) for n in stretch], bool).T
        span = f"{stretch[0]:,} to {stretch[-1]:,}"
        print(f"{span:>19}  {fraud.sum():6}  {alarm[fraud].mean():6.0%}  {(alarm & ~fraud).sum():12}")


def main(count):
    records, part = payments(count), count // 3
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--payments", type=int, default=100_000)
    main(parser.parse_args().payments)
