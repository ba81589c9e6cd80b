"""NumPy's tests of averages and quantiles, with our functions as its own."""

from functools import partial

from tests.peers.harness import Known, Suite, swapped

NAMES = "average median nanmedian nanpercentile nanquantile percentile quantile"
CLASSES = {
    "test_function_base": "TestAverage TestMedian TestPercentile TestQuantile",
    "test_nanfunctions": "TestNanFunctions_Median TestNanFunctions_Percentile "
    "TestNanFunctions_Quantile",
}

KNOWN = [
    Known("", "dtype float128", "api.md: Long doubles"),
    Known(r"allnans\[(.*-)?[gG][]-]", "DID NOT WARN", "api.md: Long doubles"),
    Known(r"Median::test_allnans\[[FD]-", "DID NOT WARN", "quantiles.md: `median` of complex"),
    Known("TestAverage", "no one dtype", "api.md: Numbers that no one dtype holds"),
    Known("[Ff]raction", "no one dtype|Fraction", "quantiles.md: Fractions and decimals"),
    Known("test_subclass", "ACTUAL|isinstance", "api.md: and other subclasses"),
    Known("test_api|test_scalar_q", "out has shape", "api.md: the result's size but not its shape"),
    Known("Median::test_empty", "ACTUAL: 1", "api.md: Other warnings for too few values"),
    Known("Average::test_weights$", "DID NOT RAISE", "weights.md: otherwise broadcast against"),
    Known("dims_different", "Regex pattern", "api.md: The words of an error"),
    Known(r"inf_zeroes_err.*weights3", "DID NOT RAISE", "quantiles.md: Summed exactly"),
]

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
