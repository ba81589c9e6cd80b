"""Contents for batches of a wider dtype. Exact sums are the same in any."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.accumulators.columns import layout_of
from mgreduce.accumulators.contents import Contents
from mgreduce.api.inputs.lossless import holds
from mgreduce.operators.dtypes import element_dtype


def widened(contents: Contents, dtype: DTypeLike, weights: DTypeLike | None) -> Contents:
    """Of contents that are settled."""
    old = contents.form.begun
    new = old._replace(element=_wider(old.element, dtype))
    if weights is not None:
        if old.weight is None:
            raise ValueError("the accumulator has no weights")
        new = new._replace(weight=_wider(old.weight, weights))
    form, columns = replace(contents.form, arrays=new), contents.columns()
    nothing = np.zeros_like(columns[next(iter(columns))])
    for name in {"min", "max"} & columns.keys():
        if not holds(new.element, columns[name]):
            raise ValueError(f"{new.element} does not hold the {name} of the {old.element} so far")
        columns[name] = columns[name].astype(new.element)
    for request in form.requests:  # Integers have had no NaN or infinity.
        columns = dict.fromkeys(layout_of(request), nothing) | columns
    groups = contents.groups and contents.groups.taken(contents.groups.order)
    return Contents.of_columns(form, groups, columns, contents.seen)


def _wider(old: np.dtype, wanted: DTypeLike) -> np.dtype:
    new = element_dtype(np.dtype(wanted))
    if old != new and not ({old.kind, new.kind} <= set("biuf") and np.can_cast(old, new)):
        raise ValueError(f"{new} is not a wider real dtype than {old}")
    return new
