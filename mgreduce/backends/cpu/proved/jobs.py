"""Which calls the families take, and the records that tell `shares.py` what to do for one."""

import math
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic import enclosure
from mgreduce.arithmetic import status as flag
from mgreduce.arithmetic.lanes import LANES, form_of
from mgreduce.backends.cpu.proved import family as what
from mgreduce.backends.cpu.proved import shares, unweighted, weighted
from mgreduce.backends.cpu.proved.comoments import COMOMENTS
from mgreduce.backends.cpu.proved.factors import FACTORS
from mgreduce.backends.cpu.proved.family import NONZERO, PAIRED, PLAIN, Family
from mgreduce.backends.cpu.proved.unweighted import EXTREMES, SPREADS, SUMS
from mgreduce.backends.cpu.proved.walk import DATA, WEIGHTS, Walk, count_of, stored_dtypes
from mgreduce.backends.piece import Piece
from mgreduce.operators.comoments import BOTH, ELEMENTS, Comoments
from mgreduce.operators.dtypes import is_bfloat16, kind_of
from mgreduce.operators.norms import AbsoluteSums, Largest, Length
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import Kind, Units
from mgreduce.operators.weighted import Weighted

MOST_AXES = 32  # A redo needs more than the array has, and NumPy allows 64.

_NORMS: dict[type, tuple[Family, int]] = {
    AbsoluteSums: (SUMS, what.TOTAL),
    Length: (SPREADS, what.LENGTH),
    Largest: (EXTREMES, what.EXTREME),
}
_OPERATORS = Weighted, Comoments, *_NORMS
_USUAL_FLOATS = {
    ("float32", PLAIN): shares.SINGLES,
    ("float64", PAIRED): shares.DOUBLES,
    ("float16", PLAIN): shares.HALVES,
    ("bfloat16", PLAIN): shares.BFLOATS,
}


class Pass(NamedTuple):
    """What one family finds in one reading."""

    family: Family
    job: np.ndarray
    outputs: np.ndarray


def takes(piece: Piece, request: Request) -> bool:
    given = piece.data, piece.where, piece.hidden, piece.weights
    return (
        all(each is None or isinstance(each, np.ndarray) for each in given)
        and piece.data.size > 0
        and piece.data.ndim <= MOST_AXES
        and (
            piece.groups is None
            or math.prod(piece.output_shape) >= LANES * len(piece.groups.bounds)
        )
        and [each.newbyteorder("=") for each in stored_dtypes(piece)] == request.factors
        and (piece.where is None or piece.where.dtype == bool)
        and (piece.extent == piece.reduced_shape or not request.indexed)
        and (request.operator is None or isinstance(request.operator, _OPERATORS))
        and all(kind_of(each) in "biuf" for each in request.factors)
        and all(_is_known(output, request) for output in request.outputs)
    )


def passes(request: Request, walk: Walk) -> list[Pass]:
    """Counts and masks join any pass."""
    wanted: dict[tuple[Family, int, bool], list[int]] = {}
    counts = []
    for at, output in enumerate(request.outputs):
        if output.statistic.always_skips:
            counts.append(at)
        else:
            wanted.setdefault(_reading(request, output), []).append(at)
    wanted = wanted or {(SUMS, 0, False): []}
    next(iter(wanted.values())).extend(counts)
    masked = [at for at, each in enumerate(request.outputs) if request.masks(each)]

    def one(family: Family, sign: int, of_nonzero: bool, places: list[int]) -> Pass:
        rows = [_output(request, request.outputs[at], at) for at in places]
        for at in set(places) & set(masked):
            spreads = request.outputs[at].statistic.kind is Kind.SPREAD
            target, least = len(request.outputs) + masked.index(at), max(request.ddof, 0) * spreads
            rows.append((what.MASK, form_of(np.dtype(bool)), 1, 0, target, 0, 0, 0, least, 0, 0))
        outputs = [request.outputs[at] for at in places]
        manner = NONZERO if of_nonzero else _manner(request, family, outputs)
        job = np.array([_job(request, walk, family, sign, manner)], shares.JOB)
        return Pass(family, job, np.array(rows, shares.OUTPUT))

    return [one(*key, places) for key, places in wanted.items()]


def _is_known(output: Output, request: Request) -> bool:
    statistic, dtype = output.statistic, output.dtype
    if statistic.is_undivided:
        return False
    if request.min_count and (dtype.kind != "f" or statistic.kind is not Kind.TOTAL):
        return False
    if output.initial is not None:
        initial = output.initial.item()
        held = abs(initial) < 2**53 if dtype.kind != "f" else initial == initial
        return statistic.kind is Kind.EXTREME and held and len(request.outputs) == 1
    if statistic.is_product:
        return dtype.kind == kind_of(request.element) == "f"
    if statistic.kind is Kind.TOTAL and dtype.kind in "iu":
        return all(each.kind in f"bu{dtype.kind}" for each in request.factors)
    if (
        statistic.kind is Kind.SPREAD
        and isinstance(request.operator, Weighted)
        and not request.quiet
    ):
        return False  # Its warning depends on the sum of the weights.
    return not statistic.is_arithmetic or dtype.kind == "f"


def _reading(request: Request, output: Output) -> tuple[Family, int, bool]:
    """Its family; 1 if it seeks the least element, or -1; and whether it counts nonzeros."""
    statistic, operator = output.statistic, request.operator
    if isinstance(operator, Weighted):
        return weighted.BY_LEVEL[operator.level], 0, False
    if isinstance(operator, Comoments):
        return COMOMENTS, 0, False
    if operator is not None:
        return _NORMS[type(operator)][0], -isinstance(operator, Largest), False
    if statistic.side:
        return EXTREMES, -statistic.side, False
    family = SPREADS if statistic.kind is Kind.SPREAD else FACTORS if statistic.identity else SUMS
    return family, 0, statistic.of_nonzero


