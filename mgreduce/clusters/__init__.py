"""Start, reach, check and watch Dask clusters, and submit work to them."""
