"""Ids and text in the form that kernels read."""

import functools
import unicodedata
from collections.abc import Sequence
from itertools import chain

import numpy as np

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


def pack(columns: Sequence[Sequence[str]], n_rows: int) -> Strings:
    # Each column begins with an empty text, so that the running sum of lengths is where each value begins.
    texts = list(chain.from_iterable(("", *column) for column in columns))
    bounds = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum().reshape(len(columns), n_rows + 1)
    return Strings(code_points("".join(texts)), bounds)


def code_points(text: str) -> Array:
    return np.frombuffer(bytearray(text, "utf-32-le", "surrogatepass"), np.uint32)
