"""Any statistic of groups, from the exact statistic of each group's own elements."""

import numpy as np

from mgreduce.backends.arrays import to_host
from tests.oracle import assert_same, exact
from tests.quantiles.oracle import exact as exact_quantile


def of_group(name, array, members, axis, q=0.5, method="linear"):
    stat, part = name.removeprefix("nan"), array.take(members, axis)
    if stat in ("median", "quantile"):
        return exact_quantile(part, q, axis, method=method, skipna=name != stat)
    if not stat.startswith("arg"):
        return exact(stat, part, axis, skipna=name != stat or stat == "count")
    values, hidden = np.ma.getdata(part), np.ma.getmaskarray(part)
    kept = ~hidden & ((values == values) | (name == stat))
    lacking = ~kept.any(axis)
    found = exact(stat, values, axis, where=kept | np.expand_dims(lacking, axis))
    return np.ma.MaskedArray(members[found], lacking)


def check(found, name, array, labels, groups, axis, fill=np.nan, **options):
    """Results that an empty group, or a position among no elements, lacks must be `fill`."""
    found = to_host(found)
    assert found.shape[axis - array.ndim] == len(groups)
    for at, group in enumerate(groups):
        own = found[(..., at, *[slice(None)] * (array.ndim - axis - 1))]
        if len(members := np.flatnonzero(labels == group)):
            right = of_group(name, array, members, axis, **options)
        else:
            right = np.ma.masked_all(own.shape, own.dtype)
        lacking = np.ma.getmaskarray(right)
        if np.ma.isMaskedArray(array):
            assert_same(np.ma.getmaskarray(own), lacking, name)
        elif lacking.any():
            assert_same(own[lacking], np.full(lacking.sum(), fill).astype(own.dtype), name)
        assert_same(np.ma.getdata(own)[~lacking], np.ma.getdata(right)[~lacking], f"{name} {group}")
