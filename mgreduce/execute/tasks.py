"""What the tasks of a graph run, beside `run_batch`.

They pass on dicts by block: of states, of finished values, or of the next pass's aggregations.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, State
from mgreduce.backends.arrays import concatenated, sendable, to_host
from mgreduce.backends.cuda import runtime
from mgreduce.execute.batch_task import run_batch
from mgreduce.execute.orders import ALL_BLOCKS, Block, Call
from mgreduce.execute.run import shaped
from mgreduce.execute.task_context import current_worker


def merge(call: Call, count: int, *arguments: Any) -> dict[Block, Any]:
    """Of the arguments, `count` are states by block, and the rest as for `run_batch`."""
    call.check_version()
    by_block: dict[Block, list[Any]] = {}
    for block, state in itertools.chain(*(each.items() for each in arguments[:count])):
        by_block.setdefault(block, []).append(state)
    return {
        block: call.aggregation_for(block, arguments[count:]).merged(states)
        for block, states in by_block.items()
    }


def finish(call: Call, count: int, *arguments: Any) -> dict[Block, Any]:
    """As `merge`, and then each block's values, or its aggregation for the next pass."""
    found = merge(call, count, *arguments)
    for block, state in found.items():
        if isinstance(state, State):
            _check_seen(call, state)
            aggregation = call.aggregation_for(block, arguments[count:])
            found[block] = call.finished(aggregation, state)
    return found


def hand_over(call: Call, count: int, *arguments: Any) -> np.ndarray:
    """As `merge`, as a chunk of one object."""
    found = merge(call, count, *arguments)
    for state in found.values():
        _check_seen(call, state)
    return np.array([found], object)


def _check_seen(call: Call, state: State) -> None:
    if state.seen != call.elements and not math.isnan(call.elements):
        raise RuntimeError(f"the reduction met {state.seen} of {call.elements} elements")


def carry(call: Call, steps: Sequence[tuple[Block, Block]], *arguments: Any) -> dict[Block, Any]:
    """For a scan: the aggregation for the second block of each step, from the first's state.

    The first argument is what the task before this one gave, and the rest are states by block.
    """
    found, states = dict(arguments[0]), merge(call, len(arguments) - 1, *arguments[1:])
    for block, following in steps:
        before = [found[block].before] if block in found else []
        found[following] = call.aggregation.after(call.aggregation.merged([*before, states[block]]))
    return {following: found[following] for _, following in steps}


def given(call: Call, *inputs: Any) -> dict[Any, Aggregation]:
    return {ALL_BLOCKS: call.aggregation.given(*inputs)}


def derive(function: Callable[..., np.ndarray], resident: bool, *inputs: Any) -> Any:
    values = function(*map(to_host, inputs))
    return runtime.current().upload(values) if resident else values


def deliver_batch(call: Call, *arguments: Any) -> Any:
    return _delivered(call, run_batch(call, *arguments))


def deliver_merged(call: Call, *arguments: Any) -> Any:
    if current_worker() is None:
        settings = call.aggregation.settings._replace(threads=call.last_threads)
        call = replace(call, aggregation=replace(call.aggregation, settings=settings))
    return _delivered(call, finish(call, *arguments))


def _delivered(call: Call, found: dict[Block, Any]) -> Any:
    """One chunk of each result from neighbouring blocks, as a list if there are several results.

    A GPU's chunk is on the current one, since that is where Dask will work on it.
    """
    aggregation, values = call.aggregation, []
    for at, result in enumerate(aggregation.results):
        axes = [axis for axis in range(call.ndim) if aggregation.scans or axis not in call.axes]
        moved = [len(result.in_place) * (axis > min(call.axes, default=0)) for axis in axes]
        places = [len(result.leading) + rank + more for rank, more in enumerate(moved)]
        arrays = {block: runtime.here(each[at]) for block, each in sorted(found.items())}
        values.append(_assembled(arrays, list(zip(axes, places, strict=True))))
    values = [*map(sendable, shaped(values, aggregation, call.axes, call.keepdims, call.ndim))]
    return values if len(values) > 1 else values[0]


def _assembled(arrays: dict[Block, Any], axes: list[tuple[int, int]]) -> Any:
    """`axes` pairs each axis of the blocks' indices with the arrays' axis."""
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    (axis, place), *rest = axes
    rows = itertools.groupby(arrays.items(), key=lambda item: item[0][axis])
    return concatenated([_assembled(dict(row), rest) for _, row in rows], place)
