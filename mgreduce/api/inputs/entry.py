"""The decorator of every public function that takes values.

It does, once for all of them, what converting each argument by itself cannot.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from mgreduce.api.inputs import frames, rationals, stored
from mgreduce.api.inputs.columns import Frame, is_tabular
from mgreduce.api.inputs.convert import as_array, as_array_or_frame
from mgreduce.api.inputs.dates import of_dates, origin_of
from mgreduce.api.inputs.kinds import is_lazy, is_xarray
from mgreduce.api.inputs.loans import on_our_stream, reading_loans
from mgreduce.api.inputs.lossless import are_real_numbers, typed, unmasked
from mgreduce.api.inputs.pairing import check_pairing
from mgreduce.backends.arrays import on_gpu
from mgreduce.operators.statistics import STATISTICS

Function = TypeVar("Function", bound=Callable[..., Any])

_CENTRE = "mean"  # the argument of `var` and `std`
_OPERANDS = ("a", "b", "by", "weights", "where", _CENTRE)
_OF_DATES = ("mean", "median", "min", "max")
_ORDINARY = frozenset({np.ndarray, type(None), bool})
# What a gap counts as, where even gaps alone have a result.
_NEUTRAL = {
    form + name: statistic.identity
    for name, statistic in STATISTICS.items()
    for form in ("nan", "nancum")
    if statistic.identity is not None
}


def takes_values(function: Function) -> Function:
    signature = inspect.signature(function)
    places = [(at, name) for at, name in enumerate(signature.parameters) if name in _OPERANDS]
    takes_dates = function.__name__.removeprefix("nan") in _OF_DATES

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        if takes_dates and args and (origin := origin_of(args[0])):
            return of_dates(lambda a: public(a, *args[1:], **kwargs), args[0], origin)[()]
        for at, name in places:
            value = args[at] if at < len(args) else kwargs.get(name)
            is_other = type(value) not in _ORDINARY and not on_gpu(value) and not is_lazy(value)
            if is_other or _holds_objects(value, name):
                if (own := on_our_stream(value)) is not None:
                    if at < len(args):
                        return public(*args[:at], own, *args[at + 1 :], **kwargs)
                    return public(*args, **kwargs | {name: own})
                bound = signature.bind(*args, **kwargs)
                bound.apply_defaults()
                return _with_other_types(function, bound.arguments)
        return function(*args, **kwargs)

    return cast(Function, public)


def _holds_objects(value: Any, role: str) -> bool:
    """Whether it is an array of Python's objects, which is read as a list of them is."""
    return type(value) is np.ndarray and value.dtype.kind == "O" and role not in ("by", "where")


def is_tuple_of_keys(by: Any) -> bool:
    """A tuple of arrays has a key in each. One of single labels is a key by itself."""

    def is_array(value: Any) -> bool:
        is_column = isinstance(value, list | tuple | range) or is_tabular(value)
        return is_column or bool(getattr(value, "shape", ()))

    return isinstance(by, tuple) and bool(by) and all(map(is_array, by))


@reading_loans()
def _with_other_types(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    labelled = {role: arguments[role] for role in _OPERANDS if role in arguments}
    # Asking for `data` reads a file that is not behind Dask, so ask only once.
    given = {role: each.data if is_xarray(each) else each for role, each in labelled.items()}
    data = [given["a"], given.get("b")]
    # NumPy estimates named bins from the whole array.
    from_store = any(map(stored.is_stored, data)) and not isinstance(arguments.get("bins"), str)
    lazy = any(map(is_lazy, data))
    for role, value in given.items():
        stays = role != "by" and (stored.can_wait(value) if lazy else from_store)
        arguments[role] = _converted(role, value if stays else stored.loaded(value))
    a = arguments["a"]
    shape = (len(a.columns[0]), len(a.columns)) if isinstance(a, Frame) else a.shape
    by: Any = labelled.get("by")
    keys = by if is_tuple_of_keys(by) else [by]
    for key in keys:
        check_pairing(labelled | {"by": key}, shape, arguments.get("axis"))
    check_pairing({f"by[{at}]": key for at, key in enumerate(keys)}, shape, None)

    if from_store and not lazy:
        return stored.computed(function, arguments)
    call = functools.partial(_call, function, given["a"])
    if not isinstance(a, Frame):
        result = call(arguments)
    elif frames.is_by_column(a, arguments):
        result = frames.by_column(call, a, arguments)
    else:
        result = call(arguments | {"a": frames.as_one_array(a)})
    has_own_mask = any(map(np.ma.isMaskedArray, given.values())) or arguments.get("out") is not None
    return (
        _unmasked(result) if any(map(is_tabular, given.values())) and not has_own_mask else result
    )


def _converted(role: str, value: Any) -> Any:
    if role in ("by", "where") and (isinstance(value, bool | list | tuple) or is_tabular(value)):
        return value  # What these mean depends on their type, so they are converted where used.
    if value is None and role in ("weights", _CENTRE):
        return None
    if role == _CENTRE and type(value) in (int, float):  # Its type does not count in the result's.
        return value
    if _holds_objects(value, role):
        value = typed(value)
    found = as_array_or_frame(value) if role == "a" else as_array(value)
    if role in ("b", "weights", _CENTRE) and _needs_fractions(found):
        raise rationals.no_dtype(role)
    return found


def _call(function: Callable[..., Any], given: Any, arguments: dict[str, Any]) -> Any:
    array, name = arguments["a"], arguments.get("stat", function.__name__)
    has_gaps = is_tabular(given) and np.ma.isMaskedArray(array) and array.dtype.kind != "O"
    if has_gaps and str(name) in _NEUTRAL and not arguments.get("min_count"):
        arguments = arguments | {"a": array.filled(_NEUTRAL[name])}
    if _needs_fractions(array):
        return rationals.in_fractions(function, arguments)
    return function(**arguments)


def _needs_fractions(array: Any) -> bool:
    is_objects = isinstance(array, np.ndarray) and array.dtype.kind == "O"
    return is_objects and array.size > 0 and are_real_numbers(array)


def _unmasked(result: Any) -> Any:
    if isinstance(result, dict):
        return {stat: unmasked(values) for stat, values in result.items()}
    return tuple(map(unmasked, result)) if isinstance(result, tuple) else unmasked(result)
