"""Launching kernels/scan.cu."""

import functools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import (
    PACK_BYTES,
    Geometry,
    Variant,
    c_weights,
    layout_of,
    variant_of,
)
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.runtime import Buffer, Runtime
from mgreduce.backends.cuda.source import source_of, stored_type
from mgreduce.backends.cuda.tuning import BLOCK, WARP, power_above
from mgreduce.exact.status import UNFIT
from mgreduce.reductions.dtypes import kind_of, parts_of
from mgreduce.reductions.partial import Partial
from mgreduce.reductions.request import Request
from mgreduce.reductions.scan import estimates, last_results, rounds, windows

# Of shared memory. A patch of 32 KiB leaves room for several blocks, and keeps look-backs short.
BYTES_FOR_A_THREAD = 128

# Bytes of the greatest state whose loops are unrolled, and that gets by with 48 registers.
SMALL_STATE = 24

# A patch has a warp or more for each column.
MOST_COLUMNS = BLOCK // WARP

# With a thread for each of this many lines, 4 MiB of loads are in flight.
MANY_LINES = 1 << 16

# An estimate takes values below 2**ESTIMATE_TOP, since no sum of those can overflow.
ESTIMATE_TOP = 960

# The first limb and the number of limbs of each exact attempt. One holds every float32, and
# float64 from 2**-172 to 2**128; the other holds anything.
WINDOWS = (-7, 13), (-34, 68)


class State(NamedTuple):
    """What the kernels run with."""

    cuda_type: str
    size: int


ESTIMATE = State("Estimate<Result>", 24)


def fixed(first: int, digits: int) -> State:
    return State(f"Fixed<Result, {first}, {digits}>", 4 + 4 * digits)


def unrounded(request: Request) -> State:
    stat, kind = request.outputs[0].stat, kind_of(request.element)
    if stat == "any":
        return State("Any<Result>", 4)
    if stat == "sum":
        return State("Whole<Result>", 16 if kind == "m" else 8)
    name = f"Extreme<Result, {int(stat == 'max')}, {int(request.skipna)}>"
    return State(name, 24 if kind == "c" else 8)


def scan(
    gpu: Runtime,
    data: Any,
    results: Any,
    lines: tuple[int, int, int],
    before: Partial | None,
    request: Request,
) -> int:
    """Fill the dense `results`, whose shape is `lines` when the scan runs along the middle axis.

    Returns status flags. `data` need only have the size of the request's elements.
    """
    shape, strides, element = data.shape, data.strides, _types(request)[0]
    if element != request.element:  # the parts of complex numbers are columns of their own
        shape, strides = (*shape, 2), (*strides, element.itemsize)
        lines = (*lines[:2], 2 * lines[2])
    address = gpu.address(data)
    geometry = Geometry(shape, (), strides, None, None, element.itemsize, address % PACK_BYTES)
    variant = _variant(geometry, element)
    layout = layout_of(geometry, 1, True).struct
    for state, seeds in _attempts(before, request):
        uploaded = None if seeds is None else gpu.upload(seeds.reshape(-1).view(np.uint8))
        addresses = address, gpu.address(results), 0 if seeds is None else gpu.address(uploaded)
        scratch = _launch(gpu, request, state, variant, addresses, layout, lines)
        if request.outputs[0].stat != "sum" or not gpu.read(scratch.address, 1)[0]:
            return 0
    return UNFIT  # the last attempt at floats cannot fail


def _attempts(before: Partial | None, request: Request) -> Iterator[tuple[State, Any]]:
    """From the quickest state to one that holds anything, each with its seeds or None."""
    if not rounds(request):
        yield unrounded(request), before and last_results(before, request)
        return
    seeds = None if before is None else _bounds(estimates(before))
    if seeds is None or _far_from_overflow(seeds):
        yield ESTIMATE, seeds
    for window in WINDOWS:
        seeds, fit = windows(before, *window) if before else (None, True)
        if fit or window == WINDOWS[-1]:
            yield fixed(*window), seeds


