"""dask.array's reductions, as calls of ours."""

from mgreduce.rerouting.table import Route

ROUTES: list[Route] = []
