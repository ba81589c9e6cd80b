"""Hive's partitions: folders named `key=value`, which give a column to the files in them."""

import contextlib
import dataclasses
import math
import re
from urllib.parse import unquote

import numpy as np

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclasses.dataclass(frozen=True)
class Partition:
    key: str
    text: str  # Empty for a null.

    def number(self) -> np.ndarray | None:
        """Its one value, if the text is how a number is written: `007` and `1.10` are codes."""
        if not self.text:
            return np.ma.masked_array([0], [True], np.int8)
        with contextlib.suppress(ValueError, OverflowError):
            if str(int(self.text)) == self.text:
                return np.array([int(self.text)], np.int64)
        with contextlib.suppress(ValueError):
            if repr(value := float(self.text)) == self.text and math.isfinite(value):
                return np.array([value])
        return None


def partitions_in(path: str) -> list[Partition]:
    found = re.findall(r"([^/=]+)=([^/]*)/", path)
    return [Partition(key, "" if text == _NULL else unquote(text)) for key, text in found]
