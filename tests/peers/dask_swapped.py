"""dask.array's tests of reductions, with our functions as its functions and methods."""

from functools import partial

from tests.peers.harness import Suite, swapped

NAMES = """all any argmax argmin argtopk cumsum max mean median min nanargmax nanargmin nancumsum
nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar percentile
prod quantile std sum topk var"""
# As in Dask's own configuration, which is not installed.
WARNINGS = ("-o", "filterwarnings=error:::dask[.*]\nerror:::numpy[.*]")

KNOWN = []

SUITE = Suite(
    ["dask.array.tests.test_reductions"],
    partial(swapped, "dask.array dask.array:Array", NAMES),
    KNOWN,
    WARNINGS,
    least_share=0.85,
)
