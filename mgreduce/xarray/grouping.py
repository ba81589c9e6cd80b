"""Which group each position is in, and the groups' coordinates, for any of xarray's keys."""

import copy
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.groupers import BinGrouper, EncodedGroups, Grouper, UniqueGrouper

from mgreduce.api.inputs import is_lazy
from mgreduce.api.intervals import Intervals
from mgreduce.api.keys import Key, check_product, joined, joint_codes
from mgreduce.api.labels import as_labels, coded
from mgreduce.backends.labels import distinct
from mgreduce.xarray import base, gaps


class NamedKey(NamedTuple):
    name: Hashable  # of the groups' dimension
    dims: tuple[Hashable, ...]  # of the labels
    key: Key
    coords: xr.Coordinates
    may_be_empty: bool | None = None  # whether a group may have no label; None if the codes tell

    @classmethod
    def of(cls, by: xr.DataArray, grouper: Grouper, is_bare: bool = False) -> "NamedKey":
        """`is_bare` says that the labels only number a dimension that has no coordinate.

        xarray's groupers list each group's positions in Python, on the host. So labels and bins
        that `mg.groupby` takes are left to that, wherever they lie.
        """
        if not isinstance(grouper, Grouper):
            raise TypeError(
                f"{by.name!r} needs one of xarray.groupers, not {type(grouper).__name__}"
            )
        by = by.rename("group") if by.name is None else by
        if type(grouper) is BinGrouper and _has_plain_bins(grouper, by):
            return _binned(by, grouper)
        has_levels = isinstance(by.indexes.get(by.name), pd.MultiIndex)
        if type(grouper) is UniqueGrouper and not has_levels:
            return _labelled(by, grouper.labels, is_bare)
        found = copy.deepcopy(grouper).factorize(by)  # It keeps what it learns.
        if type(grouper).__name__ == "SeasonResampler":
            # It numbers only the seasons that occur, so after a gap they would get wrong dates.
            latest = found.full_index.searchsorted(by.to_index(), side="right") - 1
            found.codes = found.codes.where(found.codes < 0, latest)
        return cls.encoded(found)

    @classmethod
    def encoded(cls, found: EncodedGroups, name: Hashable = None) -> "NamedKey":
        """From what a grouper of xarray's has found."""
        (own,), codes, index = found.unique_coord.dims, found.codes, found.full_index
        name = own if name is None else name
        if isinstance(index, pd.MultiIndex):
            coords = xr.Coordinates.from_pandas_multiindex(index, name)
        elif own in found.coords:
            coords = _coordinate(name, index.rename(name), codes.attrs)
        else:
            coords = xr.Coordinates()
        return cls(name, codes.dims, Key(codes.data, np.arange(len(index))), coords)


