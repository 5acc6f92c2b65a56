"""Brings forward the labels that a Delta table's unread commits fill in, so that no wait ends before they are read.

    version 7   append a, b          read by an earlier run
    version 8   append c, d          this run gives  B C      known rows, for the records that wait
    version 9   merge: B, C, and e                   C d e    new rows, in their first order and with their last labels

A capital has its label. The backtest still lets each one come only at its own time.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from streamboost.encoding.fields import folded
from streamboost.sources.batch import Batch
from streamboost.sources.delta import DeltaReader
from streamboost.sources.input_file import InputFile
from streamboost.sources.sketches import long_hashes, without


class LaterLabels:
    def __init__(self, late: list[str]) -> None:
        """A row is known by its columns other than the `late` ones."""
        self.late = tuple(map(folded, late))
        self.of_table: dict[str | None, tuple[np.ndarray, pa.Table]] = {}  # sorted hashes, and those rows' late columns

    def gather(self, files: list[InputFile], batch_rows: int) -> Iterator[Batch]:
        """The rows in which only late columns have changed. Those columns are kept for `fill`."""
        rewritten = [file for file in files if self.late and file.in_table and file.in_table.replaces]
        for table_id, group in groupby(rewritten, _table_id):
            hashes, labels = [], []
            for file in group:
                for changed in DeltaReader(file, None).read(None, batch_rows):
                    of_changed = long_hashes(without(changed, self.late))
                    rows = np.flatnonzero(~self._is_new(of_changed, file))
                    if (batch := changed.take(rows.tolist())).size:
                        hashes.append(of_changed[rows])
                        labels.append(self._late_columns(batch))
                        yield replace(batch, columns=dict(batch.columns), is_known=True)
            if hashes:
                order = (joined := np.concatenate(hashes)).argsort(kind="stable")
                self.of_table[table_id] = joined[order], _stacked(labels).take(order).combine_chunks()

    def fill(self, batch: Batch, file: InputFile) -> Batch:
        """The rows that are new, as they will last be."""
        if not batch.size or _table_id(file) not in self.of_table:
            return batch
        (known, labels), hashes = self.of_table[_table_id(file)], long_hashes(without(batch, self.late))
        places = np.maximum(known.searchsorted(hashes, "right") - 1, 0)
        both = _stacked([self._late_columns(batch), labels.take(places)])
        latest = both.take(np.arange(batch.size) + batch.size * (known[places] == hashes))
        batch.columns |= {name: latest[name].combine_chunks() for name in latest.column_names}
        return batch.take(np.flatnonzero(self._is_new(hashes, file)).tolist())

    def _is_new(self, hashes: np.ndarray, file: InputFile) -> np.ndarray:
        old = file.in_table.replaces if file.in_table else None
        return old.lack(hashes, self.late) if old else np.ones(len(hashes), bool)

    def _late_columns(self, batch: Batch) -> pa.Table:
        """A nested one is no label, and Arrow cannot take rows from all of those."""
        late = {name: column for name, column in batch.columns.items() if folded(name) in self.late}
        return pa.table({name: column for name, column in late.items() if not pa.types.is_nested(column.type)})


def _table_id(file: InputFile) -> str | None:
    return file.in_table.table_id if file.in_table else None


def _stacked(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")
