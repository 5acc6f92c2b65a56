"""Splits a block of text into whole records."""

import re
from typing import NamedTuple

import numpy as np

from streamboost.aliases import Column

LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")
QUOTE, NEWLINE, RETURN = b'"\n\r'


class Chunk(NamedTuple):
    """Consecutive records of a file: number i is data[edges[i] : edges[i + 1]]."""

    data: bytes
    edges: np.ndarray
    final: bool  # the file ends with `data`
    unclosed: frozenset[int] = frozenset()  # the ends of lines that open a quote and never close it

    def record(self, index: int) -> bytes:
        return self.data[self.edges[index] : self.edges[index + 1]]

    def between(self, first: int, last: int) -> "Chunk":
        return self._replace(edges=self.edges[first : last + 1])

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.edges) - 1

    @property
    def text(self) -> bytes:
        return self.data[self.edges[0] : self.edges[-1]]


class ParsedChunk(NamedTuple):
    """What became of a chunk's records. Those that are neither kept nor rejected were blank."""

    chunk: Chunk
    columns: dict[str, Column]
    kept: np.ndarray
    reasons: dict[int, str]


def count_lines(data: bytes) -> int:
    newlines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == NEWLINE))  # quicker than `count`
    return newlines + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def split_lines(data: bytes, final: bool) -> Chunk:
    """Unless these are the final bytes, a line with no end yet is left for later."""
    octets = np.frombuffer(data, np.uint8)
    is_end = octets == NEWLINE
    if b"\r" in data:
        is_end[:-1] |= (octets[:-1] == RETURN) & ~is_end[1:]
    if final and data:
        is_end[-1] = True
    return Chunk(data, np.concatenate([[0], np.flatnonzero(is_end) + 1]), final)


def split_rows(data: bytes, final: bool, delimiter: bytes, spaced: bool, max_record_bytes: int) -> Chunk:
    """As `split_lines`, but a quoted cell may hold line ends. `spaced` allows spaces before an opening quote."""
    lines = split_lines(data, final)
    if b'"' not in data or not lines.count:
        return lines
    data = lines.text
    octets = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(octets[1:] == QUOTE)
    is_edge = np.zeros(256, bool)
    is_edge[[*delimiter, QUOTE, NEWLINE, RETURN]] = True
    # If quotes open and close only at the edges of cells, a line ends a row when an even number precede its end.
    if is_edge[octets[quotes[::2]]].all() and is_edge[octets[quotes[1::2] + 2]].all():
        edges = lines.edges[np.searchsorted(quotes, lines.edges) % 2 == 0]
        sizes = np.diff(edges, append=len(data))
        if sizes.max() <= max_record_bytes and not (final and sizes[-1]):
            return lines._replace(edges=edges)
    return _split_irregular(lines, delimiter, spaced, max_record_bytes)


def _split_irregular(lines: Chunk, delimiter: bytes, spaced: bool, max_record_bytes: int) -> Chunk:
    """Only a quote that closes at the end of a cell may span lines. So a stray one costs its own line, and no more."""
    parts = {b"d": re.escape(delimiter), b"open": b' *+"' if spaced else b'"'}
    parts[b"cell"] = (
        rb'(?>%(open)s(?:[^"]++|"")*+"(?=[%(d)s\r\n]|\Z)'  # properly quoted
        rb'|%(open)s(?:[^"\r\n]++|"")*+"[^%(d)s\r\n]*+'  # "quoted" and then more
        rb"|(?!%(open)s)[^%(d)s\r\n]*+)" % parts  # plain, perhaps 5" long
    )
    row = re.compile(rb"%(cell)s(?:%(d)s%(cell)s)*+(?:\r\n?|\n|\Z)" % parts)
    still_open = re.compile(rb'(?:%(cell)s%(d)s)*+%(open)s(?:[^"]++|"")*+\Z' % parts)
    data, edges, unclosed, start = lines.text, [0], set(), 0
    while start < len(data):
        line_end = LINE.match(data, start).end()  # type: ignore[union-attr]
        found = row.match(data, start)
        if found and (found.end() == line_end or found.end() - start <= max_record_bytes):
            start = found.end()
        elif not lines.final and len(data) - start <= max_record_bytes and still_open.match(data, start):
            break
        else:
            unclosed.add(start := line_end)
        edges.append(start)
    return lines._replace(edges=np.array(edges, np.intp), unclosed=frozenset(unclosed))
