"""Quantiles of a Dask array: chunk by chunk if outputs fit in chunks, and otherwise by passes."""

import functools
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import TaskRef
from dask.utils import parse_bytes

from mgreduce.backends import quantiles as backend
from mgreduce.backends.arrays import as_result, on_gpu
from mgreduce.backends.dispatch import Settings
from mgreduce.graph.frames import blocks_in
from mgreduce.graph.passes import Passes
from mgreduce.graph.plan import as_number, fitting_fan_in, ready_client
from mgreduce.graph.tasks import Tasks
from mgreduce.graph.tree import for_each_chunk, result_meta
from mgreduce.reductions import radix
from mgreduce.reductions.partial import Shape
from mgreduce.reductions.quantiles import Quantiles
from mgreduce.reductions.radix import Histogram, Search

UNKNOWN_OUTPUTS = 1 << 10  # a guess for a chunk's axis of unknown size


@dataclass(frozen=True)
class QuantileTasks(Tasks):
    quantiles: Quantiles = field(kw_only=True)

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return *super().__dask_tokenize__(), self.quantiles.__dask_tokenize__()

    def whole(self, chunk: Any) -> Any:
        """The values for a chunk that has all of its outputs' elements."""
        self.check_version()
        piece = self.piece(chunk)
        self.check_seen(piece.elements)
        quantiles = self.quantiles if piece.hidden is None else self.quantiles.masking()
        return backend.reduce(piece, quantiles, self.settings)

    def count(self, search: Search | None, digit: int, *chunks: Any) -> Histogram:
        self.check_version()
        parts = (self._count(search, digit, chunk) for chunk in chunks)
        return functools.reduce(radix.merged, parts)

    def _count(self, search: Search | None, digit: int, chunk: Any) -> Histogram:
        piece, bits = self.piece(chunk), 8 * self.request.element.itemsize
        first = radix.first_buckets(math.prod(piece.output_shape), bits, digit)
        buckets = first if search is None else search.buckets(digit)
        return backend.count(piece, self.quantiles, buckets, self.settings)

    def narrow(self, search: Search | None, *parts: Histogram) -> Search:
        total = radix.merged(*parts)
        self.check_seen(total.seen)
        return Search.begin(self.quantiles, total) if search is None else search.narrowed(total)

    def values(self, search: Search) -> Any:
        found = search.finish(self.quantiles)
        shape = search.present.shape
        return backend.delivered(found, self.quantiles, shape, search.seen, self.like_gpu)


def quantiles_lazily(
    array: Any,
    axes: Shape,
    quantiles: Quantiles,
    settings: Settings,
    keepdims: bool,
    split_every: Any,
) -> Any:
    elements = math.prod(array.shape[axis] for axis in axes)
    ready_client()
    like_gpu = on_gpu(array._meta)
    tasks = QuantileTasks(
        quantiles.request, axes, settings, elements, like_gpu, quantiles=quantiles
    )
    if _is_cut(array, axes) and _should_join(array, tasks):
        array = _joined(array, tasks)
    if _is_cut(array, axes):
        fan_in = as_number(split_every or fitting_fan_in(8 * radix.MOST_BINS))
        frame = _by_passes(_with_few_outputs(array, tasks), tasks, fan_in)
    else:
        whole = functools.partial(QuantileTasks.whole, tasks)
        frame = for_each_chunk(whole, "mgreduce-chunk", array, (), axes)
    return _result(frame, array._meta, tasks, keepdims)


def _is_cut(array: Any, axes: Shape) -> bool:
    return any(array.numblocks[axis] > 1 for axis in axes)


def _kept_chunks(array: Any, axes: Shape) -> dict[int, tuple[Any, ...]]:
    return {axis: sizes for axis, sizes in enumerate(array.chunks) if axis not in axes}


def _should_join(array: Any, tasks: Tasks) -> bool:
    """A single output is never gathered. Nor is one of unknown size, for which this is False."""
    outputs = math.prod(map(sum, _kept_chunks(array, tasks.axes).values()))
    limit = parse_bytes(dask.config.get("array.chunk-size"))
    return outputs != 1 and 0 not in array.shape and tasks.elements * array.dtype.itemsize <= limit


