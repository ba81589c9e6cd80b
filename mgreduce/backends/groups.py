"""A statistic for each group along an axis, in one pass and with the ordinary operators.

The positions along the axis are sorted by label, and each output reads its elements through that
list. Groups of like size are taken together, so that none waits for a much larger one.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends import dispatch
from mgreduce.backends.arrays import on_gpu, to_host, without_repeats
from mgreduce.backends.cuda import runtime
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.labels import codes_of, distinct, members_of
from mgreduce.backends.piece import Groups, Piece
from mgreduce.reductions.dtypes import kind_of
from mgreduce.reductions.partial import Partial, Shape, assemble
from mgreduce.reductions.request import NEVER_MASKED, Request

# Labels sorted at a time, which bounds scratch memory and keeps a CPU's reads within its caches.
HOST_LABELS = 1 << 20
GPU_LABELS = 1 << 26
# A slab costs a partial for each group, so with many groups it is longer.
LABELS_FOR_A_GROUP = 64
MOST_LABELS = 1 << 31
MOST_GROUPS = 1 << 28

# Groups are taken together if their sizes are within this factor.
LIKE_SIZES = 4


class Fill(NamedTuple):
    dtype: np.dtype  # of the result, which may be wider than the request's to hold the value
    value: Any  # for a group with no members; None if there is no such value


class Grouping(NamedTuple):
    """A request, and what it takes to make it one by groups."""

    request: Request
    axis: int
    count: int  # type: ignore[assignment]
    groups: np.ndarray | None  # None if the labels are codes already
    fills: tuple[Fill, ...]  # one for each of the request's outputs


@dataclass(frozen=True, eq=False)
class GroupPartial:
    """Only of the groups that were met, since a chunk often has few of them."""

    present: np.ndarray  # their codes, in order
    partial: Partial  # with one output for each of those along the axis
    axis: int

    def __sizeof__(self) -> int:
        return self.present.nbytes + self.partial.nbytes

    def merge(self, other: "GroupPartial") -> "GroupPartial":
        present = distinct(np.concatenate([self.present, other.present]))
        ours, theirs = (
            _spread([(each.present, each.partial)], present, each.partial, self.axis)
            for each in (self, other)
        )
        return GroupPartial(present, ours.merge(theirs), self.axis)


def reduce(piece: Piece, labels: Any, grouping: Grouping, settings: Settings) -> list[Any]:
    """The results for a piece that has the whole axis. They are where the piece's data is."""
    like_gpu = on_gpu(piece.data)
    with runtime.device_of(piece.data):
        if len(labels) > _slab_length(piece, grouping, settings):
            return finish(partial(piece, labels, grouping, settings), grouping, like_gpu=like_gpu)
        parts = [
            (codes, dispatch.reduce(some, grouping.request, settings))
            for codes, some in _by_size(piece, labels, grouping, settings)
        ]
        return _scattered(parts, piece.shape, grouping, like_gpu)


def partial(piece: Piece, labels: Any, grouping: Grouping, settings: Settings) -> GroupPartial:
    axis, step = grouping.axis, _slab_length(piece, grouping, settings)

    def of_slab(start: int) -> GroupPartial:
        slab = piece.cut(_along(axis, slice(start, start + step), piece.data.ndim))
        parts = [
            (codes, dispatch.partial([some], grouping.request, settings))
            for codes, some in _by_size(slab, labels[start : start + step], grouping, settings)
        ]
        present = np.sort(np.concatenate([np.arange(0), *(codes for codes, _ in parts)]))
        like = Partial(grouping.request.operators, (), slab.shape, (), slab.elements)
        return GroupPartial(present, _spread(parts, present, like, axis), axis)

    with runtime.device_of(piece.data):
        return functools.reduce(GroupPartial.merge, map(of_slab, range(0, len(labels) or 1, step)))


def finish(total: GroupPartial, grouping: Grouping, *, like_gpu: bool) -> list[Any]:
    values = dispatch.finish(total.partial, grouping.request, like_gpu=like_gpu)
    return _scattered([(total.present, values)], total.partial.shape, grouping, like_gpu)


def _stays_on_gpu(piece: Piece, settings: Settings) -> bool:
    return on_gpu(piece.data) and settings.device != "cpu"


def _slab_length(piece: Piece, grouping: Grouping, settings: Settings) -> int:
    least = GPU_LABELS if _stays_on_gpu(piece, settings) else HOST_LABELS
    return min(max(least, LABELS_FOR_A_GROUP * grouping.count), MOST_LABELS)


