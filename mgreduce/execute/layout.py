"""One call's chunks, laid out as blocks, regions and batches."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, product
from typing import Any

from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from mgreduce.aggregations.contract import Aggregation
from mgreduce.backends.arrays import on_gpu
from mgreduce.execute import rechunk
from mgreduce.execute.batch_task import run_batch
from mgreduce.execute.batches import Batcher, Chunk, local_threads
from mgreduce.execute.device_choice import is_faster_on_gpu, is_read_in_place, may_choose_gpu
from mgreduce.execute.graph import Graph, Pinned
from mgreduce.execute.orders import Batch, Block, Call, Member
from mgreduce.execute.placement import BATCH, GATHER
from mgreduce.execute.regions import Regions, blocks_for_a_region
from mgreduce.operators.partial import Shape

Batches = list[list[Chunk]]


class Layout:
    """For a scan, each chunk is a block of its own."""

    def __init__(
        self, aggregation: Aggregation, batcher: Batcher, array: Any, axes: Shape, keepdims: bool
    ) -> None:
        self.batcher = batcher
        resident, outputs = on_gpu(array._meta), rechunk.outputs_of(array, axes)
        aggregation, self.passes = aggregation.planned(outputs, resident and batcher.is_placed)
        self.state_bytes = max(aggregation.row_bytes * aggregation.rows_each * outputs, 1)
        spans, extent = _spans([array.chunks[axis] for axis in axes])
        elements = math.prod(array.shape[axis] for axis in axes)
        thick = rechunk.thick_bytes(aggregation, outputs)
        task_shape = array.shape if batcher.is_placed else map(max, array.chunks)  # about
        cores, nbytes = batcher.cores, math.prod(task_shape) * array.dtype.itemsize
        sends = is_faster_on_gpu(aggregation, nbytes, outputs, batcher.is_bare)
        if batcher.read_bytes:
            sends = may_choose_gpu(aggregation)
        elif sends and all(array.numblocks[axis] == 1 for axis in axes):
            sends = not is_read_in_place(aggregation, array.ndim, axes)
        form = array.ndim, axes, extent, elements, resident, keepdims
        is_one_block = all(n == 1 or axis in axes for axis, n in enumerate(array.numblocks))
        last_threads = local_threads() if is_one_block else 1
        self.call = Call(aggregation, *form, thick, cores, sends, last_threads)

        self._spanned = () if aggregation.scans else axes
        counts, along = list(enumerate(array.numblocks)), dict(zip(axes, spans, strict=True))
        # Each chunk's block and spans, by its number.
        self._blocks = [*product(*([0] * n if a in self._spanned else range(n) for a, n in counts))]
        self._spans = [*product(*(along.get(axis, [None] * n) for axis, n in counts))]
        self.chunks: dict[Block, list[Chunk]] = defaultdict(list)
        for chunk, block in zip(batcher.chunks, self._blocks, strict=True):
            self.chunks[block].append(chunk)
        self.regions = Regions(array.chunks, self._spanned, self._region_size(array))
        self.batches: list[Batches] = [  # those of each region
            list(batcher.batches([c for block in blocks for c in self.chunks[block]], thick))
            for blocks in self.regions.blocks()
        ]

    def block_of(self, chunk: Chunk) -> Block:
        return self._blocks[chunk.number]

    def is_complete(self, batches: Batches) -> bool:
        """Whether each of their blocks lies in one batch."""
        counts = Counter(block for batch in batches for block in set(map(self.block_of, batch)))
        return max(counts.values()) == 1

    def prefix(self, stage: str) -> str:
        """For the name of a task after the batches."""
        return GATHER if self.batcher.is_placed else f"mgreduce-{stage}"

    def task(
        self,
        chunks: Sequence[Chunk],
        known: Sequence[TaskRef],
        names: Mapping[Any, Any],
        *,
        finishes: bool,
        function: Any = run_batch,
    ) -> Task:
        """A batch's. `names` has new keys for inputs that are made again."""
        blocks: dict[Block, list[Member]] = {}
        for chunk in chunks:
            spans = tuple(filter(None, self._spans[chunk.number]))
            blocks.setdefault(self.block_of(chunk), []).append((chunk.keys, spans))
        whole = [block for block, own in blocks.items() if len(own) == len(self.chunks[block])]
        inputs = tuple({key: None for chunk in chunks for key in chunk.inputs})
        batch = Batch(blocks, frozenset(whole * finishes), self.batcher.steps(chunks), inputs)
        refs = (self.batcher.reference(names.get(key, key)) for key in inputs)
        is_result = chunks[0].reads and batch.complete and not self.call.aggregation.scans
        kind = Pinned if chunks[0].owner or is_result else Task
        return kind(None, function, self.call, batch, *refs, *known)

    def add(
        self, graph: Graph, chunks: Sequence[Chunk], *arguments: Any, finishes: bool
    ) -> TaskRef:
        """Add a batch's `task` to the graph."""
        prefix = BATCH if chunks[0].owner else "mgreduce-partial"
        return graph.add(prefix, self.task(chunks, *arguments, finishes=finishes))

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        """Persisting an array keeps its name, but changes the batches and their inputs."""
        regions = self.batches if self.batcher.is_placed or self.batcher.read_bytes else ()
        return tokenize(self.call), repr(
            [[(b[0].owner, [c.number for c in b], [*b[0].inputs]) for b in own] for own in regions]
        )

    def _region_size(self, array: Any) -> int:
        owners, results = self.batcher.owners, self.call.aggregation.results
        # Chunks of files gain from a shared task only if it has the threads to read ahead.
        reads = self.call.cores > 1 and all(chunk.reads for chunk in self.batcher.chunks)
        if None in owners and not reads:
            return 1
        kept = (max(sizes) for axis, sizes in enumerate(array.chunks) if axis not in self._spanned)
        each = sum(r.dtype.itemsize * math.prod(r.leading + r.in_place) for r in results)
        states = self.state_bytes * (len(self.chunks) < len(self.batcher.chunks))
        most = blocks_for_a_region(math.prod(kept) * each, states, len(owners))
        if reads:  # A region is then about one batch.
            share = self.batcher.read_share(self.call.thick_bytes)
            return min(most, math.ceil(share * len(self.chunks) / max(self.batcher.read_bytes, 1)))
        return most


def _spans(chunks: list[tuple[Any, ...]]) -> tuple[list[list[tuple[int, Any, int]]], Shape]:
    """Each chunk's spans, as in `Member`, along each of these axes, and the axes' extent.

    Chunks of unknown size share the room that a position's 63 bits leave.
    """
    unknown = [math.isnan(sum(sizes)) for sizes in chunks]
    known = math.prod(len(s) if nan else sum(s) for s, nan in zip(chunks, unknown, strict=True))
    most = 1 << max(62 - known.bit_length(), 0) // max(sum(unknown), 1)
    rooms = [[most if math.isnan(size) else size for size in sizes] for sizes in chunks]
    spans = [
        list(zip(accumulate(room, initial=0), sizes, room, strict=False))
        for sizes, room in zip(chunks, rooms, strict=True)
    ]
    return spans, tuple(map(sum, rooms))
