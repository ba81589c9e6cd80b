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
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import M

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime

Steps = dict[Any, GraphNode]

# Longer chains are left to Dask, since making a chunk recurses through its steps.
MOST_DEPTH = 64

_OWN = {
    "_operator": " ".join(set(operator.__all__) - {"call", "matmul", "imatmul"}),
    "numpy": "angle around broadcast_to clip imag isclose nan_to_num real round transpose where",
    "numpy.ma.core": " ".join(
        ["filled", "getmaskarray", *(name for name in dir(np.ma) if name.startswith("masked_"))]
    ),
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
        self._uses = Counter([*wanted, *(k for step in steps.values() for k in step.dependencies)])
        self._made: dict[Any, tuple[Any, int]] = {}  # with how many uses are left

    def __call__(self, key: Any) -> Any:
        if key in self._inputs:
            return self._inputs[key]
        if key in self._made:
            value, left = self._made.pop(key)
        else:
            step, left = self._steps[key], self._uses[key]
            made = {each: self(each) for each in step.dependencies}
            largest = max(filter(on_gpu, made.values()), key=lambda a: a.nbytes, default=None)
            with runtime.device_of(largest):
                value = step({each: runtime.here(array) for each, array in made.items()})
        if left > 1:
            self._made[key] = value, left - 1
        return value


def _is_own(node: Any) -> bool:
    if not isinstance(node, Task):
        is_future = isinstance(node, TaskRef) and type(node) is not TaskRef
        return not is_future  # which must stay in the scheduler's sight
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
