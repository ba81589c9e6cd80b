"""Arguments are paired by position, so those that carry labels must carry the same ones."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mgreduce.api.inputs.kinds import has, is_a, is_xarray


class LabelledAxis(NamedTuple):
    size: int
    name: Any = None
    labels: Any = None  # a pandas Index, or a list of the names of columns


def check_pairing(operands: Mapping[str, Any], shape: tuple[Any, ...], axis: Any) -> None:
    """`operands` are the data, of this shape, and what goes with it, by their arguments' names."""
    labelled = {role: axes for role, value in operands.items() if (axes := labelled_axes(value))}
    if len(labelled) < 2:
        return
    check_placed({role: dict(_placed(role, axes, shape, axis)) for role, axes in labelled.items()})


def check_placed(placed: Mapping[str, Mapping[int, LabelledAxis]]) -> None:
    """Each argument's labelled axes, by the axis along which they meet the others'."""
    for (role, ours), (other, theirs) in itertools.combinations(placed.items(), 2):
        for at in ours.keys() & theirs.keys():
            if problem := _difference(ours[at], theirs[at]):
                raise ValueError(
                    f"{role} and {other} {problem}, so they cannot be paired by position; "
                    "align them, or pass one without its labels"
                )


def is_labelled(value: Any) -> bool:
    return bool(labelled_axes(value))


def labelled_axes(value: Any) -> list[LabelledAxis]:
    if is_a(value, "pandas", "Series", "DataFrame"):
        return [LabelledAxis(len(index), labels=index) for index in value.axes]
    if is_xarray(value):
        indexes = getattr(value, "indexes", {})
        return [
            LabelledAxis(
                size, None if re.fullmatch(r"dim_\d+", str(name)) else name, indexes.get(name)
            )
            for name, size in zip(value.dims, value.shape, strict=True)
        ]
    if has(value, "column_names") or is_a(value, "polars", "DataFrame"):
        names = value.column_names if has(value, "column_names") else value.columns
        return [LabelledAxis(len(value)), LabelledAxis(len(names), labels=names)]
    return []


def _placed(
    role: str, axes: list[LabelledAxis], shape: tuple[Any, ...], axis: Any
) -> Iterator[tuple[int, LabelledAxis]]:
    """Each of an operand's axes, with the axis of the data that it meets."""
    sizes, places = tuple(each.size for each in axes), tuple(range(len(shape)))[-len(axes) :]
    if role in ("by", "weights", "x") and axis is not None and sizes != shape:
        along = normalize_axis_tuple(axis, len(shape))
        places = along if sizes == tuple(shape[each] for each in along) else places
    return zip(places, axes, strict=False)


def _difference(ours: LabelledAxis, theirs: LabelledAxis) -> str | None:
    if ours.size != theirs.size:  # One is broadcast, or else the shapes are refused.
        return None
    if None not in (ours.name, theirs.name) and ours.name != theirs.name:
        return f"have the dimensions {ours.name!r} and {theirs.name!r} in one place"
    if ours.labels is None or theirs.labels is None:
        return None
    if has(ours.labels, "equals") and has(theirs.labels, "equals"):
        same = ours.labels.equals(theirs.labels)
    else:
        same = np.array_equal(ours.labels, theirs.labels)
    return None if same else "have other labels, or the same in another order"
