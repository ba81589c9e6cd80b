"""dask.array's tests of reductions, with our functions as its functions and methods."""

from functools import partial

from tests.peers.harness import Known, Suite, swapped

NAMES = """all any argmax argmin argtopk cumsum max mean median min nanargmax nanargmin nancumsum
nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar percentile
prod quantile std sum topk var"""
# As in Dask's own configuration, which is not installed.
OPTIONS = ("-o", "markers=slow", "-o", "filterwarnings=error:::dask[.*]\nerror:::numpy[.*]")

GRAPHS = Known(
    "tree_reduce|reduction_names", "assert", "internals: the names and tree of its tasks"
)
REFUSED = Known(
    "unknown_chunksize|empty_chunk_nanmin_nanmax|axis_none",
    "DID NOT RAISE",
    "api.md: They also work where dask.array refuses",
)
WRAPPED = Known("", "OverflowError", "api.md: An integer result that does not fit")
KNOWN = [
    GRAPHS,
    REFUSED,
    WRAPPED,
    Known("", "cannot have dtype int64", "api.md: An integer `dtype` or `out` for floats"),
    Known("object", "dtype object", "api.md: objects other than numbers, or in a Dask array"),
    Known("warn|all_nan", "^RuntimeWarning", "api.md: where dask.array is silent"),
    Known("nanmax_raise", "zero-size", "api.md: The words of an error"),
]

SUITE = Suite(
    ["dask.array.tests.test_reductions"],
    partial(swapped, "dask.array dask.array:Array", NAMES),
    KNOWN,
    OPTIONS,
    least_share=0.85,
)
