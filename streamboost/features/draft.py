"""The features of records that a model has yet to take, as they will be once it does."""

import math
from collections.abc import Sequence

import numpy as np

from streamboost.aliases import AnyRecord
from streamboost.encoding.values import to_text
from streamboost.engine.steps import predicting_steps
from streamboost.features import table
from streamboost.features.features import Features
from streamboost.features.strings import folded_text, pack
from streamboost.kernels.features.draft import copy_entries
from streamboost.kernels.features.layout import FeatureState, Strings, Traces
from streamboost.kernels.features.steps import NOTE, follow_steps
from streamboost.kernels.layout import Array

FIRST_ENTRIES = 4096
WRITTEN = ("counters", "variety", "repeats", "tokens", "strengths", "marks", "scores")  # by a step that has no label


class Draft:
    """Counts each record's activity in its own copy of the record's entries, and so changes nothing of the model.

    It must be made while the model is at rest. After that another thread may give the model labels, and the records
    that have been drafted: an entry is then copied with or without its latest label, but never lacks a record.
    """

    state: FeatureState

    def __init__(self, features: Features, earlier: "Draft | None" = None) -> None:
        """It takes over the memory of an `earlier` one."""
        self.features, self.fields, self.width = features, features.strings, len(features.plan.columns)
        is_small = earlier and len(earlier.state.table.keys) == FIRST_ENTRIES
        entries = earlier.state.table if earlier and is_small else table.empty_table(FIRST_ENTRIES)
        entries.keys[:] = 0
        copies = {name: getattr(features.state, name).copy() for name in WRITTEN}
        self.state = features.state._replace(
            table=entries, in_hand=Traces._make(map(np.copy, features.state.in_hand)), **copies
        )
        self.counters = self.state.counters[0]
        self.is_exact = bool(self.counters["may_grow"])  # a full table evicts keys, which a draft cannot foresee
        self.counters["may_grow"] = True

    def strings_of(self, records: Sequence[AnyRecord], X: Array) -> Strings | None:
        """X is the encoder's matrix. None if a field is nested or has a local format, and so needs the encoder."""
        texts = []
        for name, column, folds in self.fields:
            cells = zip(records, X[:, column].tolist() if column >= 0 else [math.nan] * len(X), strict=True)
            try:
                found = [to_text(record[name]) if value == value else "" for record, value in cells]
            except KeyError:
                return None
            if name in self.features.encoder.formats:
                return None
            texts.append(list(map(folded_text, found)) if folds else found)
        return pack(texts, len(X))

    def follow(self, X: Array, strings: Strings) -> Array:
        """The engine's matrix."""
        matrix, steps = np.empty((len(X), self.width)), predicting_steps(len(X))
        while len(steps):
            copy_entries(self.state, self.features.table, X, strings)
            steps = steps[follow_steps(self.state, self.state.in_hand, X, strings, steps, NOTE, matrix) :]
            if self.counters["crowded"]:
                self.counters["crowded"], entries = False, self.state.table
                self.state = self.state._replace(table=table.rehashed(entries, 2 * len(entries.keys)))
        return matrix
