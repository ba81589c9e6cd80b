"""Sums down columns on the CPU, which have loops of their own."""

import numpy as np
import pytest

from mgreduce.backends.cpu import backend
from mgreduce.backends.cpu.matrices import SLAB_ROWS, in_place
from mgreduce.backends.piece import Piece
from tests.conftest import Backend
from tests.core.checks import check
from tests.core.states import canonical
from tests.core.test_partials import partial_of, request_for
from tests.samples import FLAVOURS, sample

cpu = Backend("cpu")
pytestmark = [
    pytest.mark.parametrize("dtype", ["f4", "f8"]),
    pytest.mark.parametrize("stats", [("count", "sum", "mean"), ("count", "sum", "std")]),
]


def check_columns(array, stats, **options):
    """The partial too must be what the loops over rows give."""
    request = request_for(array.dtype, stats, options.get("skipna", False))
    piece = Piece.of(array, (0,))
    assert in_place(piece, array.dtype) is not None
    by_rows = backend.by_rows(piece, request)
    assert canonical(backend.partial(piece, request)) == canonical(by_rows)
    assert canonical(partial_of(array, request)) == canonical(by_rows)
    check(cpu, array, 0, stats=stats, dtype="f8", **options)


@pytest.mark.parametrize("skipna", [False, True])
def test_columns_of_every_kind_side_by_side(dtype, stats, skipna):
    kinds = [sample(dtype, (9, 30), flavour, seed) for flavour in FLAVOURS for seed in (0, 1)]
    array = np.hstack([*kinds, np.zeros((9, 1), dtype), np.full((9, 1), np.nan, dtype)])
    check_columns(array, stats, skipna=skipna)
    check_columns(array[::2, 3:], stats, skipna=skipna)
    check_columns(np.broadcast_to(array[0], array.shape), stats, skipna=skipna)


def test_every_spread_with_full_significands(dtype, stats):
    full, spreads = np.nextafter(np.array(2, dtype), np.array(0, dtype)), np.arange(90)
    large, small = np.ldexp(full, spreads // 2), np.ldexp(full, spreads // 2 - spreads)
    check_columns(np.array([large, small, -large]), stats)


def test_the_greatest_counts(dtype, stats):
    full = np.nextafter(np.array(2, dtype), np.array(0, dtype))
    check_columns(np.tile(np.array([full, -full], dtype), (2 * SLAB_ROWS + 3, 32)), stats)
