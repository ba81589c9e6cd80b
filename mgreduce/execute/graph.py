"""A Dask graph in the making, which may go over its source several times.

If two passes named the same chunks, Dask would hold every chunk from one pass to the next. So each
later pass has its own copy of the tasks that make the chunks, and those wait for the pass before.
`dask.graph_manipulation.bind` is alike, but it also copies data that is stored in the graph, breaks
peer-to-peer rechunks, and does not work under `array.query-planning`.
"""

import functools
import graphlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph, cull
from dask.base import clone_key
from dask.core import toposort
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task, TaskRef

from mgreduce.backends.arrays import on_gpu

Nodes = dict[Any, Any]


class Pinned(Task):
    """A task that is neither fused with others nor repeated in a later pass.

    Fusion would rename it, and the scheduler knows a batch by its name. A merged result is dear to
    find again, as the median in a median absolute deviation is.
    """

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


class Repeatable(Task):
    """A task of ours that a batch may run itself, as it does Dask's elementwise steps."""

    __slots__ = ()


class Graph:
    """The graph of some Dask arrays, and the tasks that are added to it."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        graphs = [array.__dask_graph__() for array in arrays]
        if da.array_expr_enabled():
            nodes = {key: node for graph in graphs for key, node in graph.items()}
            graphs = [HighLevelGraph({"source": nodes}, {"source": set()})]
        self.source = HighLevelGraph.merge(*graphs)
        self.token = ""  # for the names of added tasks; it must cover all that decides them
        self._layers, self._needs = dict(self.source.layers), dict(self.source.dependencies)
        self._homes: dict[Any, str] = {}  # the layer of each added task
        self._pending: Nodes = {}

    @functools.cached_property
    def futures(self) -> dict[Any, Any]:
        """The source's, by their own keys. A graph may have one under another."""
        return {each.key: each for each in self._stored() if _is_future(each)}

    @property
    def held_bytes(self) -> int:
        """Of the arrays in the source itself, as after `persist` without a cluster."""
        values = (each.value if isinstance(each, DataNode) else each for each in self._stored())
        return sum(each.nbytes for each in values if isinstance(each, np.ndarray) or on_gpu(each))

    def movable(self, key: Any) -> Any:
        """The source's task or data for a key, unless an annotation says how it must run."""
        if key in self.futures or (name := self._home(key)) is None:
            return None
        value: Any = self._layers[name].get(key)
        if _is_future(value):
            return Alias(key, value.key)
        return None if self._layers[name].annotations else value

    def add(self, prefix: str, task: Task) -> TaskRef:
        """Give the task a key. The 0 in it sets it apart from an array's."""
        task.key = f"{prefix}-{self.token}0", len(self._homes) + len(self._pending)
        self._pending[task.key] = task
        return TaskRef(task.key)

    def repeats(self, keys: Sequence[Any]) -> tuple[Nodes, list[TaskRef]]:
        """The tasks behind these keys that each pass runs again, and the results that those use.

        Stored data and futures are shared. So are the outputs of a peer-to-peer rechunk, whose
        tasks know each other by name.
        """
        if all(key in self.futures for key in keys):
            return {}, []
        nodes = convert_legacy_graph(dict(self.source))
        barriers = {key for key, node in nodes.items() if type(node).__name__ == "P2PBarrierTask"}
        kept = {key for key, node in nodes.items() if isinstance(node, Pinned)}
        shared = kept | {key for key, node in nodes.items() if barriers & node.dependencies}
        free = {key: node for key, node in nodes.items() if key not in shared}
        needed, repeated = cull(free, list(keys)), {}
        within = {key: node.dependencies & needed.keys() for key, node in needed.items()}
        for key in toposort(needed, dependencies=within):
            node = needed[key]
            if isinstance(node, Task) or (isinstance(node, Alias) and node.target in repeated):
                repeated[key] = node
        used = {each for node in repeated.values() for each in node.dependencies}.union(keys)
        return repeated, [TaskRef(key) for key in sorted(used & kept, key=str)]

    def again(self, repeated: Nodes, after: Sequence[TaskRef]) -> dict[Any, Any]:
        """Copy these tasks, to start once those are done. Returns the new key for each."""
        if not repeated or not after:
            return {}
        gate = self.add("mgreduce-gate", Task(None, _nothing, *after))
        self._close(f"mgreduce-pass-{self.token}-{len(self._layers)}")
        names = _renamed(list(repeated), gate.key)
        by_layer: dict[str, Nodes] = defaultdict(dict)
        for key, node in repeated.items():
            by_layer[self._home(key)][names[key]] = _copy(node, names[key], names, gate)
        for name in graphlib.TopologicalSorter(self.source.dependencies).static_order():
            if name in by_layer:
                self._pending = by_layer[name]
                self._close(clone_key(name, gate.key), self._layers[name].annotations)
        return names

    def array(self, name: str, tasks: Sequence[Task], chunks: Any, meta: Any) -> Any:
        """The Dask array whose chunks, in C order, are these tasks."""
        keys: list[Any] = [(name, *index) for index in np.ndindex(*map(len, chunks))]
        for key, task in zip(keys, tasks, strict=True):
            task.key, self._pending[key] = key, task
        self._close(name)
        graph = HighLevelGraph(self._layers, self._needs).cull_layers([name])
        if not da.array_expr_enabled():
            return da.Array(graph, name, chunks, meta=meta)
        from dask.array._array_expr._collection import from_graph

        return from_graph(dict(graph), meta, chunks, keys, name.rpartition("-")[0])

    def share(self) -> None:
        """End the tasks so far as a layer of their own, for several arrays to use."""
        if self._pending:
            self._close(f"mgreduce-tasks-{self.token}")

    def _stored(self) -> Iterator[Any]:
        layers = (layer for layer in self.source.layers.values() if layer.is_materialized())
        return (each for layer in layers for each in getattr(layer, "mapping", layer).values())

    def _close(self, name: str, annotations: Any = None) -> None:
        nodes, self._pending = self._pending, {}
        used = {key for node in nodes.values() for key in node.dependencies} - nodes.keys()
        self._needs[name] = {*map(self._home, used)} - {None}
        self._layers[name] = MaterializedLayer(nodes, annotations)
        self._homes |= dict.fromkeys(nodes, name)

    def _home(self, key: Any) -> Any:
        """The name of the layer that has a key: nearly always its own. A future may have none."""
        if (name := self._homes.get(key) or _name_of(key)) in self._layers:
            return name
        return next((name for name, layer in self._layers.items() if key in layer), None)


def _is_future(value: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(value, distributed.Future)


def _name_of(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _renamed(keys: list[Any], seed: Any) -> dict[Any, Any]:
    """Keys that shared a name still do, since the scheduler queues tasks by their names."""
    names = {name: clone_key(name, seed) for name in set(map(_name_of, keys))}
    return {
        key: (names[_name_of(key)], *key[1:]) if isinstance(key, tuple) else names[_name_of(key)]
        for key in keys
    }


def _copy(node: Any, key: Any, names: dict[Any, Any], gate: TaskRef) -> Any:
    if any(each in names for each in node.dependencies):
        return node.substitute(names, key=key)
    return Task(key, _second, gate, node)


def _nothing(*_: Any) -> None:
    return None


def _second(_: None, value: Any) -> Any:
    return value
