"""Data for clusters and files, made where it is needed."""

import functools
import itertools
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, wait

from mgreduce.bench.answers import is_nearest
from mgreduce.bench.machine import namespace
from mgreduce.clusters.host import on_host

PERIOD = 10_007  # A prime, so that no chunk or tile lines up with it.


@dataclass(frozen=True)
class Readings:
    """Random float32 values that repeat, so the true answer is cheap to find at any size."""

    nbytes: int
    on_gpu: bool

    @property
    def size(self) -> int:
        return self.nbytes // 4

    def array(self, chunks: int) -> da.Array:
        """The same values for any number of chunks, made on the workers."""
        return da.arange(chunks, chunks=1).map_blocks(
            functools.partial(self._chunk, chunks),
            chunks=self._sizes(chunks),
            meta=self._namespace().empty(0, np.float32),
        )

    def dealt(self, chunks: int, client: Client, workers: Sequence[str]) -> da.Array:
        """Persisted, with the chunks dealt to these workers in turn."""
        name, make = f"readings-{uuid.uuid4().hex}", functools.partial(self._chunk, chunks)
        futures = {
            (name, index): client.submit(make, [index], key=(name, index), workers=[worker])
            for index, worker in zip(range(chunks), itertools.cycle(workers))
        }
        wait(list(futures.values()))
        meta = self._namespace().empty(0, np.float32)
        return da.Array(futures, name, self._sizes(chunks), meta=meta)

    def check(self, found: Mapping[str, Any]) -> None:
        for stat, value in found.items():
            if not self.is_right(stat, value):
                raise ArithmeticError(f"{stat} of {self.size} values gave {value}, which is wrong")

    def is_right(self, stat: str, value: Any) -> bool:
        """Whether `value` is the true statistic, rounded once."""
        true = _true_stats(self.size)[stat]
        return is_nearest(np.float32(on_host(value)), true, squared=stat == "std")

    def _sizes(self, chunks: int) -> tuple[tuple[int, ...]]:
        edges = [self.size * index // chunks for index in range(chunks + 1)]
        return (tuple(np.diff(edges).tolist()),)

    def _chunk(self, chunks: int, index: Sequence[int]) -> Any:
        start, stop = (self.size * (int(index[0]) + end) // chunks for end in (0, 1))
        xp = self._namespace()
        return xp.resize(xp.asarray(np.roll(_period(), -start)), stop - start)

    def _namespace(self) -> Any:
        return namespace("cuda" if self.on_gpu else "cpu")


@functools.cache
def _period() -> np.ndarray:
    """Like anomalies: the values nearly cancel, which is where float sums lose their digits."""
    values = np.random.default_rng(0).normal(0, 100, PERIOD)
    return (values - values.mean() + 0.001).astype(np.float32)


@functools.cache
def _true_stats(size: int) -> dict[str, Fraction]:
    """For "std", its square."""
    values = [Fraction(value) for value in _period()[:size].tolist()]
    repeats, rest = divmod(size, PERIOD)
    total, squares = (
        repeats * sum(terms, Fraction()) + sum(terms[:rest], Fraction())
        for terms in (values, [value * value for value in values])
    )
    mean = total / size
    variance = squares / size - mean**2
    return {"sum": total, "mean": mean, "std": variance, "min": min(values), "max": max(values)}
