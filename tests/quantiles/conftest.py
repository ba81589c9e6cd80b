import pytest

from mgreduce.backends.cpu import quantiles as cpu
from mgreduce.backends.cuda import quantiles as cuda


@pytest.fixture
def by_passes(monkeypatch):
    """Treats every output as a long one."""
    monkeypatch.setattr(cpu, "SORTED_ELEMENTS", 0)
    monkeypatch.setattr(cuda, "LONG", 0)


@pytest.fixture(params=["at once", "by passes"])
def algorithm(request):
    if request.param == "by passes":
        request.getfixturevalue("by_passes")
