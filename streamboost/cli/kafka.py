"""The commands that use Kafka."""

from typing import Annotated, Any

import typer

from streamboost.cli.frame import Json, command
from streamboost.cli.progress import progress
from streamboost.cli.results import show
from streamboost.options import Options
from streamboost.runtime.topic_settings import Consuming, Producing, Scoring
from streamboost.sources.file_options import FileOptions

Topics = Annotated[list[str], typer.Argument(metavar="TOPIC", help="Topics of JSON objects.")]
Servers = Annotated[
    str,
    typer.Option(
        metavar="HOST:PORT",
        help="Brokers, separated by commas. TLS and SASL are set in the [kafka] table of --config, or the environment.",
    ),
]


@command(Consuming, Options)
def consume(
    context: typer.Context, topics: Topics, bootstrap_servers: Servers, as_json: Json = False, **options: Any
) -> None:
    """Predict and learn from Kafka topics. It can be killed at any moment."""
    from streamboost.commands.consume import consume

    with progress() as watch:
        summary = consume(topics, bootstrap_servers=bootstrap_servers, kafka=table(context), watch=watch, **options)
    show(summary, as_json)


@command(Scoring)
def score(
    context: typer.Context, topics: Topics, bootstrap_servers: Servers, as_json: Json = False, **options: Any
) -> None:
    """Predict Kafka topics with the newest published model. Workers share the topics as a group."""
    from streamboost.commands.score import score

    with progress() as watch:
        summary = score(topics, bootstrap_servers=bootstrap_servers, kafka=table(context), watch=watch, **options)
    show(summary, as_json)


@command(Producing, FileOptions)
def produce(
    context: typer.Context,
    file: Annotated[str, typer.Argument(help="A CSV, TSV, JSON Lines or Parquet file. - is standard input.")],
    topic: Annotated[str, typer.Argument(help="It is made if it is missing.")],
    bootstrap_servers: Servers,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Play a file into a Kafka topic."""
    from streamboost.commands.produce import produce

    show(produce(file, topic, bootstrap_servers=bootstrap_servers, kafka=table(context), **options), as_json)


def table(context: typer.Context) -> dict[str, Any]:
    """The [kafka] table of --config."""
    return context.meta.get("kafka", {})
