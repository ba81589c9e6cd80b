"""Attributes as text and as numbers, however their writer stored them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

# A number as C, Fortran and netCDF's own CDL spell it: -99.9f, 1.d20, -999s.
_NUMBER = re.compile(r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|inf(?:inity)?|nan))([a-z]*)")
_SUFFIX = re.compile(r"[fd]|u?(b|s|l|ll)?")
# A comma between two digits may be a decimal mark, so it separates nothing.
_SEPARATOR = re.compile(r"(?:[\s;\[\]()'\"\0]|,(?!\d))+")


def decode_text(raw: bytes) -> str:
    """netCDF's text is UTF-8. Other bytes are escaped, which keeps different names apart."""
    return raw.decode(errors="backslashreplace")


def plain_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes with text as `str`, and single values not wrapped in arrays."""
    return {key: _plain(value) for key, value in attrs.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.ravel()[0]
    if isinstance(value, str):  # h5py gives the bytes that it cannot decode as surrogates.
        value = value.encode(errors="surrogateescape")
    return decode_text(value) if isinstance(value, bytes) else value


def numbers_in(attrs: Mapping[str, Any], key: str) -> list[Any]:
    """The numbers of an attribute, which may be text. Words alone, such as "none", hold none."""
    value = attrs.get(key, [])
    numbers = []
    for item in value if isinstance(value, list) else np.ravel(value):
        if isinstance(item, str | bytes):
            numbers += _parse_numbers(key, _plain(item))
        elif isinstance(item, int | float | complex | np.number | np.bool_):
            numbers.append(item)
        elif item is not None:
            raise ValueError(f"its {key} is not a number")
    return numbers


def _parse_numbers(key: str, text: str) -> list[Any]:
    numbers: list[Any] = []
    for word in filter(None, _SEPARATOR.split(text.lower())):
        match = _NUMBER.fullmatch(word)
        if match and _SUFFIX.fullmatch(match[2]):
            digits = match[1].replace("d", "e")
            is_whole = digits.lstrip("+-").isdigit() and match[2] not in ("f", "d")
            with np.errstate(over="ignore"):
                numbers.append(
                    (int if is_whole else np.float32 if match[2] == "f" else float)(digits)
                )
        elif re.search(r"\d", text):
            raise ValueError(f"its {key}, {text[:40]!r}, is not a number")
    return numbers
