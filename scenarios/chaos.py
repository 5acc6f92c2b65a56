"""A long run on a real broker, with accidents and kills mixed at random, beside a clean run on the same payments.

    python scenarios/chaos.py [--seed N] [--payments N]

It fails unless the published predictions, and the last frozen predictor, are within 2% of the clean run's log loss.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from broker import Broker, Command
from payments import payments

import streamboost
from streamboost.kernels.jit import CACHE_ROOT, FINGERPRINT

START_MS, APART_MS, DAY_MS = 1_700_000_000_000, 2000, 86_400_000
WAIT_MS, ROUNDS, TOLERANCE = 1_800_000, 24, 1.02


@dataclass
class Message:
    sent: int  # when it really is sent
    value: dict | bytes
    stamp: int
    key: bytes | None = None


def honest_messages(records):
    delays = np.random.default_rng(1).integers(WAIT_MS // 6, WAIT_MS - APART_MS, len(records)).tolist()
    paid, reports = [], []
    for n, record in enumerate(records):
        now = START_MS + APART_MS * n
        paid.append(Message(now, {name: value for name, value in record.items() if name != "fraud"}, now))
        if record["fraud"]:
            reports.append(Message(now + delays[n], {"id": record["id"], "fraud": 1}, now + delays[n]))
    return paid, sorted(reports, key=lambda message: message.sent)


class Accidents:
    """Each method spoils the messages from the time `now` on. Odd records come on top of the honest ones."""

    def __init__(self, paid, reports, draw):
        self.paid, self.reports, self.draw = paid, reports, draw
        self.extra_paid, self.extra_reports = [], []

    def during(self, messages, now, length):
        return [message for message in messages if now <= message.sent < now + length]

    def odd_payment(self, now, **fields):
        like = self.during(self.paid, now, APART_MS)[0].value
        self.extra_paid.append(
            message := Message(now, like | {"id": f"odd-{now}-{len(self.extra_paid)}"} | fields, now)
        )
        return message

    def wrong_times(self, now):
        error = self.draw.choice([3_600_000, DAY_MS, 30 * DAY_MS, -DAY_MS, -START_MS])
        for message in self.during(self.draw.choice([self.paid, self.reports]), now, DAY_MS)[
            : self.draw.randint(1, 40)
        ]:
            message.stamp = max(message.stamp + error, 0)

    def no_timestamps(self, now):
        for message in self.during(self.draw.choice([self.paid, self.reports]), now, WAIT_MS // 4):
            message.stamp = -1

    def placeholders(self, now):
        for message in self.during(self.paid, now, 2 * WAIT_MS):
            message.value = message.value | {"fraud": 0}

    def stalled_reports(self, now):
        for message in self.during(self.reports, now, 4 * WAIT_MS):
            message.sent = message.stamp = now + 4 * WAIT_MS

    def lost_reports(self, now):
        for message in self.during(self.reports, now, 4 * WAIT_MS):
            message.sent = -1

    def stray_label(self, now):
        label = {"id": self.odd_payment(now).value["id"], "fraud": self.draw.choice([2, -1, "unknown", 2**64])}
        self.extra_reports.append(Message(now + APART_MS, label, now + APART_MS))

    def huge_key(self, now):
        self.odd_payment(now).key = b"k" * 600_000

    def long_list(self, now):
        self.odd_payment(now, debug=[0] * self.draw.choice([3000, 9990]))

    def wrapped_payments(self, now):
        for n in range(20):
            message = self.odd_payment(now + n)
            message.value = {"id": message.value["id"], "payment": message.value}

    def bad_messages(self, now):
        self.extra_paid += [Message(now, b"{", now)] * 150


ACCIDENTS = [name for name in vars(Accidents) if name not in ("during", "odd_payment") and name[0] != "_"]


def spoil(paid, reports, edges, draw):
    """No learner can follow a change without labels, so the reports are left alone just after the thieves change."""
    accidents, happened = Accidents(paid, reports, draw), Counter()
    for number in range(2, ROUNDS - 1):
        is_changing = ROUNDS // 2 - 1 <= number < ROUNDS // 2 + 3
        for name in draw.sample([each for each in ACCIDENTS if not (is_changing and "reports" in each)], 2):
            getattr(accidents, name)(draw.randrange(edges[number], edges[number + 1]))
            happened[name] += 1
    both = paid + accidents.extra_paid, reports + accidents.extra_reports
    return *(sorted(each, key=lambda message: message.sent) for each in both), happened


class Learner:
    def __init__(self, broker, folder, name):
        self.broker, self.folder, self.model, self.cache = broker, folder, folder / name, folder / "cache"
        self.topics = [broker.topic(n, f"{name}-{role}") for n, role in [(3, "paid"), (1, "reports"), (3, "scores")]]
        self.flags = ["--labels-topic", self.topics[1], "--target", "fraud", "--id", "id", "--default-label", 0]
        self.flags += ["--label-wait", "30m"]

    def send(self, paid, reports, begin, end):
        for topic, messages, n_partitions in [(self.topics[0], paid, 3), (self.topics[1], reports, 1)]:
            due = [message for message in messages if begin <= message.sent < end]
            values, keys, stamps = (
                zip(*((each.value, each.key, each.stamp) for each in due), strict=True) if due else [()] * 3
            )
            self.broker.send(topic, values, keys, stamps, [n % n_partitions for n in range(len(due))])

    def start(self, *flags):
        """Once there is a checkpoint, the command is bare."""
        flags = [*flags, *([] if self.model.exists() else self.flags), "--predictions-topic", self.topics[2]]
        command = [
            "consume",
            self.topics[0],
            "--bootstrap-servers",
            self.broker.address,
            "--model",
            self.model,
            "--json",
        ]
        return Command(self.folder, *command, *flags, env=os.environ | {"NUMBA_CACHE_DIR": str(self.cache)})

    def finish(self):
        with self.start("--until-end") as command:
            return command.result()

    def losses(self, records, fresh):
        """Of the first prediction published for each payment after the first round, and of the frozen predictor."""
        made = {}
        for message in self.broker.read(self.topics[2]):
            made.setdefault((row := json.loads(message.value))["id"], row.get("proba_1"))
        scored = records[len(records) // ROUNDS :]
        later = [each[1] for each in streamboost.load(self.model).frozen().predict_proba_many(fresh)]
        return log_loss(scored, [made[each["id"]] for each in scored]), log_loss(fresh, later)


def log_loss(records, chances):
    return -np.log(np.where([each["fraud"] for each in records], chances, 1 - np.array(chances))).mean()


def mistreat(learner, draw, happened):
    """Run the learner for a while, and end it badly."""
    happened[fate := draw.choice(["kill", "kill", "terminate", "broker restart", "damaged cache"])] += 1
    if fate == "damaged cache":
        draw.choice(sorted(learner.cache.rglob("*.nbi"))).write_bytes(b"")
    before = learner.broker.count(learner.topics[2])
    with learner.start() as command:
        command.wait_for(lambda: learner.broker.count(learner.topics[2]) > before)
        if fate == "broker restart":
            learner.broker.stop()
            learner.broker.start()
        time.sleep(draw.uniform(0, 1.5))
        if fate == "terminate":
            command.result(stop=True)
        elif command.process.poll() is not None:
            sys.exit(f"the learner stopped by itself:\n{command.log}")


def main(seed, count):
    draw, records, fresh = random.Random(seed), payments(count, seed), payments(200_000, seed + 1)[100_000:]
    edges = np.linspace(START_MS, START_MS + APART_MS * count, ROUNDS + 1).astype(int).tolist()
    with tempfile.TemporaryDirectory() as name, Broker(name) as broker:
        clean, chaotic = Learner(broker, Path(name), "clean"), Learner(broker, Path(name), "chaotic")
        if (CACHE_ROOT / FINGERPRINT).exists():
            shutil.copytree(CACHE_ROOT / FINGERPRINT, clean.cache / FINGERPRINT)
        clean.send(*honest_messages(records), edges[0], edges[-1])
        summaries = {"clean": clean.finish()}
        paid, reports, happened = spoil(*honest_messages(records), edges, draw)
        for number in range(ROUNDS):
            chaotic.send(paid, reports, edges[number], edges[number + 1])
            mistreat(chaotic, draw, happened)
        summaries["chaotic"] = chaotic.finish()
        losses = np.array([each.losses(records, fresh) for each in (clean, chaotic)])
    print(", ".join(f"{times} x {name.replace('_', ' ')}" for name, times in sorted(happened.items())))
    for (name, summary), (published, frozen) in zip(summaries.items(), losses, strict=True):
        counts = ", ".join(f"{summary[key]:,} {key}" for key in ("learned", "untrusted", "set_aside", "stray_times"))
        print(f"{name:>8}: log loss {published:.5f} published, {frozen:.5f} frozen; {counts}")
    ratios = losses[1] / losses[0]
    print(f"   ratio: {ratios[0]:.3f} published, {ratios[1]:.3f} frozen")
    sys.exit(int(ratios.max() > TOLERANCE))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--payments", type=int, default=480_000)
    arguments = parser.parse_args()
    main(arguments.seed, arguments.payments)
