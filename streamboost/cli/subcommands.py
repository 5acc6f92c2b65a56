"""The commands, in the order of `--help`. What does the work is imported on first use, so that `--help` is quick."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import streamboost
from streamboost.aliases import Summary, Value
from streamboost.cli.app import Json, ModelArgument, command
from streamboost.cli.printing import describe, describe_comparison, describe_model, progress, show
from streamboost.errors import OptionError
from streamboost.explain.wording import printable
from streamboost.http.settings import NOT_FOR_SERVE, ServeOptions
from streamboost.options import Options
from streamboost.runtime.settings import CompareOptions, PredictOptions, ReplayOptions, ScanOptions
from streamboost.runtime.topic_settings import ConsumeOptions, ProduceOptions, ScoreOptions
from streamboost.sources.file_options import FileOptions

INTERRUPTED = 130  # what a shell reports after Ctrl-C
FileNames = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE", help="Files, folders, globs, Delta tables or URIs such as s3://. - is standard input."
    ),
]

Topics = Annotated[list[str], typer.Argument(metavar="TOPIC", help="Topics of JSON objects, or see --schema-registry.")]
Servers = Annotated[
    str,
    typer.Option(
        metavar="HOST:PORT",
        help="Brokers, separated by commas. TLS and SASL are set in the [kafka] table of --config, or the environment.",
    ),
]


def run(work: Callable[..., Summary], options: dict[str, object], as_json: bool, predictions: object = None) -> Summary:
    """Show the progress and then the summary. Both give way to `predictions` on standard output."""
    is_taken = str(predictions) == "-"
    if is_taken and as_json:
        raise OptionError("--json needs standard output to itself, so name a file for the predictions")
    with progress(hidden=is_taken and sys.stdout.isatty()) as watch:
        summary = work(watch=watch, **options)
    show(summary, as_json, describe, sys.stderr if is_taken else sys.stdout)
    return summary


@command()
def demo(
    save: Annotated[Path | None, typer.Option(help="Only write the made-up payments to this new CSV file.")] = None,
    as_json: Json = False,
) -> None:
    """Watch it learn real data, recover from a change, and catch fraud that is reported late."""
    from streamboost.cli.narration import present_demo
    from streamboost.commands.demo import payments, write_csv

    if save:
        show({"records": write_csv(payments(), save)}, as_json, lambda _: [f"wrote {save}"])
    elif as_json:
        print(json.dumps(streamboost.demo()))
    else:
        present_demo()


@command(ReplayOptions, Options, FileOptions)
def replay(files: FileNames, as_json: Json = False, **options: object) -> None:
    """Stream files: predict each record, then learn it."""
    if run(partial(streamboost.replay, files), options, as_json, options.get("predictions"))["interrupted"]:
        sys.exit(INTERRUPTED)


@command(ScanOptions, Options, FileOptions)
def scan(
    files: FileNames,
    client: Annotated[
        str | None, typer.Option("--scheduler", help="The address of a Dask scheduler, whose workers read the files.")
    ] = None,
    as_json: Json = False,
    **options: object,
) -> None:
    """Train on files of any size and order, reading them once."""
    if "model" not in options:
        raise OptionError("say where to save the model with --model")
    from streamboost.commands.scan import run_scan

    run(lambda **given: run_scan(files, client=client, **given).summary, options, as_json)


@command(PredictOptions, FileOptions)
def predict(model: ModelArgument, files: FileNames, as_json: Json = False, **options: object) -> None:
    """Score files with a saved model, which stays as it is."""
    run(partial(streamboost.predict, model, files), options, as_json, options.get("output", "-"))


@command(ConsumeOptions, Options, has_kafka=True)
def consume(topics: Topics, bootstrap_servers: Servers, as_json: Json = False, **options: object) -> None:
    """Predict and learn from Kafka topics. It can be killed at any moment."""
    run(partial(streamboost.consume, topics, bootstrap_servers=bootstrap_servers), options, as_json)


@command(ScoreOptions, has_kafka=True)
def score(topics: Topics, bootstrap_servers: Servers, as_json: Json = False, **options: object) -> None:
    """Predict Kafka topics with the newest published model. Workers share the topics as a group."""
    run(partial(streamboost.score, topics, bootstrap_servers=bootstrap_servers), options, as_json)


@command(ServeOptions, Options, without=NOT_FOR_SERVE, has_kafka=True)
def serve(
    bootstrap_servers: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Brokers, only for --model-topic.")
    ] = None,
    as_json: Json = False,
    **options: object,
) -> None:
    """Predict over HTTP, and learn from labels. Given a frozen predictor, only predict."""
    run(partial(streamboost.serve, bootstrap_servers=bootstrap_servers), options, as_json)


@command(ProduceOptions, FileOptions, has_kafka=True)
def produce(
    file: Annotated[str, typer.Argument(help="A file, folder, glob or URI. - is standard input.")],
    topic: Annotated[str, typer.Argument(help="It is made if it is missing.")],
    bootstrap_servers: Servers,
    as_json: Json = False,
    **options: Value,
) -> None:
    """Play a file into a Kafka topic."""
    show(streamboost.produce(file, topic, bootstrap_servers=bootstrap_servers, **options), as_json, describe)


@command(CompareOptions, FileOptions)
def compare(
    labels: Annotated[str, typer.Argument(help="The file with the labels.")],
    predictions: Annotated[list[str], typer.Argument(help="Two or more files, each as FILE or FILE:COLUMN.")],
    as_json: Json = False,
    **options: object,
) -> None:
    """Test whether some predictions are better than the first ones."""
    show(streamboost.compare(labels, predictions, **options), as_json, describe_comparison)


@command()
def inspect(model: ModelArgument, as_json: Json = False) -> None:
    """Say what a saved model knows, and how well it does."""
    show(streamboost.inspect(model), as_json, describe_model)


@command()
def report(
    model: ModelArgument, output: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html")
) -> None:
    """Chart a saved model's history, in one HTML file."""
    print(printable(f"wrote {streamboost.report(model, output)}"))
