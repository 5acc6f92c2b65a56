"""Streams files through the loop."""

import threading
from collections.abc import Callable

from streamboost.aliases import Summary
from streamboost.options import Options
from streamboost.runtime.loop import Run
from streamboost.runtime.rejects import dead_letter_file
from streamboost.runtime.settings import OF_LABELS, ReplayOptions, divide, gather, refuse_overwriting
from streamboost.runtime.transform import Transform
from streamboost.sinks import file_sink
from streamboost.sources.file_options import FileOptions
from streamboost.sources.files import FileSource, as_spelled
from streamboost.sources.paths import Paths


def replay(
    files: Paths,
    *,
    transform: Transform | None = None,
    watch: Callable[[Run], None] | None = None,
    stop: threading.Event | None = None,
    **options: object,
) -> Summary:
    """Predict each record of `files` and then learn it. Returns the summary that `streamboost replay --json` prints.

    `options` are the command's flags, such as `target`, `model`, `delay` and `seed`. `transform` takes a record as a
    dict and returns the one to use. `watch` is called after each batch, and setting `stop` ends the run cleanly.
    """
    settings, *_ = divide(options, ReplayOptions, FileOptions, Options)
    with Run(settings, options | {"transform": transform}) as run:
        settings, file_options = run.settings, gather(run.keywords, FileOptions)
        verbatim = as_spelled(run.options, *settings.copied)
        fields = run.model.encoder.schema.fields if run.model and not transform else None
        late = [*(getattr(settings, role) for role in (*OF_LABELS, "label_time")), *(run.options.ignore or ())]
        source = FileSource(
            files,
            file_options,
            verbatim=verbatim,
            remember=settings.model is not None,
            prefetch=True,
            rate=settings.rate,
            fields=fields,
            formats=run.model.formats() if run.model else {},
            late=filter(None, late) if settings.label_time else (),
            target=settings.target,
            task=run.model.task if run.model else settings.task,
        )
        is_live = settings.model or settings.rate or source.share_done is None
        refuse_overwriting(
            source.paths, model=settings.model, predictions=settings.predictions, dead_letters=settings.dead_letters
        )
        return run.follow(
            source,
            predictions=file_sink(settings.predictions, may_wait=not is_live) if settings.predictions else None,
            dead_letters=dead_letter_file(settings.dead_letters),
            transform=transform,
            watch=watch,
            stop=stop,
        )
