"""Exact reductions at memory speed: the same bits on one CPU or many GPUs."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

_NAMES = {
    "accumulators.accumulator": "Accumulator",
    "api.counts": "bincount histogram2d",
    "api.covariance": "correlation covariance trend",
    "api.covariance_matrices": "corrcoef cov",
    "api.custom": "Reduction",
    "api.groups": "groupby",
    "api.histogram": "histogram",
    "api.ptp": "ptp",
    "api.quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "api.reductions": "all any argmax argmin count count_nonzero max mean min nanargmax nanargmin "
    "nanmax nanmean nanmin nanprod nanstd nansum nanvar prod std sum var",
    "api.rolling": "rolling",
    "api.scans": "cummax cummin cumsum nancumsum",
    "api.summary": "describe",
    "api.topk": "argtopk topk",
    "api.weighted": "average dot nanaverage norm",
    "clusters.credentials": "credentials",
    "clusters.local": "cluster",
    "clusters.submit": "submit",
    "files": "open",
    "rerouting.block": "exact",
    "rerouting.report": "InexactError InexactWarning",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}

if TYPE_CHECKING:
    from mgreduce.accumulators.accumulator import Accumulator as Accumulator
    from mgreduce.api.counts import bincount as bincount
    from mgreduce.api.counts import histogram2d as histogram2d
    from mgreduce.api.covariance import correlation as correlation
    from mgreduce.api.covariance import covariance as covariance
    from mgreduce.api.covariance import trend as trend
    from mgreduce.api.covariance_matrices import corrcoef as corrcoef
    from mgreduce.api.covariance_matrices import cov as cov
    from mgreduce.api.custom import Reduction as Reduction
    from mgreduce.api.groups import groupby as groupby
    from mgreduce.api.histogram import histogram as histogram
    from mgreduce.api.ptp import ptp as ptp
    from mgreduce.api.quantiles import median as median
    from mgreduce.api.quantiles import nanmedian as nanmedian
    from mgreduce.api.quantiles import nanpercentile as nanpercentile
    from mgreduce.api.quantiles import nanquantile as nanquantile
    from mgreduce.api.quantiles import percentile as percentile
    from mgreduce.api.quantiles import quantile as quantile
    from mgreduce.api.reductions import all as all
    from mgreduce.api.reductions import any as any
    from mgreduce.api.reductions import argmax as argmax
    from mgreduce.api.reductions import argmin as argmin
    from mgreduce.api.reductions import count as count
    from mgreduce.api.reductions import count_nonzero as count_nonzero
    from mgreduce.api.reductions import max as max
    from mgreduce.api.reductions import mean as mean
    from mgreduce.api.reductions import min as min
    from mgreduce.api.reductions import nanargmax as nanargmax
    from mgreduce.api.reductions import nanargmin as nanargmin
    from mgreduce.api.reductions import nanmax as nanmax
    from mgreduce.api.reductions import nanmean as nanmean
    from mgreduce.api.reductions import nanmin as nanmin
    from mgreduce.api.reductions import nanprod as nanprod
    from mgreduce.api.reductions import nanstd as nanstd
    from mgreduce.api.reductions import nansum as nansum
    from mgreduce.api.reductions import nanvar as nanvar
    from mgreduce.api.reductions import prod as prod
    from mgreduce.api.reductions import std as std
    from mgreduce.api.reductions import sum as sum
    from mgreduce.api.reductions import var as var
    from mgreduce.api.rolling import rolling as rolling
    from mgreduce.api.scans import cummax as cummax
    from mgreduce.api.scans import cummin as cummin
    from mgreduce.api.scans import cumsum as cumsum
    from mgreduce.api.scans import nancumsum as nancumsum
    from mgreduce.api.summary import describe as describe
    from mgreduce.api.topk import argtopk as argtopk
    from mgreduce.api.topk import topk as topk
    from mgreduce.api.weighted import average as average
    from mgreduce.api.weighted import dot as dot
    from mgreduce.api.weighted import nanaverage as nanaverage
    from mgreduce.api.weighted import norm as norm
    from mgreduce.clusters.credentials import credentials as credentials
    from mgreduce.clusters.local import cluster as cluster
    from mgreduce.clusters.submit import submit as submit
    from mgreduce.files import open as open
    from mgreduce.rerouting.block import exact as exact
    from mgreduce.rerouting.report import InexactError as InexactError
    from mgreduce.rerouting.report import InexactWarning as InexactWarning
else:  # Type checkers cannot read this, and take the names above.
    __all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without NumPy, Numba or Dask."""
    if name not in _HOMES:
        raise AttributeError(f"module 'mgreduce' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"mgreduce.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
