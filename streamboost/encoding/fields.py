"""A field's name, column and format. Importing this is cheap, so that `--help` can read it."""

from typing import Any, Literal, NamedTuple, TypeAlias

# A pyarrow array, a one-dimensional NumPy array, or a list of Python values with None where a record lacks the field.
Column: TypeAlias = Any


def folded(name: str) -> str:
    """The same for Order Date, OrderDate and order_date."""
    return "".join(name.replace("_", " ").split()).casefold()


class Format(NamedTuple):
    """How a field's numbers or dates are written, where that is not the plain way."""

    holds: Literal["numbers", "dates"]
    convention: Literal["point", "comma", "dmy", "mdy", "ymd"] | None  # None until a value has shown it
    unit: str = ""
