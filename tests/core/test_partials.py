"""The laws of merging, and the form of a partial."""

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgreduce.aggregations.reduction import Reduce
from mgreduce.arithmetic.grid import LIMBS, ORIGIN, SUM_DIGITS
from mgreduce.arithmetic.sums import ExactSums
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.dtypes import result_dtype
from mgreduce.operators.finalize import finalize
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Output, Request
from tests.core.states import as_bytes, canonical, fraction
from tests.oracle import assert_same, rounded
from tests.samples import DTYPES, FLAVOURS, sample, stats_of


def request_for(dtype, stats=None, skipna=False):
    dtype = np.dtype(dtype)
    outputs = tuple(Output(stat, result_dtype(stat, dtype)) for stat in stats or stats_of(dtype))
    return Request(dtype, outputs, skipna)


def partial_of(array, request, axes=(0,), device="cpu"):
    return partial_of_pieces([Piece.of(array, axes)], request, device)


def partial_of_pieces(pieces, request, device="cpu"):
    return Reduce(request, Settings(device)).state_of(pieces).store.on(None).partial()


def pieces_of(array, cuts, axes=(0,)):
    """Cut along the first axis, with positions that count through the whole array."""
    whole, rest = Piece.of(array, axes), (slice(None),) * (array.ndim - 1)
    return [
        whole.cut((slice(*ends), *rest))
        for ends in zip([0, *cuts], [*cuts, len(array)], strict=True)
    ]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "c16", "m8[s]"])
@given(
    flavour=st.sampled_from(FLAVOURS),
    cuts=st.lists(st.integers(0, 12), min_size=2, max_size=2).map(sorted),
    seed=st.integers(0, 99),
    skipna=st.booleans(),
)
def test_merge_laws(dtype, flavour, cuts, seed, skipna):
    array, request = sample(dtype, (12, 3), flavour, seed), request_for(dtype, skipna=skipna)
    a, b, c = (partial_of_pieces([piece], request) for piece in pieces_of(array, cuts))
    nothing = Partial.empty(request.operators, a.shape, a.extent)
    whole = partial_of(array, request)

    assert canonical(a.merge(nothing)) == canonical(nothing.merge(a)) == canonical(a)
    assert canonical(a.merge(b)) == canonical(b.merge(a))
    assert canonical(a.merge(b).merge(c)) == canonical(a.merge(b.merge(c))) == canonical(whole)


def far_apart(kind):
    """float64 that span more than any levels take, in every tile."""
    full, random = 2 - 2.0**-52, np.random.default_rng(0)
    if kind == "every exponent":
        values = np.ldexp(full, np.arange(-1074, 1024))
        return random.permutation(np.concatenate([values, values, -values[::2]]))
    if kind == "long carries":  # Any 32nd element meets the same digits, and fills them with ones.
        ones = np.ldexp(full, np.arange(-1022, 1024, 53))
        return np.repeat([*ones, 2.0**-1074, *-ones, -(2.0**-1074)], 32)
    if kind == "the ends":
        return np.tile([np.finfo("f8").max, 2.0**-1074, -0.0, np.finfo("f8").max], 3000)
    spreads = [[np.ldexp(full, bits - 53), -full] for bits in range(398, 404)]
    return np.tile(spreads, 256).ravel()


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("kind", ["every exponent", "long carries", "the ends", "near the limit"])
def test_sums_of_values_far_apart_keep_every_bit(cuda, dtype, kind):
    values = far_apart(kind)
    parts = [values] if dtype == "f8" else [values, -values[::-1]]
    array = np.stack(parts, axis=1).view(dtype).ravel()
    for stats, powers in ((["sum"], [1]), (["var"], [1, 2])):
        request = request_for(dtype, stats)
        found = partial_of(cuda.put(array), request, device="cuda")
        assert canonical(found) == canonical(partial_of(array, request))
        sums = [fraction(field, 0) for field in found.states[-1][1:]]
        right = [sum(Fraction(x) ** power for x in part) for part in parts for power in powers]
        assert sorted(sums) == sorted(right)


