"""Contents for batches of a wider dtype. Only a new unit of time changes an exact sum."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.accumulators.columns import EXTREMES, layout_of
from mgreduce.accumulators.contents import Contents
from mgreduce.api.inputs.lossless import holds
from mgreduce.arithmetic.grid import SUM_DIGITS
from mgreduce.arithmetic.sums import ExactSums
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
    for name in columns.keys() & EXTREMES:
        if not holds(new.element, columns[name]):
            raise ValueError(f"{new.element} does not hold the {name} of the {old.element} so far")
        columns[name] = columns[name].astype(new.element)
    if old.element.kind in "mM" and "x" in columns:
        ticks = int(
            np.ones((), f"m{old.element.str[2:]}").astype(f"m{new.element.str[2:]}").view("i8")
        )
        sums = [ticks * each for each in columns["x"].as_integers()]
        columns["x"] = ExactSums.from_integers(sums, SUM_DIGITS)
    for request in form.requests:  # Integers have had no NaN or infinity.
        columns = dict.fromkeys(layout_of(request), nothing) | columns
    groups = contents.groups and contents.groups.taken(contents.groups.order)
    return Contents.of_columns(form, groups, columns, contents.seen)


def _wider(old: np.dtype, wanted: DTypeLike) -> np.dtype:
    new = element_dtype(np.dtype(wanted))
    are_real = {old.kind, new.kind} <= set("biuf")
    # Months and years have no fixed number of any finer unit.
    are_times = old.kind == new.kind in "mM" and np.datetime_data(old)[0] not in ("Y", "M")
    if old != new and not ((are_real or are_times) and np.can_cast(old, new)):
        raise ValueError(f"{old} cannot be widened to {new}")
    return new
