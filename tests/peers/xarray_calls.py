"""xarray's tests of its reductions, weights and windows, within `mg.exact`."""

import mgreduce as mg
from tests.peers.harness import Known, Suite

_WHOLE = "weighted", "rolling", "coarsen"
_IN_PART = "dataarray", "dataset", "variable", "computation", "dask", "duck_array_ops", "datatree"
_WORDS = (
    "reduce sum prod mean median var_ std min max quantile count _any _all "
    "dot matmul cov corr polyfit integrate Aggregations"
)

KNOWN = [
    Known(
        "test_reduce_keepdims",
        "Differing values",
        "xarray.md: differ from xarray's in their rounding",
    ),
    Known(
        "test_dask.*test_reduce", "DID NOT RAISE", "xarray.md: a lazy `median` over all dimensions"
    ),
    Known("test_curvefit_helpers", "DID NOT RAISE", "peer: the oldest fails on newer NumPy"),
]

SUITE = Suite(
    [f"xarray.tests.test_{name}" for name in _WHOLE + _IN_PART],
    mg.exact,
    KNOWN,
    options=("-k", " or ".join([f"test_{name}.py" for name in _WHOLE] + _WORDS.split())),
)
