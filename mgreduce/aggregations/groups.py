"""A statistic for each group along an axis, in one pass and with the ordinary operators.

The positions along the axis are sorted by label, and each output reads its elements through that
list. Groups of like size are taken together, so that none waits for a much larger one.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mgreduce.aggregations.contract import Aggregation, Result, State, Values
from mgreduce.aggregations.reduction import Reduce, finished_table, new_table, without_weightless
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cpu.table import takes_thin
from mgreduce.backends.cuda import members as cuda_members
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.whole import signature
from mgreduce.backends.labels import codes_of, members_of
from mgreduce.backends.piece import Groups, Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.partial import Shape

# Labels sorted at a time, which bounds scratch memory and keeps a CPU's reads within its caches.
HOST_LABELS = 1 << 20
GPU_LABELS = 1 << 26
# A slab costs a partial for each group, so with many groups it is longer.
LABELS_FOR_A_GROUP = 64
MOST_LABELS = 1 << 31
MOST_GROUPS = 1 << 28

# Without a sort, every key has a row. With more than this for each label, most would stay empty.
MOST_ROWS = 2
GAPS = 4  # Integer labels are their own keys if their range is at most this many times the groups.

# Groups are taken together if their sizes are within this factor.
LIKE_SIZES = 4

MOST_PREPARED = 256
_prepared: dict[Any, Callable[..., Values]] = {}


class Fill(NamedTuple):
    dtype: np.dtype  # of the result, which may be wider than the request's to hold the value
    value: Any  # for a group with no members; None if there is no such value


@dataclass(frozen=True, eq=False)
class ByGroups(Aggregation):
    """A state has rows only for the groups that it has met, since a chunk often has few of them.

    Its notes are their codes, in the order of the rows.
    """

    axis: int
    count: int
    groups: np.ndarray | None  # None if the labels are codes already
    fills: tuple[Fill, ...]  # one for each of the request's outputs

    @property
    def results(self) -> list[Result]:
        pairs = zip(super().results, self.fills, strict=True)
        return [each._replace(dtype=fill.dtype, in_place=(self.count,)) for each, fill in pairs]

    @property
    def rows_each(self) -> int:
        return self.count

    @property
    def takes_thin(self) -> bool:
        return takes_thin(self.request)

    def start(self, shape: Shape, device: Device) -> State:
        return State(shape, new_table(self.request, 0, device), np.arange(0))

    def add(self, state: State, piece: Piece) -> None:
        for slab in self.slabs(piece):
            kept = without_weightless(slab, self.request)
            for codes, groups in self._by_size(slab):
                state.store.add(self._picked(kept, groups), self.settings, slots_for(state, codes))

    def merge(self, state: State, other: State) -> None:
        state.store.merge(other.store, slots_for(state, other.notes), threads=self.settings.threads)

    def finish(self, state: State, resident: bool) -> Values:
        flat = finished_table(state, self.request, resident, self.settings.threads)
        return self.arranged(flat, state, resident)

    def arranged(self, flat: Values, state: State, resident: bool) -> Values:
        """The results, from a value for each of the state's rows."""
        shape = len(state.notes), *state.shape
        values = [np.moveaxis(each.reshape(shape), 0, self.axis) for each in flat]
        return self.scattered([(state.notes, values)], state.shape, resident)

    def whole(self, piece: Piece) -> Values:
        if piece.elements > self.slab_length(piece):
            return super().whole(piece)
        piece = without_weightless(piece, self.request)
        parts = [(codes, self._reduced(piece, groups)) for codes, groups in self._by_size(piece)]
        return self.scattered(parts, piece.output_shape, on_gpu(piece.data))

    def slabs(self, piece: Piece) -> Iterator[Piece]:
        step = self.slab_length(piece)
        for start in range(0, piece.elements, step):
            yield piece.cut(along(self.axis, slice(start, start + step), piece.data.ndim))

    def members(self, piece: Piece, keys: range | None = None) -> tuple[Any, np.ndarray]:
        """The positions of each group in turn, or of each of `keys`, and how many each has."""
        labels = piece.labels
        if on_gpu(labels):
            labels = runtime.placed(labels, like=self._stays_on_gpu(piece) and piece.data)
        if keys is None:
            keys = range(self.count)
            labels = labels if self.groups is None else codes_of(labels, self.groups)
        elif not on_gpu(labels):
            own = np.subtract(labels, wrapped(keys.start), dtype=np.int64, casting="unsafe")
            labels = np.minimum(own.view(np.uint64), len(keys)).view(np.int64)  # below them too
        if on_gpu(labels):
            return cuda_members.members_of(labels, keys, in_order=self.indexed)
        return members_of(labels, len(keys))

    def range_of_groups(self, labels: Any, gaps: int) -> range | None:
        """If the labels can serve as keys within it, and it has at most `gaps` for each group."""
        groups = self.groups
        if groups is None or np.ma.isMaskedArray(labels) or not labels.dtype.isnative:
            return None
        if not (self.count and labels.dtype.kind in "iu" and groups.dtype.kind in "iu"):
            return None
        least, greatest, limits = int(groups.min()), int(groups.max()), _limits(labels.dtype)
        held = least in limits and greatest in limits
        return range(least, greatest + 1) if held and greatest - least < gaps * self.count else None

    def rows_among(self, keys: range) -> np.ndarray:
        """Each group's place in its `range_of_groups`."""
        assert self.groups is not None
        return self.groups.astype(np.int64) - wrapped(keys.start)

    def scattered(
        self, parts: Sequence[tuple[np.ndarray, Values]], outputs: Shape, resident: bool
    ) -> Values:
        """The results for all groups, from the codes and the values of some."""
        place = runtime.current().upload if resident else np.asarray
        met, results = sum(len(codes) for codes, _ in parts), []
        in_order = len(parts) == 1 and met == self.count and not (np.diff(parts[0][0]) < 0).any()
        for at, (declared, (_, fill)) in enumerate(zip(self.results, self.fills, strict=True)):
            name, dtype, masked, leading, _ = declared
            if in_order and (only := parts[0][1][at]).dtype == dtype and only.flags.c_contiguous:
                results.append(only)
                continue
            shape: Any = *leading, *outputs[: self.axis], self.count, *outputs[self.axis :]
            result = (runtime.current().empty if resident else np.zeros)(shape, dtype)
            if masked:
                result = np.ma.MaskedArray(result, fill is None)
            if met < self.count and fill is not None:
                result[...] = place(np.asarray(fill))
            elif met < self.count and not masked:
                raise ValueError(
                    f"a group is empty, and its {name} of dtype {dtype} cannot be NaN; "
                    "give a fill_value"
                )
            for codes, values in parts:
                result[along(len(leading) + self.axis, place(codes), len(shape))] = values[at]
            results.append(result)
        return results

    def _stays_on_gpu(self, piece: Piece) -> bool:
        return on_gpu(piece.data) and self.settings.device != "cpu"

    def slab_length(self, piece: Piece) -> int:
        least = GPU_LABELS if self._stays_on_gpu(piece) else HOST_LABELS
        return min(max(least, LABELS_FOR_A_GROUP * self.count), MOST_LABELS)

    def _by_size(self, piece: Piece) -> Iterator[tuple[np.ndarray, Groups]]:
        """The codes of some groups, in order, and their members."""
        if not piece.elements:
            return
        resident = self._stays_on_gpu(piece)
        place = runtime.current().upload if resident else to_host
        keys = self.range_of_groups(piece.labels, GAPS)
        members, sizes = self.members(piece, keys)
        rows = slice(None) if keys is None else self.rows_among(keys)
        members, bounds = place(members), np.empty((self.count, 2), np.uint32 if resident else int)
        starts, sizes = (sizes.cumsum() - sizes)[rows], sizes[rows]
        bounds[:, 0], bounds[:, 1] = starts, sizes

        while longest := int(sizes.max(initial=0)):
            (chosen,) = (sizes >= -(-longest // LIKE_SIZES)).nonzero()
            yield chosen, Groups(place(bounds.take(chosen, 0)), members, longest)
            sizes[chosen] = 0

    def _picked(self, piece: Piece, groups: Groups) -> Piece:
        """With an output for each of the groups."""
        axis, count = self.axis, len(groups.bounds)
        repeated = piece.mapped(functools.partial(_repeated, axis=axis, count=count))
        extent = piece.extent if self.indexed else (groups.longest,)
        return repeated._replace(axes=(axis + 1,), extent=extent, groups=groups)

    def _reduced(self, piece: Piece, groups: Groups) -> Values:
        """Launches are remembered by their form, as those of a plain call are."""
        reduce, data = Reduce(self.request, self.settings), piece.data
        if not (self._stays_on_gpu(piece) and piece.where is None and piece.weights is None):
            return reduce.whole(self._picked(piece, groups))
        sizes = self.axis, len(groups.bounds), groups.longest
        form = self.request, self.settings, signature(data), sizes
        if (prepared := _prepared.get(form)) is None:
            if (prepared := reduce.prepared(self._picked(piece, groups))) is None:
                return reduce.whole(self._picked(piece, groups))
            if len(_prepared) >= MOST_PREPARED:
                _prepared.clear()
            _prepared[form] = prepared
        return prepared(data, groups)


def check_count(count: int) -> None:
    if count > MOST_GROUPS:
        raise ValueError(f"there are {count} groups, and the limit is {MOST_GROUPS}")


def slots_for(state: State, codes: np.ndarray) -> np.ndarray:
    """The first row of each of these groups. Those that are new to the state get rows now."""
    if state.notes is None:  # It has had all of them from the start.
        return codes * math.prod(state.shape)
    state.notes = np.concatenate([state.notes, codes[~np.isin(codes, state.notes)]])
    order, outputs = np.argsort(state.notes, kind="stable"), math.prod(state.shape)
    state.store.grow(len(order) * outputs)
    return order[state.notes.searchsorted(codes, sorter=order)] * outputs


def wrapped(whole: int) -> int:
    """As an int64, with which subtraction gives the same bits."""
    return (whole + 2**63) % 2**64 - 2**63


@functools.cache
def _limits(dtype: np.dtype) -> range:
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def _repeated(array: Any, axis: int, count: int) -> Any:
    shape = (*array.shape[:axis], count, *array.shape[axis:])
    return np.broadcast_to(array[(*(slice(None),) * axis, None)], shape)


def along(axis: int, index: Any, ndim: int) -> tuple[Any, ...]:
    return tuple(index if each == axis else slice(None) for each in range(ndim))
