"""The commands that read files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from streamboost.cli.frame import Json, ModelPath, command
from streamboost.cli.progress import progress
from streamboost.cli.results import show
from streamboost.errors import OptionError
from streamboost.options import Options
from streamboost.runtime.settings import Replaying, Scanning, ScoringFiles
from streamboost.sources.file_options import FileOptions

INTERRUPTED = 130  # what a shell reports after Ctrl-C
FileNames = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE", help="CSV, TSV, JSON Lines or Parquet files, folders or globs. - is standard input."
    ),
]


@command()
def demo(as_json: Json = False) -> None:
    """Watch it learn real data, then recover from a change."""
    from streamboost.cli.demo import present

    present(as_json)


@command(Replaying, Options, FileOptions)
def replay(files: FileNames, as_json: Json = False, **options: Any) -> None:
    """Stream files: predict each record, then learn it."""
    from streamboost.commands.replay import replay

    with beside_predictions(options.get("predictions"), as_json) as (watch, report):
        summary = replay(files, watch=watch, **options)
    show(summary, as_json, report)
    if summary["interrupted"]:
        sys.exit(INTERRUPTED)


@command(Scanning, Options, FileOptions)
def scan(
    files: FileNames,
    client: Annotated[
        str | None, typer.Option("--scheduler", help="The address of a Dask scheduler, whose workers read the files.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train on files of any size and order, reading them once."""
    if "model" not in options:
        raise OptionError("say where to save the model with --model")
    from streamboost.commands.scan import run_scan

    with progress() as watch:
        summary = run_scan(files, client=client, watch=watch, **options).summary
    show(summary, as_json)


@command(ScoringFiles, FileOptions)
def predict(model: ModelPath, files: FileNames, as_json: Json = False, **options: Any) -> None:
    """Score files with a saved model, which stays as it is."""
    from streamboost.commands.predict import predict

    with beside_predictions(options.get("output", "-"), as_json) as (watch, report):
        summary = predict(model, files, watch=watch, **options)
    show(summary, as_json, report)


@contextmanager
def beside_predictions(predictions: Path | None, as_json: bool) -> Iterator[tuple[Any, TextIO]]:
    """The `watch` function and the summary's stream. Both give way to predictions on standard output."""
    is_taken = str(predictions) == "-"
    if is_taken and as_json:
        raise OptionError("--json needs standard output to itself, so name a file for the predictions")
    with progress(hidden=is_taken and sys.stdout.isatty()) as watch:
        yield watch, sys.stderr if is_taken else sys.stdout