@pytest.mark.parametrize(("dtype", "scales"), [("f4", [-110, 0, 127]), ("f8", [-320, 0, 399])])
def test_squares_keep_every_bit_around_the_limit_of_the_short_path(backend, dtype, scales):
    """A rounded variance would hide a lost low bit, so this reads the sum of squares itself."""
    significands = np.random.default_rng(0).uniform(1, 2, 40).astype(dtype)
    full, request = np.nextafter(np.array(2, dtype), 0), request_for(dtype, ["var"])
    for scale, spread in itertools.product(scales, range(20, 31)):
        array = np.ldexp(np.append(np.full(2008, -full), significands), scale)
        array[-40:] = np.ldexp(array[-40:], -spread)
        found = partial_of(backend.put(array), request, device=backend.device)
        right = 2008 * Fraction(float(array[0])) ** 2
        right += sum(Fraction(x) ** 2 for x in array[-40:].tolist())
        assert fraction(found.states[-1][2], 0) == right


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("axes", [(0,), (0, 1)])
def test_both_back_ends_give_the_same_bytes(cuda, dtype, axes):
    for seed, flavour in enumerate(["normal", "any bits", "few", "special", "special"]):
        array = sample(dtype, (40, 5), flavour, seed)
        request = request_for(dtype, skipna=seed == 4)
        pieces = pieces_of(cuda.put(array), [7, 7, 30], axes)
        found = partial_of_pieces(pieces, request, "cuda")
        assert canonical(found) == canonical(partial_of(array, request, axes)), flavour


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_an_ordinary_variance_takes_under_96_bytes_an_output(dtype):
    array = sample(dtype, (500, 1000), "any bits" if dtype == "i8" else "normal")
    assert len(canonical(partial_of(array, request_for(dtype, ("mean", "var"))))) <= 96 * 1000


def test_a_wild_value_costs_only_its_own_output():
    array, request = sample("f8", (50, 1000)), request_for("f8", ("var",))
    ordinary = len(canonical(partial_of(array, request)))
    array[3, 17] = 1e300
    assert ordinary < len(canonical(partial_of(array, request))) <= ordinary + 2 * 4 * LIMBS


def test_windows_that_lie_far_apart_merge_exactly_and_shrink_again():
    request = request_for("f8", ("sum",))
    large, small, opposite = (
        partial_of(np.array([x]), request) for x in (2.0**900, 2.0**-900, -(2.0**900))
    )
    both = large.merge(small)
    assert fraction(both.states[1][1], 0) * 2**900 == 2**1800 + 1
    left = both.merge(opposite).states[1][1]
    assert as_bytes(left.take(np.arange(1))) == as_bytes(small.states[1][1])


def test_full_limbs_carry():
    limbs = np.zeros((2, LIMBS), np.int64)
    limbs[:, ORIGIN : ORIGIN + 20] = np.array([[2**62], [-(2**62)]])
    sums = ExactSums.from_limbs(limbs, SUM_DIGITS)
    right = sum(2 ** (62 + 32 * k) for k in range(20))
    assert (fraction(sums, 0), fraction(sums, 1)) == (right, -right)


def test_a_partial_survives_the_network():
    part = partial_of(sample("f8", (9, 4), "any bits"), request_for("f8"))
    buffers = []
    header = pickle.dumps(part, 5, buffer_callback=buffers.append)
    arrived = pickle.loads(header, buffers=[bytes(buffer) for buffer in buffers])
    assert canonical(arrived.merge(arrived)) == canonical(part.merge(part))


@pytest.mark.parametrize("count", [3, 6, 2**31 + 1, 2**32 - 1, 2**32, 3 * 2**40])
def test_a_mean_next_to_a_tie(count):
    """Far more elements than fit in memory, so the partial's count is set."""
    request = request_for("f8", ("mean",))
    for nudge in (0, 2.0**-40, -(2.0**-40), 2.0**-300, -(2.0**-300)):
        for odd in (0, 2):
            terms = np.array([2.0**53 * count, odd * count, count, nudge])
            partial = partial_of(terms, request)
            partial.states[0][0][:] = count
            (mean,), _ = finalize(partial, request, [None])
            assert_same(mean[0], rounded(sum(map(Fraction, terms.tolist())) / count, "f8"))
