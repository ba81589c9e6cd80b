"""Labels and groups as people give them: in lists, with gaps, and as pandas' or Python's times."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.aggregations.groups import HOST_LABELS, MOST_GROUPS, check_count
from mgreduce.aggregations.labels import Labels
from mgreduce.aggregations.scattered_groups import occurring, range_of
from mgreduce.api.inputs import as_array, is_lazy, is_masked, unboxed
from mgreduce.api.inputs.columns import ordered_categories
from mgreduce.api.inputs.kinds import has, is_xarray
from mgreduce.api.inputs.lossless import EVERY_INTEGER
from mgreduce.api.inputs.stored import loaded
from mgreduce.api.summary import describe
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import runtime
from mgreduce.backends.labels import check_groups, codes_of, distinct
from mgreduce.backends.settings import Settings
from mgreduce.execute.run import run
from mgreduce.operators.request import Request

GPU_CODES = 1 << 24  # that are found at a time


def as_labels(given: Any) -> Any:
    """As data is converted, but pandas' times keep their zone, since labels are handed back."""
    if is_xarray(given):
        return as_labels(given.data)
    dtype = given.dtype if has(given, "dtype") else None
    if getattr(getattr(getattr(dtype, "categories", None), "dtype", dtype), "tz", None):
        return np.asarray(given, object)
    return as_array(loaded(given))


def groups_of(labels: Any, given: Any) -> np.ndarray:
    """The labels that occur: sorted, or in the order of the categories that were `given`."""
    groups = distinct(labels, core_count())
    check_count(len(groups))
    if is_xarray(given):  # Older versions keep a wrapper around pandas' arrays.
        given = getattr(given.data, "array", given.data)
    categories = ordered_categories(given)
    return groups if categories is None else groups[np.argsort(codes_of(groups, categories))]


def groups_on_gpu(labels: Any) -> Any:
    """As `groups_of` for integers on a GPU, where the groups stay."""
    ends = describe(labels, stats=("min", "max"), device="cuda").values() if labels.size else ()
    with runtime.device_of(labels):
        return runtime.current().upload(occurring(labels, range_of(ends)))


def tally(labels: Any, most: int = MOST_GROUPS) -> list[Any]:
    """The labels that occur, sorted, and how often each does. For a Dask array, both are lazy."""
    aggregation = Labels(Request(labels.dtype, ()), Settings("cpu"), most)
    return run(aggregation, labels, tuple(range(labels.ndim)))


def coded(labels: Any, groups: Any, stays: bool = False) -> Any:
    """Each label's place among the groups, or else their number, in the narrowest dtype.

    They are on the host, but with `stays`, those of an array on a GPU are there.
    """
    if on_gpu(groups):  # They are `groups_on_gpu`, so each label is one of them.
        return coded_by(functools.partial(np.searchsorted, groups), labels, len(groups), stays)
    return coded_by(functools.partial(codes_of, groups=groups), labels, len(groups), stays)


def coded_by(code: Callable[[Any], Any], labels: Any, count: int, stays: bool = False) -> Any:
    """As `coded`, by a function of a vector of labels."""
    dtype = np.min_scalar_type(count)
    if is_lazy(labels):
        meta = np.zeros((0,) * labels.ndim, dtype)
        return labels.map_blocks(functools.partial(coded_by, code, count=count), meta=meta)
    resident = stays and on_gpu(labels)
    step = max(GPU_CODES if resident else HOST_LABELS, 4 * count)  # They are found as int64.
    with runtime.device_of(labels):
        flat = labels.ravel()
        codes = (runtime.current().empty if resident else np.empty)((labels.size,), dtype)
        for start in range(0, len(flat), step):
            codes[start : start + step] = runtime.placed(
                code(flat[start : start + step]), like=codes
            )
    return codes.reshape(labels.shape)


def as_range(groups: Any, labels: Any, gaps: int) -> range | None:
    """That of increasing integers, if it has at most `gaps` for each: labels are codes in it."""
    if is_masked(labels) or not len(groups) or {labels.dtype.kind, groups.dtype.kind} - set("iu"):
        return None
    with runtime.device_of(groups):
        keys, limits = range(int(groups[0]), int(groups[-1]) + 1), np.iinfo(labels.dtype)
        held = limits.min <= keys.start and keys.stop - 1 <= min(limits.max, 2**63 - 1)
        fits = held and labels.dtype.isnative and keys.stop - keys.start <= gaps * len(groups)
        return keys if fits and (groups[:-1] < groups[1:]).all() else None


def as_groups(given: Any, labels: np.dtype) -> np.ndarray:
    """A copy on the host. Groups that no label could equal are refused, not left empty."""
    if not is_lazy(given):
        check_count(operator.length_hint(given))  # before a range is written out
    groups = as_labels(given)
    if is_lazy(groups):
        raise TypeError("groups cannot be a Dask array; compute it first")
    if np.ma.is_masked(groups):
        raise ValueError("groups has a missing label, which nothing can equal; remove it")
    groups = np.array(to_host(groups))
    groups = groups if groups.dtype.isnative else groups.astype(groups.dtype.newbyteorder())
    check_groups(groups, labels)
    if labels.kind == "O" and groups.dtype.kind in "mM":
        raise TypeError(
            f"groups of dtype {groups.dtype} cannot match labels that are objects; "
            "give both as NumPy's times, or both as objects"
        )
    kinds = {groups.dtype.kind, labels.kind}
    if "f" in kinds and kinds & set("iu") and (abs(groups.astype(float)) >= EVERY_INTEGER).any():
        return groups.astype(object)  # NumPy would compare them as floats; Python is exact.
    if groups.dtype.kind != "O" or labels.kind in "OT" or not groups.size:
        return groups
    values = [unboxed(each) for each in groups]
    if odd := [each for each in values if not np.isscalar(each)]:
        raise TypeError(
            f"the group {odd[0]!r} cannot match labels of dtype {labels}; each group is "
            "one label, so for ranges make the labels with np.digitize or pd.cut"
        )
    typed = np.array(values)
    check_groups(typed, labels)
    return typed if labels.kind in "mM" else groups
