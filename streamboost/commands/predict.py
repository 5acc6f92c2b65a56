"""Scores files with a model that does not change."""

import copy
import os
from collections.abc import Callable
from contextlib import ExitStack, closing

from streamboost.aliases import Summary
from streamboost.errors import OptionError
from streamboost.model.base_model import BaseModel
from streamboost.model.decision import Decision
from streamboost.model.model import Model
from streamboost.model.persistence import open_model
from streamboost.runtime.rejects import RejectHandler, dead_letter_file
from streamboost.runtime.scoring import Scorer, require_fields
from streamboost.runtime.settings import PredictOptions, divide, is_path, refuse_overwriting
from streamboost.runtime.transform import Transform, transformer
from streamboost.sinks import file_sink
from streamboost.sources.file_options import FileOptions
from streamboost.sources.files import FileSource, as_spelled
from streamboost.sources.paths import Paths


def predict(
    model: object,
    files: Paths,
    *,
    transform: Transform | None = None,
    watch: Callable[["FileScorer"], None] | None = None,
    **options: object,
) -> Summary:
    """Write a row to `output` for each record of `files`, and return the counts.

    `model` is an estimator, a frozen predictor, or the path of either. `options` are the command's flags.
    """
    settings, file_options = divide(options, PredictOptions, FileOptions)
    predicting = open_model(model)[0]
    if (predicting.features.plan.follows_activity or predicting.decision or settings.threshold) and not is_path(model):
        predicting = copy.deepcopy(predicting)  # it will count the records, and the caller's model must not change
    if settings.threshold:
        predicting.decision = other_decision(predicting, settings.threshold)
    verbatim = as_spelled(predicting.options, *settings.copied)
    fields = None if transform else predicting.encoder.schema.fields  # a transform expects the file's own names
    source = FileSource(
        files,
        file_options,
        verbatim=verbatim,
        remember=False,
        prefetch=True,
        fields=fields,
        formats=predicting.formats(),
    )
    path = os.fspath(model) if is_path(model) else None
    refuse_overwriting(source.paths, model=path, output=settings.output, dead_letters=settings.dead_letters)
    scorer = FileScorer(source, settings)
    with closing(source.read({})) as batches, ExitStack() as open_sinks:
        transformed = transformer(transform)
        for batch in (transformed(each) for each in batches):
            is_first = not scorer.rejects.records
            if batch.size and (is_first or batch.has_header):
                require_fields(predicting, batch)
            # Opened only now, so that a file that cannot be scored leaves an earlier output alone.
            if is_first and (batch.size or batch.rejected):
                for sink in filter(None, [scorer.sink, scorer.rejects.dead_letters]):
                    sink.open({})
                    open_sinks.callback(sink.close)
            scorer.score(batch, predicting)
            if watch:
                watch(scorer)
        scorer.rejects.end()
    return scorer.counts()


def other_decision(model: BaseModel, threshold: str | float) -> Decision:
    """An alert rate is learned from the file itself. Of two words, the rarer one is positive."""
    decision = Decision(threshold, model.classes)
    decision.check(model.classes or ())
    if model.decision:
        decision.counts = model.decision.counts
    elif isinstance(model, Model):
        decision.counts = model.metrics.baselines.label_counts[:2]
    elif decision.rule.positive is None and any(isinstance(each, str) for each in model.classes or ()):
        raise OptionError(
            f"a frozen predictor does not know its rarer class, so name one: --threshold CLASS={threshold}"
        )
    if len(model.classes or ()) > 2:
        raise OptionError(f"--threshold is for two classes, and the model has {len(model.classes or ())}")
    return decision


class FileScorer(Scorer):
    def __init__(self, source: FileSource, settings: PredictOptions) -> None:
        rejects = RejectHandler(settings.max_set_aside, dead_letter_file(settings.dead_letters))
        super().__init__(settings, file_sink(settings.output), rejects)
        self.source = source

    def figures(self) -> dict[str, object]:
        return self.counts() | {"share_done": self.source.share_done}
