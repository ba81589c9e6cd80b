"""Launching the kernels of kernels/quantiles/."""

import functools
import math
import struct
from typing import Any

import numpy as np

from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import Kernel, kernel
from mgreduce.backends.cuda.layout import Geometry, Variant, forward_layout_of, layout_of, walk_of
from mgreduce.backends.cuda.members import LABELS_EACH, packed_keys
from mgreduce.backends.cuda.outputs import by_value, pack_teams
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import source_of, stored_type
from mgreduce.backends.cuda.streaming import SLAB_BYTES, slabs
from mgreduce.backends.cuda.tuning import BLOCK, TILE
from mgreduce.backends.cuda.views import View, view_of, views
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import can_be_missing, kind_of
from mgreduce.operators.keys import carrier, element_format, keys_of
from mgreduce.operators.quantiles import Found, Quantiles
from mgreduce.operators.radix import LEAST_DIGIT, Buckets
from mgreduce.operators.request import Request

# A block counts this many bins, in shared memory. Each further such window reads the data again.
WINDOW_BITS = 13
WINDOW = 1 << WINDOW_BITS
BLOCK_ELEMENTS = 1 << 31  # the most for one block, whose counters have 32 bits
# An output with this many elements for each output there is gains more from the whole GPU than it
# loses by waiting for the host after each pass.
LONG = 1 << 17
STREAMED_RESULTS = 1 << 20


