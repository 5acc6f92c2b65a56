"""Files out: predictions and dead letters that hold each row once, however often the run is killed and resumed."""

import bz2
import gzip
import lzma
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

from streamboost.aliases import Column
from streamboost.errors import OptionError
from streamboost.sinks.journal import SinkPosition
from streamboost.sources.batch import Rejected
from streamboost.storage.disk import PathLike
from streamboost.storage.locations import require_local

FORMATS = {".csv": "csv", ".tsv": "tsv", ".parquet": "parquet", ".pq": "parquet"}
FORMATS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl")
CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
Item = TypeVar("Item", contravariant=True)


class Sink(Protocol[Item]):
    def open(self, position: SinkPosition) -> None:
        """Go on from what `flush` once returned, dropping whatever was written after it. `{}` starts afresh."""

    def write(self, item: Item, /) -> None: ...

    def flush(self) -> SinkPosition:
        """Make every row so far durable, and return what the checkpoint must store."""

    def close(self) -> None:
        """Finish the output. Positions from earlier flushes stay valid."""


PredictionSink: TypeAlias = Sink[dict[str, Column]]  # columns of one length. Later calls may bring more columns
DeadLetterSink: TypeAlias = Sink[Iterable[Rejected]]


def file_sink(path: PathLike, may_wait: bool = False) -> PredictionSink:
    """A sink, not yet open, in the format of the path's extension.

    `-` is CSV on standard output. If it `may_wait`, it is printed at the end, with the classes that came late.
    """
    from streamboost.sinks.parquet_sink import ParquetSink
    from streamboost.sinks.text_formats import CsvFormat, JsonLinesFormat
    from streamboost.sinks.text_sinks import CompressedSink, DeferredStdout, StreamSink, TextSink

    path = require_local(path, "an output")
    if str(path) == "-" and may_wait:
        return DeferredStdout(CsvFormat(","))
    is_stream = str(path) == "-" or path.is_char_device() or path.is_fifo()
    codec = None if is_stream else CODECS.get(path.suffix.lower())
    name = FORMATS.get(Path(path.stem if codec else path).suffix.lower(), "csv" if is_stream else None)
    if name is None or (codec and name == "parquet"):
        raise OptionError(
            f"cannot tell the format of {path}: end its name with .parquet, or with .csv, .tsv or .jsonl "
            "and perhaps .gz, .bz2 or .xz"
        )
    if name == "parquet":
        return ParquetSink(path)
    text_format = JsonLinesFormat() if name == "jsonl" else CsvFormat("\t" if name == "tsv" else ",")
    if codec:
        return CompressedSink(path, text_format, codec)
    return StreamSink(path, text_format) if is_stream else TextSink(path, text_format)
