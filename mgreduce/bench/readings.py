"""Data for clusters and files, made where it is needed."""

import functools
import itertools
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, wait

from mgreduce.backends.arrays import on_host, to_host
from mgreduce.backends.cuda import probe
from mgreduce.bench.answers import is_nearest
from mgreduce.bench.machine import namespace

PERIOD = 10_007  # A prime, so that no chunk or tile lines up with it.


@dataclass(frozen=True)
class Readings:
    """Random float32 values that repeat, so the true answer is cheap to find at any size."""

    nbytes: int
    on_gpu: bool
    grid: tuple[int, ...] = ()  # the lengths of the axes after the first, which are not split

    @property
    def size(self) -> int:
        return self.nbytes // 4

    @property
    def is_disguised(self) -> bool:
        """Whether the chunks are CuPy's, but declared as NumPy's for a client with no GPU.

        Dask computes on an empty array of the declared kind as it builds a graph.
        """
        return self.on_gpu and not probe.gpu_available()

    def array(self, chunks: int) -> da.Array:
        """The same values for any number of chunks, made on the workers."""
        return da.arange(chunks, chunks=1).map_blocks(
            functools.partial(self._chunk, chunks),
            chunks=self._sizes(chunks),
            new_axis=list(range(1, 1 + len(self.grid))) or None,
            meta=self._meta(1 + len(self.grid)),
        )

    def dealt(self, chunks: int, client: Client, workers: Sequence[str]) -> da.Array:
        """Persisted, with the chunks dealt to these workers in turn."""
        name, make = f"readings-{uuid.uuid4().hex}", functools.partial(self._chunk, chunks)
        keys = [(name, index, *(0 for _ in self.grid)) for index in range(chunks)]
        futures = {
            key: client.submit(make, key[1], key=key, workers=[worker])
            for key, worker in zip(keys, itertools.cycle(workers))
        }
        wait(list(futures.values()))
        return da.Array(futures, name, self._sizes(chunks), meta=self._meta(1 + len(self.grid)))

    def on_workers(self, values: np.ndarray) -> da.Array:
        """A small float32 array, persisted as the same kind of chunk."""
        return (
            da.from_array(values, -1)
            .map_blocks(self._placed, meta=self._meta(values.ndim))
            .persist()
        )

    def receivable(self, result: da.Array) -> da.Array:
        """dask.array's result, in chunks that this client can take. Ours are as declared."""
        return result.map_blocks(to_host, meta=result._meta) if self.is_disguised else result

    def check(self, found: Mapping[str, Any]) -> None:
        for stat, value in found.items():
            if not self.is_right(stat, value):
                raise ArithmeticError(f"{stat} of {self.size} values gave {value}, which is wrong")

    def is_right(self, stat: str, value: Any) -> bool:
        """Whether `value` is the true statistic, rounded once."""
        true = _true_stats(self.size)[stat]
        return is_nearest(np.float32(on_host(value)), true, squared=stat == "std")

    def _sizes(self, chunks: int) -> tuple[tuple[int, ...], ...]:
        edges = [self._edge(index, chunks) for index in range(chunks + 1)]
        return (tuple(np.diff(edges).tolist()), *((length,) for length in self.grid))

    def _edge(self, index: int, chunks: int) -> int:
        """Where a chunk starts along the first axis."""
        return self.size // math.prod(self.grid) * index // chunks

    def _chunk(self, chunks: int, index: Any) -> Any:
        start, stop = (self._edge(int(np.ravel(index)[0]) + end, chunks) for end in (0, 1))
        cells = math.prod(self.grid)
        values = self._placed(np.roll(period(), -start * cells))
        return (
            self._namespace()
            .resize(values, (stop - start) * cells)
            .reshape(stop - start, *self.grid)
        )

    def _placed(self, values: np.ndarray) -> Any:
        return self._namespace().asarray(values)

    def _meta(self, ndim: int) -> Any:
        return (np if self.is_disguised else self._namespace()).empty((0,) * ndim, np.float32)

    def _namespace(self) -> Any:
        return namespace("cuda" if self.on_gpu else "cpu")


@functools.cache
def period() -> np.ndarray:
    """Like anomalies: the values nearly cancel, which is where float sums lose their digits."""
    values = np.random.default_rng(0).normal(0, 100, PERIOD)
    return (values - values.mean() + 0.001).astype(np.float32)


@functools.cache
def _true_stats(size: int) -> dict[str, Fraction]:
    """For "std", its square."""
    values = [Fraction(value) for value in period()[:size].tolist()]
    repeats, rest = divmod(size, PERIOD)
    total, squares = (
        repeats * sum(terms, Fraction()) + sum(terms[:rest], Fraction())
        for terms in (values, [value * value for value in values])
    )
    mean = total / size
    variance = squares / size - mean**2
    return {"sum": total, "mean": mean, "std": variance, "min": min(values), "max": max(values)}
