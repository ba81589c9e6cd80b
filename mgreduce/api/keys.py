"""What to group by: labels with their groups or bins, and several of those as one code."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mgreduce.aggregations.groups import MOST_GROUPS
from mgreduce.api.inputs import is_lazy
from mgreduce.api.intervals import Intervals
from mgreduce.api.labels import as_groups, coded, coded_by, groups_of
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import runtime


class Key(NamedTuple):
    labels: Any
    groups: Any  # for bins, their ends
    bins: Intervals | None = None

    @classmethod
    def of(cls, labels: Any, given: Any, groups: Any, bins: Intervals | None = None) -> "Key":
        """`given` is what the labels were converted from."""
        if bins is not None:
            if groups is not None:
                raise ValueError("give groups or bins for a key, not both")
            return cls(labels, bins.ends, bins)
        if groups is None and is_lazy(labels):
            raise ValueError("a Dask by needs groups=, since the result's shape must be known")
        if labels.dtype.kind in "cV":
            raise TypeError(f"labels cannot have dtype {labels.dtype}; use numbers, times or text")
        if groups is None:
            return cls(labels, groups_of(labels.ravel(), given))
        return cls(labels, as_groups(groups, labels.dtype))

    def codes(self) -> Any:
        if self.bins is None:
            return coded(self.labels, self.groups, stays=True)
        return coded_by(self.bins.coder(self.labels.dtype), self.labels, len(self.groups), True)


def joined(keys: Sequence[Key]) -> tuple[Any, Any]:
    """The labels and the groups of `by_groups`. The keys' labels broadcast against each other."""
    if len(keys) == 1 and keys[0].bins is None:
        return keys[0].labels, keys[0].groups
    counts = [len(key.groups) for key in keys]
    check_product(counts)
    return joint_codes([key.codes() for key in keys], counts), math.prod(counts)


def check_product(counts: Sequence[int], most: int = MOST_GROUPS) -> None:
    if math.prod(counts) > most:
        product = " x ".join(f"{count:,}" for count in counts)
        raise ValueError(
            f"the keys make {product} = {math.prod(counts):,} groups, and the limit is {most:,}"
        )


def joint_codes(codes: Sequence[Any], counts: Sequence[int]) -> Any:
    """In C order. If any key leaves a position out, it has the number of all the groups."""
    if len(codes) == 1:
        return codes[0]
    if not any(map(is_lazy, codes)):
        return _joint(counts, *(runtime.placed(each, like=codes[0]) for each in codes))
    import dask.array as da

    from mgreduce.execute.align import aligned

    like = next(filter(is_lazy, codes))
    if like.ndim > 1:  # Keys may lie along different axes.
        own = (each.chunks if is_lazy(each) else [(n,) for n in each.shape] for each in codes)
        chunks = [max(sizes, key=lambda c: (sum(c), len(c))) for sizes in zip(*own, strict=True)]
        like = da.empty(tuple(map(sum, chunks)), chunks=tuple(chunks))
    lazy = [aligned(to_host(each), like, "by") for each in codes]
    meta = np.zeros((0,) * like.ndim, np.min_scalar_type(math.prod(counts)))
    return da.map_blocks(functools.partial(_joint, counts), *lazy, chunks=like.chunks, meta=meta)


def _joint(counts: Sequence[int], first: Any, *others: Any) -> Any:
    total = math.prod(counts)
    with runtime.device_of(first):
        joint, kept = first.astype(np.min_scalar_type(total)), first < counts[0]
        for codes, count in zip(others, counts[1:], strict=True):
            kept = kept & (codes < count)
            joint = joint * min(count, total) + codes.astype(joint.dtype)
        return np.where(kept, joint, joint.dtype.type(total))


def unfolded(values: Any, axis: int, counts: tuple[int, ...]) -> Any:
    """With an axis for each key, in place of this one of the joint codes."""
    if len(counts) == 1:
        return values
    if not counts:
        return values[(*[slice(None)] * axis, 0, ...)]
    if not is_lazy(values):
        with runtime.device_of(values):
            return values.reshape(values.shape[:axis] + counts + values.shape[axis + 1 :])
    # Dask's own reshape needs the sizes of all chunks.
    chunks = (*values.chunks[:axis], *((count,) for count in counts), *values.chunks[axis + 1 :])
    meta = values._meta.reshape((0,) * len(chunks))
    step = functools.partial(unfolded, axis=axis, counts=counts)
    return values.map_blocks(
        step, chunks=chunks, new_axis=range(axis + 1, axis + len(counts)), meta=meta
    )
