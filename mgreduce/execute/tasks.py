"""What the tasks of a graph run.

A block is a set of outputs: those of the chunks that differ only along the reduced axes. Tasks pass
on dicts by block, of states, of finished values, or of the aggregations for the next pass.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from dask.tokenize import tokenize

import mgreduce
from mgreduce.aggregations.contract import Aggregation, State, Values
from mgreduce.backends.arrays import concatenated, on_gpu, to_host, widened
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Piece
from mgreduce.execute.coalesce import coalesced
from mgreduce.execute.run import shaped
from mgreduce.execute.steps import Maker, Steps
from mgreduce.operators.partial import Shape

Block = tuple[int, ...]  # the index of its first chunk
ALL_BLOCKS = None  # in place of a block, for an aggregation that serves them all


@dataclass(frozen=True)
class Call:
    """What every task of one call is given."""

    aggregation: Aggregation
    ndim: int
    axes: Shape
    extent: Shape  # of the reduced axes, with room to spare where chunk sizes are unknown
    elements: float  # that each output should have seen; NaN if chunk sizes are unknown
    resident: bool  # whether the array's chunks are on a GPU, and so the result's
    keepdims: bool
    thick_bytes: int  # a piece below this is smaller than its state
    version: str = field(default_factory=lambda: mgreduce.__version__)  # the client's

    def __dask_tokenize__(self) -> str:
        fields = [
            getattr(self.aggregation, each.name) for each in dataclasses.fields(self.aggregation)
        ]
        return tokenize(type(self.aggregation).__name__, vars(self) | {"aggregation": fields})

    def check_version(self) -> None:
        """Another version's states may mean something else. Workers can join at any time."""
        if self.version != mgreduce.__version__:
            raise RuntimeError(
                f"a worker has mgreduce {mgreduce.__version__}, and the client has {self.version}; "
                "install one version everywhere ('mgreduce doctor --scheduler' lists the workers)"
            )

    def aggregation_for(self, block: Block, known: Sequence[Mapping[Any, Any]]) -> Aggregation:
        found = (each[key] for key in (block, ALL_BLOCKS) for each in known if key in each)
        return next(found, self.aggregation)


# One chunk of a batch, in plain tuples, which pickle quickly: the keys of its values, `where`,
# weights and labels, or None; and on each reduced axis its start, declared size and room.
Spans = tuple[tuple[int, float, int], ...]
Member = tuple[tuple[Any, ...], Spans]


class Batch(NamedTuple):
    """The chunks that one task takes."""

    blocks: dict[Block, list[Member]]
    complete: frozenset[Block]  # those of which it has every chunk, and that it finishes
    steps: Steps  # that make the chunks from the inputs
    inputs: tuple[Any, ...]  # their keys


def run_batch(call: Call, batch: Batch, *arguments: Any) -> dict[Block, Any]:
    """The arguments are the batch's inputs, and then what earlier tasks have found out."""
    call.check_version()
    inputs, known = dict(zip(batch.inputs, arguments, strict=False)), arguments[len(batch.inputs) :]
    keys = [key for members in batch.blocks.values() for own, _ in members for key in own]
    reader = _Reader(call, batch.steps, inputs, keys)
    found: dict[Block, State | Values] = {}
    for block, members in batch.blocks.items():
        aggregation = call.aggregation_for(block, known)
        if block not in batch.complete:
            found[block] = aggregation.state_of(reader.pieces(members))
        elif len(members) > 1:
            found[block] = aggregation.over(lambda: reader.pieces(members), call.resident)  # noqa: B023
        else:
            found[block] = _whole(call, aggregation, reader.piece(members[0]))
    return found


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
            if state.seen != call.elements and not math.isnan(call.elements):
                raise RuntimeError(f"the reduction met {state.seen} of {call.elements} elements")
            aggregation = call.aggregation_for(block, arguments[count:])
            found[block] = aggregation.finished(state, call.resident)
    return found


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
    return _delivered(call, finish(call, *arguments))


def _delivered(call: Call, found: dict[Block, Values]) -> Any:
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
    values = shaped(values, aggregation, call.axes, call.keepdims, call.ndim)
    return values if len(values) > 1 else values[0]


def as_declared(chunk: Any, declared: np.dtype) -> Any:
    """In the declared dtype, for which the kernels are made. Dask does not enforce it."""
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
    with runtime.device_of(array):
        return widened(array, declared)


class _Reader:
    """Makes a batch's chunks one at a time, as pieces."""

    def __init__(self, call: Call, steps: Steps, inputs: dict[Any, Any], keys: list[Any]) -> None:
        self._call, self._make = call, Maker(steps, inputs, keys)
        self._uploaded: dict[Any, tuple[Any, Any]] = {}

    def pieces(self, members: Sequence[Member]) -> Iterator[Piece]:
        call = self._call
        pieces = map(self.piece, members)
        if len(members) == 1:
            return pieces
        return coalesced(pieces, call.thick_bytes, call.aggregation.indexed)

    def piece(self, member: Member) -> Piece:
        call, request, (keys, spans) = self._call, self._call.aggregation.request, member
        chunk, where, weights, labels = [key and self._make(key) for key in keys]
        chunk = as_declared(chunk, request.element)
        self._check_sizes(chunk.shape, spans)
        if weights is not None and request.weight is not None:
            weights = as_declared(weights, request.weight)
        where, weights = self._beside(chunk, 0, where), self._beside(chunk, 1, weights)
        piece = Piece.of(chunk, call.axes, where, weights, labels)
        if call.axes and call.aggregation.indexed:
            return piece._replace(origin=tuple(span[0] for span in spans), extent=call.extent)
        return piece

    def _check_sizes(self, shape: Shape, spans: Spans) -> None:
        call, fits = self._call, len(shape) == self._call.ndim
        for axis, (_, size, room) in zip(call.axes, spans, strict=True):
            if not fits or not (shape[axis] == size or math.isnan(size)):
                raise RuntimeError(
                    f"a chunk has shape {shape} where the array has {size} along axis {axis}; "
                    "its chunks do not have the sizes that it declares"
                )
            if shape[axis] > room and call.aggregation.indexed:
                raise ValueError("positions in chunks this long need compute_chunk_sizes() first")

    def _beside(self, chunk: Any, slot: int, operand: Any) -> Any:
        """An operand that many chunks on a GPU share, such as area weights, is sent there once."""
        if type(operand) is not np.ndarray or not on_gpu(chunk) or not operand.dtype.isnative:
            return operand
        key = slot, runtime.gpu_of(chunk)
        if key not in self._uploaded or self._uploaded[key][0] is not operand:
            self._uploaded[key] = operand, runtime.placed(operand, like=chunk)
        return self._uploaded[key][1]


def _whole(call: Call, aggregation: Aggregation, piece: Piece) -> Values:
    if piece.hidden is not None and not call.ndim:  # Dask's 0-d metas are never masked.
        aggregation = replace(aggregation, request=replace(aggregation.request, masked=True))
    with runtime.device_of(piece.data):
        values = aggregation.whole(piece)
    return values if call.resident else list(map(to_host, values))


def _assembled(arrays: dict[Block, Any], axes: list[tuple[int, int]]) -> Any:
    """`axes` pairs each axis of the blocks' indices with the arrays' axis."""
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    (axis, place), *rest = axes
    rows = itertools.groupby(arrays.items(), key=lambda item: item[0][axis])
    return concatenated([_assembled(dict(row), rest) for _, row in rows], place)
