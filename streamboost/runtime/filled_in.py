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
    def __init__(self, model: Model, roles: Roles, last_times: list[float]) -> None:
        """`last_times` follows the times of the last records."""
        self.model, self.roles, self.last_times = model, roles, last_times
        self.n_promised = 0  # by the known rows since the last new one

    def news_in(self, batch: Batch) -> Batch:
        """Known rows become the labels that the model may lack, as messages. It must have taken all earlier rows."""
        if not batch.is_known:
            self.n_promised *= not batch.size
            return batch
        dues, wrong = read_times(self.roles.column(batch, "label_time"), batch.size)
        times = read_times(self.roles.column(batch, "time"), batch.size)[0]
        latest = max(filter(math.isfinite, self.last_times), default=-math.inf)
        is_recent = (times <= latest) & (latest < dues)  # a table also restates rows that have yet to be read
        if "id" in self.roles.named:
            keys = read_ids(self.roles.column(batch, "id"), batch.size)
            is_waiting = np.array(statuses_of(self.model, keys.tolist())) == WAITING
            is_dated = ~np.isnan(dues)
            is_dated[wrong] = True  # so that they are set aside
            rows = self._labelled(batch, is_recent | (is_waiting & is_dated))
        else:
            is_in_time = dues - times <= (self.model.join.rules.wait or math.inf)
            self._refuse_more(self._labelled(batch, is_recent & is_in_time))
            rows = []
        messages = batch.take(rows)
        messages.is_label, messages.rejected = np.ones(len(rows), bool), []
        return messages

    def _labelled(self, batch: Batch, among: np.ndarray) -> list[int]:
        labels = to_list(self.roles.column(batch, "target"), batch.size)
        return [row for row in np.flatnonzero(among).tolist() if is_label(labels[row])]

    def _refuse_more(self, promised: list[int]) -> None:
        self.n_promised += len(promised)
        if self.n_promised > self.model.join.totals["n_promises"]:
            raise InputError(
                "labels have been filled in since these rows were read, and only an id can join them to their records. "
                "Begin a new model, and give it --id so that it can go on from the next export"
            )
