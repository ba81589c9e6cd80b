"""Workers run a definition whose functions they cannot import."""

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from tests.cluster.samples import batches, spread
from tests.custom.samples import total
from tests.oracle import assert_same

VALUES = np.arange(1, 601) * 42


@pytest.fixture(scope="module")
def client():
    with mg.cluster(2, device="cpu") as client:
        yield client


def test_submit_with_no_source_text(client):
    scope = {"mg": mg}
    exec(
        "from math import gcd\nr = mg.Reduction(identity=0, combine=lambda a, b: gcd(a, b))", scope
    )
    for values in (VALUES, da.from_array(VALUES, chunks=100)):
        assert_same(mg.submit(scope["r"], values).result(), np.int64(42))


def test_only_what_does_not_round_is_batched(client):
    x = spread(client, lambda: da.from_array(VALUES, chunks=50, name=False))
    assert batches(total(x))
    assert_same(total(x).compute(), VALUES.sum())
    assert not batches(mg.Reduction(identity=0.0, combine=np.add)(x))
