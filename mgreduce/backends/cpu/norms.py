"""Each row's sum of magnitudes, and its greatest magnitude."""

import numpy as np

from mgreduce.backends.cpu.moments import moments
from mgreduce.backends.cpu.rows import Rows, read_only
from mgreduce.operators.norms import AbsoluteSums, Largest
from mgreduce.operators.operator import State


def absolute_sums(operator: AbsoluteSums, rows: Rows) -> State:
    return moments(operator, rows._replace(parts=(read_only(_sizes(rows)),)))


def largest(_: Largest, rows: Rows) -> State:
    sizes = _sizes(rows)
    keep = rows.keep if rows.keep.size else True
    if rows.skip_nan:
        keep = keep & ~np.isnan(sizes)
    most = sizes.view(f"u{sizes.itemsize}").max(axis=1, where=keep, initial=0, keepdims=True)
    if sizes.dtype.kind != "f":
        return (most,)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return (most.view(sizes.dtype).astype(np.float64).view(np.uint64),)


def _sizes(rows: Rows) -> np.ndarray:
    (values,) = rows.parts
    if values.dtype.kind == "f":
        return np.abs(values)
    # The least int64 is its own negative, whose bits are right for a uint64.
    return np.abs(values, dtype=np.int64 if values.dtype.kind == "i" else None).view(np.uint64)
