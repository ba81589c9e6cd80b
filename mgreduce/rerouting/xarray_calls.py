"""xarray's reductions, weights and windows, as calls of ours."""

from mgreduce.rerouting.table import Route

ROUTES: list[Route] = []