def _by_size(
    piece: Piece, labels: Any, grouping: Grouping, settings: Settings
) -> Iterator[tuple[np.ndarray, Piece]]:
    """The codes of some groups, in order, and a piece with an output for each of those."""
    if not len(labels):
        return
    axis, resident = grouping.axis, _stays_on_gpu(piece, settings)
    place = runtime.current().upload if resident else to_host
    labels = place(labels) if on_gpu(labels) else labels
    codes = labels if grouping.groups is None else codes_of(labels, grouping.groups)
    members, sizes = members_of(codes, grouping.count)
    members, bounds = place(members), np.stack([np.cumsum(sizes) - sizes, sizes], axis=1)
    if piece.weights is not None and grouping.request.weight is None:
        piece = _without_weightless(piece, grouping.request.skipna)

    left = np.flatnonzero(sizes)
    while len(left):
        longest = int(sizes[left].max())
        alike = sizes[left] * LIKE_SIZES >= longest
        chosen, left = left[alike], left[~alike]
        own = place(bounds[chosen].astype(np.uint32)) if resident else bounds[chosen]
        repeated = piece.mapped(functools.partial(_repeated, axis=axis, count=len(chosen)))
        groups = Groups(own, members, longest)
        yield chosen, repeated._replace(axes=(axis + 1,), extent=(longest,), groups=groups)


def _broadcast(array: Any, shape: Shape) -> Any:
    return (runtime.current().broadcast if on_gpu(array) else np.broadcast_to)(array, shape)


def _repeated(array: Any, axis: int, count: int) -> Any:
    shape = (*array.shape[:axis], count, *array.shape[axis:])
    return _broadcast(array[(*(slice(None),) * axis, None)], shape)


def _without_weightless(piece: Piece, skipna: bool) -> Piece:
    """For the extremes, weights only say which elements count."""
    weights = without_repeats(piece.weights)
    keep = _nonzero(weights)
    if skipna:
        keep &= weights == weights
    if piece.where is not None:
        keep = keep & without_repeats(piece.where)
    return piece._replace(where=_broadcast(keep, piece.shape), weights=None)


def _nonzero(array: Any) -> Any:
    if array.dtype.kind == "c":
        return _nonzero(array.real) | _nonzero(array.imag)
    if on_gpu(array) and kind_of(array.dtype) == "f":  # CuPy would compare a subnormal as zero
        return array.view(f"u{array.itemsize}") << 1 != 0
    return array != 0


def _along(axis: int, index: Any, ndim: int) -> tuple[Any, ...]:
    return tuple(index if each == axis else slice(None) for each in range(ndim))


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _spread(
    parts: Sequence[tuple[np.ndarray, Partial]], present: np.ndarray, like: Partial, axis: int
) -> Partial:
    """One partial for the groups `present`, from some that each have a few of those."""
    shape = _resized(like.shape, axis, len(present))
    if len(parts) == 1 and len(parts[0][0]) == len(present):
        whole = parts[0][1]
    elif not parts or not math.prod(shape):
        whole = Partial.empty(like.operators, shape, ())
    else:
        places = np.arange(math.prod(shape)).reshape(shape)
        given = [(places.take(present.searchsorted(c), axis).ravel(), part) for c, part in parts]
        if sum(len(codes) for codes, _ in parts) < len(present):
            given.insert(0, (places.ravel(), Partial.empty(like.operators, shape, ())))
        whole = assemble(given, shape)
    return replace(whole, extent=(), seen=like.seen)


def _scattered(
    parts: Sequence[tuple[np.ndarray, list[Any]]], like: Shape, grouping: Grouping, like_gpu: bool
) -> list[Any]:
    """The results for all groups, from the values for some."""
    return [
        _filled([(codes, values[at]) for codes, values in parts], like, grouping, at, like_gpu)
        for at in range(len(grouping.fills))
    ]


def _filled(
    parts: Sequence[tuple[np.ndarray, Any]],
    like: Shape,
    grouping: Grouping,
    at: int,
    like_gpu: bool,
) -> Any:
    (request, axis, count), (dtype, fill) = grouping[:3], grouping.fills[at]
    met = sum(len(codes) for codes, _ in parts)
    if len(parts) == 1 and met == count and parts[0][1].dtype == dtype:
        return parts[0][1]
    shape, stat = _resized(like, axis, count), request.outputs[at].stat
    place = runtime.current().upload if like_gpu else np.asarray
    result = runtime.current().empty(shape, dtype) if like_gpu else np.zeros(shape, dtype)
    if request.masked and stat not in NEVER_MASKED:
        result = np.ma.MaskedArray(result, fill is None)
    if met < count and fill is not None:
        result[...] = place(np.asarray(fill))
    elif met < count and not request.masked:
        raise ValueError(
            f"a group is empty, and a {stat} of dtype {dtype} cannot be NaN; give a fill_value"
        )
    for codes, values in parts:
        result[_along(axis, place(codes), len(shape))] = values
    return result
