"""xarray's own tests of groups and resampling, under `mg.exact`."""

import mgreduce as mg
from tests.peers.harness import Known, Suite

TESTS = [
    "test_groupby",
    "test_cftimeindex::test_groupby",
    "test_cftimeindex_resample::test_calendars",
    "test_cftimeindex_resample::test_timedelta_offset",
    "test_computation::test_apply_groupby_add",
    "test_dask::TestDataArrayAndDataset::test_groupby",
    "test_dataset::TestDataset::test_chunk_by_frequency",
    "test_sparse::TestSparseDataArrayAndDataset::test_groupby",
    "test_weighted::test_weighted_lazy_resample",
]

KNOWN = [
    Known(
        r"test_dask_da_(groupby|resample)_median|test_default_flox_method",
        r"_flox_reduce|'NoneType' object has no attribute 'kwargs'",
        "internals: they look at the arguments that flox is called with",
    ),
    Known(
        r"test_groupby_reduce_(keep_attrs|dimension_error)",
        r"not identical Differing values",
        "xarray-groups.md: may differ from NumPy's in the last bits",
    ),
    Known(
        r"test_(groupby|resample)_cumsum",
        r"Coordinates only on the right",
        "xarray-groups.md: `cumsum` keeps the coordinates",
    ),
]

SUITE = Suite([f"xarray.tests.{test}" for test in TESTS], mg.exact, KNOWN)
