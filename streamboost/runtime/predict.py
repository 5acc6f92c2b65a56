"""Scores files with a model that does not change."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import Any

from streamboost.batch import Batch, Column
from streamboost.checkpoint import open_model
from streamboost.errors import InputError, OptionError
from streamboost.explain.reasons import Reasons
from streamboost.predictor import Predicting
from streamboost.runtime.aside import SetAside, dead_letter_file, merge_rejected
from streamboost.runtime.files import Files, Paths
from streamboost.runtime.output import output_rows, prediction_columns, refuse_clashes
from streamboost.runtime.roles import Roles, has_header
from streamboost.runtime.settings import Reasoning, take_out
from streamboost.runtime.transform import Transform, transformed
from streamboost.sinks import Sink, file_sink
from streamboost.sources.options import FileOptions
from streamboost.storage.files import PathLike


def predict(
    model: Any,
    files: Paths,
    *,
    output: PathLike = "-",
    keep: Sequence[str] = (),
    reasons: int = 0,
    transform: Transform | None = None,
    dead_letters: PathLike | None = None,
    max_set_aside: float = 0.5,
    watch: Callable[["Scoring"], None] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write a row to `output` for each record of `files`, and return the counts.

    `model` is an estimator, a frozen predictor, or the path of either. `options` say how to read the files.
    """
    file_options = take_out(options, FileOptions)
    for name in options:
        raise OptionError(f"predict has no option {name!r}")
    keep = [keep] if isinstance(keep, str) else keep
    refuse_clashes(keep)
    Reasoning(reasons)  # checks it
    is_path = isinstance(model, str | os.PathLike)
    predicting = open_model(model)[0]
    verbatim = [*keep, *(predicting.options.categorical or ()), *(predicting.options.ignore or ())]
    fields = None if transform else predicting.encoder.schema.types  # a transform expects the file's own names
    source = Files(files, file_options, verbatim, remember=False, fields=fields)
    source.protect_from(model=model if is_path else None, output=output, dead_letters=dead_letters)
    aside = SetAside(max_set_aside, dead_letter_file(dead_letters))
    scoring = Scoring(predicting, source, keep, aside, reasons)
    with closing(source.read({})) as batches:
        scoring.write((transformed(batch, transform) for batch in batches), file_sink(output), watch)
    return aside.figures() | {"seconds": time.monotonic() - scoring.started}


class Scoring:
    def __init__(self, model: Predicting, source: Files, keep: Sequence[str], aside: SetAside, reasons: int) -> None:
        self.model, self.source, self.keep, self.aside, self.reasons = model, source, keep, aside, reasons
        self.roles = Roles({})
        self.started = time.monotonic()

    def write(self, batches: Iterable[Batch], sink: Sink, watch: Callable[["Scoring"], None] | None) -> None:
        sinks: list[Any] = [sink, self.aside.dead_letters] if self.aside.dead_letters else [sink]
        with ExitStack() as open_sinks:
            is_first = True
            for batch in batches:
                if batch.size or batch.rejected:
                    rows, rejected = self._score(batch, is_first)
                    # Opened only now, so that a file that cannot be scored leaves an earlier output alone.
                    for each in sinks if is_first else ():
                        each.open({})
                        open_sinks.callback(each.close)
                    self.aside.add(batch.size + len(batch.rejected) - len(rejected), rejected)
                    sink.write(rows)
                    is_first = False
                if watch:
                    watch(self)
            self.aside.end()

    def _score(self, batch: Batch, is_first: bool) -> tuple[dict[str, Column], list[Any]]:
        if batch.size and (is_first or has_header(batch)):
            try:
                self.model.encoder.require_fields(batch.columns)
            except InputError as error:
                raise InputError(f"{batch.origin(0).place}: {error}") from None
        copied = {name: self.roles.field(batch, "keep", name) for name in self.keep}
        predicted, kept, bad_rows = score_batch(self.model, batch, self.reasons)
        return output_rows(batch, copied, predicted, kept), merge_rejected(batch, bad_rows)

    def figures(self) -> dict[str, Any]:
        return self.aside.figures() | {"seconds": time.monotonic() - self.started, "share_done": self.source.share_done}


def score_batch(
    model: Predicting, batch: Batch, n_reasons: int
) -> tuple[dict[str, Column], Any, list[tuple[int, str]]]:
    """The prediction columns, the rows that they belong to, and the rows that cannot be read, with the reasons."""
    with model.lock:
        encoded = model.encoder.encode_known(batch.columns, batch.size, lenient=True)
        reasons = Reasons.of(model, encoded, n_reasons) if n_reasons else None
        return prediction_columns(model.predict(encoded), reasons), encoded.kept, encoded.rejected
