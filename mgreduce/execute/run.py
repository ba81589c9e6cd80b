"""The one way in: an aggregation and its arrays to results, in memory or lazily."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mgreduce.aggregations.contract import Aggregation, Values
from mgreduce.backends.arrays import as_result, is_lazy, on_gpu
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.execute import plan_cache
from mgreduce.execute.device_choice import is_faster_on_gpu
from mgreduce.operators.partial import Shape


def run(
    aggregation: Aggregation,
    array: Any,
    axes: Shape,
    *,
    where: Any = None,
    weights: Any = None,
    labels: Any = None,
    given: Sequence[Any] | None = None,
    keepdims: bool = False,
    split_every: Any = None,
) -> Values:
    """An array for each result, of the same kind as `array`.

    `where`, `weights` and `labels` broadcast against it. For a Dask array, `given` are small
    arrays, perhaps lazy, for `Aggregation.given`.
    """
    if is_lazy(array) and aggregation.reach:
        from mgreduce.execute.neighbours import with_neighbours

        return [with_neighbours(aggregation, array, axes[0])]
    if is_lazy(array):
        from mgreduce.execute.plan import lazily

        operands = {"where": None if 0 in array.shape else where, "weights": weights, "by": labels}
        return lazily(aggregation, array, axes, operands, given, bool(keepdims), split_every)
    piece, restored = Piece.of(array, axes, where, weights, labels), axes if keepdims else ()
    note = plan_cache.note_for(array, [a for a in (piece.where, piece.weights) if a is not None])
    if note and (prepared := aggregation.prepared(piece)):
        note.repeat = functools.partial(_with_axes, prepared, restored) if restored else prepared
        note.values = note.repeat(piece.data)
        return note.values
    if not on_gpu(piece.data) or aggregation.settings.device == "cpu":
        aggregation = replace(aggregation, settings=_for_host_data(aggregation, piece))
    with runtime.device_of(piece.data):
        return shaped(aggregation.whole(piece), aggregation, axes, bool(keepdims), array.ndim)


def _with_axes(prepared: Callable[..., Values], restored: Shape, *arrays: Any) -> Values:
    return [as_result(values, restored) for values in prepared(*arrays)]


def _for_host_data(aggregation: Aggregation, piece: Piece) -> Settings:
    """Starting CUDA takes seconds, and spoils it for forked children, so it is left to the user."""
    settings, outputs = aggregation.settings._replace(threads=core_count()), piece.output_shape
    gains = is_faster_on_gpu(aggregation, piece.nbytes, math.prod(outputs), piece.is_plain)
    moves = gains and runtime.is_ready() and not aggregation.is_read_in_place(piece)
    return settings._replace(device="cuda") if moves else settings


def shaped(
    values: Values, aggregation: Aggregation, axes: Shape, keepdims: bool, ndim: int
) -> Values:
    """As the caller gets them: with the reduced axes if they are kept, or flat for a flat scan."""
    if aggregation.scans:
        return [each.reshape(-1) for each in values] if len(axes) == ndim else values
    if not keepdims:
        return [as_result(each, ()) for each in values]
    first = len(aggregation.results[0].leading)
    return [as_result(each, tuple(first + axis for axis in axes)) for each in values]
