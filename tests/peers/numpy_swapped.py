"""NumPy's tests of averages and quantiles, with our functions as its own."""

from functools import partial

from tests.peers.harness import Suite, swapped

NAMES = "average median nanmedian nanpercentile nanquantile percentile quantile"
CLASSES = {
    "test_function_base": "TestAverage TestMedian TestPercentile TestQuantile",
    "test_nanfunctions": "TestNanFunctions_Median TestNanFunctions_Percentile "
    "TestNanFunctions_Quantile",
}

KNOWN = []

SUITE = Suite(
    [
        f"numpy.lib.tests.{file}::{name}"
        for file, names in CLASSES.items()
        for name in names.split()
    ],
    partial(swapped, "numpy", NAMES),
    KNOWN,
    ("-W", "error"),
    least_share=0.9,
)
