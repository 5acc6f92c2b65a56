"""From what the user typed to a list of files."""

import glob
import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from streamboost.errors import InputError

log = logging.getLogger("streamboost")

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
DATA_NAME = re.compile(r"\.(csv|tsv|tab|psv|jsonl|ndjson|json|parquet|pq|gz|bz2|xz|zst|lz4|zip)$", re.IGNORECASE)


class InputFile(NamedTuple):
    path: Path
    partition: tuple[tuple[str, str], ...] = ()  # from folders such as month=3, whose column Parquet files leave out
    row_group: int | None = None  # the part of a Parquet file to read, if not all

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return str(self.path) == "-" or not self.path.is_file()

    @property
    def size(self) -> int:
        return 0 if self.is_pipe else self.path.stat().st_size

    @property
    def name(self) -> str:
        return "standard input" if str(self.path) == "-" else os.fsencode(self.path).decode(errors="replace")


def find_files(paths: Paths) -> list[InputFile]:
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [file for path in paths for file in _expand(Path(os.path.expanduser(path)))]  # noqa: PTH111 (Path's raises)
    if not files:
        raise InputError("no file was named")
    return files


def _expand(path: Path) -> list[InputFile]:
    if str(path) == "-" or (os.access(path, os.F_OK) and not path.is_dir()):
        return [InputFile(path)]
    if path.is_dir():
        root, found = path, _in_folder(path)
    elif re.search(r"[*?[]", str(path)):
        root = next(parent for parent in path.parents if not re.search(r"[*?[]", str(parent)))
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        found = [each for match in matches for each in (_in_folder(match) if match.is_dir() else [match])]
        found = [each for each in found if each.name != "_SUCCESS"]
    else:
        raise InputError(f"there is no file or folder {path}")
    if not found:
        raise InputError(f"found no CSV, TSV, JSON Lines or Parquet file in {path}")
    return [InputFile(each, _partition(each.relative_to(root))) for each in sorted(set(found), key=_natural_order)]


def _in_folder(folder: Path) -> list[Path]:
    # Spark and others start their own bookkeeping files with a dot or an underscore.
    visible = [
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if others := [path.name for path in visible if not DATA_NAME.search(path.name)]:
        log.warning("left out %d file(s) in %s not named as data, such as %s", len(others), folder, min(others))
    return [path for path in visible if DATA_NAME.search(path.name)]


def _natural_order(path: Path) -> tuple[list[str | int], Path]:
    """part-2 comes before part-10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", str(path)))], path


def _partition(relative: Path) -> tuple[tuple[str, str], ...]:
    pairs = (part.split("=", 1) for part in relative.parent.parts if "=" in part)
    return tuple((unquote(name), unquote(value)) for name, value in pairs)
