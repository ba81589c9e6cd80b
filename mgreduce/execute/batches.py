"""The batcher: which chunks one task takes.

Dask spends about a millisecond on a task, in which a GPU reads gigabytes. So each worker takes the
persisted chunks that it holds in one task or a few. A batch depends on its chunks in the ordinary
way, and Dask runs a task where its inputs are. If they have moved or been lost since the plan was
made, it is slower but not wrong. Chunks of files are shared out evenly, and read by their batches.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.core import flatten
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef

from mgreduce.backends.arrays import on_gpu
from mgreduce.execute.graph import Graph
from mgreduce.execute.placement import Placement, locate
from mgreduce.execute.reads import as_unread, is_read, reads_files, size_of
from mgreduce.execute.steps import MOST_DEPTH, Steps, as_step, steps_for

# A worker's chunks are shared among its threads only if each thread gets this much.
LEAST_BYTES_FOR_A_THREAD = 8 << 20
# A chunk belongs with its persisted inputs only if it is at most this many times their size, and
# if those that must come from other workers are at most this many times its own.
MOST_GROWTH = 8
# No step is taken on top of one with more inputs, as the stages of a rechunk would all be held.
MOST_INPUTS = 8
# An input that is not persisted must serve this many chunks, or all of a few, as a mean does.
LEAST_USES = 8
# A read, or a step beside reads, that serves more chunks than this is made once, by its own task.
MOST_READINGS = 4
# For each of its cores, a batch reads at most this much, or this many times its state. A lost
# worker then loses little, and progress shows.
READ_BYTES, READ_STATES = 256 << 20, 16
# States wait for their merge, so a thread makes two, or as many as fit in this.
WAITING_BYTES = 128 << 20
# What it may hold, for each core, of other inputs.
HELD_BYTES = 128 << 20

Keys = tuple[Any, ...]


class Chunk(NamedTuple):
    number: int  # in C order
    keys: Keys  # of its values and its operands, or None for those that it lacks
    owner: str | None  # None unless it is made of chunks that a worker holds
    inputs: dict[Any, int]  # the keys that its task needs, and about their bytes
    work: int  # the greatest of those, or what it reads
    reads: bool = False  # whether its task reads it from files


class Batcher:
    """The chunks of an array with its aligned operands, and how they are made."""

    def __init__(self, graph: Graph, arrays: Sequence[Any], client: Any, rounds: bool) -> None:
        """If merges round, the batches are the same wherever they run."""
        array, self._rounds, self._itemsize = arrays[0], rounds, arrays[0].dtype.itemsize
        self._graph, self._steps = graph, Steps()
        self._needs: dict[Any, frozenset[Any]] = {}
        self._shared: dict[Any, frozenset[Any]] = {}  # steps that are left to Dask, and their needs
        self.placement: Placement | None = None

        every = list(zip(*(keys_beside(array, each) for each in arrays), strict=True))
        needs: list[Any] = [()] * len(every)
        bare = self.is_bare = all(each is None for each in arrays[1:])  # the usual, quick case
        futures = graph.futures if client and not rounds else {}
        has_files = any(reads_files(each) for each in arrays if each is not None)
        # Dask's elementwise steps lose the empty chunks beside the one element of an axis.
        if any(sum(sizes) == 1 < len(sizes) for sizes in array.chunks):
            futures, has_files = {}, False
        if futures or has_files:
            needs = [k[:1] if bare and k[0] in futures else self._inputs_of(k) for k in every]
        if has_files and self._leave_shared_steps(every):
            needs = list(map(self._inputs_of, every))
        self._uses = Counter(itertools.chain.from_iterable(needs))
        self._least_uses = min(LEAST_USES, max(len(every), 2))
        stored, resident = [key for key in futures if key in self._uses], on_gpu(array._meta)
        if client and not rounds and (stored or not resident):
            self.placement = locate(client, stored, resident)
        sizes = map(math.prod, itertools.product(*array.chunks))
        nbytes = (0 if math.isnan(size) else int(size) * self._itemsize for size in sizes)
        self.chunks = list(map(self._chunk, itertools.count(), every, needs, nbytes))
        self.owners = Counter(chunk.owner for chunk in self.chunks)
        self._held: Counter[str | None] = Counter()
        for chunk in self.chunks:
            self._held[chunk.owner] += chunk.work
        self.read_bytes = sum(chunk.work for chunk in self.chunks if chunk.reads)

    @functools.cached_property
    def cores(self) -> int:
        """Those of a task on a GPU worker: no more than there is memory for a chunk each."""
        if self.placement is None or self.placement.cores == 1:
            return 1
        largest = max(chunk.work for chunk in self.chunks)
        return max(min(self.placement.cores, self.placement.batch_bytes // max(largest, 1)), 1)

    def read_share(self, thick_bytes: int) -> int:
        """The bytes for a batch that reads, so that every thread has as many batches."""
        threads = sum(self.placement.threads.values()) if self.placement else local_threads()
        most = self.cores * max(READ_BYTES, READ_STATES * thick_bytes)
        each = math.ceil(self.read_bytes / (threads * most))
        if thick_bytes:
            each = min(each, max(WAITING_BYTES // thick_bytes, 2))
        least = max(self.cores * LEAST_BYTES_FOR_A_THREAD, thick_bytes)
        return max(math.ceil(self.read_bytes / max(threads * each, 1)), least)

    @property
    def is_placed(self) -> bool:
        """Whether workers hold what some of the chunks are made of."""
        return any(self.owners)

    def batches(self, chunks: Sequence[Chunk], thick_bytes: int) -> Iterator[list[Chunk]]:
        """Chunks of one owner go together, as do those of files. Others do until they are thick."""
        by_owner: dict[tuple[str | None, bool], list[Chunk]] = defaultdict(list)
        for chunk in chunks:
            by_owner[chunk.owner, chunk.reads].append(chunk)
        for (owner, reads), own in by_owner.items():
            # Chunks of unknown size count as no work, so they would never be enough.
            enough, most = thick_bytes * any(chunk.work for chunk in own), math.inf
            if owner and self.placement:
                share = self._held[owner] // self.placement.threads[owner]
                enough = max(share, LEAST_BYTES_FOR_A_THREAD, thick_bytes)
                most = self.placement.batch_bytes
            elif reads and not self._rounds:
                enough, most = self.read_share(thick_bytes), self.cores * HELD_BYTES
                most = min(most, self.placement.batch_bytes) if self.placement else most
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

    def is_shared_reading(self, key: Any) -> bool:
        """Whether it is a read, or one of Dask's own steps on reads, that no batch makes itself."""
        reads = (each for each in self._shared.get(key, [key]) if is_read(each))
        return key not in self._steps and any(each not in self._graph.futures for each in reads)

    def reference(self, key: Any) -> TaskRef:
        """A future stands for itself, which also keeps its chunk alive."""
        return self._graph.futures.get(key) or TaskRef(key)

    def steps(self, batch: Sequence[Chunk]) -> Steps:
        """Those that make these chunks from their inputs."""
        made = (chunk for chunk in batch if chunk.owner or chunk.reads)
        return steps_for(self._steps, (k for c in made for k in c.keys)) if self._steps else {}

    def _chunk(self, number: int, keys: Keys, needs: Keys, nbytes: int) -> Chunk:
        if self.placement:
            owners, sizes, _, most, _ = self.placement
            if len(needs) == 1 and (owner := owners.get(keys[0])):
                return Chunk(number, keys, owner, {keys[0]: sizes[keys[0]]}, sizes[keys[0]])
            held = sorted(filter(owners.get, needs), key=sizes.__getitem__, reverse=True)
            # An input that is made for this chunk alone would be held until the batch ran.
            made = (key for key in needs if key not in self._graph.futures)
            if any(self._uses[key] < self._least_uses for key in made):
                held = []
            if held and (total := sum(map(sizes.__getitem__, held))) * MOST_GROWTH >= nbytes:
                owner, guess = owners[held[0]], max(nbytes, sizes[held[0]])
                moved = sum(sizes[key] for key in held if owners[key] != owner)
                if moved <= MOST_GROWTH * guess and (len(held) == 1 or total <= most):
                    inputs = {key: sizes.get(key) or guess for key in needs}
                    return Chunk(number, keys, owner, inputs, max(inputs.values()))
        own = list(filter(self._is_own_read, needs))
        if own or any(map(self.is_shared_reading, needs)):
            known = self.placement.sizes if self.placement else {}
            others = (key for key in needs if key not in own)
            inputs = {key: known.get(key) or self._guess(key, nbytes) for key in others}
            inputs |= {reader: 0 for key in own for reader in self._steps[key].dependencies}
            return Chunk(number, keys, None, inputs, nbytes, True)
        return Chunk(number, keys, None, {key: nbytes for key in keys if key}, nbytes)

    def _guess(self, key: Any, nbytes: int) -> int:
        """An input's bytes. One from a file may have been cut into many chunks."""
        reads = filter(is_read, self._shared.get(key, [key]))
        return max([nbytes, *(self._itemsize * size_of(self._graph.movable(k)) for k in reads)])

    def _leave_shared_steps(self, every: Sequence[Keys]) -> bool:
        """Returns whether there are any. The chunks must then be traced again."""
        uses = Counter(key for keys in every for key in steps_for(self._steps, keys))
        self._shared = {key: self._needs[key] for key, n in uses.items() if n > MOST_READINGS}
        if self._shared:
            self._steps, self._needs = {}, {key: frozenset([key]) for key in self._shared}
        return bool(self._shared)

    def _is_own_read(self, key: Any) -> bool:
        """Whether a batch makes this read itself. If so, it is now among the steps."""
        is_new = is_read(key) and self._uses[key] <= MOST_READINGS and key not in self._steps
        if is_new and (step := as_unread(key, self._graph.movable(key))):
            self._steps[key] = step
        return key in self._steps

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


def local_threads() -> int:
    """Those of Dask's own scheduler."""
    return dask.config.get("num_workers", None) or CPU_COUNT


def keys_beside(array: Any, operand: Any) -> Iterator[Any]:
    """The operand's key for each of the array's chunks, in C order."""
    if operand is None:
        return itertools.repeat(None, math.prod(array.numblocks))
    keys = np.fromiter(flatten(operand.__dask_keys__()), object)
    return np.broadcast_to(keys.reshape(operand.numblocks), array.numblocks).flat
