import pytest
import xarray as xr


@pytest.fixture
def _attrs_kept():
    """As they are by default in newer versions of xarray. The accessor follows older ones too."""
    by_default = xr.DataArray([0], attrs={"kept": True}).sum().attrs
    with xr.set_options(keep_attrs="default" if by_default else True):
        yield
