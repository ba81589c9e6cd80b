"""One record for each statistic. Other code asks the record, and never tests a name.

This imports no NumPy, so that `mgreduce --help` stays quick.
"""

import enum
from dataclasses import dataclass


class Kind(enum.Enum):
    """What the value is, which decides its dtype."""

    COUNT = enum.auto()  # intp
    POSITION = enum.auto()  # intp; the only kind for which the elements' order matters
    TRUTH = enum.auto()  # bool
    EXTREME = enum.auto()  # the elements' own
    TOTAL = enum.auto()  # the elements' own, with integers widened to 64 bits
    MEAN = enum.auto()  # the elements' own, or float64 for integers
    SPREAD = enum.auto()  # as a mean's, but real
    OTHER = enum.auto()  # its function has a rule of its own


class Units(enum.Enum):
    NONE = enum.auto()
    SAME = enum.auto()  # as the elements'
    WEIGHTS = enum.auto()
    PRODUCT = enum.auto()  # of the elements' and the weights'
    DIFFERENCE = enum.auto()  # of two elements: "days", for "days since 2000"
    SQUARE = enum.auto()  # of a difference


@dataclass(frozen=True)
class Statistic:
    kind: Kind
    units: Units = Units.SAME
    cf_name: str | None = None  # in CF's `cell_methods`
    identity: int | None = None  # the element that changes no total
    side: int = 0  # -1 if it seeks the least element, and 1 the greatest
    times: str = ""  # the dtype kinds of time that have it, if it is arithmetic
    logical: str | None = None  # what NumPy gives in its place for `dtype=bool`
    grouped: bool = False  # whether it has a grouped and a weighted form
    weighted_as: str | None = None  # what it becomes with weights
    of_weights: bool = False  # whether it looks at the weights alone
    of_nonzero: bool = False  # whether it asks only which elements are not zero, as NaN is not
    of_every: bool = False  # whether it asks that of every element, and not of any
    refuses_empty: bool = False  # whether NumPy raises for no elements
    is_second: bool = False  # whether it is the second of two that are one operator's own
    is_normalized: bool = False  # whether it is divided by both variables' spreads
    is_undivided: bool = False  # whether it is a variance's numerator, which only exact sums give
    needs_order: bool = False  # whether complex numbers lack it, though they have extremes
    q_limit: int = 1  # the greatest `q` of a quantile

    @property
    def is_arithmetic(self) -> bool:
        """Whether it is computed and rounded, so that it takes `dtype=` and can overflow."""
        return self.kind in (Kind.TOTAL, Kind.MEAN, Kind.SPREAD, Kind.OTHER)

    @property
    def keeps_complex(self) -> bool:
        return self.kind in (Kind.TOTAL, Kind.MEAN)

    @property
    def is_product(self) -> bool:
        return self.identity == 1

    @property
    def is_average(self) -> bool:
        return self.kind in (Kind.MEAN, Kind.SPREAD)

    @property
    def always_skips(self) -> bool:
        """Whether it leaves out missing values without being a `nan*` form."""
        return self.kind is Kind.COUNT and not self.of_nonzero

    @property
    def never_masked(self) -> bool:
        """Whether it is zero, not masked, for an output with no elements."""
        return self.kind is Kind.COUNT or self.of_weights


# The order is that of `enum Stat` in kernels/output.cuh.
PLAIN = {
    "count": Statistic(Kind.COUNT, Units.WEIGHTS, grouped=True, weighted_as="weight"),
    "sum": Statistic(
        Kind.TOTAL, Units.PRODUCT, "sum", identity=0, times="m", logical="any", grouped=True
    ),
    "mean": Statistic(Kind.MEAN, Units.SAME, "mean", times="mM", grouped=True),
    "var": Statistic(Kind.SPREAD, Units.SQUARE, "variance", grouped=True),
    "std": Statistic(Kind.SPREAD, Units.DIFFERENCE, "standard_deviation", grouped=True),
    "min": Statistic(Kind.EXTREME, cf_name="minimum", side=-1, grouped=True, refuses_empty=True),
    "max": Statistic(Kind.EXTREME, cf_name="maximum", side=1, grouped=True, refuses_empty=True),
    "argmin": Statistic(Kind.POSITION, Units.NONE, side=-1, refuses_empty=True),
    "argmax": Statistic(Kind.POSITION, Units.NONE, side=1, refuses_empty=True),
    "prod": Statistic(Kind.TOTAL, Units.NONE, identity=1, logical="all"),
    "any": Statistic(Kind.TRUTH, Units.NONE, of_nonzero=True),
    "all": Statistic(Kind.TRUTH, Units.NONE, of_nonzero=True, of_every=True),
    "count_nonzero": Statistic(Kind.COUNT, Units.NONE, of_nonzero=True),
}
STATISTICS = PLAIN | {
    "weight": Statistic(Kind.TOTAL, Units.WEIGHTS, of_weights=True),
    "scatter": Statistic(Kind.SPREAD, Units.NONE, is_second=True, is_undivided=True),
    "norm": Statistic(Kind.OTHER),
    "covariance": Statistic(Kind.SPREAD, Units.NONE),
    "correlation": Statistic(Kind.OTHER, Units.NONE, is_normalized=True),
    "slope": Statistic(Kind.OTHER, Units.NONE),
    "intercept": Statistic(Kind.OTHER, is_second=True),
    "reduction": Statistic(Kind.OTHER, Units.NONE),  # a user's own
    # NumPy's is the mean of the middle two.
    "median": Statistic(Kind.MEAN, cf_name="median", times="mM", needs_order=True),
    "quantile": Statistic(Kind.OTHER, refuses_empty=True),
    "percentile": Statistic(Kind.OTHER, refuses_empty=True, q_limit=100),
}
