"""`cov` and `corrcoef` take what NumPy's do, Dask arrays and frames."""

import warnings

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

import mgreduce as mg
from mgreduce.backends.arrays import on_gpu, to_host
from tests.lazy.support import lazily, no_computing, with_unknown_sizes
from tests.matrices.oracle import matrices
from tests.oracle import assert_same
from tests.samples import sample

ROWS = sample("f8", (5, 30), "wide")
COVARIANCES, CORRELATIONS = matrices(ROWS)


def outcome(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = function(*arguments, **options)
        except ValueError:
            return "refused"
    freedom = any("Degrees of freedom" in str(each.message) for each in caught)
    kinds = np.where(np.isfinite(found), 0, found).astype(str).tolist()
    return type(found), found.dtype, found.shape, kinds, bool(caught), freedom


@pytest.mark.parametrize("rowvar", [True, False])
@pytest.mark.parametrize("name", ["cov", "corrcoef"])
def test_shapes_nan_and_warnings_are_numpys(name, rowvar):
    shapes = (), (0,), (1,), (4,), (1, 4), (4, 1), (2, 4), (4, 2), (2, 2, 2)
    cases = [(sample("f4", shape),) for shape in (*shapes, (0, 3), (3, 0))]
    cases += [(sample("f8", one), sample("f4", other)) for one in shapes for other in shapes]
    for odd in (np.nan, np.inf, 1):
        cases.append(([[1, odd, 1], [1, 2, 4], [3, 0, 9]],))
    for arguments in cases:
        ours, theirs = (outcome(getattr(x, name), *arguments, rowvar=rowvar) for x in (mg, np))
        assert ours == theirs, arguments


@pytest.mark.parametrize("chunks", [(5, 7), (2, 30), ((1, 0, 4), (0, 29, 1, 0)), (1, 11)], ids=str)
def test_chunks_along_either_axis(backend, chunks):
    rows = lazily(backend.put(ROWS), chunks)
    with no_computing():
        found = mg.cov(rows), mg.corrcoef(rows.T, rowvar=False)
    found = dask.compute(*found, scheduler="sync")
    for ours, expected in zip(found, (COVARIANCES, CORRELATIONS), strict=True):
        assert on_gpu(ours) == (backend.name != "cpu")
        assert_same(to_host(ours), expected)


def test_y_in_other_chunks_or_in_memory():
    m, y = lazily(ROWS[:3], (2, 7)), lazily(ROWS[3:], (1, (0, 11, 19)))
    for pair in (m, y), (m, ROWS[3:]), (ROWS[:3], y):
        assert_same(mg.cov(*pair).compute(), COVARIANCES)
    assert_same(mg.cov(m[0]).compute(), COVARIANCES[0, 0])
    whole = np.arange(30) ** 2 + 2**60
    assert_same(mg.cov(m, lazily(whole, 9)).compute(), matrices([*ROWS[:3], whole])[0])


def test_unknown_numbers_of_observations():
    m, y = (with_unknown_sizes(lazily(rows, (2, 7)), [1]) for rows in (ROWS[:3], ROWS[3:]))
    assert_same(mg.cov(m).compute(), COVARIANCES[:3, :3])
    assert_same(mg.corrcoef(m, y).compute(), CORRELATIONS)
    other = with_unknown_sizes(lazily(ROWS[3:], (2, (1, 7, 7, 7, 8))), [1])
    with pytest.raises(ValueError, match="chunks that pair have"):
        mg.cov(m, other).compute()
    for arguments in (m.T,), (m, ROWS):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            mg.cov(*arguments)


def test_chunks_stay_small_and_thin_ones_share_a_state():
    def states(array):
        return sum("mgreduce-partial" in key[0] for key in mg.cov(array).__dask_graph__())

    assert states(da.ones((8, 1 << 24), chunks=(1, -1))) == 8
    assert states(da.ones((1024, 10240), chunks=(-1, 64))) == 2


def test_frames_and_stores():
    frame = pd.DataFrame({"a": ROWS[0], "b": np.arange(30) ** 2, "c": ROWS[1] > 0})
    for offset in (0, 2**60):
        frame["b"] += offset
        columns = [frame[name].to_numpy() for name in frame]
        assert_same(mg.cov(frame, rowvar=False), matrices(columns)[0])
        assert_same(mg.corrcoef(frame[["a", "b"]], frame["c"], False), matrices(columns)[1])
    gaps = pd.DataFrame({"a": [1, 2, 6], "b": pd.array([1, None, 2], "Int64")})
    assert_same(mg.cov(gaps, rowvar=False), np.array([[7, np.nan], [np.nan, np.nan]]))
    assert_same(mg.cov(zarr.array(ROWS, chunks=(2, 9))), COVARIANCES)


def test_a_gap_among_long_integers_gives_nan():
    long = pd.Series([2**60, 2**60 + 2, None], dtype="Int64")
    found = mg.cov(pd.DataFrame({"a": long, "b": [1.0, 2, 3]}), rowvar=False)
    assert_same(found, np.array([[np.nan, np.nan], [np.nan, 1]]))
    assert np.isnan(mg.cov(long))


def test_a_masked_pair_counts_the_observations_that_both_have():
    rows = np.ma.masked_array(ROWS[:3], np.eye(3, 30, dtype=bool))
    expected = np.empty((2, 3, 3))
    for v, w in np.ndindex(3, 3):
        both = np.delete(ROWS[[v, w]], [v, w], axis=1)
        expected[:, v, w] = [matrix[0, 1] for matrix in matrices(both)]
    assert_same(mg.cov(lazily(rows[:2], 9), lazily(rows[2], 9)).compute(), expected[0])
    assert_same(mg.corrcoef(lazily(rows, (2, 9))).compute(), expected[1])
    assert_same(mg.cov(np.ma.masked_array(ROWS)), COVARIANCES)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((da.ones((1025, 3)),), {}, ValueError, "1,025 variables .* 1,024 .* rowvar=False"),
        ((np.ones((3, 1024)), np.ones(3), False), {}, ValueError, "1,025 variables"),
        ((np.ones(3), np.ones(4)), {}, ValueError, "m and y have 3 and 4 observations"),
        ((np.ones(3, complex),), {}, TypeError, "m must hold real numbers"),
        ((np.ones(3), np.ones(3, "M8[s]")), {}, TypeError, "y must hold real numbers"),
        ((pd.DataFrame({"a": [1], "b": ["x"]}),), {}, TypeError, "column 'b' holds text"),
        ((pd.Series([1, 2]), pd.Series([1, 2], [1, 0])), {}, ValueError, "other labels"),
        ((np.ones(3),), {"ddof": 0.5}, ValueError, "ddof must be integer"),
        ((np.ones(3),), {"device": "tpu"}, ValueError, "unknown device"),
    ],
)
def test_bad_input_is_refused_before_any_work(arguments, options, error, words):
    with no_computing(), pytest.raises(error, match=words):
        mg.cov(*arguments, **options)
