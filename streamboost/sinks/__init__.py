"""Files out: predictions and dead letters that hold each row once, however often the run is killed and resumed."""

import os
from pathlib import Path
from typing import Protocol

from streamboost.batch import Column, Position
from streamboost.errors import OptionError

FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}


class Sink(Protocol):
    def open(self, position: Position) -> None:
        """Go on from what `flush` once returned, dropping whatever was written after it. `{}` starts afresh."""

    def write(self, columns: dict[str, Column]) -> None:
        """Add rows, given as columns of one length. Later calls may bring more columns."""

    def flush(self) -> Position:
        """Make every row so far durable, and return what the checkpoint must store."""

    def close(self) -> None:
        """Finish the output. Positions from earlier flushes stay valid."""


def file_sink(path: str | os.PathLike[str], stream_format: str = "csv") -> Sink:
    """A sink, not yet open, in the format of the path's extension. `-` is standard output, in `stream_format`."""
    from streamboost.sinks.parquet import ParquetSink
    from streamboost.sinks.text import Delimited, JsonLines, StreamSink, TextSink

    path = Path(path)
    is_stream = str(path) == "-" or path.is_char_device() or path.is_fifo()
    name = FORMATS.get(path.suffix.lower(), stream_format if is_stream else None)
    if name is None:
        raise OptionError(f"cannot tell the format of {path}: end its name with .csv, .tsv, .jsonl or .parquet")
    if name == "parquet":
        return ParquetSink(path)
    text_format = JsonLines() if name == "jsonl" else Delimited("\t" if name == "tsv" else ",")
    return StreamSink(path, text_format) if is_stream else TextSink(path, text_format)
