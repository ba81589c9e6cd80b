"""Whether a table's first row of numbers is its header."""

import enum
import re
from collections.abc import Callable

_YEARS = range(1800, 2201)
_LABEL = re.compile("[0-9]{1,6}")


class Labels(enum.Enum):
    LIKELY = enum.auto()
    DOUBTFUL = enum.auto()


def as_labels(
    first: list[str], below: list[list[str]], is_number: Callable[[str], bool]
) -> Labels | None:
    """Years, wavelengths, or the 0, 1, 2 that pandas writes for columns with no names."""
    columns = [index for index, cell in enumerate(first) if is_number(cell)]
    if not below or not columns or not all(_LABEL.fullmatch(first[index]) for index in columns):
        return None
    labels = [int(first[index]) for index in columns]
    counts = labels == list(range(len(labels)))
    if counts and first[0] == "" and below[0][0] == "0":
        return Labels.LIKELY
    if len(labels) < 2 or sorted(set(labels)) not in (labels, labels[::-1]):
        return None
    has_words = len(columns) < len(first)
    values = [row[index] for row in below for index in columns if is_number(row[index])]
    whole = [int(value) for value in values if _LABEL.fullmatch(value)]
    if all(label in _YEARS for label in labels):
        if 2 * sum(value in _YEARS for value in whole) >= len(values):
            return None
        return Labels.LIKELY if has_words or len(labels) > 2 else Labels.DOUBTFUL
    has_fractions = len(values) > 0 and not any(value.lstrip("-").isdigit() for value in values)
    return Labels.DOUBTFUL if has_fractions and (counts or (has_words and len(below) > 1)) else None
