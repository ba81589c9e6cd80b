"""Everything about a call that does not depend on the array's shape."""

import functools
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from mgreduce.operators.dtypes import can_be_missing
from mgreduce.operators.extremes import ArgExtremes, Extremes
from mgreduce.operators.moments import Moments, Sums
from mgreduce.operators.operator import Operator
from mgreduce.operators.product import Product
from mgreduce.operators.specials import Specials
from mgreduce.operators.statistics import STATISTICS, Statistic
from mgreduce.operators.tally import Count, Nonzero

# Count comes first and the sums last, as the kernels expect. Of Sums and Moments, one is used.
OPERATORS = (Count, Nonzero, Extremes, ArgExtremes, Product, Sums, Moments)


class Output(NamedTuple):
    stat: str
    dtype: np.dtype
    initial: Any = None  # a NumPy scalar of that dtype, which joins every output

    @property
    def statistic(self) -> Statistic:
        return STATISTICS[self.stat]


@dataclass(frozen=True)
class Request:
    element: np.dtype  # in native byte order
    outputs: tuple[Output, ...]
    skipna: bool = False
    ddof: float = 0.0
    min_count: int = 0
    masked: bool = False  # whether empty outputs are masked
    summary: bool = False  # whether the extremes of no elements are NaN, not an error
    quiet: bool = False  # whether outputs with too few elements pass without a warning
    weight: np.dtype | None = None  # of the weights, in native byte order
    operator: Operator | None = None  # in place of those that the statistics would choose
    counts_specials: bool = False  # whether sums can be taken back, NaN and infinities included

    @functools.cached_property
    def operators(self) -> tuple[Operator, ...]:
        if self.operator is None:
            *others, last = _operators(self.element, tuple(output.stat for output in self.outputs))
        else:
            others, last = [Count(self.element)], self.operator
        if self.counts_specials and last.accumulators and any(map(can_be_missing, self.factors)):
            others.append(Specials(self.element, self.weight is not None))
        return *others, last

    @functools.cached_property
    def indexed(self) -> bool:
        """Whether partials hold positions, so that a chunk's place in the array matters."""
        return any(operator.indexed for operator in self.operators)

    @functools.cached_property
    def words(self) -> int:
        """The size of one output's states on a GPU."""
        return sum(operator.words for operator in self.operators)

    @functools.cached_property
    def accumulators(self) -> int:
        return sum(operator.accumulators for operator in self.operators)

    @property
    def factors(self) -> list[np.dtype]:
        """The dtypes of the elements and of any weights."""
        return [self.element] if self.weight is None else [self.element, self.weight]

    def masks(self, output: Output) -> bool:
        return self.masked and not output.statistic.never_masked

    def __dask_tokenize__(self) -> str:
        # A scalar's repr depends on NumPy's print options.
        outputs = [
            (*each[:2], each.initial is None or each.initial.tobytes()) for each in self.outputs
        ]
        return repr({**self.__getstate__(), "outputs": outputs})

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached properties, so that using a request does not change its pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@functools.lru_cache(maxsize=1024)
def _operators(element: np.dtype, stats: tuple[str, ...]) -> tuple[Operator, ...]:
    declared = [operator(element) for operator in OPERATORS]
    needed: set[type[Operator]] = {Count}
    for stat in stats:
        needed.add(next(type(each) for each in declared if stat in each.stats))
    if Moments in needed:
        needed.discard(Sums)
    return tuple(operator for operator in declared if type(operator) in needed)
