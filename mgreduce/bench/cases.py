"""What the operations suite measures, and the targets."""

from typing import NamedTuple

from mgreduce.bench.answers import BINS
from mgreduce.bench.calls import release_memory
from mgreduce.bench.dataset import GROUPS, KINDS, RepeatedBlock
from mgreduce.bench.options import GIB, MIB, BenchOptions

# The targets are set for at least this much data.
TARGET_BYTES = {"cuda": 4 * GIB, "cpu": 256 * MIB}


class Case(NamedTuple):
    stat: str
    target: float | None = None  # the least ratio of our speed to the fastest of `against`
    against: tuple[str, ...] = ()  # by default, every peer that has the statistic
    shape: tuple[int, ...] = (-1,)
    axis: int | None = None
    data: str = "normal"
    remark: str = ""

    @property
    def label(self) -> str:
        where = "" if self.axis is None else f" {self.shape} axis {self.axis}".replace("-1", "N")
        data = "" if self.data == "normal" else KINDS[self.data]
        return ", ".join(filter(None, (self.stat + where, data, self.remark)))

    def dataset(self, dtype: str, options: BenchOptions) -> RepeatedBlock:
        assert options.size
        release_memory(options.device)
        return RepeatedBlock(self.shape, self.data, dtype, options.size, options.device)


_SUMS = (((512, -1), 0), ((512, -1), 1), ((-1, 4), 0), ((-1, 128), 1))
_COLUMNS = (512, -1), 0
_MONTHS = (1200, -1), 0


def _plain(stats: str, data: str = "normal") -> list[Case]:
    return [Case(stat, data=data) for stat in stats.split()]


_UNTARGETED = [
    *_plain("mean var argmin any all count_nonzero"),
    *_plain("count nanvar nanstd nanmin nanmax nanargmin nanargmax", "gaps"),
    *_plain("prod nanprod", "factors"),
    *_plain("cummin cummax quantile percentile average norm Reduction"),
    *_plain("nancumsum nanmedian nanquantile nanpercentile nanaverage", "gaps"),
]

CASES = {
    "cuda": [
        *(Case(stat, 0.98, ("cupy.sum",)) for stat in ("sum", "nansum")),
        *(Case(stat, 0.95, (f"cupy.{stat}",)) for stat in ("min", "max", "argmax")),
        Case("std", 1, ("torch.var",)),
        Case("describe", 1.15, ("torch.var",)),
        Case("sum", 0.7, ("cupy.sum",), data="spread"),
        *(Case("sum", 0.9, ("cupy.sum", "torch.sum"), *where) for where in _SUMS),
        Case("nanstd", 2, ("cupy.nanstd",), *_COLUMNS, "gaps"),
        Case("nanmean", None, (), *_COLUMNS, "gaps"),
        Case("nanmean", data="gaps"),
        Case("cumsum", 1, ("cupy.cumsum",)),
        Case("cumsum", 1, ("torch.cumsum",), remark="beside PyTorch"),
        Case("median", 4, ("cupy.median",)),
        Case("histogram", 2, ("torch.histc",), remark=f"{BINS} bins"),
        Case("dot", 0.7, ("cupy.dot",)),
        Case("groupby", 0.7, ("mgreduce.mean",), *_MONTHS, remark=f"{GROUPS} means"),
        *_UNTARGETED,
    ],
    "cpu": [
        Case("sum", 0.9, ("numpy.sum",)),
        *_plain("nansum min max argmax"),
        Case("std", 2, ("numpy.std",)),
        Case("describe", None, ("numpy.std",)),
        Case("sum", data="spread"),
        *(Case("sum", None, (), *where) for where in _SUMS),
        Case("nanstd", 1.5, ("numpy.nanstd",), *_COLUMNS, "gaps"),
        Case("nanmean", 1.5, ("numpy.nanmean",), *_COLUMNS, "gaps"),
        Case("nanmean", 2, ("numpy.nanmean",), data="gaps"),
        *_plain("cumsum median"),
        Case("histogram", remark=f"{BINS} bins"),
        Case("dot"),
        Case("groupby", 1, ("flox.groupby_reduce",), *_MONTHS, remark=f"{GROUPS} means"),
        *_UNTARGETED,
    ],
}
