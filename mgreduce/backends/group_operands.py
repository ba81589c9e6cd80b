"""Arithmetic between each element and its group's entry in a table."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.arrays import broadcast, on_gpu, widened
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.tuning import BLOCK
from mgreduce.operators.partial import Shape

# Entries are looked up for about this many elements at a time, and so stay in a cache.
SLAB_ELEMENTS = 1 << 19

_ARITHMETIC: dict[Any, tuple[np.ufunc, str]] = {
    operator.add: (np.add, "+"),
    operator.sub: (np.subtract, "-"),
    operator.mul: (np.multiply, "*"),
    operator.truediv: (np.divide, "/"),
}
_COMPARISONS = {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}


class Operation(NamedTuple):
    function: Callable[[Any, Any], Any]  # such as `operator.sub`
    reflexive: bool  # whether the table's entries are on its left

    def ordered(self, values: Any, entries: Any) -> tuple[Any, Any]:
        return (entries, values) if self.reflexive else (values, entries)

    def dtype(self, values: Any, table: Any) -> np.dtype:
        return self.function(*(np.empty(0, a.dtype) for a in self.ordered(values, table))).dtype


def operated(
    operation: Operation, shape: Shape, values: Any, table: Any, codes: np.ndarray, threads: int
) -> Any:
    """Where the values are. They, the codes and each row of the table have the axes of `shape`."""
    values, dtype = broadcast(values, shape), operation.dtype(values, table)
    if on_gpu(values):
        with runtime.device_of(values):
            entries = broadcast(runtime.placed(_entries(table, codes), like=values), shape)
            return _on_gpu(operation.function, *operation.ordered(values, entries), dtype)
    table = runtime.placed(table, like=values)
    is_plain = type(values) is type(table) is np.ndarray and values.ndim and values.size
    if not (is_plain and dtype.kind == "f" and operation.function in _ARITHMETIC):
        with np.errstate(all="ignore"):
            return operation.function(*operation.ordered(values, _entries(table, codes)))
    results, (ufunc, _) = np.empty(shape, dtype), _ARITHMETIC[operation.function]
    step = max(SLAB_ELEMENTS * len(values) // values.size, 1)

    def fill(start: int) -> None:
        rows = slice(start, start + step)
        own = table[:, rows] if table.shape[1] > 1 else table
        entries = _entries(own, codes[rows] if len(codes) > 1 else codes)
        with np.errstate(all="ignore"):
            ufunc(*operation.ordered(values[rows], entries), out=results[rows])

    in_threads(fill, range(0, len(values), step), threads)
    return results


def _entries(table: Any, codes: np.ndarray) -> Any:
    """Each code's, where the table is. Along an axis where nothing varies there is only one."""
    varied = [axis for axis, size in enumerate(codes.shape) if size != 1]
    if len(table) == 1 or not varied:
        return table[int(codes.flat[0]) if len(table) > 1 else 0, ...]
    place = functools.partial(runtime.placed, like=table)
    with runtime.device_of(table):
        if len(varied) > 1 or table.shape[varied[0] + 1] > 1:
            return table[tuple(map(place, (codes, *np.indices(table.shape[1:], sparse=True))))]
        chosen = codes.ravel()
        is_run = chosen.size and (np.diff(chosen) == 1).all()
        index = slice(int(chosen[0]), int(chosen[-1]) + 1) if is_run else place(chosen)
        return table.swapaxes(0, varied[0] + 1)[0][(*(slice(None),) * varied[0], index)]


def _on_gpu(function: Callable[[Any, Any], Any], left: Any, right: Any, dtype: np.dtype) -> Any:
    """CuPy's own kernels take a subnormal float32 for zero."""
    common = np.result_type(left.dtype, right.dtype)
    if dtype == np.complex64 and function in (operator.add, operator.sub):
        parts = (_dense(each, dtype)[..., None].view(np.float32) for each in (left, right))
        return _in_singles(function, *parts).view(dtype)[..., 0]
    if dtype == np.float32 and function in _ARITHMETIC:
        return _in_singles(function, _dense(left, dtype), _dense(right, dtype))
    if common.char in "fF" and function in _COMPARISONS:
        common = np.result_type(common, np.float64)
    if common.char in "dD":
        left, right = (widened(a, common) if a.dtype.char in "fF" else a for a in (left, right))
    return function(left, right)


def _dense(array: Any, dtype: np.dtype) -> Any:
    array = array if array.dtype == dtype else widened(array, dtype)
    return array if array.flags.c_contiguous else array.copy()


def _in_singles(function: Any, left: Any, right: Any) -> Any:
    gpu, symbol = runtime.current(), ord(_ARITHMETIC[function][1])
    results = gpu.empty(left.shape, left.dtype)
    if size := results.size:
        launch, arrays = kernel(gpu, "operate", operate_source).launch, (left, right, results)
        launch((-(-size // BLOCK),), (BLOCK,), (*map(gpu.address, arrays), symbol, size))
    return results


def operate_source() -> str:
    return source_of(np.dtype(np.float32), Variant(False, False), '#include "operate.cu"')
