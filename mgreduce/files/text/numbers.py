"""What counts as a number or as missing, and how a column of such cells becomes an array.

The patterns are written in the syntax that Python's `re` and Arrow's RE2 share.
"""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mgreduce.files.arrow import to_numpy

MARKS = (".", ",")

_MINUS = "\u2212"
_SPACERS = " '\u2019\u00a0\u2009\u202f"  # These separate thousands under either decimal mark.
_INTEGER = r"^-?[0-9]+$"


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def _pattern(mark: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}(?:[{other_mark(mark)}{_SPACERS}][0-9]{{3}})+"
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    digits = f"(?:[0-9]+|{grouped}{lakhs})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    exponent = "[eE][-+]?[0-9]+|[dD][-+][0-9]+"  # Fortran writes doubles with a D.
    return f"^[-+{_MINUS}]?(?:(?:{digits})(?:{exponent})?|(?i:inf|infinity))$"


PATTERNS = {mark: _pattern(mark) for mark in MARKS}

# Negative in accounts, as (12.5) and 12.5- are. Elsewhere they are errors, estimates and ranges.
_AMOUNT = f"(?:[$€£¥] ?)?[.,]?[0-9][0-9.,{_SPACERS}]*[$€£¥%]?"
BOOKKEEPING = re.compile(f"^(?:[$€£¥]? ?[(] ?{_AMOUNT}[)]|{_AMOUNT}[-{_MINUS}])$")


def any_number(marks: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(PATTERNS[mark] for mark in marks))


def blank_missing(cells: pa.Array, missing: frozenset[str]) -> pa.Array:
    absent = pc.is_in(cells, pa.array(sorted(missing), pa.string()))
    return pc.if_else(absent, None, cells) if absent.true_count else cells


def is_plain(cells: pa.Array) -> bool:
    """Whether Arrow reads every cell as it stands, which is far quicker than any pattern."""
    try:
        cells[:16].cast(pa.float64())  # Failing is slow, so text should fail early.
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def is_integer(plain: pa.Array) -> pa.Array:
    return pc.match_substring_regex(plain, _INTEGER)


def to_plain(numbers: pa.Array, mark: str) -> pa.Array:
    """Respell numbers as Arrow reads them. No digit changes, so rounding stays correct."""
    if mark == "." and is_plain(numbers):
        return pc.ascii_ltrim(numbers, "+")
    numbers = pc.replace_substring_regex(numbers, f"^[+]|[{other_mark(mark)}{_SPACERS}]", "")
    for old, new in ((",", "."), (_MINUS, "-"), ("D", "e"), ("d", "e")):
        numbers = pc.replace_substring(numbers, old, new)
    return numbers


def to_array(numbers: pa.Array, mark: str, dtype: np.dtype, masked: bool) -> np.ndarray:
    plain = to_plain(numbers, mark)
    if dtype.kind == "u":
        plain = pc.ascii_ltrim(plain, "-")  # Only zero can have one here.
    return to_numpy(plain.cast(pa.from_numpy_dtype(dtype)), masked)
