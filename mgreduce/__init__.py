"""Exact reductions at memory speed: the same bits on one CPU or many GPUs."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from mgreduce.api.custom import Reduction
    from mgreduce.api.groups import groupby
    from mgreduce.api.histogram import histogram
    from mgreduce.api.missing import (
        count,
        nanargmax,
        nanargmin,
        nanmax,
        nanmean,
        nanmin,
        nanprod,
        nanstd,
        nansum,
        nanvar,
    )
    from mgreduce.api.quantiles import (
        median,
        nanmedian,
        nanpercentile,
        nanquantile,
        percentile,
        quantile,
    )
    from mgreduce.api.reductions import (
        all,
        any,
        argmax,
        argmin,
        count_nonzero,
        max,
        mean,
        min,
        prod,
        std,
        sum,
        var,
    )
    from mgreduce.api.scans import cummax, cummin, cumsum, nancumsum
    from mgreduce.api.summary import describe
    from mgreduce.api.weighted import average, dot, nanaverage, norm
    from mgreduce.clusters.credentials import credentials
    from mgreduce.clusters.local import cluster
    from mgreduce.clusters.submit import submit
    from mgreduce.files import open

__all__ = [
    "Reduction",
    "all",
    "any",
    "argmax",
    "argmin",
    "average",
    "cluster",
    "count",
    "count_nonzero",
    "credentials",
    "cummax",
    "cummin",
    "cumsum",
    "describe",
    "dot",
    "groupby",
    "histogram",
    "max",
    "mean",
    "median",
    "min",
    "nanargmax",
    "nanargmin",
    "nanaverage",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "norm",
    "open",
    "percentile",
    "prod",
    "quantile",
    "std",
    "submit",
    "sum",
    "var",
]

# The rest are in api.missing if they start with "nan", and otherwise in api.reductions.
_HOMES = {
    "api.custom": ("Reduction",),
    "api.groups": ("groupby",),
    "api.histogram": ("histogram",),
    "api.missing": ("count",),
    "api.quantiles": (
        "median",
        "nanmedian",
        "nanpercentile",
        "nanquantile",
        "percentile",
        "quantile",
    ),
    "api.scans": ("cummax", "cummin", "cumsum", "nancumsum"),
    "api.summary": ("describe",),
    "api.weighted": ("average", "dot", "nanaverage", "norm"),
    "files": ("open",),
    "clusters.credentials": ("credentials",),
    "clusters.local": ("cluster",),
    "clusters.submit": ("submit",),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without NumPy, Numba or Dask."""
    if name not in __all__:
        raise AttributeError(f"module 'mgreduce' has no attribute {name!r}")
    usual = "api.missing" if name.startswith("nan") else "api.reductions"
    home = next((home for home, names in _HOMES.items() if name in names), usual)
    globals()[name] = value = getattr(importlib.import_module(f"mgreduce.{home}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
