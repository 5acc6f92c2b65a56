"""One pass over files of any size and order, under the engine's scan policy."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from streamboost.aliases import LoadedModel, Summary
from streamboost.commands.scan_workers import PRIORITY, DaskSource, PieceSampler
from streamboost.commands.thresholds import Thresholds
from streamboost.encoding.fields import FieldFormat, add_formats
from streamboost.engine import new_engine
from streamboost.engine.interrupts import is_interrupted
from streamboost.errors import InputError, OptionError
from streamboost.model.model import Model
from streamboost.model.persistence import save_model
from streamboost.options import Options
from streamboost.runtime.checkpoint import RunState
from streamboost.runtime.lookahead import Lookahead
from streamboost.runtime.reading import BatchReader
from streamboost.runtime.rejects import RejectHandler, dead_letter_file
from streamboost.runtime.resuming import remembered
from streamboost.runtime.roles import Roles
from streamboost.runtime.settings import OF_LABELS, ScanOptions, divide, refuse_overwriting
from streamboost.runtime.strays import Deferred, look_ahead
from streamboost.runtime.task import stated_task
from streamboost.runtime.transform import Transform, transformer
from streamboost.sources.batch import Batch
from streamboost.sources.file_options import FileOptions
from streamboost.sources.files import FileSource, as_spelled
from streamboost.sources.paths import Paths
from streamboost.storage.disk import lock
from streamboost.storage.locations import require_local

if TYPE_CHECKING:
    from distributed import Client


def scan(
    files: Paths,
    *,
    transform: Transform | None = None,
    client: "Client | str | None" = None,
    watch: Callable[["Scan"], None] | None = None,
    **options: object,
) -> LoadedModel:
    """Read `files` once and return an ordinary estimator, whose `scan_summary` has its error on reserved records.

    `options` are the command's flags, such as `target`, `task` and `seed`. With `client`, a Dask client or a
    scheduler's address, the workers read the files.
    """
    from streamboost.estimators import as_estimator

    finished = run_scan(files, transform=transform, client=client, watch=watch, **options)
    assert finished.model is not None
    estimator = as_estimator(finished.model, finished.state.to_extra())
    estimator.scan_summary = finished.summary
    return estimator


def run_scan(
    files: Paths,
    *,
    transform: Transform | None = None,
    client: "Client | str | None" = None,
    watch: Callable[["Scan"], None] | None = None,
    **options: object,
) -> "Scan":
    settings, file_options, learning = divide(options, ScanOptions, FileOptions, Options)
    settings.check_fields(learning.loss)
    verbatim = as_spelled(learning, settings.id)
    source = FileSource(
        files,
        file_options,
        verbatim=verbatim,
        remember=False,
        prefetch=True,
        target=settings.target,
        task=settings.task,
    )
    refuse_overwriting(source.paths, model=settings.model, dead_letters=settings.dead_letters)
    path = require_local(settings.model, "a checkpoint") if settings.model else None
    job = Scan(source, settings, learning, watch or (lambda _: None))
    job.state.settings |= remembered({"transform": transform, "default_label": settings.default_label})
    with ExitStack() as stack:
        if path:
            stack.enter_context(lock(path))
            if path.exists() and not settings.force:
                raise OptionError(f"{settings.model} exists already; pass --force to overwrite it")
        if dead_letters := job.rejects.dead_letters:
            dead_letters.open({})
            stack.callback(dead_letters.close)
        model = job.absorb(stack.enter_context(closing(job.read(transform, client))))
        job.finish(model)
        if settings.model:
            save_model(model, settings.model, job.state.to_extra())
    return job


class Scan:
    def __init__(
        self, files: FileSource, settings: ScanOptions, options: Options, watch: Callable[["Scan"], None]
    ) -> None:
        self.files, self.settings, self.options, self.watch = files, settings, options, watch
        self.reader: FileSource | DaskSource = files
        self.roles = Roles({role: getattr(settings, role) for role in (*OF_LABELS, "id")})
        self.rejects = RejectHandler(settings.max_set_aside, dead_letter_file(settings.dead_letters, settings.model))
        self.state = RunState()
        self.state.name_fields(settings, self.roles.not_features)
        self.model: Model | None = None
        self.trees = 0
        self.summary: Summary = {}
        self.started = time.monotonic()

    def read(self, transform: Transform | None, client: "Client | str | None") -> Generator[Batch, None, None]:
        if client is None:
            transformed = transformer(transform)
            return (transformed(batch) for batch in self.files.read({}))
        sampler = PieceSampler(
            self.options.seed,
            partial(sample_capacity, self.options),
            transform,
            [*self.roles.not_features, *self.files.uses.verbatim],
            self.settings.max_set_aside,
        )
        self.reader = DaskSource(client, self.files, sampler, self._threshold, self.rejects)
        return self.reader.read()

    def _threshold(self) -> Thresholds:
        return Thresholds.of_model(self.settings.target, self.model, self.settings.default_label)

    def absorb(self, batches: Iterator[Batch]) -> Model:
        stated, default = stated_task(self.settings.task, self.options), self.settings.default_label
        lookahead = Lookahead(self.settings, self.options, self.roles.named, stated, default)
        batches = lookahead.read(batches, ended=lambda: True)
        if lookahead.choice is None:
            self.rejects.end()
            raise InputError("the files hold no records")
        self.model = model = Model(self.options, lookahead.choice.task)
        self.state.evidence = lookahead.choice.evidence
        reader = BatchReader(model, self.roles, self.state, default)
        # Workers' values are checked only where they are sampled, so the samples need a tally of their own.
        sampled = RejectHandler(self.settings.max_set_aside, quiet=True)
        formats: dict[str, FieldFormat] = {}
        deferred = Deferred(model, target := self.settings.target)
        for batch in chain(look_ahead(batches, model, target, lookahead.choice.evidence), deferred.batches()):
            add_formats(formats, batch.formats)
            bad_rows: list[tuple[int, str]] = []
            if batch.size:
                encoded, _ = reader.read(batch)
                model.absorb(encoded, batch.carried[PRIORITY][encoded.kept] if batch.carried else None)
                batch, bad_rows = deferred.take(batch, encoded.rejected)
            self.rejects.add_batch(batch, bad_rows)
            sampled.add_batch(batch, bad_rows)
            self.watch(self)
        self.rejects.end()
        sampled.end()
        model.encoder.adopt(formats)  # only now, since each file was made plain on its own
        if not model.n_absorbed:
            raise InputError(f"no record has a label in {self.settings.target!r}")
        reader.check_classes(model.encoder.records - model.n_absorbed)
        return model

    def finish(self, model: Model) -> None:
        def note(trees: int) -> None:
            if is_interrupted():
                raise KeyboardInterrupt
            self.trees = trees
            self.watch(self)

        scores = model.finish_scan(note)
        self.state.set_aside = self.rejects.count
        self.state.unsampled = self.rejects.records - self.rejects.count - model.encoder.records
        counts = {"records": self.rejects.records, "set_aside": self.rejects.count, "trees": model.engine.n_trees}
        counts["unlabelled"] = model.encoder.records - model.engine.learned
        self.summary = {"task": model.task} | counts | model.counts() | scores
        self.summary |= {"seconds": time.monotonic() - self.started, "delay": 0}

    def figures(self) -> Summary:
        return self.rejects.figures() | {
            "trees": self.trees,
            "seconds": time.monotonic() - self.started,
            "share_done": self.reader.share_done,
        }


def sample_capacity(options: Options, n_features: int) -> int:
    """The most rows that a scan's sample can hold, whatever the task turns out to be."""
    engine = new_engine(Options(memory_mb=options.memory_mb, effort=options.effort), "regression")
    engine.add_columns([False] * n_features)
    return engine.sample_capacity
