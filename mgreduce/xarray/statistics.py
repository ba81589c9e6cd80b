"""The methods that an accessor and its groups have in common."""

import abc
from typing import Any

from mgreduce.xarray.base import Accessor, Dims, Labelled, method_for
from mgreduce.xarray.operands import Operand


class Statistics(Accessor[Labelled], abc.ABC):
    """A weight says how many times its value counts."""

    def count(
        self,
        dim: Dims = None,
        *,
        weights: Operand = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """How many values are not missing, or the sum of their weights."""
        return self._reduce("count", dim, keep_attrs, options, weights=weights, skipna=True)

    def sum(
        self,
        dim: Dims = None,
        *,
        weights: Operand = None,
        skipna: bool | None = None,
        min_count: int | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """The exact sum, rounded once; NaN if skipping leaves fewer than `min_count` values."""
        if weights is not None and min_count is not None:
            raise TypeError("a sum takes weights or min_count, not both")
        own = {"skipna": skipna} | ({"min_count": min_count} if weights is None else {})
        return self._reduce("sum", dim, keep_attrs, options, weights=weights, **own)

    def mean(
        self,
        dim: Dims = None,
        *,
        weights: Operand = None,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """The exact mean, rounded once."""
        return self._reduce("mean", dim, keep_attrs, options, weights=weights, skipna=skipna)

    def _spread(
        self,
        dim: Dims = None,
        *,
        weights: Operand = None,
        skipna: bool | None = None,
        ddof: float = 0,
        keep_attrs: bool | None = None,
        _stat: str = "var",
        **options: Any,
    ) -> Labelled:
        return self._reduce(
            _stat, dim, keep_attrs, options, weights=weights, skipna=skipna, ddof=ddof
        )

    var = method_for("var", _spread, "The exact variance, rounded once.")
    std = method_for("std", _spread, "The square root of the exact variance, rounded once.")

    def _extreme(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        _stat: str = "min",
        **options: Any,
    ) -> Labelled:
        return self._reduce(_stat, dim, keep_attrs, options, skipna=skipna)

    min = method_for("min", _extreme, "The least value.")
    max = method_for("max", _extreme, "The greatest value.")

    @abc.abstractmethod
    def _reduce(
        self, stat: str, dim: Dims, keep_attrs: bool | None, options: dict[str, Any], **own: Any
    ) -> Labelled:
        """`options` are the caller's further keywords, unchecked; `own` are the method's."""

    def prod(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        min_count: int | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """The product; NaN if skipping leaves fewer than `min_count` values."""
        return self._reduce("prod", dim, keep_attrs, options, skipna=skipna, min_count=min_count)

    def median(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """The middle value, or the exact mean of the middle two, rounded once."""
        return self._reduce("median", dim, keep_attrs, options, skipna=skipna)
