"""A function down each column of a frame, in that column's own dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.api.inputs.columns import Frame
from mgreduce.api.inputs.convert import as_array
from mgreduce.api.inputs.lossless import are_real_numbers, joined


def is_by_column(frame: Frame, arguments: dict[str, Any]) -> bool:
    if "bins" in arguments and "by" not in arguments:  # A histogram's columns share their edges.
        return False
    axis = arguments.get("axis")
    axis = axis[0] if isinstance(axis, tuple | list) and len(axis) == 1 else axis
    down = isinstance(axis, int | np.integer) and axis in (0, -2)
    initial = arguments.get("initial")
    starts = initial.values() if isinstance(initial, dict) else [initial]
    if arguments.get("out") is not None or any(np.asarray(x).dtype.kind == "f" for x in starts):
        return False  # A column of integers would truncate such a start.
    return down and len({x.dtype for x in frame.columns}) > 1


def by_column(
    call: Callable[[dict[str, Any]], Any], frame: Frame, arguments: dict[str, Any]
) -> Any:
    """The results side by side, as for an array: in objects only if no dtype holds them all."""
    rows, width = len(frame.columns[0]), len(frame.columns)
    across = {}  # the operands that differ from column to column
    for role in ("b", "weights", "where", "mean"):
        shape = np.shape(arguments[role]) if role in arguments else ()
        if shape[-1:] == (width,) and (role, shape) != ("weights", (rows,)):
            across[role] = as_array(arguments[role])
    results = []
    for at, (name, column) in enumerate(zip(frame.names, frame.columns, strict=True)):
        own = {role: operand[..., at : at + 1] for role, operand in across.items()}
        try:
            results.append(call(arguments | own | {"a": column[:, None]}))
        except (TypeError, OverflowError) as error:
            raise type(error)(f"column {name!r}: {error}") from None
    if "by" in arguments:  # All have the same groups.
        return _side_by_side([values for values, _ in results]), results[0][1]
    return _side_by_side(results)


def as_one_array(frame: Frame) -> np.ndarray:
    """For a function across the columns, which must then be all numbers or all times."""
    families = {}
    for name, column in zip(frame.names, frame.columns, strict=True):
        kind = column.dtype.kind
        if kind == "O" and not are_real_numbers(column):
            raise TypeError(f"column {name!r} holds text or other objects; leave it out")
        families[kind if kind in "mM" else "number"] = f"{name!r} ({column.dtype})"
    if len(families) > 1:
        names = " and ".join(families.values())
        advice = "use axis=0, or else one column at a time"
        raise TypeError(f"the columns {names} cannot be reduced together; {advice}")
    return frame.as_array()


def _side_by_side(results: Any) -> Any:
    if isinstance(results[0], dict):
        return {stat: _side_by_side([each[stat] for each in results]) for stat in results[0]}
    if isinstance(results[0], tuple):
        return tuple(map(_side_by_side, zip(*results, strict=True)))
    return joined(results, -1)
