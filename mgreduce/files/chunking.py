"""How an array in a file is cut into Dask's chunks."""

import contextlib
import dataclasses
import math
from typing import Any

import dask
from dask.utils import parse_bytes

MAX_CHUNKS = 1_000_000
_MANY_CHUNKS = 10_000
_MIN_RUN = 1 << 20  # Bytes that lie together in the file; shorter reads waste the disk.
_MAX_OUTPUTS = 1 << 20  # For one chunk: a partial is far larger than the element it yields.


@dataclasses.dataclass(frozen=True)
class Chunking:
    """`chunks` is a size such as "64MiB", or lengths as Dask takes them, also by dimension name."""

    chunks: Any = None
    reduced: frozenset[str] = frozenset()  # The dimensions to be reduced, if not all.

    @property
    def is_size(self) -> bool:
        return self.chunks is None or isinstance(self.chunks, str)

    @property
    def given_bytes(self) -> int | None:
        if not isinstance(self.chunks, str) or self.chunks == "auto":
            return None
        with contextlib.suppress(ValueError, OverflowError):
            if (size := parse_bytes(self.chunks)) > 0:
                return size
        raise ValueError(f"chunks must be a positive size such as '128MiB', not {self.chunks!r}")

    @property
    def nbytes(self) -> int:
        return self.given_bytes or parse_bytes(dask.config.get("array.chunk-size"))

    def lengths(self, dims: tuple[str, ...]) -> Any:
        """The lengths that the user gave, with axis numbers in place of names."""
        if not isinstance(self.chunks, dict):
            return self.chunks
        for key in self.chunks:
            if isinstance(key, str) and key not in dims:
                raise ValueError(f"chunks names {key!r}, but the dimensions are {', '.join(dims)}")
        return {dims.index(k) if isinstance(k, str) else k: n for k, n in self.chunks.items()}


@dataclasses.dataclass(frozen=True)
class Storage:
    """How the file holds an array."""

    itemsize: int  # Bytes that are read for each element.
    block: tuple[int, ...] | None = None  # The file's own chunks, each read whole or not at all.
    fortran: bool = False
    best_bytes: int | None = None  # For a chunk, if the reader is slower at the usual size.


def plan(
    chunking: Chunking, dims: tuple[str, ...], shape: tuple[int, ...], storage: Storage
) -> tuple[int, ...]:
    """A chunk's shape: whole blocks of the file, as many as fit the size asked for.

    It grows along the file's order until reads are long, and then along the reduced dimensions,
    so that few partials are made for each output.
    """
    block, itemsize = storage.block or (1,) * len(shape), max(1, storage.itemsize)
    chunk = [max(1, min(length, step)) for length, step in zip(shape, block, strict=True)]
    fastest_first = list(range(len(shape)))[:: 1 if storage.fortran else -1]
    reduced = [axis for axis in fastest_first if dims[axis] in chunking.reduced]
    budget = chunking.nbytes // itemsize
    if storage.best_bytes and not reduced and not chunking.given_bytes:
        budget = min(budget, max(storage.best_bytes // itemsize, math.prod(shape) // _MANY_CHUNKS))
    if reduced:
        _grow(chunk, shape, fastest_first, min(budget, _MIN_RUN // itemsize))
        _grow(chunk, shape, reduced, budget)
        budget = min(budget, _MAX_OUTPUTS * math.prod(chunk[axis] for axis in reduced))
    _grow(chunk, shape, fastest_first, budget)
    return tuple(chunk)


def _grow(chunk: list[int], shape: tuple[int, ...], axes: list[int], budget: int) -> None:
    for axis in axes:
        factor = max(1, budget // math.prod(chunk))
        chunk[axis] = max(1, min(shape[axis], chunk[axis] * factor))


def chunk_count(shape: tuple[int, ...], chunk: tuple[int, ...]) -> int:
    return math.prod(max(1, -(-length // step)) for length, step in zip(shape, chunk, strict=True))
