"""What every reader gives: variables that are described now and read later."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from mgreduce.files.chunking import Chunking
from mgreduce.files.errors import FileError
from mgreduce.files.summaries import Summary

UNNAMED = "data"  # The variable of a format that stores one array and no name.
ROWS = "row"  # The dimension of a table.


def compute_here(tasks: list[Any]) -> Sequence[Any]:
    return dask.compute(*tasks)


@dataclasses.dataclass(frozen=True)
class Options:
    """What settles a file that could be read in several ways. None means: work it out."""

    missing: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    encoding: str | None = None
    # Text alone needs these two when it is opened, for it is cut up and surveyed then.
    chunk_bytes: int | None = None
    compute: Callable[[list[Any]], Sequence[Any]] = compute_here
    valid_range: bool = True
    one_variable: bool = False  # Whether no other is wanted, with which it could share its reads.


class Digests(NamedTuple):
    exact: str
    narrowed: str  # Of the values after rounding to float32, if they are floats.


@dataclasses.dataclass(frozen=True)
class Trace:
    """What a state has kept of a counted file's variable, in place of its values."""

    summary: Summary | None = None
    digests: Digests | None = None
    is_near: bool = False  # Whether its file's times are still to be compared with another's.


@dataclasses.dataclass(frozen=True)
class Variable:
    name: str
    dims: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: np.dtype = dataclasses.field(default=np.dtype(object))
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    build: Callable[[Chunking], da.Array] | None = None
    skip: str | None = None  # Why it is left out unless it is named.
    problem: object = None  # Its str says why it cannot be read; raised only if it is wanted.
    is_coordinate: bool = False
    notes: tuple[str, ...] = ()  # What the user should know of how it is read.
    text: Callable[[Chunking], da.Array] | None = None  # Its cells as written, to label groups.
    is_code: bool = False  # Whether its numbers have leading zeros, which a label must keep.
    categories: tuple[str, ...] = ()  # Its words, if they have an order of their own.
    joined: str | None = None  # The dimension along which it continues from file to file.
    trace: Trace | None = None

    @property
    def units(self) -> str:
        return str(self.attrs.get("units", ""))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    def array(self, chunking: Chunking | None = None) -> da.Array:
        if self.build is None:
            raise FileError(str(self.problem))
        return self.build(chunking or Chunking())

    def mapped(self, function: Callable[[Any], Any], meta: np.ndarray) -> "Variable":
        """With a function applied to each chunk. `meta` is an array of the kind that it gives."""

        def build(chunking: Chunking) -> da.Array:
            like = meta.ravel()[:0].reshape((0,) * len(self.dims)) if self.dims else meta
            return self.array(chunking).map_blocks(function, dtype=meta.dtype, meta=like)

        trace = self.trace and Trace()
        return Variable(self.name, self.dims, self.shape, meta.dtype, build=build, trace=trace)

    def values(self) -> np.ndarray:
        """Read it here and now: for coordinates, which are small."""
        return self.array().compute(scheduler=dask.get)


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str
    variables: Mapping[str, Variable]
    growing: frozenset[str] = frozenset()  # Unlimited dimensions, along which files continue.
    notes: tuple[str, ...] = ()
    files: tuple["Dataset", ...] = ()  # What it is made of, if there are several.
    stands_for: int = 1  # A counted file may stand for others that have the same variables.

    def near(self, variable: Variable, name: str) -> Iterator[Variable]:
        """The variables of this name in another's group and in those above, nearest first."""
        groups = variable.name.split("/")[:-1]
        for depth in range(len(groups), -1, -1):
            if found := self.variables.get("/".join([*groups[:depth], name])):
                yield found

    def coordinate(self, variable: Variable, dim: str) -> Variable | None:
        """The labels along one of a variable's dimensions."""
        for found in self.near(variable, dim):
            if found.build and found.dims == (dim,):
                return found if found.shape[0] == variable.shape[variable.dims.index(dim)] else None
        return None


def unreadable(file: str, name: str, reason: str) -> Variable:
    """A variable that is listed as skipped, and is an error only if it is named."""
    return Variable(name, skip=reason, problem=f"{file}: cannot reduce {name!r}: {reason}")


def default_dims(ndim: int) -> tuple[str, ...]:
    return tuple(f"dim_{axis}" for axis in range(ndim))
