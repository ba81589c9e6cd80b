"""The accessor's ways to make groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr
from xarray.groupers import BinGrouper, Grouper, Resampler, TimeResampler, UniqueGrouper

from mgreduce.api.groups import per_key
from mgreduce.xarray import operands
from mgreduce.xarray.base import Accessor, Labelled
from mgreduce.xarray.group_methods import GroupBy
from mgreduce.xarray.grouping import Grouping, NamedKey
from mgreduce.xarray.operands import Operand


class Groups(Accessor[Labelled]):
    def groupby(
        self,
        by: Operand | Sequence[Operand] | Mapping[Any, Grouper] = None,
        *,
        groups: Any = None,
        group: Operand | Sequence[Operand] | Mapping[Any, Grouper] = None,
        **groupers: Grouper,
    ) -> GroupBy[Labelled]:
        """Groups by a DataArray, a name, or a part of a date such as "time.month"; by a list of
        those; or by xarray's groupers, as in `time=SeasonGrouper([...])`.

        `groups` chooses the labels and their order, for each key of a list. A lazy `by` needs it.
        `group` is xarray's name for `by`.
        """
        given = [each for each in (by, group, groupers or None) if each is not None]
        if len(given) != 1:
            raise TypeError("groupby takes either by, or groupers as keywords")
        (keys,) = given
        if isinstance(keys, Mapping) and keys and not isinstance(keys, xr.Dataset):
            if groups is not None:
                raise TypeError("groupers take no groups=; give UniqueGrouper(labels=...)")
            return self._grouped(list(keys.items()))
        if isinstance(keys, list | tuple) and keys:
            own = zip(keys, per_key(groups, len(keys), "groups"), strict=True)
            return self._grouped([(key, UniqueGrouper(labels=labels)) for key, labels in own])
        return self._grouped([(keys, UniqueGrouper(labels=groups))])

    def groupby_bins(
        self,
        group: Operand,
        bins: Any,
        right: bool = True,
        labels: Any = None,
        precision: int = 3,
        include_lowest: bool = False,
        *,
        duplicates: Any = "raise",
    ) -> GroupBy[Labelled]:
        """Groups by the bins of `pandas.cut`, along a dimension whose name ends in `_bins`."""
        grouper = BinGrouper(bins, right, labels, precision, include_lowest, duplicates)
        return self._grouped([(group, grouper)])

    def resample(
        self,
        indexer: Mapping[Any, Any] | None = None,
        *,
        closed: Any = None,
        label: Any = None,
        offset: Any = None,
        origin: Any = "start_day",
        **frequencies: Any,
    ) -> GroupBy[Labelled]:
        """Groups by periods of time, given as `time="YS"` or as a resampler of xarray's."""
        if not isinstance(indexer, Mapping | None):
            raise TypeError(f'give the period with its dimension, as in time="YS", not {indexer!r}')
        given: dict[Any, Any] = {**(indexer or {}), **frequencies}
        if len(given) != 1:
            raise ValueError(f'resample takes one dimension, as in time="YS", not {list(given)}')
        ((dim, period),) = given.items()
        if not isinstance(period, Resampler):
            period = TimeResampler(period, closed, label, origin, offset)
        return self._grouped([(dim, period)])

    def _grouped(self, given: Sequence[tuple[Any, Grouper]]) -> GroupBy[Labelled]:
        labelled, keys = self._labelled, []
        for by, grouper in given:
            labelled, array = operands.paired(labelled, by, "by", exact=True)
            if not array.ndim or not set(array.dims) <= set(labelled.dims):
                raise ValueError(
                    f"by must have some of the dimensions {tuple(labelled.dims)}, not {array.dims}"
                )
            is_bare = isinstance(by, str) and by in labelled.dims and by not in labelled.coords
            keys.append(NamedKey.of(array, grouper, is_bare))
            # Weights must agree with the labels' coordinates too.
            along = array.drop_vars([n for n, coord in array.coords.items() if not coord.ndim])
            labelled = labelled.assign_coords(operands.shared_coords(labelled, along))
        return GroupBy(labelled, Grouping.of(keys))
