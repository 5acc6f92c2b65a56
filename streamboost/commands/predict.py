"""Scores files with a model that does not change."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any

from streamboost.encoding.fields import Column
from streamboost.errors import InputError
from streamboost.explain.reasons import Reasons
from streamboost.model.persistence import open_model
from streamboost.model.predictor import Predicting
from streamboost.runtime.aside import SetAside, dead_letter_file
from streamboost.runtime.files import Files, Paths, as_spelled
from streamboost.runtime.output import Layout, pieces
from streamboost.runtime.roles import has_header
from streamboost.runtime.settings import ScoringFiles, divide, is_path
from streamboost.runtime.transform import Transform, for_one_run, transformed
from streamboost.sinks import file_sink
from streamboost.sources.batch import Batch
from streamboost.sources.options import FileOptions


def predict(
    model: Any,
    files: Paths,
    *,
    transform: Transform | None = None,
    watch: Callable[["FileScorer"], None] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write a row to `output` for each record of `files`, and return the counts.

    `model` is an estimator, a frozen predictor, or the path of either. `options` are the command's flags.
    """
    settings, file_options = divide(options, ScoringFiles, FileOptions)
    predicting = open_model(model)[0]
    verbatim = as_spelled(predicting.options, *settings.copied)
    fields = None if transform else predicting.encoder.schema.fields  # a transform expects the file's own names
    source = Files(files, file_options, verbatim, remember=False, fields=fields, formats=predicting.formats())
    source.protect_from(
        model=model if is_path(model) else None, output=settings.output, dead_letters=settings.dead_letters
    )
    scorer = FileScorer(predicting, source, settings)
    with closing(source.read({})) as batches:
        function = for_one_run(transform)
        scorer.write((transformed(batch, function) for batch in batches), watch)
    return scorer.counts()


class FileScorer:
    def __init__(self, model: Predicting, source: Files, settings: ScoringFiles) -> None:
        self.model, self.source, self.reasons = model, source, settings.reasons
        self.layout, self.sink = Layout(settings.copied), file_sink(settings.output)
        self.aside = SetAside(settings.max_set_aside, dead_letter_file(settings.dead_letters))
        self.started, self.missing_before = time.monotonic(), model.encoder.missing.count

    def write(self, batches: Iterable[Batch], watch: Callable[["FileScorer"], None] | None) -> None:
        sinks: list[Any] = [self.sink, self.aside.dead_letters]
        with ExitStack() as open_sinks:
            for batch in (piece for whole in batches for piece in pieces(whole, self.model)):
                if batch.size or batch.rejected:
                    is_first = not self.aside.records
                    if batch.size and (is_first or has_header(batch)):
                        require_fields(self.model, batch)
                    columns, bad_rows = score_batch(self.model, batch, self.layout, self.reasons)
                    # Opened only now, so that a file that cannot be scored leaves an earlier output alone.
                    for each in filter(None, sinks) if is_first else ():
                        each.open({})
                        open_sinks.callback(each.close)
                    self.aside.sift(batch, bad_rows)
                    self.sink.write(columns)
                if watch:
                    watch(self)
            self.aside.end()

    def counts(self) -> dict[str, Any]:
        missing = self.model.encoder.missing.count - self.missing_before
        return self.aside.figures() | {"fields_missing": missing, "seconds": time.monotonic() - self.started}

    def figures(self) -> dict[str, Any]:
        return self.counts() | {"share_done": self.source.share_done}


def require_fields(model: Predicting, batch: Batch) -> None:
    """Records without a header are sparse by right, so they need only the usual fields."""
    with model.lock:
        expected = model.expectations()
    try:
        model.encoder.require_fields(
            batch.columns, expected.weights if expected.presence and not has_header(batch) else None
        )
    except InputError as error:
        raise InputError(f"{batch.origin(0).place}: {error}") from None


def score_batch(
    model: Predicting, batch: Batch, layout: Layout, n_reasons: int
) -> tuple[dict[str, Column], list[tuple[int, str]]]:
    """The output's columns, and the rows that cannot be read, each with its fault."""
    with model.lock:
        encoded = model.encode_known(batch.columns, batch.size, lenient=True, copied=layout.copied)
        reasons = Reasons.of(model, encoded, n_reasons) if n_reasons else None
        return layout.columns(batch, encoded.kept, model.predict(encoded), reasons), encoded.rejected
