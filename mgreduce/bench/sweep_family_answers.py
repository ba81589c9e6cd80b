"""Check sampled outputs of a sweep's case of a family against exact arithmetic."""

from fractions import Fraction
from typing import Any

import numpy as np

from mgreduce.bench import sweep_answers
from mgreduce.bench.long_arithmetic import exact_sum, on_host, widened
from mgreduce.bench.sweep_answers import check_form, is_right, is_rounded, require, samples
from mgreduce.bench.sweep_cases import MATRICES, TOP, TWO, WINDOWS, SweepCase
from mgreduce.bench.sweep_data import Inputs

PLACES = 4  # that are checked in each sampled row of windows, in a matrix, or among bins


def check(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    """Raise unless the result has its shape and dtype, and each sampled output is exact."""
    checks = {
        TWO: _two_variables,
        WINDOWS: _windows,
        TOP: _top,
        MATRICES: _matrix,
        "histogram": _histograms,
        "histogram2d": _cells,
        "bincount": _bins,
    }
    checks.get(case.kind, checks.get(case.stat, sweep_answers.check))(xp, case, inputs, result)


def _two_variables(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    results = result if case.stat == "trend" else (result,)
    for each in results:
        check_form(case, each, case.kept_shape)
    for index, own, (y, x, _, _) in samples(xp, case, inputs, case.kept_shape):
        x = own.arange(len(y)) if x is None else x
        for each, truth in zip(results, _truths(own, case.stat, y, x), strict=True):
            _require_rounded(each, index, truth, squared=case.stat == "correlation")


def _matrix(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    variables, squared = case.shape[0], case.stat == "corrcoef"
    check_form(case, result, (variables, variables))
    places = _places(case, variables)
    for index in zip(places, places[:1] + places[2:], strict=False):
        a, b = (inputs.values[at] for at in index)
        (truth,) = _truths(xp, "correlation" if squared else "covariance", a, b, ddof=1)
        _require_rounded(result, index, truth, squared=squared)


def _truths(xp: Any, stat: str, y: Any, x: Any, ddof: int = 0) -> list[Fraction | None]:
    """A correlation is given as its square, with its sign. None stands for NaN."""
    count, of_y, of_x = len(y), exact_sum(xp, y), exact_sum(xp, x)
    joint = count * exact_sum(xp, y, x) - of_y * of_x
    if stat == "covariance":
        return [joint / (count * (count - ddof))]
    scatter = count * exact_sum(xp, x, x) - of_x**2
    if stat == "trend":
        return [joint / scatter, (of_y - joint / scatter * of_x) / count]
    scatter *= count * exact_sum(xp, y, y) - of_y**2
    return [joint * abs(joint) / scatter if scatter else None]


def _require_rounded(result: Any, index: Any, truth: Fraction | None, squared: bool) -> None:
    value = on_host(result[index])[()]
    is_exact = np.isnan(value) if truth is None else is_rounded(value, truth, squared=squared)
    require(is_exact, index, value)


def _windows(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    check_form(case, result, case.shape)
    rows = xp.moveaxis(result, case.axes[0], -1)
    for index, _, (row, *_) in samples(xp, case, inputs, case.kept_shape):
        for end in _places(case, case.length):
            window = on_host(row[max(end + 1 - case.width, 0) : end + 1])
            value = on_host(rows[*index, end])[()]
            if np.isnan(window).all():
                require(np.isnan(value), (*index, end), value)
            else:
                require(
                    is_right(np, f"nan{case.stat}", Inputs(window), value), (*index, end), value
                )


def _top(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    rows, k = xp.moveaxis(result, case.axes[0], -1), min(case.width, case.length)
    check_form(case, rows, (*case.kept_shape, k))
    for index, own, (row, *_) in samples(xp, case, inputs, case.kept_shape):
        found, wide = on_host(rows[index]), widened(own, row)
        # If the last is right these hold the best, and otherwise they differ from what was found.
        last = float(wide[int(found[-1])] if case.stat == "argtopk" else found[-1])
        places = own.flatnonzero(wide >= last)
        best = places[own.asarray(np.argsort(-on_host(wide[places]), kind="stable")[:k])]
        true = on_host(best if case.stat == "argtopk" else wide[best])
        require(np.array_equal(found, true), index, found)


def _histograms(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    counts, edges = result
    check_form(case, counts, (*case.kept_shape, case.width))
    for index, own, (row, *_) in samples(xp, case, inputs, case.kept_shape):
        found, wide = on_host(counts[index]), widened(own, row)
        true = [int(_within(wide, edges, at).sum()) for at in _places(case, case.width)]
        is_whole = found.sum() == case.length
        require(is_whole and found[_places(case, case.width)].tolist() == true, index, found)


def _cells(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    counts, x_edges, y_edges = map(on_host, result)
    check_form(case, counts, (case.width, case.width))
    require(counts.sum() == case.length, (), counts.sum())
    x, y = widened(xp, inputs.values), widened(xp, inputs.weights)
    fullest = tuple(map(int, np.unravel_index(counts.argmax(), counts.shape)))
    for row, column in (fullest, *enumerate(_places(case, case.width))):
        true = int((_within(x, x_edges, row) & _within(y, y_edges, column)).sum())
        require(counts[row, column] == true, (row, column), counts[row, column])


def _within(values: Any, edges: Any, at: int) -> Any:
    low, high = on_host(edges)[at : at + 2].tolist()
    return (values >= low) & (values <= high if at == len(edges) - 2 else values < high)


def _bins(xp: Any, case: SweepCase, inputs: Inputs, result: Any) -> None:
    check_form(case, result, (case.groups,))
    for at in (int(inputs.labels[0]), *_places(case, case.groups)):
        _require_rounded(result, (at,), exact_sum(xp, inputs.values[inputs.labels == at]), False)


def _places(case: SweepCase, length: int) -> list[int]:
    """The last and the first, where a loop's ends fall, and others at random."""
    random = np.random.default_rng([case.seed, case.number])
    return [length - 1, 0, *random.integers(length, size=PLACES - 2).tolist()]
