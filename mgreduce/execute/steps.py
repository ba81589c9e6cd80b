"""Dask's own elementwise steps, slices, casts and joins, which a batch runs to make its own chunks.

A user's function is never among them: another result may share it, and it would then run twice.
"""

import functools
import operator
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from dask._task_spec import GraphNode, NestedContainer, _execute_subgraph, convert_legacy_task
from dask.array.chunk import getitem
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.utils import M

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.execute.graph import Repeatable
from mgreduce.execute.reads import Recycler, Unread

Steps = dict[Any, GraphNode]

# Longer chains are left to Dask, since making a chunk recurses through its steps.
MOST_DEPTH = 64

_OWN = {
    "_operator": " ".join(set(operator.__all__) - {"call", "matmul", "imatmul"}),
    "numpy": "angle around broadcast_to clip imag isclose nan_to_num real round transpose where",
    "numpy.ma.core": "asarray filled getmaskarray "
    + " ".join(name for name in dir(np.ma) if name.startswith("masked_")),
    "dask.array._shuffle": "_getitem concatenate_arrays",
    "dask.array.chunk": "astype getitem view",
    "dask.array.core": "_elemwise_handle_where _enforce_dtype concatenate_shaped",
    "dask.array.wrap": "_broadcast_trick_inner",
    "mgreduce.execute.rechunk": "_joinable",
}
_NAMES = {(module, name) for module, names in _OWN.items() for name in names.split()}


def as_step(key: Any, value: Any, all_keys: Any) -> GraphNode | None:
    """What a graph has for a key, if a batch may run it."""
    if not isinstance(value, GraphNode | tuple):
        return DataNode(key, value) if hasattr(value, "dtype") else None
    node = value if isinstance(value, GraphNode) else convert_legacy_task(key, value, all_keys)
    return node if isinstance(node, GraphNode) and _is_own(node) else None


class Maker:
    """Makes the value of each of the `wanted` keys in turn, and drops what no later one needs."""

    def __init__(self, steps: Steps, inputs: dict[Any, Any], wanted: Iterable[Any]) -> None:
        self._steps, self._inputs = steps, inputs
        self._allocate, wanted = Recycler(), list(wanted)
        needed = steps_for(steps, wanted).values() if steps else ()
        self._uses = Counter([*wanted, *(key for step in needed for key in step.dependencies)])
        self._made: dict[Any, tuple[Any, int]] = {}  # with how many uses are left

    def __call__(self, key: Any) -> Any:
        return self._read(self.unread(key))

    def unread(self, key: Any) -> Any:
        """The value, or an `Unread` if it is a file's chunk that nothing else needs."""
        if key in self._inputs:
            return self._inputs[key]
        if key in self._made:
            value, left = self._made.pop(key)
        else:
            value, left = self._run(self._steps[key]), self._uses[key]
        if left > 1:
            value = self._read(value)
            self._made[key] = value, left - 1
        return value

    def _read(self, value: Any) -> Any:
        return value.read(self._allocate) if isinstance(value, Unread) else value

    def _run(self, step: GraphNode) -> Any:
        if isinstance(step, Alias):
            return self.unread(step.target)
        slices = isinstance(step, Task) and step.func is getitem and len(step.dependencies) == 1
        made = {each: (self.unread if slices else self)(each) for each in step.dependencies}
        largest = max(filter(on_gpu, made.values()), key=lambda a: a.nbytes, default=None)
        with runtime.device_of(largest):
            return step({each: runtime.here(array) for each, array in made.items()})


def steps_for(steps: Steps, keys: Iterable[Any]) -> Steps:
    """Those that make these keys."""
    found: Steps = {}
    waiting = list(keys)
    while waiting:
        if (key := waiting.pop()) in steps and key not in found:
            found[key] = steps[key]
            waiting += found[key].dependencies
    return found


def _is_own(node: Any) -> bool:
    if not isinstance(node, Task):
        is_future = isinstance(node, TaskRef) and type(node) is not TaskRef
        return not is_future  # which must stay in the scheduler's sight
    if isinstance(node, Repeatable):
        return True
    if node.func is _execute_subgraph:
        return all(map(_is_own, node.args[0].values()))
    wrapped = [value for name, value in node.kwargs.items() if name.endswith("_function")]
    known = isinstance(node, NestedContainer) or all(map(_is_own_function, [node.func, *wrapped]))
    return known and all(map(_is_own, (*node.args, *node.kwargs.values())))


def _is_own_function(function: Any) -> bool:
    while isinstance(function, functools.partial | DataNode):
        function = function.value if isinstance(function, DataNode) else function.func
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):  # `frompyfunc` and Numba make ufuncs of users' functions.
        return function.signature is None and getattr(np, name, None) is function
    return function is M.reshape or (getattr(function, "__module__", None), name) in _NAMES
