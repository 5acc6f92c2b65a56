"""Part of a batch."""

from dataclasses import replace

from streamboost.sources.batch import Batch


def slice_batch(batch: Batch, start: int, stop: int) -> Batch:
    """Those rows, each with the rejected records that precede it. Any that follow the last row go with that."""
    if (start, stop) == (0, batch.size):
        return batch
    rows, end = slice(start, stop), stop + (stop == batch.size)
    rejected = (each for each in batch.rejected if start <= each.before_row < end)
    return replace(
        batch,
        columns={name: column[rows] for name, column in batch.columns.items()},
        size=stop - start,
        origin=lambda row: batch.origin(start + row),
        rejected=[each._replace(before_row=each.before_row - start) for each in rejected],
        times=None if batch.times is None else batch.times[rows],
        turns=None if batch.turns is None else batch.turns[rows],
        is_label=None if batch.is_label is None else batch.is_label[rows],
        carried={name: column[rows] for name, column in batch.carried.items()},
    )