def _digits(dtype: np.dtype) -> int:
    if dtype.kind in "biu":
        return 8 * dtype.itemsize
    return 8 if is_bfloat16(dtype) else np.finfo(dtype).nmant + 1


def _manner(request: Request, family: Family, outputs: list[Output]) -> int:
    element, factors = request.element, request.factors
    rounded = [_digits(each.dtype) for each in outputs if each.statistic.is_arithmetic]
    whole = all(each.kind in "biu" for each in factors)
    if family is COMOMENTS:
        return PAIRED
    if family.weighs:
        is_exact = sum(map(_digits, factors)) <= 53 and family is not weighted.BY_LEVEL[2]
        return PLAIN if is_exact and max(rounded) <= 24 else PAIRED
    if family in (EXTREMES, FACTORS) or not rounded or (family is SUMS and whole):
        return PAIRED if element.itemsize == 8 else PLAIN
    if is_bfloat16(element) and any(each.dtype == np.float16 for each in outputs):
        return PAIRED  # It has the digits, but not the range.
    return PLAIN if all(_digits(element) <= each <= 24 for each in rounded) else PAIRED


def _usual(request: Request, walk: Walk, sign: int, manner: int) -> int:
    """Which of the loops for adjacent elements suits, if any."""
    element, lanes = request.element, walk.run if walk.along else walk.across
    if set(walk.dtypes) != {element} or isinstance(request.operator, AbsoluteSums | Largest):
        return 0
    if any(step != element.itemsize for step in (lanes[DATA], lanes[WEIGHTS])[: len(walk.dtypes)]):
        return 0
    if element.kind in "biu":
        return shares.INTEGERS if sign or manner == PLAIN else 0
    return _USUAL_FLOATS.get((element.name, manner), 0) * (-1 if request.skipna else 1)


def _job(request: Request, walk: Walk, family: Family, sign: int, manner: int) -> tuple[Any, ...]:
    """A record of `shares.JOB`."""
    element, initial, paired = request.element, request.outputs[0].initial, manner == PAIRED
    whole = all(each.kind in "biu" for each in request.factors)
    is_norm = type(request.operator) in _NORMS
    neutral = math.inf * sign if sign and not is_norm else float(family is FACTORS)
    bound = unweighted.spread_error if family in (SPREADS, COMOMENTS) else unweighted.relative_error
    error = bound(walk.steps, count_of(walk.blocks), paired)
    tick, swapped = 1, False
    if isinstance(request.operator, Comoments):
        tick, swapped = request.operator.tick, request.operator.squared == ELEMENTS
    is_exact = whole or manner == NONZERO
    forms = form_of(walk.dtypes[0]), form_of(walk.dtypes[-1])
    return (
        *(*walk.across, *walk.run, walk.width, walk.length, *forms, walk.pitch, walk.ahead),
        *(manner, _usual(request, walk, sign, manner)),
        *(neutral, sign, neutral if initial is None else float(initial), initial is not None),
        *(request.ddof, enclosure.LOSS_FACTOR if family in weighted.BY_LEVEL else error),
        0.0 if is_exact else 1 / unweighted.exact_ratio(walk.steps, _digits(element), paired),
        tick,
        *(walk.along, request.skipna and not whole, request.indexed, whole, is_norm, swapped),
    )


def _output(request: Request, output: Output, target: int) -> tuple[Any, ...]:
    """A record of `shares.OUTPUT`."""
    statistic, dtype = output.statistic, output.dtype
    wanted, empty, fill, few, raised = what.EXTREME, 0, math.nan, 0.0, 0
    match statistic.kind:
        case _ if type(request.operator) in _NORMS:
            wanted, fill = _NORMS[type(request.operator)][1], 0
        case Kind.SPREAD if isinstance(request.operator, Comoments):
            wanted, few, raised = what.COVARIANCE, request.ddof, flag.NO_FREEDOM
        case _ if isinstance(request.operator, Comoments):
            line = what.INTERCEPT if statistic.is_second else what.SLOPE
            wanted = what.CORRELATION if request.operator.squared == BOTH else line
        case Kind.COUNT:
            wanted, fill = what.TOTAL if statistic.of_nonzero else what.COUNT, 0
        case Kind.TRUTH:
            wanted, empty = what.ALL if statistic.of_every else what.ANY, -1
        case Kind.TOTAL:
            wanted = what.WEIGHT if statistic.of_weights else what.TOTAL
            empty = min(request.min_count, 2**63) - 1
        case Kind.MEAN:
            wanted, raised = what.MEAN, flag.EMPTY_MEAN
        case Kind.SPREAD:
            wanted = what.VARIANCE if statistic.units is Units.SQUARE else what.ROOT
            few, raised = request.ddof, flag.NO_FREEDOM
        case Kind.POSITION:
            wanted, fill, raised = what.POSITION, 0, flag.NO_INDEX
        case _ if dtype.kind == "f":
            raised = flag.NO_EXTREME
        case _:
            fill, raised = 0, flag.NO_EXTREME | flag.NO_VALUE
    return (
        wanted,
        form_of(dtype),
        dtype.itemsize,
        raised,
        target,
        *enclosure.spacing_of(dtype),
        empty,
        fill,
        few,
    )
