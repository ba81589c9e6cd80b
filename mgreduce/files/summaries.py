"""What is kept of a coordinate in place of its values, which settles most comparisons."""

import hashlib
from typing import NamedTuple

import numpy as np


class Summary(NamedTuple):
    size: int
    ends: np.ndarray  # The least and the greatest that are not missing, or neither. In its type.
    digest: bytes  # Those with the same digest have the same values.
    counts_from_start: bool  # Whether they are the integers from 0 or from 1.
    finite: int = 0  # How many are. This and the next two are of numbers, as float64.
    largest: float = 0  # In magnitude.
    step: float = np.inf  # The least between two that differ.


def summary_of(values: np.ndarray) -> Summary:
    """`values` is flat and masked where missing."""
    data, missing = np.ascontiguousarray(np.ma.getdata(values)), np.ma.getmaskarray(values)
    known = data[~missing] if missing.any() else data
    digest = hashlib.sha256(data.dtype.str.encode())
    digest.update(np.ndarray(data.nbytes, np.uint8, data).data)
    digest.update(np.packbits(missing).data)
    summary = Summary(len(data), ends_of(known), digest.digest(), _counts_from_start(data))
    if data.dtype.kind not in "biuf":
        return summary
    numbers = known[np.isfinite(known)].astype(np.float64, copy=False)
    numbers.sort()
    steps = np.diff(numbers)
    return summary._replace(
        finite=len(numbers),
        largest=float(abs(ends_of(numbers)).max(initial=0)),
        step=float(steps.min(initial=np.inf, where=steps > 0)),
    )


def ends_of(known: np.ndarray) -> np.ndarray:
    return known[[known.argmin(), known.argmax()] if known.size else []]


def _counts_from_start(data: np.ndarray) -> bool:
    if data.dtype.kind not in "iu":
        return False
    first = int(data[0]) if data.size else 0
    return first in (0, 1) and np.array_equal(data, np.arange(first, first + len(data)))
