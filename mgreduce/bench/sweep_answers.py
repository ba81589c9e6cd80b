"""Check sampled outputs of a sweep's case against exact arithmetic."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from mgreduce.bench.answers import is_nearest
from mgreduce.bench.long_arithmetic import close_product, exact_sum, on_host, widened
from mgreduce.bench.sweep_cases import SweepCase
from mgreduce.bench.sweep_data import Inputs

MOST_SAMPLES, LABEL_SAMPLES = 64, 8  # Each label costs a pass over them all.
SAMPLED_ELEMENTS = 1 << 22  # in all, though one output is always checked
HOST_ELEMENTS = 1 << 16  # A shorter output is quicker to check on the host.

Sample = tuple[tuple[int, ...], Any, Inputs]  # an output's index; its elements' library, and those


def check(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    """Raise unless the result has its shape and dtype, and each sampled output is exact."""
    shape, names = case.kept_shape, None
    if case.groups:
        result, names = result[0], on_host(result[1])
        occurs = xp.zeros(case.groups, bool)
        occurs[inputs.labels] = True
        if not np.array_equal(names, np.flatnonzero(on_host(occurs))):
            raise ArithmeticError("the groups are not the labels that occur; please report this")
        shape = (len(names), *shape)
    check_form(case, result, shape)
    for index, own, elements in samples(xp, case, inputs, shape, names):
        value = on_host(result[index])[()]
        require(is_right(own, case.stat, elements, value), index, value)


def check_form(case: SweepCase, result: Any, shape: tuple[int, ...]) -> None:
    if (result.shape, result.dtype) != (shape, case.result_dtype):
        found = f"{result.dtype} {result.shape}, not {case.result_dtype} {shape}"
        raise ArithmeticError(f"the result is {found}; please report this")


def require(is_exact: bool, index: tuple[Any, ...], value: Any) -> None:
    if not is_exact:
        raise ArithmeticError(f"output {index} is {value}, not exact; please report this")


def samples(
    xp: Any,
    case: SweepCase,
    inputs: Inputs,
    shape: tuple[int, ...],
    names: np.ndarray | None = None,
) -> Iterator[Sample]:
    """The last output and the first, where a loop's ends fall, then others at random."""
    random, outputs = np.random.default_rng([case.seed, case.number]), math.prod(shape)
    length = case.length // max(case.groups, 1)
    most = LABEL_SAMPLES if case.labels_each else MOST_SAMPLES
    places = [outputs - 1, 0, *random.integers(outputs, size=most - 2).tolist()]
    if case.labels_each and names is not None:  # An element's label is likely a common one.
        common = [int(inputs.labels[at]) for at in random.integers(case.length, size=3).tolist()]
        places[1:1] = np.searchsorted(names, common).tolist()
    for place in list(dict.fromkeys(places))[: min(max(SAMPLED_ELEMENTS // length, 1), most)]:
        index = tuple(map(int, np.unravel_index(place, shape)))
        kept = iter(index[bool(case.groups) :])
        where = [slice(None) if n in case.axes else next(kept) for n in range(len(case.shape))]
        values, weights, mask = (_part(array, where) for array in inputs[:3])
        if names is not None:
            values = values[inputs.labels == int(names[index[0]])]
        short = values.size <= HOST_ELEMENTS
        flat = (
            x if x is None else (on_host(x) if short else x).ravel()
            for x in (values, weights, mask)
        )
        yield index, np if short else xp, Inputs(*flat)


def _part(array: Any, index: list[Any]) -> Any:
    if array is None:
        return None
    pairs = zip(index, array.shape, strict=True)
    return array[tuple(at if isinstance(at, slice) or size > 1 else 0 for at, size in pairs)]


def is_right(xp: Any, stat: str, elements: Inputs, value: Any) -> bool:
    name, x = stat.removeprefix("nan"), elements.values
    kept = ~xp.isnan(x) if name != stat else elements.where
    if name.startswith("arg"):
        wide = widened(xp, x)
        if kept is not None:
            wide[~kept] = math.inf if name == "argmin" else -math.inf
        return bool(value == int(getattr(wide, name)()))
    x = x if kept is None else x[kept]
    if not len(x) and name not in ("sum", "prod"):
        # `max` with `where` starts from minus infinity.
        return bool(value == -np.inf if (stat, name) == ("max", "max") else np.isnan(value))
    if name in ("min", "max"):
        extreme = on_host(getattr(widened(xp, x), name)()).astype(value.dtype)
        return bool(extreme.tobytes() == value.tobytes())
    if name == "prod":
        if not np.isfinite(value):
            return False
        error = abs(Fraction(float(value)) - close_product(xp, x))
        return error <= float(np.spacing(abs(value)))
    truth = _true_value(xp, name, x, elements.weights)
    if value.dtype.kind != "f":
        return int(value) == truth
    return is_rounded(value, truth, squared=name in ("std", "norm"))


def _true_value(xp: Any, name: str, x: Any, weights: Any) -> Fraction:
    """Or its square, for a root."""
    if name in ("median", "ptp"):
        wide = widened(xp, x)
        if name == "ptp":
            return Fraction(float(wide.max())) - Fraction(float(wide.min()))
        middle = xp.sort(wide)[(len(x) - 1) // 2 : len(x) // 2 + 1].tolist()
        return sum(map(Fraction, middle), Fraction()) / len(middle)
    if name == "norm":
        return exact_sum(xp, x, x)
    if name in ("dot", "average"):
        return exact_sum(xp, x, weights) / (exact_sum(xp, weights) if name == "average" else 1)
    total = exact_sum(xp, x)
    if name in ("var", "std"):
        return exact_sum(xp, x, x) / len(x) - (total / len(x)) ** 2
    return total / len(x) if name == "mean" else total


def is_rounded(value: Any, truth: Fraction, *, squared: bool) -> bool:
    if np.isnan(value) or np.signbit(value) != (truth < 0):
        return False
    most = np.finfo(value.dtype).max
    if abs(value) < most:
        return is_nearest(value, truth, squared=squared)
    top, below = Fraction(float(most)), Fraction(float(np.nextafter(most, 0)))
    low, high = ((top + sign * (top - below) / 2) ** (1 + squared) for sign in (-1, 1))
    return abs(truth) >= high if np.isinf(value) else low < abs(truth) < high
