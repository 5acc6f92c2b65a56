"""One file to read, with what its folders say about it."""

import os
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from streamboost.aliases import Column
from streamboost.encoding.columns import to_list
from streamboost.storage.locations import Location, RemotePath

if TYPE_CHECKING:
    from streamboost.sources.delta import TablePart

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class InputFile(NamedTuple):
    path: Location
    partition: tuple[tuple[str, str], ...] = ()  # from folders such as month=3, whose column the files leave out
    row_group: int | None = None  # the part of a Parquet file to read, if not all
    in_table: "TablePart | None" = None

    @property
    def is_remote(self) -> bool:
        return isinstance(self.path, RemotePath)

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return not (self.is_remote or self.in_table) and (str(self.path) == "-" or not self.path.is_file())

    @property
    def size(self) -> int:
        if self.in_table:
            return self.in_table.size
        return self.path.size if isinstance(self.path, RemotePath) else 0 if self.is_pipe else self.path.stat().st_size

    @property
    def name(self) -> str:
        return "standard input" if str(self.path) == "-" else os.fsencode(str(self.path)).decode(errors="replace")

    @property
    def suffixes(self) -> list[str]:
        return [f".{each}" for each in self.path.name.lower().split(".")[1:]]

    def with_partition(self, columns: dict[str, Column], size: int, is_arrow: bool) -> dict[str, Column]:
        """A column that the file has itself wins."""
        if not self.partition:
            return columns
        values = {name: None if value == HIVE_NULL else value for name, value in self.partition}
        if is_arrow:
            return {name: pa.repeat(pa.scalar(each, pa.string()), size) for name, each in values.items()} | columns
        own = {name: to_list(columns.get(name), size) for name in values}
        return columns | {name: [values[name] if each is None else each for each in own[name]] for name in values}
