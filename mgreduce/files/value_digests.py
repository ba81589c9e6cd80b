"""A digest of a variable's values, whatever its type, its chunks and its marks for gaps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mgreduce.files.model import Digests, Variable, compute_here

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_AT_ONCE = 1 << 16  # Elements, which stay in a cache.
_found: dict[str, Digests] = {}  # By Dask's name, which changes with the file.


def digests_of(
    variable: Variable, compute: Callable[[list[Any]], Sequence[Any]] = compute_here
) -> Digests:
    if variable.trace and variable.trace.digests:
        return variable.trace.digests
    array = variable.array()[None]
    if array.name not in _found:
        chunks, meta = (2, *(1,) * (array.ndim - 1)), np.zeros((0,) * array.ndim, np.uint64)
        [sums] = compute([array.map_blocks(_of_chunk, chunks=chunks, meta=meta)])
        _found[array.name] = Digests(*(f"{int(each.sum()):016x}" for each in sums[..., None]))
    return _found[array.name]


def _of_chunk(chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
    whole = block_info[0]
    ranges = [np.arange(*ends, dtype=np.uint64) for ends in whole["array-location"]]
    strides = np.cumprod([1, *whole["shape"][:0:-1]], dtype=np.uint64)[::-1]
    places = functools.reduce(np.add.outer, map(np.multiply, ranges, strides)).ravel()
    values, sums = np.ma.ravel(chunk), np.zeros(2, np.uint64)
    for start in range(0, len(values), _AT_ONCE):
        some = values[start : start + _AT_ONCE]
        known = ~np.ma.getmaskarray(some) & (some.data == some.data)
        data, keys = some.data[known], places[start : start + _AT_ONCE][known] * _GOLDEN
        exact = narrowed = _sum(data, keys)
        if data.dtype.kind == "f" and data.itemsize == 8:
            with np.errstate(over="ignore"):
                narrowed = _sum(data.astype(np.float32), keys)
        sums += np.array([exact, narrowed])
    return sums.reshape(2, *(1,) * (chunk.ndim - 1))


def _sum(values: np.ndarray, keys: np.ndarray) -> np.uint64:
    values = values.astype(np.int64) if values.dtype.kind in "mM" else values
    words = values.real.astype(np.float64).view(np.uint64) + keys
    if values.dtype.kind == "c":
        words += _mixed(values.imag.astype(np.float64).view(np.uint64))
    elif values.dtype.kind in "iu" and values.itemsize == 8:  # The digits that a float drops.
        is_long = np.abs(values.astype(np.float64)) >= 2.0**53
        words[is_long] += _mixed(values[is_long].astype(np.uint64))
    return _mixed(words).sum()


def _mixed(words: np.ndarray) -> np.ndarray:
    """The last step of SplitMix64."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)
