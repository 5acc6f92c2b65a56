"""The commands that look into a saved model."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from streamboost.cli.frame import Json, ModelPath, command
from streamboost.explain.wording import printable

FIELDS_SHOWN = 30


@command()
def inspect(model: ModelPath, as_json: Json = False) -> None:
    """Say what a saved model knows, and how well it does."""
    from streamboost.inspection import overview

    facts = overview.inspect(model)
    if as_json:
        print(json.dumps(facts, allow_nan=False))
        return
    tables = (
        (overview.fact_table(facts), 2),
        (overview.score_table(facts), 1),
        (overview.field_table(facts, FIELDS_SHOWN), 2),
    )
    print("\n\n".join("\n".join(aligned(table, n_words)) for table, n_words in tables if table.rows))


@command()
def report(
    model: ModelPath, output: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html")
) -> None:
    """Chart a saved model's history, in one HTML file."""
    from streamboost.inspection.report import report

    print(printable(f"wrote {report(model, output)}"))


def aligned(table: Any, n_words: int) -> Iterator[str]:
    """The first `n_words` columns are set to the left, and the figures after them to the right."""
    rows = [list(map(printable, row)) for row in (table.heading, *table.rows) if row]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{'<' if place < n_words else '>'}{widths[place]}}" for place, cell in enumerate(row))
        yield "  ".join(cells).rstrip()
