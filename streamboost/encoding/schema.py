"""Which columns of the matrix each field has."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamboost.encoding.dates import PARTS
from streamboost.encoding.kinds import CATEGORY, KINDS, Kind
from streamboost.errors import ModelFileError


class Part(NamedTuple):
    """One reading of a field. Text among numbers, or the reverse, adds a second, so no column changes type."""

    name: str
    kind: Kind
    column: int  # its first


class ColumnName(NamedTuple):
    field: str
    aspect: str  # the kind's name, or a calendar part such as "weekday"


@dataclass
class Schema:
    parts: list[Part] = field(default_factory=list)  # in column order
    fields: dict[str, list[Part]] = field(default_factory=dict)
    width: int = 0

    def add(self, part: Part) -> None:
        self.parts.append(part)
        self.fields.setdefault(part.name, []).append(part)
        self.width += part.kind.width

    def takes_text(self, name: str) -> bool:
        return any(part.kind is CATEGORY for part in self.fields[name])

    def only_takes_text(self, name: str) -> bool:
        return all(part.kind is CATEGORY for part in self.fields[name])

    @property
    def roots(self) -> set[str]:
        """The keys of a record that hold some field."""
        return {name.partition(".")[0] for name in self.fields}

    @property
    def columns(self) -> list[ColumnName]:
        return [
            ColumnName(part.name, aspect)
            for part in self.parts
            for aspect in (part.kind.name, *PARTS)[: part.kind.width]
        ]

    @property
    def types(self) -> dict[str, str]:
        """Each field's type in words."""
        return {name: " and ".join(part.kind.name for part in parts) for name, parts in self.fields.items()}

    def to_json(self) -> list[tuple[str, str]]:
        return [(part.name, part.kind.name) for part in self.parts]

    @classmethod
    def from_json(cls, parts: list[tuple[str, str]], width: int) -> "Schema":
        schema = cls()
        for name, kind in parts:
            if kind not in KINDS:
                raise ModelFileError(f"a field has the unknown kind {kind!r}")
            schema.add(Part(name, KINDS[kind], schema.width))
        if schema.width != width:
            raise ModelFileError("its fields do not match its trees")
        return schema
