"""Weka's and MOA's ARFF, dense or sparse, to columns of text. A nominal attribute is a categorical column."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamboost.sources.blocks import Unreadable
from streamboost.sources.chunks import Chunk, ParsedChunk, split_lines
from streamboost.sources.file_options import too_long

ARFF = re.compile(rb"(?:\s*+%[^\r\n]*+)*+\s*+@(?:relation|attribute)\s", re.IGNORECASE)
DATA = re.compile(rb"(?:\A|[\r\n])[ \t]*@data\b[^\r\n]*+(?:\r\n?|\n|\Z)", re.IGNORECASE)
QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ATTRIBUTE = re.compile(rf"\s*@attribute\s+({QUOTED}|[^\s{{]+)\s*(\{{|\w+)(.*)", re.IGNORECASE)
TOKEN = re.compile(rf"""{QUOTED}|%.*|[{{}},]|[^\s{{}},%]+(?:%(?=[,}}]))?""")
NOT_PLAIN = re.compile(rb"""['"{%\t\x80-\xff]""")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
JAVA_DATE = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A", "EEE": "%a"}
JAVA_LETTERS = dict(zip("MdHhmsSaZXz", ("%" + each for each in "mdHIMSfpzzZ"), strict=True))
MAX_CELLS = 2**22


class Attribute(NamedTuple):
    name: str
    is_nominal: bool = False
    zero: str | None = "0"  # what a sparse row means by leaving it out
    date_format: str | None = None


class ArffParser:
    split = staticmethod(split_lines)

    def __init__(self, header: bytes, max_record_bytes: int) -> None:
        """`header` runs to the end of the line @data."""
        self.start, self.max_record_bytes = len(header), max_record_bytes
        lines = re.split(r"[\r\n]+", header.decode(errors="replace"))
        self.attributes = [_attribute(line) for line in lines if line.lstrip().lower().startswith("@attribute")]
        if not self.attributes:
            raise Unreadable("this ARFF file has no @attribute")
        if (commonest := Counter(each.name for each in self.attributes).most_common(1)[0])[1] > 1:
            raise Unreadable(f"the attribute {commonest[0]!r} is declared more than once")
        self.zeros = [each.zero for each in self.attributes]

    def parse(self, chunk: Chunk) -> Iterator[ParsedChunk]:
        step = MAX_CELLS // len(self.attributes) + 1
        for first in range(0, chunk.count, step):
            part = chunk.between(first, first + step)
            lines = [part.data[start:end] for start, end in pairwise(part.edges.tolist())]
            kept, reasons = np.arange(part.count), dict[int, str]()
            if (cells := None if NOT_PLAIN.search(part.text) else self._plain_cells(lines)) is None:
                cells, kept = self._cells(lines, reasons)
            places = np.arange(len(kept)) * len(self.attributes)
            columns = {each.name: cells.take(places + at) for at, each in enumerate(self.attributes)}
            columns |= {
                each.name: columns[each.name].dictionary_encode() for each in self.attributes if each.is_nominal
            }
            yield ParsedChunk(part, columns, kept, reasons)

    def _plain_cells(self, lines: list[bytes]) -> pa.Array | None:
        """The usual case in bulk: nothing is quoted, and every line is a whole row. MOA ends each with a comma."""
        rows = pc.split_pattern(pc.ascii_rtrim(pa.array(lines, pa.string()), ", \r\n"), ",")
        if (
            pc.list_value_length(rows).unique().to_pylist() != [len(self.attributes)]
            or len(self.attributes) == 1
            or any(each.date_format for each in self.attributes)
            or max(map(len, lines)) > self.max_record_bytes
        ):
            return None
        cells = pc.ascii_trim_whitespace(rows.flatten())
        return pc.if_else(pc.equal(cells, "?"), None, cells)

    def _cells(self, lines: list[bytes], reasons: dict[int, str]) -> tuple[pa.Array, np.ndarray]:
        cells, kept = list[str | None](), []
        for index, line in enumerate(lines):
            try:
                if len(line) > self.max_record_bytes:
                    raise ValueError(too_long(self.max_record_bytes))
                if tokens := _tokens(line.decode()):
                    cells += self._row(tokens)
                    kept.append(index)
            except UnicodeError:
                reasons[index] = "the row has bytes that are not in the file's encoding; give --encoding"
            except ValueError as error:
                reasons[index] = str(error)
        return pa.array(cells, pa.string()), np.array(kept, np.intp)

    def _row(self, tokens: list[str]) -> list[str | None]:
        width = len(self.attributes)
        if "{" in tokens[1:]:
            raise ValueError("the row has a weight in braces; put weights in an attribute, and name it with --weight")
        if tokens[0] == "{":
            row, pairs = self.zeros.copy(), [each for each in tokens[1:-1] if each != ","]
            if tokens[-1] != "}" or len(pairs) % 2 or not all(k.isdecimal() and int(k) < width for k in pairs[::2]):
                raise ValueError(f"a sparse row is {{index value, ...}}, with indexes below {width}")
            for index, value in zip(pairs[::2], pairs[1::2], strict=True):
                row[int(index)] = _value(value)
        elif len(row := _dense(tokens, width)) != width:
            raise ValueError(f"the row has {len(row)} value(s), but the header has {width} attributes")
        for at, attribute in enumerate(self.attributes):
            if attribute.date_format and (text := row[at]):
                row[at] = datetime.strptime(text, attribute.date_format).isoformat()
        return row


def _tokens(text: str) -> list[str]:
    return [each for each in TOKEN.findall(text) if not each.startswith("%")]


def _dense(tokens: list[str], width: int) -> list[str | None]:
    """Weka parts values by commas or spaces alike. Where commas alone give a row, a value may hold a space."""
    cells: list[list[str]] = [[]]
    for token in tokens[: -1 if tokens[-1] == "," else None]:
        if token == ",":
            cells.append([])
        else:
            cells[-1].append(token)
    if len(cells) == width:
        return [_value(" ".join(each)) for each in cells]
    return [_value(each) for each in tokens if each != ","]


def _value(token: str) -> str | None:
    if len(token) > 1 and token[0] == token[-1] and token[0] in "'\"":
        return re.sub(r"\\(.)", lambda found: ESCAPES.get(found[1], found[1]), token[1:-1])
    return None if token == "?" else token


def _attribute(line: str) -> Attribute:
    found = ATTRIBUTE.match(line)
    name, kind, rest = (_value(found[1]) or "?", found[2].lower(), _tokens(found[3])) if found else ("", "", [])
    if kind == "{":
        return Attribute(name, True, _value(rest[0]) if rest else None)
    if kind in ("numeric", "real", "integer"):
        return Attribute(name)
    if kind in ("string", "date"):
        java = _value(rest[0]) if rest and kind == "date" else None
        return Attribute(name, False, None, java and re.sub(r"'[^']*'|([A-Za-z])\1*", _directive, java))
    raise Unreadable(f"an attribute must be numeric, nominal, a string or a date, unlike {line.strip()[:100]!r}")


def _directive(part: re.Match[str]) -> str:
    """From a part of Java's pattern for dates to Python's."""
    if not part[1]:
        return part[0].strip("'")
    if directive := JAVA_DATE.get(part[0]) or JAVA_LETTERS.get(part[1]):
        return directive
    raise Unreadable(f"cannot read a date whose format has {part[0]!r}; write it as yyyy-MM-dd HH:mm:ss")
