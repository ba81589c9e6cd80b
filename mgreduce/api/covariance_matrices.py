"""NumPy's matrices of covariances and correlations: `cov` and `corrcoef`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.aggregations.covariance_matrix import CovarianceMatrix
from mgreduce.api import arguments
from mgreduce.api.call import run
from mgreduce.api.covariance import correlation, covariance
from mgreduce.api.inputs import is_lazy, is_masked, stored
from mgreduce.api.inputs.kinds import is_xarray
from mgreduce.api.inputs.loans import reading_loans
from mgreduce.api.variables import as_one_matrix, blocks_of, check_observations, in_64_bits
from mgreduce.backends.arrays import as_result, concatenated
from mgreduce.backends.cuda import runtime
from mgreduce.operators.dtypes import element_dtype
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS

MOST_VARIABLES = 1024


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: None = None,
    aweights: None = None,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Any:
    """The matrix of `np.cov`, with each entry rounded once, for up to 1,024 variables.

    Each row is a variable, or each column without `rowvar`, and `y` has more of them. The divisor
    is n - 1, or n with `bias`. In a masked array, each pair counts the observations that both have.
    """
    if fweights is not None or aweights is not None:
        raise TypeError("cov takes no weights; for fweights, repeat the observations")
    _check_dtype(dtype)
    ddof_ = arguments.degrees_of_freedom(int(not bias) if ddof is None else ddof, None)
    if not ddof_.is_integer():
        raise ValueError(f"ddof must be integer, not {ddof}")
    return _matrix("covariance", {"m": m, "y": y}, bool(rowvar), ddof_, device)


def corrcoef(
    x: Any,
    y: Any = None,
    rowvar: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Any:
    """The matrix of `np.corrcoef`, with each entry rounded once. The variables are as for `cov`."""
    _check_dtype(dtype)
    return as_result(_matrix("correlation", {"x": x, "y": y}, bool(rowvar), 1.0, device), ())


def _check_dtype(dtype: DTypeLike | None) -> None:
    if np.dtype(dtype) != np.float64:
        raise TypeError(f"the matrix is of float64, not {np.dtype(dtype)}; convert the result")


@reading_loans()
def _matrix(stat: str, given: dict[str, Any], rowvar: bool, ddof: float, device: str | None) -> Any:
    settings = arguments.settings(device)
    given = {name: value for name, value in given.items() if name != "y" or value is not None}
    check_observations(given, rowvar)
    given = {name: value.data if is_xarray(value) else value for name, value in given.items()}
    if any(map(is_lazy, given.values())):
        given = {name: x if stored.can_wait(x) else stored.loaded(x) for name, x in given.items()}
    blocks = blocks_of(given, rowvar)
    variables = sum(block.shape[0] for block in blocks)
    if variables > MOST_VARIABLES:
        other = "column" if rowvar else "row"
        raise ValueError(
            f"{variables:,} variables are more than the {MOST_VARIABLES:,} that a {stat} matrix "
            f"takes; if each {other} is a variable, give rowvar={not rowvar}"
        )

    if not variables:
        with runtime.device_of(blocks[0]):
            return np.zeros_like(blocks[0], np.float64, shape=(0, 0))
    if any(map(is_masked, blocks)):
        matrix = _pair_by_pair(stat, blocks, ddof, device)
    else:
        array, kinds = as_one_matrix(blocks)
        outputs = (Output(stat, np.dtype(np.float64)),)
        request = Request(element_dtype(array.dtype), outputs, ddof=ddof)
        (matrix,) = run(CovarianceMatrix(request, settings, variables, kinds), array, (1,))
    if any(map(stored.is_stored, given.values())) and not any(map(is_lazy, given.values())):
        matrix = matrix.compute(scheduler="threads") if is_lazy(matrix) else matrix
    return matrix.reshape(()) if variables == 1 else matrix


def _pair_by_pair(stat: str, blocks: Sequence[Any], ddof: float, device: str | None) -> Any:
    """With gaps, each pair has sums of its own for both of its variables."""

    def part(a: Any, b: Any) -> Any:
        if STATISTICS[stat].is_normalized:
            return correlation(a[:, None], b[None], -1, device=device)
        return covariance(a[:, None], b[None], -1, ddof=ddof, device=device)

    wide = list(map(in_64_bits, blocks))
    return concatenated([concatenated([part(a, b) for b in wide], 1) for a in wide], 0)