def _bounds(estimated: np.ndarray) -> np.ndarray:
    """As `struct Estimate`."""
    high, low, slack = estimated.reshape(-1, 3).T
    with np.errstate(under="ignore"):
        ends = [np.nextafter(low + sign * slack, sign * np.inf) for sign in (-1, 1)]
    return np.stack([high, *(np.where(slack == 0, low, end) for end in ends)], axis=1)


def _far_from_overflow(bounds: np.ndarray) -> bool:
    high, _, most = bounds.T
    return not np.any(np.isinf(most) | (np.isfinite(high) & (abs(high) >= 2.0**ESTIMATE_TOP)))


def _launch(
    gpu: Runtime,
    request: Request,
    state: State,
    variant: Variant,
    addresses: tuple[int, int, int],
    layout: np.ndarray,
    lines: tuple[int, int, int],
) -> Buffer:
    """Returns the scratch memory, whose first word will say whether any result failed."""
    outer, length, columns = lines
    rows, count = outer * length, outer * columns
    width = min(power_above(columns), MOST_COLUMNS)
    height = BLOCK // width * _items(request)
    across, down = -(-columns // width), -(-rows // height)
    by_lines = columns >= MOST_COLUMNS and (count >= MANY_LINES or 2 * rows <= height)

    size = 8 if by_lines else 16 + 2 * state.size * across * width * down
    scratch = gpu.allocate(size, zeroed=size)
    problem = by_value(struct.pack("4Q3q", *addresses, scratch.address, rows, columns, length))
    code = scan_source, request, state, variant
    if by_lines:
        launch = kernel(gpu, "scan_lines", *code).launch
        launch((-(-count // BLOCK),), (BLOCK,), (problem, layout, count))
    else:
        patches = width.bit_length() - 1, across, down, scratch.address + 8, scratch.address + 16
        launch = kernel(gpu, "scan_patches", *code).launch
        launch((across * down,), (BLOCK,), (problem, layout, *patches))
    return scratch


@functools.lru_cache(maxsize=512)
def _variant(geometry: Geometry, element: np.dtype) -> Variant:
    steps = zip(geometry.shape, geometry.strides, c_weights(geometry.shape), strict=True)
    dense = all(size == 1 or stride == step * element.itemsize for size, stride, step in steps)
    variant = variant_of(geometry, element.itemsize // parts_of(element))
    return variant._replace(general=not dense)


def _types(request: Request) -> tuple[np.dtype, np.dtype]:
    """Of what the kernels read and write. They sum complex numbers part by part."""
    element, result = request.element, request.outputs[0].dtype
    if not rounds(request):
        return element, result
    return np.finfo(element).dtype if element.kind == "c" else element, np.finfo(result).dtype


def _items(request: Request) -> int:
    """How many consecutive rows a thread takes."""
    return BYTES_FOR_A_THREAD // max(4, *(dtype.itemsize for dtype in _types(request)))


@functools.cache
def scan_source(request: Request, state: State, variant: Variant) -> str:
    (element, result), stat = _types(request), request.outputs[0].stat
    sums = stat in ("sum", "any")
    return source_of(
        element,
        variant,
        "#pragma nv_diag_suppress 177",  # the shared headers have constants that scans do not use
        f'#include "scan/{"sums" if sums else "extremes"}.cuh"',
        f"using Result = {stored_type(result)};",
        f"using State = {state.cuda_type};",
        f'static_assert(sizeof(State) == {state.size}, "scan.py declares another layout");',
        '#include "scan.cu"',
        ITEMS=_items(request),
        MISSING_AS_ZERO=sums and request.skipna,
        PAIRED=element != request.element,
        PADDED=result != request.outputs[0].dtype and element == request.element,
        ESTIMATE_TOP=ESTIMATE_TOP,
        SMALL_STATE=SMALL_STATE,
        RESIDENT_BLOCKS=5 if state.size <= SMALL_STATE else 2 if state.size <= 64 else 1,
    )
