"""The names that arguments and flags accept. Imports no NumPy, so `--help` stays quick."""

from mgreduce.operators.statistics import PLAIN, Kind

DEVICES = ("auto", "cpu", "cuda")
STRATEGIES = ("auto", "recursive", "atomic", "grid-stride")
STATS = tuple(PLAIN)
GROUP_STATS = tuple(name for name, statistic in PLAIN.items() if statistic.grouped)
POSITIONS = tuple(name for name, statistic in PLAIN.items() if statistic.kind is Kind.POSITION)
DEFAULT_STATS = ("count", "sum", "mean", "std", "min", "max")
