"""dask.array's tests of the calls that `mg.exact` reroutes, under it."""

import mgreduce as mg
from tests.peers.dask_swapped import GRAPHS, OPTIONS, REFUSED, WRAPPED
from tests.peers.harness import Known, Suite

NAMES = {
    "reductions": "",
    "percentiles": "",
    "masked": "reductions reductions_allmasked arg_reductions cumulative "
    "average_weights_with_masked_array",
    "linalg": "norm_any_ndim norm_any_prec norm_1dim norm_2dim",
    "routines": "matmul dot_method vdot ptp bincount bincount_with_weights "
    "bincount_unspecified_minlength histogram histogram_alternative_bins_range "
    "histogram_bins_range_with_nan_array histogram_return_type histogram_extra_args_and_shapes "
    "histogram_normed_deprecation histogram_bin_range_raises histogram_delayed_range "
    "histogram_delayed_bins histogram2d histogram2d_array_bins histogramdd histogramdd_weighted "
    "cov cov_fweights corrcoef count_nonzero count_nonzero_axis count_nonzero_obj "
    "count_nonzero_str coarsen average average_keepdims average_weights average_raises",
}

KNOWN = [
    GRAPHS,
    REFUSED,
    WRAPPED,
    # For a real dtype, NumPy takes a complex variance about the real part of the mean.
    Known(r"reductions_1D\[c8", "differ", "api.md: Casts the input, and rounds at each step"),
    Known(r"reductions_2D\[c8", "differ", "exactness.md: does not overflow on the way"),
]

SUITE = Suite(
    [
        f"dask.array.tests.test_{file}{test}"
        for file, names in NAMES.items()
        for test in [f"::test_{name}" for name in names.split()] or [""]
    ],
    mg.exact,
    KNOWN,
    OPTIONS,
)