def selected_outputs(piece: Piece, quantiles: Quantiles) -> int:
    """How many outputs `select` may take at a time, or 0 if they are too long for it."""
    outputs = math.prod(piece.output_shape)
    if piece.elements > min(LONG * outputs, BLOCK_ELEMENTS):
        return 0
    if on_gpu(piece.data):
        return outputs
    fitting = SLAB_BYTES // piece.data.itemsize // piece.elements
    return min(fitting, max(STREAMED_RESULTS // quantiles.q.size, 1))


def select(piece: Piece, quantiles: Quantiles) -> Found:
    """The values are where the data is. On a GPU, it waits only if there could be a warning."""
    gpu, request, resident = runtime.current(), quantiles.request, on_gpu(piece.data)
    outputs = math.prod(piece.output_shape)
    dtype = quantiles.dtype if resident else carrier(quantiles.dtype)  # CuPy has no times
    values = gpu.empty((quantiles.q.size, outputs), dtype)
    empty = gpu.empty((outputs,), np.dtype(bool)) if request.masked else None
    status, q = gpu.allocate(8, zeroed=8), gpu.upload(quantiles.q.astype(np.float64).ravel())
    addresses = (0 if each is None else gpu.address(each) for each in (q, values, empty))
    wanted = _wanted(quantiles, outputs, *addresses, status.address)
    plain = Request(request.element, ())
    for _, whole in slabs(gpu, piece, plain, (), 1):
        _launch_selection(gpu, view_of(gpu, whole, plain), request.element, outputs, wanted)
    may_be_empty = request.skipna and can_be_missing(request.element)
    may_warn = not resident or (may_be_empty and not request.quiet)
    flags = int(gpu.read(status.address, 1)[0]) if may_warn else 0
    if not resident:
        values = to_host(values).view(quantiles.dtype)
    return Found(values, to_host(empty), flags)


def _wanted(quantiles: Quantiles, outputs: int, *addresses: int) -> np.ndarray:
    """`struct Wanted` of kernels/quantiles/select.cu."""
    q, method, request = quantiles.q, quantiles.method, quantiles.request
    source = element_format(request.element)
    kind = "u" if quantiles.dtype.kind == "b" else kind_of(quantiles.dtype)
    parts = (
        struct.pack("4Q2q", *addresses, q.size, outputs),
        struct.pack("2d2i", method.alpha, method.slope, method.rule, np.finfo(q.dtype).nmant),
        struct.pack("4i", *source),
        struct.pack("2i", ord(kind), quantiles.dtype.itemsize),
        struct.pack("2i", source == element_format(quantiles.dtype), request.skipna),
    )
    return by_value(b"".join(parts))


def _launch_selection(
    gpu: Runtime, view: View, element: np.dtype, outputs: int, wanted: np.ndarray
) -> None:
    team = _sorting_team(view.geometry)
    layout = layout_of(view.geometry, team or BLOCK, False)
    arguments = view.input(layout, False), layout.struct, _keys(element), wanted
    if team:
        side_by_side = BLOCK // team
        across = 1 if walk_of(view.geometry).along_rows else side_by_side
        launch, _ = _kernel(gpu, "select.cu", "select_by_sorting", element, view.variant)
        launch((-(-outputs // side_by_side),), (BLOCK,), (*arguments, pack_teams(across, team)))
    else:
        launch, _ = _kernel(gpu, "select.cu", "select_by_counting", element, view.variant)
        launch((outputs,), (BLOCK,), arguments)


def _sorting_team(geometry: Geometry) -> int:
    """The fewest threads that hold an output with a tile each, or 0 if a block is too few."""
    sizes = (1 << bits for bits in range(BLOCK.bit_length()))
    return next((size for size in sizes if layout_of(geometry, size, False).tiles <= size), 0)


def count(piece: Piece, element: np.dtype, buckets: Buckets, counts: Any, threads: int) -> None:
    """Add to the counts, without waiting: how many each output has unmasked, and then the bins."""
    gpu, outputs = runtime.current(), len(buckets.bounds) - 1
    starts, bounds, shift, digit = _within_windows(buckets)
    windows = -(-int(np.diff(bounds).max()) // (WINDOW >> max(digit, LEAST_DIGIT)))
    table = gpu.upload(np.concatenate([bounds.astype(np.uint64), starts]))
    for view in views(gpu, piece, Request(element, ()), threads):
        launch, resident = _kernel(gpu, "count.cu", "count_digits", element, view.variant)
        layout = layout_of(view.geometry, BLOCK, True)
        shares = max(
            min(resident // (outputs * windows), layout.tiles // BLOCK),
            -(-layout.tiles * TILE // BLOCK_ELEMENTS),
        )
        source = view.input(layout, False), layout.struct, _keys(element)
        rest = gpu.address(table), shift, digit, gpu.address(counts)
        launch((outputs, shares, windows), (BLOCK,), (*source, *rest))


def count_groups(
    piece: Piece, element: np.dtype, keys: range, buckets: Buckets, counts: Any, threads: int
) -> None:
    """As `count`, for each output's labels that equal each key. The kernel has the layout."""
    gpu, plain = runtime.current(), Request(element, ())
    table = gpu.upload(np.concatenate([buckets.bounds.astype(np.uint64), buckets.starts]))
    for _, slab in slabs(gpu, piece, plain, piece.axes, threads):
        view, labels = view_of(gpu, slab, plain), gpu.upload(slab.labels)
        code = groups_source, carrier(element), view.variant, labels.dtype
        launch, resident = kernel(gpu, "count_group_digits", *code)
        shares = max(
            min(resident // view.outputs, len(labels) // (BLOCK * TILE)),
            -(-len(labels) // BLOCK_ELEMENTS),
        )
        layout = forward_layout_of(view.geometry)
        source = view.input(layout, False), layout.struct, _keys(element), packed_keys(labels, keys)
        rest = gpu.address(table), buckets.shift, buckets.digit, gpu.address(counts)
        launch((view.outputs, shares), (BLOCK,), (*source, *rest))


def _within_windows(buckets: Buckets) -> Buckets:
    """The same bins, with buckets split until each fits a window."""
    starts, bounds, shift, digit = buckets
    if digit <= WINDOW_BITS:
        return buckets
    parts = np.arange(1 << digit - WINDOW_BITS, dtype=np.uint64) << np.uint64(shift + WINDOW_BITS)
    return Buckets(np.add.outer(starts, parts).ravel(), bounds * len(parts), shift, WINDOW_BITS)


@functools.cache
def _keys(element: np.dtype) -> np.ndarray:
    return by_value(struct.pack("4Q", *keys_of(element)))


def kernel_source(file: str, carried: np.dtype, variant: Variant) -> str:
    include = f'#include "quantiles/{file}"'
    return source_of(carried, variant, include, WINDOW=WINDOW, LEAST_DIGIT=LEAST_DIGIT)


def groups_source(carried: np.dtype, variant: Variant, label: np.dtype) -> str:
    lines = f"using Label = {stored_type(label)};", '#include "quantiles/count_groups.cu"'
    unused = "#pragma nv_diag_suppress 177"  # It loads no tiles.
    return source_of(carried, variant, unused, *lines, TILE=LABELS_EACH)


def _kernel(gpu: Runtime, file: str, name: str, element: np.dtype, variant: Variant) -> Kernel:
    return kernel(gpu, name, kernel_source, file, carrier(element), variant)
