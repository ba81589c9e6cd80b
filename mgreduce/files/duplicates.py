"""Which files hold the same values, found by reading no further than their first difference."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import dask
import numpy as np
from dask.tokenize import tokenize

from mgreduce.files.model import Variable
from mgreduce.files.value_digests import digests_of

_FIRST_LOOK = 1 << 12  # Elements. Most variables that differ do so within these.
_LONGEST_LOOK = 1 << 22


def identical(files: Sequence[Sequence[Variable]]) -> list[list[int]]:
    """The groups of two or more files whose variables, taken in turn, all agree."""
    groups = [list(range(len(files)))]
    for variables in zip(*files, strict=True):
        groups = _split(groups, lambda n, each=variables: (each[n].shape, each[n].units))
        groups = [same for group in groups for same in _same_values(group, variables)]
    return groups


def are_identical(variables: Sequence[Variable]) -> bool:
    distinct = list({id(variable): variable for variable in variables}.values())
    if len(distinct) == 1 or not are_comparable(distinct):  # A state keeps no digest of a series.
        return len(distinct) == 1
    groups = identical([[variable] for variable in distinct])
    return list(map(len, groups)) == [len(distinct)]


def are_comparable(variables: Iterable[Variable]) -> bool:
    """Whether that can be done without opening a file that a state has counted."""
    return all(variable.trace is None or variable.trace.digests for variable in variables)


def _same_values(group: list[int], variables: Sequence[Variable]) -> list[list[int]]:
    members = [variables[n] for n in group]
    if any(each.trace for each in members) and are_comparable(members):
        are_floats = all(each.dtype.kind == "f" for each in members)
        is_narrowed = are_floats and any(each.dtype.itemsize < 8 for each in members)
        return _split([group], lambda n: digests_of(variables[n])[is_narrowed])
    arrays = {n: variables[n].array() for n in group}
    types = [array.dtype for array in arrays.values()]
    # Values that one file keeps in float32 and another in float64 are still the same.
    is_float = all(dtype.kind == "f" for dtype in types)
    dtype = np.result_type(*([min(types, key=lambda t: t.itemsize)] if is_float else types))
    groups = [group]
    for key in _slabs(variables[group[0]].shape):
        groups = _split(groups, lambda n, key=key: _digest(arrays[n][key], dtype))
    return groups


def _split(groups: list[list[int]], key: Callable[..., Hashable]) -> list[list[int]]:
    found = defaultdict(list)
    for index, group in enumerate(groups):
        for member in group:
            found[index, key(member)].append(member)
    return [group for group in found.values() if len(group) > 1]


def _slabs(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Keys that cover an array: a short run of rows, and then long ones."""
    if math.prod(shape) <= _FIRST_LOOK:
        yield ()
    elif (row := math.prod(shape[1:])) > _LONGEST_LOOK:
        yield from ((n, *rest) for n in range(shape[0]) for rest in _slabs(shape[1:]))
    else:
        first, step = max(1, _FIRST_LOOK // row), _LONGEST_LOOK // row
        yield (slice(first),)
        yield from ((slice(start, start + step),) for start in range(first, shape[0], step))


def _digest(array: Any, dtype: np.dtype) -> str:
    values = np.ma.ravel(array.compute(scheduler=dask.get))
    missing = np.ma.getmaskarray(values) | (values.data != values.data)
    with np.errstate(over="ignore"):
        return tokenize(missing, values.data[~missing].astype(dtype))