@dataclass(frozen=True, eq=False)
class Grouping:
    """The keys as one. With none, all positions are in one group, which has no dimension."""

    labels: xr.Variable = field(default_factory=lambda: xr.Variable((), np.uint8(0)))
    groups: Any = 1  # as `by_groups` takes them
    sizes: Mapping[Hashable, int] = field(default_factory=dict)
    keys: Sequence[NamedKey] = ()

    @classmethod
    def of(cls, keys: Sequence[NamedKey]) -> "Grouping":
        names = [key.name for key in keys]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two keys are named {twice[0]!r}; rename one")
        dims = list(dict.fromkeys(dim for key in keys for dim in key.dims))
        labels, groups = joined(
            [key._replace(labels=_along(key.labels, own, dims)) for _, own, key, *_ in keys]
        )
        sizes = {each.name: len(each.key.groups) for each in keys}
        return cls(gaps.holding(dims, labels), groups, sizes, keys)

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return self.labels.dims

    @property
    def count(self) -> int:
        return math.prod(self.sizes.values())

    @functools.cached_property
    def codes(self) -> Any:
        """Each position's group, in C order, or `count` if it has none."""
        if isinstance(self.groups, int):
            return self.labels.data
        return coded(self.labels.data, self.groups, stays=True)

    @functools.cached_property
    def occupied(self) -> xr.Variable:
        """Whether each group has a position, for labels in memory."""
        found = np.zeros(self.count + 1, bool)
        with base.gpu_context(self.labels):
            found[distinct(self.codes.ravel())] = True
        return xr.Variable(list(self.sizes), found[:-1].reshape(tuple(self.sizes.values())))

    @property
    def may_be_empty(self) -> bool:
        """Whether a group may have no position. Lazy labels are not read to tell."""
        said = [key.may_be_empty for key in self.keys]
        if any(said) or is_lazy(self.labels.data):
            return True
        is_known = not said or (said == [False] and len(self.sizes) == 1)
        return not (is_known or self.occupied.data.all())

    def at_each_position(self, kept: Sequence[Hashable]) -> "Grouping":
        """With groups of its own at each position along these dimensions of the labels."""
        if not kept:
            return self
        sizes = {dim: self.labels.sizes[dim] for dim in kept}
        counts = [self.count, *sizes.values()]
        check_product(counts)
        places = [_along(np.arange(size), [dim], self.dims) for dim, size in sizes.items()]
        labels = xr.Variable(self.dims, joint_codes([self.codes, *places], counts))
        return replace(self, labels=labels, groups=math.prod(counts), sizes={**self.sizes, **sizes})


def _labelled(by: xr.DataArray, groups: Any, is_bare: bool) -> NamedKey:
    labels = gaps.holding(by.dims, as_labels(by))
    if groups is None and labels.chunks is not None:
        raise ValueError("by is lazy, so the result's shape is unknown; give groups=, or load it")
    with base.gpu_context(labels):
        key = Key.of(labels.data, by, groups)
    is_numbering = is_bare and groups is None
    coords = xr.Coordinates() if is_numbering else _coordinate(by.name, key.groups, by.attrs)
    return NamedKey(by.name, by.dims, key, coords, groups is not None)


def _has_plain_bins(grouper: BinGrouper, by: xr.DataArray) -> bool:
    bins = grouper.bins
    if isinstance(bins, pd.IntervalIndex):
        return bins.closed in ("left", "right") and bool((bins.left[1:] == bins.right[:-1]).all())
    spans_times = isinstance(bins, int | np.integer) and by.dtype.kind in "mM"
    return grouper.duplicates == "raise" and not spans_times


def _binned(by: xr.DataArray, grouper: BinGrouper) -> NamedKey:
    labels, name, given = gaps.holding(by.dims, as_labels(by)), f"{by.name}_bins", grouper.labels
    with base.gpu_context(labels):
        bins = Intervals.of(grouper.bins, labels.data, grouper.right, grouper.include_lowest)
    if isinstance(grouper.bins, pd.IntervalIndex):
        named = grouper.bins if given is None else pd.Index(given)
    else:
        how = {"precision": grouper.precision, "include_lowest": grouper.include_lowest}
        names = range(len(bins.ends)) if given is False else given
        named = pd.cut(bins.edges[:0], bins.edges, bins.right, names, **how).categories
    key = Key.of(labels.data, by, None, bins)
    return NamedKey(name, by.dims, key, _coordinate(name, named, by.attrs))


def _coordinate(name: Hashable, labels: Any, attrs: Mapping[Any, Any]) -> xr.Coordinates:
    return xr.Coordinates({name: xr.Variable([name], labels, attrs)})


def _along(labels: Any, own: Sequence[Hashable], dims: Sequence[Hashable]) -> Any:
    """With an axis for each of `dims`; those that are not its own have length 1."""
    if list(own) == list(dims):
        return labels
    with base.gpu_context(gaps.holding(own, labels)):
        labels = labels.transpose([own.index(dim) for dim in dims if dim in own])
        return labels[tuple(slice(None) if dim in own else None for dim in dims)]
