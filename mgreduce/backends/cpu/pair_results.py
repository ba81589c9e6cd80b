"""Results straight from the planes of `pairs`, for the outputs whose rounding is beyond doubt."""

import numpy as np

from mgreduce.arithmetic import enclosure, pair
from mgreduce.arithmetic.compiled import compiled
from mgreduce.arithmetic.enclosure import TINY
from mgreduce.arithmetic.lanes import choose
from mgreduce.arithmetic.status import EMPTY_MEAN, NO_FREEDOM
from mgreduce.backends.cpu import pairs, weighted_results
from mgreduce.backends.cpu.rows import ready
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.operators.dtypes import can_be_missing, missing_value
from mgreduce.operators.finalize import Finished, masked_where_empty
from mgreduce.operators.moments import Sums
from mgreduce.operators.operator import Finishing, Operator
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import Kind, Units

STRETCH = 1 << 16  # outputs finished at a time, which keeps the temporary arrays in the cache


def can_finish(request: Request) -> bool:
    return all(
        output.initial is None
        and (not output.statistic.is_arithmetic or _is_rounded_here(output, request))
        for output in request.outputs
    )


def _is_rounded_here(output: Output, request: Request) -> bool:
    kind, is_sum = output.dtype.kind, output.statistic.kind is Kind.TOTAL and not request.min_count
    factors = request.weight, None if output.statistic.of_weights else request.element
    are_whole = all(each is None or each.kind in f"bu{kind}" for each in factors)
    return kind == "f" or (is_sum and kind in "iu" and are_whole)


def finish(
    planes: np.ndarray,
    layout: pairs.Layout,
    request: Request,
    doubts: np.ndarray,
    threads: int,
    lost: np.ndarray | None = None,
) -> Finished:
    """Outputs that are marked in `doubts`, before or by this call, get no value and no status.

    The pairs are exact, or else Σx and Σx² lack terms whose magnitudes add up to `lost`. With
    weights, each pair has its `lost`, and the request is quiet.
    """
    values = [np.empty(len(doubts), output.dtype) for output in request.outputs]
    planes = ready(planes, np.dtype("f8"))

    def finish_stretch(start: int) -> int:
        some, status = slice(start, min(start + STRETCH, len(doubts))), 0
        errors = (
            np.zeros((2, some.stop - start))
            if lost is None
            else enclosure.LOSS_FACTOR * lost[:, some]
        )
        for output, results in zip(request.outputs, values, strict=True):
            operator = next(each for each in request.operators if output.stat in each.stats)
            given = planes, some, layout, request, output, doubts[some]
            if not isinstance(operator, Sums):
                results[some], flags = _picked(*given, operator)
            elif request.weight is None or output.statistic.kind is Kind.TOTAL:
                results[some], flags = _rounded(*given, errors)
            else:
                own = planes[:, some], errors, output, request.ddof, doubts[some]
                results[some], flags = weighted_results.rounded(*own), 0
            status |= flags
        return status

    flags = in_threads(finish_stretch, range(0, len(doubts), STRETCH), threads)
    if request.min_count or request.masked:
        counts = abs(planes[0, : len(doubts)])
        for results in values if request.min_count else ():
            results[counts < request.min_count] = missing_value(results.dtype)
        if request.masked:
            both = zip(request.outputs, values, strict=True)
            values = [masked_where_empty(request, counts, *each) for each in both]
    # Only outputs with no elements raise flags here, and `min_count` gives those no result.
    return Finished(values, 0 if request.min_count else int(np.bitwise_or.reduce([0, *flags])))


def _picked(
    planes: np.ndarray,
    some: slice,
    layout: pairs.Layout,
    request: Request,
    output: Output,
    doubts: np.ndarray,
    operator: Operator,
) -> tuple[np.ndarray, int]:
    """A count or an extreme."""
    if output.statistic.refuses_empty and not (can_be_missing(output.dtype) or request.masked):
        doubts |= planes[0, some] == 0  # The exact path raises the error.
    counts = np.where(doubts, 1, abs(planes[0, some]))  # Their elements may all lie elsewhere.
    asked = Finishing(output.stat, output.dtype, counts, request.ddof, request.skipna)
    return operator.finish(pairs.state_of(planes[:, some], layout, operator), asked)


