"""The arguments of `cov` and `corrcoef` as one matrix of variables by observations."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mgreduce.api.inputs import holds_gpu_data, is_lazy
from mgreduce.api.inputs.columns import Frame, is_tabular
from mgreduce.api.inputs.convert import as_array_or_frame
from mgreduce.api.inputs.frames import as_one_array
from mgreduce.api.inputs.loans import on_our_stream
from mgreduce.api.inputs.lossless import with_nan
from mgreduce.api.inputs.pairing import check_placed, labelled_axes
from mgreduce.api.weights import same_shape
from mgreduce.backends.arrays import concatenated, on_gpu, to_host, widened
from mgreduce.backends.cuda import runtime
from mgreduce.operators.dtypes import element_dtype, kind_of

_FLOAT, _BITS = np.dtype(np.float64), np.dtype(np.uint64)


def check_observations(given: Mapping[str, Any], rowvar: bool) -> None:
    """Arguments that label their observations must label them alike."""
    labelled = {name: axes for name, value in given.items() if (axes := labelled_axes(value))}
    check_placed({name: {1: axes[-1 if rowvar else 0]} for name, axes in labelled.items()})


def blocks_of(given: Mapping[str, Any], rowvar: bool) -> list[Any]:
    """Matrices of real variables by the same observations: views, or a frame's columns."""
    blocks = []
    for name, value in given.items():
        for array in _arrays(value, rowvar):
            if kind_of(array.dtype) not in "biuf":
                raise TypeError(f"{name} must hold real numbers of one dtype, not {array.dtype}")
            element_dtype(array.dtype)
            if array.ndim > 2:
                raise ValueError(f"{name} has more than 2 dimensions")
            # NumPy takes one row of y for a variable in either layout.
            turns = not rowvar and array.ndim == 2 and not (name == "y" and array.shape[0] == 1)
            blocks.append(array.T if turns else array[(None,) * (2 - array.ndim) + (...,)])
    first, last = blocks[0].shape, blocks[-1].shape
    if any(math.isnan(block.shape[0]) for block in blocks):
        raise ValueError("the number of variables is unknown; call compute_chunk_sizes() first")
    if not same_shape(first[1:], last[1:]) or math.isnan(first[1]) != math.isnan(last[1]):
        advice = "; call compute_chunk_sizes() first" * math.isnan(first[1] + last[1])
        raise ValueError(
            f"{' and '.join(given)} have {first[1]} and {last[1]} observations{advice}"
        )
    return [block for block in blocks if block.shape[0]] or blocks


def _arrays(value: Any, rowvar: bool) -> list[Any]:
    """A table's gaps are NaN. Its columns stay apart if no dtype holds them all."""
    if (own := on_our_stream(value)) is not None:
        return [own]
    array = as_array_or_frame(value)
    if isinstance(array, Frame):
        frame = array._replace(columns=list(map(with_nan if rowvar else _variable, array.columns)))
        array = as_one_array(frame)
        return frame.columns if array.dtype.kind == "O" and not rowvar else [array]
    if is_tabular(value):
        return [_variable(array) if array.ndim == 1 else with_nan(array)]
    is_whole = np.ma.isMaskedArray(array) and not np.ma.is_masked(array)
    return [array.data if is_whole else array]


def _variable(column: Any) -> Any:
    """One with a gap has only NaN entries, so its digits do not matter."""
    has_gap = np.ma.is_masked(column) and column.dtype.kind in "biu"
    return with_nan(column.astype(_FLOAT) if has_gap else column)


def as_one_matrix(blocks: Sequence[Any]) -> tuple[Any, str]:
    """The matrix and, if it has 64-bit integers, each variable's kind.

    No dtype holds those beside floats, so they are joined as bits.
    """
    dtypes = {element_dtype(block.dtype) for block in blocks}
    if len(dtypes) > 1:
        blocks = list(map(in_64_bits, blocks))
    has_kinds = any(map(_is_long, dtypes))
    kinds = "".join(block.dtype.kind * block.shape[0] for block in blocks) * has_kinds
    if len(set(kinds)) > 1:
        blocks = [_changed(block, _bits, _BITS) for block in blocks]
    if any(map(is_lazy, blocks)):
        return _lazy_matrix(blocks), kinds
    first = max(blocks, key=on_gpu)
    with runtime.device_of(first):
        placed = [b if b is first else runtime.placed(_native(b), like=first) for b in blocks]
        return concatenated(placed, 0), kinds


def in_64_bits(block: Any) -> Any:
    """With every digit, in native byte order."""
    dtype = element_dtype(block.dtype) if _is_long(block.dtype) else _FLOAT
    if block.dtype == dtype:
        return block
    return _changed(block, widened, dtype) if holds_gpu_data(block) else block.astype(dtype)


def _is_long(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def _bits(block: Any, dtype: np.dtype) -> Any:
    return block.view(dtype)


def _changed(block: Any, change: Any, dtype: np.dtype) -> Any:
    if is_lazy(block):
        return block.map_blocks(_changed, change, dtype, meta=block._meta.astype(dtype))
    with runtime.device_of(block):
        return change(block, dtype)


def _lazy_matrix(blocks: Sequence[Any]) -> Any:
    """In the chunks of the first Dask array, and on a GPU only if all that are lazy are."""
    import dask.array as da

    from mgreduce.execute.align import rechunked

    first = max(blocks, key=lambda block: (is_lazy(block), not holds_gpu_data(block)))
    lazy, sizes = [], first.chunks[1]
    variables = sum(block.shape[0] for block in blocks)
    if not sum(sizes):  # Dask's joins of nothing are on the host.
        return da.from_array(np.zeros_like(first._meta, shape=(variables, 0)), -1, asarray=False)
    for block in blocks:
        if not is_lazy(block):
            block = runtime.placed(_native(block), like=first._meta)
            block = da.from_array(block, (-1, sizes), name=False, asarray=False)
        elif holds_gpu_data(block) != holds_gpu_data(first):
            block = block.map_blocks(to_host, meta=to_host(block._meta))
        lazy.append(block)
    if len(lazy) == 1 or not math.isnan(sum(sizes)):
        return concatenated([rechunked(b, {} if b is first else {1: sizes}) for b in lazy], 0)
    if any(len(block.chunks[1]) != len(sizes) for block in lazy):
        raise ValueError("chunks of unknown size do not pair; call compute_chunk_sizes() first")
    whole = (rechunked(block, {0: -1}) for block in lazy)
    return da.map_blocks(_stacked, *whole, chunks=((variables,), sizes), meta=first._meta)


def _stacked(a: Any, b: Any) -> Any:
    if a.shape[1] != b.shape[1]:
        raise ValueError(
            f"chunks that pair have {a.shape[1]} and {b.shape[1]} observations; "
            "select both with one mask, or call compute_chunk_sizes() on both"
        )
    return concatenated([runtime.here(a), runtime.here(b)], 0)


def _native(block: Any) -> Any:
    return block if on_gpu(block) else block.astype(element_dtype(block.dtype), copy=False)
