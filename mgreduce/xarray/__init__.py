"""Importing this package adds `.mg` to xarray's DataArray and Dataset."""

from mgreduce.xarray.accessors import DataArrayAccessor, DatasetAccessor

__all__ = ["DataArrayAccessor", "DatasetAccessor"]
