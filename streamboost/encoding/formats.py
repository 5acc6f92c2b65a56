"""Reads text in the number and date formats that a model was trained on, whatever source it comes from."""

from collections.abc import Mapping

import numpy as np

from streamboost.encoding.cells import Cells
from streamboost.encoding.dates import plain_date
from streamboost.encoding.fields import Format
from streamboost.encoding.kinds import NUMBER
from streamboost.encoding.numbers import AMBIGUOUS_POINT, DIGITS, plain_number
from streamboost.errors import ModelFileError


def add_formats(known: dict[str, Format], found: Mapping[str, Format]) -> None:
    """A field keeps its first format, so that one odd file does not change how all other input is read."""
    for name, new in found.items():
        if (old := known.setdefault(name, new)).holds == new.holds and old.convention is None:
            known[name] = old._replace(convention=new.convention)


def checked_formats(saved: dict[str, Format]) -> dict[str, Format]:
    if any(each.convention and (each.convention in DIGITS) != (each.holds == "numbers") for each in saved.values()):
        raise ModelFileError("the formats of its fields are invalid")
    return saved


def plain_text(text: str, written: Format) -> str:
    if written.holds == "numbers":
        # With no decimal mark on record, 1,234 has two readings and is left to be refused.
        is_open = written.convention is None and "," in text
        return text if is_open else plain_number(text.strip(), written.convention or "point", written.unit)
    if written.convention is None and "/" in text:
        return text
    return plain_date(text.strip(), written.convention or "dmy")


def plain_cells(cells: Cells, written: Format) -> Cells:
    if _is_plain(cells, written):
        return cells
    values, indexes = cells.distinct()
    plain = [plain_text(value, written) if isinstance(value, str) else value for value in values]
    return Cells([plain[index] for index in indexes.tolist()], cells.rows)


def _is_plain(cells: Cells, written: Format) -> bool:
    """Quick for what a file's reader has rewritten already."""
    if isinstance(cells.values, list | np.ndarray):
        return not any(issubclass(each, str) for each in cells.types)
    from streamboost.encoding import arrow

    if written.holds == "dates":
        return not arrow.any_match(cells.values, r"^\s*(\d\d?[-/.]|[A-Za-z]{3}.*\d)")
    is_grouped = written.convention == "comma" and arrow.any_match(cells.values, rf"^\s*{AMBIGUOUS_POINT[1:-1]}\s*$")
    return not is_grouped and not len(cells.read(NUMBER).misfits)
