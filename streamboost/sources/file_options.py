"""How to read files. Importing this is cheap, so that `--help` can read it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from streamboost.encoding.fields import FieldFormat
from streamboost.options import check_options, choice, option, whole

MAX_RECORD_BYTES = 2**20


def too_long(limit: int) -> str:
    return f"the record is longer than {limit:,} bytes; raise --max-record-bytes to allow it"


def _is_delimiter(value: object) -> bool:
    return value in ("tab", r"\t") or (
        isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'
    )


def _is_encoding(value: str) -> bool:
    try:
        return bool("a".encode(value))
    except (LookupError, TypeError, ValueError):
        return False


class ColumnUses(NamedTuple):
    """What a run does with some columns, which decides whether their spelling is kept."""

    verbatim: Collection[str] = ()  # ids, categories and ignored fields
    target: str | None = None
    task: str | None = None
    formats: dict[str, FieldFormat] | None = None  # a model's, by folded name. Each file adds those that are new


@dataclass(frozen=True)
class FileOptions:
    """A default of None means that each file shows which it is."""

    delimiter: str | None = option(None, "What separates CSV cells.", "one character, or 'tab'", _is_delimiter)
    encoding: str | None = option(None, "The encoding of text files.", "the name of an encoding", _is_encoding)
    header_line: int | None = whole(None, "The line of a CSV file that names the columns.", 1)
    decimal: str | None = choice(None, "The decimal mark in CSV numbers.", "point", "comma")
    date_order: str | None = choice(None, "The order of day, month and year in dates.", "dmy", "mdy", "ymd")
    max_record_bytes: int = whole(MAX_RECORD_BYTES, "Set aside records longer than this.", 1, 2**26)

    def __post_init__(self) -> None:
        check_options(self)
