import dask
import pytest


@pytest.fixture(autouse=True)
def _one_thread():
    """Quick for small graphs, and warnings and the emulator's logs stay in order."""
    with dask.config.set(scheduler="sync"):
        yield
