"""Results of whole outputs from estimates whose rounding is proved. The rest are redone exactly."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.backends.cpu import backend
from mgreduce.backends.cpu.proved import shares
from mgreduce.backends.cpu.proved.jobs import Pass, passes
from mgreduce.backends.cpu.proved.walk import count_of, operands, walk_of
from mgreduce.backends.cpu.threads import in_threads, ranges, repaid
from mgreduce.backends.piece import Groups, Piece
from mgreduce.operators.finalize import Finished, finalize
from mgreduce.operators.request import Request

SHARES_FOR_A_THREAD = 2  # One may start late; with more, threads queue for the GIL between them.
MOST_SHARE_BYTES = 64 << 20  # Ctrl-C is seen between shares.
REREAD_BYTES = 2 << 20  # of a share that several passes read, so that it stays in a cache
MOST_SHARE_OUTPUTS = 1 << 18
MOST_PARTS_FOR_A_THREAD = 32
REDONE_ELEMENTS = 1 << 17  # copied at a time
DOUBTFUL = 5  # A share gives up if more than one result in this many is in doubt.

Share = tuple[int, int, int, int, int]  # ranges of tiles and of blocks, and the stage


class ManyDoubtsError(Exception):
    """The exact path would be quicker for the whole piece than for each output in doubt."""


class Plan:
    """For a piece that `takes` accepts, or any other laid out alike. It keeps no data."""

    def __init__(self, piece: Piece, request: Request) -> None:
        self._request, self._shape = request, piece.output_shape
        self._walk = walk = walk_of(piece, request.indexed)
        self._tiles, self._blocks = count_of(walk.tiles), count_of(walk.blocks)
        self._pitch = walk.pitch
        is_long = piece.data.size > REDONE_ELEMENTS and request.element.itemsize == 8
        self._may_be_vast = is_long and request.element.kind in "iu"
        self._masked = [at for at, each in enumerate(request.outputs) if request.masks(each)]
        self._passes = passes(request, walk)
        self._in_memory = tuple(self._shape[at] for at in walk.order)
        self._axes = tuple(map(walk.order.index, range(len(walk.order))))
        self._is_in_order = self._axes == tuple(range(len(walk.order)))

    def __call__(self, piece: Piece, threads: int) -> Finished:
        """May raise ManyDoubtsError."""
        if self._may_be_vast and _is_vast(piece.data):
            raise ManyDoubtsError
        values = [np.empty(self._in_memory, each.dtype) for each in self._request.outputs]
        masks = [np.empty(self._in_memory, bool) for _ in self._masked]
        targets = np.array([_address(each) for each in values + masks])
        arrays = tuple(map(_address, operands(piece)))
        listed = [np.ascontiguousarray(each, np.int64) for each in (piece.groups or ())[:2]]
        groups = tuple(map(_address, listed)) or (0, 0)

        def reduce(each: Pass, share: Share, scratch: np.ndarray) -> tuple[int, np.ndarray]:
            count = (share[1] - share[0]) * len(each.outputs)
            results, doubts = count * self._walk.width, np.empty(count * self._pitch, np.int64)
            walk = self._walk.tiles, self._walk.blocks
            status, count = shares.REDUCERS[each.family.name](
                each.job, each.outputs, *walk, arrays, groups, targets, share, scratch, doubts
            )
            if count * piece.elements > REDONE_ELEMENTS and DOUBTFUL * count > results:
                raise ManyDoubtsError
            return status, doubts[:count].copy()

        def redo(doubts: np.ndarray, threads: int = 1) -> int:
            doubts.sort()  # `np.unique` is many times slower.
            return self._redo(piece, doubts[np.diff(doubts, prepend=-1) > 0], values, threads)

        # An output costs about as much as eight elements.
        threads = repaid(threads, len(self._passes) * (math.prod(piece.shape) + 8 * values[0].size))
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
        least = max(piece.nbytes // size, self._tiles * self._walk.width // MOST_SHARE_OUTPUTS)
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

        found = in_threads(one, ranges(self._tiles, count), threads)
        return [each for some in found for each in some]

    def _by_blocks(
        self, reduce: Callable[..., Any], count: int, threads: int
    ) -> list[tuple[int, np.ndarray]]:
        """Threads share the blocks of a tile, whose states are then merged."""
        parts = ranges(self._blocks, min(-(-count // self._tiles), self._blocks))
        tiles, readings = range(self._tiles), self._passes
        states = [[self._scratch(each, len(parts)) for each in readings] for _ in tiles]

        def one(item: tuple[int, int]) -> None:
            part, tile = item
            for each, gathered in zip(readings, states[tile], strict=True):
                scratch, size = self._scratch(each, 2), (1 + each.family.planes) * self._pitch
                reduce(each, (tile, tile + 1, *parts[part], shares.PART), scratch)
                first = self._pitch + part * size
                gathered[first : first + size] = scratch[self._pitch : self._pitch + size]

        in_threads(one, [(part, tile) for part in range(len(parts)) for tile in tiles], threads)
        return [
            reduce(each, (tile, tile + 1, 0, len(parts), shares.PARTS), gathered)
            for tile in tiles
            for each, gathered in zip(readings, states[tile], strict=True)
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
            index = np.unravel_index(some, (1, *self._in_memory))
            if piece.groups is not None:
                chosen = _members(
                    rows, index, piece.groups, index[1 + kept.index(piece.axes[0] - 1)]
                )
            elif count:
                chosen = rows.mapped(lambda array: array[index])
            else:
                chosen = rows.mapped(lambda array: array[tuple(np.ravel(index))][None])
            part = backend.partial(chosen, request, threads, share=outer == 1)
            exact = finalize(part, request, initials)
            for results, found in zip(values, exact.values, strict=True):
                results.reshape(-1)[some] = np.ma.getdata(found)
            return exact.status

        batches = np.split(doubts, range(max(count, 1), len(doubts), max(count, 1)))
        return functools.reduce(operator.or_, in_threads(one, batches, outer))


def _is_vast(integers: np.ndarray) -> bool:
    """Whether a sample has many that no double holds, as times and hashes are."""
    sample = integers.flat[:: -(-integers.size // 16)].astype(float)
    return DOUBTFUL * int(np.count_nonzero(abs(sample) >= 2**53)) > len(sample)


def _members(rows: Piece, index: Any, groups: Groups, chosen: np.ndarray) -> Piece:
    """Of the outputs at `index`, whose groups are the `chosen`."""
    places, real = Groups(groups.bounds[chosen], *groups[1:]).padded()
    dense = rows.mapped(lambda array: array[(*(each[:, None] for each in index), places)])
    return dense._replace(where=real if dense.where is None else dense.where & real)


def _address(array: Any) -> int:
    return 0 if array is None else int(array.ctypes.data)
