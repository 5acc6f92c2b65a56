"""Slots for records whose labels are late."""

from collections.abc import Mapping

import numpy as np

from streamboost.engine.arrays import Arrays, length_of, require, resized, restore, with_new_class
from streamboost.kernels.layout import RECEIPT, SIGNALS, Array, Waiting


class Slots:
    def __init__(self) -> None:
        self.waiting = Waiting(np.zeros((0, 0)), np.zeros((0, 1, RECEIPT)))
        self.used = 0

    def reserve(self, used: int) -> None:
        self.used = max(self.used, used)
        if used > len(self.waiting.values):
            size = used + used // 4
            self.waiting = Waiting(
                resized(self.waiting.values, size, fill=np.nan), resized(self.waiting.receipts, size)
            )

    def keep(self, slots: Array) -> None:
        self.reserve(int(slots.max(initial=-1)) + 1)
        self.waiting, self.used = Waiting._make(array[slots] for array in self.waiting), len(slots)

    def add_columns(self, capacity: int) -> None:
        if capacity > self.waiting.values.shape[1]:
            self.waiting = self.waiting._replace(values=resized(self.waiting.values, capacity, 1, np.nan))

    def add_class(self, n_outputs: int) -> None:
        receipts = with_new_class(self.waiting.receipts, 1, n_outputs)
        # The prediction that was made gave the new class no chance.
        receipts[: self.used, -1, SIGNALS:] = receipts[: self.used, :-1, SIGNALS:].max(axis=1) - 12
        self.waiting = self.waiting._replace(receipts=receipts)

    def to_arrays(self, n_columns: int) -> Arrays:
        values, receipts = self.waiting
        return {"waiting.values": values[: self.used, :n_columns], "waiting.receipts": receipts[: self.used]}

    def restore(self, saved: Mapping[str, Array], n_columns: int, n_outputs: int) -> None:
        self.used = length_of(saved, "waiting.receipts", 3)
        require(saved["waiting.receipts"].shape[1:] == (n_outputs, RECEIPT), "the receipts do not fit")
        require(length_of(saved, "waiting.values", 2) == self.used, "the waiting records do not fit")
        require(saved["waiting.values"].shape[1] == n_columns, "the waiting records do not fit")
        self.waiting = Waiting(np.zeros((self.used, n_columns)), np.zeros((self.used, n_outputs, RECEIPT)))
        restore(self.to_arrays(n_columns), saved, unbounded=("waiting.values",))
