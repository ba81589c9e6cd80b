"""Values that count as data, though a file's writer may have meant them as missing.

xarray keeps them and the netCDF library masks them, and there are files that rely on each.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mgreduce.files.decoding import Decoding

POSSIBLE_FILL = "_PossibleFillValue"  # An attribute of our own, which a reader may add.


@dataclasses.dataclass(frozen=True)
class Doubt:
    """`note` is due if a value lies on one side of `limit`, or with no side, is that extreme."""

    limit: Any
    note: str
    side: str | None = None

    def arises(self, low: np.ndarray, high: np.ndarray) -> bool:
        if self.side is None:
            found = (low == self.limit) | (high == self.limit)
        else:
            found = low < self.limit if self.side == "below" else high > self.limit
        return bool(np.ma.filled(found, False).any())


def doubts_about(attrs: Mapping[str, Any], decoding: Decoding) -> tuple[Doubt, ...]:
    if decoding.stored.kind not in "iuf":
        return ()
    doubts = []
    if (fill := attrs.get(POSSIBLE_FILL)) is not None:
        note = f"netCDF's default fill occurs, and counts as data; --missing={fill} leaves it out"
        doubts.append(Doubt(_decoded(fill, decoding), note))
    limits = np.ravel(attrs.get("valid_range", []))
    ends = limits if len(limits) == 2 else [attrs.get("valid_min"), attrs.get("valid_max")]
    for end, side, opposite in zip(ends, ("below", "above"), ("above", "below"), strict=True):
        if isinstance(end, int | float | np.integer | np.floating) and "_Unsigned" not in attrs:
            note = f"values {side} its valid range ({end}) count as data; --missing leaves one out"
            # Packed integers with a range in floats: that range is of the unpacked values.
            if decoding.stored.kind != "f" and np.asarray(end).dtype.kind == "f":
                doubts.append(Doubt(end, note, side))
            else:
                is_flipped = decoding.scale is not None and decoding.scale < 0
                doubts.append(
                    Doubt(_decoded(end, decoding), note, opposite if is_flipped else side)
                )
    return tuple(doubts)


def _decoded(value: Any, decoding: Decoding) -> Any:
    if decoding.dtype.kind != "f":
        return value
    with np.errstate(over="ignore"):
        unpack = dataclasses.replace(decoding, stored=decoding.dtype, fills=())
        return unpack(np.array([value], decoding.dtype))[0]
