"""Which requests have their rounding proved, and the operators of kernels/proved/ for them."""

import functools

import numpy as np

from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import source_of, state_of
from mgreduce.operators.comoments import Comoments
from mgreduce.operators.dtypes import kind_of
from mgreduce.operators.extremes import ArgExtremes, Extremes
from mgreduce.operators.moments import Moments, Sums
from mgreduce.operators.norms import AbsoluteSums, Largest, Length
from mgreduce.operators.product import Product
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import Kind
from mgreduce.operators.tally import Count, Nonzero
from mgreduce.operators.weighted import Weighted

# As `enum Terms` in kernels/proved/sums.cuh.
VALUES, SIZES, WEIGHTS, SQUARES = 1, 2, 4, 8
_TERMS: dict[type, int] = {
    Sums: VALUES,
    Moments: VALUES | SQUARES,
    AbsoluteSums: SIZES,
    Length: SQUARES,
}
_BY_LEVEL = VALUES, VALUES | WEIGHTS, VALUES | WEIGHTS | SQUARES
_AS_THEY_ARE = Count, Nonzero, Product, Largest
_KNOWN = *_TERMS, *_AS_THEY_ARE, Weighted, Comoments, Extremes, ArgExtremes

# A state is at most this many words longer than the exact one.
MORE_WORDS = 2


def takes(request: Request) -> bool:
    return (
        all(kind_of(each) in "biuf" for each in request.factors)
        and all(type(each) in _KNOWN for each in request.operators)
        and all(_is_known(output, request) for output in request.outputs)
    )


def terms_of(request: Request) -> int:
    last = request.operators[-1]
    return _BY_LEVEL[last.level] if isinstance(last, Weighted) else _TERMS.get(type(last), 0)


def is_paired(request: Request) -> bool:
    """Whether sums need more digits than a double has."""
    results = [each.dtype for each in request.outputs if each.statistic.is_arithmetic]
    wide = any(each.itemsize > (4 if kind_of(each) == "f" else 2) for each in request.factors)
    return wide or any(each.kind != "f" or each.itemsize > 4 for each in results)


def declarations(
    request: Request, *, paired: bool, few: bool = False, alone: bool = False
) -> tuple[str, ...]:
    """Lines of source that define `State`. With `alone`, each output is one tile."""
    headers, types = ["proved/sums.cuh", "proved/extreme.cuh"], []
    for operator in request.operators:
        if isinstance(operator, _AS_THEY_ARE):
            headers.append(f"operators/{operator.header}")
            types.append(operator.cuda_type)
        elif isinstance(operator, Comoments):
            headers.append("proved/comoments.cuh")
            form = operator.squared, operator.tick, int(paired), int(alone)
            types.append("ProvedComoments<{}, {}, {}, {}>".format(*form))
        elif isinstance(operator, Sums):
            types.append(f"ProvedSums<{terms_of(request)}, {int(paired)}, {int(few)}>")
        else:
            own = [each.statistic for each in request.outputs if each.stat in operator.stats]
            for side in sorted({each.side for each in own}):
                types.append(f"Extreme<{int(side < 0)}, {int(operator.indexed)}>")
    size = 8 * (request.words + MORE_WORDS)
    check = f'static_assert(sizeof(State) <= {size}, "the host leaves less room");'
    return *(f'#include "{header}"' for header in headers), state_of(types), check


def initial_bits(request: Request) -> int:
    """As the kernels' `Value`."""
    if (initial := request.outputs[0].initial) is None:
        return 0
    if initial.dtype.kind == "f":
        wide = initial.astype(f"f{max(initial.itemsize, 4)}")
        return int(wide.view(f"i{wide.itemsize}"))
    return int(initial.astype(np.int64))


@functools.cache
def estimate_source(
    file: str,
    element: np.dtype,
    variant: Variant,
    lines: tuple[str, ...],
    constants: tuple[tuple[str, int], ...],
) -> str:
    return source_of(element, variant, *lines, f'#include "{file}"', **dict(constants))


def _is_known(output: Output, request: Request) -> bool:
    statistic, dtype, initial = output.statistic, output.dtype, output.initial
    if statistic.is_undivided:
        return False
    if initial is not None:
        return statistic.kind is Kind.EXTREME and initial == initial and len(request.outputs) == 1
    if not statistic.is_arithmetic or statistic.is_product or dtype.kind == "f":
        return dtype.kind != "c"
    whole = all(each.kind in "biu" for each in request.factors)
    return whole and statistic.kind is Kind.TOTAL and dtype.kind in "iu"
