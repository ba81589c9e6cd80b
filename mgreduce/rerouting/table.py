"""The public names that `mg.exact` reroutes."""

import functools
import importlib.util

import dask.array as da

from mgreduce.rerouting import dask_calls
from mgreduce.rerouting.translator import Translator, has_no_exact_form

# Classes or modules, names that they have, and the translator of those. Spaces separate each list.
Route = tuple[str, str, Translator]

_COMMON = "sum prod mean var std min max"


def routes() -> list[Route]:
    return _of_dask() + (_of_xarray() if importlib.util.find_spec("xarray") else [])


def _of_dask() -> list[Route]:
    # Scripts import from the last two as well, and so do `@` and `np.matmul`.
    modules = "dask.array dask.array.reductions dask.array.routines"
    both = f"{modules} dask.array:Array"
    return [
        (both, f"{_COMMON} argmin argmax any all count_nonzero", dask_calls.plain),
        (both, "nansum nanprod nanmean nanvar nanstd nanmin nanmax", dask_calls.plain),
        (both, "nanargmin nanargmax", dask_calls.plain),
        (both, "cumsum nancumsum", dask_calls.scan),
        (both, "median quantile percentile", dask_calls.quantile),
        (both, "nanmedian nanquantile nanpercentile", dask_calls.quantile),
        (both, "topk argtopk ptp cov corrcoef", dask_calls.same_call),
        (both, "dot vdot matmul", dask_calls.product),
        (modules, "average", functools.partial(dask_calls.average, da)),
        ("dask.array.ma", "average", functools.partial(dask_calls.average, da.ma)),
        ("dask.array.linalg", "norm", dask_calls.norm),
        (modules, "histogram histogram2d histogramdd bincount", dask_calls.histogram),
        (modules, "apply_along_axis apply_over_axes", dask_calls.given_a_function),
        (modules, "coarsen reduction", dask_calls.given_a_function),
        ("dask.array dask.array.gufunc", "apply_gufunc", dask_calls.given_a_function),  # np.vecdot
        (both, "cumprod nancumprod moment tensordot einsum", has_no_exact_form),
    ]


def _of_xarray() -> list[Route]:
    """`cumulative` gives rolling objects, and `@` calls `dot`."""
    from mgreduce.rerouting import xarray_calls, xarray_groups
    from mgreduce.xarray.group_arithmetic import OPERATORS

    home = "xarray.computation" if importlib.util.find_spec("xarray.computation") else "xarray.core"
    labelled, groups = "xarray.DataArray xarray.Dataset", _both("xarray.core.groupby", "GroupBy")
    arrays, periods = f"{labelled} xarray.Variable", _both("xarray.core.resample", "Resample")
    weighted, rolling = _both(f"{home}.weighted", "Weighted"), _both(f"{home}.rolling", "Rolling")
    usual = f"{_COMMON} median count any all"
    return [
        (arrays, f"{usual} cumsum", xarray_calls.reduction),
        ("xarray.DataTree", f"{usual} cumsum", xarray_calls.of_tree),
        (arrays, "argmin argmax", xarray_calls.position),
        (arrays, "quantile", xarray_calls.quantile),
        (labelled, "idxmin idxmax", xarray_calls.extreme_label),
        (weighted, "sum mean var std sum_of_weights sum_of_squares", xarray_calls.of_weighted),
        (rolling, f"{_COMMON} median argmin argmax", xarray_calls.of_rolling),
        (f"{home}.rolling.DataArrayRolling", "count", xarray_calls.of_rolling),
        (_both(f"{home}.rolling", "Coarsen"), usual, xarray_calls.of_coarsened),
        (f"{groups} {periods}", f"{usual} quantile cumsum", xarray_groups.reduction),
        (groups, " ".join(OPERATORS), xarray_groups.arithmetic),
        ("xarray", "cov", xarray_calls.covariance),
        ("xarray", "corr", xarray_calls.correlation),
        ("xarray", "dot", xarray_calls.dot),
        ("xarray.DataArray", "dot __rmatmul__", xarray_calls.dot_method),
        (labelled, "polyfit", xarray_calls.polyfit),
        (f"{arrays} xarray.DataTree {groups} {periods}", "cumprod", has_no_exact_form),
        (labelled, "integrate cumulative_integrate curvefit", has_no_exact_form),
        (weighted, "quantile", has_no_exact_form),
        (f"{home}.rolling_exp.RollingExp", "mean sum std var cov corr", has_no_exact_form),
    ]


def _both(module: str, kind: str) -> str:
    return f"{module}:DataArray{kind} {module}:Dataset{kind}"
