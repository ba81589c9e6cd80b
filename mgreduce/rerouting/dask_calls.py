"""dask.array's reductions, as calls of ours.

NumPy's functions of a Dask array look these names up too, as xarray does through them. What
dask.array builds from `Array.sum` or `Array.mean`, such as `trace`, needs no row.
"""

import functools
import inspect
import math
import operator
import re
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import handle_out

import mgreduce
from mgreduce.api import counts, weighted
from mgreduce.api.call import reduce_one
from mgreduce.api.inputs import as_array, holds_gpu_data, is_masked
from mgreduce.api.quantiles import find_quantiles
from mgreduce.api.scans import accumulate
from mgreduce.api.weights import same_shape
from mgreduce.operators.dtypes import is_bfloat16
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.rerouting.translator import has_no_exact_form

_DEFAULTS: dict[str, Any] = {"device": None, "strategy": None, "split_every": None}
_ROUNDING = re.compile(
    "(nan)?((cum|cumulative_)?(sum|prod)|mean|average|var|std|median|quantile|percentile)"
    "|(vec|v)?dot|matvec|vecmat|(vector_)?norm|cov|corrcoef|trapezoid"
)


def plain(name: str, *args: Any, **kwargs: Any) -> Any:
    array, given = _bound(name, args, kwargs)
    stat, out = name.removeprefix("nan"), given.pop("out", None)
    statistic = STATISTICS[stat]
    if stat != name and statistic.kind is not Kind.EXTREME:
        _refuse_times(array)
    if statistic.kind is Kind.COUNT:  # which dask.array masks, if all its elements are
        _refuse_masks(array)
    if statistic.is_average and np.dtype(given["dtype"]).kind in "iu":
        raise TypeError("it truncates to an integer dtype, where mgreduce would round")
    # dask.array has no warnings for too few values.
    found = reduce_one(stat, array, skipna=stat != name, quiet=True, **_DEFAULTS | given)
    if statistic.kind is Kind.POSITION and not holds_gpu_data(found):  # Any chunk may be masked.
        found = found.map_blocks(_zero_if_masked, meta=np.asarray(found._meta, found.dtype))
    return handle_out(out, found)


def _zero_if_masked(places: Any) -> Any:
    return np.ma.filled(places, 0).astype(np.intp, copy=False)[()]


def scan(name: str, *args: Any, **kwargs: Any) -> Any:
    array, given = _bound(name, args, kwargs)
    if name != "cumsum":
        _refuse_times(array)
    out = given.pop("out")
    return handle_out(out, accumulate("sum", array, skipna=name != "cumsum", **given))


def quantile(name: str, *args: Any, **kwargs: Any) -> Any:
    array, given = _bound(name, args, kwargs)
    given |= given.pop("kwargs", {})
    stat, out = name.removeprefix("nan"), given.pop("out", None)
    for unneeded in ("overwrite_input", "internal_method"):
        given.pop(unneeded, None)
    if given.pop("interpolation", None) is not None:
        raise TypeError("it has `interpolation`; give `method` instead")
    if STATISTICS[stat].q_limit == 1 and type(given.get("q")) in (int, float):
        given["q"] = np.asarray(given["q"])  # so that its type counts in the result's
    _refuse_masks(array, given.get("weights"))
    return handle_out(out, find_quantiles(stat, array, skipna=stat != name, quiet=True, **given))


def same_call(name: str, *args: Any, **kwargs: Any) -> Any:
    """For those that take the same arguments as ours."""
    array, given = _bound(name, args, kwargs)
    if name != "ptp":
        _refuse_masks(array, given.get("y"))
    given.pop("dtype", None)  # which `cov` ignores
    if given.get("y") is not None:
        given["y"] = _lazy(given["y"])
    return getattr(mgreduce, name)(array, **given)


def average(module: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    array, given = _bound(name, args, kwargs)
    if given["weights"] is None:
        return NotImplemented
    module.average(*args, **kwargs)  # for its stricter rules on the weights' shape
    given["weights"] = weights = _lazy(given["weights"])
    if module is da:
        _refuse_masks(array, weights)
    found = weighted.weighted_average(
        array, skipna=False, quiet=module is not da, **_DEFAULTS | given
    )
    if module is da:
        return found
    # A division masks what is not finite, as dask.array's own does.
    return (found[0] / 1, found[1]) if given["returned"] else found / 1


def product(name: str, a: Any, b: Any) -> Any:
    """With a vector on either side."""
    a, b = _lazy(a), _lazy(b)
    if name == "vdot":
        name, a, b = "dot", a.conj().ravel(), b.ravel()
    if min(a.ndim, b.ndim) != 1:
        raise NotImplementedError("only a product with a vector has an exact form")
    _refuse_masks(a, b)
    dtype = getattr(da, name)(a, b).dtype
    array, vector, axis = (a, b, a.ndim - 1) if b.ndim == 1 else (b, a[:, None], b.ndim - 2)
    if not same_shape(array.shape[axis : axis + 1], vector.shape[:1]):
        raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned")
    return weighted.sum_of_products(array, vector, (axis,), dtype, **_DEFAULTS)


def norm(name: str, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = _lazy(x)
    if ord in (0, 1, math.inf, -math.inf) and array.dtype.kind != "c":
        return NotImplemented  # Each is one sum or none, and then an extreme.
    return weighted.norm(array, ord, axis, keepdims)


def histogram(name: str, *args: Any, **kwargs: Any) -> Any:
    theirs = getattr(da, name)(*args, **kwargs)  # for its errors, and for its edges
    given = _arguments(name, args, kwargs)
    given["density"] = given.pop("normed", None) or given.get("density")
    try:
        _refuse_masks(*given.values())
        if name == "bincount":
            arguments = given["x"], given["weights"], given["minlength"]
            found = counts.bincount_of(*arguments, False, given["split_every"], None)
            # dask.array declares `minlength`, and yet gives as many as it takes.
            return found.map_blocks(operator.pos, chunks=theirs.chunks, meta=found._meta)
        if name == "histogramdd":
            has_no_exact_form(name)
        return getattr(mgreduce, name)(**given)[0], *theirs[1:]
    except (TypeError, ValueError, NotImplementedError):
        if given["weights"] is None and not given["density"]:
            return theirs  # Counts are never rounded.
        raise


def given_a_function(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Reported if that is a reduction of NumPy's that rounds. A user's own cannot be judged."""
    for argument in (*args, *kwargs.values()):
        function = argument.func if isinstance(argument, functools.partial) else argument
        if callable(function) and _ROUNDING.fullmatch(getattr(function, "__name__", "")):
            raise NotImplementedError(f"it gives each chunk to {function.__name__}")
    return NotImplemented


def _arguments(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By dask.array's names, with its defaults. A method's are those of its function."""
    bound = inspect.signature(getattr(da, name)).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _bound(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The array, and the other arguments."""
    (_, array), *others = _arguments(name, args, kwargs).items()
    return _lazy(array), dict(others)


def _lazy(value: Any) -> Any:
    """dask.array's results are lazy for any input."""
    array = as_array(da.asanyarray(value if isinstance(value, list | tuple) else as_array(value)))
    if is_bfloat16(array.dtype):
        raise TypeError("mgreduce has no results of bfloat16")
    return array


def _refuse_times(array: Any) -> None:
    if array.dtype.kind in "mM":
        raise TypeError("it keeps NaT, which mgreduce would leave out")


def _refuse_masks(*values: Any) -> None:
    if any(is_masked(each) for each in values if isinstance(each, da.Array | np.ndarray)):
        raise TypeError("it uses masked values, which mgreduce would leave out")
