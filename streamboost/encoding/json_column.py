"""A column of JSON values for which Arrow has no exact type: objects, arrays, or both whole numbers and floats."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from streamboost.aliases import Column, Value
from streamboost.encoding.columns import take, to_list

if TYPE_CHECKING:
    import pyarrow as pa


def decode_all(texts: "pa.Array") -> list[Value]:
    """Each is valid JSON, or null."""
    joined = b"[%b]" % b",".join([text or b"null" for text in texts.to_pylist()])
    try:
        return msgspec.json.decode(joined)
    except msgspec.DecodeError:  # Python's json writes bare NaN and Infinity, which only it reads back
        return json.loads(joined)


@dataclass(frozen=True, eq=False)
class JsonColumn:
    """It stands in for an Arrow array. The values are made from their `texts` only when someone asks for them.

    A model does not: it reads the `numbers`, or else the `members`, which are columns by key or by place in an array.
    """

    texts: "pa.Array"
    numbers: "pa.Array | None"
    members: dict[str | int, Column]

    @property
    def type(self) -> "pa.DataType":
        return self.texts.type

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: slice | int) -> Column:
        if not isinstance(rows, slice):
            return decode_all(self.texts[rows : rows + 1])[0]
        members = {key: column[rows] for key, column in self.members.items()}
        return JsonColumn(self.texts[rows], None if self.numbers is None else self.numbers[rows], members)

    def take(self, rows: "pa.Array") -> "JsonColumn":
        members = {
            key: take(column, rows.fill_null(-1).to_pylist()) if isinstance(column, list) else column.take(rows)
            for key, column in self.members.items()
        }
        return JsonColumn(self.texts.take(rows), None if self.numbers is None else self.numbers.take(rows), members)

    def to_pylist(self, **_: object) -> list[Value]:
        return decode_all(self.texts)


def inside(column: Column | None, path: list[str]) -> tuple[Column | None, list[str]]:
    """As far along a path of keys as columns go: the list of values there, and the rest of the path."""
    if not isinstance(column, JsonColumn):
        return column, path
    while path and isinstance(column, JsonColumn):
        column, path = column.members.get(path[0]), path[1:]
    return None if column is None else to_list(column, 0), path


def descend(name: str, column: Column, ignored: Collection[str], depth: int = 1) -> Iterator[tuple[str, Column, int]]:
    """The column and all within it, each with its dotted name and its depth."""
    if name not in ignored:
        is_json = isinstance(column, JsonColumn)
        yield name, column.numbers if is_json and column.numbers is not None else column, depth
        for key, member in column.members.items() if is_json else ():
            yield from descend(f"{name}.{key}", member, ignored, depth + 1)


def opened(
    columns: Mapping[Value, Column], ignored: Collection[str], max_fields: int, max_nesting: int
) -> Mapping[Value, Column]:
    """With the fields inside each `JsonColumn` in its place, unless a record may have one twice or be over a limit."""
    if JsonColumn not in map(type, columns.values()):
        return columns
    found = [each for name, column in columns.items() for each in descend(name, column, ignored)]
    leaves = [(name, column) for name, column, _ in found if not isinstance(column, JsonColumn)]
    is_deep = any(depth >= max_nesting and isinstance(column, JsonColumn) for _, column, depth in found)
    return columns if is_deep or len(found) > max_fields or len(dict(leaves)) < len(leaves) else dict(leaves)
