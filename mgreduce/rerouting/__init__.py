"""`mg.exact`: xarray's and dask.array's own reductions, translated into ours."""
