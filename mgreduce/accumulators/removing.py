"""Taking a batch back: counts and exact sums are subtracted."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.accumulators.columns import SPECIALS, Columns, partial_of
from mgreduce.accumulators.contents import Contents, fits_its_positions, recoded, rows_of
from mgreduce.accumulators.form import Form
from mgreduce.arithmetic.sums import ExactSums
from mgreduce.operators.finalize import finalize
from mgreduce.operators.moments import Moments
from mgreduce.operators.request import Output
from mgreduce.operators.statistics import STATISTICS


def check_removable(form: Form) -> None:
    for stat in form.stats:
        if STATISTICS[stat].side or STATISTICS[stat].is_product:
            raise ValueError(
                f"a batch cannot be taken back from a {stat}; "
                "keep that in an accumulator of its own, and counts, sums and moments in another"
            )


def without(contents: Contents, batch: Contents) -> Contents:
    """Both are settled. Raises ValueError if it shows that the batch was never added."""
    form, groups, seen = (
        contents.form.joined(batch.form),
        contents.groups,
        contents.seen - batch.seen,
    )
    if contents.form.arrays is None or seen < 0:
        raise _never_added("it has more elements than the accumulator")
    if groups is not None and batch.groups is not None:
        groups, codes = groups.joined(replace(batch.groups, sizes=-batch.groups.sizes))
        if (groups.sizes < 0).any():
            raise _never_added("a group would have fewer than no members")
        tables = tuple({k: recoded(v, codes) for k, v in parts.items()} for parts in batch.tables)
        contents, batch = replace(contents, groups=groups), Contents(form, groups, tables)
    ours, theirs = contents.columns(), batch.columns()
    left = {name: _difference(column, theirs[name]) for name, column in ours.items()}
    _check(left, form)
    if groups is not None:
        groups = groups.taken(groups.order)
    if not fits_its_positions(left, form, groups, seen):
        raise _never_added("more elements would be kept than there were")
    if groups is not None and not groups.are_fixed:
        rows = rows_of(met := np.flatnonzero(groups.sizes), math.prod(form.begun.shape))
        groups, left = groups.taken(met), {name: column[rows] for name, column in left.items()}
    return Contents.of_columns(form, groups, left, seen)


def _difference(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, ExactSums):
        return ours + -theirs
    if (theirs > ours).any():
        raise _never_added("a count would fall below zero")
    return ours - theirs


def _check(columns: Columns, form: Form) -> None:
    """What is left must be the state of some elements."""
    (request,), counts = form.requests, columns[next(iter(columns))]
    for name, column in columns.items():
        if isinstance(column, ExactSums):
            if column.take(np.flatnonzero(counts == 0)).rows.any():
                raise _never_added("a sum of no elements would not be zero")
            column = sum(columns.get(f"{name}.{kind}", 0) for kind in SPECIALS)
        if np.any(column > counts):
            raise _never_added("a count would fall below zero")
    if isinstance(request.operators[-1], Moments):
        asked = replace(request, outputs=(Output("var", np.dtype(np.float64)),), ddof=0.0)
        (spreads,), _ = finalize(partial_of(columns, request), asked, [None])
        if np.signbit(spreads).any():
            raise _never_added("a variance would be negative")


def _never_added(sign: str) -> ValueError:
    return ValueError(f"the batch cannot have been added: {sign}")
