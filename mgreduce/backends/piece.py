"""A chunk together with what is to be reduced of it, and how to cut it into boxes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.arrays import broadcast, concatenated, on_gpu, to_host, without_repeats
from mgreduce.backends.cuda import runtime
from mgreduce.operators.partial import Shape

Box = tuple[slice, ...]
Allocate = Callable[[int], np.ndarray]  # gives that many uint8, which may be pinned

_CACHE_LINE = 64


def new_bytes(size: int, make: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """From the start of a cache line, to which the kernel copies a file an eighth faster."""
    space = make(size + _CACHE_LINE, np.uint8)
    return space[-space.ctypes.data % _CACHE_LINE :][:size]


class Groups(NamedTuple):
    """Picks each output's elements from a piece's one reduced axis.

    The axis before that one counts the groups, and the data repeats along it. These arrays are
    where the work will be done: uint32 on a GPU, or any integers on the host.
    """

    bounds: Any  # (groups, 2): where each starts within `members`, and its size
    members: Any  # positions along the reduced axis
    longest: int

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """On the host: a row of positions for each group, and which of those are its own."""
        starts, sizes = self.bounds.T[..., None]
        steps = np.arange(max(sizes.max(), 1))
        return self.members.take(starts + steps, mode="clip"), steps < sizes


class Piece(NamedTuple):
    data: Any  # NumPy or CuPy, with at least one axis
    axes: Shape  # those to reduce, in increasing order
    origin: Shape  # where it starts on those axes ...
    extent: Shape  # ... within the space that argmin and argmax index
    where: Any = None  # of data's shape and place: True for the elements to keep
    hidden: Any = None  # a masked array's mask: True for the elements to leave out
    weights: Any = None  # of data's shape and place
    groups: Groups | None = None
    labels: Any = None  # one for each position along the one reduced axis, beside it or on the host

    @classmethod
    def of(
        cls, chunk: Any, axes: Shape, where: Any = None, weights: Any = None, labels: Any = None
    ) -> "Piece":
        """A chunk by itself. The others need only broadcast against it.

        Labels vary only along the reduced axes, which become one: the first of them.
        """
        hidden = None
        if not on_gpu(chunk):
            if np.ma.getmask(chunk) is not np.ma.nomask:
                hidden = np.atleast_1d(chunk.mask)
            chunk = np.asarray(chunk)
        if chunk.ndim == 0:
            chunk, axes = chunk.reshape(1), (0,)
        if isinstance(weights, np.ma.MaskedArray) and weights.mask is not np.ma.nomask:
            where = ~weights.mask if where is None else ~weights.mask & to_host(where)
        where, weights = (None if a is None else _beside(chunk, a) for a in (where, weights))
        extent = tuple(map(chunk.shape.__getitem__, axes))
        piece = cls(chunk, axes, (0,) * len(axes), extent, where, hidden, weights)
        if labels is None:
            return piece
        with runtime.device_of(chunk):
            return piece._labelled(runtime.placed(labels, like=chunk) if on_gpu(labels) else labels)

    @classmethod
    def joined(cls, pieces: Sequence["Piece"]) -> "Piece":
        """A copy of pieces of one `form`, one after another along the first reduced axis."""
        first = pieces[0]
        if len(pieces) == 1:
            return first
        names = "data", "where", "hidden", "weights", "labels"
        with runtime.device_of(first.data):
            joined = {
                name: concatenated(arrays, 0 if name == "labels" else first.axes[0])
                for name in names
                if (arrays := [getattr(piece, name) for piece in pieces])[0] is not None
            }
        return first._replace(**joined)

    @property
    def form(self) -> tuple[Any, ...]:
        """What must be the same for pieces to be joined."""
        shape, axis = self.data.shape, self.axes[0]
        kinds = map(type, (self.data, self.where, self.hidden, self.weights, self.labels))
        return shape[:axis], shape[axis + 1 :], runtime.gpu_of(self.data), *kinds

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.data.itemsize

    @property
    def is_plain(self) -> bool:
        """Whether it is all of a host array, and nothing else."""
        extras = self.where, self.hidden, self.weights, self.groups
        return isinstance(self.data, np.ndarray) and all(each is None for each in extras)

    @property
    def shape(self) -> Shape:
        """With `groups`, as if each were padded to the longest."""
        shape = self.data.shape
        if self.groups is None:
            return shape
        return (*shape[: self.axes[0]], self.groups.longest, *shape[self.axes[0] + 1 :])

    @property
    def kept_axes(self) -> Shape:
        return tuple([axis for axis in range(self.data.ndim) if axis not in self.axes])

    @property
    def output_shape(self) -> Shape:
        return tuple([size for axis, size in enumerate(self.data.shape) if axis not in self.axes])

    @property
    def reduced_shape(self) -> Shape:
        return tuple(map(self.shape.__getitem__, self.axes))

    @property
    def elements(self) -> int:
        """How many each output has."""
        return math.prod(self.reduced_shape)

    @property
    def reduces_fastest_axis(self) -> bool:
        """Whether an output's elements lie closer together than neighbouring outputs do."""
        return self.by_stride(range(self.data.ndim))[-1] in self.axes

    def row_steps(self, slots: Any = None) -> tuple[int | None, ...]:
        """For each kept axis, how far apart its outputs lie in a table.

        With `slots`, the axis that counts groups has None: each group's rows start at its slot.
        """
        slotted = None if slots is None else self.axes[0] - 1
        sizes = [1 if at == slotted else size for at, size in enumerate(self.output_shape)]
        return tuple(
            None if at == slotted else math.prod(sizes[at + 1 :]) for at in range(len(sizes))
        )

    def by_stride(self, axes: Sequence[int]) -> list[int]:
        """The axes from slowest to fastest in memory. Repeated and single elements are slowest."""
        shape, strides = self.data.shape, self.data.strides
        return sorted(
            axes, key=lambda axis: -((shape[axis] > 1 and abs(strides[axis])) or math.inf)
        )

    def boxes(self, axes: Shape, limit: int) -> Iterator[Box]:
        """Cut these axes, in memory order, so that no box has over `limit` positions on them."""
        shape = self.shape
        box = [slice(None)] * len(shape)
        order = self.by_stride(axes) if math.prod([shape[axis] for axis in axes]) > limit else []
        steps = {}
        for axis in reversed(order):
            steps[axis] = max(1, min(shape[axis], limit))
            limit //= shape[axis]
        for starts in itertools.product(*(range(0, shape[axis], steps[axis]) for axis in order)):
            for axis, start in zip(order, starts, strict=True):
                box[axis] = slice(start, start + steps[axis])
            yield tuple(box)

    def cut(self, box: Box) -> "Piece":
        if box.count(slice(None)) == len(box):
            return self
        moves = [box[axis].start or 0 for axis in self.axes]
        origin = tuple([start + move for start, move in zip(self.origin, moves, strict=True)])
        groups = self.groups
        if groups is not None:
            (axis,), (skipped,) = self.axes, moves
            longest = len(range(groups.longest)[box[axis]])
            starts, sizes = groups.bounds[box[axis - 1]].T
            bounds = np.stack([starts + skipped, np.clip(sizes - skipped, 0, longest)], axis=1)
            groups = Groups(bounds, groups.members, longest)
            box = (*box[:axis], slice(None), *box[axis + 1 :])
        labels = None if self.labels is None else self.labels[box[self.axes[0]]]
        cut = self.mapped(lambda array: array[box])
        return cut._replace(origin=origin, groups=groups, labels=labels)

    def mapped(self, change: Callable[[Any], Any]) -> "Piece":
        """With the data, and each array of its shape, changed alike."""
        beside = (None if a is None else change(a) for a in (self.where, self.hidden, self.weights))
        return Piece(change(self.data), self.axes, self.origin, self.extent, *beside)

    def gathered(self) -> "Piece":
        """Without `groups`: a copy of their elements, padded to the largest. Cut first."""
        if self.groups is None:
            return self
        (axis,), (chosen, real) = self.axes, self.groups.padded()
        before = (slice(None),) * (axis - 1)
        dense = self.mapped(lambda array: array[(*before, 0)][(*before, chosen)])
        if real[:, -1].all():
            return dense
        real = _beside(dense.data, real.reshape(real.shape + (1,) * (self.data.ndim - axis - 1)))
        return dense._replace(where=real if dense.where is None else dense.where & real)

    def keep(self) -> Any:
        """`where` and the mask as one array, or None. It may be a copy, so cut first."""
        if self.hidden is None:
            return self.where
        return ~self.hidden if self.where is None else self.where & ~self.hidden

    def _labelled(self, labels: Any) -> "Piece":
        axes, first = self.axes, self.axes[0]
        sizes = (1,) * (self.data.ndim - labels.ndim) + labels.shape
        labels = broadcast(labels.reshape([sizes[axis] for axis in axes]), self.reduced_shape)
        piece, length = self, (self.elements,)
        if len(axes) > 1:
            kept, shape = self.kept_axes, self.output_shape
            order = *kept[:first], *axes, *kept[first:]
            piece = self.mapped(
                lambda array: array.transpose(order).reshape(shape[:first] + length + shape[first:])
            )
        return piece._replace(axes=(first,), origin=(0,), extent=length, labels=labels.reshape(-1))


def _beside(data: Any, other: Any) -> Any:
    """`other` on the same device as the data, and of its shape."""
    other = without_repeats(other if on_gpu(other) else np.asarray(other))
    if on_gpu(data) and not other.dtype.isnative:
        other = other.astype(other.dtype.newbyteorder())
    return np.broadcast_to(runtime.placed(other, like=data), data.shape)
