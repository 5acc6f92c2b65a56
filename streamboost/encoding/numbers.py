"""Numbers as people write them: 1.234,5 and 1 234,5 and $1,234.50 and (12) and 12 kg.

Arrow reads these patterns too, for whole columns.
"""

import re
from functools import lru_cache

GAP = " \u00a0\u202f\u2009'’"
SYMBOLS = r"(?:[$€£¥₹%]|R\$|US\$|USD|EUR|GBP|CHF)"
DIGITS = {
    "point": rf"(\d+|[1-9]\d{{0,2}}((,\d\d\d?)*,\d\d\d|([{GAP}]\d\d\d)+))(\.\d*)?|\.\d+",
    "comma": rf"(\d+|[1-9]\d{{0,2}}((\.\d\d\d)+|([{GAP}]\d\d\d)+))(,\d*)?|,\d+",
}
EITHER = f"{DIGITS['point']}|{DIGITS['comma']}"
PLAIN = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
AMBIGUOUS_POINT = r"^[-+]?[1-9]\d{0,2}\.\d\d\d$"
ACCOUNTANTS_ZERO = rf"^({SYMBOLS} *-|- *{SYMBOLS})$"
MAX_LENGTH = 100


@lru_cache(1024)
def number_pattern(digits: str, unit: str = "") -> str:
    symbol = rf"([{GAP}]?{SYMBOLS}[{GAP}]?)?"
    number = rf"{symbol}({digits})([eE][-+]?\d+)?{symbol}({_unit_pattern(unit)})?"
    return rf"^({symbol}[-+−]?{number}|{number}-|{symbol}\({number}\))$"


def _unit_pattern(unit: str) -> str:
    return f" ?(?i:{re.escape(unit.strip())})" if unit else ""


@lru_cache(1024)
def substitutions(decimal: str, unit: str) -> list[tuple[str, str]]:
    """What makes a number plain, in order: "(1.234,5 kg)", "(1.234,5)", "(1234,5)", "-1234,5", "-1234.5"."""
    thousands = "." if decimal == "comma" else ","
    return [
        *([(_unit_pattern(unit) + r"([-)]?)$", r"\1")] if unit else []),
        (rf"[{GAP}{thousands}]|{SYMBOLS}", ""),
        (r"^(?:−(.*)|\((.*)\)|(.*)-)$", r"-\1\2\3"),
        *([(",", ".")] if decimal == "comma" else []),
    ]


def plain_number(text: str, decimal: str, unit: str) -> str:
    """Plain numbers stay as they are, except that 1.234 is a whole number where the decimal mark is a comma."""
    if len(text) > MAX_LENGTH or (PLAIN.fullmatch(text) and not re.match(AMBIGUOUS_POINT, text)):
        return text
    if re.match(ACCOUNTANTS_ZERO, text):
        return "0"
    if re.match(number_pattern(DIGITS[decimal], unit), text, re.ASCII):
        for pattern, replacement in substitutions(decimal, unit):
            text = re.sub(pattern, replacement, text)
    return text
