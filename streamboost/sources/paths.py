"""From what the user typed to a list of files."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from streamboost.errors import InputError
from streamboost.sources.input_file import InputFile
from streamboost.storage.locations import Location, RemotePath, listing, locate

log = logging.getLogger("streamboost")

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
DATA_NAME = re.compile(
    r"\.(csv|tsv|tab|psv|jsonl|ndjson|json|parquet|pq|arff|arrows?|feather|ipc|gz|bz2|xz|zst|lz4|zip)$", re.IGNORECASE
)
WORKBOOK_NAME = re.compile(r"(?!~\$).*\.(xls[xmb]?|ods)$", re.IGNORECASE)  # ~$ begins Excel's lock
WILDCARD = re.compile(r"[*?[]")


class TableKind(NamedTuple):
    """A table whose log says which of its files are live. The others hold rows that were deleted or rewritten."""

    name: str
    log_folder: str
    log_file: str


DELTA = TableKind("a Delta table", "_delta_log", "*")
TABLE_KINDS = (
    DELTA,
    TableKind("an Iceberg table", "metadata", "*.metadata.json*"),
    TableKind("a Hudi table", ".hoodie", "hoodie.properties"),
    TableKind("a Paimon table", "snapshot", "snapshot-*[0-9]"),
    TableKind("a Lance table", "_versions", "*.manifest"),
    TableKind("the output of a Spark stream", "_spark_metadata", "[0-9]*"),
)


def find_files(paths: Paths) -> list[InputFile]:
    finder, files = _Finder(), []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        place = locate(os.path.expanduser(path))  # noqa: PTH111 (Path's raises)
        try:
            files += finder.expand(place)
        except OSError as error:
            raise InputError(f"cannot read {place}: {error.strerror or error}") from error
    if not files:
        raise InputError("no file was named")
    return files


def data_names(names: Iterable[str]) -> list[str]:
    """Beside other data, a workbook is more likely its description."""
    names = list(names)
    return list(filter(DATA_NAME.search, names)) or list(filter(WORKBOOK_NAME.match, names))


class _Finder:
    def __init__(self) -> None:
        self.kind_of = cache(_kind_of)

    def expand(self, path: Location) -> list[InputFile]:
        root, matches = _matches(path)
        found = {each for match in matches for each in (self._in_folder(match) if match.is_dir() else [match])}
        files: list[InputFile] = []
        for each in sorted(found, key=lambda each: natural_order(str(each))):
            if each.is_dir():
                files += self._in_table(each)
            else:
                self._refuse_if_in_a_table(each)
                files.append(InputFile(each, _partition(each.relative_to(root)) if root else ()))  # type: ignore[arg-type]
        if not files:
            raise InputError(f"found no data file, such as CSV, JSON Lines or Parquet, in {path}")
        return files

    def _in_folder(self, folder: Location) -> list[Location]:
        """Its data files, and the folders of its tables."""
        if self.kind_of(folder):
            return [folder]
        inside = {path.relative_to(folder): path for path in listing(folder, recursive=True)}  # type: ignore[arg-type]
        logs = {kind.log_folder for kind in TABLE_KINDS}
        suspects = {name.parent.parent for name in inside if name.parent.name in logs}
        tables = {name for name in suspects if _is_visible(name) and self.kind_of(folder / str(name))}
        visible = [
            path
            for name, path in inside.items()
            if _is_visible(name) and tables.isdisjoint(name.parents) and path.is_file()
        ]
        wanted = set(data_names(path.name for path in visible))
        if others := [path.name for path in visible if path.name not in wanted]:
            log.warning("left out %d file(s) in %s not named as data, such as %s", len(others), folder, min(others))
        return [*(path for path in visible if path.name in wanted), *(folder / str(name) for name in tables)]

    def _in_table(self, folder: Location) -> list[InputFile]:
        if (kind := self.kind_of(folder)) and kind is not DELTA:
            raise InputError(
                f"{folder} is {kind.name}, whose files may hold deleted or repeated rows, and only Delta's log is "
                "read. Export its live rows to Parquet"
            )
        from streamboost.sources.delta import DeltaLog

        return DeltaLog(folder).live_files()

    def _refuse_if_in_a_table(self, file: Location) -> None:
        """A shell may have expanded a glob, so this holds for a file that is named on its own too."""
        if not file.name.lower().endswith((".parquet", ".metadata.json")) and "_delta_log" not in str(file):
            return
        for folder in (file.absolute() if isinstance(file, Path) else file).parents:
            if "=" not in folder.name and (kind := self.kind_of(folder)):
                advice = "Name the table's folder" if kind is DELTA else "Export its live rows to Parquet"
                raise InputError(f"{file} is in {kind.name}, {folder}, so it may hold deleted rows. {advice}")


def _kind_of(folder: Location) -> TableKind | None:
    for kind in TABLE_KINDS:
        try:
            if any(fnmatchcase(each.name, kind.log_file) for each in listing(folder / kind.log_folder)):
                return kind
        except OSError as error:
            # A user's rights may begin further down.
            if not re.search("denied|forbidden|not a directory", str(error), re.IGNORECASE):
                raise
    return None


def _matches(path: Location) -> tuple[Location | None, list[Location]]:
    """The folder below which partitions count, and the files and folders that a name or a glob stands for."""
    if str(path) == "-":
        return None, [path]
    # A store may refuse to say that a key is absent, as a glob's own text is.
    with suppress(OSError) if WILDCARD.search(str(path)) else nullcontext():
        if path.is_dir():
            return path, [path]
        if os.access(path, os.F_OK) if isinstance(path, Path) else path.is_file():
            return None, [path]
    if not WILDCARD.search(str(path)):
        raise InputError(f"there is no file or folder {path}")
    if not (root := next((each for each in path.parents if not WILDCARD.search(str(each))), None)):
        raise InputError(f"{path} has a wildcard in the name of its bucket")
    if isinstance(path, RemotePath) and isinstance(root, RemotePath):
        found: Iterable[Location] = _glob(root, path.relative_to(root).parts)
    else:
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    return root, [each for each in found if each.name != "_SUCCESS"]


def _glob(folder: RemotePath, parts: tuple[str, ...]) -> Iterator[RemotePath]:
    """By the rules of the module glob. Listing takes a request, so all that is below ** is listed at once."""
    for each in folder.listing(recursive=parts[0] == "**"):
        if _fits(each.relative_to(folder).parts, parts):
            yield each
        elif parts[0] != "**" and each.is_dir() and _fits((each.name,), parts[:1]):
            yield from _glob(each, parts[1:])


def _fits(names: tuple[str, ...], parts: tuple[str, ...]) -> bool:
    if not names or not parts:
        return not names and set(parts) <= {"**"}
    may_match = not names[0].startswith(".") or parts[0].startswith(".")
    if parts[0] == "**":
        return _fits(names, parts[1:]) or (may_match and _fits(names[1:], parts))
    return may_match and fnmatchcase(names[0], parts[0]) and _fits(names[1:], parts[1:])


def _is_visible(relative: PurePath) -> bool:
    """Spark and others start their own bookkeeping files with a dot or an underscore."""
    return not any(part.startswith((".", "_")) for part in relative.parts)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """part-2 comes before part-10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))], name


def _partition(relative: PurePath) -> tuple[tuple[str, str], ...]:
    pairs = (part.split("=", 1) for part in relative.parent.parts if "=" in part)
    return tuple((unquote(name), unquote(value)) for name, value in pairs)
