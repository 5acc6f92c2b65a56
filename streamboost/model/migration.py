"""Format 1 kept waiting records in two ways: a queue of labels under `delay`, and a run's own join."""

import math
from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

from streamboost.encoding.classes import Label, LabelEncoder, class_key
from streamboost.engine.arrays import require
from streamboost.errors import ModelFileError
from streamboost.kernels.join.tables import (
    BY_COUNT,
    BY_MESSAGE,
    BY_PROMISE,
    COUNTS,
    EARLY,
    ENTRY,
    EXPIRED,
    LABELLED,
    PROMISE,
    PROMISED,
    STRAGGLER,
    WAITING,
)
from streamboost.model.events import key_of
from streamboost.model.join import Join, JoinRules

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31 - 1)]
NAN = math.nan


class FirstJoin(msgspec.Struct):
    """A key is an id, or the number of a record that has none."""

    waiting: dict[str | int, tuple[float, Count, float, Label | None]] = {}  # since, slot, weight, label
    early: dict[str | int, tuple[float, Label, float | None]] = {}  # since, label, weight
    settled: dict[str | int, tuple[float, bool]] = {}  # since, whether it had a label
    scheduled: list[tuple[float, int, str | int, Label]] = []  # due, record number, key, label
    records: int = 0
    share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    kinds: list[Label] = []  # the first two distinct labels
    counts: dict[str, int] = {}

    @classmethod
    def of(cls, extra: Mapping[str, np.ndarray]) -> "FirstJoin":
        data = extra.get("join", np.empty(0)).tobytes()
        try:
            return msgspec.msgpack.decode(data, type=cls) if data else cls()
        except msgspec.DecodeError as error:
            raise ModelFileError(f"its waiting records are damaged: {error}") from None


def migrate_join(
    join: Join,
    old: FirstJoin,
    delay: int,
    oldest_slot: int,
    queue: Mapping[str, np.ndarray],
    labels: LabelEncoder | None,
) -> None:
    """`labels` is None in a regression. A record that was counted by no flow of labels has the number 0."""

    def key(name: str | int) -> int:
        return key_of(name) if isinstance(name, str) else -name

    def number(label: Label | None) -> float:
        if label is None or labels is None:
            return NAN if label is None or isinstance(label, str) else float(label)
        return labels.numbers.get(class_key(label), -1)

    promised = {name for _, _, name, _ in old.scheduled}
    promises = [(key(name), record, due, number(label)) for due, record, name, label in sorted(old.scheduled)]
    entries = [
        (key(name), 0, slot, PROMISED if name in promised else WAITING, since, number(label), NAN, weight)
        for name, (since, slot, weight, label) in old.waiting.items()
    ]
    for count, (name, (since, label, weight)) in enumerate(old.early.items(), 1):
        entries.append((key(name), count, 0, EARLY, since, number(label), NAN, NAN if weight is None else weight))
    for count, (name, (since, had_label)) in enumerate(old.settled.items(), 1):
        entries.append((key(name), count, 0, LABELLED if had_label else EXPIRED, since, NAN, NAN, 1.0))

    queued, weights, records = queue.get("labels", np.empty(())), queue.get("weights", np.empty(())), old.records
    require(queued.ndim == 1 and queued.shape == weights.shape and len(queued) <= delay, "its waiting labels")
    require(oldest_slot <= delay * (len(queued) == delay) and (weights > 0).all(), "its waiting labels")
    for place, (label, weight) in enumerate(zip(queued.tolist(), weights.tolist(), strict=True)):
        records += 1
        if not math.isnan(label):
            entries.append((-records, 0, (oldest_slot + place) % (delay + 1), STRAGGLER, 0.0, NAN, NAN, weight))
            promises.append((-records, records, records + delay, label))

    join.follow(JoinRules(BY_COUNT if delay or not old.records else BY_PROMISE if promises else BY_MESSAGE, delay))
    arrays = join.store.to_arrays() | {"entries": np.array(entries, ENTRY), "promises": np.array(promises, PROMISE)}
    slots = arrays["entries"]["slot"][arrays["entries"]["status"] <= STRAGGLER]
    arrays["free_slots"] = np.setdiff1d(np.arange(slots.max(initial=-1) + 1), slots)
    totals = {name: old.counts.get(name, 0) for name in COUNTS.split()} | {
        "records": records,
        "halvings": round(-math.log2(old.share)),
        "waiting": len(slots),
        "n_slots": len(slots) + len(arrays["free_slots"]),
        "early": len(old.early),
        "settled": len(old.settled),
        "unwanted": old.counts.get("unmatched_labels", 0),
        "n_entries": len(entries),
        "n_promises": len(promises),
        "n_free": len(arrays["free_slots"]),
    }
    for name, value in totals.items():
        arrays["totals"][name] = value
    join.store.adopt(arrays)