def _joined(array: Any, tasks: QuantileTasks) -> Any:
    """With each output in one chunk. The other axes are cut finer if the chunks need it."""
    limit = parse_bytes(dask.config.get("array.chunk-size")) // array.dtype.itemsize
    chunks = _cut(array, tasks.axes, int(limit // tasks.elements))
    chunks.update({axis: (array.shape[axis],) for axis in tasks.axes})
    # A peer-to-peer rechunk carries only plain NumPy chunks, of known and nonzero sizes.
    regular = all(size > 0 for sizes in array.chunks for size in sizes)
    plain = regular and not (tasks.like_gpu or tasks.request.masked)
    return tasks.checked(array).rechunk(chunks, method=None if plain else "tasks")


def _with_few_outputs(array: Any, tasks: QuantileTasks) -> Any:
    """So that a chunk's histogram has at most `MOST_BINS`."""
    most = (radix.MOST_BINS >> radix.LEAST_DIGIT) // _buckets_each(tasks.quantiles)
    chunks = _cut(array, tasks.axes, most)
    return array.rechunk(chunks, method="tasks") if chunks else array


def _cut(array: Any, axes: Shape, most: int) -> dict[int, Shape]:
    """New chunks for those kept axes that must be cut, for no chunk to have over `most` outputs."""
    chunks = {}
    for axis, sizes in reversed(_kept_chunks(array, axes).items()):
        if math.isnan(sum(sizes)) or not any(sizes):
            continue
        step = max(min(most, max(sizes)), 1)
        if step < max(sizes):
            cuts = (min(step, size - at) for size in sizes for at in range(0, size, step))
            chunks[axis] = tuple(cuts)
        most //= step
    return chunks


def _buckets_each(quantiles: Quantiles) -> int:
    """The most that one output can have."""
    return max(quantiles.q.size * (1 + quantiles.method.interpolates), 1)


def _digits(array: Any, tasks: QuantileTasks, stored: bool) -> list[int]:
    """The bits that each pass finds. A graph is fixed, so it allows for the most buckets."""
    greatest = (max(sizes) for sizes in _kept_chunks(array, tasks.axes).values())
    outputs = math.prod(UNKNOWN_OUTPUTS if math.isnan(size) else size for size in greatest)
    bits = 8 * array.dtype.itemsize
    bins = backend.most_bins(outputs, tasks.like_gpu and stored, tasks.settings)
    digits = [radix.digit_for(bits, outputs, bins)]
    while tasks.quantiles.q.size and (left := bits - sum(digits)):
        digits.append(radix.digit_for(left, outputs * _buckets_each(tasks.quantiles), bins))
    return digits


def _batches(array: Any, tasks: Tasks) -> dict[Shape, list[list[int]]]:
    """For each block of outputs, the numbers of the chunks that each task counts.

    That is one chunk, unless they are persisted on a cluster and a worker holds several.
    """
    if client := ready_client():
        from mgreduce.graph import batched, placement

        futures = placement.own_futures(array, client)
        if futures and (found := placement.locate(client, futures)):
            layout = batched.lay_out(array.numblocks, tasks, found)
            return {block: [*itertools.chain(*held)] for block, held in layout.items()}
    batches = defaultdict(list)
    for number, index in enumerate(np.ndindex(array.numblocks)):
        block = tuple(0 if axis in tasks.axes else at for axis, at in enumerate(index))
        batches[block].append([number])
    return dict(batches)


def _by_passes(array: Any, tasks: QuantileTasks, fan_in: int) -> Any:
    """A frame with one block of values along the reduced axes."""
    batches = _batches(array, tasks)
    graph = Passes(array, (tasks, fan_in, repr(batches)))
    searches: dict[Shape, TaskRef] = {}
    for number, digit in enumerate(_digits(array, tasks, graph.is_stored), 1):
        chunks = graph.chunks(after=[*searches.values()])
        for block, together in batches.items():
            known = tasks, searches.get(block)
            parts = []
            for batch in together:
                name = f"{'batch' if batch[1:] else 'count'}-{number}"  # see placement.BATCH
                inputs = (chunks[at] for at in batch)
                parts.append(graph.add(name, QuantileTasks.count, *known, digit, *inputs))
            while len(parts) > fan_in:
                groups = (parts[at : at + fan_in] for at in range(0, len(parts), fan_in))
                parts = [graph.add(f"merge-{number}", radix.merged, *few) for few in groups]
            searches[block] = graph.add(f"narrow-{number}", QuantileTasks.narrow, *known, *parts)
    for block, search in searches.items():
        graph.add_result(block, QuantileTasks.values, tasks, search)
    kept = _kept_chunks(array, tasks.axes)
    return graph.frame(tuple(kept.get(axis, (1,)) for axis in range(array.ndim)))


def _result(frame: Any, like: Any, tasks: QuantileTasks, keepdims: bool) -> Any:
    """A Dask array with the axes of `q` first, and chunks of the type that `like` has."""
    q, output = tasks.quantiles.q, tasks.request.outputs[0]
    leading = dict(enumerate(q.shape, frame.ndim))
    indices = (*leading, *(at for at in range(frame.ndim) if keepdims or at not in tasks.axes))
    return da.blockwise(
        functools.partial(_pick, tuple(q.ndim + axis for axis in tasks.axes if keepdims)),
        indices,
        frame,
        tuple(range(frame.ndim)),
        new_axes=leading,
        token=f"mgreduce-{output.stat}",
        concatenate=False,
        meta=result_meta(like, len(indices), output, tasks),
    )


def _pick(restored: Shape, block: Any) -> Any:
    return as_result(next(blocks_in(block)), restored)
