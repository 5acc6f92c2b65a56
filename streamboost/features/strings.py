"""Ids and text in the form that kernels read."""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np

from streamboost.encoding.records import Records
from streamboost.encoding.values import UNSPACED
from streamboost.kernels.features.layout import IDEOGRAPH, LETTER, SIGN, SPACE, Strings
from streamboost.kernels.layout import Array

LONGEST_TEXT = 2000  # characters; more than the words that are read can fill


@functools.cache
def character_kinds() -> Array:
    """For each of the first 65,536. Vowel signs and other marks belong to their word."""
    by_category = {"L": LETTER, "M": LETTER, "N": LETTER, "Z": SPACE, "C": SPACE}
    kinds = np.array([by_category.get(unicodedata.category(chr(code))[0], SIGN) for code in range(2**16)], np.uint8)
    for first, stop in UNSPACED:
        kinds[first:stop][kinds[first:stop] == LETTER] = IDEOGRAPH
    return kinds


def folded_text(text: str) -> str:
    text = text[:LONGEST_TEXT]
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def texts_of(records: Records, column: int, start: int, stop: int, folds: bool) -> list[str]:
    """The values of a column of categories in some rows, with "" where there is none."""
    found, start, stop = np.full(stop - start, "", object), start + records.offset, stop + records.offset
    for values in records.parts:
        if values.part.column == column and values.names:
            cells, (texts, indexes) = values.between(start, stop), values.names
            given = list(map(texts.__getitem__, indexes[cells].tolist()))
            given = list(map(folded_text, given)) if folds else given
            if values.rows is None:
                return given
            found[values.rows[cells] - start] = given
    return found.tolist()


def pack(columns: Sequence[Sequence[str]], n_rows: int) -> Strings:
    bounds, start = np.zeros((len(columns), n_rows + 1), np.int64), 0
    for ends, column in zip(bounds, columns, strict=True):
        ends[0], ends[1:] = start, np.fromiter(map(len, column), np.int64, n_rows)
        start = np.cumsum(ends, out=ends)[-1]
    return Strings(code_points("".join(map("".join, columns))), bounds)


def code_points(text: str) -> Array:
    return np.frombuffer(bytearray(text, "utf-32-le", "surrogatepass"), np.uint32)
