"""Arithmetic between an array and a table of its groups: in memory, or one step for each chunk."""

import itertools
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef
from dask.tokenize import tokenize

from mgreduce.aggregations.contract import Result
from mgreduce.backends.arrays import is_lazy
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.group_operands import Operation, operated
from mgreduce.execute.align import aligned
from mgreduce.execute.batches import keys_beside
from mgreduce.execute.graph import Graph, Repeatable
from mgreduce.execute.plan import meta_of


def with_table(operation: Operation, values: Any, table: Any, codes: np.ndarray) -> Any:
    """`operation` on each value and its code's entry, along the first axis of the table.

    The values, the codes and each row of the table have as many axes, and broadcast.
    """
    shape = np.broadcast_shapes(values.shape, table.shape[1:], codes.shape)
    if not (is_lazy(values) or is_lazy(table)):
        return operated(operation, shape, values, table, codes, core_count())
    chunks = _chunks(shape, values, table)
    grid = da.empty((len(table), *shape), chunks=((len(table),), *chunks), dtype=bool)
    values, table = aligned(values, grid, "values"), aligned(table, grid, "table")
    graph = Graph([values, table])
    graph.token = tokenize(operation, values.name, table.name, codes, chunks)
    cuts: list[list[Any]] = [
        [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
        if length > 1
        else [slice(None)] * len(sizes)
        for sizes, length in zip(chunks, codes.shape, strict=True)
    ]
    keys = zip(keys_beside(grid, values), keys_beside(grid, table), strict=True)
    tasks = [
        Repeatable(None, operated, operation, sizes, *map(TaskRef, pair), codes[(*box, ...)], 1)
        for sizes, box, pair in zip(
            itertools.product(*chunks), itertools.product(*cuts), keys, strict=True
        )
    ]
    result = Result(operation.function.__name__, operation.dtype(values, table))
    meta = meta_of(result._replace(masked=np.ma.isMaskedArray(values._meta)), chunks, values)
    return graph.array(f"mgreduce-{result.name}-{graph.token}", tasks, chunks, meta)


def _chunks(shape: tuple[int, ...], values: Any, table: Any) -> tuple[tuple[int, ...], ...]:
    """Along each axis, those of the values or else of the table. The others are Dask's choice."""
    given = [each.chunks[each.ndim - len(shape) :] for each in (values, table) if is_lazy(each)]
    chunks = [
        next((own for own in offered if sum(own) == length), "auto" if all(shape) else -1)
        for length, *offered in zip(shape, *given, strict=True)
    ]
    return da.core.normalize_chunks(tuple(chunks), shape, dtype=np.dtype(np.float64))
