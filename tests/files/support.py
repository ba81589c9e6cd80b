import warnings

import numpy as np
import pytest

from mgreduce import files
from mgreduce.files.locate import locate
from mgreduce.files.model import Options


def load(path, var=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        array = files.open(path, var, **options)
    values = array.compute(scheduler="synchronous")
    assert (values.shape, values.dtype) == (array.shape, array.dtype)
    return values


def dataset(path, **options):
    return files.read_dataset(locate(path), Options(**options))


def skipped(path):
    return {name: v.skip for name, v in dataset(path).variables.items() if v.skip}


def assert_same(actual, expected):
    """The same type, shape, mask and bits, in either byte order."""
    expected = np.asanyarray(expected)
    native = expected.dtype.newbyteorder("=")
    assert (actual.dtype.newbyteorder("="), actual.shape) == (native, expected.shape)
    assert np.ma.getmaskarray(actual).tolist() == np.ma.getmaskarray(expected).tolist()
    ours, theirs = (np.ma.compressed(array).astype(native) for array in (actual, expected))
    assert ours.tobytes() == theirs.tobytes()


def refusal(path, var=None, **options):
    with pytest.raises(ValueError, match=r".") as caught:
        load(path, var, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)
