"""Frames: Dask arrays that only shape a graph, and whose blocks are partials or results."""

from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph


def frame_meta(ndim: int) -> np.ndarray:
    return np.zeros((0,) * ndim)  # with no axes it has a value, which goes into task names


def from_tasks(nodes: dict[Any, Any], name: str, chunks: Any, meta: Any, *sources: Any) -> Any:
    """The Dask array whose blocks are the tasks of that name, which may use the sources' chunks."""
    if not da.array_expr_enabled():
        graph = HighLevelGraph.from_collections(name, nodes, dependencies=sources)
        return da.Array(graph, name, chunks, meta=meta)
    from dask.array._array_expr._collection import from_graph

    keys = [key for key in nodes if isinstance(key, tuple) and key[0] == name]
    earlier = {key: node for each in sources for key, node in each.__dask_graph__().items()}
    return from_graph(earlier | nodes, meta, chunks, keys, name.rpartition("-")[0])


def blocks_in(grid: Any) -> Iterator[Any]:
    """Dask nests blocks in a list for each axis that is dropped or merged."""
    if isinstance(grid, list):
        for item in grid:
            yield from blocks_in(item)
    else:
        yield grid