def _rounded(
    planes: np.ndarray,
    some: slice,
    layout: pairs.Layout,
    request: Request,
    output: Output,
    doubts: np.ndarray,
    errors: np.ndarray,
) -> tuple[np.ndarray, int]:
    counts, kind = planes[0, some], output.statistic.kind
    found, spacing = np.empty(len(counts)), enclosure.spacing_of(output.dtype)
    missing = counts < 0 if kind is Kind.TOTAL else counts <= 0
    if kind is Kind.SPREAD:
        how = float(request.ddof), output.statistic.units is not Units.SQUARE, spacing
        kinds = layout.pairs == 2, request.element.kind in "biu"
        _round_spreads(planes, some.start, errors, *kinds, *how, found)
        status = NO_FREEDOM if (missing & ~doubts & (-counts <= request.ddof)).any() else 0
    else:
        if output.statistic.of_weights:  # Σw is the second pair, and NaN only if a weight is.
            planes, errors, missing = planes[2:], errors[1:], np.zeros_like(missing)
        _round_sums(planes, some.start, errors[0], kind is Kind.MEAN, spacing, found)
        status = EMPTY_MEAN if kind is Kind.MEAN and ((counts == 0) & ~doubts).any() else 0
    if output.dtype.kind != "f":
        return _integers(found, planes[1:3, some], errors[0], output.dtype, doubts), status
    doubts |= np.isnan(found) & ~missing
    return np.where(missing, np.nan, found), status


def _integers(
    found: np.ndarray, sums: np.ndarray, errors: np.ndarray, dtype: np.dtype, doubts: np.ndarray
) -> np.ndarray:
    """Sums that were not `found`, as no double holds them, are added up from their exact pairs."""
    large = np.isnan(found)
    values = np.where(large | doubts, 0, found).astype(dtype)
    doubts |= large & (errors != 0)
    if len(at := np.flatnonzero(large & ~doubts)):
        exact = pair.two_sum(*sums[:, at])
        doubts[at] = abs(exact[0]) >= float(np.iinfo(dtype).max)
        high, low = np.where(doubts[at], 0, exact)
        values[at] = high.astype(dtype) + low.astype(np.int64).astype(dtype)  # which may wrap
    return values


@compiled
def _round_sums(
    planes: np.ndarray,
    first: int,
    errors: np.ndarray,
    mean: bool,
    spacing: enclosure.Spacing,
    found: np.ndarray,
) -> None:
    counts, heads, tails = planes[0, first:], planes[1, first:], planes[2, first:]
    for c in range(found.size):
        count = counts[c] if mean else 1.0
        error = choose(errors[c] == 0.0, 0.0, errors[c] / count + TINY)
        bounds = enclosure.widened(enclosure.quotient((heads[c], tails[c]), count), error)
        found[c] = enclosure.decided(bounds, spacing)


@compiled
def _round_spreads(
    planes: np.ndarray,
    first: int,
    errors: np.ndarray,
    of_singles: bool,
    of_integers: bool,
    ddof: float,
    root: bool,
    spacing: enclosure.Spacing,
    found: np.ndarray,
) -> None:
    counts, heads, tails = planes[0, first:], planes[1, first:], planes[2, first:]
    square_heads, square_tails = planes[3, first:], planes[4, first:]
    # Squares of float32 have no errors, so those are read from anywhere and weighed by zero.
    third, weight = (3, 0.0) if of_singles else (5, 1.0)
    error_heads, error_tails = planes[third, first:], planes[third + 1, first:]
    of_sums, of_squares = errors[0], errors[1]
    for c in range(found.size):
        rounded = pair.two_sum(square_heads[c], square_tails[c])
        squares = pair.plus(rounded, pair.two_sum(error_heads[c] * weight, error_tails[c] * weight))
        total, count = pair.two_sum(heads[c], tails[c]), counts[c]
        doubt = count * of_squares[c] + (2.0 * abs(total[0]) + of_sums[c]) * of_sums[c]
        slack = enclosure.SPREAD_SLACK + choose(doubt == 0.0, 0.0, doubt / (count * squares[0]))
        bounds = enclosure.spread(total, squares, count, ddof, root, slack)

        # Two float32 that differ do so by 2**-24 of the greater, so a lesser scatter is none.
        whole = pair.times(squares, (count, 0.0))
        scatter = pair.minus(whole, pair.times(total, total))[0] + whole[0] * slack
        constant = of_singles & (scatter * count < squares[0] * 2.0**-49)
        constant |= of_integers & (scatter < 0.5)  # Theirs is a whole number.
        constant |= ((squares[0] == 0) & (doubt == 0)) | ((count == 1) & (doubt == doubt))
        found[c] = choose(constant & (count > ddof), 0.0, enclosure.decided(bounds, spacing))
