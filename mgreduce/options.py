"""The names that arguments and flags accept. Imports nothing, so `--help` stays quick."""

DEVICES = ("auto", "cpu", "cuda")
STRATEGIES = ("auto", "recursive", "atomic", "grid-stride")

# The order is that of `enum Stat` in kernels/output.cuh.
STATS = (
    "count",
    "sum",
    "mean",
    "var",
    "std",
    "min",
    "max",
    "argmin",
    "argmax",
    "prod",
    "any",
    "all",
    "count_nonzero",
)
GROUP_STATS = ("count", "sum", "mean", "var", "std", "min", "max")
DEFAULT_STATS = ("count", "sum", "mean", "std", "min", "max")
