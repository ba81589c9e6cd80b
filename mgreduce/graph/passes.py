"""Graphs that go over a Dask array several times.

If two passes named the same chunks, Dask would hold every chunk from one pass to the next. So each
later pass has its own copy of the tasks that make the chunks, and those wait for the pass before.
`dask.graph_manipulation.bind` is alike, but it also copies data that is stored in the graph, breaks
peer-to-peer rechunks, and does not work under `array.query-planning`.
"""

import graphlib
from collections.abc import Callable
from typing import Any

import dask.array as da
from dask._task_spec import convert_legacy_graph, cull
from dask.base import clone_key, tokenize
from dask.core import flatten, toposort
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, Task, TaskRef

from mgreduce.graph.frames import frame_meta, from_tasks

# Starts the names of results. They are small and dear, so passes over what is made of them, as for
# a median absolute deviation, do not find them again.
RESULT = "mgreduce-selected"

Layer = tuple[dict[Any, Any], Any]  # tasks, and their annotations


class Passes:
    """A graph in the making. `question` is all that decides its tasks, but for the array."""

    def __init__(self, array: Any, question: Any) -> None:
        self._array, self._count = array, 0
        self._source = array.__dask_graph__()
        self._keys = list(flatten(array.__dask_keys__()))
        self._repeated, self._earlier = _to_repeat(self._source, self._keys)
        # Persisting an array keeps its name, but changes what is repeated.
        self._token = tokenize(array.name, question, sum(len(each) for each, _ in self._repeated))
        self._layers: list[Layer] = [({}, None)]  # each needs only those before it

    @property
    def is_stored(self) -> bool:
        """Whether the chunks are in memory, so that a pass costs no more than reading them."""
        return not self._repeated

    def add(self, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        self._count += 1
        return self._put((f"mgreduce-{name}-{self._token}", self._count), function, *arguments)

    def add_result(self, block: tuple[int, ...], *call: Any) -> None:
        self._put((f"{RESULT}-{self._token}", *block), *call)

    def chunks(self, after: list[TaskRef]) -> list[TaskRef]:
        """The array's chunks in C order, made anew once these tasks are done, if there are any."""
        after = after or self._earlier
        if not after or self.is_stored:
            return [TaskRef(key) for key in self._keys]
        gate = self.add("gate", _nothing, *after)
        names = _renamed([key for nodes, _ in self._repeated for key in nodes], gate.key)
        for nodes, annotations in self._repeated:
            copies = {
                names[key]: _copy(node, names[key], names, gate) for key, node in nodes.items()
            }
            self._layers.append((copies, annotations))
        self._layers.append(({}, None))
        return [TaskRef(names.get(key, key)) for key in self._keys]

    def frame(self, chunks: tuple[tuple[Any, ...], ...]) -> Any:
        """A Dask array whose blocks are the results."""
        name, meta = f"{RESULT}-{self._token}", frame_meta(len(chunks))
        if da.array_expr_enabled():
            added = {key: node for nodes, _ in self._layers for key, node in nodes.items()}
            return from_tasks(added, name, chunks, meta, self._array)
        layers, needs = dict(self._source.layers), dict(self._source.dependencies)
        before = set(self._array.__dask_layers__())
        for number, (nodes, annotations) in enumerate(self._layers, 1):
            label = name if number == len(self._layers) else f"{name}-{number}"
            layers[label], needs[label] = MaterializedLayer(nodes, annotations), before
            before = {label}
        return da.Array(HighLevelGraph(layers, needs), name, chunks, meta=meta)

    def _put(self, key: Any, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        self._layers[-1][0][key] = Task(key, function, *arguments)
        return TaskRef(key)


def _to_repeat(source: Any, keys: list[Any]) -> tuple[list[Layer], list[TaskRef]]:
    """The tasks behind these keys that each pass runs again, and the results that those use.

    Stored data and futures are shared. So are the outputs of a peer-to-peer rechunk, whose tasks
    know each other by name.
    """
    nodes = convert_legacy_graph(dict(source))
    barriers = {key for key, node in nodes.items() if type(node).__name__ == "P2PBarrierTask"}
    free = {
        key: node
        for key, node in nodes.items()
        if barriers.isdisjoint(node.dependencies) and not _name_of(key).startswith(RESULT)
    }
    needed, repeated = cull(free, keys), {}
    within = {key: node.dependencies & needed.keys() for key, node in needed.items()}
    for key in toposort(needed, dependencies=within):
        node = needed[key]
        if isinstance(node, Task) or (isinstance(node, Alias) and node.target in repeated):
            repeated[key] = node
    used = {each for node in repeated.values() for each in node.dependencies}
    results = sorted((key for key in used if _name_of(key).startswith(RESULT)), key=str)
    return _by_layer(source, repeated), [TaskRef(key) for key in results]


def _by_layer(source: Any, nodes: dict[Any, Any]) -> list[Layer]:
    if not isinstance(source, HighLevelGraph):
        return [(nodes, None)] if nodes else []
    order = graphlib.TopologicalSorter(source.dependencies).static_order()
    layers = [source.layers[name] for name in order]
    parts = [{key: nodes.pop(key) for key in layer if key in nodes} for layer in layers]
    return [(part, layer.annotations) for part, layer in zip(parts, layers, strict=True) if part]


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
