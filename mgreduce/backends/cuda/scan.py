"""Launching kernels/scan.cu."""

import functools
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic.status import UNFIT
from mgreduce.backends.cpu.backend import initial_partials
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
from mgreduce.backends.cuda.table import GpuTable
from mgreduce.backends.cuda.tuning import BLOCK, WARP, power_above
from mgreduce.operators.dtypes import kind_of, parts_of
from mgreduce.operators.finalize import report
from mgreduce.operators.request import Request
from mgreduce.operators.scan import neutral, rounds

# Of shared memory. A patch of 32 KiB leaves room for several blocks, and keeps look-backs short.
BYTES_FOR_A_THREAD = 128

# Bytes of the greatest state whose loops are unrolled, and that gets by with 48 registers.
SMALL_STATE = 24

# A patch has a warp or more for each column.
MOST_COLUMNS = BLOCK // WARP

# With a thread for each of this many lines, 4 MiB of loads are in flight.
MANY_LINES = 1 << 16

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
    statistic, kind = request.outputs[0].statistic, kind_of(request.element)
    if statistic.of_nonzero:
        return State("Any<Result>", 4)
    if statistic.is_arithmetic:
        return State("Whole<Result>", 16 if kind == "m" else 8)
    name = f"Extreme<Result, {int(statistic.side > 0)}, {int(request.skipna)}>"
    return State(name, 24 if kind == "c" else 8)


def scan(
    gpu: Runtime,
    data: Any,
    results: Any,
    lines: tuple[int, int, int],
    before: GpuTable | None,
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
    for state, seeds in _attempts(gpu, before, request):
        addresses = address, gpu.address(results), 0 if seeds is None else gpu.address(seeds)
        scratch = _launch(gpu, request, state, variant, addresses, layout, lines)
        if not request.outputs[0].statistic.is_arithmetic or not gpu.read(scratch.address, 1)[0]:
            return 0
    return UNFIT  # the last attempt at floats cannot fail


def _attempts(
    gpu: Runtime, before: GpuTable | None, request: Request
) -> Iterator[tuple[State, Any]]:
    """From the quickest state to one that holds anything, each with its seeds or None."""
    if not rounds(request):
        yield unrounded(request), before and _last_results(before, request)
        return
    forms = [(ESTIMATE, "seed_estimates", ())]
    forms += [(fixed(*window), "seed_digits", window) for window in WINDOWS]  # type: ignore[misc]
    for state, name, window in forms:
        if before is None:
            yield state, None
            continue
        size = before.rows * parts_of(request.element) * state.size
        seeds, failed = gpu.empty((size,), np.dtype(np.uint8)), gpu.allocate(8, zeroed=8)
        arguments = before.struct(), before.rows, gpu.address(seeds), failed.address, *window
        before.launch("scan/seeds.cu", name, before.rows, *arguments)
        if window == WINDOWS[-1] or not gpu.read(failed.address, 1)[0]:
            yield state, seeds


def _last_results(before: GpuTable, request: Request) -> Any:
    """As `operators.scan.last_results`."""
    (output,) = request.outputs
    if output.statistic.side:
        output = output._replace(initial=neutral(request).astype(output.dtype)[()])
    seeded = replace(request, outputs=(output,), masked=False)
    (values,), status = before.finish(seeded, initial_partials(seeded), True)
    report(status & UNFIT, request, 1)
    return values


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
    (element, result), sums = _types(request), not request.outputs[0].statistic.side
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
        SMALL_STATE=SMALL_STATE,
        RESIDENT_BLOCKS=5 if state.size <= SMALL_STATE else 2 if state.size <= 64 else 1,
    )
