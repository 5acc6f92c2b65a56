"""Where the records in a block of text end."""

import re
from typing import NamedTuple

import numpy as np

LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")
QUOTE, NEWLINE, RETURN = b'"\n\r'


class Split(NamedTuple):
    ends: np.ndarray  # the offset after each whole record
    unclosed: frozenset[int] = frozenset()  # the ends of lines that open a quote and never close it


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def split_lines(data: bytes, final: bool) -> Split:
    """Unless these are the final bytes, a line with no end yet is left for later."""
    octets = np.frombuffer(data, np.uint8)
    is_end = octets == NEWLINE
    if b"\r" in data:
        is_end[:-1] |= (octets[:-1] == RETURN) & ~is_end[1:]
    if final and data:
        is_end[-1] = True
    return Split(np.flatnonzero(is_end) + 1)


def split_rows(data: bytes, final: bool, delimiter: bytes, spaced: bool, max_record_bytes: int) -> Split:
    """As `split_lines`, but a quoted cell may hold line ends. `spaced` allows spaces before an opening quote."""
    ends = split_lines(data, final).ends
    if b'"' not in data or not len(ends):
        return Split(ends)
    data = data[: ends[-1]]
    octets = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(octets[1:] == QUOTE)
    is_edge = np.zeros(256, bool)
    is_edge[[*delimiter, QUOTE, NEWLINE, RETURN]] = True
    # If quotes open and close only at the edges of cells, a line ends a row when an even number precede its end.
    if is_edge[octets[quotes[::2]]].all() and is_edge[octets[quotes[1::2] + 2]].all():
        rows = ends[np.searchsorted(quotes, ends) % 2 == 0]
        sizes = np.diff(rows, prepend=0, append=len(data))
        if sizes.max() <= max_record_bytes and not (final and sizes[-1]):
            return Split(rows)
    return _split_irregular(data, final, delimiter, spaced, max_record_bytes)


def _split_irregular(data: bytes, final: bool, delimiter: bytes, spaced: bool, max_record_bytes: int) -> Split:
    """Only a quote that closes at the end of a cell may span lines. So a stray one costs its own line, and no more."""
    parts = {b"d": re.escape(delimiter), b"open": b' *+"' if spaced else b'"'}
    parts[b"cell"] = (
        rb'(?>%(open)s(?:[^"]++|"")*+"(?=[%(d)s\r\n]|\Z)'  # properly quoted
        rb'|%(open)s(?:[^"\r\n]++|"")*+"[^%(d)s\r\n]*+'  # "quoted" and then more
        rb"|(?!%(open)s)[^%(d)s\r\n]*+)" % parts  # plain, perhaps 5" long
    )
    row = re.compile(rb"%(cell)s(?:%(d)s%(cell)s)*+(?:\r\n?|\n|\Z)" % parts)
    still_open = re.compile(rb'(?:%(cell)s%(d)s)*+%(open)s(?:[^"]++|"")*+\Z' % parts)
    ends, unclosed, start = [], set(), 0
    while start < len(data):
        line_end = LINE.match(data, start).end()  # type: ignore[union-attr]
        found = row.match(data, start)
        if found and (found.end() == line_end or found.end() - start <= max_record_bytes):
            start = found.end()
        elif not final and len(data) - start <= max_record_bytes and still_open.match(data, start):
            break
        else:
            unclosed.add(start := line_end)
        ends.append(start)
    return Split(np.array(ends, np.intp), frozenset(unclosed))
