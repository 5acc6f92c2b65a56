"""JSON's strings, numbers and literals. Each function reads from `at`, and stops at a zero byte at the latest."""

import math
from typing import Any

import numpy as np

from streamboost.kernels.jit import helper
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import u
from streamboost.kernels.wire.octets import (
    ONES,
    byte,
    first_bytes,
    high_product,
    leading_zeros,
    signed,
    word,
    zero_bytes,
)

# The kinds of value are bits, so that those of a column can be joined. LONG ones are left to Python.
ABSENT, NULL, BOOLEAN, INTEGER, FLOAT, STRING, LONG_INTEGER, LONG_FLOAT, OBJECT, ARRAY = 0, *(2**n for n in range(9))
QUOTE, BACKSLASH, MINUS, PLUS, POINT, ZERO, LETTER_E, LETTER_U = b'"\\-+.0eu'
LOWER_CASE, HIGH_BITS, SIGN_BIT = 0x20, 0x80 * ONES, -(2**63)
MAX_DIGITS, MAX_NUMBER_BYTES, MAX_EXPONENT = 19, 1000, 280

UNESCAPED = np.zeros(256, np.uint8)
UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
HEX = np.full(256, -(2**16), np.int64)  # so that one wrong digit makes a code negative
HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
TENS = 10 ** np.arange(9, dtype=np.uint64)
# Each literal's text, length, kind and value. Python's json writes the last two, and -Infinity.
LITERALS = np.array(
    [
        (int.from_bytes(text, "little"), len(text), kind, np.array(value).view(np.int64))
        for text, kind, value in [
            (b"null", NULL, 0),
            (b"true", BOOLEAN, 1),
            (b"false", BOOLEAN, 0),
            (b"NaN", FLOAT, math.nan),
            (b"Infinity", FLOAT, math.inf),
        ]
    ],
    np.int64,
)


def _power_of_ten(exponent: int) -> tuple[int, int]:
    """Its first 64 bits, and the power of two of the first of them."""
    scaled = 10**exponent << 2000 if exponent >= 0 else (1 << 2000) // 10**-exponent
    return scaled >> (scaled.bit_length() - 64), scaled.bit_length() - 2001


_POWERS = [_power_of_ten(each) for each in range(-MAX_EXPONENT, MAX_EXPONENT + 1)]
POWER_BITS = np.array([bits for bits, _ in _POWERS], np.uint64)
POWER_SCALES = np.array([scale for _, scale in _POWERS], np.int64)


@helper
def read_hex(data: Array, at: int) -> int:
    code = 0
    for step in range(4):
        code = code * 16 + HEX[data[u(at + step)]]
    return code


@helper
def read_escape(data: Array, at: int) -> tuple[int, int]:
    """The character, or a negative number, and the place after it."""
    if byte(data, at + 1) != LETTER_U:
        code = signed(UNESCAPED[data[u(at + 1)]])
        return (code if code else -1), at + 2
    code = read_hex(data, at + 2)
    if 0xD800 <= code < 0xDC00 and byte(data, at + 6) == BACKSLASH and byte(data, at + 7) == LETTER_U:
        low = read_hex(data, at + 8) - 0xDC00
        return (0x10000 + ((code - 0xD800) << 10) + low if 0 <= low < 0x400 else -1), at + 12
    return code, at + 6


@helper
def read_utf8(data: Array, at: int) -> tuple[int, int]:
    """The same for a character that is not ASCII."""
    first = byte(data, at)
    size = 2 + (first >= 0xE0) + (first >= 0xF0)
    code, is_valid = first & (0xFF >> size), 0xC0 <= first < 0xF8
    for step in range(1, size):
        code = code << 6 | byte(data, at + step) & 0x3F
        is_valid &= byte(data, at + step) >> 6 == 2
    return (code if is_valid and utf8_size(code) == size and code < 0x110000 else -1), at + size


@helper
def utf8_size(code: int) -> int:
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


@helper
def read_string(data: Array, at: int) -> tuple[int, int]:
    """From after the opening quote. It is decoded in place, and never grows.

    Returns the size of the decoded text, or -1, and the place after the closing quote.
    """
    start = end = at
    while True:
        bits = word(data, at)
        # Only a quote, a backslash, a control character or a byte beyond ASCII gets its high bit set first.
        marks = ((bits ^ u(QUOTE * ONES)) - u(ONES)) | ((bits ^ u(BACKSLASH * ONES)) - u(ONES))
        plain = zero_bytes((marks | (bits - u(0x20 * ONES)) | bits) & u(HIGH_BITS))
        if end < at:
            for step in range(plain):
                data[u(end + step)] = bits >> u(8 * step)
        at, end = at + plain, end + plain
        if plain == 8:
            continue
        if byte(data, at) == QUOTE:
            return end - start, at + 1
        code, at = read_escape(data, at) if byte(data, at) == BACKSLASH else read_utf8(data, at)
        if code < 0 or 0xD800 <= code < 0xE000:  # half of a surrogate pair is not text
            return -1, at
        size = utf8_size(code)
        for step in range(size - 1, 0, -1):
            data[u(end + step)], code = 0x80 | code & 0x3F, code >> 6
        data[u(end)] = code if size == 1 else 0xF00 >> size | code
        end += size


