import pytest

import mgreduce as mg
from tests.cluster.samples import Gate


@pytest.fixture(scope="module")
def client():
    with mg.cluster(2, device="cpu") as client:
        yield client


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()
