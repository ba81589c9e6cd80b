"""Exact reductions at memory speed: the same bits on one CPU or many GPUs."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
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
    from mgreduce.api.summary import describe
    from mgreduce.files import open
    from mgreduce.graph.cluster import cluster
    from mgreduce.graph.submit import submit

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "cluster",
    "count",
    "count_nonzero",
    "describe",
    "max",
    "mean",
    "min",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "open",
    "prod",
    "std",
    "submit",
    "sum",
    "var",
]

_HOMES = {
    "cluster": "graph.cluster",
    "count": "api.missing",
    "describe": "api.summary",
    "open": "files",
    "submit": "graph.submit",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without NumPy, Numba or Dask."""
    if name not in __all__:
        raise AttributeError(f"module 'mgreduce' has no attribute {name!r}")
    home = _HOMES.get(name, "api.missing" if name.startswith("nan") else "api.reductions")
    globals()[name] = value = getattr(importlib.import_module(f"mgreduce.{home}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
