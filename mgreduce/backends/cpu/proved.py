"""Results of whole outputs from estimates whose rounding is proved. The rest are redone exactly."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.cpu import backend, estimates, shares
from mgreduce.backends.cpu.estimates import EXTREMES, NONZERO, PAIRED, PLAIN, SPREADS, SUMS, Family
from mgreduce.backends.cpu.threads import in_threads, repaid
from mgreduce.backends.cpu.walk import DATA, Walk, count_of, walk_of
from mgreduce.backends.piece import Piece
from mgreduce.exact import status as flag
from mgreduce.exact.enclosure import spacing_of
from mgreduce.exact.lanes import FORMS
from mgreduce.operators.dtypes import is_bfloat16, kind_of
from mgreduce.operators.finalize import Finished, finalize
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import Kind, Units

SHARES_FOR_A_THREAD = 4  # so that one which starts late does not keep the others waiting
MOST_SHARE_BYTES = 64 << 20  # Ctrl-C is seen between shares.
REREAD_BYTES = 2 << 20  # of a share that several passes read, so that it stays in a cache
MOST_SHARE_OUTPUTS = 1 << 18
MOST_PARTS_FOR_A_THREAD = 32
REDONE_ELEMENTS = 1 << 17  # copied at a time
DOUBTFUL = 5  # A share gives up if more than one result in this many is in doubt.

Share = tuple[int, int, int, int, int]  # ranges of tiles and of blocks, and the stage


class ManyDoubtsError(Exception):
    """The exact path would be quicker for the whole piece than for each output in doubt."""


class Pass(NamedTuple):
    """What one family finds in one reading."""

    family: Family
    job: np.ndarray
    outputs: np.ndarray


def takes(piece: Piece, request: Request) -> bool:
    arrays = (each for each in (piece.data, piece.where, piece.hidden) if each is not None)
    return (
        all(isinstance(each, np.ndarray) for each in arrays)
        and piece.data.size > 0
        and piece.weights is None
        and piece.groups is None
        and piece.data.dtype == request.element
        and (piece.where is None or piece.where.dtype == bool)
        and (piece.extent == piece.reduced_shape or not request.indexed)
        and request.operator is None
        and kind_of(request.element) in "biuf"
        and all(_is_known(output, request) for output in request.outputs)
    )


def _is_known(output: Output, request: Request) -> bool:
    statistic, dtype = output.statistic, output.dtype
    if request.min_count and (dtype.kind != "f" or statistic.kind is not Kind.TOTAL):
        return False
    if output.initial is not None:
        initial = output.initial.item()
        held = abs(initial) < 2**53 if dtype.kind != "f" else initial == initial
        return statistic.kind is Kind.EXTREME and held and len(request.outputs) == 1
    if statistic.kind is Kind.TOTAL:
        whole = dtype == np.int64 or (dtype == np.uint64 and request.element.kind in "bu")
        return statistic.identity == 0 and (dtype.kind == "f" or whole)
    return not statistic.is_arithmetic or (statistic.is_average and dtype.kind == "f")


class Plan:
    """For a piece that `takes` accepts, or any other laid out alike. It keeps no data."""

    def __init__(self, piece: Piece, request: Request) -> None:
        self._request, self._shape = request, piece.output_shape
        self._walk = walk = walk_of(piece, request.indexed)
        self._tiles, self._blocks = count_of(walk.tiles), count_of(walk.blocks)
        self._pitch = walk.pitch
        self._masked = [at for at, each in enumerate(request.outputs) if request.masks(each)]
        self._passes = _passes(request, walk)
        self._in_memory = tuple(self._shape[at] for at in walk.order)
        self._axes = tuple(map(walk.order.index, range(len(walk.order))))
        self._is_in_order = self._axes == tuple(range(len(walk.order)))

    def __call__(self, piece: Piece, threads: int) -> Finished:
        """May raise ManyDoubtsError."""
        values = [np.empty(self._in_memory, each.dtype) for each in self._request.outputs]
        masks = [np.empty(self._in_memory, bool) for _ in self._masked]
        targets = np.array([_address(each) for each in values + masks])
        arrays = _address(piece.data), _address(piece.where), _address(piece.hidden)

        def reduce(each: Pass, share: Share, scratch: np.ndarray) -> tuple[int, np.ndarray]:
            doubts = np.empty(
                (share[1] - share[0]) * self._walk.width * len(each.outputs) + 1, np.int64
            )
            walk = self._walk.tiles, self._walk.blocks
            status, count = shares.REDUCERS[each.family](
                each.job, each.outputs, *walk, arrays, targets, share, scratch, doubts
            )
            if count * piece.elements > REDONE_ELEMENTS and DOUBTFUL * count > len(doubts):
                raise ManyDoubtsError
            return status, doubts[:count].copy()

        def redo(doubts: np.ndarray, threads: int = 1) -> int:
            doubts.sort()  # `np.unique` is many times slower.
            return self._redo(piece, doubts[np.diff(doubts, prepend=-1) > 0], values, threads)

        # An output costs about as much as eight elements.
        threads = repaid(threads, len(self._passes) * (piece.data.size + 8 * values[0].size))
        count = self._share_count(piece, threads)
        if count <= self._tiles or self._blocks == 1:
            found = self._by_tiles(reduce, redo, min(count, self._tiles), threads)
        else:
            found = self._by_blocks(reduce, min(count, threads * MOST_PARTS_FOR_A_THREAD), threads)
        status = functools.reduce(operator.or_, [flags for flags, _ in found])
        if left := [doubts for _, doubts in found if len(doubts)]:
            status |= redo(np.concatenate(left), threads)
        if not self._is_in_order:
            values, masks = ([a.transpose(self._axes) for a in each] for each in (values, masks))
        for at, mask in zip(self._masked, masks, strict=True):
            values[at] = np.ma.MaskedArray(values[at], mask)
        return Finished(values, status)

    def _share_count(self, piece: Piece, threads: int) -> int:
        size = MOST_SHARE_BYTES if len(self._passes) == 1 else REREAD_BYTES
        least = max(piece.data.nbytes // size, self._tiles * self._walk.width // MOST_SHARE_OUTPUTS)
        return max(least + 1, 1 if threads == 1 else threads * SHARES_FOR_A_THREAD)

    def _scratch(self, each: Pass, states: int) -> np.ndarray:
        return np.zeros((1 + states * (1 + each.family.planes)) * self._pitch)

    def _by_tiles(
        self, reduce: Callable[..., Any], redo: Callable[..., int], count: int, threads: int
    ) -> list[tuple[int, np.ndarray]]:
        def one(tiles: tuple[int, int]) -> list[tuple[int, np.ndarray]]:
            share = (*tiles, 0, self._blocks, shares.WHOLE)
            found = [reduce(each, share, self._scratch(each, 2)) for each in self._passes]
            if sum([len(doubts) for _, doubts in found]) < backend.MOST_OUTPUTS:
                return found  # A redo has a fixed cost, so these wait for the other shares'.
            status = redo(np.concatenate([doubts for _, doubts in found]))
            return [(flags | status, np.empty(0, np.int64)) for flags, _ in found]

        found = in_threads(one, _ranges(self._tiles, count), threads)
        return [each for some in found for each in some]

    def _by_blocks(
        self, reduce: Callable[..., Any], count: int, threads: int
    ) -> list[tuple[int, np.ndarray]]:
        """Threads share the blocks of a tile, whose states are then merged."""
        parts = _ranges(self._blocks, min(-(-count // self._tiles), self._blocks))
        tiles, passes = range(self._tiles), self._passes
        states = [[self._scratch(each, len(parts)) for each in passes] for _ in tiles]

        def one(item: tuple[int, int]) -> None:
            part, tile = item
            for each, gathered in zip(passes, states[tile], strict=True):
                scratch, size = self._scratch(each, 2), (1 + each.family.planes) * self._pitch
                reduce(each, (tile, tile + 1, *parts[part], shares.PART), scratch)
                first = self._pitch + part * size
                gathered[first : first + size] = scratch[self._pitch : self._pitch + size]

        in_threads(one, [(part, tile) for part in range(len(parts)) for tile in tiles], threads)
        return [
            reduce(each, (tile, tile + 1, 0, len(parts), shares.PARTS), gathered)
            for tile in tiles
            for each, gathered in zip(passes, states[tile], strict=True)
        ]

    def _redo(self, piece: Piece, doubts: np.ndarray, values: list[Any], threads: int) -> int:
        """`doubts` are places in the outputs' memory. Short outputs are copied together."""
        request, initials = self._request, backend.initial_partials(self._request)
        kept = [piece.kept_axes[at] for at in self._walk.order]
        rows = piece.mapped(lambda array: array.transpose(*kept, *piece.axes)[None])
        rows = rows._replace(axes=tuple(range(1, 1 + len(piece.axes))))
        count = min(REDONE_ELEMENTS // piece.elements, backend.MOST_OUTPUTS)
        outer = threads if len(doubts) >= threads * max(count, 1) else 1

        def one(some: np.ndarray) -> int:
            index = np.unravel_index(some if count else some[0], (1, *self._in_memory))
            chosen = rows.mapped(lambda array: array[index] if count else array[index][None])
            part = backend.partial(chosen, request, threads, share=outer == 1)
            exact = finalize(part, request, initials)
            for results, found in zip(values, exact.values, strict=True):
                results.reshape(-1)[some] = np.ma.getdata(found)
            return exact.status

        batches = np.split(doubts, range(max(count, 1), len(doubts), max(count, 1)))
        return functools.reduce(operator.or_, in_threads(one, batches, outer))


def _address(array: Any) -> int:
    return 0 if array is None else int(array.ctypes.data)


def _ranges(length: int, count: int) -> list[tuple[int, int]]:
    return [(length * k // count, length * (k + 1) // count) for k in range(count)]


def _form(dtype: np.dtype) -> int:
    return _FORM_OF.get(dtype, FORMS.index("bfloat16"))


_FORM_OF = {np.dtype(name): at for at, name in enumerate(FORMS) if name != "bfloat16"}
_FORM_OF[np.dtype(bool)] = FORMS.index("uint8")


def _passes(request: Request, walk: Walk) -> list[Pass]:
    """Counts and masks join any pass."""
    wanted: dict[tuple[Family, int, bool], list[int]] = {}
    counts = []
    for at, output in enumerate(request.outputs):
        statistic = output.statistic
        family = EXTREMES if statistic.side else SPREADS if statistic.kind is Kind.SPREAD else SUMS
        if statistic.kind is Kind.COUNT and not statistic.of_nonzero:
            counts.append(at)
        else:
            wanted.setdefault((family, -statistic.side, statistic.of_nonzero), []).append(at)
    wanted = wanted or {(SUMS, 0, False): []}
    next(iter(wanted.values())).extend(counts)
    masked = [at for at, each in enumerate(request.outputs) if request.masks(each)]

    def one(family: Family, sign: int, of_nonzero: bool, places: list[int]) -> Pass:
        rows = [_output(request, request.outputs[at], at) for at in places]
        for at in set(places) & set(masked):
            spreads = request.outputs[at].statistic.kind is Kind.SPREAD
            target, least = len(request.outputs) + masked.index(at), max(request.ddof, 0) * spreads
            rows.append((estimates.MASK, _form(np.dtype(bool)), 1, 0, target, 0, 0, 0, least, 0, 0))
        outputs = [request.outputs[at] for at in places]
        manner = NONZERO if of_nonzero else _manner(request.element, family, outputs)
        job = np.array([_job(request, walk, family, sign, manner)], shares.JOB)
        return Pass(family, job, np.array(rows, shares.OUTPUT))

    return [one(*key, places) for key, places in wanted.items()]


def _job(request: Request, walk: Walk, family: Family, sign: int, manner: int) -> tuple[Any, ...]:
    """A record of `shares.JOB`. `sign` is 1 for the least element, and -1 for the greatest."""
    element, initial, paired = request.element, request.outputs[0].initial, manner == PAIRED
    whole, neutral = element.kind in "biu", math.inf * sign if sign else 0.0
    skipna, apart = request.skipna and not whole, (walk.run if walk.along else walk.across)[DATA]
    error = estimates.spread_error if family is SPREADS else estimates.relative_error
    usual = {("f", 4, PLAIN): shares.SINGLES, ("d", 8, PAIRED): shares.DOUBLES}
    if whole and sign:
        usual = {(element.char, element.itemsize, manner): shares.INTEGERS}
    return (
        *(*walk.across, *walk.run, walk.width, walk.length, _form(element), walk.pitch, walk.ahead),
        *(manner, usual.get((element.char, apart, manner), 0) * (-1 if skipna else 1)),
        *(neutral, sign, neutral if initial is None else float(initial), initial is not None),
        *(request.ddof, error(walk.steps, count_of(walk.blocks), paired)),
        0.0
        if whole or manner == NONZERO
        else 1 / estimates.exact_ratio(walk.steps, _digits(element), paired),
        *(walk.along, skipna, request.indexed, whole),
    )


def _digits(dtype: np.dtype) -> int:
    if dtype.kind in "biu":
        return 8 * dtype.itemsize
    return 8 if is_bfloat16(dtype) else np.finfo(dtype).nmant + 1


def _manner(element: np.dtype, family: Family, outputs: list[Output]) -> int:
    rounded = [each.dtype for each in outputs if each.statistic.is_arithmetic]
    if not rounded or (family is SUMS and element.kind in "biu"):
        return PAIRED if element.itemsize == 8 else PLAIN
    return PLAIN if all(_digits(element) <= _digits(each) <= 24 for each in rounded) else PAIRED


def _output(request: Request, output: Output, target: int) -> tuple[Any, ...]:
    """A record of `shares.OUTPUT`."""
    statistic, dtype = output.statistic, output.dtype
    what, empty, fill, few, raised = estimates.FIRST, 0, math.nan, 0.0, 0
    match statistic.kind:
        case Kind.COUNT:
            what, fill = estimates.FIRST if statistic.of_nonzero else estimates.COUNT, 0
        case Kind.TRUTH:
            what, empty = estimates.ALL if statistic.of_every else estimates.ANY, -1
        case Kind.TOTAL:
            empty = request.min_count - 1
        case Kind.MEAN:
            what, raised = estimates.SECOND, flag.EMPTY_MEAN
        case Kind.SPREAD:
            what = estimates.FIRST if statistic.units is Units.SQUARE else estimates.SECOND
            few, raised = request.ddof, flag.NO_FREEDOM
        case Kind.POSITION:
            what, fill, raised = estimates.SECOND, 0, flag.NO_INDEX
        case _ if dtype.kind == "f":
            raised = flag.NO_EXTREME
        case _:
            fill, raised = 0, flag.NO_EXTREME | flag.NO_VALUE
    return what, _form(dtype), dtype.itemsize, raised, target, *spacing_of(dtype), empty, fill, few
