"""A field's name and format. Importing this is cheap, so that `--help` can read it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from streamboost.aliases import Value
from streamboost.errors import ModelFileError

RowBuffer: TypeAlias = "memoryview[Value]"  # one row of the matrix, whose items NumPy does not type


def folded(name: str) -> str:
    """The same for Order Date, OrderDate and order_date."""
    return "".join(name.replace("_", " ").split()).casefold()


class FieldFormat(NamedTuple):
    """How a field's numbers or dates are written, where that is not the plain way."""

    holds: Literal["numbers", "dates"]
    convention: Literal["point", "comma", "dmy", "mdy", "ymd"] | None  # None until a value has shown it
    unit: str = ""
    currency: str = ""  # until a value has shown it


def add_formats(known: dict[str, FieldFormat], found: Mapping[str, FieldFormat]) -> None:
    """A field keeps its first format, so that one odd file does not change how all other input is read."""
    for name, new in found.items():
        if (old := known.setdefault(name, new)).holds == new.holds:
            convention, currency = old.convention or new.convention, old.currency or new.currency
            known[name] = old._replace(convention=convention, currency=currency)


def checked_formats(saved: dict[str, FieldFormat]) -> dict[str, FieldFormat]:
    decimal = ("point", "comma")
    if any(each.convention and (each.convention in decimal) != (each.holds == "numbers") for each in saved.values()):
        raise ModelFileError("the formats of its fields are invalid")
    return saved
