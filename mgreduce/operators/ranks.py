"""Where NumPy's methods put a quantile among sorted elements, as kernels/quantiles/ranks.cuh does.

The steps are NumPy's, in its order, since their rounding decides ranks.
"""

import enum
from typing import NamedTuple

import numpy as np


class Rule(enum.IntEnum):
    """What becomes of an index between two ranks. The order is that of the kernels' enum."""

    LINEAR = 0
    MIDPOINT = 1
    AVERAGED = 2
    LOWER = 3
    HIGHER = 4
    NEAREST = 5
    CLOSEST = 6


class Method(NamedTuple):
    """With Hyndman and Fan's alpha and beta. Where both are 1, the index is (n - 1) q."""

    rule: Rule
    alpha: float = 1.0
    beta: float = 1.0

    @property
    def interpolates(self) -> bool:
        return self.rule < Rule.LOWER

    @property
    def slope(self) -> float:
        return 1 - self.alpha - self.beta


METHODS = {
    "inverted_cdf": Method(Rule.HIGHER, 0.0, 1.0),
    "averaged_inverted_cdf": Method(Rule.AVERAGED, 0.0, 1.0),
    "closest_observation": Method(Rule.CLOSEST, 0.0, 1.0),
    "interpolated_inverted_cdf": Method(Rule.LINEAR, 0.0, 1.0),
    "hazen": Method(Rule.LINEAR, 0.5, 0.5),
    "weibull": Method(Rule.LINEAR, 0.0, 0.0),
    "linear": Method(Rule.LINEAR),
    "median_unbiased": Method(Rule.LINEAR, 1 / 3, 1 / 3),
    "normal_unbiased": Method(Rule.LINEAR, 3 / 8, 3 / 8),
    "lower": Method(Rule.LOWER),
    "higher": Method(Rule.HIGHER),
    "midpoint": Method(Rule.MIDPOINT),
    "nearest": Method(Rule.NEAREST),
}


def locate(method: Method, q: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranks, as (2, q, counts), of the lower and upper neighbours; and the upper one's weights.

    A neighbour that has no weight is replaced by the other.
    """
    if counts.size > 1 and (counts == counts[0]).all():
        ranks, weights = locate(method, q, counts[:1])
        return ranks.repeat(counts.size, -1), weights.repeat(counts.size, -1)
    index = _index(method, q.astype(np.float64), counts)
    if q.dtype != np.float64:  # NumPy works in q's dtype, even with more elements than that counts
        few = counts <= 2 ** np.finfo(q.dtype).nmant
        index[:, few] = _index(method, q, counts[few])
    inside = (index >= 0) & (index < counts - 1)
    index = index.clip(0, np.maximum(counts - 1, 0))
    lower = index.astype(np.int64)
    weights = _weights(method.rule, index - lower, lower % 2 == 1) * inside
    whole = weights == 1
    return np.stack([lower + whole, lower + (weights > 0)]), np.where(whole, 0.0, weights)


def _index(method: Method, q: np.ndarray, counts: np.ndarray) -> np.ndarray:
    n, q = counts.astype(q.dtype), q.reshape(-1, 1)
    if method.alpha == 1:
        return (n - 1) * q
    index = n * q + (method.alpha + q * method.slope) - 1
    return index - 0.5 if method.rule == Rule.CLOSEST else index


def _weights(rule: Rule, fraction: np.ndarray, odd: np.ndarray) -> np.ndarray:
    match rule:
        case Rule.LINEAR:
            return fraction
        case Rule.MIDPOINT:
            return 0.5 * (fraction > 0)
        case Rule.AVERAGED:
            return 0.5 + 0.5 * (fraction > 0)
        case Rule.LOWER:
            return np.zeros_like(fraction)
        case Rule.HIGHER:
            return fraction > 0
        case Rule.NEAREST:
            return (fraction > 0.5) | ((fraction == 0.5) & odd)
        case Rule.CLOSEST:
            return (fraction > 0) | ~odd
