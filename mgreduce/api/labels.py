"""Labels and groups as people give them: in lists, with gaps, and as pandas' or Python's times."""

from typing import Any

import numpy as np

from mgreduce.api.inputs import as_array, is_lazy, unboxed
from mgreduce.backends.arrays import to_host
from mgreduce.backends.labels import check_groups


def as_labels(given: Any) -> Any:
    """In a list that has text, NumPy would turn NaN into the label "nan", and 1 into "1"."""
    labels = as_array(given)
    listed_text = isinstance(given, list | tuple) and labels.dtype.kind in "SU"
    if listed_text and not all(isinstance(each, str | bytes) for each in given):
        return np.array(given, object)
    return labels


def as_groups(given: Any, labels: np.dtype) -> np.ndarray:
    """A copy on the host. Groups that no label could equal are refused, not left empty."""
    groups = as_labels(given)
    if is_lazy(groups):
        raise TypeError("groups cannot be a Dask array; compute it first")
    groups = np.array(to_host(groups))
    groups = groups if groups.dtype.isnative else groups.astype(groups.dtype.newbyteorder())
    check_groups(groups, labels)
    if labels.kind == "O" and groups.dtype.kind in "mM":
        raise TypeError(
            f"groups of dtype {groups.dtype} cannot match labels that are objects; "
            "give both as NumPy's times, or both as objects"
        )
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
