"""The graph of any aggregation: batches, a merge tree, and as many passes as it takes."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import numpy as np
from dask.core import flatten
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from mgreduce.aggregations.contract import Aggregation, Result
from mgreduce.backends.arrays import is_lazy, on_gpu
from mgreduce.execute import rechunk, tasks
from mgreduce.execute.align import aligned
from mgreduce.execute.batches import Batcher
from mgreduce.execute.carries import add_carries
from mgreduce.execute.graph import Graph, Pinned
from mgreduce.execute.layout import Batches, Layout
from mgreduce.execute.own_reads import comes_from_files
from mgreduce.execute.placement import BATCH, ready_client
from mgreduce.execute.slabs import in_slabs, repays
from mgreduce.execute.task_context import end_with_local_computations
from mgreduce.operators.partial import Shape

# States are small and tasks are dear, so merge more at a time than Dask's default of 4.
FAN_IN = 16
# A merge holds all of its inputs, so it takes fewer of them where they are large.
MERGED_BYTES = 128 << 20
# Batches that read on a thread each end together, so their states are all held anyway.
FAN_IN_OF_READS = 4
# States below this size all go straight to the last task; larger ones merge on each worker first.
SMALL_STATE_BYTES = 1 << 20


def lazily(
    aggregation: Aggregation,
    array: Any,
    axes: Shape,
    operands: Mapping[str, Any],
    given: Sequence[Any] | None,
    keepdims: bool,
    split_every: Any,
    unfinished: bool = False,
) -> list[Any]:
    """A Dask array for each result. `operands` are None or broadcast, by their names in errors.

    If `unfinished`, there is one array, of objects: for each region, its states by block.
    """
    client = ready_client()
    is_stored = bool(client and not aggregation.rounds and Graph([array]).futures)
    is_in_slabs = not (client or unfinished) and repays(
        aggregation, array, axes, operands.get("by")
    )
    if is_in_slabs:
        source = in_slabs(aggregation, array, axes[0])
    else:
        source = rechunk.suited(aggregation, array, axes, is_stored, client is not None)
    arrays = [source]
    arrays += [a if a is None else aligned(a, source, name) for name, a in operands.items()]
    inputs = _in_one_chunk(given or ())
    graph = Graph(filter(is_lazy, (*arrays, *inputs)))
    batcher, waits = Batcher(graph, arrays, client, aggregation.rounds), any(map(is_lazy, inputs))
    if batcher.read_bytes:
        end_with_local_computations()
    if given is not None and batcher.is_placed and not waits:  # It has few tasks to be sent to.
        aggregation, given = aggregation.given(*inputs), None
    layout = Layout(aggregation, batcher, source, axes, keepdims)
    plan = _Plan(graph, layout, split_every, waits)
    graph.token = tokenize([getattr(a, "name", a) for a in (*arrays, *inputs)], plan, unfinished)

    if unfinished:
        last, name = plan.states(), f"{layout.prefix('states')}-{graph.token}"
        return [graph.array(name, last, ((1,) * len(last),), np.empty(0, object))]
    if aggregation.scans:
        last = plan.scanned()
    elif given is None:
        last = plan.reduced([])
    else:
        task = Task(None, tasks.given, layout.call, *map(_reference, inputs))
        last = plan.reduced([graph.add("mgreduce-given", task)])
    results = _arrays(graph, layout, last, array)
    if aggregation.scans and source is not array and not is_stored:
        return [rechunk.restored(results[0], array)]
    is_recut = aggregation.prefers_whole and not math.isnan(array.size) and comes_from_files(array)
    if is_in_slabs or is_recut:
        return rechunk.rejoined(aggregation, results, array, axes)
    return results


def derived(function: Callable[..., Any], inputs: Sequence[Any], result: Result, like: Any) -> Any:
    """`function(*inputs)` of small arrays, as one lazy chunk of the kind that `like` has."""
    inputs, resident = _in_one_chunk(inputs), on_gpu(like._meta)
    name = f"mgreduce-{result.name}-{tokenize(function, inputs, resident)}"
    task = Task(None, tasks.derive, function, resident, *map(_reference, inputs))
    chunks = tuple((size,) for size in result.leading)
    return Graph(filter(is_lazy, inputs)).array(name, [task], chunks, meta_of(result, chunks, like))


class _Plan:
    """Adds all tasks but the last of each region, which it returns."""

    def __init__(self, graph: Graph, layout: Layout, split_every: Any, waits: bool) -> None:
        """If it `waits` for a lazy input, that has most likely had a pass of its own."""
        self._graph, self._layout, self._call, self._waits = graph, layout, layout.call, waits
        chosen = split_every or dask.config.get("split_every", None)
        fan_in = math.prod(chosen.values()) if chosen and isinstance(chosen, dict) else chosen
        least = FAN_IN_OF_READS if layout.batcher.read_bytes and layout.call.cores == 1 else 0
        fan_in = fan_in or min(FAN_IN, max(MERGED_BYTES // layout.state_bytes, least))
        if placement := layout.batcher.placement:
            fan_in = min(fan_in, placement.batch_bytes // layout.state_bytes)
        self._fan_in = max(fan_in, 2)

        # A batch that has all of its blocks' chunks makes their passes by itself.
        regions = enumerate(layout.batches if layout.passes > 1 else ())
        self._in_passes = {at for at, batches in regions if not layout.is_complete(batches)}
        inputs = {key: None for chunk in layout.batcher.chunks for key in chunk.inputs}
        is_shared, in_passes = layout.batcher.is_shared_reading, waits or self._in_passes
        needed = in_passes or (layout.batcher.read_bytes and any(map(is_shared, inputs)))
        self._repeated, self._earlier = graph.repeats([*inputs] if needed else [])
        if not in_passes:  # Or Dask would read all of `x` in `x - mean` while it found the mean.
            self._repeated = {key: node for key, node in self._repeated.items() if is_shared(key)}

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return tokenize(self._layout), self._fan_in, len(self._repeated)

    def scanned(self) -> list[Task]:
        layout, last = self._layout, []
        links = add_carries(self._graph, layout)
        for batches in layout.batches:
            blocks = (layout.block_of(chunk) for batch in batches for chunk in batch)
            known = {links[block].key: links[block] for block in blocks if block in links}
            last.append(self._last(batches, [*known.values()], {}, True))
        return last

    def reduced(self, given: list[TaskRef]) -> list[Task]:
        graph, layout = self._graph, self._layout
        known, after = [given] * len(layout.batches), given if self._waits else self._earlier
        for _ in range(layout.passes - 1 if self._in_passes else 0):
            names = graph.again(self._repeated, after)
            for at in sorted(self._in_passes):
                task = self._merged(tasks.finish, layout.batches[at], known[at], names, False)
                known[at] = [graph.add(layout.prefix("narrow"), task)]
            after = [known[at][0] for at in sorted(self._in_passes)]
        names = graph.again(self._repeated, after)
        return [
            self._last(batches, known[at], names, at not in self._in_passes)
            for at, batches in enumerate(layout.batches)
        ]

    def states(self) -> list[Task]:
        names = self._graph.again(self._repeated, self._earlier)
        return [
            self._merged(tasks.hand_over, each, [], names, False) for each in self._layout.batches
        ]

    def _last(self, batches: Batches, known: list[TaskRef], names: Any, finishes: bool) -> Task:
        if len(batches) > 1:
            return self._merged(tasks.deliver_merged, batches, known, names, finishes)
        return self._layout.task(
            batches[0], known, names, finishes=True, function=tasks.deliver_batch
        )

    def _merged(
        self, function: Any, batches: Batches, known: list[TaskRef], names: Any, finishes: bool
    ) -> Task:
        """Add the batches and their merge tree, and return its root."""
        layout, by_owner = self._layout, defaultdict(list)
        for batch in batches:
            by_owner[batch[0].owner].append(
                layout.add(self._graph, batch, known, names, finishes=finishes)
            )
        has_states = not (finishes and layout.is_complete(batches))
        parts: list[TaskRef] = []
        for owner, own in by_owner.items():
            locally = has_states and owner and layout.state_bytes > SMALL_STATE_BYTES
            parts += self._tree(own, 1, known) if locally else own
        parts = self._tree(parts, self._fan_in, known) if has_states else parts
        return Pinned(None, function, self._call, len(parts), *parts, *known)

    def _tree(self, parts: list[TaskRef], at_most: int, known: list[TaskRef]) -> list[TaskRef]:
        def merged(few: list[TaskRef]) -> TaskRef:
            task = Pinned(None, tasks.merge, self._call, len(few), *few, *known)
            return self._graph.add(self._layout.prefix("merge"), task) if few[1:] else few[0]

        while len(parts) > at_most:
            parts = [
                merged(parts[at : at + self._fan_in]) for at in range(0, len(parts), self._fan_in)
            ]
        return parts


def _arrays(graph: Graph, layout: Layout, last: list[Task], like: Any) -> list[Any]:
    """With one result, the last tasks are its chunks; several each pick their own from them."""
    results, placed = layout.call.aggregation.results, layout.batcher.is_placed
    alone = all(task.func is tasks.deliver_batch for task in last)
    prefix = (BATCH if placed else "mgreduce-chunk") if alone else layout.prefix("merge")
    shared = [graph.add(prefix, task) for task in last if results[1:]]
    graph.share()
    arrays = []
    for at, result in enumerate(results):
        chunks = layout.regions.chunks(layout.call, result)
        name = f"{prefix if placed and not shared else f'mgreduce-{result.name}'}-{graph.token}"
        own = [Task(None, operator.getitem, each, at) for each in shared] or last
        arrays.append(graph.array(name, own, chunks, meta_of(result, chunks, like)))
    return arrays


def meta_of(result: Result, chunks: Any, like: Any) -> Any:
    if on_gpu(like._meta):
        return np.zeros_like(like._meta, dtype=result.dtype, shape=(0,) * len(chunks))
    return (np.ma if result.masked else np).zeros((0,) * len(chunks), result.dtype)


def _in_one_chunk(inputs: Sequence[Any]) -> list[Any]:
    return [a.rechunk(-1) if is_lazy(a) and math.prod(a.numblocks) > 1 else a for a in inputs]


def _reference(value: Any) -> Any:
    return TaskRef(*flatten(value.__dask_keys__())) if is_lazy(value) else value
