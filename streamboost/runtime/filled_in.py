"""Finds the labels that have come since a file was last exported, in the rows that were read then."""

import math

import numpy as np

from streamboost.encoding.columns import read_times, to_list
from streamboost.errors import InputError
from streamboost.kernels.join.tables import WAITING
from streamboost.model.late_labels import statuses_of
from streamboost.model.model import Model
from streamboost.runtime.reading import read_ids
from streamboost.runtime.roles import Roles
from streamboost.runtime.task import is_label
from streamboost.sources.batch import Batch


class FilledIn:
    def __init__(self, roles: Roles, last_times: list[float]) -> None:
        """`last_times` are those of the last rows that were read."""
        self.roles, self.n_promised = roles, 0
        self.now = max(filter(math.isfinite, last_times), default=-math.inf)

    def labels(self, batch: Batch, model: Model) -> Batch:
        """As label messages, the rows that have a label while their record waits for one."""
        dues = self._times(batch, "label_time")
        rows = np.flatnonzero(~np.isnan(dues))
        if "id" in self.roles.named:
            keys = read_ids(self.roles.column(batch, "id"), batch.size)
            rows = rows[np.array(statuses_of(model, keys[rows].tolist())) == WAITING]
        else:
            is_late = dues - self._times(batch, "time") > (model.join.rules.wait or math.inf)
            rows = rows[((dues > self.now) & ~is_late)[rows]]
        labels = to_list(self.roles.column(batch, "target"), batch.size)
        filled = [row for row in rows.tolist() if is_label(labels[row])]
        if "id" not in self.roles.named:
            self._refuse_news(len(filled), model)
            filled = []
        messages = batch.take(filled)
        messages.is_label, messages.rejected = np.ones(len(filled), bool), []
        return messages

    def _times(self, batch: Batch, role: str) -> np.ndarray:
        return read_times(self.roles.column(batch, role), batch.size)[0]

    def _refuse_news(self, n_promised: int, model: Model) -> None:
        self.n_promised += n_promised
        if self.n_promised > model.join.totals["n_promises"]:
            raise InputError(
                "labels have been filled in since these rows were read, and only an id can join them to their records. "
                "Begin a new model, and give it --id so that it can go on from the next export"
            )
