"""What the tasks of a reduction run."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import mgreduce
from mgreduce.backends import dispatch
from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.piece import Piece
from mgreduce.reductions.partial import Partial, Shape
from mgreduce.reductions.request import Request


@dataclass(frozen=True)
class Tasks:
    """One reduction of one Dask array. Every task gets this, and nothing else but its inputs."""

    request: Request
    axes: Shape
    settings: Settings
    elements: float  # that each output should have seen; NaN if chunk sizes are unknown
    like_gpu: bool  # whether the array's chunks are on a GPU, and so the result's
    version: str = field(default_factory=lambda: mgreduce.__version__)  # the client's

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return (
            self.request.__dask_tokenize__(),
            self.axes,
            *self.settings,
            self.elements,
            self.like_gpu,
            self.version,
        )

    def piece(self, chunk: Any, where: Any = None, weights: Any = None) -> Piece:
        """In the declared dtypes, for which the kernels are made. Dask does not enforce them."""
        if weights is not None and self.request.weight is not None:
            weights = _as_declared(weights, self.request.weight)
        return Piece.of(_as_declared(chunk, self.request.element), self.axes, where, weights)

    def checked(self, array: Any) -> Any:
        """Before a rechunk, whose joining would cast a chunk of the wrong dtype in silence."""
        declared = functools.partial(_as_declared, declared=self.request.element)
        return array.map_blocks(declared, meta=array._meta)

    def partial(self, chunk: Any, where: Any = None, weights: Any = None) -> Partial:
        self.check_version()
        return dispatch.partial([self.piece(chunk, where, weights)], self.request, self.settings)

    def finish(self, total: Partial) -> tuple[Any, ...]:
        """One array for each statistic, without the reduced axes."""
        self.check_version()
        self.check_seen(total.seen)
        return tuple(dispatch.finish(total, self.request, like_gpu=self.like_gpu))

    def at_once(self, chunk: Any, where: Any = None, weights: Any = None) -> tuple[Any, ...]:
        """As `finish(partial(...))`, for a chunk that has all of its outputs' elements."""
        self.check_version()
        piece = self.piece(chunk, where, weights)
        self.check_seen(piece.elements)
        request = self.request
        if piece.hidden is not None and not np.ndim(chunk):  # Dask's 0-d metas are never masked
            request = replace(request, masked=True)
        return tuple(dispatch.reduce(piece, request, self.settings))

    def check_version(self) -> None:
        """Another version's partials may mean something else. Workers can join at any time."""
        if self.version != mgreduce.__version__:
            raise RuntimeError(
                f"a worker has mgreduce {mgreduce.__version__}, and the client has {self.version}; "
                "install one version everywhere ('mgreduce doctor --scheduler' lists the workers)"
            )

    def check_seen(self, seen: int) -> None:
        if seen != self.elements and not math.isnan(self.elements):
            raise RuntimeError(
                f"the reduction met {seen} elements where the array's shape has {self.elements}; "
                "its chunks do not have the sizes that it declares"
            )


def _as_declared(chunk: Any, declared: np.dtype) -> Any:
    array = chunk if on_gpu(chunk) else np.asanyarray(chunk)
    found = array.dtype
    if found == declared or found.newbyteorder("=") == declared:
        return array
    rounds = found.kind in "iu" and found.itemsize == 8  # NumPy calls int64 to float64 safe
    has_values = array.size and chunk is not np.ma.masked
    if has_values and (rounds or not np.can_cast(found, declared)):
        raise TypeError(
            f"a chunk has dtype {found} where the array declares {declared}; "
            "give the right dtype to the step that makes it"
        )
    return array.astype(declared)