@helper
def read_digits(data: Array, at: int, whole: Any) -> tuple[Any, int]:
    """Append them to `whole`, up to eight at once: neighbours are joined to pairs, then to fours, and then to one."""
    while True:
        digits = word(data, at) ^ u(ZERO * ONES)
        count = zero_bytes((digits | (digits + u(0x76 * ONES))) & u(HIGH_BITS))  # 0x76 takes 10 to 0x80
        if count:
            digits <<= u(64 - 8 * count)
            digits = (digits * u(10) + (digits >> u(8))) & u(0x00FF00FF00FF00FF)
            digits = (digits * u(100) + (digits >> u(16))) & u(0x0000FFFF0000FFFF)
            whole = whole * TENS[u(count)] + ((digits * u(10_000) + (digits >> u(32))) & u(0xFFFFFFFF))
        at += count
        if count < 8:
            return whole, at


@helper
def float_bits(whole: Any, exponent: int) -> int:
    """The bits of the float that is nearest to whole × 10^exponent, or -1 if 64 bits of the power cannot tell.

    The power was cut short, so the true product is less than 2 above `product`. That matters only just at half way
    between two floats. This is the first step of Eisel and Lemire's method.
    """
    if not whole:
        return 0
    if abs(exponent) > MAX_EXPONENT:
        return -1
    zeros = leading_zeros(whole)
    product = high_product(whole << u(zeros), POWER_BITS[u(exponent + MAX_EXPONENT)])
    spare = 10 + signed(product >> u(63))  # beyond a float's 53 bits
    rest, half = signed(product & ((u(1) << u(spare)) - u(1))), 1 << (spare - 1)
    if half - 1 <= rest <= half:
        return -1
    scale = POWER_SCALES[u(exponent + MAX_EXPONENT)] + spare - zeros + 53
    return ((scale + 1022) << 52) + signed(product >> u(spare)) + (rest > half)  # its leading 1 makes that 1023


@helper
def read_scalar(data: Array, at: int) -> tuple[int, int, int]:
    """A number or a literal: its kind, or ABSENT if there is none, its value as 64 bits, and the place after it."""
    is_negative = byte(data, at) == MINUS
    first, sign = at + is_negative, SIGN_BIT * is_negative
    whole, at = read_digits(data, first, u(0))
    if at == first:
        for row in range(len(LITERALS) - 1 if is_negative else 0, len(LITERALS)):
            if first_bytes(word(data, at), LITERALS[row, 1]) == u(LITERALS[row, 0]):
                return LITERALS[row, 2], LITERALS[row, 3] | sign, at + LITERALS[row, 1]
        return ABSENT, 0, at
    is_valid, n_digits, exponent, stop = (byte(data, first) != ZERO) | (at == first + 1), at - first, 0, at
    if byte(data, at) == POINT:
        at += 1
        if byte(data, first) == ZERO:  # the zeros of 0.001 take no room
            n_digits = 0
            while byte(data, at) == ZERO:
                at, n_digits = at + 1, n_digits - 1
        whole, at = read_digits(data, at, whole)
        exponent = stop + 1 - at
        is_valid, n_digits = is_valid & (exponent < 0), n_digits - exponent
    if byte(data, at) | LOWER_CASE == LETTER_E:
        mark = byte(data, at + 1)
        start = at + 1 + (mark in (MINUS, PLUS))
        power, at = read_digits(data, start, u(0))
        is_valid &= start < at < start + 9
        exponent += -signed(power) if mark == MINUS else signed(power)
    if not is_valid or at - first > MAX_NUMBER_BYTES:
        return ABSENT, 0, at
    if at == stop:
        value = signed(whole)
        return (LONG_INTEGER if n_digits > MAX_DIGITS or value < 0 else INTEGER), -value if is_negative else value, at
    bits = float_bits(whole, exponent) if n_digits <= MAX_DIGITS else -1
    return (LONG_FLOAT if bits < 0 else FLOAT), bits | sign, at
