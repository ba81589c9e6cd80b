"""The batcher: which chunks one task takes.

Dask spends about a millisecond on a task, in which a GPU reads gigabytes. So each worker takes the
persisted chunks that it holds in one task or a few. A batch depends on its chunks in the ordinary
way, and Dask runs a task where its inputs are. If they have moved or been lost since the plan was
made, it is slower but not wrong.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.core import flatten
from dask.task_spec import TaskRef

from mgreduce.backends.arrays import on_gpu
from mgreduce.execute.graph import Graph
from mgreduce.execute.placement import Placement, locate
from mgreduce.execute.steps import MOST_DEPTH, Steps, as_step

# A worker's chunks are shared among its threads only if each thread gets this much.
LEAST_BYTES_FOR_A_THREAD = 8 << 20
# A chunk belongs with its persisted inputs only if it is at most this many times their size, and
# if those that must come from other workers are at most this many times its own.
MOST_GROWTH = 8
# No step is taken on top of one with more inputs, as the stages of a rechunk would all be held.
MOST_INPUTS = 8
# An input that is not persisted must serve this many chunks, as a mean does.
LEAST_USES = 8

Keys = tuple[Any, ...]


class Chunk(NamedTuple):
    number: int  # in C order
    keys: Keys  # of its values and its operands, or None for those that it lacks
    owner: str | None  # None unless it is made of chunks that a worker holds
    inputs: dict[Any, int]  # the keys that its task needs, and about their bytes
    work: int  # the greatest of those


class Batcher:
    """The chunks of an array with its aligned operands, and how they are made."""

    def __init__(self, graph: Graph, arrays: Sequence[Any], client: Any) -> None:
        array = arrays[0]
        self._graph, self._steps = graph, Steps()
        self._needs: dict[Any, frozenset[Any]] = {}
        self.placement: Placement | None = None

        every = list(zip(*(_keys_beside(array, each) for each in arrays), strict=True))
        needs: list[Any] = [()] * len(every)
        if client and (futures := graph.futures):
            bare = all(each is None for each in arrays[1:])  # the usual case, and so the quick one
            needs = [k[:1] if bare and k[0] in futures else self._inputs_of(k) for k in every]
            self._uses = Counter(itertools.chain.from_iterable(needs))
            if stored := [key for key in futures if key in self._uses]:
                self.placement = locate(client, stored, on_gpu(array._meta))
        sizes, itemsize = map(math.prod, itertools.product(*array.chunks)), array.dtype.itemsize
        nbytes = (0 if math.isnan(size) else int(size) * itemsize for size in sizes)
        self.chunks = list(map(self._chunk, itertools.count(), every, needs, nbytes))
        self.owners = Counter(chunk.owner for chunk in self.chunks)
        self._held: Counter[str | None] = Counter()
        for chunk in self.chunks:
            self._held[chunk.owner] += chunk.work

    @property
    def is_placed(self) -> bool:
        """Whether workers hold what some of the chunks are made of."""
        return any(self.owners)

    def batches(self, chunks: Sequence[Chunk], thick_bytes: int) -> Iterator[list[Chunk]]:
        """Chunks of one owner go together. Others do only until they have `thick_bytes`."""
        by_owner: dict[str | None, list[Chunk]] = defaultdict(list)
        for chunk in chunks:
            by_owner[chunk.owner].append(chunk)
        for owner, own in by_owner.items():
            # Chunks of unknown size count as no work, so they would never be enough.
            enough, most = thick_bytes * any(chunk.work for chunk in own), math.inf
            if owner and self.placement:
                share = self._held[owner] // self.placement.threads[owner]
                enough = max(share, LEAST_BYTES_FOR_A_THREAD, thick_bytes)
                most = self.placement.batch_bytes
            batch: list[Chunk] = []
            taken, work, size = set[Any](), 0, 0
            for chunk in own:
                more = sum(nbytes for key, nbytes in chunk.inputs.items() if key not in taken)
                if batch and (work >= enough or size + more > most):
                    yield batch
                    batch, taken, work, size = [], set(), 0, 0
                    more = sum(chunk.inputs.values())
                batch.append(chunk)
                taken.update(chunk.inputs)
                work, size = work + chunk.work, size + more
            yield batch

    def reference(self, key: Any) -> TaskRef:
        """A future stands for itself, which also keeps its chunk alive."""
        return self._graph.futures.get(key) or TaskRef(key)

    def steps(self, batch: Sequence[Chunk]) -> Steps:
        """Those that make these chunks from their inputs."""
        if not self._steps:
            return {}
        found: Steps = {}
        waiting = [key for chunk in batch if chunk.owner for key in chunk.keys]
        while waiting:
            if (key := waiting.pop()) in self._steps and key not in found:
                found[key] = self._steps[key]
                waiting += found[key].dependencies
        return found

    def _chunk(self, number: int, keys: Keys, needs: Keys, nbytes: int) -> Chunk:
        if self.placement:
            owners, sizes, _, most = self.placement
            if len(needs) == 1 and (owner := owners.get(keys[0])):
                return Chunk(number, keys, owner, {keys[0]: sizes[keys[0]]}, sizes[keys[0]])
            held = sorted(filter(owners.get, needs), key=sizes.__getitem__, reverse=True)
            # An input that is made for this chunk alone would be held until the batch ran.
            if any(self._uses[key] < LEAST_USES for key in needs if key not in self._graph.futures):
                held = []
            if held and (total := sum(map(sizes.__getitem__, held))) * MOST_GROWTH >= nbytes:
                owner, guess = owners[held[0]], max(nbytes, sizes[held[0]])
                moved = sum(sizes[key] for key in held if owners[key] != owner)
                if moved <= MOST_GROWTH * guess and (len(held) == 1 or total <= most):
                    inputs = {key: sizes.get(key) or guess for key in needs}
                    return Chunk(number, keys, owner, inputs, max(inputs.values()))
        return Chunk(number, keys, None, {key: nbytes for key in keys if key}, nbytes)

    def _inputs_of(self, keys: Keys) -> Keys:
        return tuple(sorted({key for each in keys if each for key in self._trace(each)}, key=str))

    def _trace(self, key: Any, depth: int = 0) -> frozenset[Any]:
        """The keys from which Dask's own steps make this one."""
        if key not in self._needs:
            value = self._graph.movable(key) if depth < MOST_DEPTH else None
            step = None if value is None else as_step(key, value, self._graph.source)
            needs = [self._trace(each, depth + 1) for each in getattr(step, "dependencies", ())]
            if step is None or any(len(each) > MOST_INPUTS for each in needs):
                self._needs[key] = frozenset([key])
            else:
                self._steps[key], self._needs[key] = step, frozenset().union(*needs)
        return self._needs[key]


def _keys_beside(array: Any, operand: Any) -> Iterator[Any]:
    """The operand's key for each of the array's chunks, in C order."""
    if operand is None:
        return itertools.repeat(None, math.prod(array.numblocks))
    keys = np.fromiter(flatten(operand.__dask_keys__()), object)
    return np.broadcast_to(keys.reshape(operand.numblocks), array.numblocks).flat
