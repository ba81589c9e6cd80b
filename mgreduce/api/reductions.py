"""The reductions that NumPy has, and their forms that leave out NaN and NaT."""

from mgreduce.api import signatures
from mgreduce.api.call import reduce_one
from mgreduce.api.inputs.entry import Function
from mgreduce.operators.statistics import STATISTICS


def _reduction(name: str, signature: Function, doc: str) -> Function:
    stat = name.removeprefix("nan")
    skipna = stat != name or STATISTICS[stat].always_skips
    return signatures.public(
        signature, name, doc, lambda given: reduce_one(stat, skipna=skipna, **given)
    )


sum = _reduction(
    "sum",
    signatures.total,
    "The exact sum, rounded once. An integer sum that does not fit raises OverflowError.",
)
prod = _reduction(
    "prod", signatures.total, "The product: exact for integers, and within one ulp for floats."
)
mean = _reduction(
    "mean",
    signatures.mean,
    "The exact mean, rounded once. A mean of times rounds to the nearest tick.",
)
var = _reduction(
    "var", signatures.spread, "The exact variance with divisor `n - ddof`, rounded once."
)
std = _reduction("std", signatures.spread, "The square root of the exact variance, rounded once.")
min = _reduction(
    "min", signatures.extreme, "The least element, with -0.0 below 0.0; NaN if there is one."
)
max = _reduction(
    "max", signatures.extreme, "The greatest element, with 0.0 above -0.0; NaN if there is one."
)
argmin = _reduction(
    "argmin", signatures.position, "The first index in C order of the least element, or of a NaN."
)
argmax = _reduction(
    "argmax",
    signatures.position,
    "The first index in C order of the greatest element, or of a NaN.",
)
any = _reduction("any", signatures.tally, "Whether any element is nonzero.")
all = _reduction("all", signatures.tally, "Whether every element is nonzero.")
count_nonzero = _reduction("count_nonzero", signatures.nonzero, "How many elements are nonzero.")

count = _reduction("count", signatures.tally, "How many elements are not NaN, NaT or masked.")
nansum = _reduction(
    "nansum",
    signatures.skipping_total,
    "As `sum`, without missing values; NaN if fewer than `min_count` are left.",
)
nanprod = _reduction(
    "nanprod",
    signatures.skipping_total,
    "As `prod`, without missing values; NaN if fewer than `min_count` are left.",
)
nanmean = _reduction("nanmean", signatures.mean, "As `mean`, without missing values.")
nanvar = _reduction("nanvar", signatures.spread, "As `var`, without missing values.")
nanstd = _reduction("nanstd", signatures.spread, "As `std`, without missing values.")
nanmin = _reduction("nanmin", signatures.extreme, "As `min`, without missing values.")
nanmax = _reduction("nanmax", signatures.extreme, "As `max`, without missing values.")
nanargmin = _reduction("nanargmin", signatures.position, "As `argmin`, without missing values.")
nanargmax = _reduction("nanargmax", signatures.position, "As `argmax`, without missing values.")
